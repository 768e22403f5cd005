"""Tries rewrites on a repro, the most promising first, and keeps those that pass and compute the same."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import place_of
from bisect_ort.graph.walk import bodies_of, is_constant
from bisect_ort.known.cures import rewrites_of, targets_of
from bisect_ort.remedy.attempts import Attempts
from bisect_ort.remedy.detour import CARRIER_OF, detours_for
from bisect_ort.remedy.detour_placement import are_on_the_cpu, placement_by_name, takes_carrier
from bisect_ort.remedy.proof.comparison import NotProvedError
from bisect_ort.remedy.proof.prove import prove
from bisect_ort.remedy.workpiece import Edited, Workpiece, key_of
from bisect_ort.rewrites.apply import Crash
from bisect_ort.rewrites.fusions import barrier_after
from bisect_ort.rewrites.registry import FUSION, MENDS, REWRITES, VERSION, Mend, Rewrite
from bisect_ort.rewrites.site import Refusal
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.providers import CPU
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict

log = logging.getLogger(__name__)

# Failed attempts of each sort: single rewrites, pairs, unlikely ones, detours and last resorts.
# Few if each failure harms the machine.
MOST_FAILURES = 30, 20, 10, 18, 4
MOST_COSTLY_FAILURES, MOST_COSTLY_FAILURES_IF_ASKED = (4, 0, 0, 1, 0), (8, 2, 1, 3, 1)
MOST_KNOWN_CURES, MOST_FIRST_STEPS = 2, 2
MOST_NODES = 24  # of the repro, counted from its end
MOST_DETOURED_ALONE = 4  # of a larger repro, only the last node is tried alone
_BLAMES_OF_FUSION = ("optimizer", "graph_compiler")
_RESULTS = {
    Verdict.SAME: "the repro fails the same way",
    Verdict.OTHER: "the repro fails in another way",
    Verdict.INVALID: "the repro cannot be run",
}
_FAILS_AS_LOCATED = "the repro passes, but not the nodes as the model has them"


@dataclass(frozen=True)
class Repair:
    """A mend, or rewrites for some of a repro's nodes, each of which works on what the one before has made."""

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
        """The operator that a detour passes values through, or None for any other repair."""
        return CARRIER_OF.get(self.steps[0].description)

    @property
    def kind(self) -> str:
        """The name that is ruled out for the rest of the run if this repair resets the GPU."""
        return self.carrier or self.steps[-1].name

    @property
    def mend(self) -> Mend | None:
        return next((step for step in self.steps if isinstance(step, Mend)), None)


def why_no_rewrite_helps(diagnosed: Diagnosed) -> str | None:
    """Returns why no model that computes the same can help, or None if one might."""
    return {
        "inputs": "The inputs cause the failure, and a model that computes the same would fail on them too.",
        "size": "The failure depends on the size of the model, and on no one node.",
        "reference": "The reference may be the one that is wrong, so it could not vouch for a fix.",
    }.get(diagnosed.cause.diagnosis.blame)


def has_known_cure(fault: Fault) -> bool:
    """Whether one node raises an error that a known rewrite has cured before, so that a diagnosis would add nothing.

    The reference must run the model, which rules out the blames for which no rewrite helps.
    """
    is_plain = fault.failure.kind == "error" and fault.best.node_count == 1 and fault.oracle.reference_reaches == "run"
    return is_plain and fault.known is not None and bool(fault.known.match.form.cures)


class _FailingCase:
    """A small case that fails, on which repairs are tried."""

    def __init__(self, harness: Harness, fault: Fault, case: Case) -> None:
        self._harness, self._oracle = harness, fault.oracle
        self._experiments = Experiments(harness, fault.oracle, case)
        # A slice is often fed what the whole model has as a constant, and there the guard has been proved already.
        self._pieces = [Workpiece(harness, case, is_as_fed=fed) for fed in (False, True)]

    def repaired(self, repair: Repair, keys: Sequence[str]) -> tuple[Workpiece, Edited] | None:
        """Returns the case before and after a repair of the nodes with these keys, or None if it does not apply."""
        for piece in self._pieces:
            nodes = [piece.nodes[key] for key in keys if key in piece.nodes]
            if repair.mend:
                with contextlib.suppress(Refusal):
                    return piece, piece.mended(nodes or piece.nodes.values(), repair.mend)
                return None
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
    """Tries on a fault's repro each repair whose guard holds in the whole model. `attempts` has what came of each."""

    def __init__(self, harness: Harness, diagnosed: Diagnosed, whole: Workpiece, *, was_asked_for: bool) -> None:
        fault, self._diagnosis = diagnosed.fault, diagnosed.cause.diagnosis
        self.attempts = Attempts()
        self.keeps_to_last_resorts = False  # the caller sets this once it has had enough of the usual repairs
        self._fault, self._whole, self._losses = fault, whole, harness.trials.losses
        self._must_spare = fault.oracle.is_costly and not was_asked_for
        self._tried: list[Repair] = []
        self._carriers_of_the_provider: set[str] = set()
        self._leads_elsewhere: set[str] = set()  # the names of the rewrites after which the repro fails in another way
        self._still_fails: set[str] = set()  # those, and the ones after which it fails in the same words
        self._begun_with: set[str] = set()  # the ones of those that have been yielded as first steps
        self._repro, self._located = (_FailingCase(harness, fault, case) for case in (fault.best, fault.located))
        self._counterparts = whole.counterparts(fault.best, fault.located)
        self._may_detour = harness.trials.can.log and fault.oracle.target.provider != CPU
        self._limits = MOST_FAILURES
        if fault.oracle.is_costly:
            self._limits = MOST_COSTLY_FAILURES_IF_ASKED if was_asked_for else MOST_COSTLY_FAILURES

    def repairs(self, *, with_first_steps: bool = False) -> Iterator[Repair]:
        """Yields each repair with which the repro passes and computes the same. Trials run only on demand.

        `with_first_steps` is for a caller that goes on with whatever fault a repair leaves.
        """
        yield from self._passing([(self._known_cures(), MOST_KNOWN_CURES)])
        singles = sorted(self._singles(), key=self._promise)
        last_resorts = [repair for repair in singles if any(step.is_last_resort for step in repair.steps)]
        usual = [repair for repair in singles if repair not in last_resorts and not self._is_unlikely(repair)]
        unlikely = [repair for repair in singles if repair not in last_resorts and self._is_unlikely(repair)]
        groups = (usual, self._pairs(usual), unlikely, self._detours(), last_resorts)
        *rewrites, detours, last = zip(groups, self._limits, strict=True)
        wanted = [
            (itertools.takewhile(lambda _: not self.keeps_to_last_resorts, each), most) for each, most in rewrites
        ]
        yield from self._passing(wanted)
        if with_first_steps and not (self._fault.oracle.is_costly or self.keeps_to_last_resorts):
            yield from itertools.islice(self._first_steps(usual), MOST_FIRST_STEPS)
        yield from self._passing([detours, last])

    def failed_in_the_whole(self, name: str, why: str) -> None:
        """Notes that a repair has been taken back. `why` completes "The whole model ..."."""
        how_far = "the repro fails in other operators, and" if name in self._begun_with else "the repro passes, but"
        self.attempts.failed(name, f"{how_far} the whole model {why}")

    def _first_steps(self, singles: Sequence[Repair]) -> Iterator[Repair]:
        """Yields the decompositions after which the repro still fails, but has none of the replaced operators.

        So their new nodes have a fault of their own, or several, which may take more than any pair of rewrites.
        """
        for repair in (each for each in singles if each.name in self._still_fails and not each.mend):
            replaced = {self._counterparts[key].op_type for key in repair.targets}
            repaired = self._repro.repaired(repair, repair.targets)
            if repaired is None or not replaced.isdisjoint(repaired[1].case.operators) or self._is_ruled_out(repair):
                continue
            if len(repair.targets) == len(self._counterparts) and self._repro.why_unproved(*repaired) is None:
                log.info("With %s, the repro has none of its operators left, and fails in others.", repair.name)
                self._begun_with.add(repair.name)
                yield repair

    def _passing(self, groups: Iterable[tuple[Iterable[Repair], int]]) -> Iterator[Repair]:
        """Tries the repairs of each group that have not been tried yet, until so many of them have failed."""
        for group, failures_left in groups:
            for repair in (each for each in group if failures_left and each not in self._tried):
                self._tried.append(repair)
                if self._must_spare and self._losses.are_used_up:
                    return
                if self._is_ruled_out(repair):
                    continue
                if (repaired := self._repro.repaired(repair, repair.targets)) is None:
                    self.attempts.skipped(repair.name, "nothing was run, since it does not apply to the repro")
                    continue
                with self._losses.blamed_on(repair.kind):
                    not_run = self._why_no_detour(repair, self._repro, repaired[1])
                    complaint = not_run or self._complaint(repair, *repaired)
                if complaint is None:
                    log.info("With %s, the repro passes and computes the same.", repair.name)
                    losses = self._losses.count
                    yield repair
                    if self._losses.count > losses:  # in the whole model, which has then refused it
                        self._losses.harmful.add(repair.kind)
                    continue
                if complaint == _RESULTS[Verdict.OTHER]:
                    self._leads_elsewhere.add(repair.name)
                if complaint in (_RESULTS[Verdict.SAME], _RESULTS[Verdict.OTHER], _FAILS_AS_LOCATED):
                    self._still_fails.add(repair.name)
                is_telling = repair.carrier is not None or complaint not in _RESULTS.values()
                self.attempts.failed(repair.name, complaint, is_telling=is_telling)
                is_free = not_run and repair.kind not in self._losses.harmful
                if not is_free and not (failures_left := failures_left - 1):
                    log.info("Too many attempts of this sort have failed, so the rest are passed over.")
                    break

    def _is_ruled_out(self, repair: Repair) -> bool:
        """Returns whether a repair like this has reset the GPU, or its carrier has proved useless."""
        kinds = {repair.kind, *(step.name for step in repair.steps)}
        if harmful := sorted(kinds & self._losses.harmful):
            self.attempts.failed(repair.name, f"nothing more was tried, since {harmful[0]} has reset the GPU")
        return bool(harmful) or repair.carrier in self._carriers_of_the_provider

    def _why_no_detour(self, repair: Repair, case: _FailingCase, edited: Edited) -> str | None:
        """Returns why a detour does not move its nodes. It runs nothing, since a carrier may have faults of its own."""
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
        """Returns what is wrong with a repair, or None if the repro then passes and computes the same.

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
            return _FAILS_AS_LOCATED
        return self._located.why_unproved(*located)

    def _known_cures(self) -> Iterator[Repair]:
        """Yields the repairs that have cured this fault before, if it is a known one and their guards hold here."""
        if (hint := self._fault.known) is None:
            return
        for cure in hint.match.form.cures:
            keys, steps = list(map(key_of, targets_of(cure, hint.match.nodes))), rewrites_of(cure)
            repairs = [self._if_guards_hold(key, *steps) for key in keys if steps and key in self._counterparts]
            if repairs and all(repairs):
                yield Repair(tuple(steps), tuple(keys), sum(each.size for each in repairs if each))

    def _singles(self) -> Iterator[Repair]:
        """Yields the mends and the single rewrites whose guards hold."""
        is_by_version = self._diagnosis.blame == "version"
        for mend in MENDS:
            if (VERSION in mend.helps_with) != is_by_version and self._fault.oracle.signature.stage != "create":
                continue
            if (is_by_version and VERSION in mend.helps_with) or set(mend.helps_with) & set(self._diagnosis.aspects):
                self.attempts.suits(mend.name)
            try:
                self._whole.mended(self._counterparts.values(), mend)
            except Refusal as refusal:
                self.attempts.refused(mend.name, "model", refusal)
            else:
                self.attempts.applies(mend.name)
                yield Repair((mend,), size=len(self._counterparts) + 2)
        for rewrite in () if is_by_version else REWRITES:
            if rewrite.operators and any(map(rewrite.is_for, self._counterparts.values())):
                self.attempts.suits(rewrite.name)
            yield from self._alone_and_together(rewrite)

    def _detours(self) -> Iterator[Repair]:
        detours = detours_for(self._fault.oracle.target.facts)
        for rewrite in detours if self._may_detour and self._diagnosis.blame != "version" else ():
            repairs = list(self._alone_and_together(rewrite))
            repairs = repairs if len(repairs) <= MOST_DETOURED_ALONE + 1 else repairs[-2:]
            # A carrier gets one chance against a fault that resets the GPU, so all the nodes go first.
            yield from reversed(repairs) if self._fault.oracle.is_costly else repairs

    def _alone_and_together(self, rewrite: Rewrite) -> Iterator[Repair]:
        """Yields a rewrite for each node whose guard holds, and then for all of those at once."""
        keys = list(self._counterparts)
        keys = [key for key in keys if bodies_of(self._counterparts[key]) or key in keys[-MOST_NODES:]]
        suited = (key for key in keys if rewrite.is_for(self._counterparts[key]))
        repairs = [repair for key in suited if (repair := self._if_guards_hold(key, rewrite))]
        yield from repairs
        if len(repairs) > 1 and FUSION not in rewrite.helps_with:
            targets = tuple(repair.targets[0] for repair in repairs)
            yield Repair((rewrite,), targets, sum(repair.size for repair in repairs))

    def _pairs(self, singles: Sequence[Repair]) -> Iterator[Repair]:
        """Yields pairs of rewrites, since what the first makes may have a fault of its own, or still the same one.

        An optimizer may also merge what the first has taken apart, so a barrier can be the second.
        """
        barriers = [each for each in REWRITES if each.name == barrier_after.__name__]
        usual = [each for each in REWRITES if not each.is_last_resort and FUSION not in each.helps_with]
        pairs = []
        for single in (each for each in singles if len(each.targets) == 1 and each.rewrites[0] in usual):
            (first,), (key,) = single.rewrites, single.targets
            made = self._whole.replacement(self._counterparts[key], [first])
            seconds = (each for each in usual if each != first and not each.chains and any(map(each.is_for, made)))
            may_be_merged = first.operators and single.size > 1 and self._diagnosis.blame in _BLAMES_OF_FUSION
            pairs += [
                self._if_guards_hold(key, first, each) for each in (*seconds, *(barriers if may_be_merged else ()))
            ]
        # A first step that has changed the failure has got past the fault, so its pairs are the likeliest.
        yield from sorted(
            filter(None, pairs), key=lambda pair: (pair.steps[0].name not in self._leads_elsewhere, self._promise(pair))
        )

    def _if_guards_hold(self, key: str, *rewrites: Rewrite) -> Repair | None:
        """Returns the repair of one node if its guards hold in the whole model, and else notes why they do not."""
        repair, node = Repair(rewrites, (key,)), self._counterparts[key]
        try:
            made = self._whole.replacement(node, rewrites)
        except Refusal as refusal:
            if len(rewrites) == 1 or isinstance(refusal, Crash):  # most pairs do not fit, which is no news
                self.attempts.refused(repair.name, node.op_type, refusal)
            return None
        self.attempts.applies(repair.name)
        return replace(repair, size=sum(not is_constant(each) for each in made))

    def _is_unlikely(self, repair: Repair) -> bool:
        """Returns whether a repair is beside the point for this blame, as a barrier is for a fault in a kernel."""
        blame = self._diagnosis.blame
        unlikely = {FUSION, VERSION} if blame == "kernel" else set() if blame == "version" else {VERSION}
        return any(unlikely.intersection(step.helps_with) for step in repair.steps)

    def _promise(self, repair: Repair) -> tuple[bool, int, int]:
        """Sorts first what helps with the blame, then what helps with the trigger, and then the smallest."""
        blame, helps = self._diagnosis.blame, {each for step in repair.steps for each in step.helps_with}
        by_blame = FUSION if blame in _BLAMES_OF_FUSION else VERSION if blame == "version" else None
        return by_blame not in helps, -len(helps.intersection(self._diagnosis.aspects)), repair.size
