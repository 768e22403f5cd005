"""The values that reach the changed places when the model runs: on given inputs, and on inputs of other sizes."""

from collections.abc import Iterator, Sequence
from functools import partial

from bisect_ort.errors import BadInputError
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.hoist import unfolded
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import Scope
from bisect_ort.inputs.generate import stand_in
from bisect_ort.remedy.proof.changes import ChangedPlace, Version
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.trials.runner import Evaluator


class RealValues:
    """What one set of the model's inputs brings to each place. Only the nodes above a place are run for that.

    They are taken from the changed model if the earlier one cannot be run that far. Its places are proved in running
    order, so it has the same values.
    """

    def __init__(self, feeds: Feeds, evaluators: Sequence[Evaluator], seconds: float) -> None:
        self._feeds, self._evaluators, self._seconds = feeds, evaluators, seconds
        self._recorders: dict[tuple[Version, Scope], Recorder | None] = {}

    def at(self, place: ChangedPlace) -> Feeds | None:
        """None if the model does not get there with these inputs."""
        given = {name: self._feeds[name] for name in place.inputs if name in self._feeds}
        if not (computed := [name for name in place.inputs if name not in given]):
            return given
        for recorder in self._recorders_for(place):
            if all(map(recorder.index.is_computed, computed)) and (values := recorder.values(computed)):
                return {name: given.get(name) or values[name][0] for name in place.inputs}
        return None

    def _recorders_for(self, place: ChangedPlace) -> Iterator[Recorder]:
        for side, evaluators in ((place.old, self._evaluators[:1]), (place.new, self._evaluators)):
            if (key := (side.version, side.scope)) not in self._recorders:
                whole = side.version.case.with_runs([self._feeds])
                model = unfolded(whole.model, side.scope) if side.scope else whole.model
                record = partial(self._record, evaluators)
                self._recorders[key] = (
                    Recorder(whole.with_model(model), record, is_for_values_only=True) if model else None
                )
            if recorder := self._recorders[key]:
                yield recorder

    def _record(self, evaluators: Sequence[Evaluator], case: Case) -> list[Feeds] | None:
        """Another evaluator is asked only if one cannot load the nodes, since onnx.reference is slow."""
        for evaluator in evaluators:
            seen, outputs = evaluator.reference.run(case, self._seconds, keep_outputs=True)
            if not (seen.failure and seen.failure.stage == "create"):
                return outputs or None
        return None


def made_up_values(place: ChangedPlace, facts: Facts) -> Feeds | None:
    """For a place that no inputs reach. None if not even the types are known."""
    try:
        return {
            name: Feed.of(stand_in(name, facts.types[name]) if (known := facts.constant(name)) is None else known)
            for name in place.inputs
        }
    except (KeyError, BadInputError):
        return None
