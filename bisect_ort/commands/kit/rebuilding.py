"""Makes the customer's fixed model again from the developer's own copy, proves it, and checks it by its hash."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisect_ort.commands.check.models import find_models
from bisect_ort.commands.kit.records import AnsweredModel, digest_of
from bisect_ort.commands.off_target import complaint_about, loaded_on_the_cpu, options_on_the_cpu
from bisect_ort.discovery import inputs_beside, models_in
from bisect_ort.errors import BadInputError, BisectError
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.facts.fix import Change, Edit, Proof
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.case import Case
from bisect_ort.progress import Listener
from bisect_ort.remedy.editing import edited_again
from bisect_ort.remedy.fix.proving import Prover
from bisect_ort.remedy.fix.shipping import written
from bisect_ort.remedy.proof.comparison import NotProvedError
from bisect_ort.remedy.workpiece import Workpiece
from bisect_ort.rewrites.site import Refusal
from bisect_ort.runtime.providers import Provider
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import KeptRuntimes
from bisect_ort.trials.harness import Harness
from bisect_ort.units import counted, from_here, listed

MOST_EDITS = 100


class NotRebuiltError(BisectError):
    """The fixed model could not be made again. The text is a sentence for the user."""


def own_copy_of(model: AnsweredModel, paths: Sequence[Path]) -> Path:
    """Returns the file with the bytes that the kit had: any of `paths`, or else one of that name below this folder."""
    files = find_models(paths) if paths else (each for each in models_in(Path()) if each.name == model.file_name)
    if missing := [each for each in paths if not each.exists() and not set("*?[") & set(os.fspath(each))]:
        raise BadInputError(f"{missing[0]} does not exist.")
    changed = []
    for path in sorted(files, key=lambda each: each.name != model.file_name):
        with contextlib.suppress(BadInputError):
            if digest_of(path) == model.digest:
                return path
        changed += [str(path)] * (path.name == model.file_name)
    problem = (
        f"The {model.file_name} that the kit had differs from {listed(changed)}"
        if changed
        else f"There is no {model.file_name} here"
    )
    raise NotRebuiltError(f"{problem}. Give the path of your copy as a second argument, and add --overwrite.")


def rebuilt(
    copy: Path,
    model: AnsweredModel,
    edits: Sequence[Edit],
    digest: str,
    provider: Provider,
    options: Options,
    scratch: Path,
    kept: KeptRuntimes,
    listener: Listener,
) -> tuple[Path, list[str]]:
    """Returns the folder of the fixed model, in `scratch`, and sentences on how it was checked here."""
    if not 0 < len(edits) <= MOST_EDITS:
        raise NotRebuiltError(f"The answer lists {counted(len(edits), 'change')}, and a fix has 1 to {MOST_EDITS}.")
    on_cpu = options_on_the_cpu(replace(options, inputs=options.inputs or inputs_beside(copy)))
    with loaded_on_the_cpu(copy, on_cpu, scratch, kept, listener) as (harness, subject):
        sets = list(Explorer(harness, subject).usual())
        original = subject.case.with_runs(sets[0].runs)
        case, proof = _edited_and_proved(harness, subject, original, edits, provider)
        fixed, folder = written(replace(subject, name=model.file_name), case)  # its weights are named after it
        if digest_of(folder / "model.onnx") != digest:
            raise NotRebuiltError(
                f"Its changes make another model of {from_here(copy)} than the one that was verified. "
                "Open the answer with the bisect-ort.exe of that kit, which has the very same rewrites."
            )
        remarks: list[str] = []
        if complaint := complaint_about(harness, fixed, original, sets, remarks):
            raise NotRebuiltError(complaint)
    proved = f"{counted(proof.comparisons, 'comparison')} at {counted(proof.places, 'place')}"
    return folder, [
        f"The fixed model was made again from {from_here(copy)}, and has the hash of the one that was verified there.",
        f"Its changes were proved here too, off the provider, in {proved if proof.places else 'runs of the whole'}.",
        *remarks,
    ]


def _edited_and_proved(
    harness: Harness, subject: Subject, case: Case, edits: Sequence[Edit], provider: Provider
) -> tuple[Case, Proof]:
    prover, proofs = Prover(harness, subject), list[Proof]()
    for edit in edits:
        whole, name = Workpiece(harness, case), " + ".join(edit.steps)
        try:
            edited = edited_again(whole, edit, provider)
            change = prover.proved(Change(name, "", list(map(whole.origins.place_of, edited.nodes))), whole, edited)
        except Refusal as refusal:
            raise NotRebuiltError(f"The change {name} cannot be made: {refusal}.") from refusal
        except NotProvedError as error:
            raise NotRebuiltError(f"With the change {name}, {error}.") from error
        case = edited.case
        proofs += filter(None, [change.proof])
    return case, Proof.of_all(proofs)
