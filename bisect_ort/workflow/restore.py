"""`--original --fix`: takes the regions that cost the most from the original, and keeps the rest of the conversion."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from bisect_ort.conversion.choice import RUINED, fewest_that_reach
from bisect_ort.conversion.comparison import Comparison, Yardstick
from bisect_ort.conversion.pairing import Region
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.operators import is_quantizing
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.numerics.overflow import HEADROOM
from bisect_ort.output.report import Change, Coverage, Fix, FixVerification, NoFix, Restoration
from bisect_ort.remedies.request import Remedies
from bisect_ort.runtime.providers import CPU
from bisect_ort.settings.options import Options
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.runner import Observation
from bisect_ort.trials.trials import Trials
from bisect_ort.units import format_share
from bisect_ort.workflow.conversion import described, expected_of, places_in
from bisect_ort.workflow.findings import Findings
from bisect_ort.workflow.fix_check import measure_time, written
from bisect_ort.workflow.input_sets import Explorer
from bisect_ort.workflow.publish import Publisher
from bisect_ort.workflow.repair import AT_A_LIMIT, Repairer
from bisect_ort.workflow.subject import Subject

RESTORE = "restore_original", "Takes nodes and their weights from the original."
ABOUT_AS_GOOD = 1.5  # optimizers round in their own way


class Restorer:
    def __init__(self, trials: Trials, subject: Subject, options: Options, scratch: Path, publisher: Publisher) -> None:
        self._trials, self._subject, self._options, self._scratch = trials, subject, options, scratch
        self._publisher = publisher

    def restore(self, findings: Findings, comparison: Comparison) -> tuple[Findings, Remedies]:
        self._trials.begin("fix")
        try:
            with self._trials.within_budget():
                return self._restore(findings, comparison)
        except BudgetSpentError:
            return findings, Remedies(no_fix=NoFix(AT_A_LIMIT))

    def _restore(self, findings: Findings, comparison: Comparison) -> tuple[Findings, Remedies]:
        subject, first = self._subject, findings.faults[0]
        assert first.conversion
        if first.lead.is_stopped:
            raise BudgetSpentError
        summary = described(subject, comparison, first.conversion, with_steps=not self._trials.rules.tolerance)
        findings = replace(findings, faults=(replace(first, conversion=summary),))
        if not (regions := self._chosen(comparison)):
            error = format_share(comparison.error_with(comparison.suspects))
            reason = (
                f"No choice of regions brings the model close enough. With all of them restored, it is off by {error}."
            )
            return findings, Remedies(no_fix=NoFix(reason))
        case, yardstick = comparison.mixer.with_restored(regions), comparison.yardstick
        places = list(dict.fromkeys(place for region in regions for place in places_in(subject, comparison, region)[1]))
        changes, aim = [Change(*RESTORE, places)], comparison.error_with(regions)
        fixed, folder = written(subject, case, self._scratch / "restored")
        if not self._holds(
            yardstick, seen := yardstick.observe(fixed.untouched.with_runs(case.runs), subject.target, fresh=True), aim
        ):
            # The runtime's own optimizers may break the restored nodes just as the converter did.
            repairer = Repairer(self._trials, fixed, self._options, self._scratch, self._publisher)
            findings, remedies = repairer.go_on(findings, changes)
            if not (remedies.fix and repairer.fixed):
                return findings, remedies
            fixed, folder, changes = repairer.fixed, remedies.folders[0], remedies.fix.changes
            seen = yardstick.observe(fixed.untouched.with_runs(case.runs), subject.target, fresh=True)
        whole = fixed.untouched.with_runs(case.runs)
        if not self._holds(yardstick, seen, aim):
            reason = f"With your settings, the restored model is off by {format_share(yardstick.error(seen))}."
            return findings, Remedies(no_fix=NoFix(reason, changes=changes))
        if not self._trials.uses_provider(whole, subject.target):
            return findings, Remedies(no_fix=NoFix("The restored model falls back to the CPU provider."))
        coverage, elsewhere = self._on_other_inputs(findings, fixed)
        if elsewhere is not None and elsewhere >= 1:
            return findings, Remedies(
                no_fix=NoFix(
                    "The restored model is right on these inputs, and fails on nearby ones. Give more --inputs.",
                    changes=changes,
                )
            )
        on_cpu = self._trials.placement(whole, subject.target).nodes.get(CPU, [])
        verification = FixVerification("original", coverage, False, Threshold().worst(seen.differences), on_cpu)
        nodes = comparison.pairing.converted.recorder.index.nodes
        is_quantized = any(is_quantizing(nodes[position]) for region in regions for position in region.nodes)
        is_narrowed = precision_of(yardstick.converted.model).name.endswith("float16")
        restoration = Restoration(
            regions=len(regions),
            error=yardstick.error(seen),
            error_on_other_inputs=elsewhere,
            bytes_before=comparison.size_with(()),
            bytes_after=sum(file.stat().st_size for file in folder.iterdir()),
            converter_option="nodes_to_exclude" if is_quantized else "node_block_list" if is_narrowed else None,
            node_names=[place.name for place in places if place.name],
        )
        assert subject.source
        source = replace(subject, untouched=subject.source.case)
        time = measure_time(self._trials, source, fixed, case.runs[-1])
        return findings, Remedies(fix=Fix(changes, verification, time, restoration=restoration), folders=(folder,))

    def _chosen(self, comparison: Comparison) -> Collection[Region] | None:
        yardstick, groups = comparison.yardstick, comparison.ranking.groups
        if self._trials.rules.tolerance:
            return fewest_that_reach(groups, lambda regions: yardstick.is_close(comparison.seen_with(regions)))
        best = comparison.best_step
        if not best.regions or best.error > RUINED:
            return None
        aim = max(best.error * 1.05, comparison.good_enough)
        regions = fewest_that_reach(groups, lambda regions: comparison.error_with(regions) <= aim) or best.regions
        return [*regions, *(each for each in _close_to_overflow(comparison) if each not in regions)]

    def _holds(self, yardstick: Yardstick, seen: Observation, aim: float) -> bool:
        is_as_good = not self._trials.rules.tolerance and yardstick.error(seen) <= min(ABOUT_AS_GOOD * aim, 0.99)
        return yardstick.is_close(seen) or is_as_good

    def _on_other_inputs(self, findings: Findings, fixed: Subject) -> tuple[Coverage, float | None]:
        """What was tried, and the largest error on inputs that the choice was not made for."""
        source, inputs = self._subject.source, findings.faults[0].lead.inputs
        assert source and inputs
        explorer, errors = Explorer(self._trials, replace(self._subject, original=source.case)), []
        list(explorer.given(inputs))
        for others in explorer.nearby(inputs):
            whole = fixed.untouched.with_runs(others.runs)
            yardstick = Yardstick(self._trials, expected_of(self._trials, source.case.with_runs(others.runs)), whole)
            errors.append(yardstick.error(yardstick.observe(whole, fixed.target)))
        return explorer.coverage(), max(errors, default=None)


def _close_to_overflow(comparison: Comparison) -> list[Region]:
    """In a model that overflows, the regions that would on other inputs."""
    shares = {}
    for region, reading in comparison.readings.items():
        dtype = (
            None if reading.original_dtype is None else comparison.pairing.dtype(region.value, reading.original_dtype)
        )
        if dtype is not None and is_float(dtype):
            shares[region] = reading.highest / float(float_limits(dtype).max)
    return (
        [region for region, share in shares.items() if share > 1 / HEADROOM]
        if max(shares.values(), default=0) > 1
        else []
    )
