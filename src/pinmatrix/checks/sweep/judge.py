"""Judge a sweep's report."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import Any

from pinmatrix.agent.versions import release_of
from pinmatrix.checks.history import Seen
from pinmatrix.checks.sweep.cell.catalog import SWEEPS
from pinmatrix.checks.sweep.cell.known import known_faults
from pinmatrix.checks.sweep.cell.vllm_calls import vllm_calls
from pinmatrix.core.records import Cause
from pinmatrix.core.verdicts import CheckVerdict

CAUSES = {"wrong": "wrong-result", "crash": "crash", "hang": "hang"}
COUNTS = {
    "pass": "right",
    "wrong": "wrong",
    "crash": "crashed",
    "hang": "hung",
    "refused": "refused",
    "outside": "outside the contract",
    "not_launched": "not launched",
}


def script_name(sweep: str, number: int) -> str:
    return f"sweep_{sweep.replace(':', '_')}_{number}.py"


def _labelled(group: dict[str, Any], module: str, version: str) -> dict[str, Any]:
    """Add what is known by now of the group's smallest case, so that learning of a fault needs no new run."""
    links = {group["known"]: group["link"]} if group["known"] else {}
    with suppress(AttributeError):  # the case was stored before a trigger's field existed
        faults = known_faults(module, group["case"], group["outcome"], release_of(version))
        links |= {fault.name: fault.link for fault in faults}
    known, link = next(iter(links.items()), (None, None))
    vllm = group["vllm"] and vllm_calls(module, group["trigger"])
    return group | {"known": known, "link": link, "candidates": sorted(links), "vllm": vllm}


def _read_report(stored: dict[str, Any]) -> dict[str, Any]:
    """Label each group, number it as its script is, and count as refused what stored reports call a wrong KeyError."""
    sweep = SWEEPS.get(stored["sweep"])
    counts, refused, groups = Counter(stored["counts"]), Counter(stored["refused"]), []
    for number, group in enumerate(stored["groups"], 1):
        if group["message"].startswith("it raised KeyError") and not group["outside"]:
            counts.update(wrong=-group["count"], refused=group["count"])
            refused[group["message"]] += group["count"]
        else:
            labelled = _labelled(group, sweep.module if sweep else "", stored["flashinfer"])
            groups.append(labelled | {"script": script_name(stored["sweep"], number)})
    return stored | {"counts": dict(+counts), "refused": dict(refused), "groups": groups}


def _describe(group: dict[str, Any]) -> str:
    trigger = ", ".join(f"{field} {value}" for field, value in group["trigger"].items()) or "the plainest case"
    if group["outside"]:
        label = f"outside the contract, as {group['outside']}"
    else:
        label = f"known fault {' or '.join(group['candidates'])}" if group["known"] else "new fault"
    how = "shrunk to" if group["shrunk"] else "the first partly shrunk to"
    return f"{label}: {group['count']} {COUNTS[group['outcome']]}, {how} {trigger}: {group['message']}"


def judge_sweep(seen: Seen) -> CheckVerdict:
    """Fail on any failure inside the contract, naming a new fault before a known one. Pass only if some case did."""
    report = _read_report(seen.observation.figures)
    counts, total = report["counts"], sum(report["counts"].values())
    parts = [f"{counts[outcome]} {word}" for outcome, word in COUNTS.items() if counts.get(outcome)]
    notes = []
    for group in report["groups"]:
        note = _describe(group)
        if not group["outside"]:  # vLLM's calls were read only for the cases inside the contract
            note += "; vLLM can call it this way" if group["vllm"] else "; vLLM does not call it this way"
        notes.append(f"{note}; see {group['script']}")
    notes += [f"{count} not launched: {reason}" for reason, count in report["not_launched"].items()]
    fields: dict[str, Any] = {
        "figures": report,
        "summary": f"{total} cases: {', '.join(parts)}",
        "notes": tuple(notes),
        "n": total,
    }

    faults = [group for group in report["groups"] if not group["outside"] or group["outcome"] == "hang"]
    if faults:
        first = min(faults, key=lambda group: bool(group["known"]))
        cause = Cause(CAUSES[first["outcome"]], _describe(first))
        report["new_faults"] = sum(not group["known"] for group in faults)
        return seen.verdict("fail", cause=cause, link=first["link"], **fields)
    if not counts.get("pass"):
        why = next(iter(report["refused"] | report["not_launched"]), "none is inside the contract")
        return seen.verdict("unsupported", cause=Cause("skipped", f"no case ran: {why}"), **fields)
    return seen.verdict(**fields)
