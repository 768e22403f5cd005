"""Measures the allowances of a slice's differences: how far correct kernels could put each output off.

The cheap evidence comes first, and the work ends as soon as every element is explained. So a healthy slice usually
costs one more run of the reference, and only a wrong one is computed in float64.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from bisect_ort.failure.compare import INFINITE, Difference, describe
from bisect_ort.failure.precision import QUANTIZED, TIMES_FOR_A_FAULT, Precision, coarsest, precisions_of_outputs
from bisect_ort.failure.thresholds import Weighing, severity, suspicious
from bisect_ort.graph.case import Case, Feeds, Value
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import is_quantizing, quantized_values
from bisect_ort.graph.walk import nodes_in_bodies
from bisect_ort.rounding.float64 import Calculators, may_saturate, results_in_float64
from bisect_ort.rounding.noise import Draw
from bisect_ort.rounding.nudging import Nudger, format_of
from bisect_ort.rounding.steps import steps_of
from bisect_ort.rounding.suspect_output import Output, SuspectOutput

MOST_PAIRS, USUAL_PAIRS = 12, 2
EXPLAINED = 2  # allowances. An allowance only grows with further draws, so for such an error none is made.
DEEP = 64  # nodes above an output
# A value that lies a few error budgets from a step must cross it too, or a tie would have no margin at all.
FAR = TIMES_FOR_A_FAULT / 2
# How many pairs of draws may clear nothing before the rest is taken to be wrong.
_PATIENCE: dict[Weighing, int] = {"nudges": 1, "truth": 4}


@dataclass(frozen=True)
class Results:
    """The outputs of each run of a case on both sides, and how they differ."""

    got: Sequence[Feeds]
    want: Sequence[Feeds]
    differences: Sequence[Difference]


def measure_allowances(
    case: Case, results: Results, lowered: Precision | None, calculators: Calculators, weighing: Weighing
) -> list[Difference]:
    """Returns the worst difference of each suspicious output of each run, with its allowance.

    `lowered` is what the target computes float32 in, if that is less. With "nudges", `weighing` asks for the quick
    measurement that a search uses. With "truth" it asks for that of a verdict, which adds more draws, the slice in
    float64, and the results that ONNX leaves open.
    """
    suspects = _suspects_in(case, results, lowered)
    if _outputs_over(EXPLAINED, suspects):
        _measure(Nudger(case, lowered), suspects, calculators, weighing)
    return [suspect.as_difference() for suspect in suspects]


def explain(difference: Difference, other: str = "the reference") -> str:
    """Says in numbers how far an output is off the `other` side's, and whether rounding explains that."""
    said, allowance = describe(difference, other), difference.allowance
    if allowance is None:
        return said
    if not allowance.is_measured:
        return f"{said} What rounding does to it could not be measured."
    times = "beyond any allowance" if allowance.times >= INFINITE else f"{allowance.times:.3g} allowances"
    size = f" of {allowance.size:.3g}" if 0 < allowance.size < INFINITE and allowance.times < INFINITE else ""
    return f"{said} That is {times}{size} in {allowance.precision}; rounding explains up to {TIMES_FOR_A_FAULT}."


def _measure(nudger: Nudger, suspects: Sequence[SuspectOutput], calculators: Calculators, weighing: Weighing) -> None:
    """Measures what correct kernels could do, whether that leaves a usable answer, and whether ONNX defines one."""
    patience = _PATIENCE[weighing]
    has_run = _nudge(nudger, suspects, calculators, patience, with_sums=True)
    if not (has_run or (nudger.spare_sizes() and _nudge(nudger, suspects, calculators, patience, with_sums=True))):
        for suspect in suspects:
            suspect.mark_unmeasured()
    for suspect in suspects:
        suspect.require_usable(has_long_sums=nudger.has_long_sums)
    if nudger.has_long_sums and _elements_over_the_limit(suspects):
        _nudge(nudger, suspects, calculators, patience, with_sums=False)
    if outputs := _outputs_over(TIMES_FOR_A_FAULT, suspects):
        _compute_in_float64(nudger, outputs, suspects, calculators, weighing)
    if weighing == "truth" and (outputs := _outputs_over(TIMES_FOR_A_FAULT, suspects)):
        for kind, *pair in nudger.with_other_choices(outputs):
            first, second = (dict(_values_for(suspects, calculators.reference(each))) for each in pair)
            for suspect in (each for each in first if each in second):
                suspect.add_undefined(kind, first[suspect], second[suspect])


def _suspects_in(case: Case, results: Results, lowered: Precision | None) -> list[SuspectOutput]:
    suspected = sorted(filter(suspicious().is_met_by, results.differences), key=severity)
    if not suspected:
        return []
    precisions = precisions_of_outputs(
        case.model, lambda node: coarsest([QUANTIZED if _rounds_to_codes(node) else None, format_of(node, lowered)])
    )
    quantized, index = quantized_values(case.model), Index(case.model.graph)
    return [
        SuspectOutput(
            worst,
            results.got[run][name].load(),
            results.want[run][name].load(),
            Output(
                precisions[name],
                is_quantized=name in quantized,
                is_deep=case.node_count > DEEP and _nodes_above(index, name) > DEEP,
                steps=steps_of(index, name, case.folder),
            ),
        )
        for (name, run), worst in {(each.output, each.run): each for each in suspected}.items()
    ]


def _nodes_above(index: Index, name: str) -> int:
    nodes = [index.nodes[position] for position in index.ancestors([name])]
    return len(nodes) + sum(1 for node in nodes for _ in nodes_in_bodies(node))


def _rounds_to_codes(node: NodeProto) -> bool:
    """Whether the node quantizes. Codes that are only read, as those of weights, are the same on both sides."""
    return is_quantizing(node) and node.op_type not in ("DequantizeLinear", "MatMulInteger", "ConvInteger")


def _outputs_over(allowances: float, suspects: Sequence[SuspectOutput]) -> list[str]:
    return list(dict.fromkeys(suspect.output for suspect in suspects if suspect.elements_over(allowances)))


def _elements_over_the_limit(suspects: Sequence[SuspectOutput]) -> int:
    return sum(suspect.elements_over(TIMES_FOR_A_FAULT) for suspect in suspects)


def _values_for(
    suspects: Sequence[SuspectOutput], runs: Sequence[Feeds] | None
) -> Iterator[tuple[SuspectOutput, Value]]:
    return ((each, runs[each.run][each.output].load()) for each in suspects if runs and each.output in runs[each.run])


def _nudge(
    nudger: Nudger, suspects: Sequence[SuspectOutput], calculators: Calculators, patience: int, *, with_sums: bool
) -> bool:
    """Runs nudged copies until the errors are explained or more draws gain little. Returns False if none runs.

    The usual pairs of draws measure the allowance. Those after them are only for what would otherwise be a fault, and
    start with the usual ones again at a larger size.
    """
    has_run = False
    for pair in range(MOST_PAIRS):
        is_usual, before = pair < USUAL_PAIRS, _elements_over_the_limit(suspects)
        aim, seed = (EXPLAINED, pair) if is_usual else (TIMES_FOR_A_FAULT, pair - USUAL_PAIRS)
        for is_opposite in (False, True):
            draw = Draw(seed, is_opposite, 1 if is_usual else FAR, is_one_sided=seed == 1, with_sums=with_sums)
            if not (outputs := _outputs_over(aim, suspects)) or (nudged := nudger.nudged(outputs, draw)) is None:
                return True
            runs = calculators.reference(nudged)
            has_run = has_run or bool(runs)
            for suspect, value in _values_for(suspects, runs):
                suspect.add_nudged(value, draw)
        patience -= not is_usual and _elements_over_the_limit(suspects) > before / 2
        if not (has_run and patience):
            break
    return has_run


def _compute_in_float64(
    nudger: Nudger, outputs: list[str], suspects: Sequence[SuspectOutput], calculators: Calculators, weighing: Weighing
) -> None:
    """Computes these outputs in float64. The quick measurement does so only if the reference may be far off."""
    for output in outputs:
        part = nudger.part_for([output])
        is_needed = weighing == "truth" or any(map(may_saturate, part.model.graph.node))
        for suspect, value in _values_for(
            suspects, results_in_float64(part, nudger.elements, calculators) if is_needed else None
        ):
            suspect.add_float64(value)
