import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recorded import RECORDED

from pinmatrix.agent.faults import diagnose
from pinmatrix.agent.output import HEAD, TAIL, Log, SearchedLog

OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.00 GiB. GPU 0 has a total capacity of 79.10 GiB"
    " of which 1.50 GiB is free. Of the allocated memory {} is allocated by PyTorch, and 2.00 MiB is reserved by"
    " PyTorch but unallocated."
)
NINJA = "RuntimeError: Ninja build failed. Ninja output:\n[1/2] nvcc -Werror x.cu\n"


def traceback(exception, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 1, in f', "    f()", *exception.split("\n")]
    return "".join(f"{prefix}{line}\n" for line in lines)


def test_the_engines_exception_is_the_cause_not_the_wrappers():
    fault = diagnose((RECORDED / "api-mismatch.log").read_text(), 1, "start-up")
    assert (fault.state, fault.kind) == ("failed", "api")
    assert fault.message == "TypeError: autotune() got an unexpected keyword argument 'cache'"


@pytest.mark.parametrize(
    ("exception", "kind", "words"),
    [
        ("AttributeError: module 'flashinfer' has no attribute 'top_k'", "api", "top_k"),
        ("TypeError: plan() takes 15 positional arguments but 19 were given", "api", "plan()"),
        ("TypeError: Mismatched number of arguments when calling: `plan`", "api", "Mismatched"),
        ("AttributeError: 'NoneType' object has no attribute 'x'", "start-up", "NoneType"),
        ("ImportError: cannot import name 'x' from 'flashinfer'", "import", "cannot import"),
        (
            "RuntimeError: flashinfer-cubin version (0.6.6) does not match flashinfer version (0.7.0).",
            "import",
            "cubin",
        ),
        (NINJA + '/long/path/x.cuh(3): error: identifier "y" is undefined', "compile", "x.cuh(3): error: identifier"),
        (
            "pydantic.ValidationError: 1 validation error for ModelConfig\n  Value error, too long",
            "start-up",
            "too long",
        ),
        (OOM.format("70.00 GiB"), "start-up", "out of memory"),
    ],
)
def test_failures_get_their_kind(exception, kind, words):
    fault = diagnose(traceback(exception), 1, "start-up")
    assert (fault.state, fault.kind) == ("failed", kind)
    assert words in fault.message


@pytest.mark.parametrize("prefix", ["", "(EngineCore pid=7) ERROR 01-01 00:10:58 [core.py:1] "])
@pytest.mark.parametrize("name", ["CompilationError", "CompileTimeAssertionFailure", "UnsupportedLanguageConstruct"])
@pytest.mark.parametrize("callers", [0, 1, 2])
def test_a_triton_compile_error_gives_the_reason_below_its_quoted_source(prefix, name, callers):
    """As Triton prints it, only the outermost error has a traceback."""
    errors = [f"triton.compiler.errors.{name}: at 3:8:\ndef f(x):\n\n    y = g(x)\n        ^\nno fp8 here"]
    errors += ["triton.compiler.errors.CompilationError: at 9:4:\n    f(x)\n    ^"] * callers
    errors[-1] = traceback(errors[-1]) + "shutting down"
    text = "\n\nThe above exception was the direct cause of the following exception:\n\n".join(errors)
    log = "".join(f"{prefix}{line}\n" for line in text.splitlines())
    fault = diagnose(log, 1, "start-up")
    assert (fault.state, fault.kind) == ("failed", "compile")
    assert fault.message == f"{name}: at 3:8: no fp8 here"


@pytest.mark.parametrize(
    ("exception", "retry"),
    [
        (OOM.format("512.00 MiB"), True),
        ("ValueError: Free memory on device cuda:0 (3/79 GiB) on startup is less than desired GPU memory", True),
        ("OSError: [Errno 98] Address already in use", True),
        ("OSError: [Errno 28] No space left on device", False),
        ("RuntimeError: Could not find nvcc and default cuda_home='/usr/local/cuda' doesn't exist", False),
        (NINJA + "/bin/sh: 1: /usr/local/cuda/bin/nvcc: not found", False),
        (NINJA + "x.h:1:10: fatal error: cublasLt.h: No such file or directory", False),
        (NINJA + "nvcc error   : 'cicc' died due to signal 9 (Kill signal)", True),
    ],
)
def test_a_broken_host_is_not_blamed_on_the_release(exception, retry):
    fault = diagnose(traceback(exception, "(EngineCore pid=2) ERROR 01-01 00:00:00 [core.py:1] "), 1, "start-up")
    assert (fault.state, fault.kind, fault.figures.get("retry", False)) == ("error", "host", retry)


CAUSED = "\n\nThe above exception was the direct cause of the following exception:"
ENGINE = "(EngineCore pid=2) ERROR 01-01 00:00:00 [core.py:1] "


@pytest.mark.parametrize(
    "exception",
    [
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
        "RuntimeError: Error 803: system has unsupported display driver / cuda driver combination",
        "RuntimeError: Error 804: forward compatibility was attempted on non supported HW",
        "RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment",
        "RuntimeError: CUDA driver initialization failed, you might not have a CUDA gpu.",
        "pynvml.NVMLError_LibRmVersionMismatch: RM has detected an NVML/RM version mismatch.",
        "RuntimeError: Failed to initialize NVML: Driver/library version mismatch",
        "RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)",
        "torch.AcceleratorError: CUDA error: the provided PTX was compiled with an unsupported toolchain.",
        "MemoryError",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 8.00 GiB for an array",
        "OSError: [Errno 24] Too many open files",
        "RuntimeError: unable to open shared memory object </torch_1> in read-write mode: Too many open files (24)",
        "ImportError: /cache/triton/cuda_utils.so: failed to map segment from shared object",
        "ImportError: libcuda.so.1: cannot open shared object file: No such file or directory",
        "ImportError: /lib/libc.so.6: version `GLIBC_2.34' not found (required by _C.abi3.so)",
        "OSError: We couldn't connect to 'https://huggingface.co' to load this file",
        "requests.exceptions.RetryError: HTTPSConnectionPool(host='huggingface.co', port=443): Max retries exceeded",
        "requests.exceptions.HTTPError: 429 Client Error: Too Many Requests for url: https://huggingface.co/api",
        "huggingface_hub.errors.LocalEntryNotFoundError: An error happened while trying to locate the file",
        "openai_harmony.HarmonyError: error downloading or loading vocab file",
        "RuntimeError: pidfd_getfd(pidfd=9, fd=7) failed with errno 1: Operation not permitted. Permission denied.",
        "ValueError: invalid literal for int() with base 10: 'MIG-377e0049-554c-540b-93c6-d0976f8426cb'",
        "OSError: [Errno 36] File name too long",
        "ConnectionRefusedError: [Errno 111] Connection refused",
        "FileNotFoundError: [Errno 2] No such file or directory: 'ldconfig'",
        "zmq.error.ZMQError: ipc path is longer than 107 characters",
        "safetensors.SafetensorError: No such device (os error 19)",
        NINJA + "host_config.h:143:2: error: #error -- unsupported GNU version!",
    ],
)
def test_the_well_known_faults_of_a_host_are_errors(exception):
    fault = diagnose(traceback(exception, ENGINE), 1, "start-up")
    assert (fault.state, fault.kind) == ("error", "host")


@pytest.mark.parametrize(
    "exception",
    [
        "RuntimeError: CUDA error: an illegal memory access was encountered\n[W] shutting down: Connection timed out",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "RuntimeError: CUDA error: operation not permitted when stream is capturing",
        "RuntimeError: NCCL error: invalid usage",
        "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 262144",
        "TimeoutError: RPC call to execute_model timed out.",
        "OSError: /env/site-packages/vllm/_C.abi3.so: undefined symbol: _ZN3c10",
        "FileNotFoundError: [Errno 2] No such file or directory: '/env/site-packages/flashinfer/data/csrc/norm.cu'",
        "requests.exceptions.HTTPError: 500 Server Error: Internal for url: http://127.0.0.1:10000/v1/completions",
        "AssertionError: 43 rows are wrong\ncannot save statistics: Permission denied",
    ],
)
def test_a_releases_faults_stay_red(exception):
    assert diagnose(traceback(exception, ENGINE), 1, "start-up").state == "failed"


def test_a_system_error_counts_as_the_cause_but_not_as_what_went_before():
    first, last = "OSError: [Errno 19] No such device", traceback("RuntimeError: cannot load the module")
    assert diagnose(traceback(first + CAUSED) + last, 1, "crash").state == "error"
    assert (
        diagnose(traceback(first + "\n\nDuring handling of the above exception") + last, 1, "crash").state == "failed"
    )


@pytest.mark.parametrize("death", [traceback("ValueError: x", "(Worker pid=3) "), "Fatal Python error: Aborted\n"])
def test_a_pipe_that_broke_because_a_worker_died_is_not_the_hosts_fault(death):
    log = f"{death}{ENGINE}EngineCore failed to start.\n" + traceback("BrokenPipeError: [Errno 32] Broken pipe", ENGINE)
    assert diagnose(log, 1, "start-up").state == "failed"


def test_warnings_chains_and_later_noise_do_not_hide_the_cause():
    engine = "(EngineCore_DP0 pid=2) ERROR 01-01 00:00:00 [core.py:1] "
    log = (
        traceback("OSError: [Errno 28] No space left on device", engine.replace("ERROR", "WARNING"))
        + traceback("ImportError: an optional package", engine)
        + f"{engine}EngineCore failed to start.\n"
        + traceback("KeyError: 'inner'\n\nDuring handling of the above exception, another exception occurred:", engine)
        + traceback("ValueError: the cause", engine)
        + traceback("RuntimeError: Event loop is closed", "(APIServer pid=1) ")
    )
    assert diagnose(log, 1, "start-up").message == "ValueError: the cause"


def test_with_no_traceback_the_exit_and_the_telling_line_are_the_cause():
    refused = diagnose("usage: vllm\nvllm: error: unrecognized arguments: --x\n", 2, "start-up")
    assert (refused.kind, refused.message) == ("start-up", "exit status 2: vllm: error: unrecognized arguments: --x")
    assert diagnose("", -11, "start-up").kind == "crash"
    assert diagnose("", -9, "start-up").state == "error"


def test_a_segfault_in_the_engine_is_not_blamed_on_a_traceback_that_it_survived():
    log = (
        traceback("ImportError: an optional package", "(EngineCore pid=2) ")
        + "Fatal Python error: Segmentation fault\n"
        + traceback("vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.", "(APIServer pid=1) ")
    )
    fault = diagnose(log, 0, "start-up")
    assert (fault.kind, fault.message) == ("crash", "Fatal Python error: Segmentation fault")


PIECES = ['  File "a", line 1', "TypeError: x", "AssertionError", "EngineCore failed to start.", "(A pid=1) ", "\n"]


@given(st.lists(st.sampled_from([*PIECES, NINJA, OOM]) | st.text(max_size=20)), st.integers(-70, 255))
def test_any_log_gives_one_short_line(pieces, code):
    message = diagnose("\n".join(pieces), code, "crash").message
    assert len(message.splitlines()) == 1
    assert len(message) <= 400


@given(st.lists(st.integers(0, HEAD), max_size=6))
def test_a_log_keeps_its_start_and_end(sizes):
    log = Log()
    for chunk in [b"\x1b[0;36mstart\x1b[0m", *[b"x" * size for size in sizes], b"end"]:
        log.add(chunk)
    text = log.text()
    assert text.startswith("start")
    assert text.endswith("end")
    assert len(text) < HEAD + TAIL + 100
    assert ("left out" in text) == (log.size > HEAD + TAIL)


@given(st.text("aé\n", min_size=1, max_size=4), st.text("aé\n", max_size=200), st.integers(1, 9))
def test_a_text_is_found_wherever_the_stream_is_cut(wanted, text, size):
    log, content = SearchedLog(wanted), text.encode()
    for start in range(0, len(content), size):
        log.add(content[start : start + size])
    assert log.found == (wanted in text)
