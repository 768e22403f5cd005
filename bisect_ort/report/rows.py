"""Lays out labelled rows of sentences for the terminal, within a width and, if need be, a number of lines."""

import math
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence

from bisect_ort.render.text import Code, inert, printable

WIDTH, LABEL_WIDTH = 120, 12
_CUT = " ... (see report.html)"
_BETWEEN_SENTENCES = re.compile(r"(?<=[^.]\.) (?=[A-Z]|--)")
_FOLDER = "\0"  # stands for the output folder while lines are measured; `printable` leaves none in a text

Rows = Mapping[str, Sequence[str]]  # by label; the headline has an empty one


class Extra(str):
    """A text that is left out if the summary would be too long with it. report.html must have it."""


class Line(str):
    """A text that has its lines to itself, as an item of a list does."""


def as_text(blocks: Sequence[Rows], folder: str = "", most_lines: float = math.inf) -> str:
    """Returns the blocks with a blank line between them. No line is broken within `folder`, nor counts its length.

    To fit into `most_lines`, it leaves out the extras for which there is no room, then the blank lines, and then the
    ends of the longest rows, which it marks.
    """
    rows = [row for block in blocks for row in _with_gap(block)][:-1]

    def without(left_out: Collection[str]) -> list[tuple[str, list[str]]]:
        kept = ((label, [text for text in texts if text not in left_out]) for label, texts in rows)
        return [(label, _wrapped(texts, WIDTH - _margin(label), printable(folder))) for label, texts in kept]

    extras = [text for _, texts in rows for text in texts if isinstance(text, Extra)]
    left_out = set(extras)
    for extra in extras:
        if _height(without(left_out - {extra})) <= most_lines:
            left_out.discard(extra)
    wrapped = without(left_out)
    if _height(wrapped) > most_lines:
        wrapped = [(label, lines) for label, lines in wrapped if any(lines)]
        _cut(wrapped, most_lines)
    text = "\n".join(
        ("" if number else label).ljust(_margin(label)) + line
        for label, lines in wrapped
        for number, line in enumerate(lines)
    )
    return inert(text.replace(_FOLDER, printable(folder)))


def in_columns(cells: Sequence[Sequence[str]]) -> list[str]:
    """Returns the lines of a table, in which each column is as wide as its widest cell."""
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, map(printable, row), widths)).rstrip() for row in cells]


def without_repeats(rows: Rows, said: str) -> Rows:
    """Returns the rows without the texts that `said` or an earlier row holds already."""
    kept: dict[str, list[str]] = {label: [] for label in rows}
    for label, texts in rows.items():
        for text in texts:
            if text not in said:
                kept[label].append(text)
                said += f" {text}"
    return kept


def _with_gap(block: Rows) -> list[tuple[str, Sequence[str]]]:
    rows = [(label, texts) for label, texts in block.items() if texts]
    return [*rows, ("", [Code("")])] if rows else []


def _margin(label: str) -> int:
    return LABEL_WIDTH if label else 0


def _height(rows: Sequence[tuple[str, list[str]]]) -> int:
    return sum(len(lines) for _, lines in rows)


def _wrapped(texts: Sequence[str], width: int, folder: str) -> list[str]:
    """Fills lines with whole sentences, so that a phrase can be searched for. Only a longer sentence is broken."""
    lines: list[str] = []
    is_open = False  # whether the last line takes another sentence
    for text in texts:
        if isinstance(text, Code):
            lines, is_open = [*lines, *map(printable, text.split("\n"))], False
            continue
        plain = printable(text).replace(folder, _FOLDER) if folder else printable(text)
        for sentence in [plain] if isinstance(text, Line) else _BETWEEN_SENTENCES.split(plain):
            if is_open and not isinstance(text, Line) and len(f"{lines[-1]} {sentence}") <= width:
                lines[-1] += f" {sentence}"
            else:
                indent = "  " * isinstance(text, Line)
                lines += textwrap.wrap(
                    sentence, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
                )
            is_open = bool(lines) and not isinstance(text, Line)
    return lines


def _cut(rows: list[tuple[str, list[str]]], most_lines: float) -> None:
    """Takes lines off the longest rows until all fit. The headline is cut last, and no row goes."""
    while _height(rows) > most_lines:
        label, lines = max(rows, key=lambda row: (len(row[1]) > 1, bool(row[0]), len(row[1])))
        if len(lines) == 1:
            return
        lines.pop()
        room = WIDTH - _margin(label) - len(_CUT)
        lines[-1] = (textwrap.wrap(lines[-1], room, break_long_words=False, break_on_hyphens=False) or [""])[0] + _CUT
