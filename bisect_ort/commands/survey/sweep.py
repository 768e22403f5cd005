"""Runs small models on the target, many to a session, and finds out which of them fail."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from onnx import NodeProto

from bisect_ort.commands.survey.samples import Sample
from bisect_ort.failure.classify import is_lack_of_shader_f16
from bisect_ort.failure.compare import as_failure
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature, signature_in
from bisect_ort.failure.thresholds import Threshold, suspicious
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import place_of
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import draws_random_numbers
from bisect_ort.graph.packs import origin_in_pack, packed
from bisect_ort.graph.placement import Placed, read_placement
from bisect_ort.graph.walk import opsets_of
from bisect_ort.runtime.target import Target
from bisect_ort.slicing.named_nodes import named_node
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Observation, Trial

FEWEST_IN_A_PACK, MOST_IN_A_PACK = 4, 32
COSTLY = ("device_lost", "hang")


@dataclass(frozen=True, eq=False)
class Tried:
    """What the target did with a sample that the reference runs."""

    sample: Sample
    failure: Failure | None = None
    left_to_cpu: frozenset[str] | None = None  # the first outputs of those nodes; None if no log has shown it
    is_evidence: bool = True

    def is_like(self, earlier: "Tried") -> bool:
        """Whether this sample has the operators of an earlier one, is as empty, and fails with the same kind."""
        assert self.failure
        assert earlier.failure
        has_operators = _main_operators(earlier.sample) <= self.sample.operators
        return (
            has_operators
            and self.sample.is_empty == earlier.sample.is_empty
            and self.failure.kind == earlier.failure.kind
        )

    @cached_property
    def signature(self) -> Signature | None:
        return signature_in(self.sample.case, self.failure) if self.failure else None

    def fails_in_other_words(self, than: Signature | None) -> bool:
        """Whether its error says something else. That tells faults apart, but only where messages have words."""
        own = self.signature
        return bool(own and than and own.words and than.words and not own.matches(than))

    def has_passed_at(self, nodes: Sequence[NodeProto]) -> bool:
        """Whether the provider has run these nodes rightly. A pass on the CPU provider says nothing of it."""
        is_left = any(place_of(node).output in (self.left_to_cpu or ()) for node in nodes)
        return self.is_evidence and not self.failure and not is_left


class Sweep:
    """Tries samples, and keeps the results. Operators that have hung or lost the device are not run again."""

    def __init__(self, harness: Harness, target: Target) -> None:
        self.tried: list[Tried] = []
        self.refused = 0  # samples that the reference cannot run, or whose types the target lacks altogether
        self.held_back: dict[str, int] = defaultdict(int)  # by harmful operator, the samples that were not run
        self.sessions = 0
        self._harness, self._target = harness, target
        self._seen: set[str] = set()  # by name
        self._lacks_float16 = False
        self._harmful: list[set[str]] = []  # a sample that has all operators of one is not run

    def has_seen(self, sample: Sample) -> bool:
        return sample.name in self._seen

    def run(self, samples: Iterable[Sample], *, are_likely_to_fail: bool = False) -> None:
        """Tries the samples that are new. Only models of one opset can share a session."""
        by_opset = defaultdict(list)
        for sample in (each for each in samples if not self.has_seen(each)):
            model = sample.case.model
            by_opset[opsets_of(model).get("", 0), model.ir_version].append(sample)
        for waiting in by_opset.values():
            while waiting and not self._harness.budget.is_spent:
                size = 1 if are_likely_to_fail else self._size_of_a_pack
                taken, waiting = waiting[:size], waiting[size:]
                self._seen.update(each.name for each in taken)
                with self._harness.budget.suspended():
                    valid = list(filter(self._is_valid, taken))
                    (self._each_alone if are_likely_to_fail else self._together)(valid)
        for tried in self.tried if self._lacks_float16 else ():
            if tried.failure and tried.sample.has_float16:  # it has no twin and no fix there, whatever else it shows
                self.withdraw(tried)

    def withdraw(self, tried: Tried) -> None:
        """Takes back a failure that a run of its own has not shown to be the target's, so that no form learns it."""
        self.tried[self.tried.index(tried)] = Tried(tried.sample, is_evidence=False)

    def fails_in_a_new_process(self, case: Case) -> bool:
        with self._harness.budget.suspended():
            seen = self._harness.trials.observe(case, replace(self._trial, fresh=True))
        return bool(seen.failure or suspicious().worst(seen.differences))

    def failure_of(self, case: Case) -> Failure | None:
        """Runs one case in a session of its own. A difference is a failure only if rounding does not explain it."""
        with self._harness.budget.suspended():
            return self._failure_in(case, self._observe(case, needs_log=False))

    def placed(self, sample: Sample) -> Tried | None:
        """Only creates a session of a sample, to see where its nodes go. Returns None if it is invalid or held back."""
        if not self._is_harmless(sample):
            return None
        with self._harness.budget.suspended():
            if not self._harness.reference.observe(sample.case, create_only=True).ran_through:
                return None
            seen = self._harness.trials.observe(
                sample.case, replace(self._trial, compare=False, create_only=True, log=True)
            )
        self._note_any_harm(sample, seen.failure)
        left = None if seen.failure else _left_in(read_placement(sample.case, seen.facts))
        return Tried(sample, seen.failure, None if left is None else frozenset(left))

    @property
    def _size_of_a_pack(self) -> int:
        """About as many as pass for each one that fails, since a pack that fails has to be taken apart."""
        failed = sum(each.failure is not None for each in self.tried)
        return max(FEWEST_IN_A_PACK, min(MOST_IN_A_PACK, (len(self.tried) + 16) // (failed + 2)))

    def _is_valid(self, sample: Sample) -> bool:
        can_be_taken = not (self._lacks_float16 and sample.has_float16)
        is_valid = can_be_taken and self._harness.reference.observe(sample.case, keep_outputs=True).ran_through
        self.refused += not is_valid
        return is_valid

    def _is_harmless(self, sample: Sample) -> bool:
        if harmful := next((each for each in self._harmful if each <= sample.operators), None):
            self.held_back[" and ".join(sorted(harmful))] += 1
        return not harmful

    def _note_any_harm(self, sample: Sample, failure: Failure | None) -> None:
        """After a costly failure, holds back the sample's operators, or those that an earlier harmful one shares."""
        if failure and failure.kind in COSTLY:
            operators = _main_operators(sample)
            shared = (operators & earlier for earlier in self._harmful)
            self._harmful.insert(0, next(filter(None, shared), operators))

    def _together(self, samples: Sequence[Sample]) -> None:
        """Runs a pack. If it fails, the sample that the error names is taken out, or else each half is run."""
        samples = list(filter(self._is_harmless, samples))
        if len(samples) < 2:
            self._each_alone(samples)
            return
        pack = _pack_of(samples)
        seen = self._observe(pack, needs_log=True)
        if seen.failure and seen.failure.kind in COSTLY:  # alone, they cost one more reset, and in halves several
            self._each_alone(samples)
        elif not seen.ran_through or seen.differences is None:
            named = named_node(index := Index(pack.model.graph), seen.failure.message) if seen.failure else None
            suspect = [] if named is None else [samples[origin_in_pack(place_of(index.nodes[named]).output)[0]]]
            first = suspect or samples[: len(samples) // 2]
            self._together(first)
            self._together([each for each in samples if each not in first])
        else:
            self._keep_results_of(samples, pack, seen)

    def _keep_results_of(self, samples: Sequence[Sample], pack: Case, seen: Observation) -> None:
        differing = {origin_in_pack(each.output)[0] for each in seen.differences or () if suspicious().is_met_by(each)}
        left = _left_in(read_placement(pack, seen.facts))
        for number, sample in enumerate(samples):
            own = frozenset(name for at, name in map(origin_in_pack, left or ()) if at == number)
            is_suspect = number in differing and not draws_random_numbers(sample.case)
            self._keep(sample, self.failure_of(sample.case) if is_suspect else None, None if left is None else own)

    def _each_alone(self, samples: Sequence[Sample]) -> None:
        for sample in filter(self._is_harmless, samples):
            seen = self._observe(sample.case, needs_log=False)
            self._lacks_float16 |= seen.failure is not None and is_lack_of_shader_f16(seen.failure)
            if seen.obstacle or (seen.failure and is_lack_of_shader_f16(seen.failure)):
                self.refused += 1
            elif failure := self._failure_in(sample.case, seen):
                self._keep(sample, failure, None)
            else:
                self._keep(sample, None, _left_in(self._harness.placement.of_nodes(sample.case, self._target)))

    def _keep(self, sample: Sample, failure: Failure | None, left: Iterable[str] | None) -> None:
        self._note_any_harm(sample, failure)
        self.tried.append(Tried(sample, failure, None if failure or left is None else frozenset(left)))

    def _observe(self, case: Case, *, needs_log: bool) -> Observation:
        self.sessions += 1
        has_log = needs_log and self._harness.trials.can_tell_placement(self._target)
        return self._harness.trials.observe(case, replace(self._trial, log=has_log))

    @property
    def _trial(self) -> Trial:
        return Trial(self._target, self._harness.rules.full_seconds, compare=True)

    def _failure_in(self, case: Case, seen: Observation) -> Failure | None:
        if seen.failure or not suspicious().worst(seen.differences) or draws_random_numbers(case):
            return seen.failure
        weighed = self._harness.trials.observe(case, replace(self._trial, weighing="truth"))
        worst = Threshold(weighing="truth").worst(weighed.differences)
        return as_failure(worst) if worst else weighed.failure


def _left_in(placed: Placed) -> list[str] | None:
    return [place_of(each.node).output for each in placed.left if each.node] if placed.logged.node_counts else None


def _pack_of(samples: Sequence[Sample]) -> Case:
    """Joins samples of one opset. The pack imports each domain that any of them does."""
    pack = packed([each.case for each in samples])
    imports = {opset.domain: opset for each in samples for opset in each.case.model.opset_import}
    del pack.model.opset_import[:]
    pack.model.opset_import.extend(imports.values())
    return pack


def _main_operators(sample: Sample) -> set[str]:
    """Returns the operators of a sample without those that only build a shape, unless it has no others."""
    return (sample.operators - {"Shape", "Gather", "Unsqueeze", "Concat", "Identity", "Cast"}) or sample.operators
