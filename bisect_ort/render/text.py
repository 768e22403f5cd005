"""Keeps text from a model plain, wherever it is written."""

import re

_CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(#)(?=#\w*\[)", re.M)
_INVISIBLE = "\u200b"


class Code(str):
    """A command or some code to paste. Reports set it apart, and never wrap it."""


def printable(text: str) -> str:
    """Returns the text as one line, with control and direction characters spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))


def inert(text: str) -> str:
    """Breaks up `::error::` and `##vso[`, which a CI system would take for commands in its log."""
    return _CI_COMMAND.sub(r"\1\2 ", printable_lines(text))


def markdown(text: object) -> str:
    """Escapes text for Markdown. GitHub links mentions and addresses even then, so those are broken up."""
    escaped = re.sub(r"[\\`*\[\]<>|~&$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", printable(str(text)))
    return re.sub(r"@|#(?=\d)|:(?=//)|www(?=\.)", rf"\g<0>{_INVISIBLE}", escaped)


def code_block(text: str, language: str = "text") -> str:
    """Returns a Markdown block whose fence is longer than any run of backticks in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{printable_lines(text)}\n{fence}"


def cpp_string(text: str) -> str:
    """Returns a C++ literal with the UTF-8 bytes of `text`, whatever character set the compiler assumes."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % byte[0][0], text.encode("utf-8", "replace"))
    return f'"{escaped.decode()}"'
