"""The README's table of model families is what results/ holds."""

import re
from pathlib import Path

import pytest
from support.report_samples import verdicts_in

ROOT = Path(__file__).parents[2]
SHOWN = {"fail": "**wrong**", "pass": "right"}


@pytest.mark.skipif(not (ROOT / "results").is_dir(), reason="this copy has no results/ folder")
def test_the_table_of_families():
    stored = {}
    for matrix in ("miniatures", "releases", "fp8_moe_lora"):
        for cell in verdicts_in(ROOT / "results" / matrix):
            for check in cell.checks if cell.observed else ():
                stored[check.name, cell.plan.cell.variant.name, cell.plan.cell.vllm.release] = SHOWN.get(check.status)

    table = re.search(r"^\| model .*?\n\n", (ROOT / "README.md").read_text(), re.M | re.S)[0]
    head, _, *rows = [[word.strip() for word in line.split("|")[1:-1]] for line in table.strip().splitlines()]
    assert len(rows) > 5
    for row in rows:
        family, variant = re.findall(r"`(.*?)`", row[1])
        for release, shown in zip(head[2:], row[2:], strict=True):
            assert stored.get((f"miniature:{family}", variant, release), "") == shown, (family, release)
