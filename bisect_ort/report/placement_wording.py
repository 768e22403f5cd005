"""The sentences on where a model runs, which the summary and the page share."""

from bisect_ort.facts.where_it_runs import LeftToCpu, Placement
from bisect_ort.report.schema import Report
from bisect_ort.runtime.providers import provider_named
from bisect_ort.units import counted, format_duration, format_size, listed

_GROUPS_LISTED = 8


def overview(report: Report, placement: Placement) -> str:
    """One sentence, which is all that a healthy model gets."""
    provider = " with ".join(provider_named(each).title for each in report.target.chain)
    left, shapes = placement.nodes_left, placement.shape_arithmetic
    pieces = f" in {counted(placement.partitions, 'partition')}" if placement.partitions else ""
    if not left:
        but = f", but for {counted(shapes, 'node')} of shape arithmetic, which belong on the CPU" if shapes else ""
        return f"{provider} takes the whole model{pieces}: {counted(placement.on_provider, 'node')}{but}."
    copies = f", which makes {_copies(placement)}" if placement.copies else ""
    return (
        f"{provider} takes {counted(placement.on_provider, 'node')}{pieces} and leaves {left:,} to the CPU provider"
        f"{copies}."
    )


def _copies(placement: Placement) -> str:
    return f"{placement.copies:,} {'copy' if placement.copies == 1 else 'copies'} between the two"


def cost(group: LeftToCpu) -> str:
    """Empty if it was not measured."""
    if group.seconds is None:
        return ""
    copied = f", {format_size(group.bytes_copied)} copied" if group.bytes_copied else ""
    return f"{format_duration(group.seconds)}{copied}"


def _lines(report: Report, placement: Placement) -> list[str]:
    lines, rest = [overview(report, placement)], placement.left_to_cpu[_GROUPS_LISTED:]
    for group in placement.left_to_cpu[:_GROUPS_LISTED]:
        measured = f" ({cost(group)})" if cost(group) else ""
        lines.append(f"  {len(group.nodes):,} {group.op_type}{measured}: {group.text}")
    others = listed(list(dict.fromkeys(group.op_type for group in rest)))
    return [*lines, f"  report.html also has the causes for {others}."] if rest else lines


def of_the_model(report: Report) -> list[str]:
    return _lines(report, report.placement) if report.placement else []


def of_a_pass(report: Report) -> list[str]:
    advice = "--no-cpu-fallback makes that a failure, and with --fix moves what it can to the provider."
    return [*of_the_model(report), *([advice] if report.placement and report.placement.left_to_cpu else [])]


def before_and_after(report: Report) -> list[str]:
    if not report.fix or (moved := report.fix.moved) is None:
        return []
    first, *remaining = _lines(report, moved.after)
    before = [f"Before: {overview(report, moved.before)}"] if moved.before else []
    return [*before, f"Now: {first}", *remaining]
