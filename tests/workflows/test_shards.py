import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.matrix_files import plan_of, write

from pinmatrix.cli import main
from pinmatrix.matrix.plan import select
from pinmatrix.matrix.shards import MOST_SHARDS, split

BASELINES = ['"a"', '{ flashinfer = "0.6.0" }', '{ vllm = "0.25.1" }', '{ arch = "sm90" }']


def matrix(flashinfers=3, archs=("sm90", "sm100"), baseline='"a"'):
    return f"""schema = 1
        name = "many"
        [axes]
        vllm = ["0.25.1", "0.26.0"]
        flashinfer = {json.dumps([f"0.6.{number}" for number in range(flashinfers)])}
        arch = {json.dumps(archs)}
        [defaults]
        model = "example/model"
        [variants.a]
        [variants.reference]
        baseline = "a"
        reference = true
        [variants.b]
        baseline = {baseline}
        [checks]
        drift = true
        """


@given(st.integers(1, 5), st.integers(1, 3), st.sampled_from(BASELINES), st.integers(1, 12))
def test_a_shard_needs_nothing_from_another_on_its_arch(tmp_path, flashinfers, archs, baseline, most):
    plan = plan_of(tmp_path, matrix(flashinfers, ("sm90", "sm100", "sm120")[:archs], baseline))
    shards = split(plan.cells, most)
    assert archs <= len(shards) <= max(most, archs)
    assert sorted(cell.id for shard in shards for cell in shard.cells) == sorted(cell.id for cell in plan.cells)
    environments = [{(cell.pair, cell.arch) for cell in shard.cells} for shard in shards]
    assert sum(map(len, environments)) == 2 * flashinfers * archs
    for shard in shards:
        assert {cell.arch for cell in shard.cells} == {shard.arch}
        needed = select(plan, [cell.id for cell in shard.cells])
        assert {cell.id for cell in needed if cell.arch == shard.arch} == {cell.id for cell in shard.cells}


def test_the_busier_arch_gets_more_shards_of_even_size(tmp_path):
    cells = plan_of(tmp_path, matrix(flashinfers=6)).cells
    cells = [cell for cell in cells if cell.arch == "sm90" or cell.flashinfer.label in ("0.6.0", "0.6.1")]
    assert [(shard.arch, len(shard.cells)) for shard in split(cells, 4)] == [("sm90", 12)] * 3 + [("sm100", 12)]


def test_thousands_of_cells_fit_in_githubs_limits(tmp_path, capsys):
    assert main(["plan", str(write(tmp_path, matrix(flashinfers=200))), "--shards", "1000", "--json"]) == 0
    printed = capsys.readouterr().out
    shards = json.loads(printed)["shards"]
    assert (len(shards), sum(shard["cells"] for shard in shards)) == (MOST_SHARDS, 2400)
    assert len(printed.encode("utf-16")) < 100_000  # a job's outputs may take 1 MB


def test_the_command_lists_shards_and_their_cells(tmp_path, capsys):
    def planned(*options):
        assert main(["plan", str(write(tmp_path, matrix(1))), "--only", "*-sm90-a", "--shards", "8", *options]) == 0
        return capsys.readouterr().out

    assert planned().splitlines() == ["SHARD  ARCH  CELLS", "1      sm90  1", "2      sm90  1"]
    assert planned("--shard", "2") == "vllm0.26.0-fi0.6.0-sm90-a\n"
    assert [cell["id"] for cell in json.loads(planned("--shard", "1", "--json"))["cells"]] == [
        "vllm0.25.1-fi0.6.0-sm90-a"
    ]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--shards 0", "from 1 up"),
        ("--shard 1", "as in --shards"),
        ("--shards 2 --shard 0", "no shard 0"),
        ("--shards 99 --shard 13", "make 12 shards"),
    ],
)
def test_a_shard_that_does_not_exist(tmp_path, capsys, options, said):
    assert main(["plan", str(write(tmp_path, matrix())), *options.split()]) == 2
    assert said in capsys.readouterr().err
