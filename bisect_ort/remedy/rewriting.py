"""Tries rewrites on a repro, the most promising first, and keeps those that pass and compute the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import place_of
from bisect_ort.graph.walk import bodies_of, is_constant
from bisect_ort.remedy.detour import CARRIER_OF, DETOURS
from bisect_ort.remedy.detour_placement import are_on_the_cpu, placement_by_name, takes_carrier
from bisect_ort.remedy.proof.comparison import NotProvedError
from bisect_ort.remedy.proof.prove import prove
from bisect_ort.remedy.workpiece import Edited, Workpiece, key_of
from bisect_ort.rewrites.apply import reporting_errors
from bisect_ort.rewrites.registry import FUSION, MENDS, REWRITES, VERSION, Mend, Rewrite
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.providers import CPU
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict

# Failed attempts of each sort: single rewrites, pairs, unlikely ones, detours and last resorts.
# Few if each failure harms the machine.
MOST_FAILURES = 30, 20, 10, 18, 4
MOST_COSTLY_FAILURES, MOST_COSTLY_FAILURES_IF_ASKED = (4, 0, 0, 1, 0), (8, 2, 1, 3, 1)
MOST_NODES = 24  # of the repro, counted from its end
MOST_DETOURED_ALONE = 4  # of a larger repro, only the last node is tried alone
_BLAMES_OF_FUSION = ("optimizer", "graph_compiler")
_RESULTS = {
    Verdict.SAME: "the repro fails the same way",
    Verdict.OTHER: "the repro fails in another way",
    Verdict.INVALID: "the repro cannot be run",
}


@dataclass(frozen=True)
class Repair:
    """Rewrites for some of a repro's nodes, each working on what the one before has made. Or else a mend."""

    steps: tuple[Rewrite, ...] | tuple[Mend]
    targets: tuple[str, ...] = ()  # the keys of those nodes
    size: int = 0  # the nodes that it makes

    @property
    def name(self) -> str:
        return " + ".join(step.name for step in self.steps)

    @property
    def description(self) -> str:
        return " ".join(step.description for step in self.steps)

    @property
    def rewrites(self) -> list[Rewrite]:
        return [step for step in self.steps if isinstance(step, Rewrite)]

    @property
    def carrier(self) -> str | None:
        """None unless it is a detour."""
        return CARRIER_OF.get(self.steps[0].description)

    @property
    def kind(self) -> str:
        """What is given up for the rest of the run if this repair resets the GPU: its carrier, or its last step."""
        return self.carrier or self.steps[-1].name

    @property
    def mend(self) -> Mend | None:
        return next((step for step in self.steps if isinstance(step, Mend)), None)


def why_no_rewrite_helps(diagnosed: Diagnosed) -> str | None:
    """A rewrite computes the same, so it cannot help if what is computed is the problem."""
    return {
        "inputs": "The inputs cause the failure, and a model that computes the same would fail on them too.",
        "size": "The failure depends on the size of the model, and on no one node.",
        "reference": "The reference may be the one that is wrong, so it could not vouch for a fix.",
    }.get(diagnosed.cause.diagnosis.blame)


class _FailingCase:
    """A small case that fails, on which repairs are tried."""

    def __init__(self, harness: Harness, fault: Fault, case: Case) -> None:
        self._harness, self._oracle = harness, fault.oracle
        self._experiments = Experiments(harness, fault.oracle, case)
        # A slice is often fed what the whole model has as a constant, and there the guard has been proved already.
        self._pieces = [Workpiece(harness, case, is_as_fed=fed) for fed in (False, True)]

    def repaired(self, repair: Repair, keys: Sequence[str]) -> tuple[Workpiece, Edited] | None:
        for piece in self._pieces:
            nodes = [piece.nodes[key] for key in keys if key in piece.nodes]
            if repair.mend:
                mended = piece.mended(nodes or piece.nodes.values(), repair.mend)
                return (piece, mended) if mended else None
            edited = piece.rewritten(nodes, repair.rewrites)
            if edited.nodes and len(edited.nodes) == len(keys):
                return piece, edited
        return None

    def verdict_on(self, edited: Edited) -> Verdict:
        return self._experiments.outcome(self._experiments.target, edited.case)[0]

    def placement_of(self, edited: Edited) -> LogFacts:
        return placement_by_name(self._harness, edited.case, self._oracle.target)

    def why_unproved(self, piece: Workpiece, edited: Edited) -> str | None:
        try:
            prove(self._harness, piece, edited.flat, self._oracle.reference_seconds)
        except NotProvedError as error:
            return str(error)
        return None


class RepairSearch:
    """Only a repair whose guard holds in the whole model is worth a trial."""

    def __init__(self, harness: Harness, diagnosed: Diagnosed, whole: Workpiece, *, was_asked_for: bool) -> None:
        fault, self._diagnosis = diagnosed.fault, diagnosed.cause.diagnosis
        self.tried: list[Experiment] = []
        self._fault, self._whole, self._losses = fault, whole, harness.trials.losses
        self._must_spare = fault.oracle.is_costly and not was_asked_for
        self._carriers_of_the_provider: set[str] = set()
        self._repro, self._located = (_FailingCase(harness, fault, case) for case in (fault.best, fault.located))
        self._counterparts = whole.counterparts(fault.best, fault.located)
        self._may_detour = harness.trials.can.log and fault.oracle.target.provider != CPU
        self._limits = MOST_FAILURES
        if fault.oracle.is_costly:
            self._limits = MOST_COSTLY_FAILURES_IF_ASKED if was_asked_for else MOST_COSTLY_FAILURES

    def repairs(self) -> Iterator[Repair]:
        """Each runs its trials only when it is asked for."""
        repairs = self._repairs()
        while True:
            with reporting_errors(self._note_once):
                repair = next(repairs, None)
            if repair is None:
                return
            yield repair

    def _note_once(self, name: str, result: str) -> None:
        if (experiment := Experiment(name, result)) not in self.tried:
            self.tried.append(experiment)

    def _repairs(self) -> Iterator[Repair]:
        singles = sorted(self._singles(), key=self._promise)
        last_resorts = [repair for repair in singles if any(step.is_last_resort for step in repair.steps)]
        usual = [repair for repair in singles if repair not in last_resorts and not self._is_unlikely(repair)]
        unlikely = [repair for repair in singles if repair not in last_resorts and self._is_unlikely(repair)]
        groups = (usual, self._pairs(usual), unlikely, self._detours(), last_resorts)
        for group, failures_left in zip(groups, self._limits, strict=True):
            for repair in group if failures_left else ():
                if self._must_spare and self._losses.are_used_up:
                    return
                if self._is_ruled_out(repair) or (repaired := self._repro.repaired(repair, repair.targets)) is None:
                    continue
                with self._losses.blamed_on(repair.kind):
                    not_run = self._why_no_detour(repair, self._repro, repaired[1])
                    complaint = not_run or self._complaint(repair, *repaired)
                if complaint is None:
                    losses = self._losses.count
                    yield repair
                    if self._losses.count > losses:  # in the whole model, which has then refused it
                        self._losses.harmful.add(repair.kind)
                    continue
                self.tried.append(Experiment(repair.name, complaint))
                is_free = not_run and repair.kind not in self._losses.harmful
                if not is_free and not (failures_left := failures_left - 1):
                    break

    def _is_ruled_out(self, repair: Repair) -> bool:
        kinds = {repair.kind, *(step.name for step in repair.steps)}
        if harmful := sorted(kinds & self._losses.harmful):
            self._note_once(repair.name, f"nothing more was tried, since {harmful[0]} has reset the GPU")
        return bool(harmful) or repair.carrier in self._carriers_of_the_provider

    def _why_no_detour(self, repair: Repair, case: _FailingCase, edited: Edited) -> str | None:
        """Creates a session and runs nothing, since a carrier that the provider has may have faults of its own."""
        if repair.carrier is None:
            return None
        logged = case.placement_of(edited)
        if not logged.node_counts:
            return "nothing was run, since no session shows where the nodes go"
        if takes_carrier(repair.carrier, logged):
            self._carriers_of_the_provider.add(repair.carrier)
            return f"nothing was run, since the provider takes the carrier {repair.carrier}"
        if not are_on_the_cpu(list(map(place_of, edited.nodes)), logged):
            return "nothing was run, since the nodes stay on the provider"
        return None

    def _complaint(self, repair: Repair, piece: Workpiece, edited: Edited) -> str | None:
        """None if the repaired repro passes and computes the same.

        A repair may work only at the sizes to which the repro has shrunk, so the nodes as the model has them count too.
        """
        if (verdict := self._repro.verdict_on(edited)) is not Verdict.PASS:
            return _RESULTS[verdict]
        keys = [key_of(self._counterparts[key]) for key in repair.targets]
        if self._fault.located is self._fault.best or not (located := self._located.repaired(repair, keys)):
            return self._repro.why_unproved(piece, edited)
        if not_run := self._why_no_detour(repair, self._located, located[1]):
            return not_run
        if self._located.verdict_on(located[1]) is not Verdict.PASS:
            return "the repro passes, but not the nodes as the model has them"
        return self._located.why_unproved(*located)

    def _singles(self) -> Iterator[Repair]:
        for mend in MENDS:
            is_wanted = (VERSION in mend.helps_with) == (self._diagnosis.blame == "version")
            is_wanted = is_wanted or self._fault.oracle.signature.stage == "create"
            if is_wanted and self._whole.mended(self._counterparts.values(), mend):
                yield Repair((mend,), size=len(self._counterparts) + 2)
        for rewrite in REWRITES if self._diagnosis.blame != "version" else ():
            yield from self._alone_and_together(rewrite)

    def _detours(self) -> Iterator[Repair]:
        for rewrite in DETOURS if self._may_detour and self._diagnosis.blame != "version" else ():
            repairs = list(self._alone_and_together(rewrite))
            repairs = repairs if len(repairs) <= MOST_DETOURED_ALONE + 1 else repairs[-2:]
            # A carrier gets one chance against a fault that resets the GPU, so all the nodes go first.
            yield from reversed(repairs) if self._fault.oracle.is_costly else repairs

    def _alone_and_together(self, rewrite: Rewrite) -> Iterator[Repair]:
        keys = list(self._counterparts)
        keys = [key for key in keys if bodies_of(self._counterparts[key]) or key in keys[-MOST_NODES:]]
        repairs = [repair for key in keys if (repair := self._if_proved(Repair((rewrite,), (key,))))]
        yield from repairs
        if len(repairs) > 1 and FUSION not in rewrite.helps_with:
            targets = tuple(repair.targets[0] for repair in repairs)
            yield Repair((rewrite,), targets, sum(repair.size for repair in repairs))

    def _pairs(self, singles: Sequence[Repair]) -> Iterator[Repair]:
        """What a rewrite makes may have a fault of its own, or the same one still."""
        seconds = [each for each in REWRITES if not each.is_last_resort and FUSION not in each.helps_with]
        pairs = []
        for first in singles:
            if len(first.targets) == 1 and first.rewrites[0] in seconds:
                made = self._whole.replacement(self._counterparts[first.targets[0]], first.rewrites) or []
                fitting = (each for each in seconds if each != first.rewrites[0] and any(map(each.is_for, made)))
                fitting = (each for each in fitting if not each.chains)
                pairs += [self._if_proved(Repair((first.rewrites[0], each), first.targets)) for each in fitting]
        yield from sorted(filter(None, pairs), key=self._promise)

    def _if_proved(self, repair: Repair) -> Repair | None:
        made = self._whole.replacement(self._counterparts[repair.targets[0]], repair.rewrites)
        return replace(repair, size=sum(not is_constant(node) for node in made)) if made else None

    def _is_unlikely(self, repair: Repair) -> bool:
        """What is beside the point for this blame: a barrier for a kernel, or a new version for the whole file."""
        blame = self._diagnosis.blame
        unlikely = {FUSION, VERSION} if blame == "kernel" else set() if blame == "version" else {VERSION}
        return any(unlikely.intersection(step.helps_with) for step in repair.steps)

    def _promise(self, repair: Repair) -> tuple[bool, int, int]:
        """First what suits the blame, then what suits the trigger, and among those the smallest."""
        blame, helps = self._diagnosis.blame, {each for step in repair.steps for each in step.helps_with}
        by_blame = FUSION if blame in _BLAMES_OF_FUSION else VERSION if blame == "version" else None
        return by_blame not in helps, -len(helps.intersection(self._diagnosis.aspects)), repair.size
