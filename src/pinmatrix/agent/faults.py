"""Why a check did not hold: whose fault it is, its kind, and the cause in one line."""

import re
import signal
from typing import Any

from pinmatrix.agent.host_faults import BAD_IMPORT, is_system_error, known_host_fault
from pinmatrix.agent.tracebacks import WRAPPER, Raised, root_cause, without_prefix

OUT_OF_MEMORY = re.compile(r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|STATUS_ALLOC_FAILED")
MEMORY_FIGURES = (
    r"total capacity of {}",
    r"Tried to allocate {}",
    r"{} is allocated by PyTorch",
    r"{} is reserved by PyTorch",
)
BAD_CALL = re.compile(
    r"unexpected keyword argument|positional arguments? |required (positional|keyword-only) argument"
    r"|multiple values for|Mismatched (number of arguments|type on argument)|incompatible function arguments"
)
BAD_KERNEL = re.compile(r"illegal (memory access|instruction)|misaligned address|device-side assert")
BAD_COMPILE = re.compile(r"Ninja build failed|Error building extension|CompilationError|Command '\['ninja'")
COMPILER_ERROR = re.compile(r"\berror\b ?(#\S+)?:")
TRITON_PLACE = re.compile(r"\bat \d+:\d+:$")  # the line and column that a Triton compile error starts with
NATIVE_CRASH = re.compile(r"Fatal Python error|Segfault encountered")
TELLING_LINES = (re.compile(r"what\(\):"), NATIVE_CRASH, re.compile(r"^\S.*(\berror:|died unexp)"), re.compile(r"^\S"))


class Fault(Exception):
    """Ends a check with a state other than "ok"."""

    def __init__(self, state: str, kind: str, message: str, figures: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.state = state
        self.kind = kind
        self.message = shorten(message, 400)
        self.figures = figures or {}


def shorten(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 3] + "..."


def failure(kind: str, message: str) -> Fault:
    return Fault("failed", kind, message)


def host_fault(message: str, *, retry: bool = False) -> Fault:
    return Fault("error", "host", message, {"retry": True} if retry else None)


def last_line(log: str) -> str:
    return next((line for line in map(without_prefix, reversed(log.splitlines())) if line.strip()), "").strip()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exit status {code}"
    try:
        return f"killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"killed by signal {-code}"


def find_host_fault(text: str) -> Fault | None:
    if known := known_host_fault(text):
        line, mend, retry = known
        return host_fault(f"{shorten(line, 300)} ({mend})", retry=retry)
    if OUT_OF_MEMORY.search(text) and not _filled_gpu_alone(text):
        return host_fault("out of GPU memory, which other processes hold; free the GPU or raise gpu_memory", retry=True)
    return None


def _filled_gpu_alone(text: str) -> bool:
    """Whether torch's report shows that the allocation would have failed on an empty GPU too."""
    sizes = []
    for figure in MEMORY_FIGURES:
        found = re.search(figure.format(r"(\d+(?:\.\d+)?) (bytes|[KMG]iB)"), text)
        sizes.append(float(found[1]) * 1024 ** "bKMG".index(found[2][0]) if found else 0.0)
    total, *wanted = sizes
    return 0 < 0.9 * total < sum(wanted)


def _raised_by_host(raised: Raised) -> Fault | None:
    # These say all in one line. What the process printed as it went down after them must not excuse the release.
    whole = raised.name in ("AssertionError", "TypeError", "AttributeError") or BAD_KERNEL.search(raised.summary)
    if fault := find_host_fault(raised.summary if whole else raised.text):
        return fault
    if is_system_error(raised):
        return host_fault(f"{raised.summary} (an error of the operating system, not of the release)")
    if raised.cause and not whole:
        return _raised_by_host(raised.cause)
    return None


def _triton_message(raised: Raised) -> str:
    """Triton quotes the kernel down to a caret, then gives its reason. For a call, only the callee's error has one."""
    while raised.cause and TRITON_PLACE.search(raised.cause.summary):
        raised = raised.cause
    for number, line in enumerate(raised.lines[:-1]):
        if line.strip() == "^":
            return f"{raised.summary} {raised.lines[number + 1]}".strip()
    return raised.summary


def exception_fault(raised: Raised, default: str) -> Fault:
    if fault := _raised_by_host(raised):
        return fault
    message = raised.summary
    if TRITON_PLACE.search(message):
        return failure("compile", _triton_message(raised))
    if BAD_COMPILE.search(message):
        detail = next((line for line in raised.lines[1:] if COMPILER_ERROR.search(line)), None)
        return failure("compile", re.sub(r"/\S*/", "", detail) if detail else message)
    if raised.name in ("ImportError", "ModuleNotFoundError") or BAD_IMPORT.search(message):
        return failure("import", message)
    if raised.name == "TypeError" and BAD_CALL.search(message):
        return failure("api", message)
    if raised.name == "AttributeError" and "'NoneType'" not in message:
        return failure("api", message)
    if message.endswith((raised.name, ":", "!", "for VllmConfig", "for ModelConfig")):  # the substance comes below
        message = " ".join([message, *[line for line in raised.lines[1:] if line.strip()][:2]])
    return failure(default, message)


def diagnose(log: str, code: int, default: str) -> Fault:
    """The fault of a process that ended badly. ``default`` is the kind where the log shows no other."""
    crashed = code < 0 or bool(NATIVE_CRASH.search(log))  # then an earlier traceback is one that was survived
    raised = root_cause(log, only_fatal=crashed)
    if raised and not (crashed and raised.lost_peer):
        return exception_fault(raised, default)
    lines = [line for line in map(without_prefix, log.splitlines()) if line.strip()]
    ending = "\n".join(lines[-10:])
    if not BAD_KERNEL.search(ending) and (fault := find_host_fault(ending)):
        return fault
    if -code in (signal.SIGXCPU, signal.SIGXFSZ):
        return host_fault(f"{describe_exit(code)}; raise this host's limits on processor time and file size")
    if code == -signal.SIGKILL or re.search(r"Failed core proc\(s\): \{[^}]*: -9\}", log):
        return host_fault("killed from outside, most likely because the host ran out of memory", retry=True)
    if -code in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        return host_fault(f"{describe_exit(code)} from outside; see what ends processes on this host", retry=True)
    lines = [line for line in lines if not WRAPPER.search(line)]
    detail = next((line for pattern in TELLING_LINES for line in reversed(lines) if pattern.search(line)), "")
    message = ": ".join(filter(None, [describe_exit(code) if code or not detail else "", detail]))
    return failure("crash" if crashed else default, message)
