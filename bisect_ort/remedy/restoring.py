"""`--original --fix`: takes the regions that cost the most from the original, and keeps the rest of the conversion."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.examine.conversion.choice import RUINED, fewest_that_reach
from bisect_ort.examine.conversion.comparison import Comparison, Yardstick
from bisect_ort.examine.conversion.judging import described, expected_of, original_places
from bisect_ort.examine.conversion.pairing import Region
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.examine.numerics.overflow import HEADROOM
from bisect_ort.facts.covered import Coverage
from bisect_ort.facts.findings import Findings
from bisect_ort.facts.fix import Change, Fix, FixVerification, NoFix, Remedies, Restoration
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.remedy.exclusions import converter_argument
from bisect_ort.remedy.repair import AT_A_LIMIT, Repairer
from bisect_ort.remedy.shipping import measure_time, written
from bisect_ort.report.publish import Publisher
from bisect_ort.runtime.providers import CPU
from bisect_ort.settings.options import Options
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.runner import Observation
from bisect_ort.trials.trials import Trials
from bisect_ort.units import format_share

RESTORE = "restore_original", "Takes nodes and their weights from the original."
ABOUT_EQUAL = 1.05  # of two errors
ABOUT_AS_GOOD = 1.5  # optimizers round in their own way


class _NoFixError(Exception):
    def __init__(self, no_fix: NoFix) -> None:
        self.no_fix = no_fix


@dataclass(frozen=True)
class _Written:
    """A restored model as a file, and how it does with the user's own settings."""

    subject: Subject
    folder: Path
    changes: list[Change]
    seen: Observation


class Restorer:
    def __init__(self, trials: Trials, subject: Subject, options: Options, scratch: Path, publisher: Publisher) -> None:
        self._trials, self._subject, self._options, self._scratch = trials, subject, options, scratch
        self._publisher = publisher
        self._findings = Findings()

    def restore(self, findings: Findings, comparison: Comparison) -> tuple[Findings, Remedies]:
        """The findings with any further faults, and the fix or the reason why there is none."""
        self._trials.begin("fix")
        self._findings = findings
        try:
            with self._trials.within_budget():
                regions = self._chosen(comparison)
                fixed = self._written(comparison, regions)
                remedies = Remedies(fix=self._fix(comparison, regions, fixed), folders=(fixed.folder,))
        except BudgetSpentError:
            remedies = Remedies(no_fix=NoFix(AT_A_LIMIT))
        except _NoFixError as error:
            remedies = Remedies(no_fix=error.no_fix)
        return self._findings, remedies

    def _chosen(self, comparison: Comparison) -> list[Region]:
        """In running order."""
        first, groups = self._findings.faults[0], comparison.ranking.groups
        assert first.conversion
        if first.lead.is_stopped:
            raise BudgetSpentError
        regions: Collection[Region] | None
        if self._trials.rules.tolerance:
            regions = fewest_that_reach(groups, lambda some: comparison.yardstick.is_close(comparison.seen_with(some)))
        else:
            summary = described(self._subject, comparison, first.conversion, with_steps=True)
            self._findings = replace(self._findings, faults=(replace(first, conversion=summary),))
            regions = _worth_restoring(comparison)
        if not regions:
            left = format_share(comparison.error_with(comparison.suspects))
            raise _NoFixError(
                NoFix(f"No regions bring the model close enough. With all restored, it is off by {left}.")
            )
        return sorted(regions, key=lambda region: max(region.original_nodes))

    def _written(self, comparison: Comparison, regions: list[Region]) -> _Written:
        """The runtime's own optimizers may break the restored nodes as the converter did. That is repaired too."""
        case, yardstick, aim = (
            comparison.with_restored(regions),
            comparison.yardstick,
            comparison.error_with(regions),
        )
        places = (place for region in regions for place in original_places(self._subject, comparison, region))

        def run(subject: Subject, folder: Path, changes: list[Change]) -> _Written:
            seen = yardstick.observe(subject.untouched.with_runs(case.runs), subject.target, fresh=True)
            return _Written(subject, folder, changes, seen)

        fixed = run(
            *written(self._subject, case, self._scratch / "restored"), [Change(*RESTORE, list(dict.fromkeys(places)))]
        )
        if not self._holds(yardstick, fixed.seen, aim):
            repairer = Repairer(self._trials, fixed.subject, self._options, self._scratch, self._publisher)
            self._findings, remedies = repairer.go_on(self._findings, fixed.changes)
            if remedies.no_fix:
                raise _NoFixError(remedies.no_fix)
            assert remedies.fix and repairer.fixed
            fixed = run(repairer.fixed, remedies.folders[0], remedies.fix.changes)
        if not self._holds(yardstick, fixed.seen, aim):
            error = format_share(yardstick.error(fixed.seen))
            raise _NoFixError(NoFix(f"With your settings, the restored model is off by {error}.", [], fixed.changes))
        return fixed

    def _fix(self, comparison: Comparison, regions: list[Region], fixed: _Written) -> Fix:
        subject, runs = self._subject, comparison.yardstick.converted.runs
        assert subject.source
        placement = self._trials.placement(fixed.subject.untouched.with_runs(runs), subject.target)
        if placement.is_all_on_cpu:
            raise _NoFixError(NoFix("The restored model falls back to the CPU provider."))
        coverage, elsewhere = self._on_other_inputs(fixed.subject)
        if elsewhere == 1:
            reason = "The restored model is right on these inputs, and fails on nearby ones. Give more --inputs."
            raise _NoFixError(NoFix(reason, [], fixed.changes))
        worst = Threshold().worst(fixed.seen.differences)
        option, names = converter_argument(comparison, regions)
        restoration = Restoration(
            regions=len(regions),
            error=comparison.yardstick.error(fixed.seen),
            error_on_other_inputs=elsewhere,
            bytes_before=comparison.size_with(()),
            bytes_after=sum(file.stat().st_size for file in fixed.folder.iterdir()),
            converter_option=option,
            node_names=names,
        )
        return Fix(
            fixed.changes,
            FixVerification("original", coverage, False, worst, placement.nodes.get(CPU, [])),
            measure_time(self._trials, replace(subject, untouched=subject.source.case), fixed.subject, runs[-1]),
            restoration=restoration,
        )

    def _holds(self, yardstick: Yardstick, seen: Observation, aim: float) -> bool:
        is_as_good = not self._trials.rules.tolerance and yardstick.error(seen) <= min(ABOUT_AS_GOOD * aim, 0.99)
        return yardstick.is_close(seen) or is_as_good

    def _on_other_inputs(self, fixed: Subject) -> tuple[Coverage, float | None]:
        """What was tried, and the largest error on inputs that the choice was not made for."""
        source, inputs = self._subject.source, self._findings.faults[0].lead.inputs
        assert source and inputs
        explorer, errors = Explorer(self._trials, replace(self._subject, original=source.case)), []
        list(explorer.given(inputs))
        for others in explorer.nearby(inputs):
            whole = fixed.untouched.with_runs(others.runs)
            yardstick = Yardstick(self._trials, expected_of(self._trials, source.case.with_runs(others.runs)), whole)
            errors.append(yardstick.error(yardstick.observe(whole, fixed.target)))
        return explorer.coverage(), max(errors, default=None)


def _worth_restoring(comparison: Comparison) -> Collection[Region]:
    best = comparison.best_step
    if not best.regions or best.error > RUINED:
        return ()
    aim = max(best.error * ABOUT_EQUAL, comparison.good_enough)
    regions = fewest_that_reach(comparison.ranking.groups, lambda some: comparison.error_with(some) <= aim)
    return dict.fromkeys([*(regions or best.regions), *_close_to_overflow(comparison)])


def _close_to_overflow(comparison: Comparison) -> list[Region]:
    """In a model that overflows, the regions that would on other inputs."""
    shares = {}
    for region, reading in comparison.readings.items():
        dtype = (
            None
            if reading.original_dtype is None
            else comparison.pairing_of(region).dtype(region.value, reading.original_dtype)
        )
        if dtype is not None and is_float(dtype):
            shares[region] = reading.highest / float(float_limits(dtype).max)
    return (
        [region for region, share in shares.items() if share > 1 / HEADROOM]
        if max(shares.values(), default=0) > 1
        else []
    )
