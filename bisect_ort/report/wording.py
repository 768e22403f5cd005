"""The sentences that the summary, the issue and the page share."""

from collections.abc import Sequence

from bisect_ort.facts.changed_settings import Workaround
from bisect_ort.facts.covered import AGREEMENT_WORDS, GENERATED, Coverage, NotCompared
from bisect_ort.facts.measurements import SIDE_WORDS
from bisect_ort.facts.unfinished import Unfinished, blocking, is_cut_short
from bisect_ort.failure.compare import format_difference
from bisect_ort.render import snippets
from bisect_ort.report import mismatch_wording
from bisect_ort.report.schema import Report, ReproSummary
from bisect_ort.runtime.pinning_settings import runtime_that_pins
from bisect_ort.runtime.target import describe_setting
from bisect_ort.units import counted, format_size, listed

_NAMED_VALUES, _NAMED_ITEMS = 12, 5
# Unfinished work that is said beside its remedy, with the coverage, or below the table of `check`.
_SAID_ELSEWHERE = ("verification", "comparison", "first_session")


def provider_name(report: Report) -> str:
    return report.target.facts.title


def is_fallback(report: Report) -> bool:
    return report.failure is not None and report.failure.kind == "fallback"


def title(report: Report) -> str:
    assert report.failure
    assert report.repro
    operators = list(dict.fromkeys(report.repro.operators))
    subject = " + ".join(operators[:4]) + (" + ..." if operators[4:] else "")
    what = report.failure.headline.removeprefix("An ").removeprefix("A ")
    through = (
        f", through {listed(report.diagnosis.optimizers)}" if report.diagnosis and report.diagnosis.optimizers else ""
    )
    trigger = report.diagnosis.trigger if report.diagnosis else []
    when = f" {trigger[0].failing}" if trigger else ""
    return f"[{provider_name(report)}] {subject}{when}: {what[0].lower()}{what[1:]}{through}"


def cause(report: Report) -> list[str]:
    """The trigger, and then where the fault lies."""
    if not report.diagnosis:
        return []
    return [*(condition.text for condition in report.diagnosis.trigger), report.diagnosis.sentence]


def verdict(report: Report) -> str:
    assert report.failure
    assert report.repro
    where = "in the --test command" if report.test_command else f"on the {provider_name(report)} provider"
    left = len(report.repro.nodes)
    return f"{report.failure.headline} {where}, reduced from {counted(report.original_nodes, 'node')} to {left:,}."


def details(report: Report) -> list[str]:
    """What else a reader must know to understand the failure."""
    assert report.failure
    assert report.repro
    said = [f"{report.failure.code} is {report.code_meaning}."] if report.code_meaning else []
    if report.reference_failure and not report.diagnosis:
        suspect = (
            "the generated inputs are the first suspect"
            if report.generated_inputs and report.reference_failure.stage == "run"
            else "the model or its inputs may be at fault"
        )
        said.append(f"The reference, {report.environment.reference}, fails as well, so {suspect}.")
    if (report.failure.kind, report.failure.stage) == ("hang", "create") and report.target.uses_gpu:
        said.append("The provider compiles the model then, which may only be slow. A longer --timeout would tell.")
    if rate := report.flakiness:
        said.append(
            f"It is flaky: it failed in {rate.failures} of {rate.attempts} attempts, "
            f"so repro.py tries {rate.tries} times."
        )
    if report.repro.runs > 1 and report.failure.stage == "run":
        said.append(f"It takes {report.repro.runs} runs of one session.")
    if mismatch := report.mismatch:
        said[:0] = mismatch_wording.evidence(mismatch)
        if mismatch.in_whole and not mismatch.is_hidden:
            whole = mismatch.in_whole
            effect = f"In the whole model, output {whole.output!r} differs by {format_difference(whole)}."
            said.append(" ".join([effect, *mismatch_wording.top_class(whole)]))
        if mismatch.first_divergence:
            node = mismatch.first_diverging_node
            where = f" in the function {node.function!r}, called by {node.caller}" if node and node.function else ""
            said.append(f"In the original, the first tensor that diverges is {mismatch.first_divergence!r}{where}.")
        if side := mismatch.onnx_reference_sides_with:
            said.append(f"onnx.reference sides with {SIDE_WORDS[side]}.")
    if size := report.size_dependence:
        said.append(
            f"It depends on size: the smallest failing slice has {counted(size.failing_nodes, 'node')} and "
            f"{format_size(size.failing_bytes)} of data, and the largest passing one, in largest-passing/, has "
            f"{counted(size.passing_nodes, 'node')} and {format_size(size.passing_bytes)}."
        )
    if report.unconfirmed_nodes:
        nodes = some_of(report.unconfirmed_nodes)
        said.append(f"A smaller case, in unconfirmed/, failed during the search but not in a new process: {nodes}.")
    inputs = None if report.conversion else report.failing_inputs  # a conversion is run on all sets at once
    if report.generated_inputs and inputs and inputs.description != GENERATED:
        said.append(f"The failure showed with {inputs.description}.")
    if report.not_compared:
        said.append(not_compared(report.not_compared))
    if len(report.places) > 1:
        said.append(f"The same fault is in {len(report.places)} places in the model.")
    return said


def data_notice(repro: ReproSummary) -> str:
    if not repro.real_values and repro.shape_constants:
        return f"The only original values in the repro are sizes and axes: {some_of(repro.shape_constants)}."
    if not repro.real_values:
        return "None of the original weights or input values are in the repro."
    shown = repro.real_values if repro.is_anonymized else repro.real_values[:_NAMED_VALUES]
    more = f", and {len(repro.real_values) - len(shown)} more" if shown != repro.real_values else ""
    sizes = (
        f" These sizes and axes are original too: {some_of(repro.shape_constants)}." if repro.shape_constants else ""
    )
    return f"The repro still holds original values: {'; '.join(shown)}{more}.{sizes}"


def some_of(items: Sequence[object]) -> str:
    names = [str(item) for item in items[:_NAMED_ITEMS]]
    return listed(names if len(items) <= _NAMED_ITEMS else [*names, f"{len(items) - _NAMED_ITEMS:,} more"])


def not_compared(left_out: NotCompared) -> str:
    if left_out.is_everything:
        return f"The results were not compared: {left_out.reason}"
    what = some_of([*left_out.nodes, *(f"the output {name!r}" for name in left_out.outputs)])
    return f"Not compared: {what}, since {left_out.reason}"


def unfinished(report: Report) -> list[str]:
    """The sentences on the work that was left undone, and on how to go on with it."""
    said = [each.text for each in report.unfinished if each.work not in _SAID_ELSEWHERE]
    if is_cut_short(report.unfinished):
        said.append("--resume goes on from here, and takes new limits.")
    return said


def not_verified(pieces: Sequence[Unfinished]) -> list[str]:
    """A sentence on what the check of a remedy has left undone, if it has left anything."""
    return [f"The check is unfinished. {' '.join(each.text for each in pieces)}"] if pieces else []


def coverage(covered: Coverage) -> list[str]:
    in_turn = ", each in a session of its own and then in turn in one" * covered.is_in_one_session_too
    said = [f"Tried {listed([inputs.description for inputs in covered.inputs])}{in_turn}.", *covered.notes]
    if hidden := covered.compared_above:
        names = some_of([repr(name) for name in hidden])
        said.append(f"The outputs say little on these inputs, so the values above them were compared too: {names}.")
    if idle := covered.on_empty_tensors:
        said.append(f"{counted(len(idle), 'node')} had only empty tensors, and so went untested: {some_of(idle)}.")
    if covered.never_ran is None:
        return [*said, "Which branches ran is not known, since that takes a reference that runs the model."]
    if not covered.never_ran:
        return said if idle else [*said, "Every node ran."]
    bodies = some_of([f"the {body.body} of {body.owner}" for body in covered.never_ran])
    return [*said, f"{counted(sum(body.nodes for body in covered.never_ran), 'node')} never ran: {bodies}."]


def needs_of_script(report: Report) -> str:
    library = ["the provider's library"] if report.target.ep_library else []
    return listed(["onnxruntime", "numpy", *dict.fromkeys(report.environment.plugins.values()), *library])


def minimality(repro: ReproSummary) -> str:
    return "1-minimal: no single node can go" if repro.is_one_minimal else "not known to be minimal"


def workaround_check(workaround: Workaround) -> str:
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
    return " ".join([said, *not_verified(workaround.unfinished)])


def python_workaround(report: Report) -> str:
    assert report.workaround
    return snippets.python_code(report.workaround.applied_to(report.target), report.environment.plugins)


def workaround_snippets(report: Report) -> list[snippets.Snippet]:
    assert report.workaround
    target, environment = report.workaround.applied_to(report.target), report.environment
    return snippets.snippets_for(target, environment.plugins, environment.onnxruntime)


def without_workaround(report: Report) -> str | None:
    if report.split and report.split.is_verified:
        nodes = counted(len(report.split.cpu_nodes), "node")
        how = f"in {counted(report.split.stages, 'stage')}, with {nodes} on the CPU provider"
        said = f"split/run_stages.py runs the model {how}: {report.split.result}."
        return " ".join([said, *not_verified(report.split.unfinished)])
    if report.split and report.split.is_cut_short:
        return f"It is not known whether splitting helps: {report.split.result}."
    if report.split:
        return f"Splitting did not help: {report.split.result}."
    if report.workaround or report.fix or report.conversion or not report.diagnosis or report.test_command:
        return None
    if is_fallback(report):
        return None
    is_cpu_kernel = provider_name(report) == "CPU" and report.diagnosis.lowest_failing_level == "disable"
    if report.diagnosis.blame == "version" or "workaround" not in report.phases:  # a limit may have come first
        return None
    could_split = not report.reference_failure and not is_cpu_kernel
    advice = " --split moves only the failing nodes to the CPU provider." if could_split else ""
    if could_split and (newer := runtime_that_pins(report.target.provider, report.environment.onnxruntime)):
        advice += f" A newer runtime, {newer}, can keep them there within one session."
    return f"No setting that was tried makes the whole model pass.{advice}"


def upgrade(report: Report) -> list[str]:
    if not (report.diagnosis and (release := report.diagnosis.passes_on_release)):
        return []
    return [f"The repro passes on ONNX Runtime {release}, so upgrading is the best fix. Check your whole model there."]
