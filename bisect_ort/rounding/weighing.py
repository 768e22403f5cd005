"""Weighs the differences of a slice against what honest rounding could do to it.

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
from bisect_ort.rounding.doubts import Doubt, Output
from bisect_ort.rounding.noise import Draw
from bisect_ort.rounding.nudging import Nudger, format_of
from bisect_ort.rounding.steps import steps_of
from bisect_ort.rounding.truth import Calculators, may_saturate, truth_of

MOST_PAIRS, USUAL_PAIRS = 12, 2
EXPLAINED = 2  # allowances. An allowance only grows with further draws, so for such an error none is made.
DEEP = 64  # nodes above an output
# A value that lies a few slacks from a step must cross it too, or a tie would have no margin at all.
FAR = TIMES_FOR_A_FAULT / 2
# How many pairs of draws may clear nothing before the rest is taken to be wrong.
_PATIENCE: dict[Weighing, int] = {"nudges": 1, "truth": 4}


@dataclass(frozen=True)
class Results:
    """The outputs of each run of a case on both sides, and how they differ."""

    got: Sequence[Feeds]
    want: Sequence[Feeds]
    differences: Sequence[Difference]


def weigh(
    case: Case, results: Results, lowered: Precision | None, calculators: Calculators, weighing: Weighing
) -> list[Difference]:
    """One difference with its allowance for each suspicious output of each run.

    `lowered` is what the target computes float32 in, if that is less.
    """
    doubts = _doubts_about(case, results, lowered)
    if _outputs_over(EXPLAINED, doubts):
        _measure(Nudger(case, lowered), doubts, calculators, weighing)
    return [doubt.as_difference() for doubt in doubts]


def explain(difference: Difference) -> str:
    """Says in numbers how far an output is off, and whether rounding explains that."""
    said, allowance = describe(difference), difference.allowance
    if allowance is None:
        return said
    if not allowance.is_measured:
        return f"{said} What rounding does to it could not be measured."
    times = "beyond any allowance" if allowance.times >= INFINITE else f"{allowance.times:.3g} allowances"
    size = f" of {allowance.size:.3g}" if 0 < allowance.size < INFINITE and allowance.times < INFINITE else ""
    return f"{said} That is {times}{size} in {allowance.precision}; rounding explains up to {TIMES_FOR_A_FAULT}."


def _measure(nudger: Nudger, doubts: Sequence[Doubt], calculators: Calculators, weighing: Weighing) -> None:
    """Asks what honest kernels could do, whether that would leave a usable answer, and whether ONNX defines one."""
    patience = _PATIENCE[weighing]
    has_run = _nudge(nudger, doubts, calculators, patience, with_sums=True)
    if not (has_run or (nudger.spare_sizes() and _nudge(nudger, doubts, calculators, patience, with_sums=True))):
        for doubt in doubts:
            doubt.give_up_measuring()
    for doubt in doubts:
        doubt.require_usable(has_long_sums=nudger.has_long_sums)
    if nudger.has_long_sums and _elements_over_the_limit(doubts):
        _nudge(nudger, doubts, calculators, patience, with_sums=False)
    if outputs := _outputs_over(TIMES_FOR_A_FAULT, doubts):
        _compute_truth(nudger, outputs, doubts, calculators, weighing)
    if weighing == "truth" and (outputs := _outputs_over(TIMES_FOR_A_FAULT, doubts)):
        for kind, *pair in nudger.with_other_choices(outputs):
            first, second = (dict(_values_for(doubts, calculators.reference(each))) for each in pair)
            for doubt in (each for each in first if each in second):
                doubt.learn_undefined(kind, first[doubt], second[doubt])


def _doubts_about(case: Case, results: Results, lowered: Precision | None) -> list[Doubt]:
    suspected = sorted(filter(suspicious().is_met_by, results.differences), key=severity)
    if not suspected:
        return []
    precisions = precisions_of_outputs(
        case.model, lambda node: coarsest([QUANTIZED if _rounds_to_codes(node) else None, format_of(node, lowered)])
    )
    quantized, index = quantized_values(case.model), Index(case.model.graph)
    return [
        Doubt(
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
    """Codes that are only read are the same on both sides, as those of quantized weights are."""
    return is_quantizing(node) and node.op_type not in ("DequantizeLinear", "MatMulInteger", "ConvInteger")


def _outputs_over(allowances: float, doubts: Sequence[Doubt]) -> list[str]:
    return list(dict.fromkeys(doubt.output for doubt in doubts if doubt.elements_over(allowances)))


def _elements_over_the_limit(doubts: Sequence[Doubt]) -> int:
    return sum(doubt.elements_over(TIMES_FOR_A_FAULT) for doubt in doubts)


def _values_for(doubts: Sequence[Doubt], runs: Sequence[Feeds] | None) -> Iterator[tuple[Doubt, Value]]:
    return ((each, runs[each.run][each.output].load()) for each in doubts if runs and each.output in runs[each.run])


def _nudge(
    nudger: Nudger, doubts: Sequence[Doubt], calculators: Calculators, patience: int, *, with_sums: bool
) -> bool:
    """Returns False if the reference cannot run the nudged slice.

    The usual pairs of draws measure the allowance. Those after them are only for what would otherwise be convicted,
    and start with the usual ones again at a larger size.
    """
    has_run = False
    for pair in range(MOST_PAIRS):
        is_usual, before = pair < USUAL_PAIRS, _elements_over_the_limit(doubts)
        aim, seed = (EXPLAINED, pair) if is_usual else (TIMES_FOR_A_FAULT, pair - USUAL_PAIRS)
        for is_opposite in (False, True):
            draw = Draw(seed, is_opposite, 1 if is_usual else FAR, is_one_sided=seed == 1, with_sums=with_sums)
            if not (outputs := _outputs_over(aim, doubts)) or (nudged := nudger.nudged(outputs, draw)) is None:
                return True
            runs = calculators.reference(nudged)
            has_run = has_run or bool(runs)
            for doubt, value in _values_for(doubts, runs):
                doubt.learn_from_nudged(value, draw)
        patience -= not is_usual and _elements_over_the_limit(doubts) > before / 2
        if not (has_run and patience):
            break
    return has_run


def _compute_truth(
    nudger: Nudger, outputs: list[str], doubts: Sequence[Doubt], calculators: Calculators, weighing: Weighing
) -> None:
    """A search can do without it, unless the reference itself may be far off."""
    for output in outputs:
        part = nudger.part_for([output])
        is_needed = weighing == "truth" or any(map(may_saturate, part.model.graph.node))
        for doubt, value in _values_for(doubts, truth_of(part, nudger.elements, calculators) if is_needed else None):
            doubt.learn_truth(value)
