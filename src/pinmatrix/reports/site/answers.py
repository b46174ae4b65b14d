"""The first screen's data: the advice, and the answer to each question that it can be asked."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from pinmatrix.advice.answers import Answer
from pinmatrix.advice.options import release_order
from pinmatrix.advice.runs import Basis, avoided_faults
from pinmatrix.advice.stage import Advice, Advisor
from pinmatrix.advice.topics import topics
from pinmatrix.advice.words import Note, listed
from pinmatrix.advisories.matching import Match
from pinmatrix.core.arch import arch_name, gpu_title
from pinmatrix.core.verdicts import CellVerdict
from pinmatrix.reports.site.front import option_cell, option_entry
from pinmatrix.reports.site.pool import Pool
from pinmatrix.reports.text import reason

_LONGEST_FINDING = 220
_BLACKWELL = "sm100"  # readers ask about it, so it is named even if the results have no cell for it


def _basis(pool: Pool, basis: Basis, applying: Sequence[Match] = ()) -> int:
    first, *rest = basis.checks
    finding = first.cover.text if first.cover else reason(first)
    limits = [note for note in first.notes if first.cover and all(note in check.notes for check in rest)]
    for advisory in avoided_faults(basis.verdict, [found.advisory for found in applying]):
        limits.append(f"this run's settings avoid {advisory.id}")
    limits += [f"not covered: {each}" for each in basis.verdict.uncovered]
    return pool.shared(
        {
            "cell": pool.number(basis.verdict),
            "check": first.name,
            "more": len(rest),
            "models": listed(basis.models),
            "finding": textwrap.shorten(finding, _LONGEST_FINDING, placeholder=" …"),
            "limits": limits,
        }
    )


def _match(pool: Pool, found: Match) -> int:
    return pool.shared({"id": found.advisory.id, "condition": found.condition})


def _answer(pool: Pool, answer: Answer) -> int:
    title, *rest = re.split("[:;] ", answer.headline, maxsplit=1)
    about_runs = not answer.applying and (answer.passed or answer.undecided)  # the runs are shown in its place
    return pool.shared(
        {
            "verdict": answer.verdict,
            "title": title,
            "detail": "" if about_runs else "".join(rest),
            "applying": [_match(pool, found) for found in answer.applying],
            "others": [_match(pool, found) for found in answer.others],
            "runs": {
                "Failed": [_basis(pool, basis) for basis in answer.failed],
                "Passed": [_basis(pool, basis, answer.applying) for basis in answer.passed],
                "Undecided": [_basis(pool, basis) for basis in answer.undecided],
            },
        }
    )


def _note(pool: Pool, note: Note) -> int:
    return pool.shared({"text": note.text, "cell": pool.number(note.cell), "advisory": note.advisory})


def _advice(pool: Pool, advice: Advice) -> dict[str, Any]:
    options = [
        {
            "flashinfer": option.flashinfer,
            "standing": "workaround" if option.avoided else option.standing,
            "cell": pool.number(option_cell(option)),
            "entry": pool.entry(option_entry(option)),
        }
        for option in advice.options
    ]
    return {
        "pin": advice.pin,
        "choice": advice.choice,
        "headline": advice.headline,
        "reasons": [_note(pool, note) for note in advice.reasons],
        "warnings": [_note(pool, note) for note in advice.warnings],
        "options": options,
    }


def first_screen(
    pool: Pool, verdicts: Sequence[CellVerdict], advisor: Advisor, advice: Sequence[Advice]
) -> dict[str, Any]:
    """Each question has an answer for any model, and then one for each topic."""
    asked = topics(verdicts)
    questions = []
    for each in advice:
        answers = advisor.answers(each.vllm, each.arch)
        numbers = [_answer(pool, answers.answer(topic)) for topic in (None, *asked)]
        questions.append({"vllm": each.vllm, "arch": each.arch, "answers": numbers, **_advice(pool, each)})
    return {
        "topics": [{"key": topic.key, "label": topic.label, "group": topic.group} for topic in asked],
        "questions": questions,
        "start": _start(advice),
    }


def _start(advice: Sequence[Advice]) -> dict[str, str] | None:
    """With nothing asked, the page shows the newest vLLM that ran, or else the newest."""

    def rank(each: Advice) -> tuple[object, ...]:
        return any(option.basis.verdict.observed for option in each.options), release_order(each.vllm)

    best = max(advice, key=rank, default=None)
    return {"vllm": best.vllm, "gpu": best.arch} if best else None


def untried_gpus(verdicts: Sequence[CellVerdict]) -> list[str]:
    """Name each arch on which no cell ran, as in "Blackwell (B200)"."""
    archs = dict.fromkeys([*(verdict.plan.cell.arch for verdict in verdicts), _BLACKWELL])
    ran = {verdict.plan.cell.arch for verdict in verdicts if verdict.observed}
    names = []
    for arch in archs:
        if arch not in ran:
            generation = arch_name(arch)
            names.append(f"{generation.capitalize()} ({gpu_title(arch)})" if generation else gpu_title(arch))
    return names
