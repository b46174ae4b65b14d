"""Find the exception that is the root cause in a log where several processes wrote their tracebacks."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

PREFIX = re.compile(
    r"(?:\((?P<process>[^()]*pid=\d+)\) ?)?(?:\[(?P<rank>rank\d+)\]: ?)?"
    r"(?:(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL) \d\d-\d\d [\d:.]+ \[[^\]]*\] ?)?"
)
FRAME = re.compile(r'  File "([^"]+)", line \d+')
EXCEPTION = re.compile(r"([A-Za-z_][\w.<>]*)(?::\s*(.*))?$")
FRAMELESS = "triton.compiler.errors."  # Triton prints the error of a function that a kernel calls with no traceback
CAUSED = "The above exception was the direct cause"
CHAINED = ("During handling of the above exception", CAUSED)
FATAL = re.compile(r"EngineCore (failed to start|encountered a fatal error)|WorkerProc (failed to start|hit an exc)")
WRAPPER = re.compile(
    r"Engine core initialization failed|WorkerProc initialization failed|Engine process failed to start"
    r"|EngineDeadError|EngineGenerateError|CancelledError|KeyboardInterrupt|RuntimeError: cancelled"
)


@dataclass
class Frame:
    file: str
    code: str = ""  # the lines of source that the traceback quotes


@dataclass
class Raised:
    name: str  # without its module
    lines: list[str]  # the message, and whatever the same process printed after it
    frames: list[Frame]  # the innermost is last
    fatal: bool  # vLLM announced it as what ended the engine
    replaced: bool = False  # by another exception that was raised while handling it
    cause: Raised | None = None  # as in ``raise ... from``

    @property
    def lost_peer(self) -> bool:
        """Whether it only tells that another process has gone."""
        return self.name in ("BrokenPipeError", "ConnectionResetError", "ConnectionRefusedError")

    @property
    def text(self) -> str:
        return "\n".join([f"{self.name}: {self.lines[0]}", *self.lines[1:]])

    @property
    def summary(self) -> str:
        return ": ".join(filter(None, [self.name, self.lines[0].strip()]))


@dataclass
class _Stream:
    frames: list[Frame] = field(default_factory=list)  # filled while inside a traceback
    cause: Raised | None = None  # of the next exception
    fatal: bool = False
    raised: list[Raised] = field(default_factory=list)


def without_prefix(line: str) -> str:
    return PREFIX.sub("", line, count=1)


def read_exceptions(log: str) -> list[Raised]:
    found: list[Raised] = []
    streams: dict[tuple[str | None, ...], _Stream] = {}
    for whole in log.splitlines():
        prefix = PREFIX.match(whole)
        if prefix is None or prefix["level"] in ("DEBUG", "INFO", "WARNING"):
            continue
        stream = streams.setdefault(prefix.groups(), _Stream())
        line = whole[prefix.end() :]
        if frame := FRAME.match(line):
            stream.frames.append(Frame(frame[1]))
        elif FATAL.match(line):
            stream.fatal = True
        elif stream.frames or (line.startswith(FRAMELESS) and EXCEPTION.match(line)):
            if exception := EXCEPTION.match(line):
                name = exception[1].rpartition(".")[2]
                stream.raised.append(
                    Raised(name, [exception[2] or ""], stream.frames, stream.fatal, cause=stream.cause)
                )
                found.append(stream.raised[-1])
                stream.frames, stream.cause = [], None
            else:
                stream.frames[-1].code += line
        elif stream.raised and line.startswith(CHAINED):
            stream.raised[-1].replaced = True
            if line.startswith(CAUSED):
                stream.cause = stream.raised[-1]
        elif stream.raised:
            stream.raised[-1].lines.append(line)
    return found


def root_cause(log: str, *, only_fatal: bool = False) -> Raised | None:
    """The first exception that vLLM calls fatal, or else the last one; never one that only says "see above"."""
    raised = [each for each in read_exceptions(log) if not WRAPPER.search(each.summary)]
    if any(not (each.lost_peer or each.replaced) for each in raised):
        raised = [each for each in raised if not each.lost_peer]
    fatal = [each for each in raised if each.fatal and not each.replaced]
    if fatal:
        return fatal[0]
    return raised[-1] if raised and not only_fatal else None
