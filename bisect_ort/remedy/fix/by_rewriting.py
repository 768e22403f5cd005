"""Proposes rewrites, mends and detours for one fault, each made at all its places in the whole model."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from onnx import NodeProto

from bisect_ort.facts.fix import Change
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.graph.opsets import opset_of
from bisect_ort.graph.walk import bodies_of
from bisect_ort.remedy.detour import DETOUR
from bisect_ort.remedy.editing import WIDEN_OVERFLOW, widened
from bisect_ort.remedy.fix.drafts import Draft, Failed, Proposal, Proposer, Stuck
from bisect_ort.remedy.fix.proving import Prover
from bisect_ort.remedy.places import PlaceNodes, Places
from bisect_ort.remedy.proof.comparison import NotProvedError
from bisect_ort.remedy.rank_detour import RANK_DETOUR
from bisect_ort.remedy.rank_limit import within_rank_limit
from bisect_ort.remedy.repair_search import Repair, RepairSearch, why_no_rewrite_helps
from bisect_ort.remedy.workpiece import Edited, Workpiece, key_of
from bisect_ort.rewrites.mends import lower_opset, raise_opset
from bisect_ort.rewrites.registry import MENDS
from bisect_ort.rewrites.site import Refusal
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Trial
from bisect_ort.units import listed

log = logging.getLogger(__name__)

# For one fault, since each takes sessions of the whole model. Detours and last resorts get a few more.
MOST_PROPOSALS, MOST_FURTHER_PROPOSALS = 6, 3
# These work by moving a node to the CPU provider.
OFF_THE_PROVIDER = (DETOUR, RANK_DETOUR, "in_float64", "cast_through_float64")
_FIRST_WITH_MOST_OPERATORS, _RAISED_TO = 11, 13
_FIRST_WITH_A_NEW_SHAPE, _LOWERED_TO = 23, 21
WIDEN = WIDEN_OVERFLOW, "Computes the float16 values that overflow, or come close, in float32."


class Rewriting(Proposer):
    """Proposes only what has made the fault's own small case pass, which `RepairSearch` finds out."""

    def __init__(
        self,
        harness: Harness,
        start: Draft,
        diagnosed: Diagnosed,
        number: int,
        among: Sequence[Diagnosed] = (),
        *,
        is_last_step: bool = False,
        stays: bool = False,
    ) -> None:
        """`number` is the fault's place `among` all that the search has met, which only the messages need.

        `is_last_step` proposes only what repairs the fault at once, and `stays` only what stays on the provider.
        """
        self._is_last_step, self._stays = is_last_step, stays
        self._harness, self._start, self._number, self._among = harness, start, number, among
        self._fault, self._cause = diagnosed.fault, diagnosed.cause
        self._whole = Workpiece(harness, start.case)
        self._repairs = RepairSearch(harness, diagnosed, self._whole, was_asked_for=True)
        self._places = Places(harness, diagnosed, self._whole)
        self._prover = Prover(harness, self._fault.subject, self._fault)
        self._latest: Proposal | None = None
        self._last_resorts: list[Proposal] = []  # those that have failed only for want of a detour in their new nodes
        self._stuck: Stuck | None = None
        if reason := why_no_rewrite_helps(diagnosed):
            self._stuck = start.given_up(reason)

    def proposals(self) -> Iterator[Proposal]:
        usual = itertools.islice(self._proposals(), MOST_PROPOSALS + MOST_FURTHER_PROPOSALS)
        proposals = enumerate(itertools.chain(usual, itertools.islice(self._last_resorts, 1)), start=1)
        self._harness.progress.begin("fix")
        while not self._stuck and (numbered := next(proposals, None)):
            count, self._latest = numbered
            yield self._latest
            self._repairs.keeps_to_last_resorts = count >= MOST_PROPOSALS
            self._harness.progress.begin("fix")

    def take_back(self, outcome: Failed | Stuck) -> None:
        """Stops if the change has worked and a further fault is what is left: no other change here would help that."""
        if isinstance(outcome, Stuck):
            self._stuck = outcome
        elif self._latest:
            self._repairs.failed_in_the_whole(self._latest.draft.changes[-1].rewrite, outcome.why)
            if outcome.may_end_in_a_detour:
                self._last_resorts.append(replace(self._latest, is_last_resort=True))

    def give_up(self) -> Stuck:
        if self._stuck:
            return self._stuck
        fault = self._fault
        what = f"{fault.failure.phrase} in {listed(list(dict.fromkeys(fault.best.operators))[:5]) or 'the model'}"
        if self._start.other_targets:  # each numbers its faults by itself
            what += self._start.where(fault)
        elif len(self._among) > 1:
            what = f"fault {self._number}, {what}"
            if self._number > 1 and fault.inputs != self._among[0].fault.inputs:
                what += f", with {fault.inputs.description}"
        why = "No rewrite can be proved to hold for those nodes."
        if self._repairs.attempts.has_tried:
            why = "No rewrite that was tried repairs it and is proved right."
        return self._start.given_up(f"This still fails: {what}. {why}", self._repairs.attempts.listed())

    def _proposals(self) -> Iterator[Proposal]:
        """Yields changes in the model's own opset and then in another, first those that stay on the provider.

        An old opset lacks what many rewrites are made of. In a new one a provider may lack Shape, which a detour needs.
        """
        later, opset = [], opset_of(self._start.case.model)
        raised = self._after(raise_opset.__name__, _RAISED_TO) if opset < _FIRST_WITH_MOST_OPERATORS else iter(())
        for proposals in (self._in_its_opset(), raised):
            for proposal in proposals:
                if proposal.draft.changes[-1].rewrite in OFF_THE_PROVIDER:
                    later.append(itertools.chain([proposal], proposals))
                    break
                yield proposal
        if self._stays:
            return
        yield from itertools.chain(*later)
        if opset >= _FIRST_WITH_A_NEW_SHAPE:
            yield from self._after(lower_opset.__name__, _LOWERED_TO)

    def _after(self, name: str, opset: int) -> Iterator[Proposal]:
        """Searches once more, after the mend of that name has taken the model to this opset."""
        fault, start = self._fault, self._start
        if self._cause.diagnosis.blame == "version":
            return
        mend = next(each for each in MENDS if each.name == name and f"opset {opset}" in each.description)
        try:
            edited = self._whole.mended([], mend)
            best, located = (
                Workpiece(self._harness, each).mended([], mend).case for each in (fault.best, fault.located)
            )
            change = self._proved(Change(mend.name, mend.description, []), edited)
        except (Refusal, NotProvedError) as error:
            log.info("The rewrites cannot be tried in opset %d: %s.", opset, error)
            return
        converted = replace(fault, best=best, located=best if fault.located is fault.best else located)
        draft = replace(start, case=edited.case, changes=(*start.changes, change))
        yield from Rewriting(self._harness, draft, Diagnosed(converted, self._cause), self._number)._in_its_opset()

    def _proved(self, change: Change, edited: Edited) -> Change:
        fault = self._fault
        target = fault.subject.target_name if self._start.other_target_of(fault) else None
        proved = self._prover.proved(change, self._whole, edited)
        return replace(proved, fault=self._number, target=target, edits=tuple(edited.edits))

    def _in_its_opset(self) -> Iterator[Proposal]:
        """Yields the changes that can be proved. Those that fail on the target at some size come after all others."""
        start, reserves = self._start, []
        if start.is_for_shapes and self._cause.needs_dynamic_shapes and len(start.changes) == 1:
            yield self._proposal(start, [self._places.known])  # the fixed shapes alone may be the cure
        for unproved, edited, places in self._changes():
            try:
                change = self._proved(unproved, edited)
            except NotProvedError as error:
                self._repairs.attempts.failed(unproved.rewrite, str(error))
                continue
            proposal = self._proposal(replace(start, case=edited.case, changes=(*start.changes, change)), places)
            on_target = change.proof.on_target if change.proof else None
            if on_target and any(each.may_be_avoidable for each in on_target.not_shown):
                log.info("%s is put last, since its nodes fail on the target at some size.", change.rewrite)
                reserves.append(proposal)
            else:
                yield proposal
        yield from reserves

    def _proposal(self, draft: Draft, places: Sequence[PlaceNodes]) -> Proposal:
        touched = frozenset(key_of(node) for place in places for node in place.values())
        return Proposal(draft, self._number, self._fault, touched)

    def _changes(self) -> Iterator[tuple[Change, Edited, list[PlaceNodes]]]:
        """Yields each change with the model that it makes, and the places of the fault that it is meant for."""
        whole, places = self._whole, self._places
        counterparts = whole.counterparts(self._fault.best, self._fault.located)
        # A fault that has come back was missed at some place by its slice, so now its pattern alone counts.
        has_come_back = any(change.fault == self._number and change.nodes for change in self._start.changes)
        if self._cause.overflow:
            edited = widened(whole, self._cause.overflow.at_risk)
            yield Change(*WIDEN, list(map(whole.origins.place_of, edited.nodes))), edited, [places.known]
        trial = Trial(self._fault.oracle.target, self._fault.oracle.seconds)
        for lowered in within_rank_limit(self._harness, trial, whole, counterparts.values()):
            yield *lowered, [places.known]
        for repair in self._repairs.repairs(with_first_steps=not self._is_last_step):
            found = [places.known]
            if repair.mend:
                edited = whole.mended(counterparts.values(), repair.mend)
            elif owners := [node for key in repair.targets if bodies_of(node := counterparts[key])]:
                edited = whole.rewritten(owners, repair.rewrites)  # no slice could stand for another such place
            else:
                found = places.find(partial(_guard_holds, whole, repair), by_pattern_only=has_come_back)
                if len(repair.targets) == 1:
                    found += places.also_cured(repair.targets[0], repair.rewrites, found)
                edited = whole.rewritten(_targets(whole, repair, found), repair.rewrites)
            nodes = list(map(whole.origins.place_of, edited.nodes))
            yield Change(repair.name, repair.description, nodes), edited, found


def _guard_holds(whole: Workpiece, repair: Repair, place: PlaceNodes) -> bool:
    return any(whole.can_rewrite(place[key], repair.rewrites) for key in repair.targets)


def _targets(whole: Workpiece, repair: Repair, places: list[PlaceNodes]) -> list[NodeProto]:
    """Returns the nodes to rewrite at these places, in the order of the model."""
    keys = {key_of(place[key]) for place in places for key in repair.targets}
    return [node for key, node in whole.nodes.items() if key in keys]
