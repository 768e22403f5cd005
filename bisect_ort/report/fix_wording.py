"""The sentences about a fix that the summary and the page share."""

from bisect_ort.facts.covered import AGREEMENT_WORDS
from bisect_ort.facts.fix import Change, Fix, FixVerification, NoFix, NotShown, Proof, SuggestedFix, TargetProof
from bisect_ort.facts.unfinished import is_contradiction
from bisect_ort.failure.compare import format_difference
from bisect_ort.report import conversion_wording, mismatch_wording, wording
from bisect_ort.report.schema import Report
from bisect_ort.units import counted, format_duration, listed

_NOTABLY_SLOWER = 1.2
_UNSTABLE = "It is numerically unstable: rounding alone changes its output grossly, so that could not be checked."
_AGAINST_TEST_DATA = "It gives the reference's results, and those differ from the test data."


def next_step(report: Report) -> list[str]:
    """How to get a fix, if there is a way that has not been tried. The last line is what to type."""
    if report.suggested_fix:
        return _suggestion(report.suggested_fix)
    is_open = not (report.fix or report.no_fix)
    if is_open and report.diagnosis and wording.is_fallback(report):
        return [
            "To move what can be moved to the provider, and check the result, run this again with:",
            "--resume --fix",
        ]
    return conversion_wording.how_to_fix(report.conversion) if report.conversion and is_open else []


def _suggestion(suggested: SuggestedFix) -> list[str]:
    said = f"The repro passes with the rewrite {suggested.rewrite}. {suggested.description}"
    if suggested.is_for_shapes:
        how, keyword = (
            "That holds only for the shapes of these inputs. For a model that takes only those:",
            "fix_for_shapes",
        )
    else:
        how, keyword = "To repair the whole model, and check it:", "fix"
    return [said, how, suggested.command or f"Call reduce() again with {keyword}=True and resume=True."]


def claim(report: Report) -> str:
    """Completes a sentence that starts with the fixed model's path."""
    assert report.fix
    where = "the --test command" if report.test_command else f"on the {wording.provider_name(report)} provider"
    caveats = []
    if report.fix.verification.agreement == "unstable":
        caveats.append(_UNSTABLE)
    if any(map(is_contradiction, report.unfinished)):
        caveats.append(_AGAINST_TEST_DATA)
    if caveats or report.fix.restoration:
        does = f"runs {'with ' * bool(report.test_command)}{where}"
    else:
        does = f"passes {where}"
    return " ".join([f"{does}, {_interface(report.fix, report.model)}.", *caveats])


def _interface(fix: Fix, model: str) -> str:
    if shapes := fix.only_for_shapes:
        sizes = wording.some_of([f"{name} {shape}" for name, shape in shapes.items()])
        # Those inputs are the ones that it declares otherwise.
        others = [each for each in fix.interface_changes if not each.startswith("declares the input")]
        return f"but {listed([f'takes only these shapes: {sizes}', *others])}"
    if fix.interface_changes:
        return f"but {listed(fix.interface_changes)}"
    return f"and has the inputs and outputs of {model if fix.restoration else 'the original'}"


def change(made: Change) -> str:
    where = f" At {counted(len(made.nodes), 'node')}: {wording.some_of(made.nodes)}." if made.nodes else ""
    return f"{made.rewrite}: {made.description}{where}"


def _agreement(checked: FixVerification) -> str:
    said = f"Run from the written file, {AGREEMENT_WORDS[checked.agreement]}."
    if worst := checked.difference:
        return " ".join(
            [
                f"{said} The largest difference is {format_difference(worst)}, in {worst.output!r}.",
                *mismatch_wording.top_class(worst),
            ]
        )
    return f"{said} There is no difference." if checked.agreement == "agrees" else said


def _proof(proof: Proof) -> str:
    if not proof.places:
        return "Every node and every constant is as it was."
    said = (
        f"At {counted(proof.places, 'changed place')}, the new nodes give what the old ones do, in "
        f"{counted(proof.comparisons, 'comparison')} on {listed(proof.evaluated_by)}."
    )
    unreached = f" No inputs reach {proof.unreached_places:,} of those places, so the values there were made up."
    return said + unreached * bool(proof.unreached_places)


def _on_target(proof: TargetProof) -> list[str]:
    said = []
    if proof.probes:
        where = f"On the target, the new nodes of {counted(proof.places, 'place')} ran apart from the model"
        inputs = f"on {counted(proof.probes, 'set')} of values and sizes"
        compared = "and agree with the reference up to rounding"
        if proof.compared < proof.probes:
            compared = f"of which {proof.compared:,} could be compared with the reference"
        said.append(f"{where} {inputs}, {compared}.")
    by_reason: dict[str, list[NotShown]] = {}
    for gap in proof.not_shown:
        by_reason.setdefault(gap.reason, []).append(gap)
    for reason, gaps in by_reason.items():
        places, what = (dict.fromkeys(each) for each in zip(*((gap.place, gap.inputs) for gap in gaps), strict=True))
        subject = f"What takes the place of {wording.some_of(list(places))}"
        said.append(f"{subject} is not shown to work on the target on {wording.some_of(list(what))}: {reason}.")
    return said


def verification(fix: Fix) -> list[str]:
    checked = fix.verification
    lines = conversion_wording.restoration(fix.restoration) if fix.restoration else [_agreement(checked)]
    if proofs := [made.proof for made in fix.changes if made.proof]:
        proof = Proof.of_all(proofs)
        lines += [_proof(proof), *(_on_target(proof.on_target) if proof.on_target else ())]
    undone = [each for each in checked.unfinished if each.text not in checked.coverage.notes]
    lines += [*checked.notes, *wording.not_verified(undone), " ".join(wording.coverage(checked.coverage))]
    if (on_cpu := checked.cpu_nodes) and not fix.moved:
        lines.append(
            f"The provider leaves {counted(len(on_cpu), 'node')} to the CPU provider: {wording.some_of(on_cpu)}."
        )
    return lines


def detour(report: Report) -> list[str]:
    if not report.fix or (taken := report.fix.detour) is None:
        return []
    runs = "runs" if len(taken.nodes) == 1 else "run"
    others = (
        f"So do these, below: {wording.some_of(taken.followers)}." if taken.followers else "No node below has moved."
    )
    copies = (
        f"The model has {taken.copies:,} {'copy' if taken.copies == 1 else 'copies'} between the provider and the CPU"
    )
    if taken.copies_before is not None:
        copies += f", and had {taken.copies_before:,}"
    return [
        f"{counted(len(taken.nodes), 'node')} {runs} on the CPU provider: {wording.some_of(taken.nodes)}. {others}",
        f"{copies}. This rests on how ONNX Runtime places nodes, and was verified on {report.environment.onnxruntime}.",
    ]


def run_time(report: Report) -> list[str]:
    assert report.fix
    time = report.fix.time
    if time.fixed_seconds is None:
        return []
    said = f"One run takes {format_duration(time.fixed_seconds)}."
    if report.fix.moved and (before := report.fix.moved.seconds_before):
        said = f"{said.removesuffix('.')}, and took {format_duration(before)} before the nodes were moved."
        said += " So that has made it slower here." * (time.fixed_seconds > _NOTABLY_SLOWER * before)
    if time.cpu_seconds is None:
        return [f"{said} The CPU provider cannot run the original, so there is no time to compare."]
    cpu = "the CPU provider" if time.is_cpu_optimized else "the unoptimized CPU provider"
    said += f" The original takes {format_duration(time.cpu_seconds)} on {cpu}"
    is_slower = time.fixed_seconds > _NOTABLY_SLOWER * time.cpu_seconds
    if report.target.uses_gpu and report.environment.has_only_software_adapter:
        return [f"{said}. The provider runs on a software adapter here, so that says nothing about a real device."]
    return [f"{said}, so the fix is slower than that." if is_slower else f"{said}."]


def attempts(no_fix: NoFix) -> list[str]:
    """One line for each result, with all that led to it."""
    by_result: dict[str, list[str]] = {}
    for attempt in no_fix.tried:
        by_result.setdefault(attempt.result, []).append(attempt.change)
    return [f"With {listed(list(dict.fromkeys(changes)))}, {result}." for result, changes in by_result.items()]
