"""The sentences on what to do about a fault: a fixed model, a workaround, stages or an upgrade."""

import os
from collections.abc import Sequence

from bisect_ort.facts.changed_settings import Workaround
from bisect_ort.facts.covered import AGREEMENT_WORDS
from bisect_ort.facts.fix import CheckOnTarget, Fix, NoFix, NotShown, Proof
from bisect_ort.facts.unfinished import Unfinished, blocking, is_contradiction
from bisect_ort.failure.compare import format_difference
from bisect_ort.render import snippets
from bisect_ort.render.text import Code
from bisect_ort.report import wording
from bisect_ort.report.schema import Report
from bisect_ort.report.wording import relative_error, some_of
from bisect_ort.runtime.kinds import PYTHON
from bisect_ort.runtime.pinning import runtime_that_pins
from bisect_ort.runtime.target import describe_setting
from bisect_ort.units import counted, format_duration, format_size, listed

UNSTABLE = "numerically unstable: rounding alone changes its output grossly"
_IN_BRIEF = {
    "agrees": "passes",
    "drift": "passes, up to drift",
    "random": "passes, part by part",
    "partly": "passes, as far as compared",
    "original": "is close to the original",
    "unstable": "runs, numerically unstable",
    "not_compared": "runs, not compared",
}
_NOTABLY_SLOWER, _TIMING_NOISE_SECONDS = 1.2, 0.001
_FOR_WHICH_CONVERTER = (
    "That is for convert_float_to_float16 of onnxconverter-common, or of ONNX Runtime's OnnxModel. "
    "ONNX Runtime's plain function of that name leaves float16 between those nodes."
)


# A fixed model


def claim(report: Report) -> str:
    """Completes a sentence that starts with the fixed model's path. It says "passes" only if that was shown."""
    assert report.fix
    caveats = []
    if any(map(is_contradiction, report.unfinished)):
        caveats.append("its results differ from the test data, as the reference's do")
    if "unstable" in (report.fix.verification.agreement, *(each.agreement for each in report.fix.targets)):
        caveats.append(f"is {UNSTABLE}, so that could not be checked")
    count = len(report.fix.targets)
    where = wording.where(report) if not count else "on both targets" if count == 2 else f"on all {count} targets"
    does = f"{'runs' if caveats or report.fix.restoration else 'passes'} {where}"
    interface = _interface(report.fix, report.model)
    if not caveats:
        return f"{does}, {interface}."
    changed = [f"It {interface.removeprefix('but ')}."] if interface.startswith("but ") else []
    return " ".join([f"{does}, but {caveats[0]}.", *(f"It {each}." for each in caveats[1:]), *changed])


def _interface(fix: Fix, model: str) -> str:
    if shapes := fix.only_for_shapes:
        sizes = some_of([f"{name} {shape}" for name, shape in shapes.items()])
        # The shapes already say how the inputs are declared.
        others = [each for each in fix.interface_changes if not each.startswith("declares the input")]
        return f"but {listed([f'takes only these shapes: {sizes}', *others])}"
    if fix.interface_changes:
        return f"but {listed(fix.interface_changes)}"
    return f"and has the inputs and outputs of {model if fix.restoration else 'the original'}"


def agreement(fix: Fix) -> list[str]:
    """Says how the results of the written file compare: the verdict first, and then the measurements."""
    checked = fix.verification
    if restored := fix.restoration:
        said = f"With {counted(restored.regions, 'region')} restored, it is off the original by "
        said += relative_error(restored.error)
        if restored.error_on_other_inputs is not None:
            said += f", and by {relative_error(restored.error_on_other_inputs)} on nearby inputs"
        sizes = f"It takes {format_size(restored.bytes_after)}, and took {format_size(restored.bytes_before)}."
        return [f"{said}.", sizes]
    verdict = f"Run from the written file, {AGREEMENT_WORDS[checked.agreement]}."
    if worst := checked.difference:
        largest = f"The largest difference, in {worst.output!r}, is {format_difference(worst)}."
        return [verdict, largest, *wording.top_class(worst)]
    return [verdict, "There is no difference."] if checked.agreement == "agrees" else [verdict]


def on_the_cpu(fix: Fix) -> list[str]:
    """Says what the fixed model does on the optimized CPU provider, which applications fall back to."""
    if fix.on_cpu == "fails_as_the_original":
        return ["It does not pass on the optimized CPU provider, and neither does the original."]
    return ["It passes on the optimized CPU provider too."] if fix.on_cpu else []


def on_a_target(check: CheckOnTarget) -> str:
    """Says in a few words how a fixed model has passed on one of several targets, and what that costs in copies."""
    said = _IN_BRIEF[check.agreement]
    if check.copies is not None and (check.copies or check.copies_before):
        had = "" if check.copies_before in (None, check.copies) else f", and had {check.copies_before:,}"
        said += f"; makes {wording.copies(check.copies)} to and from the CPU{had}"
    return said


def _proof_of(fix: Fix) -> Proof | None:
    proofs = [change.proof for change in fix.changes if change.proof]
    return Proof.of_all(proofs) if proofs else None


def proof(fix: Fix) -> list[str]:
    """Says how the new nodes were compared with the old ones, off the target and on it."""
    if (proved := _proof_of(fix)) is None:
        return []
    said = ["Every node and every constant is as it was."]
    if proved.places:
        said = [
            f"At {counted(proved.places, 'changed place')}, the new nodes give what the old ones do, in "
            f"{counted(proved.comparisons, 'comparison')} on {listed(proved.evaluated_by)}."
        ]
    if (ran := proved.on_target) and ran.probes:
        compared = "and agree with the reference up to rounding"
        if ran.compared < ran.probes:
            compared = f"of which {ran.compared:,} could be compared with the reference"
        said.append(
            f"On the target, the new nodes of {counted(ran.places, 'place')} ran apart from the model on "
            f"{counted(ran.probes, 'set')} of values and sizes, {compared}."
        )
    return said


def untested(fix: Fix, most: int = 5) -> list[str]:
    """Says what the check of a fixed model did not cover, and names `most` nodes of each kind."""
    said, proved = wording.untested(fix.verification.coverage, most), _proof_of(fix)
    if proved and proved.unreached_places:
        places = counted(proved.unreached_places, "changed place")
        said.append(f"No inputs reach {places}, so the values there were made up.")
    by_reason: dict[str, list[NotShown]] = {}
    for gap in proved.on_target.not_shown if proved and proved.on_target else ():
        by_reason.setdefault(gap.reason, []).append(gap)
    for reason, gaps in by_reason.items():
        places = some_of(list(dict.fromkeys(gap.place for gap in gaps)), most)
        inputs = some_of(list(dict.fromkeys(gap.inputs for gap in gaps)), most)
        said.append(f"What takes the place of {places} is not shown to work on the target on {inputs}: {reason}.")
    return [*said, *fix.verification.notes]


def unverified(fix: Fix) -> list[str]:
    """Gives the unfinished work of a fixed model's check, apart from what `untested` says."""
    checked = fix.verification
    return _check_is_unfinished([each for each in checked.unfinished if each.text not in checked.coverage.notes])


def _check_is_unfinished(pieces: Sequence[Unfinished]) -> list[str]:
    return [f"The check is unfinished. {' '.join(each.text for each in pieces)}"] if pieces else []


def detour(report: Report) -> list[str]:
    """Says what a detour costs, and on which release it holds. The last sentence names the nodes."""
    if not report.fix or (taken := report.fix.detour) is None:
        return []
    count = len(taken.nodes) + len(taken.followers)
    had = "" if taken.copies_before is None else f", and had {taken.copies_before:,}"
    below = f"So do these, below: {some_of(taken.followers)}." if taken.followers else "No node below has moved."
    return [
        f"{counted(count, 'node')} now {'runs' if count == 1 else 'run'} on the CPU provider. "
        f"The model has {wording.copies(taken.copies)} between the provider and the CPU{had}.",
        f"This rests on how ONNX Runtime places nodes, and was verified on {report.environment.onnxruntime}.",
        f"These take the detour: {some_of(taken.nodes)}. {below}",
    ]


def slowdown(report: Report) -> list[str]:
    """Warns of a fixed model that is notably slower than it was, or than the original is on the CPU provider."""
    assert report.fix
    time, before = report.fix.time, report.fix.moved and report.fix.moved.seconds_before
    if not time.fixed_seconds:
        return []
    now = format_duration(time.fixed_seconds)
    notably_faster = (time.fixed_seconds - _TIMING_NOISE_SECONDS) / _NOTABLY_SLOWER
    if before and before < notably_faster:
        return [f"Moving the nodes has made it slower here: a run takes {now}, and took {format_duration(before)}."]
    if time.cpu_seconds and time.cpu_seconds < notably_faster and not _is_emulated(report):
        return [
            f"The fix is slower than the original on the CPU provider: {now} for {format_duration(time.cpu_seconds)}."
        ]
    return []


def run_time(report: Report) -> list[str]:
    """Gives every time that was measured for a fixed model."""
    assert report.fix
    time, before = report.fix.time, report.fix.moved and report.fix.moved.seconds_before
    if time.fixed_seconds is None:
        return []
    took = f", and took {format_duration(before)} before the nodes were moved" if before else ""
    said = [f"One run takes {format_duration(time.fixed_seconds)}{took}."]
    if time.cpu_seconds is None:
        said.append("The CPU provider cannot run the original, so there is no time to compare.")
    else:
        cpu = "the CPU provider" if time.is_cpu_optimized else "the unoptimized CPU provider"
        said.append(f"The original takes {format_duration(time.cpu_seconds)} on {cpu}.")
    if _is_emulated(report):
        said.append("The provider runs on a software adapter here, so that says nothing about a real device.")
    return said


def _is_emulated(report: Report) -> bool:
    return report.target.uses_gpu and report.environment.has_only_software_adapter


def converter_argument(fix: Fix) -> list[str]:
    """Gives the argument with which a converter leaves the restored nodes alone, and then any remark on it."""
    restored = fix.restoration
    if not (restored and restored.converter_option and restored.node_names):
        return []
    argument = Code(f"{restored.converter_option}={restored.node_names!a}")
    return [argument, _FOR_WHICH_CONVERTER] if restored.converter_option == "node_block_list" else [argument]


def attempts(no_fix: NoFix, most: int) -> list[str]:
    """Gives one sentence for each result of the search, with the first `most` rewrites that led to it."""
    by_result: dict[str, list[str]] = {}
    for attempt in no_fix.tried:
        by_result.setdefault(attempt.result, []).append(attempt.change)
    return [f"With {some_of(list(dict.fromkeys(changes)), most)}, {result}." for result, changes in by_result.items()]


# Other ways to ship


def next_step(report: Report) -> list[str]:
    """Says how to get a fix, if a way has not been tried yet, and ends with what to type."""

    def again(command: str | None, keyword: str = "fix") -> str:
        return Code(command) if command else f"Call reduce() again with {keyword}=True and resume=True."

    if suggested := report.suggested_fix:
        passes = f"The repro passes with the rewrite {suggested.rewrite}."
        if suggested.is_for_shapes:
            how = "That holds only for the shapes of these inputs. For a model that takes only those:"
            return [f"{passes} {how}", again(suggested.command, "fix_for_shapes")]
        return [f"{passes} To repair the whole model, and check it:", again(suggested.command)]
    if report.fix or report.no_fix:
        return []
    if report.diagnosis and wording.is_fallback(report):
        how = "To move what can be moved to the provider, and check the result, run this again with:"
        return [how, Code("--resume --fix")]
    if report.conversion:
        how = "To take the costliest regions from the original, and keep the rest of the conversion:"
        return [how, again(report.conversion.command)]
    return []


def upgrade(report: Report, subject: str = "The repro") -> list[str]:
    if not (report.diagnosis and (release := report.diagnosis.passes_on_release)):
        return []
    return [f"{subject} passes on ONNX Runtime {release}, so upgrading is the best fix. Check your whole model there."]


def workaround_check(workaround: Workaround) -> str:
    """Says what the whole model did with a workaround. It says "passes" only if that was shown."""
    removed = listed([f"the {describe_setting(*setting)}" for setting in workaround.removed_settings])
    opening = f"Leave out {removed}. " if removed else ""
    if workaround.cpu_nodes:
        opening = f"This keeps {some_of(workaround.cpu_nodes)} on the CPU provider, as the session confirms. "
    result = "passes with this:"
    if workaround.agreement == "unstable":
        result = "shows no fault with this, but"
    elif blocking(workaround.unfinished):
        result = "shows no fault with this. As far as it was checked,"
    said = f"{opening}The whole model {result} {AGREEMENT_WORDS[workaround.agreement]}."
    return " ".join([said, *_check_is_unfinished(workaround.unfinished)])


def workaround(report: Report) -> list[str]:
    """Gives the verified workaround, if there is one: a sentence, and then its code for the tested runtime."""
    if not report.workaround:
        return []
    code = snippets.snippets_for(report.workaround.applied_to(report.target), report.environment)[0].code or ""
    return [workaround_check(report.workaround), Code(code)]


def no_workaround(report: Report) -> list[str]:
    """Says that no setting helps, if that was searched for and nothing else has helped, and what is left to try."""
    has_other_way = report.workaround or report.fix or report.split or report.conversion or wording.is_fallback(report)
    if has_other_way or report.test_command or not report.diagnosis or report.diagnosis.blame == "version":
        return []
    if "workaround" not in report.phases or report.threads:  # a limit came first, or no setting was tried
        return []
    said = ["No setting that was tried makes the whole model pass."]
    is_cpu_kernel = report.target.facts.title == "CPU" and report.diagnosis.lowest_failing_level == "disable"
    if not (report.reference_failure or is_cpu_kernel):
        if report.environment.runtime == PYTHON:
            said.append("--split moves only the failing nodes to the CPU provider.")
        if newer := runtime_that_pins(report.target.provider, report.environment.onnxruntime):
            said.append(f"A newer runtime, {newer}, can keep them there within one session.")
    return said


def split(report: Report, folder: str = "") -> list[str]:
    """Says what came of `--split`. `folder` goes before the path of its script."""
    if not (made := report.split):
        return []
    if made.is_verified:
        how = f"in {counted(made.stages, 'stage')}, with {counted(len(made.cpu_nodes), 'node')} on the CPU provider"
        said = f"{folder}split{os.sep}run_stages.py runs the model {how}: {made.result}."
        return [said, *_check_is_unfinished(made.unfinished)]
    verdict = "It is not known whether splitting helps" if made.is_cut_short else "Splitting did not help"
    return [f"{verdict}: {made.result}."]
