"""Finds the values of a float16 model that overflow, with no GPU and no original.

The CPU provider computes many float16 nodes in float32, which hides overflow. So the whole model is widened and run
once on the reference, and gives the extremes of each value beside its outputs.
"""

import contextlib
import logging

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from bisect_ort.facts.measurements import LARGEST_HALF, ROUNDS_TO_INFINITY, Overflow, harm_of_infinities
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.distance import largest_distance
from bisect_ort.failure.precision import FLOAT16, precision_of
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.edits import add_initializer, constant_node
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import (
    copy_of,
    graphs_from_the_inside,
    is_op,
    nodes_in_bodies,
    replace_items,
    unused_name,
    value_names,
)
from bisect_ort.graph.widening import half_values, widened
from bisect_ort.slicing.bodies import branches_taken, with_branch_moved_out
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.slicing.slicer import Slicer
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.repacking import flat_form
from bisect_ort.units import counted, format_share

_log = logging.getLogger(__name__)

HEADROOM = 8  # a value within this factor of the end would overflow on other inputs
MOST_BRANCHES_OPENED = 4


def halves_in(case: Case) -> set[str]:
    """Returns the values that are declared or inferred to be float16."""
    facts = Facts(case)
    return half_values(facts.declared) | half_values(facts.types)


def in_float32(flat: Case) -> tuple[Case, dict[str, str]]:
    """Returns a flattened case with every float16 node in float32, and the new name of each widened value."""
    model, wide_names = widened(flat.model, halves_in(flat), lambda node: True)
    return flat.with_model(model), wide_names


class _NotMeasurableError(Exception):
    """The reference cannot run the widened model."""


def find_overflow(harness: Harness, whole: Case) -> Overflow | None:
    """Returns the values that overflow, or None if that does no harm, as when a mask becomes minus infinity."""
    with contextlib.suppress(_NotMeasurableError):
        return _measure(harness, whole)
    return None


def unsettled_overflow(harness: Harness, whole: Case) -> list[Unfinished]:
    """Looks for harmful float16 overflow in a model that shows no fault. It has no repro here, but is no pass."""
    try:
        overflow = _measure(harness, whole)
        error_in_bodies = 0 if overflow else _error_in_bodies(harness, whole)
    except _NotMeasurableError:
        text = "Whether float16 overflows in it is not known: the reference could not run it in float32."
        return [Unfinished("overflow", text, blocks_a_pass=False)]
    if overflow:
        advice = "On a provider that shows it, --fix computes those nodes in float32."
        return [Unfinished("overflow", f"{overflow.warning} {advice}")]
    if error_in_bodies > FLOAT16.plain_error:
        harm = harm_of_infinities(error_in_bodies)
        return [Unfinished("overflow", f"Float16 overflows inside a loop on these inputs. {harm}")]
    return []


def _error_in_bodies(harness: Harness, whole: Case) -> float:
    """Returns how far the outputs move if the values inside loops overflow. A body's extremes cannot be fetched."""
    if not _may_overflow(harness, whole) or {"Loop", "Scan"}.isdisjoint(whole.operators):
        return 0
    flat = flat_form(whole)
    inner = {name for owner in flat.model.graph.node for node in nodes_in_bodies(owner) for name in node.output}
    wide, wide_names = in_float32(flat)
    if (exact := harness.reference.record(wide)) is None:
        raise _NotMeasurableError
    return _error_with_infinities(harness, wide, [wide_names[name] for name in inner & wide_names.keys()], exact)


def _may_overflow(harness: Harness, whole: Case) -> bool:
    return precision_of(whole.model).name == "float16" and harness.reference.exists and bool(whole.runs)


def _measure(harness: Harness, whole: Case) -> Overflow | None:
    if not _may_overflow(harness, whole):
        return None
    origins = flattened(whole.model)
    case = _with_branches_opened(harness, whole.with_model(origins.model))
    exact_case, wide_names = in_float32(case)
    computed = {name for node in exact_case.model.graph.node for name in node.output}
    watched = {wide: name for name, wide in wide_names.items() if wide in computed}
    if not watched:
        return None
    if (exact := harness.reference.record(case.with_model(_with_extremes(exact_case.model, list(watched))))) is None:
        raise _NotMeasurableError
    extremes = np.array([np.asarray(run[_EXTREMES].load()).reshape(-1, 2) for run in exact])
    highs, lows = np.nan_to_num(np.abs(extremes), posinf=0).max(axis=0).T
    peaks = {wide: max(high, low) for wide, high, low in zip(watched, highs, lows, strict=True)}
    over = [wide for wide, peak in peaks.items() if peak >= ROUNDS_TO_INFINITY]
    if not over:
        return None
    error = _error_with_infinities(harness, exact_case, over, exact)
    _log.info(
        "Float16 overflows in %s, which moves the outputs by %s. Over %s counts as harmful.",
        counted(len(over), "value"),
        format_share(error),
        format_share(FLOAT16.plain_error),
    )
    if error <= FLOAT16.plain_error:
        return None
    is_close = np.nan_to_num(extremes[..., 0], posinf=0).max(axis=0) > LARGEST_HALF / HEADROOM  # masks are negative
    at_risk = {watched[wide] for wide, close in zip(watched, is_close, strict=True) if close or wide in over}
    named = {watched[wide]: float(peaks[wide]) for wide in over}
    return Overflow(named, {name: origins.places[name] for name in named}, frozenset(at_risk), error)


def with_overflow_widened(case: Case, at_risk: frozenset[str]) -> tuple[Case, list[NodeProto]]:
    """Returns the case with every node that gives or reads a value at risk in float32, and those nodes."""
    origins, chosen = flattened(case.model), list[NodeProto]()

    def is_chosen(node: NodeProto) -> bool:
        if is_at_risk := not at_risk.isdisjoint([*node.input, *node.output]):
            chosen.append(copy_of(node))
        return is_at_risk

    flat = case.with_model(origins.model)
    return case.with_model(widened(flat.model, halves_in(flat), is_chosen)[0]), chosen


def _with_branches_opened(harness: Harness, case: Case) -> Case:
    """Replaces each If with the branch that the last run takes. A merged decoder lies wholly in such branches."""
    for _ in range(MOST_BRANCHES_OPENED):
        position = next((number for number, node in enumerate(case.model.graph.node) if is_op(node, "If")), None)
        if position is None:
            break
        slicer = Slicer(Recorder(case, harness.reference.record, is_for_values_only=True), may_invent=False)
        if not (taken := branches_taken(slicer, position)):
            break
        runs = [run for run, branch in zip(case.runs, taken, strict=True) if branch == taken[-1]]
        case = with_branch_moved_out(case.with_runs(runs), position, taken[-1])
    return case


_EXTREMES = "extremes of every float16 value"


def _with_extremes(wide: ModelProto, names: list[str]) -> ModelProto:
    """Adds an output with the largest and the smallest element of each named value.

    Each value is reduced as soon as it is made, so that none is kept for that. ORT would put the reductions off until
    the end, so the readers of a value get it through a node that waits for them.
    """
    model, taken, wanted = copy_of(wide), value_names(wide), set(names)
    flat, zero = unused_name("flat", taken), unused_name("zero", taken)
    nodes = [constant_node(flat, np.array([-1], np.int64)), constant_node(zero, np.zeros(1, np.float32))]
    results: dict[str, str] = {}
    for node in model.graph.node:
        nodes.append(node)
        for position, name in [(position, name) for position, name in enumerate(node.output) if name in wanted]:
            steps = ("made", "vector", "filled", "high", "low", "count", "two", "one", "both")
            made, vector, filled, high, low, count, two, one, results[name] = (
                unused_name(f"{name}/{step}", taken) for step in steps
            )
            node.output[position] = made
            nodes += [
                helper.make_node("Reshape", [made, flat], [vector]),
                helper.make_node("Concat", [vector, zero], [filled], axis=0),  # an empty tensor has no extremes
                helper.make_node("ReduceMax", [filled], [high]),
                helper.make_node("ReduceMin", [filled], [low]),
                helper.make_node("Concat", [high, low], [results[name]], axis=0),
                helper.make_node("Size", [results[name]], [count]),
                helper.make_node("Cast", [count], [two], to=TensorProto.FLOAT),
                helper.make_node("Div", [two, two], [one]),
                helper.make_node("Mul", [made, one], [name]),
            ]
    nodes.append(helper.make_node("Concat", [results[name] for name in names], [_EXTREMES], axis=0))
    replace_items(model.graph.node, nodes)
    model.graph.output.append(
        ValueInfoProto(name=_EXTREMES, type=helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    )
    return model


def _error_with_infinities(harness: Harness, wide: Case, names: list[str], exact: list[Feeds]) -> float:
    """Returns how far the outputs move if the named values overflow as they would in float16.

    Each is scaled up so that float32 ends where float16 does, and down again.
    """
    model, taken, wanted = wide.draft(), value_names(wide.model), set(names)
    factor = unused_name("factor", taken)
    add_initializer(model, factor, np.array(2.0**112, np.float32))
    for graph in graphs_from_the_inside(model.graph):
        nodes = []
        for node in map(copy_of, graph.node):
            nodes.append(node)
            for position, name in [(position, name) for position, name in enumerate(node.output) if name in wanted]:
                node.output[position], scaled = (unused_name(f"{name}/{step}", taken) for step in ("exact", "scaled"))
                nodes.append(helper.make_node("Mul", [node.output[position], factor], [scaled]))
                nodes.append(helper.make_node("Div", [scaled, factor], [name]))
        replace_items(graph.node, nodes)
    outputs = harness.reference.record(wide.with_model(model))
    return largest_distance(outputs, exact) if outputs else 1
