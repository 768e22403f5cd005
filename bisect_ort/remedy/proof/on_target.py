"""Runs the new nodes of a change on the target, at other sizes and on other values than the whole model is run on.

Off the target, a proof shows that they mean the same as the old ones. It does not show that the provider runs them
rightly. Where the provider does not, the old nodes are run there too, to see whether the change has brought that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnx import TypeProto

from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import NotShown, TargetProof
from bisect_ort.failure.compare import Difference, as_failure
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.case import Case
from bisect_ort.graph.operators import draws_random_numbers
from bisect_ort.graph.types import shape_of, tensor_type_of, type_of_feeds
from bisect_ort.graph.value_facts import Facts
from bisect_ort.remedy.proof.changes import ChangedPlace, Side
from bisect_ort.remedy.proof.comparison import NotProvedError
from bisect_ort.remedy.proof.probes import Probe
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Observation, Trial

_EMPTY, _FILLED = "empty", "filled"  # the two sorts of probe, each of which gets a session of its own


@dataclass(frozen=True)
class ProbedPlace:
    """A changed place, with the probes on which its two sides have agreed off the target."""

    place: ChangedPlace
    name: str
    facts: Facts
    real: Probe
    probes: Sequence[Probe]


@dataclass(frozen=True)
class _Result:
    failure: Failure | None = None
    was_run: bool = True
    was_compared: bool = False


class _HarmError(Exception):
    """A session has lost the device, has hung, or has used up the memory."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class OnTarget:
    """Runs changed places on the target. Nothing that has hung, lost the device or used up the memory is tried again.

    `harmful` lasts for the whole run. It collects the sort of probe that did so, and the operators of a change that was
    refused for it.
    """

    def __init__(self, harness: Harness, fault: Fault, harmful: set[str]) -> None:
        self._harness, self._target, self._harmful = harness, fault.subject.target, harmful
        self._is_costly = fault.oracle.is_costly  # then the old nodes are not run again
        self.has_fixed_sizes = bool(self._target.free_dimensions)  # which the facts of the graph do not know of

    def run(self, probed: ProbedPlace) -> TargetProof:
        """Runs every probe. Raises `NotProvedError` if the change breaks one, or turns an error into wrong numbers."""
        empty = [probe for probe in probed.probes if _is_empty(probe) and not _is_empty(probed.real)]
        filled = [probed.real, *(probe for probe in probed.probes if probe not in empty)]
        proofs = [self._on(probed, filled, _EMPTY if _is_empty(probed.real) else _FILLED)]
        if empty and proofs[0].probes:
            proofs.append(self._on(probed, empty, _EMPTY))
        return replace(TargetProof.of_all(proofs), places=int(proofs[0].probes > 0))

    def _on(self, probed: ProbedPlace, probes: Sequence[Probe], sort: str) -> TargetProof:
        """Runs the new nodes on probes of one sort, which share a session."""

        def not_shown(what: str, why: str) -> TargetProof:
            return TargetProof(not_shown=[NotShown(probed.name, what, why)])

        has_real = probes[0] is probed.real
        everything = "other sizes and values" if has_real else "empty tensors"
        operators = " ".join(sorted({node.op_type for node in probed.place.new.nodes}))
        if operators in self._harmful:
            raise NotProvedError(f"the nodes that take the place of {probed.name} are like some that harmed the target")
        if self._harmful & {sort, _FILLED} or (self._is_costly and not has_real):
            return not_shown(everything, "it was not run there, so as not to hang or lose the device again")
        try:
            results = self._results(probed, probed.place.new, probes)
        except _HarmError as harm:
            self._harmful.add(sort)
            if has_real or any(probe.whole for probe in probes):
                self._harmful.add(operators)
                raise NotProvedError(_on_the_target(probed, harm.failure, everything)) from None
            return not_shown(everything, f"it has {harm.failure.phrase} there")
        if has_real and (failure := results[0].failure):
            # If the whole model has that too, it is repaired as a further fault.
            return not_shown(everything, f"it has {failure.phrase} when it runs apart from the model")
        failed = [(probe, each.failure) for probe, each in zip(probes, results, strict=True) if each.failure]
        passed = [each for each in results if each.was_run and not each.failure]
        if not passed and not failed:
            return not_shown(everything, "it cannot be run apart from the model")
        gaps = list(self._gaps(probed, failed, sort))
        return TargetProof(probes=len(passed), compared=sum(each.was_compared for each in passed), not_shown=gaps)

    def _gaps(self, probed: ProbedPlace, failed: Sequence[tuple[Probe, Failure]], sort: str) -> Iterator[NotShown]:
        """Yields the failures that the change has not brought, and raises `NotProvedError` for any other.

        An empty tensor counts against a change only if the earlier model runs on the target with inputs that bring one
        there. Many providers fail on those somewhere.
        """
        for (probe, failure), old in zip(failed, self._old_results(probed, failed, sort), strict=True):
            has_gone_silent = failure.kind == "mismatch" and old.failure and old.failure.kind != "mismatch"
            is_new = old.was_run and not old.failure
            if (is_new or has_gone_silent) if sort == _FILLED else (is_new and self._has_run_before(probe)):
                raise NotProvedError(_on_the_target(probed, failure, probe.description))
            also = ", and the old nodes fail too" if old.failure else ""
            why = f"it has {failure.phrase} there{also}"
            yield NotShown(probed.name, probe.description, why, may_be_avoidable=sort == _FILLED)

    def _has_run_before(self, probe: Probe) -> bool:
        """Whether the earlier model runs on the target with inputs that bring this probe's values to the place."""
        if probe.whole is None or _EMPTY in self._harmful:
            return False
        seen = self._harness.trials.observe(probe.whole, Trial(self._target, self._harness.rules.full_seconds))
        if self._harm_in(seen):
            self._harmful.add(_EMPTY)
        return seen.ran_through

    def _harm_in(self, seen: Observation) -> Failure | None:
        """Returns the trial's failure if it is one that must not be risked again.

        An allocation that the provider turns down at once is an ordinary error. DirectML reports a size that it has
        miscalculated in that way, and another rewrite may repair it.
        """
        if seen.failure is None or seen.failure.kind not in ("hang", "device_lost", "memory"):
            return None
        has_used_little = seen.peak_memory <= self._harness.rules.memory_limit / 2
        return None if seen.failure.kind == "memory" and has_used_little else seen.failure

    def _old_results(self, probed: ProbedPlace, failed: Sequence[tuple[Probe, Failure]], sort: str) -> list[_Result]:
        if not failed or self._is_costly:
            return [_Result(was_run=False)] * len(failed)
        try:
            return self._results(probed, probed.place.old, [probe for probe, _ in failed])
        except _HarmError as harm:
            self._harmful.add(sort)
            return [_Result(harm.failure)] * len(failed)

    def _results(self, probed: ProbedPlace, side: Side, probes: Sequence[Probe]) -> list[_Result]:
        """Runs the probes in one session. An error does not say which run it came from, so then each half gets one."""
        case = _case_of(probed, side, probes)
        is_comparable = not draws_random_numbers(case)
        trial = Trial(self._target, self._harness.rules.full_seconds, compare=is_comparable, weighing="truth")
        seen = self._harness.trials.observe(case, trial)
        if harm := self._harm_in(seen):
            raise _HarmError(harm)
        if seen.failure and seen.failure.stage == "run" and len(probes) > 1:
            is_first = probes[0] is probed.real
            middle = 1 if is_first else len(probes) // 2
            first = self._results(probed, side, probes[:middle])
            if is_first and first[0].failure:
                return first * len(probes)
            return first + self._results(probed, side, probes[middle:])
        if not seen.ran_through:
            return [_Result(seen.failure, was_run=seen.failure is not None)] * len(probes)
        if seen.differences is None:
            return [_Result()] * len(probes)
        return [_judged([each for each in seen.differences if each.run == run]) for run in range(len(probes))]


def _judged(differences: Sequence[Difference]) -> _Result:
    if worst := Threshold(weighing="truth").worst(differences):
        return _Result(as_failure(worst), was_compared=True)
    return _Result(was_compared=all(each.allowance.is_measured for each in differences if each.allowance))


def _on_the_target(probed: ProbedPlace, failure: Failure, what: str) -> str:
    return f"the nodes that take the place of {probed.name} have {failure.phrase} on the target, on {what}"


def _is_empty(probe: Probe) -> bool:
    return any(0 in (feed.shape or ()) for feed in probe.feeds.values())


def _case_of(probed: ProbedPlace, side: Side, probes: Sequence[Probe]) -> Case:
    """Returns one side as a case.

    It declares each size that the whole model fixes, since that can choose the kernel.
    """
    types = {}
    for name in probed.real.feeds:
        known = probed.facts.types.get(name, TypeProto())
        fed = type_of_feeds([probe.feeds[name] for probe in (probed.real, *probed.probes)], static=True)
        types[name] = known if fed is None or known.HasField("optional_type") else fed
        sizes = shape_of(known) or []
        for axis, dimension in enumerate(tensor_type_of(fed).shape.dim if fed else ()):
            if not any(isinstance(size, int) for size in sizes[axis:][:1]):
                dimension.Clear()
    return Case(side.as_model(types), [probe.feeds for probe in probes], side.version.case.folder)
