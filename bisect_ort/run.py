"""The order of the work. Each step returns a value, and only this module keeps those and tells the publisher."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from bisect_ort.diagnose.diagnose import diagnose_for_a_fix
from bisect_ort.diagnose.placement.survey import survey_despite
from bisect_ort.errors import NothingTakenError, UnconfirmedError
from bisect_ort.examine import threads
from bisect_ort.examine.examine import Examined, examine, examine_rest
from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.final_checks import check_despite_faults
from bisect_ort.facts import limits
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.endings import Inconclusive, Passes
from bisect_ort.facts.fault import Fallback, Fault, FirstFailure, NodeFault, Race, Watcher
from bisect_ort.facts.findings import Finding, Findings
from bisect_ort.facts.fix import WorkaroundSearch
from bisect_ort.facts.repro import Cause, Diagnosed, Repro
from bisect_ort.facts.stored_fault import StoredFault
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.further_faults import cut_out
from bisect_ort.kinds import steps_for
from bisect_ort.kinds.fallback import fallbacks_in, hidden_fallbacks, with_causes
from bisect_ort.reduction.keeping_a_trigger import with_a_trigger
from bisect_ort.reduction.minimize import narrow
from bisect_ort.remedy.fix.by_moving import with_placements
from bisect_ort.remedy.fix.drafts import FurtherFault, OtherTarget, Stuck, Verified
from bisect_ort.remedy.fix.search import FixSearch
from bisect_ort.remedy.fix.shipping import written_in_part
from bisect_ort.remedy.fix.start import find_fix, move_nodes
from bisect_ort.remedy.full_precision import lowered_precision_as_cause, raise_precision
from bisect_ort.remedy.pinning import pin_nodes
from bisect_ort.remedy.repair_search import has_known_cure
from bisect_ort.remedy.split import split_model
from bisect_ort.remedy.suggestion import suggest_fix
from bisect_ort.remedy.workaround import change_settings
from bisect_ort.report.publish import Publisher
from bisect_ort.report.workspace import Workspace
from bisect_ort.result import Result
from bisect_ort.runtime.providers import CPU
from bisect_ort.settings.options import Options
from bisect_ort.stored_faults import FROM_THE_BASELINE, place_to_store, recognised, stored_cause
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.harness import Harness

log = logging.getLogger(__name__)

SHARE_BEFORE_A_FIX = 1 / 3  # of what is left of the limits once a fault is located
_FAILED_ONCE = "The rest of the model failed once, and not again, so there may be further faults."
_NOT_TIMED = Unfinished(
    "timing", "This runtime cannot time the nodes that are on the CPU provider.", blocks_a_pass=False
)


def run(
    harness: Harness,
    subject: Subject,
    expected: Expectation,
    options: Options,
    workspace: Workspace,
    other_targets: Sequence[OtherTarget] = (),
) -> Result:
    """Examines one model, and writes all that the options ask for. A fixed model must pass on `other_targets` too."""
    return _Run(harness, subject, expected, options, workspace, other_targets).in_order()


class _Run:
    """One run. The first four methods are the order; the others each call one step, and keep what it returns."""

    def __init__(
        self,
        harness: Harness,
        subject: Subject,
        expected: Expectation,
        options: Options,
        workspace: Workspace,
        other_targets: Sequence[OtherTarget],
    ) -> None:
        self._other_targets = other_targets
        self._harness, self._subject, self._expected, self._options = harness, subject, expected, options
        self._found = Findings(subject)
        self._publisher = Publisher(harness, self._found, options, workspace)
        self._watcher = Watcher(self._keep_first_failure, self._keep_best)
        self._stored_faults = msgspec.convert(options.stored_faults, list[StoredFault])
        self._met_by_the_fix: list[FurtherFault] = []  # those that have no repro yet
        self._fixed: Subject | None = None  # the verified model
        self._has_tried_threads = subject.threads == 1

    # The order

    def in_order(self) -> Result:
        """Does all the work. A limit can end it at any trial, and the reports then say what is left."""
        with self._publisher.saving_on_error():
            is_within_limits = self._find_faults()
            if is_within_limits:
                self._find_remedies()
            self._list_what_is_left()
            if self._found.faults and self._options.split:
                self._split(is_within_limits=is_within_limits)
        return self._publisher.write_result()

    def _find_faults(self) -> bool:
        """Gives the first fault, or every fault, its repro and cause. Returns False if a limit has ended that."""
        options = self._options
        try:
            with self._tolerating_a_further_fault_that_vanishes():
                examined = self._examine()
                if isinstance(first := examined.outcome, Fault):
                    first = self._locate(first)
                    if options.wants_fix and isinstance(first, NodeFault):
                        self._fix_early(first)
                    diagnosed = self._make_repro(first)
                    if options.wants_every_place:
                        self._find_further_faults(diagnosed)
                if options.wants_every_place or not self._found.faults:
                    self._find_fallbacks(examined)
                self._check_despite_faults(examined.first_inputs)
            if isinstance(self._found.ending, Passes) and examined.all_inputs:
                self._find_race(self._subject, examined.all_inputs)
        except BudgetSpentError:
            self._stop_finding_faults()
            return False
        return True

    def _make_repro(self, fault: Fault) -> Diagnosed:
        """Minimizes, confirms and diagnoses a located fault, unless only its place is of interest."""
        found, steps = self._found, steps_for(self._harness, fault)
        if not found.number_of(fault):
            fault = steps.minimize(fault, self._keep_best)
        # Minimizing can show that it repeats an earlier fault. And without --all, only --split asks for further ones.
        is_wanted = self._options.wants_every_fault or isinstance(fault, Race) or not found.faults
        if found.number_of(fault) or not is_wanted:
            return self._keep_place(fault)
        self._keep_fault(*steps.confirm(fault, self._keep_best))
        self._diagnose_latest()
        return found.faults[-1].diagnosed

    def _find_remedies(self) -> None:
        """Looks for a fix if there is none yet, and for the other ways to ship the model."""
        found, options = self._found, self._options
        with contextlib.suppress(BudgetSpentError):
            if not found.faults:
                self._explain_drift()
                return
            with self._left_at_a_limit(limits.WORKAROUND_NOT_BEGUN if options.diagnose else None):
                if options.wants_fix and not (found.remedies.fix or found.remedies.no_fix):
                    self._fix([each.diagnosed for each in found.faults])
                self._make_repros_after_the_fix()
            if self._fixed and not self._has_tried_threads:
                self._find_race(self._fixed, found.faults[0].fault.inputs)
            self._find_workaround()
            self._suggest_fix()
            self._pin_nodes()
            if options.diagnose:
                self._survey_placement(found.faults[0].fault.inputs)

    # Faults

    def _examine(self) -> Examined:
        examined = examine(self._harness, self._subject, self._expected, self._watcher)
        self._found.left_undone += examined.unfinished
        if isinstance(examined.outcome, Passes | Inconclusive):
            self._found.ending = examined.outcome
        return examined

    def _keep_fault(self, fault: Fault, repro: Repro | None) -> None:
        found, cause = self._found, steps_for(self._harness, fault).evident_cause(fault, repro)
        found.faults.append(self._finding_of(fault, repro, cause))
        found.culprits, found.under_way = found.culprits | fault.culprits, None
        self._publisher.write_repro()

    def _finding_of(self, fault: Fault, repro: Repro | None, cause: Cause | None) -> Finding:
        place = place_to_store(self._harness, fault) if repro and self._options.has_baseline else None
        return Finding(fault, fault.places_in(self._subject), repro, cause, place)

    def _diagnose_latest(self) -> None:
        """Adds the cause to the fault that was kept last. Its repro is on the disk by then."""
        found, latest = self._found, self._found.faults[-1]
        steps = steps_for(self._harness, latest.fault)
        if not (self._options.diagnose and steps.needs_diagnosis):
            return
        if latest.repro and (stored := stored_cause(latest.fault, latest.repro)):
            noted = replace(latest.fault, notes=(*latest.fault.notes, FROM_THE_BASELINE))
            found.faults[-1] = replace(latest, fault=noted, cause=stored)
        elif latest.fault.search.is_stopped:
            found.left_undone.append(limits.DIAGNOSIS)
        elif latest.repro:
            with self._left_at_a_limit(limits.DIAGNOSIS):
                for cause in steps.diagnose(latest.fault, latest.repro):
                    found.faults[-1] = replace(latest, cause=cause)
            self._prefer_a_repro_with_a_trigger()

    def _prefer_a_repro_with_a_trigger(self) -> None:
        """Replaces the latest repro if it has no trigger, and a slightly larger one has. A limit leaves it as it is."""
        latest = self._found.faults[-1]
        if not (isinstance(latest.fault, NodeFault) and latest.repro and latest.cause):
            return
        steps = steps_for(self._harness, latest.fault)
        with contextlib.suppress(BudgetSpentError, UnconfirmedError):
            for other in with_a_trigger(self._harness, latest.fault, latest.repro, latest.cause):
                fault, repro = steps.confirm(other)
                if repro and (cause := list(steps.diagnose(fault, repro))[-1]).diagnosis.trigger:
                    self._found.faults[-1] = self._finding_of(fault, repro, cause)
                    self._publisher.write_repro()
                    return

    def _keep_place(self, fault: Fault) -> Diagnosed:
        """Keeps only where a fault is: it repeats an earlier one, whose cause it shares, or only `--split` needs it."""
        found = self._found
        number = found.number_of(fault)
        log.info("It gets no repro, since %s.", f"it repeats fault {number}" if number else "only --split needs it")
        found.add_places(fault)
        found.under_way = None
        self._publisher.discard_best_so_far()
        return Finding(fault, (), cause=found.faults[number - 1].cause if number else None).diagnosed

    def _find_further_faults(self, latest: Diagnosed) -> None:
        """`--all`: takes each fault out of the model, and examines what is left, until that has no fault."""
        harness, found = self._harness, self._found
        while True:
            for other in steps_for(harness, latest.fault).found_with(latest.fault):
                self._locate_and_make_repro(other)
            rest = cut_out(harness, self._subject, latest)
            found.add_places(latest.fault, rest.other_places)
            found.culprits |= rest.other_culprits
            found.left_undone += rest.unfinished
            if rest.case is None:
                return
            inputs, has_more = latest.fault.inputs, len(found.faults) < len(self._stored_faults)
            examined = examine_rest(harness, rest.subject, rest.case, inputs, self._watcher, is_known_to_fail=has_more)
            found.left_undone += examined.unfinished
            if not isinstance(examined.outcome, Fault):
                return
            latest = self._locate_and_make_repro(examined.outcome)

    def _locate_and_make_repro(self, fault: Fault) -> Diagnosed:
        return self._make_repro(self._locate(fault))

    def _locate(self, fault: Fault) -> Fault:
        known = recognised(self._harness, fault, self._stored_faults)
        return known or steps_for(self._harness, fault).locate(fault, self._keep_best)

    def _find_fallbacks(self, examined: Examined) -> None:
        """Finds the nodes that are left to the CPU provider. With `--no-cpu-fallback`, each cause is a fault."""
        found, are_faults = self._found, self._options.no_cpu_fallback and self._subject.target.provider != CPU
        self._survey_placement(examined.first_inputs)
        has_faults = are_faults and found.placement and found.placement.left_to_cpu
        if isinstance(examined.outcome, NothingTakenError) and not has_faults:
            raise with_causes(examined.outcome, self._subject, found.placement)
        if are_faults and found.placement:
            for fault in fallbacks_in(self._harness, self._subject, examined.first_inputs, found.placement):
                self._keep_first_failure(FirstFailure(fault.failure))
                self._locate_and_make_repro(fault)
                if not self._options.wants_every_place:
                    break
        elif are_faults and found.faults:
            found.left_undone.append(hidden_fallbacks(self._subject))

    def _find_race(self, subject: Subject, inputs: InputSet) -> None:
        """`--threads`: runs a model that passes alone, the user's or the fixed one, from several threads."""
        found, fix = self._found, self._found.remedies.fix
        if self._has_tried_threads:
            return
        outcome = threads.examine_threads(self._harness, subject, inputs)
        if isinstance(outcome, Unfinished):
            found.left_undone.append(outcome)
        elif outcome:
            self._keep_first_failure(FirstFailure(outcome.failure))
            try:
                self._locate_and_make_repro(outcome)
            except UnconfirmedError:
                found.under_way = None
                found.left_undone.append(threads.failed_once(outcome))
        elif fix and not subject.is_users_own:
            covered = replace(fix.verification.coverage, threads=subject.threads)
            self._keep_remedy(fix=replace(fix, verification=replace(fix.verification, coverage=covered)))
        elif isinstance(passes := found.ending, Passes) and passes.coverage:
            found.ending = replace(passes, coverage=replace(passes.coverage, threads=subject.threads))
        self._has_tried_threads = True

    def _survey_placement(self, inputs: InputSet) -> None:
        found, faults = self._found, [each.fault for each in self._found.faults]
        found.placement = found.placement or survey_despite(self._harness, self._subject, inputs, faults)
        if found.placement and found.placement.left_to_cpu and not self._harness.trials.can.profile:
            found.left_undone.append(_NOT_TIMED)

    def _check_despite_faults(self, inputs: InputSet) -> None:
        """Makes the checks that come at the end of an examination, if a fault has ended it before them."""
        found, faults = self._found, [each.fault for each in self._found.faults]
        if faults and not (found.ending or self._expected.original):
            found.left_undone += check_despite_faults(
                self._harness, self._subject, inputs, faults, wants_every_fault=self._options.wants_every_fault
            )

    @contextlib.contextmanager
    def _tolerating_a_further_fault_that_vanishes(self) -> Iterator[None]:
        """Ends only the search for faults if one after the first cannot be made to show again."""
        try:
            yield
        except UnconfirmedError:
            if not self._found.faults:
                raise
            self._found.under_way = None
            self._found.left_undone.append(Unfinished("further_faults", _FAILED_ONCE))

    def _keep_first_failure(self, first: FirstFailure | None) -> None:
        self._found.first_failure = first
        if first:
            self._publisher.announce(first.failure)

    def _keep_best(self, fault: Fault) -> None:
        self._found.under_way = fault
        self._publisher.save_best_so_far(fault)

    # The fix

    def _fix_early(self, fault: Fault) -> None:
        """Repairs the model as soon as the nodes are known, since the user is waiting for that and not for the repro.

        A known cure needs no diagnosis. If there is no fix, the search is made again with the full one, unless each
        failure is costly.
        """
        harness = self._harness
        try:
            with harness.budget.within_share(SHARE_BEFORE_A_FIX):
                fault = narrow(harness, fault, self._keep_best)
                is_cure_known = has_known_cure(fault) and not self._options.fix_for_shapes
                diagnosed = Finding(fault, ()).diagnosed if is_cure_known else diagnose_for_a_fix(harness, fault)
        except BudgetSpentError:
            diagnosed = Finding(self._found.under_way or fault, ()).diagnosed
        self._fix([diagnosed], is_last_try=diagnosed.fault.oracle.is_costly)

    def _fix(self, known: Sequence[Diagnosed], *, is_last_try: bool = True) -> None:
        """Searches for a fix. With `--no-cpu-fallback`, one with fewer nodes on the CPU provider then replaces it."""
        harness, options, first = self._harness, self._options, known[0].fault
        search = FixSearch(harness, self._subject, known)
        try:
            outcome = find_fix(harness, search, self._other_targets, may_fix_shapes=options.fix_for_shapes)
            if isinstance(outcome, Verified) or is_last_try:
                self._keep_fix(outcome, first)
            if isinstance(outcome, Verified) and options.no_cpu_fallback and not isinstance(first, Fallback):
                with self._left_at_a_limit(limits.MOVES):
                    if isinstance(moved := move_nodes(harness, search, outcome.draft), Verified):
                        self._keep_fix(moved, first)
        except BudgetSpentError:
            met = enumerate(search.faults[len(known) :], start=len(known) + 1)
            own = self._subject.target_name
            self._met_by_the_fix = [
                FurtherFault(at, each.fault) for at, each in met if each.fault.subject.target_name == own
            ]
            raise

    def _keep_fix(self, outcome: Verified | Stuck, first: Fault) -> None:
        """Keeps the fix or the reason why there is none, and publishes a fixed model at once."""
        found = self._found
        self._met_by_the_fix = list(outcome.draft.further_faults)
        self._keep_remedy(conversion=outcome.draft.conversion)
        if isinstance(outcome, Stuck):
            folder = written_in_part(self._subject, outcome)
            self._keep_remedy(no_fix=replace(outcome.no_fix, is_partly_fixed=folder is not None))
            if folder:
                self._publisher.move_in(folder)
            return
        if self._options.no_cpu_fallback:
            outcome = with_placements(self._harness, outcome, first, found.placement)
        self._keep_remedy(fix=outcome.fix)
        self._fixed = self._subject.with_case(outcome.draft.case)
        self._publisher.move_in(outcome.folder)

    def _make_repros_after_the_fix(self) -> None:
        """Gives a repro to each fault that a repair uncovered. Some prove to be other places of an earlier one."""
        found, numbers = self._found, dict[int, int]()
        while self._met_by_the_fix:
            further, repro = self._met_by_the_fix[0], None
            fault, steps = further.fault, steps_for(self._harness, further.fault)
            if not found.number_of(fault):
                fault = steps.minimize(fault)
            if found.number_of(fault):
                found.add_places(fault)
            else:
                fault, repro = steps.confirm(fault)
            del self._met_by_the_fix[0]
            if repro:
                self._keep_fault(fault, repro)
                self._diagnose_latest()
            # One without a repro is not reported, so its changes are listed under the first fault.
            numbers.setdefault(further.number, found.number_of(fault) or 1)
        found.remedies = found.remedies.with_fault_numbers(numbers)

    # The other remedies

    def _find_workaround(self) -> None:
        with self._left_at_a_limit(limits.WORKAROUND):
            suggests_all = not (self._options.wants_every_fault or self._found.faults[1:])
            # A fixed model needs no workaround but that of its race.
            races = [each.diagnosed for each in self._found.faults if isinstance(each.fault, Race) and each.repro]
            faults = races if races and self._fixed else self._found.own_faults
            self._keep_workaround(change_settings(self._harness, faults, suggests_all=suggests_all))

    def _suggest_fix(self) -> None:
        found, options = self._found, self._options
        if not (found.remedies.fix or options.fix_for_shapes or options.is_fixed_elsewhere):
            with self._left_at_a_limit(limits.SUGGESTION):
                suggested = suggest_fix(self._harness, found.faults[0].diagnosed, has_tried_fix=options.fix)
            self._keep_remedy(suggested_fix=suggested)

    def _pin_nodes(self) -> None:
        if not self._found.remedies.workaround:
            with self._left_at_a_limit(limits.WORKAROUND):
                self._keep_workaround(pin_nodes(self._harness, self._subject, self._found.own_faults))

    def _explain_drift(self) -> None:
        """Names the provider's lower precision as the cause of a passing model's drift, and tries to raise it."""
        passes = self._found.ending
        if not (self._options.diagnose and isinstance(passes, Passes) and passes.mismatch):
            return
        if diagnosis := lowered_precision_as_cause(self._subject, passes):
            self._found.ending = replace(passes, diagnosis=diagnosis)
            with self._left_at_a_limit(limits.WORKAROUND):
                self._keep_workaround(raise_precision(self._harness, self._subject, passes.mismatch))

    def _split(self, *, is_within_limits: bool) -> None:
        """Makes stages for the faults that are known. This is finished even past a limit."""
        harness, found = self._harness, self._found
        harness.progress.begin("split")
        with harness.budget.suspended():
            first = found.faults[0].fault
            split, folder = split_model(
                harness, self._subject, first, found.culprits, is_search_complete=is_within_limits
            )
        self._keep_remedy(split=split)
        if folder:
            self._publisher.move_in(folder)

    def _keep_workaround(self, search: WorkaroundSearch) -> None:
        experiments = (*self._found.remedies.experiments, *search.experiments)
        self._keep_remedy(workaround=search.workaround, experiments=experiments)
        if not self._found.remedies.fix:  # with a fixed model, a setting that fell short is of no concern
            self._found.notes += search.notes

    def _keep_remedy(self, **fields: Any) -> None:
        self._found.remedies = replace(self._found.remedies, **fields)

    # Limits

    @contextlib.contextmanager
    def _left_at_a_limit(self, work: Unfinished | None) -> Iterator[None]:
        """Lists `work` as unfinished if a limit ends the block."""
        try:
            yield
        except BudgetSpentError:
            self._found.left_undone += filter(None, [work])
            raise

    def _stop_finding_faults(self) -> None:
        """Confirms the fault that was under way as it is, and says what the search has not got to."""
        found, options = self._found, self._options
        if found.under_way:  # a stopped fault is not minimized or diagnosed, and confirming runs past any limit
            self._make_repro(found.under_way.stopped())
        if found.faults:
            found.left_undone += [limits.FURTHER_FAULTS] if options.wants_every_place else []
        elif found.ending and not found.placement:
            found.left_undone.append(limits.placement(blocks_a_pass=options.no_cpu_fallback))
        elif not found.ending:
            found.ending = limits.examination(found.first_failure)

    def _list_what_is_left(self) -> None:
        """Lists the work of `--fix` and `--threads` that has not come to an end."""
        found = self._found
        if not self._has_tried_threads:
            found.left_undone.append(threads.AT_A_LIMIT if self._harness.budget.is_spent else threads.AFTER_A_FAULT)
        if self._met_by_the_fix:
            found.left_undone.append(limits.repros(len(self._met_by_the_fix)))
        if found.faults and self._options.wants_fix and not (found.remedies.fix or found.remedies.no_fix):
            self._keep_remedy(no_fix=limits.NO_FIX)
            found.left_undone.append(limits.FIX)
