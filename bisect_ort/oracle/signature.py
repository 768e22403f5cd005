"""Reduces a failure to what stays the same across slices, builds and languages."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from bisect_ort.findings import Failure, Kind, Signature, Stage
from bisect_ort.oracle import codes
from bisect_ort.runtime.runner import Outcome
from bisect_ort.units import format_size

MAX_MESSAGE = 16 * 1024
MAX_WORDS = 40
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\[ErrorCode:\w+\] |Exception during initialization:")
_LOADING = re.compile(r"Load model from .{1,1000}? failed:")
_RUNNING = re.compile(r"while running (\S{1,500}) node\. Name:'(.{0,2000}?)' Status Message:", re.S)
_CHECKING = re.compile(r"Node \((.{0,2000}?)\) Op \((\w+)\)|<Node\((\w+)\): (.{0,2000}?)>'")
_HRESULT = re.compile(r"tid\([0-9a-fA-F]+\) ([0-9A-F]{8})\b|(?<![\w/'])(?:0x)?(8(?:00|87)[0-9A-F]{5})(?![\w/'])")
_SOURCE = re.compile(r"(?<![\w.-])([\w.-]{1,100}\.(?:cc|cpp|cxx|cu|c|h|hpp|mm))(?::\d+|\(\d+\))")
_FUNCTION = re.compile(r"\s*[\w:<>,*&~{} ]{0,500}?::[\w<>~]+(?:\(\))?(?=\()")
_FUNCTION_NAME = re.compile(r"^ (?:[^\s<]|<[^<>]*>){1,500}(?= )")
_DEVICE_LOST = re.compile(
    r"illegal memory access|unspecified launch failure|launch timed out|device-side assert|misaligned address"
    r"|cudaError(IllegalAddress|LaunchFailure|LaunchTimeout)|device\W{0,2}(is |was |has been )?lost"
    r"|DEVICE_(LOST|REMOVED|HUNG|RESET)",
    re.I,
)
_MEMORY = re.compile(
    r"bad_alloc|bad allocation|out of memory|Failed to allocate memory|\bMemoryError|ALLOC_FAILED", re.I
)
_AT_CREATION = re.compile(r"during initialization|Load model from|invalid model|ShapeInferenceError", re.I)


@dataclass(frozen=True)
class Cause:
    """The innermost part of an error text."""

    op_type: str | None
    node_name: str | None
    hresult: str | None
    source: str | None
    sentence: str


def parse_message(message: str) -> Cause:
    text = _LOADING.sub(" ", _STATUS.sub(" ", message[-MAX_MESSAGE:]))
    op_type = node_name = source = None
    if running := list(_RUNNING.finditer(text)):
        op_type, node_name, text = running[-1][1], running[-1][2], text[running[-1].end() :]
    elif checking := list(_CHECKING.finditer(text)):
        op_type, node_name = checking[-1][2] or checking[-1][3], checking[-1][1] or checking[-1][4]
        text = _CHECKING.sub(" ", text)
    hresult = _HRESULT.search(text)
    if sources := list(_SOURCE.finditer(text, 0, hresult.start() if hresult else len(text))):
        is_msvc = text[: sources[-1].start()].endswith("\\")
        source, text = sources[-1][1], _without_function(text[sources[-1].end() :], is_msvc=is_msvc)
    return Cause(op_type, node_name, hresult and (hresult[1] or hresult[2]), source, text.strip(" :\n"))


def _without_function(text: str, *, is_msvc: bool) -> str:
    """Compilers spell out the C++ function differently, so it says nothing about the failure."""
    if is_msvc or not (function := _FUNCTION.match(text)):
        return _FUNCTION_NAME.sub("", text)
    depth = 0
    for at in range(function.end(), len(text)):
        depth += {"(": 1, ")": -1}.get(text[at], 0)
        if depth == 0:
            return re.sub(r"^(::<lambda\(.*?\)>)?( const)?( \[with .*?\](?= ))?", "", text[at + 1 :])
    return text


def _plain_words(sentence: str) -> list[str]:
    """Quoted text, numbers, paths and generated names vary, and text outside ASCII is translated."""
    unquoted = re.sub(r"""(?<!\w)'[^'\n]{0,2000}'|"[^"\n]{0,2000}\"""", " ", sentence)
    tokens = (token.strip(".!?") for token in re.split(r"[\s()\[\]{}<>,;:=`]+", unquoted))
    return [token for token in tokens if token.isascii() and token.isalpha()][:MAX_WORDS]


def signature_of(failure: Failure, is_name: Callable[[str], bool] = lambda word: False) -> Signature:
    """`is_name` tells the words that are names in the model, which another slice may spell differently."""
    if failure.kind == "crash":
        return Signature(failure.kind, failure.stage, code=failure.code)
    if failure.kind != "error":  # the blamed node is only where the loss or the shortage came to light
        return Signature(failure.kind, failure.stage, sort=failure.sort)
    cause = parse_message(failure.message)
    words = [] if cause.hresult else _plain_words(cause.sentence)
    return Signature(
        failure.kind,
        failure.stage,
        code=failure.code,
        op_type=cause.op_type and re.sub(r"_\d.*", "", cause.op_type),
        source=cause.source,
        words=tuple(words),
        names=tuple(sorted(set(filter(is_name, words)))),
    )


def classify(message: str, stage: Stage, exit_name: str | None = None) -> Failure:
    cause = parse_message(message)
    said = re.sub(r"'[^'\n]*'", " ", cause.sentence)  # a node may be called "out of memory"
    kind: Kind = "error"
    if cause.hresult in codes.DEVICE_LOST or _DEVICE_LOST.search(said):
        kind = "device_lost"
    elif cause.hresult in codes.OUT_OF_MEMORY or _MEMORY.search(said):
        kind = "memory"
    return Failure(kind, stage, message.strip()[-MAX_MESSAGE:], code=cause.hresult or exit_name)


def failure_of(outcome: Outcome, seconds: float, memory_limit: int) -> Failure | None:
    stage: Stage = "create" if outcome.stage == "create" else "run"
    if outcome.ending == "pass":
        return None
    if outcome.ending == "error":
        return classify(outcome.text, stage)
    if outcome.ending == "hang":
        return Failure("hang", stage, f"No answer within {seconds:g} s.")
    if outcome.ending == "memory":
        return Failure("memory", stage, f"The process went over the memory limit of {format_size(memory_limit)}.")
    name, is_crash = codes.name_exit(outcome.exit_code or 0)
    if outcome.stage == "command" and not is_crash:
        message = _telling_lines(outcome.text)
        return classify(message or name, "create" if _AT_CREATION.search(message) else "run", name)
    last_words = "\n".join(outcome.text.strip().splitlines()[-3:])[-1000:]
    message = f"The process died: {name}.\n{last_words}".strip()
    kind = "memory" if name in codes.OUT_OF_MEMORY else classify(last_words, stage).kind
    return Failure("crash" if kind == "error" else kind, stage, message, code=name)


def _telling_lines(output: str) -> str:
    """From ORT's last error onwards if the program printed one, else its last line."""
    lines = output.strip().splitlines()
    marked = [at for at, line in enumerate(lines) if _STATUS.search(line) or _RUNNING.search(line)]
    return "\n".join(lines[marked[-1] :] if marked else lines[-1:])
