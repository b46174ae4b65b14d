"""Verdicts on evals: collapse, the floor, and the paired comparison with a baseline."""

from __future__ import annotations

from statistics import fmean
from typing import Any

from pinmatrix.judging import statistics
from pinmatrix.judging.collapse import collapse
from pinmatrix.judging.history import History, Seen, no_baseline_data, settle
from pinmatrix.judging.model import CheckVerdict, Status
from pinmatrix.judging.paired import TOLERANCE, Paired, decide, mismatch, pair
from pinmatrix.judging.samples import Answers, read_answers
from pinmatrix.matrix.model import Eval
from pinmatrix.store.records import Cause


def pair_answers(baseline: Answers, candidate: Answers) -> Paired | str:
    """The comparison over the questions that both answered, or why there can be none."""
    if why := mismatch(baseline.questions, candidate.questions):
        return why
    scores = [(baseline.questions[key].scores, question.scores) for key, question in candidate.questions.items()]
    both = [(before, after) for before, after in scores if before and after]
    return pair(*zip(*both, strict=True)) if both else "no question was answered by both runs"


def texts_that_differ(baseline: Answers, candidate: Answers) -> int:
    return sum(question.texts != baseline.questions[key].texts for key, question in candidate.questions.items())


def _own_figures(answers: Answers) -> dict[str, Any]:
    answered = [question for question in answers.questions.values() if question.scores]
    figures = {
        "accuracy": fmean(fmean(question.scores) for question in answered),
        "failed_requests": answers.failed,
        **answers.health.figures,
    }
    if answers.repeats > 1:
        figures[f"avg@{answers.repeats}"] = figures["accuracy"]
        figures[f"majority@{answers.repeats}"] = fmean(question.majority for question in answered)
        figures[f"pass@{answers.repeats}"] = fmean(max(question.scores) for question in answered)
    return figures


def _by_floor(spec: Eval, accuracy: float, n: int) -> tuple[Status, str]:
    if accuracy >= spec.floor - TOLERANCE:
        return "pass", ""
    why = f"accuracy is {accuracy:.1%}, under the floor of {100 * spec.floor:g}%"
    # A floor that the matrix chose says what this model can do. The default one knows nothing of the model.
    if spec.floor == Eval.floor:
        return "inconclusive", f"{why}; the model may be too weak for this task, so set a floor that suits it"
    if statistics.score_bounds(accuracy * n, 0, n)[1] < spec.floor:
        return "fail", why
    return "inconclusive", f"{why}, by less than chance allows with {n:,} questions"


class _Evals:
    """The evals of one cell, which share Holm's correction."""

    def __init__(self, history: History, baseline: History | None) -> None:
        self.history, self.baseline = history, baseline
        self.pairs: dict[int, Paired | str] = {}
        self.p_values = {spec.name: self._newest_p_value(spec) for spec in history.cell.variant.checks.evals}

    def _before(self, spec: Eval) -> Answers | None:
        return self.baseline.newest(spec.name, read_answers) if self.baseline else None

    def _pair(self, spec: Eval, answers: Answers) -> Paired | str:
        if id(answers) not in self.pairs:
            before = self._before(spec)
            missing = no_baseline_data(self.history, self.baseline, spec.name)
            self.pairs[id(answers)] = pair_answers(before, answers) if before else missing
        return self.pairs[id(answers)]

    def _newest_p_value(self, spec: Eval) -> float:
        answers = self.history.newest(spec.name, read_answers)
        paired = self._pair(spec, answers) if answers else None
        return paired.p_value if isinstance(paired, Paired) else 1.0

    def judge(self, spec: Eval, seen: Seen) -> CheckVerdict:
        answers = self.history.read(seen, read_answers)
        if isinstance(answers, CheckVerdict):
            return answers
        if not answers.health.answers:
            cause = Cause("crash", f"all {answers.failed:,} requests failed")
            return seen.verdict("fail", cause=cause, n=0, figures={"failed_requests": answers.failed})
        figures = {**seen.observation.figures, **_own_figures(answers)}
        n = sum(bool(question.scores) for question in answers.questions.values())
        summary, difference = f"{figures['accuracy']:.1%} of {n:,}", None
        paired = self._pair(spec, answers) if self.history.cell.baseline else None
        before = self._before(spec) if isinstance(paired, Paired) else None
        if isinstance(paired, Paired) and before:
            p_value = statistics.holm({**self.p_values, spec.name: paired.p_value})[spec.name]
            decision = decide(paired, margin=spec.margin, floor=spec.floor, p_value=p_value)
            status, why, summary, difference = decision.status, decision.reason, decision.summary, decision.difference
            figures |= {**decision.figures, "texts_differ": texts_that_differ(before, answers)}
            n = paired.n
            if status == "pass" and (shared := collapse(before.health)):
                status, why = "inconclusive", f"the baseline has collapsed: {shared}"
        elif isinstance(paired, str):
            status, why = "inconclusive", paired
        else:
            status, why = _by_floor(spec, figures["accuracy"], n)
        notes = [f"{answers.failed:,} requests failed, and are not counted as wrong"] if answers.failed else []
        if before and before.failed:
            notes.append(f"{before.failed:,} of the baseline's requests failed")
        if broken := collapse(answers.health, before.health if before else None):
            status, why = "fail", f"{why}; {broken}" if status == "fail" else broken
        elif status == "pass" and notes:
            status, why = "inconclusive", f"{notes.pop(0)}; see the server's log"
        summary += "".join(f"; {name} {value:.1%}" for name, value in figures.items() if name in _at_k(answers))
        return seen.verdict(
            status, why, summary=summary, notes=tuple(notes), n=n, difference=difference, figures=figures
        )


def _at_k(answers: Answers) -> list[str]:
    return [f"{name}@{answers.repeats}" for name in ("avg", "majority", "pass")]


def judge_evals(history: History, baseline: History | None) -> dict[str, CheckVerdict | None]:
    evals = _Evals(history, baseline)
    return {
        spec.name: settle([evals.judge(spec, seen) for seen in history.of(spec.name)])
        for spec in history.cell.variant.checks.evals
    }
