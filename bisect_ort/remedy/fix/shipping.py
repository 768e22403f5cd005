"""Writes a repaired model as the file to ship, and measures what is said of one that has been verified."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisect_ort.disk import new_folder
from bisect_ort.examine.sameness import answers_if_any
from bisect_ort.facts.fix import CheckOnTarget, Fix, FixVerification, RunTime
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import on_target
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.interfaces import interface_changes
from bisect_ort.graph.types import shape_of
from bisect_ort.graph.weights import save_to_ship
from bisect_ort.remedy.detour import DETOUR
from bisect_ort.remedy.detour_placement import measure_detour
from bisect_ort.remedy.fix.drafts import Draft, Failed, OtherTarget, Stuck
from bisect_ort.remedy.verify import Candidate, Verification
from bisect_ort.render.text import printable
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Trial
from bisect_ort.trials.shown import Shown

TIMED_RUNS = 3
SLOW_FIRST_RUN_SECONDS = 5  # a first run may include compiling, so only such a long one stands for the others
_STILL_OPEN = (
    "It gives the reference's choice of a result that ONNX leaves open. Another device or release may choose "
    "otherwise, so mend the model too, as the cause says."
)


def written(subject: Subject, case: Case, name: str = "fixed") -> tuple[Subject, Path]:
    """Writes the case. Returns a subject that runs the file as the user's own is run, and its new folder."""
    folder = new_folder(subject.scratch) / name
    folder.mkdir()
    path = folder / "model.onnx"
    save_to_ship(case.model, case.folder, path, subject.name, has_external_data=subject.has_external_data)
    return subject.with_case(case, None if subject.command else path), folder


def written_in_part(subject: Subject, stuck: Stuck) -> Path | None:
    """Writes the model with the repairs so far, and beside it what still fails. Returns None if there are none."""
    draft = stuck.draft
    if not draft.changes[draft.is_for_shapes :]:  # fixing the shapes is no repair by itself
        return None
    folder = written(subject, draft.case, "partly-fixed")[1]
    rewrites = ", ".join(dict.fromkeys(change.rewrite for change in draft.changes))
    lines = [f"model.onnx is not fixed. {stuck.no_fix.reason}", f"It has these changes: {rewrites}."]
    (folder / "still-fails.txt").write_text("".join(f"{printable(line)}\n" for line in lines), "utf-8")
    return folder


def described_fix(
    harness: Harness,
    users: Subject,
    fixed: Subject,
    draft: Draft,
    on_each_goal: Sequence[Verification],
    faults: Sequence[Diagnosed],
) -> Fix | Failed:
    """Measures what the report says of a verified model. It is refused if that shows a detour not to be one."""
    candidate = Candidate(replace(fixed, target=draft.goals[0].target), draft.goals[0].expected)
    verified, own_changes = on_each_goal[0], [change for change in draft.changes if change.target is None]
    detoured = [place for change in own_changes if change.rewrite == DETOUR for place in change.nodes]
    with harness.budget.suspended():  # a verified model is not given up for the sake of its description
        detour = measure_detour(harness, users, candidate.subject, detoured) if detoured else None
        if detoured and not detour:
            return Failed("passes with those nodes still on the provider, which is no detour")
        checked = _as_checked(harness, candidate, verified)
        time = _measure_time(harness, candidate, verified, draft.case.runs[-1])
        everywhere = [OtherTarget(harness, users), *draft.other_targets] if draft.other_targets else []
        targets = [_on_a_target(each, fixed, check) for each, check in zip(everywhere, on_each_goal, strict=False)]
    for other, check in zip(draft.other_targets, on_each_goal[1:], strict=False):
        gaps = on_target(other.subject.target_name, check.passes.unfinished)
        checked = replace(checked, unfinished=[*checked.unfinished, *gaps])
    if any(each.fault.open_result and each.cause.diagnosis.blame == "model" for each in faults):
        checked = replace(checked, notes=[*checked.notes, _STILL_OPEN])
    pairs = zip(users.case.model.graph.input, draft.case.model.graph.input, strict=False)
    shapes = {new.name: shape_of(new.type) or [] for old, new in pairs if old.type != new.type}
    return Fix(
        draft.merged_changes(),
        checked,
        time,
        only_for_shapes=shapes if draft.is_for_shapes else None,
        detour=detour,
        interface_changes=interface_changes(users.case.model, draft.case.model),
        targets=targets,
        edits=draft.edits,
    )


def _on_a_target(where: OtherTarget, fixed: Subject, verified: Verification) -> CheckOnTarget:
    def copies_in(subject: Subject) -> int | None:
        with where.harness.budget.suspended():
            logged = where.harness.placement.logged(subject.untouched, where.subject.target)
        return logged.copies if logged.node_counts else None

    name = where.subject.target_name or ""
    return CheckOnTarget(name, verified.passes.agreement, copies_in(fixed), copies_in(where.subject))


def _as_checked(harness: Harness, candidate: Candidate, verified: Verification) -> FixVerification:
    """Returns what the verification has covered, with the largest difference and the nodes on the CPU provider."""
    fixed, expected, passes, first = candidate.subject, candidate.expected, verified.passes, verified.on_each_set[0]
    assert expected.cured
    assert passes.coverage
    case, difference = fixed.untouched.with_runs(expected.cured.inputs.runs), first.from_original
    if expected.same_as and passes.agreement not in ("random", "original") and harness.trials.can_compare:
        want = answers_if_any(harness, case if first.sameness == "no answer" else expected.same_as.with_runs(case.runs))
        got = _outputs_of(harness, case, fixed.target, verified.session) if want else None
        difference = Threshold().worst(harness.comparer.differences(case, got, want)) if got and want else None
    is_equal = not expected.original and all(each.sameness in ("same", "no answer") for each in verified.on_each_set)
    on_cpu = harness.placement.of_nodes(case, fixed.target).logged.nodes.get(CPU, [])
    notes, unfinished = list(passes.notes), list(passes.unfinished)
    return FixVerification(passes.agreement, passes.coverage, is_equal, difference, on_cpu, notes, unfinished)


def _outputs_of(harness: Harness, case: Case, target: Target, session: Shown | None) -> Sequence[Feeds] | None:
    """Returns the target's outputs on the first set of inputs, from the verification if it still has them."""
    known = session.outputs[: len(case.runs)] if session else ()
    return known or harness.trials.record(case, target, harness.rules.full_seconds)


def _seconds_in(session: Shown | None, feeds: Feeds) -> float | None:
    """Returns the time of a run in the verification, unless another session is quick and would tell it better."""
    times = session.seconds_of(feeds) if session and not session.is_quick else []
    return min(times) if times[1:] or sum(times) > SLOW_FIRST_RUN_SECONDS else None


def _measure_time(harness: Harness, candidate: Candidate, verified: Verification, feeds: Feeds) -> RunTime:
    """Times the fix, and the user's other way to ship: the CPU provider, optimized unless that is what fails."""
    fixed, original = candidate.subject, candidate.expected.original
    before = original.case if original else candidate.expected.same_as
    if not (harness.trials.can.outputs and harness.trials.can.settings) or before is None:
        return RunTime()

    unoptimized = fixed.target.as_reference()
    seconds = _seconds_in(verified.session, feeds) or fastest_run(harness, fixed.untouched, fixed.target, feeds)
    may_optimize = fixed.target.provider != CPU or original is not None
    optimized = replace(unoptimized, optimization_level="all")
    if may_optimize and (on_cpu := fastest_run(harness, before, optimized, feeds)):
        return RunTime(seconds, on_cpu)
    can_run = harness.reference.exists and harness.reference.observe(before.with_runs([feeds])).ran_through
    on_cpu = fastest_run(harness, before, unoptimized, feeds) if can_run else None
    return RunTime(seconds, on_cpu, is_cpu_optimized=False)


def fastest_run(harness: Harness, case: Case, target: Target, feeds: Feeds) -> float | None:
    seen = harness.trials.observe(
        case.with_runs([feeds] * TIMED_RUNS), Trial(target, TIMED_RUNS * harness.rules.full_seconds)
    )
    return seen.fastest_run if seen.ran_through else None
