"""The geometry of the report's charts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bisect_ort.facts.measurements import PartChecked
from bisect_ort.failure.precision import TIMES_FOR_A_FAULT
from bisect_ort.units import format_share

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 440, 260, 62, 420, 14, 216


@dataclass(frozen=True)
class Chart:
    """A chart in the coordinates of its SVG element."""

    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    line: str
    dots: list[tuple[float, float]]
    dashed_line: str = ""


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    # Halved first, since the span of two large floats can overflow.
    return lambda value: round(start + (end - start) * ((value / 2 - low / 2) / (high / 2 - low / 2 or 1)), 1)


def progress_chart(history: Sequence[tuple[int, int]], trials: int) -> Chart | None:
    """Plots the nodes left against trials, on a logarithmic scale."""
    if not history:
        return None
    most = max(2, *(nodes for _, nodes in history))
    x, y = _scale(0, trials, LEFT, RIGHT), _scale(0, math.log10(most), BOTTOM, TOP)
    steps = "".join(f"H{x(trial)}V{y(math.log10(max(1, nodes)))}" for trial, nodes in history)
    powers = [10**power for power in range(int(math.log10(most) - 0.3) + 1)]
    return Chart(
        "trials",
        "nodes left",
        [(x(trial), str(trial)) for trial in sorted({0, trials // 2, trials})],
        [(y(math.log10(nodes)), f"{nodes:,}") for nodes in (*powers, most)],
        f"M{LEFT},{y(math.log10(max(1, history[0][1])))}{steps}H{RIGHT}",
        [],
    )


def agreement_chart(pairs: Sequence[Sequence[float]]) -> Chart | None:
    """Plots the target against the reference. Right values lie on the diagonal."""
    if not pairs:
        return None
    low, high = min(map(min, pairs)), max(map(max, pairs))
    x, y = _scale(low, high, LEFT, RIGHT), _scale(low, high, BOTTOM, TOP)
    ticks = sorted({low, low / 2 + high / 2, high})
    return Chart(
        "reference",
        "target",
        [(x(tick), f"{tick:.3g}") for tick in ticks],
        [(y(tick), f"{tick:.3g}") for tick in ticks],
        f"M{LEFT},{BOTTOM}L{RIGHT},{TOP}",
        [(x(reference), y(target)) for reference, target in pairs],
    )


def error_chart(errors: Sequence[tuple[int, float]]) -> Chart | None:
    """Plots each region's own error against its place in the model, on a logarithmic scale."""
    if not errors:
        return None
    last, lowest = max(1, errors[-1][0]), max(-6, math.floor(math.log10(min(0.1, *(error for _, error in errors)))))
    x, y = _scale(0, last, LEFT, RIGHT), _scale(lowest, 0, BOTTOM, TOP)
    return Chart(
        "node",
        "error",
        [(x(position), f"{position:,}") for position in sorted({0, last // 2, last})],
        [(y(power), format_share(10.0**power)) for power in range(lowest, 1)],
        "",
        [(x(position), y(max(lowest, math.log10(error)))) for position, error in errors],
    )


def allowance_chart(parts: Sequence[PartChecked]) -> Chart | None:
    """Plots each part's error beside its allowance and the error that would be a fault, on a logarithmic scale."""
    if not parts:
        return None
    sizes = [
        size for part in parts for size in (part.error, part.allowance, TIMES_FOR_A_FAULT * part.allowance) if size
    ]
    lowest, highest = max(-9, math.floor(math.log10(min(sizes)))), min(2, max(-2, math.ceil(math.log10(max(sizes)))))
    lowest, last = min(lowest, highest - 2), max(1, parts[-1].position)
    x, scale = _scale(0, last, LEFT, RIGHT), _scale(lowest, highest, BOTTOM, TOP)

    def y(size: float) -> float:
        return scale(min(highest, max(lowest, math.log10(size) if size else lowest)))

    def line(times: float) -> str:
        steps = "".join(f"H{x(part.position)}V{y(times * part.allowance)}" for part in parts)
        return f"M{LEFT},{y(times * parts[0].allowance)}{steps}H{RIGHT}"

    return Chart(
        "node",
        "error",
        [(x(position), f"{position:,}") for position in sorted({0, last // 2, last})],
        [
            (scale(power), f"{10.0**power:.0e}".replace("e-0", "e-").replace("e+0", "e"))
            for power in range(lowest, highest + 1)
        ],
        line(1),
        [(x(part.position), y(part.error)) for part in parts],
        line(TIMES_FOR_A_FAULT),
    )
