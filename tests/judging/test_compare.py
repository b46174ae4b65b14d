import json

import pytest
from support.stored import flips

from pinmatrix.cli import main


def samples(scores, filter="strict-match", **changes):
    """Rows as lm-eval 0.4 logs them."""
    return [
        {
            "doc_id": number,
            "doc": {"question": f"q{number}"},
            "target": "1",
            "arguments": {"gen_args_0": {"arg_0": f"Question: q{number}"}},
            "resps": [["#### 1" if score else "no idea"]],
            "filtered_resps": ["1" if score else "[invalid]"],
            "filter": filter,
            "metrics": ["exact_match"],
            "prompt_hash": f"hash{number}",
            "exact_match": float(score),
            **changes,
        }
        for number, score in enumerate(scores)
    ]


@pytest.fixture
def compare(tmp_path, capsys):
    def compare(before, after, *options):
        paths = [tmp_path / "samples_before.jsonl", tmp_path / "samples_after.jsonl"]
        for path, rows in zip(paths, (before, after), strict=True):
            if rows is not None:
                path.write_text(rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows))
        code = main(["compare", *map(str, paths), *options])
        out, err = capsys.readouterr()
        return code, json.loads(out) if "--json" in options else out, err

    return compare


@pytest.mark.parametrize(
    ("shape", "options", "code", "status"),
    [
        ({"lost": 73, "gained": 33}, [], 1, "fail"),
        ({"lost": 73, "gained": 33}, ["--margin", "6"], 0, "pass"),
        ({"lost": 33, "gained": 33}, [], 0, "pass"),
        ({"lost": 53, "gained": 33}, [], 0, "inconclusive"),
        ({"lost": 53, "gained": 33}, ["--strict"], 3, "inconclusive"),
        ({"lost": 0, "gained": 0, "right": 0}, [], 0, "inconclusive"),
        ({"lost": 3, "gained": 2, "right": 0.04}, ["--floor", "0"], 0, "pass"),
    ],
)
def test_verdicts_and_exit_codes(compare, shape, options, code, status):
    before, after = flips(1319, **shape)
    found, document, _ = compare(samples(before), samples(after)[::-1], "--json", *options)
    assert (found, document["status"], document["n"]) == (code, status, 1319)
    assert (document["lost"], document["gained"]) == (shape["lost"], shape["gained"])


def test_a_sample_logged_for_each_filter_counts_once(compare):
    before, after = flips(500, lost=60)
    files = [samples(before, "flexible-extract") + samples(scores) for scores in (before, after)]
    code, out, _ = compare(*files)
    assert code == 1 and "60 lost, 0 gained of 500" in out and "flexible-extract" in out
    assert compare(*files, "--filter", "flexible-extract")[0] == 0


def test_joined_runs_are_repeats(compare):
    right, wrong = samples([1] * 30), samples([0] * 30)
    _, document, _ = compare(right * 2, right + wrong, "--json")
    assert (document["status"], document["n"], document["accuracy"]) == ("fail", 30, 0.5)


def test_older_files_of_a_multiple_choice_task_are_read(compare):
    def rows(scores):
        choices = [[[-1.5, False]], [[-0.2, True]]]
        return [{"doc_id": i, "arguments": [[f"q{i}", " A"]], "resps": choices, "acc": s} for i, s in enumerate(scores)]

    _, document, _ = compare(*map(rows, flips(400)), "--json")
    assert (document["status"], document["metric"], document["collapse"]) == ("pass", "acc", None)


GOOD = samples([1, 0, 1])


@pytest.mark.parametrize(
    ("after", "options", "words"),
    [
        (GOOD[:2], [], "different questions"),
        (samples([1, 0, 1], prompt_hash="other"), [], "different prompts"),
        (samples([1, 0, 1], target="2"), [], "different prompts"),
        (samples([1, 0, 1], "none"), [], "no filter in common"),
        (samples([1, 0, 1], exact_match=float("nan")), [], "line 1: exact_match is not a score"),
        (GOOD, ["--metric", "f1"], "the baseline has exact_match"),
        (GOOD, ["--margin", "nan"], "--margin"),
        (GOOD, ["--floor", "20"], "--floor"),
        (json.dumps(GOOD[0]) + '\n{"doc_id": 1, "res', [], "samples_after.jsonl, line 2"),
        ('{"results": {}}', [], "--log_samples"),
        ("", [], "no samples"),
        (None, [], "No such file"),
    ],
)
def test_bad_input_exits_2_with_the_cause(compare, after, options, words):
    code, out, err = compare(GOOD, after, *options)
    assert (code, out) == (2, "") and words in err
