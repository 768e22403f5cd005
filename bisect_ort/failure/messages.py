"""Finds the innermost cause in an error text of ONNX Runtime."""

import re
from dataclasses import dataclass

MAX_MESSAGE = 16 * 1024
_STATUS = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\[ErrorCode:\w+\] |Exception during initialization:"
    r"|(?:failed to call \w+\(\)|Can't create a session)\. ERROR_CODE: \d+, ERROR_MESSAGE: "  # onnxruntime-web
)
_WEB_KERNEL = re.compile(r'\[WebGPU\] Kernel "\[(\w+)\] (.{0,2000}?)" failed\.(?: \w*Error:)?', re.S)
_CRASH_PREFIX = re.compile(r"\AThe process died: [^\n]+\.\n.*?(?=\[ErrorCode:\w+\] |what\(\): )(?:what\(\): )?", re.S)
_LOADING = re.compile(r"Load model from .{1,1000}? failed:")
_RUNNING = re.compile(r"while running ([^\n]{1,500}?) node\. Name:'(.{0,2000}?)' Status Message:", re.S)
_CHECKING = re.compile(r"Node \((.{0,2000}?)\) Op \((\w+)\)|<Node\((\w+)\): (.{0,2000}?)>'")
_HRESULT = re.compile(r"tid\([0-9a-fA-F]+\) ([0-9A-F]{8})\b|(?<![\w/'])(?:0x)?(8(?:00|87)[0-9A-F]{5})(?![\w/'])")
_SOURCE = re.compile(r"(?<![\w.-])([\w.-]{1,100}\.(?:cc|cpp|cxx|cu|c|h|hpp|mm))(?::\d+|\(\d+\))")
_FUNCTION = re.compile(r"\s*[\w:<>,*&~{} ]{0,500}?::[\w<>~]+(?:\(\))?(?=\()")
_FUNCTION_NAME = re.compile(r"^ (?:[^\s<]|<[^<>]*>){1,500}(?= )")


@dataclass(frozen=True)
class Cause:
    """The innermost part of an error text: the node and the source file that it names, and what it says."""

    op_type: str | None
    node_name: str | None
    hresult: str | None
    source: str | None
    sentence: str


def is_from_onnxruntime(line: str) -> bool:
    return bool(_STATUS.search(line) or _RUNNING.search(line))


def parse_message(message: str) -> Cause:
    """Strips the wrappers that ORT puts around an error, and returns its innermost cause."""
    text = _LOADING.sub(" ", _STATUS.sub(" ", _CRASH_PREFIX.sub("", message[-MAX_MESSAGE:])))
    op_type = node_name = source = None
    if running := list(_WEB_KERNEL.finditer(text)) or list(_RUNNING.finditer(text)):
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
    """Removes the name of a C++ function from the start of `text`. Each compiler spells it differently."""
    if is_msvc or not (function := _FUNCTION.match(text)):
        return _FUNCTION_NAME.sub("", text)
    depth = 0
    for at in range(function.end(), len(text)):
        depth += {"(": 1, ")": -1}.get(text[at], 0)
        if depth == 0:
            return re.sub(r"^(::<lambda\(.*?\)>)?( const)?( \[with .*?\](?= ))?", "", text[at + 1 :])
    return text
