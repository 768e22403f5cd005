"""The sentences about a difference from the reference: how large it is, and what rounding could do."""

from bisect_ort.facts.measurements import Mismatch
from bisect_ort.failure.compare import INFINITE, Difference, format_difference
from bisect_ort.failure.precision import TIMES_FOR_A_FAULT


def times_the_allowance(difference: Difference) -> str:
    """For a difference that was weighed."""
    assert difference.allowance
    times = difference.allowance.times
    if not difference.allowance.is_measured:
        return "not known to be within rounding"
    if times <= 1:
        return "within what rounding allows"
    if times >= INFINITE:
        return "more than any rounding could do"
    at_most = "" if difference.allowance.is_exceeded else "at most "
    return f"{at_most}{float(f'{times:.2g}'):,.10g} times what rounding allows"


def top_class(difference: Difference) -> list[str]:
    if (top := difference.top_class) is None:
        return []
    if not top.changed:
        return ["The top class is the same" + (f" in all {top.rows:,} rows." if top.rows > 1 else ".")]
    return ["The top class changes" + (f" in {top.changed:,} of {top.rows:,} rows." if top.rows > 1 else ".")]


def difference(mismatch: Mismatch) -> str:
    worst = mismatch.worst
    what = f"The value {worst.output!r}, which the outputs hide," if mismatch.is_hidden else f"Output {worst.output!r}"
    weighed = f", which is {times_the_allowance(worst)}" if worst.allowance else ""
    return " ".join([f"{what} differs from the reference by {format_difference(worst)}{weighed}.", *top_class(worst)])


def drift(mismatch: Mismatch) -> list[str]:
    """Why a model that differs has no fault."""
    part = mismatch.worst_part
    most = part.allowance.times if part and part.allowance else None
    parts = "no part of the model is at fault"
    if most is not None:
        parts = "each part of the model is within its allowance"
        if most > 1:
            parts = f"no part is over {most:.2g} times its allowance, and a fault is over {TIMES_FOR_A_FAULT} times"
    said = [f"That is drift: on the reference's own values, {parts}."]
    if mismatch.is_unstable:
        said.append(
            "Rounding alone changes this output so much that it is of no use on these inputs, and neither result can "
            "be vouched for."
        )
    if off := mismatch.reference_is_off:
        assert off.allowance
        said.append(
            f"In {off.output!r} it is the reference that is off, by {off.allowance.reference_error:.3g} from the exact "
            f"result, where the target gives {off.got} for {off.allowance.truth:.7g}."
        )
    if mismatch.reference_saturates:
        said.append("On a processor without VNNI, the CPU provider's products of 8-bit integers saturate.")
    return said


def evidence(mismatch: Mismatch) -> list[str]:
    """Why a repro's wrong result is no rounding."""
    worst, said = mismatch.worst, []
    if (allowance := worst.allowance) and allowance.is_fault and worst.sort == "values" and not worst.is_exact_type:
        said.append(f"That is {times_the_allowance(worst)} in {allowance.precision}.")
        if allowance.truth is not None:
            said[-1] += f" In float64 the value is {allowance.truth:.7g}."
    if mismatch.is_hidden:
        said.append("On these inputs the model's outputs hide it. It showed in a value above them.")
    return said
