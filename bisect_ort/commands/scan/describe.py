"""The words of `scan`. They say "known to fail" or "no known fault", and never that a model works."""

from collections import defaultdict
from collections.abc import Sequence

from bisect_ort.commands.check.checked import Checked, FaultRecord
from bisect_ort.commands.scan.matches import Found, Matches
from bisect_ort.failure.signature import Signature
from bisect_ort.graph.flatten import Flattened
from bisect_ort.known.matching import FormMatch
from bisect_ort.known.records import KnownFault
from bisect_ort.report.rows import Line, Rows, as_text
from bisect_ort.units import abridged, counted, listed

_NODES_NAMED = 5


def _conditions(match: FormMatch) -> str:
    return f"where {listed(match.form.conditions)}" if match.form.conditions else "in every form that was tried"


def _nodes(matches: Sequence[FormMatch], origins: Flattened, most: int) -> str:
    return abridged([str(origins.place_of(each.nodes[-1])) for each in matches], most)


def _history(fault: KnownFault) -> list[str]:
    fixed, gpu = fault.fixed_after("0"), ", only on a software GPU" * fault.only_on_a_software_gpu
    return [
        *[f"It was seen on ONNX Runtime {listed(fault.fails_on)}{gpu}."] * bool(fault.fails_on),
        *[f"It is fixed in {fixed}."] * bool(fixed),
        *[f"It is already reported: {fault.report}"] * bool(fault.report),
    ]


def fault_record(found: Found, origins: Flattened) -> FaultRecord:
    fault, first = found.fault, found.matches[0]
    return FaultRecord(
        headline=fault.symptom.headline,
        message=f"{_nodes(found.matches, origins, len(found.matches))}.",
        signature=Signature(fault.symptom.kind, "run"),
        operators=[node.op_type for node in first.nodes],
        is_one_minimal=True,
        cause=" ".join([*filter(None, [fault.export_advice]), *_history(fault)]),
        trigger=[fault.name],
        trigger_text=_conditions(first),
        places=len(found.matches),
    )


def _by_operator(fallbacks: Sequence[FormMatch]) -> dict[str, list[FormMatch]]:
    groups = defaultdict(list)
    for each in fallbacks:
        groups[each.nodes[0].op_type].append(each)
    return groups


def fallback_records(matches: Matches, origins: Flattened) -> list[FaultRecord]:
    return [
        FaultRecord(
            headline="A fallback to the CPU",
            message=f"{_nodes(own, origins, len(own))}.",
            signature=Signature("fallback", "create", op_type=op_type),
            operators=[op_type],
            is_one_minimal=True,
            trigger_text=_conditions(own[0]),
            places=len(own),
        )
        for op_type, own in _by_operator(matches.fallbacks).items()
    ]


def rows_of(matches: Matches, origins: Flattened) -> list[Rows]:
    """Returns a block for each fault that is known to fail, and one for the fallbacks and what only a run can tell."""
    blocks: list[Rows] = []
    for found in matches.sure:
        record = fault_record(found, origins)
        what = f"{record.headline}: {' + '.join(record.operators)}, {record.trigger_text}."
        nodes = f"{_nodes(found.matches, origins, _NODES_NAMED)}."
        advice = list(filter(None, [found.fault.export_advice]))
        blocks.append({"Fault": [what], "Nodes": [nodes], "Export": advice, "Known": _history(found.fault)})
    left = [
        Line(f"{counted(len(own), f'{op_type} node')}, {_conditions(own[0])}: {_nodes(own, origins, 2)}.")
        for op_type, own in _by_operator(matches.fallbacks).items()
    ]
    rest: Rows = {"On the CPU": left, "Untested": untested(matches)}
    return [*blocks, rest] if any(rest.values()) else blocks


def untested(matches: Matches) -> list[str]:
    operators = list(dict.fromkeys(match.nodes[-1].op_type for found in matches.possible for match in found.matches))
    text = f"{abridged(operators)} can fail, depending on sizes, values or fusions that only a run shows."
    return [text] * bool(operators)


def as_table(results: Sequence[tuple[Checked, list[Rows]]], providers: Sequence[str]) -> str:
    counts = {
        "with known faults": sum(checked.status == "failed" for checked, _ in results),
        "with no known fault": sum(checked.status == "no known fault" for checked, _ in results),
        "could not be read": sum(checked.status == "error" for checked, _ in results),
    }
    totals = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    blocks: list[Rows] = [{"": [f"{totals}. Nothing was run on {listed(list(providers))}."]}]
    for checked, own in results:
        verdict = {"failed": "known to fail.", "error": checked.message}.get(checked.status, "no known fault.")
        first, *rest = own or [{}]
        blocks += [{"": [f"{checked.title}: {verdict}"], **first}, *rest]
    return as_text(blocks)
