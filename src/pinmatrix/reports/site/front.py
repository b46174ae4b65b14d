"""The site's three front tables for one arch. Each merges every matrix that speaks of published releases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from pinmatrix.advice.options import Option, release_order
from pinmatrix.advice.runs import Failure, uses_flashinfer
from pinmatrix.advice.stage import Advice
from pinmatrix.advice.topics import SETTINGS
from pinmatrix.advisories.families import FAMILIES as MODEL_FAMILIES
from pinmatrix.advisories.settings import AUTO, DEFAULTS, SETTING_NAMES, describe_setting, settings_of
from pinmatrix.checks.miniature.settings import FORMATS
from pinmatrix.core.cells import Cell
from pinmatrix.core.verdicts import CellVerdict
from pinmatrix.reports import marks
from pinmatrix.reports.marks import Entry, Mark
from pinmatrix.reports.tables import FAMILIES, OPERATIONS, Row, Subject, Table, subject_table

SERVED = Mark("served", "◐", "served", "a model's answers were right, on another attention backend", "hint")
UNJUDGED = Mark("unjudged", "◔", "ran", "ran, and no answer was shown to be right", "hint")
NOT_VLLM = Mark("not-vllm", "△", "fail outside vLLM", "failed, but only in calls that vLLM does not make", "warning")
WORKAROUND = Mark("workaround", "◑", "workaround", "answers were right, with settings that avoid a fault", "warning")
FRONT_MARKS = (WORKAROUND, SERVED, UNJUDGED, NOT_VLLM)
NEWEST = 4  # releases of each package that the table of pairs has even if they never ran
_OPTION_WORDS = {"long": "long context", **{name: f"{name} checkpoint" for name in FORMATS}}


def _failed_server(option: Option) -> Failure | None:
    """A server that failed on FlashInfer's attention. If vLLM is to blame, the pair's standing does not show it."""
    if option.avoided or option.standing not in ("proven", "broken"):
        for failure in option.failures:
            served = failure.check.name in failure.verdict.plan.cell.variant.checks.served_names
            if served and uses_flashinfer(failure.verdict, failure.check):
                return failure
    return None


def option_entry(option: Option) -> Entry:
    """A pair's square. It is green only if answers were judged right on FlashInfer's attention."""
    checks = option.basis.checks
    if _failed_server(option):
        mark = marks.FAILED
    elif option.standing == "proven":
        mark = WORKAROUND if option.avoided else marks.PASSED
    elif option.standing == "broken":
        mark = marks.check_mark(checks[0])
    elif option.undecided:
        mark = marks.INCONCLUSIVE
    elif option.standing == "served":
        mark = SERVED
    elif any(check.evidence == "ran" and not check.shared_from for check in checks):
        mark = UNJUDGED
    elif option.standing == "checked":
        mark = marks.COMPILES if any(check.evidence == "compiled" for check in checks) else marks.CHECKED
    else:
        mark = marks.NOT_RUN
    return Entry(mark, pinned=option.pinned)


def option_cell(option: Option) -> CellVerdict:
    """The cell that a pair's square opens to."""
    if failure := _failed_server(option):
        return failure.verdict
    if option.undecided and option_entry(option).mark == marks.INCONCLUSIVE:
        return option.undecided.verdict
    return option.basis.verdict


def _in_version_order(releases: set[str]) -> list[str]:
    return sorted(releases, key=release_order)


def pair_table(advice: Sequence[Advice]) -> Table | None:
    """The releases that ran on a GPU and the newest few, with the newest vLLM first."""
    options = {(each.vllm, option.flashinfer): option for each in advice for option in each.options}
    if not options:
        return None
    ran = [pair for pair, option in options.items() if option_cell(option).observed]
    vllms = {vllm for vllm, _ in ran}
    vllms.update(_in_version_order({vllm for vllm, _ in options})[-NEWEST:])
    flashinfers = {flashinfer for _, flashinfer in ran}
    flashinfers.update(_in_version_order({flashinfer for vllm, flashinfer in options if vllm in vllms})[-NEWEST:])
    flashinfers.update(option.flashinfer for (vllm, _), option in options.items() if vllm in vllms and option.pinned)
    columns = tuple(_in_version_order(flashinfers))
    rows = []
    for vllm in reversed(_in_version_order(vllms)):
        found = [options.get((vllm, column)) for column in columns]
        if any(found):
            cells = tuple(option_cell(option) if option else None for option in found)
            rows.append(Row((vllm,), None, cells, tuple(option_entry(option) if option else None for option in found)))
    return Table("vLLM by FlashInfer", ("vLLM",), columns, tuple(rows))


def _has(subject: Subject, verdict: CellVerdict) -> bool:
    return any(check.name.startswith(subject.prefix) for check in verdict.checks)


def _usual_settings(verdicts: Sequence[CellVerdict]) -> dict[str, str]:
    """The settings, other than vLLM's defaults, of more than half the cells that ran."""
    ran = [settings_of(verdict.plan.cell.variant) for verdict in verdicts if verdict.observed]
    counts = Counter(setting for settings in ran for setting in settings.items())
    return {name: value for (name, value), count in counts.items() if count > len(ran) / 2 and value != DEFAULTS[name]}


def _setting_words(name: str, value: str) -> str:
    labels = {topic.setting: topic.label for topic in SETTINGS}
    return labels.get((name, value)) or describe_setting(name, [value])


def _own_settings(cell: Cell, usual: dict[str, str]) -> str:
    words = []
    for name, value in settings_of(cell.variant).items():
        if value != usual.get(name, DEFAULTS[name]):
            words.append(f"{SETTING_NAMES[name]} left to vLLM" if value == AUTO else _setting_words(name, value))
    return ", ".join(words)


def _named_family(row: Row) -> Row:
    """Call a family what people call it, and put its options with the settings."""
    model_type, *options = row.labels[0].split(":")
    title = MODEL_FAMILIES[model_type].title if model_type in MODEL_FAMILIES else model_type
    words = [_OPTION_WORDS.get(option, option) for option in options]
    return replace(row, labels=(title, ", ".join(filter(None, [*words, row.labels[1]]))))


def _vllm_order(verdict: CellVerdict) -> Version:
    vllm = verdict.plan.cell.vllm
    return release_order(vllm.release if vllm else "")


def _without_skipped_releases(cells: Sequence[CellVerdict]) -> list[CellVerdict]:
    """Leave out a vLLM that never ran, unless it is newer than all that did."""
    ran = {_vllm_order(verdict) for verdict in cells if verdict.observed}
    return [verdict for verdict in cells if not ran or _vllm_order(verdict) in ran or _vllm_order(verdict) > max(ran)]


def family_table(verdicts: Sequence[CellVerdict]) -> Table | None:
    """Rows that fail come first, then those with the most runs. Settings that most runs share are said once."""
    cells = _without_skipped_releases([verdict for verdict in verdicts if _has(FAMILIES, verdict)])
    usual = _usual_settings(cells)
    table = subject_table("Model family by vLLM", FAMILIES, cells, lambda cell: _own_settings(cell, usual))
    if table is None:
        return None
    rows = [_named_family(row) for row in table.rows]
    rows.sort(key=lambda row: (not row.fails, row.entries.count(None), row.labels[0].lower(), row.labels[1]))
    shared = ", ".join(_setting_words(name, value) for name, value in usual.items())
    covers = ((f"Unless its row says otherwise, a run had: {shared}.",),) if usual else ()
    return replace(table, rows=tuple(rows), covers=covers)


def _operation_entry(verdict: CellVerdict | None, name: str | None, entry: Entry | None) -> Entry | None:
    """Tell a failure that vLLM can meet from one that only another caller can. A hang always counts."""
    if verdict is None or entry is None or entry.mark != marks.FAILED:
        return entry
    groups = next(check for check in verdict.checks if check.name == name).figures.get("groups", ())
    serious = any(group["outcome"] == "hang" or (group["vllm"] and not group["outside"]) for group in groups)
    return Entry(NOT_VLLM) if groups and not serious else entry


def operation_table(verdicts: Sequence[CellVerdict]) -> Table | None:
    """Releases on which no sweep ran are left out."""
    swept = {verdict.plan.cell.flashinfer for verdict in verdicts if verdict.observed and _has(OPERATIONS, verdict)}
    cells = [verdict for verdict in verdicts if verdict.plan.cell.flashinfer in swept]
    table = subject_table("Operation by FlashInfer", OPERATIONS, cells, lambda cell: "")
    if table is None:
        return None
    rows = []
    for row in table.rows:
        operation, _, kernel = row.labels[0].partition(":")
        entries = tuple(map(_operation_entry, row.verdicts, row.checks, row.entries))
        rows.append(replace(row, labels=(operation, kernel.replace("_", " ")), entries=entries))
    rows.sort(key=lambda row: (not row.fails, Entry(marks.NOT_RUN) in row.entries))
    return replace(table, rows=tuple(rows), covers=())
