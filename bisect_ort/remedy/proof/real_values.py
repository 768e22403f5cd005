"""Finds the values that reach the changed places when the model runs."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from onnx import NodeProto

from bisect_ort.errors import BadInputError
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.data import LONGEST_SHAPE
from bisect_ort.graph.likeness import fingerprint
from bisect_ort.graph.types import describe_type
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import is_constant, is_op
from bisect_ort.inputs.generate import stand_in
from bisect_ort.remedy.proof.changes import ChangedPlace, Side, Version
from bisect_ort.remedy.workpiece import key_of
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.slicing.slicer import Slicer, SlicerAt, slicers_by_scope
from bisect_ort.trials.runner import Evaluator


class RealValues:
    """Computes the values that one set of the model's inputs brings to each place, by running the nodes above it.

    The values come from the changed model if the earlier one cannot be run that far. The places are proved in running
    order, so both models have the same values there.
    """

    def __init__(
        self, feeds: Feeds, evaluators: Sequence[Evaluator], seconds: float, *, stops_at_a_crash: bool = False
    ) -> None:
        """A crash names no node, so each place below it would cost another process. `stops_at_a_crash` saves those."""
        self._feeds, self._evaluators, self._seconds = feeds, evaluators, seconds
        self._stops_at_a_crash, self._has_stopped = stops_at_a_crash, False
        self._slicers: dict[Version, SlicerAt] = {}
        self._failed_at_run: set[Hashable] = set()  # above the first change, both models give the same slices
        self._in_use: list[Slicer] = []
        self._failing_nodes: list[NodeProto] = []  # as the errors name them

    def at_each(self, places: Sequence[ChangedPlace]) -> Iterator[tuple[ChangedPlace, Feeds | None]]:
        """Yields each place with its inputs, or with None if the model does not get there with these inputs."""
        for _, neighbours in itertools.groupby(places, key=lambda place: place.old.scope):
            for place in self._recording_ahead(list(neighbours)):
                yield place, self._at(place)

    def _recording_ahead(self, places: Sequence[ChangedPlace]) -> Iterable[ChangedPlace]:
        slicer = self._slicer_for(places[0].old, self._evaluators[:1]) if places[1:] else None
        if slicer is None:
            return places
        return slicer.recorder.in_batches(places, lambda place: list(filter(slicer.index.is_computed, place.inputs)))

    def _at(self, place: ChangedPlace) -> Feeds | None:
        given = {name: self._feeds[name] for name in place.inputs if name in self._feeds}
        if not (computed := [name for name in place.inputs if name not in given]):
            return given
        for recorder in self._recorders_for(place):
            if all(map(recorder.index.is_computed, computed)) and (values := recorder.values(computed)):
                return {name: given.get(name) or values[name][0] for name in place.inputs}
        return None

    def _recorders_for(self, place: ChangedPlace) -> Iterator[Recorder]:
        for side, evaluators in ((place.old, self._evaluators[:1]), (place.new, self._evaluators)):
            if slicer := self._slicer_for(side, evaluators):
                yield slicer.recorder

    def _slicer_for(self, side: Side, evaluators: Sequence[Evaluator]) -> Slicer | None:
        if side.version not in self._slicers:
            whole, record = side.version.case.with_runs([self._feeds]), partial(self._record, evaluators)
            self._slicers[side.version] = slicers_by_scope(whole, record, may_invent=False, is_for_values_only=True)
        if (slicer := self._slicers[side.version](side.scope)) and all(slicer is not each for each in self._in_use):
            self._in_use.append(slicer)
            self._rule_out_failing_nodes()
        return slicer

    def _rule_out_failing_nodes(self) -> None:
        """Tells each recorder of them. One that no change has touched fails in both models, on the same values."""
        for recorder, node in itertools.product((each.recorder for each in self._in_use), self._failing_nodes):
            if (at := recorder.index.producer.get(key_of(node))) is not None and recorder.index.nodes[at] == node:
                recorder.note_failing_node(at)

    def _record(self, evaluators: Sequence[Evaluator], case: Case) -> list[Feeds] | None:
        """Runs a slice on the first evaluator that can load it. The order matters, since onnx.reference is slow."""
        for evaluator in () if self._has_stopped or case.content_key in self._failed_at_run else evaluators:
            seen, outputs = evaluator.reference.run(case, self._seconds, keep_outputs=True)
            if not (seen.failure and seen.failure.stage == "create"):
                if seen.failure:
                    self._note_failure(case, seen.failure)
                return outputs or None
        return None

    def _note_failure(self, case: Case, failure: Failure) -> None:
        self._failed_at_run.add(case.content_key)
        self._has_stopped = self._stops_at_a_crash and failure.kind == "crash"
        named = [node for node in case.model.graph.node if node.name and f"Name:'{node.name}' " in failure.message]
        if failure.kind == "error" and len(named) == 1:
            self._failing_nodes += named
            self._rule_out_failing_nodes()


def made_up_values(place: ChangedPlace, facts: Facts) -> Feeds | None:
    """Returns generated inputs for a place that no real inputs reach, or None if not even their types are known."""
    try:
        return {
            name: Feed.of(stand_in(name, facts.types[name]) if (known := facts.constant(name)) is None else known)
            for name in place.inputs
        }
    except (KeyError, BadInputError):
        return None


def fingerprint_on(place: ChangedPlace, values: Feeds, facts: Facts) -> Hashable:
    """Returns the fingerprint of a place's old and new nodes, with the shapes of the values that they get.

    A short vector may hold sizes or axes, so its elements count too.
    """

    def known_of(feed: Feed) -> Hashable:
        is_short = feed.shape is not None and math.prod(feed.shape) <= LONGEST_SHAPE and len(feed.shape) <= 1
        return feed.checksum if is_short else (feed.dtype, feed.shape)

    inputs = {name: (known_of(feed), describe_type(facts.types.get(name))) for name, feed in values.items()}
    return _fingerprint_of(place, inputs)


def kind_of(place: ChangedPlace, values: Feeds, facts: Facts) -> Hashable:
    """Returns a key that is equal for the places that one of them can be probed for.

    That is their fingerprint, unless the old nodes are Reshapes, which treat all positive sizes alike.
    """
    nodes = [node for node in place.old.nodes if not is_constant(node)]
    if not all(is_op(node, "Reshape") for node in nodes):
        return fingerprint_on(place, values, facts)
    shapes = {name for node in nodes for name in node.input[1:]}

    def known_of(name: str, feed: Feed) -> Hashable:
        sizes = np.asarray(feed.load()).ravel() if name in shapes else feed.shape or ()
        return feed.dtype, *(min(int(size), 1) for size in sizes)

    return _fingerprint_of(place, {name: known_of(name, feed) for name, feed in values.items()})


def _fingerprint_of(place: ChangedPlace, inputs: Mapping[str, Hashable]) -> Hashable:
    return tuple(fingerprint(side.as_model({}).graph, inputs) for side in (place.old, place.new))
