"""Places a sketch's boxes in rows, so that every arrow points down.

A sketch has a few dozen boxes at most, so a plain layering is enough: each box goes one row below its lowest source,
an arrow that passes a row gets a gap of its own there, and each row is ordered by where its sources lie.
"""

import itertools
from dataclasses import dataclass, field
from statistics import fmean

from bisect_ort.report.sketch import Box, Sketch

LETTER_WIDTH, LINE_HEIGHT, PADDING, GAP = 7.3, 16, 10, 30


@dataclass(eq=False)
class Slot:
    """A place in a row. It holds a box, or is the gap that a long arrow passes through."""

    box: Box | None
    width: float = 0
    height: float = 0
    centre: float = 0
    top: float = 0
    above: list["Slot"] = field(default_factory=list)  # the slots of the row above that lead to it


@dataclass(frozen=True)
class Picture:
    boxes: list[Slot]
    paths: list[str]  # of the arrows, for SVG
    width: float
    height: float


def lay_out(sketch: Sketch) -> Picture:
    boxes = [_slot_for(box) for box in sketch.boxes]
    row_of = _row_numbers(sketch)
    rows: list[list[Slot]] = [[] for _ in range(max(row_of, default=0) + 1)]
    for slot, number in zip(boxes, row_of, strict=True):
        rows[number].append(slot)

    routes = []
    for source, destination in sketch.arrows:
        passed = rows[row_of[source] + 1 : row_of[destination]]
        route = [boxes[source], *(Slot(None) for _ in passed), boxes[destination]]
        for row, gap in zip(passed, route[1:], strict=False):
            row.append(gap)
        for upper, lower in itertools.pairwise(route):
            lower.above.append(upper)
        routes.append(route)

    width, top = max(map(_row_width, rows)) + 2 * PADDING, float(PADDING)
    for row in rows:
        top = _place_row(row, width, top) + GAP
    return Picture(boxes, [_path(route) for route in routes], width, top - GAP + PADDING)


def _slot_for(box: Box) -> Slot:
    letters = max((sum(1 if letter.isascii() else 2 for letter in line) for line in box.lines), default=0)
    return Slot(box, letters * LETTER_WIDTH + 2 * PADDING, len(box.lines) * LINE_HEIGHT + PADDING)


def _row_numbers(sketch: Sketch) -> list[int]:
    """Returns the row of each box. One that nothing leads to sits just above its first reader, for short arrows."""
    rows = [0] * len(sketch.boxes)
    for _ in sketch.boxes:  # no chain of arrows is longer
        for source, destination in sketch.arrows:
            rows[destination] = max(rows[destination], rows[source] + 1)
    for box in sorted(range(len(rows)), key=lambda box: -rows[box]):
        readers = [rows[destination] for source, destination in sketch.arrows if source == box]
        if readers and sketch.boxes[box].role != "node":
            rows[box] = min(readers) - 1
    return rows


def _row_width(row: list[Slot]) -> float:
    return sum(slot.width for slot in row) + GAP * (len(row) - 1)


def _place_row(row: list[Slot], picture_width: float, top: float) -> float:
    """Centres the row in the picture, and returns where its bottom is."""
    row.sort(key=lambda slot: fmean(upper.centre for upper in slot.above) if slot.above else picture_width)
    height = max((slot.height for slot in row), default=0)
    left = (picture_width - _row_width(row)) / 2
    for slot in row:
        slot.centre, slot.top = left + slot.width / 2, top
        left += slot.width + GAP
        if slot.box is None:
            slot.height = height
    return top + height


def _path(route: list[Slot]) -> str:
    """Draws an arrow straight down within a row and curved between rows, so that it never crosses a box."""
    steps = [f"M{route[0].centre:.0f},{route[0].top + route[0].height:.0f}"]
    for upper, lower in itertools.pairwise(route):
        middle = lower.top - GAP / 2
        steps.append(f"V{lower.top - GAP:.0f}")
        steps.append(f"C{upper.centre:.0f},{middle:.0f} {lower.centre:.0f},{middle:.0f}")
        steps.append(f"{lower.centre:.0f},{lower.top:.0f}")
    return " ".join(steps)
