"""Turns an error text, or the way that a process ended, into a `Failure` of the right kind."""

import re
from dataclasses import replace

from bisect_ort.failure import codes
from bisect_ort.failure.failure import Failure, Kind, Stage
from bisect_ort.failure.messages import MAX_MESSAGE, is_from_onnxruntime, parse_message
from bisect_ort.runtime.protocol import Ending
from bisect_ort.runtime.providers import PROVIDERS
from bisect_ort.units import format_size

_DEVICE_LOST = re.compile(
    "|".join(
        [
            r"device\W{0,2}(is |was |has been )?lost|DEVICE_(LOST|REMOVED|HUNG|RESET)",
            *(provider.lost_device for provider in PROVIDERS if provider.lost_device),
        ]
    ),
    re.I,
)
_MEMORY = re.compile(
    r"bad_alloc|bad allocation|out of memory|Failed to allocate memory|\bMemoryError|ALLOC_FAILED", re.I
)
# Regular expressions that find these kinds in an error text, for generated scripts, which cannot call `classify`.
PATTERNS = {
    "device_lost": "|".join([f"(?i){_DEVICE_LOST.pattern}", *sorted(codes.DEVICE_LOST)]),
    "memory": "|".join([f"(?i){_MEMORY.pattern}", *sorted(codes.OUT_OF_MEMORY)]),
}
TAB_CRASH = "tab crash"  # stands for the exit code, which a browser does not tell
_LACKS_A_KERNEL = re.compile(r"NOT_IMPLEMENTED|not implemented|No implementation for", re.I)
_AT_CREATION = re.compile(r"during initialization|Load model from|invalid model|ShapeInferenceError", re.I)
_UNCAUGHT = re.compile(r"^(Unhandled [Ee]xception|terminate called|libc\+\+abi: terminating)", re.M)
_STACK_FRAME = re.compile(r"\s+(at \S|--- End of )")
_DEATH = re.compile(r"The process died: ([^\n]+)\.\n")


def classify(message: str, stage: Stage, exit_name: str | None = None) -> Failure:
    """Returns the failure that an error text reports: a lost device, a lack of memory, or a plain error."""
    cause = parse_message(message)
    unquoted = re.sub(r"'[^'\n]*'", " ", cause.sentence)  # a node may be called "out of memory"
    kind: Kind = "error"
    if cause.hresult in codes.DEVICE_LOST or _DEVICE_LOST.search(unquoted):
        kind = "device_lost"
    elif cause.hresult in codes.OUT_OF_MEMORY or _MEMORY.search(unquoted):
        kind = "memory"
    return Failure(kind, stage, message.strip()[-MAX_MESSAGE:], code=cause.hresult or exit_name)


def says_device_lost(text: str) -> bool:
    return bool(_DEVICE_LOST.search(text))


def death_in(failure: Failure) -> str | None:
    """Returns the signal or exit code with which the process died, or None if it did not die."""
    death = _DEATH.match(failure.message)
    return death[1] if death else None


def is_lack_of_support(failure: Failure) -> bool:
    """Whether a runtime says that it has not implemented something, which does not make the model wrong."""
    return bool(_LACKS_A_KERNEL.search(failure.message))


def is_lack_of_shader_f16(failure: Failure) -> bool:
    """Whether WebGPU's compiler of shaders refuses float16, as it does for every operator on some GPUs."""
    return "'f16' type used without 'f16' extension" in failure.message


def is_unregistered_operator(failure: Failure) -> bool:
    return "is not a registered function/op" in failure.message


def failure_of(ending: Ending, seconds: float, memory_limit: int) -> Failure | None:
    """Returns the failure that a trial ended with, or None if it passed. The limits are for the message."""
    stage: Stage = "create" if ending.activity == "create" else "run"
    if ending.how == "pass":
        return None
    if ending.how == "error":
        wrong_result = Failure("mismatch", stage, ending.text, sort="values")
        return wrong_result if ending.is_wrong_result else classify(ending.text, stage)
    if ending.how == "hang":
        return Failure("hang", stage, f"No answer within {seconds:g} s.")
    if ending.how == "memory":
        return Failure("memory", stage, f"The process went over the memory limit of {format_size(memory_limit)}.")
    name, is_crash = (TAB_CRASH, True) if ending.exit_code is None else codes.name_exit(ending.exit_code)
    if ending.activity == "command" and not is_crash:
        message = _error_lines(ending.text)
        return classify(message or name, _stage_of(message), name)
    uncaught = _uncaught_exception(ending.text) if ending.activity == "command" else ""
    if is_from_onnxruntime(uncaught):  # the program died of an ordinary error, which its language had no handler for
        failure = classify(uncaught, _stage_of(uncaught))
        return replace(failure, message=f"The process died: {name}.\n{failure.message[-MAX_MESSAGE // 2 :]}")
    last_output = (uncaught or "\n".join(ending.text.strip().splitlines()[-3:]))[-1000:]
    message = f"The process died: {name}.\n{last_output}".strip()
    kind = "memory" if name in codes.OUT_OF_MEMORY else classify(last_output, stage).kind
    return Failure("crash" if kind == "error" else kind, stage, message, code=name)


def _stage_of(message: str) -> Stage:
    return "create" if _AT_CREATION.search(message) else "run"


def _uncaught_exception(output: str) -> str:
    """Returns what .NET or C++ printed about the exception that ended the program, without its stack frames."""
    starts = list(_UNCAUGHT.finditer(output))
    lines = output[starts[-1].start() :].splitlines() if starts else []
    return "\n".join(line for line in lines if not _STACK_FRAME.match(line)).strip()


def _error_lines(output: str) -> str:
    """Returns a program's output from ORT's last error onwards, or its last line if it printed no such error."""
    lines = output.strip().splitlines()
    marked = [at for at, line in enumerate(lines) if is_from_onnxruntime(line)]
    return "\n".join(lines[marked[-1] :] if marked else lines[-1:])
