"""What a survey has found, as `survey.json`, as known faults, and as the table that ends it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from bisect_ort.commands.survey.examining import FAULTS, FixKind
from bisect_ort.commands.survey.grouping import Group
from bisect_ort.known.records import Form, KnownFault
from bisect_ort.render.text import inert, printable
from bisect_ort.report.known_files import KNOWN_FAULTS
from bisect_ort.report.listing import lines_of
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.target import Target
from bisect_ort.units import abridged, counted, from_here, one_line

SURVEY, SURVEY_VERSION = "survey.json", 1
_FIXES = {"on_the_provider": "fixed by {}", "off_the_provider": "fixed off the provider by {}", "none": "no fix"}


@dataclass(frozen=True)
class SurveyedFault:
    name: str
    folder: str  # of its repro and issue.md, relative to --out
    headline: str
    operators: list[str]  # of its repro, and then the others that have it
    trigger: str | None  # completes "It fails ..."
    fix: FixKind  # of the first model that showed it
    rewrites: list[str]
    models: int


@dataclass(frozen=True)
class Other:
    """A model that failed in the sweep or was given, and that has shown no fault of the runtime."""

    model: str
    reason: str


@dataclass(kw_only=True)
class Survey:
    """The content of `survey.json`."""

    version: int = SURVEY_VERSION
    seed: int
    target: Target
    environment: Environment
    seconds: float = 0
    models: int = 0  # that were run on the target
    sessions: int = 0  # in which the small ones were
    refused: int = 0  # not run, since the reference cannot run them or the runtime cannot be fed their inputs
    failed: int = 0
    faults: list[SurveyedFault] = field(default_factory=list)
    others: list[Other] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)


def surveyed(group: Group, forms: Sequence[Form]) -> SurveyedFault:
    first, diagnosis = group.first, group.first.report.diagnosis
    operators = [*first.repro.case.operators, *(node.rpartition(".")[2] for form in forms for node in form.operators)]
    return SurveyedFault(
        name=first.run if first.number == 1 else f"{first.run}-{first.number}",
        folder=PurePosixPath(FAULTS, first.run, first.folder).as_posix(),
        headline=group.symptom.headline,
        operators=list(dict.fromkeys(operators)),
        trigger=diagnosis.trigger[0].failing if diagnosis and diagnosis.trigger else None,
        fix=first.fix,
        rewrites=list(dict.fromkeys(change.rewrite for change in first.changes)),
        models=group.models,
    )


def as_known(group: Group, forms: Sequence[Form]) -> KnownFault:
    report = group.first.report
    return KnownFault(
        name=surveyed(group, forms).name,
        symptom=group.symptom,
        forms=list(forms),
        trigger=[condition.text for condition in report.diagnosis.trigger] if report.diagnosis else [],
        repro=lines_of(group.first.repro.case),
        fails_on=[report.environment.onnxruntime],
        only_on_a_software_gpu=report.target.uses_gpu and report.environment.has_only_software_adapter,
    )


def where(survey: Survey) -> str:
    """Names the provider, the runtime and the GPU."""
    target, environment = survey.target, survey.environment
    gpus = f", on {abridged([gpu.name for gpu in environment.gpus])}" if environment.gpus else ""
    settings = "".join(f", with {change}" for change in target.changes_from(Target(target.provider)))
    runtime = "onnxruntime-web" if environment.browser else "ONNX Runtime"
    return f"{target.facts.title} of {runtime} {environment.onnxruntime}{gpus}{settings}"


def as_table(survey: Survey, out: Path) -> str:
    faults, top = survey.faults, Path(from_here(out))
    lines = [
        f"{counted(len(faults), 'distinct fault')} in {where(survey)}.",
        f"{survey.failed:,} of {counted(survey.models, 'model')} failed, in {survey.seconds:,.0f} s. "
        f"{survey.refused:,} more were not run, since the reference or the runtime does not take them.",
    ]
    if faults:
        best = sum(bool(each.trigger) and each.fix == "on_the_provider" for each in faults)
        fixed = sum(each.fix != "none" for each in faults)
        lines += [
            f"{best:,} ({best / len(faults):.1%}) got a trigger and a fix on the provider, "
            f"and {fixed:,} ({fixed / len(faults):.1%}) some fix.",
            "",
        ]
    for fault in faults:
        what = " ".join(filter(None, [abridged(fault.operators, 4), fault.trigger]))
        lines.append(
            f"{fault.headline}: {what}; {_FIXES[fault.fix].format(abridged(fault.rewrites, 3) or 'a rewrite')}."
        )
        lines.append(f"    {top / fault.folder}, {counted(fault.models, 'model')}")
    lines += [""] + [f"Not counted: {each.model}. {one_line(each.reason, 160)}" for each in survey.others]
    lines += [f"Unfinished: {text}" for text in survey.unfinished]
    lines.append(f"{top / KNOWN_FAULTS} has the faults, for --known-faults {top}.")
    return inert("\n".join(map(printable, lines)))
