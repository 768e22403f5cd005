"""Turns the faults that a kit has found into known faults, so that `scan` remembers the customer's GPU."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from bisect_ort.commands.kit.records import Answer, Examined, PackedModel
from bisect_ort.commands.survey.examining import Reduced, faults_in
from bisect_ort.commands.survey.forms import form_as_seen
from bisect_ort.commands.survey.grouping import Group, evidence_of
from bisect_ort.commands.survey.results import as_known
from bisect_ort.commands.survey.samples import Sample
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.load import read_outline
from bisect_ort.known.records import KNOWN_FAULTS_VERSION, Catalog, KnownFault
from bisect_ort.remedy.fix.by_rewriting import OFF_THE_PROVIDER
from bisect_ort.remedy.workpiece import key_of
from bisect_ort.report.records import read_report
from bisect_ort.report.workspace import FIXED
from bisect_ort.runtime.providers import first_provider_in

Results = Sequence[tuple[PackedModel, Sequence[Examined]]]


def catalog_of(results: Results, answer: Answer, kit: Path) -> Catalog:
    """Returns the known faults. Such a file is for one provider, which is that of the kit's first model."""
    provider = first_provider_in(results[0][0].settings["ep"])
    own = [(model, each) for model, each in results if first_provider_in(model.settings["ep"]) == provider]
    return Catalog(
        version=KNOWN_FAULTS_VERSION,
        provider=provider.name,
        seen_on=[f"a kit on {gpu.name}, driver {gpu.driver}" for gpu in answer.gpus],
        faults=_distinct(_faults(own, kit)),
    )


def _faults(results: Results, kit: Path) -> Iterator[KnownFault]:
    """Yields the faults that lie in nodes and in the runtime. What has passed on the same GPU must not match them."""
    outline = cache(_outline)
    reported = [(model, each.gpu, top) for model, own in results for each in own if (top := each.reported_in)]
    for model, gpu, top in reported:
        for reduced in (each for each in faults_in(top) if _is_to_be_remembered(each)):
            passing = (_passing_file(kit / other.file, there) for other, on, there in reported if on == gpu)
            named = replace(reduced, run=model.name if gpu is None else f"{model.name}-on-gpu-{gpu}")
            yield from _as_known(named, outline(kit / model.file), [outline(path) for path in passing if path])


def _is_to_be_remembered(reduced: Reduced) -> bool:
    """A form cannot tell threads, nor inputs on which the reference fails too."""
    return reduced.is_the_runtimes and not reduced.report.threads and not reduced.report.reference_failure


def _distinct(faults: Iterable[KnownFault]) -> list[KnownFault]:
    """Keeps the first of the faults that match the same nodes, as several models or GPUs can give."""
    first: dict[str, KnownFault] = {}
    for fault in faults:
        first.setdefault(repr([form.nodes for form in fault.forms]), fault)
    return list(first.values())


def _outline(path: Path) -> Sample:
    """Reads a model as `scan` sees it: with no weights and no inputs."""
    return Sample(path.stem, Case(flattened(read_outline(path)).model, [], path.parent))


def _passing_file(model: Path, results: Path) -> Path | None:
    """Returns the model if it has passed, or else its fixed form, unless that only keeps nodes from the provider."""
    report = read_report(results)
    if report.status in ("passes", "drift", "random"):
        return model
    steps = {step for change in report.fix.changes for step in change.rewrite.split(" + ")} if report.fix else None
    fixed = results / FIXED / "model.onnx"
    return fixed if steps and steps.isdisjoint(OFF_THE_PROVIDER) and fixed.exists() else None


def _as_known(reduced: Reduced, source: Sample, healthy: Sequence[Sample]) -> Iterator[KnownFault]:
    if evidence := evidence_of(reduced, None):
        places = (*reduced.report.places, *(place for change in reduced.changes for place in change.nodes))
        outputs = {place.output for place in places}
        matches = (each for each in source.matcher.places_of(evidence.nodes) if outputs & set(map(key_of, each)))
        evidence = replace(evidence, proven=[*evidence.proven, *((source, each) for each in matches)])
        yield as_known(Group(reduced, evidence.symptom), [form_as_seen(evidence, healthy)])
