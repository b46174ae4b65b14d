"""Reads the data files that the agent wrote, keeping only what verdicts need."""

from __future__ import annotations

import gzip
import json
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from pinmatrix.errors import InputError
from pinmatrix.judging.collapse import SYMPTOMS, Health, symptoms
from pinmatrix.judging.paired import Key

MAX_LINE = 64 << 20


class Row(BaseModel):
    doc_id: int
    prompt_hash: str

    @property
    def key(self) -> Key:
        return self.doc_id, self.prompt_hash


class Question(Row):
    """See ``agent.protocol.Question``."""

    scores: list[Annotated[float, Field(ge=0, le=1)] | None] = Field(min_length=1)
    answers: list[str | None]
    texts: list[str]


class Trace(Row):
    """See ``agent.protocol.Trace``."""

    failed: bool
    prefill: list[float | None]
    tokens: list[str]
    decode: list[float | None]
    top: list[dict[str, float | None]]
    text: str


AnyRow = TypeVar("AnyRow", bound=Row)


@dataclass(frozen=True)
class Answered:
    """One question, less its failed requests."""

    scores: tuple[float, ...]
    majority: float  # the score of the commonest valid answer
    texts: int  # a hash


@dataclass(frozen=True)
class Answers:
    questions: dict[Key, Answered]
    repeats: int
    failed: int  # requests
    health: Health


@dataclass(frozen=True)
class Traces:
    traces: dict[Key, Trace]
    failed: int  # requests
    nan: int  # log-probabilities that are not finite
    health: Health


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The numbered objects of a JSON Lines file, gzipped if its name says so."""
    number = 0
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            while line := file.readline(MAX_LINE):
                number += 1
                if line.strip():
                    row = json.loads(line)
                    if not isinstance(row, dict):
                        raise ValueError
                    yield number, row
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path.name}: {getattr(error, 'strerror', None) or 'it is cut short or damaged'}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path.name}, line {number}: not a whole JSON object") from None


def _rows(path: Path, kind: type[AnyRow]) -> Iterator[AnyRow]:
    keys: set[Key] = set()
    for number, fields in json_lines(path):
        try:
            row = kind.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{path.name}, line {number}: {first['loc'][0]}: {first['msg']}") from None
        if row.key in keys:
            raise InputError(f"{path.name}, line {number}: question {row.doc_id} is there twice")
        keys.add(row.key)
        yield row
    if not keys:
        raise InputError(f"{path.name}: it holds no samples")


def _majority(samples: Iterable[tuple[float, str | None, str]]) -> float:
    """Tied answers share the question."""
    votes: dict[str, list[float]] = {}
    for score, answer, _ in samples:
        if answer is not None:
            votes.setdefault(answer, []).append(score)
    most = max(map(len, votes.values()), default=0)
    winners = [score for scores in votes.values() if len(scores) == most for score in scores]
    return sum(winners) / len(winners) if winners else 0.0


def summarise(rows: Iterable[Question]) -> Answers:
    questions: dict[Key, Answered] = {}
    counts: dict[str, Counter[Key]] = {name: Counter() for name in SYMPTOMS}
    repeats = asked = answered = 0
    for row in rows:
        if not len(row.scores) == len(row.answers) == len(row.texts):
            raise InputError(f"question {row.doc_id} has scores, answers and texts of different lengths")
        samples = [(s, a, t) for s, a, t in zip(row.scores, row.answers, row.texts, strict=True) if s is not None]
        for score, answer, text in samples:
            for symptom in symptoms(text, valid=answer is not None):
                # A task that ranks choices has no text, so an answer that scored is neither empty nor invalid.
                counts[symptom][row.key] += symptom == "runs" or not score
        scores = tuple(sample[0] for sample in samples)
        questions[row.key] = Answered(scores, _majority(samples), hash(tuple(row.texts)))
        repeats, asked, answered = max(repeats, len(row.scores)), asked + len(row.scores), answered + len(samples)
    return Answers(questions, repeats, asked - answered, Health(answered, counts))


def read_answers(path: Path) -> Answers:
    return summarise(_rows(path, Question))


def read_traces(path: Path, *, expect_text: bool = True) -> Traces:
    traces = {row.key: row for row in _rows(path, Trace)}
    answered = [trace for trace in traces.values() if not trace.failed]
    counts: dict[str, Counter[Key]] = {name: Counter() for name in SYMPTOMS}
    nan = 0
    for trace in answered:
        if len(trace.tokens) != len(trace.decode) or len(trace.top) not in (0, len(trace.tokens)):
            raise InputError(f"{path.name}: question {trace.doc_id} has tokens without log-probabilities")
        nan += sum(value is None or not math.isfinite(value) for value in (*trace.prefill, *trace.decode))
        for symptom in symptoms(trace.text):
            counts[symptom][trace.key] += symptom != "empty" or expect_text
    return Traces(traces, len(traces) - len(answered), nan, Health(len(answered), counts))
