"""Keeps text from a model plain, wherever it is written."""

import re

_CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(#)(?=#\w*\[)", re.M)
_INVISIBLE = "\u200b"


def printable(text: str) -> str:
    """One line, with control and direction characters spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))


def inert(text: str) -> str:
    """For a log that a CI system reads: `::error::` and `##vso[` would be commands there."""
    return _CI_COMMAND.sub(r"\1\2 ", printable_lines(text))


def markdown(text: object) -> str:
    """GitHub links mentions and addresses even when they are escaped, so those are broken up."""
    escaped = re.sub(r"[\\`*\[\]<>|~&$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", printable(str(text)))
    return re.sub(r"@|#(?=\d)|:(?=//)|www(?=\.)", rf"\g<0>{_INVISIBLE}", escaped)


def _backticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def code_block(text: str, language: str = "text") -> str:
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{printable_lines(text)}\n{fence}"


def mermaid_label(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9 ,./]", lambda letter: f"#{ord(letter[0])};", printable(text))


def cpp_string(text: str) -> str:
    """A literal with the UTF-8 bytes of `text`, whatever character set the compiler assumes."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % byte[0][0], text.encode("utf-8", "replace"))
    return f'"{escaped.decode()}"'
