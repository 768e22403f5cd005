"""Runs a proof: each changed place on its real values, on extreme ones, at other sizes, and on the target."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from bisect_ort.facts.fix import NotShown, Proof, TargetProof
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.walk import is_constant
from bisect_ort.remedy.proof.attention_probes import decoding_steps, hidden_rows
from bisect_ort.remedy.proof.changes import ChangedPlace, changed_places
from bisect_ort.remedy.proof.comparison import NotProvedError, PlaceComparison
from bisect_ort.remedy.proof.on_target import OnTarget, ProbedPlace
from bisect_ort.remedy.proof.other_sizes import lengths_not_passed, other_sizes
from bisect_ort.remedy.proof.probes import Probe, extreme_values, within_definition
from bisect_ort.remedy.proof.real_values import RealValues, fingerprint_on, kind_of, made_up_values
from bisect_ort.remedy.workpiece import Workpiece
from bisect_ort.trials.harness import Harness
from bisect_ort.units import counted, listed

_log = logging.getLogger(__name__)

MOST_BYTES_ON_TARGET = 256 * 1024**2  # of the probes of one place
_TOO_LARGE = "inputs of that size are too large to try"


def prove(
    harness: Harness,
    before: Workpiece,
    after: Case,
    seconds: float | None = None,
    resized: Iterable[Probe] = (),
    further_inputs: Iterable[Feeds] = (),
    on_target: OnTarget | None = None,
) -> Proof:
    """Proves that the flattened model `after` computes the same wherever it differs from `before`.

    It raises `NotProvedError` otherwise. `resized` has inputs of the whole model in other sizes. They show which shapes
    can reach a place, whatever the guard of a rewrite believed. `further_inputs` are made only if the model's own do
    not reach every place. The target is asked last, and only with `on_target`.
    """
    prover = _Prover(harness, before, seconds or harness.rules.reference_seconds)
    try:
        proof = prover.off_target(changed_places(before.flat, after), resized, further_inputs)
        return replace(proof, on_target=prover.on(on_target)) if on_target and proof.places else proof
    except NotProvedError as error:
        _log.info("Proof failed: with this change, %s.", error)
        raise


class _Prover:
    """Compares every place on its real values. Of places that are alike, only the first gets the other probes."""

    def __init__(self, harness: Harness, before: Workpiece, seconds: float) -> None:
        self._harness, self._before, self._seconds = harness, before, seconds
        self._comparisons: dict[ChangedPlace, list[PlaceComparison]] = {}
        self._probed_kinds: set[Hashable] = set()
        self._probed: list[tuple[ChangedPlace, PlaceComparison, Probe]] = []  # one of each kind, with its real values
        self._resized: dict[ChangedPlace, list[Probe]] = {}

    def off_target(
        self, places: Sequence[ChangedPlace], resized: Iterable[Probe], further_inputs: Iterable[Feeds]
    ) -> Proof:
        """Compares the old and the new nodes of each place on the evaluators."""
        if not places:
            return self._summary(0, 0)
        runs = self._before.flat.runs
        for feeds in [*runs[:1], *runs[1:][-1:]]:
            self._on_inputs(places, feeds)
        for feeds in further_inputs if self._unproved(places) else ():
            self._on_inputs(self._unproved(places), feeds)
            if not self._unproved(places):
                break
        unreached = self._unproved(places)
        for place in unreached:
            self._on_made_up_values(place)
        self._on_resized_inputs(places, resized)
        proof = self._summary(len(places), len(unreached))
        _log.info(
            "Proof: the old and the new nodes of %s (%s) agree on %s, evaluated by %s.",
            counted(proof.places, "place"),
            self._name_of(places[0]) + ", ..." * (len(places) > 1),
            counted(proof.comparisons, "probe"),
            listed(proof.evaluated_by),
        )
        return proof

    def _unproved(self, places: Sequence[ChangedPlace]) -> list[ChangedPlace]:
        return [place for place in places if place not in self._comparisons]

    def _on_inputs(self, places: Sequence[ChangedPlace], feeds: Feeds) -> None:
        for place, real in self._reached(places, feeds):
            self._probe_around(place, Probe("the model's own values", real))

    def _on_made_up_values(self, place: ChangedPlace) -> None:
        if (values := made_up_values(place, self._before.facts)) is not None:
            self._probe_around(place, Probe("made-up values", values))
        if place not in self._comparisons:
            raise NotProvedError(f"there is no proof, since nothing here can evaluate {self._name_of(place)}")

    def _on_resized_inputs(self, places: Sequence[ChangedPlace], resized: Iterable[Probe]) -> None:
        """Gathers what all the resized inputs bring to each place, so that its probes can share a session."""
        probes, seen = defaultdict(list), set()
        for inputs in resized:
            whole = self._before.case.with_runs([inputs.feeds])
            for place, real in self._reached(places, inputs.feeds, stops_at_a_crash=True):
                if (key := fingerprint_on(place, real, self._before.facts)) not in seen:
                    seen.add(key)
                    probes[place].append(Probe(inputs.description, real, True, whole))
        for place, own in probes.items():
            self._harness.budget.require()
            (comparison := self._comparisons[place][0]).compare(own)
            self._resized[place] = list(filter(comparison.is_settled_on, own))

    def on(self, target: OnTarget) -> TargetProof:
        """Runs each place on the target. Its probes are made again, since keeping all of them could fill the memory."""
        proofs = []
        for place, comparison, start in self._probed:
            own = self._probes_around(place, start.feeds, with_other_sizes=not target.has_fixed_sizes)
            probes = itertools.chain(self._resized.pop(place, []), filter(comparison.is_settled_on, own))
            probed = ProbedPlace(place, self._name_of(place), self._before.facts, start, _affordable(probes))
            too_long = lengths_not_passed(place, [start, *probed.probes], self._before.facts)
            gaps = [
                NotShown(probed.name, f"sizes past its {name} of {length:,}", _TOO_LARGE)
                for name, length in too_long.items()
            ]
            proofs += [target.run(probed), TargetProof(not_shown=gaps)]
        proof = TargetProof.of_all(proofs)
        _log.info(
            "Proof: the target runs the new nodes on %s, and %d were compared.",
            counted(proof.probes, "probe"),
            proof.compared,
        )
        for gap in proof.not_shown:
            _log.info("Proof: %s is not shown to work on %s: %s.", gap.place, gap.inputs, gap.reason)
        return proof

    def _summary(self, places: int, unreached: int) -> Proof:
        comparisons = [comparison for own in self._comparisons.values() for comparison in own]
        evaluators = dict.fromkeys(filter(None, (comparison.evaluated_by for comparison in comparisons)))
        return Proof(places, sum(comparison.compared for comparison in comparisons), list(evaluators), unreached)

    def _reached(
        self, places: Sequence[ChangedPlace], feeds: Feeds, *, stops_at_a_crash: bool = False
    ) -> Iterator[tuple[ChangedPlace, Feeds]]:
        """Yields each place that these inputs of the model reach, with the values that it gets."""
        evaluators = self._harness.evaluators.by_trust
        values = RealValues(feeds, evaluators, self._seconds, stops_at_a_crash=stops_at_a_crash)
        self._harness.budget.require()
        for place, real in values.at_each(places):
            self._harness.budget.require()
            if real is not None:
                yield place, within_definition(place, real)

    def _probe_around(self, place: ChangedPlace, start: Probe) -> None:
        """Compares a place on `start`, and the first place of each kind also on the probes that are made from that."""
        facts = self._before.facts
        comparison = PlaceComparison(
            place, self._name_of(place), start.feeds, facts, self._harness.evaluators.by_trust, self._seconds
        )
        if comparison.evaluated_by is None:
            return
        self._comparisons.setdefault(place, []).append(comparison)
        comparison.compare([start])
        if (kind := kind_of(place, start.feeds, facts)) not in self._probed_kinds:
            self._probed_kinds.add(kind)
            comparison.compare(self._probes_around(place, start.feeds))
            self._probed.append((place, comparison, start))

    def _probes_around(self, place: ChangedPlace, real: Feeds, *, with_other_sizes: bool = True) -> Iterator[Probe]:
        makers = [extreme_values, hidden_rows, *([decoding_steps, other_sizes] if with_other_sizes else [])]
        return (probe for make in makers for probe in make(place, real, self._before.facts))

    def _name_of(self, place: ChangedPlace) -> str:
        operators = [node for node in place.old.nodes if not is_constant(node)]
        return str(self._before.origins.place_of(operators[-1])) if operators else repr(place.old.outputs[0])


def _affordable(probes: Iterable[Probe]) -> list[Probe]:
    """Returns the distinct probes, up to the bytes that one session should hold."""
    kept, room = dict[Hashable, Probe](), MOST_BYTES_ON_TARGET
    for probe in probes:
        if probe.key not in kept and probe.nbytes <= room:
            kept[probe.key], room = probe, room - probe.nbytes
    return list(kept.values())
