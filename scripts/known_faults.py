"""Writes the known faults that come with the tool, from the folders that `bisect-ort survey` has written.

    python scripts/known_faults.py replay SURVEY [--runtime PATH]   note which of its faults another release has
    python scripts/known_faults.py ship SURVEY...                   write bisect_ort/known/data/ from these surveys
    python scripts/known_faults.py ship --add SURVEY...             add these surveys to what is there
    python scripts/known_faults.py retest FILE [--runtime PATH]     test the fallbacks of a shipped file on new models
    python scripts/known_faults.py notes                            enter changed notes into the shipped files

Public reports and advice on exporting are no result of a run, so they stand in known_fault_notes.toml.
"""

import contextlib
import itertools
import re
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import typer
from msgspec.structs import replace

from bisect_ort.commands.survey.fallbacks import FallbackTester
from bisect_ort.commands.survey.results import SURVEY, SURVEY_VERSION, Survey
from bisect_ort.commands.survey.samples import Generated
from bisect_ort.commands.survey.sweep import COSTLY, Sweep
from bisect_ort.graph.case import Case
from bisect_ort.graph.test_data import read_case
from bisect_ort.known.learning import FEWEST_TO_GENERALIZE
from bisect_ort.known.matching import Matcher
from bisect_ort.known.records import Catalog, Form, KnownFault
from bisect_ort.prepare import launcher_for
from bisect_ort.progress import Listener
from bisect_ort.report.known_files import KNOWN_FAULTS, SHIPPED, as_text, read_catalog, shipped_file
from bisect_ort.report.records import read_record
from bisect_ort.runtime.target import Target
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import choose_target, runtimes_for
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.processes import proven_backends
from bisect_ort.trials.rules import Rules
from bisect_ort.units import release_of

NOTES = Path(__file__).with_name("known_fault_notes.toml")
app = typer.Typer(help=__doc__, add_completion=False)


def repros_of(folder: Path) -> dict[str, Case]:
    survey = read_record(folder / SURVEY, Survey, SURVEY_VERSION)
    return {fault.name: read_case(folder.resolve() / fault.folder / "repro") for fault in survey.faults}


def with_release(releases: list[str], release: str) -> list[str]:
    return sorted({*releases, release}, key=release_of)


@contextlib.contextmanager
def opened(provider: str, runtime: str | None) -> Iterator[tuple[Harness, Target, str]]:
    """Starts a runtime with a provider. Yields a harness for trials on it, the target, and its version number."""
    options, listener = Options(ep=provider, runtime=runtime), Listener()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        contextlib.closing(runtimes_for(options, Path(scratch), listener)) as runtimes,
    ):
        target, release = choose_target(options, runtimes, listener), runtimes.target.info().version
        backends = proven_backends(runtimes, launcher_for(options, runtimes, Path(scratch)), target, None, listener)
        yield Harness(backends, Rules(timeout=60), Journal(), listener), target, release


@app.command()
def retest(file: Path, runtime: str | None = None, seed: int = 0) -> None:
    """Tests the fallbacks of a shipped file on new models, since those of one survey may not hold beside another's."""
    catalog = read_catalog(file)
    with opened(catalog.provider, runtime) as (harness, target, _):
        tester = FallbackTester(Sweep(harness, target), Generated(seed), harness.budget)
        tester.test(catalog.fallbacks)
    fallbacks = widest(tester.fallbacks)
    file.write_text(as_text(replace(catalog, fallbacks=fallbacks)), "utf-8", newline="\n")
    wrong = sum(all(form.nodes != each.nodes for each in tester.fallbacks) for form in catalog.fallbacks)
    print(f"Of {len(catalog.fallbacks)} forms of fallback, {wrong} were wrong. There are now {len(fallbacks)}.")


@app.command()
def replay(survey: Path, runtime: str | None = None) -> None:
    """Runs each repro of a survey on a runtime, and enters that release in the survey's known faults."""
    catalog, repros, faults = read_catalog(survey), repros_of(survey), []
    with opened(catalog.provider, runtime) as (harness, target, release):
        for fault in catalog.faults:
            repro = repros[fault.name]
            # A release that cannot load the repro, or leaves it to the CPU provider, shows nothing.
            if fault.symptom.kind not in COSTLY and harness.reference.observe(repro).ran_through:
                failure = Sweep(harness, target).failure_of(repro)
                if failure and fault.symptom.fits(failure):
                    fault = replace(fault, fails_on=with_release(fault.fails_on, release))
                elif not failure and not harness.placement.of_nodes(repro, target).left:
                    fault = replace(fault, passes_on=with_release(fault.passes_on, release))
            faults.append(fault)
    (survey / KNOWN_FAULTS).write_text(as_text(replace(catalog, faults=faults)), "utf-8")
    failing, passing = (sum(release in getattr(each, name) for each in faults) for name in ("fails_on", "passes_on"))
    print(f"Of {len(faults)} faults, {failing} fail on {release} and {passing} pass.")


def with_tested_forms(fault: KnownFault) -> KnownFault:
    """Drops the forms that rest on a model or two, and so accuse too many nodes, unless more would reset the GPU."""
    fewest = 1 if fault.symptom.kind in COSTLY else FEWEST_TO_GENERALIZE
    return replace(fault, forms=[form for form in fault.forms if form.failed >= fewest])


def makes_needless(wide: Form, narrow: Form) -> bool:
    """Whether a form that no model has contradicted matches all that another does, and has a cure if that has one."""
    wide_nodes, narrow_nodes = ([replace(node, when=[]) for node in form.nodes] for form in (wide, narrow))
    return (
        wide_nodes == narrow_nodes
        and all(set(ours.when) <= set(theirs.when) for ours, theirs in zip(wide.nodes, narrow.nodes, strict=True))
        and len(wide.conditions) < len(narrow.conditions)
        and not wide.passed
        and wide.failed >= FEWEST_TO_GENERALIZE
        and bool(wide.cures or not narrow.cures)
    )


def widest(forms: list[Form]) -> list[Form]:
    """Leaves out the forms that add nothing, so that the file stays short enough to review."""
    return [form for form in forms if not any(makes_needless(other, form) for other in forms)]


def number_of(fault: KnownFault, repro: Case, earlier: list[KnownFault]) -> int | None:
    """Returns which of the earlier faults a fault repeats: one that its repro matches, or else one with its trigger."""
    matcher = Matcher(repro, is_as_fed=True)
    matching = (
        number
        for number, known in enumerate(earlier)
        if known.symptom.kind == fault.symptom.kind
        if any(each.is_sure and len(each.nodes) == len(matcher.nodes) for each in matcher.matches(known.forms))
    )
    alike = (number for number, known in enumerate(earlier) if fault.trigger and known.trigger[:1] == fault.trigger[:1])
    return next(itertools.chain(matching, alike), None)


def merged(shipped: list[Catalog], surveys: list[tuple[Catalog, dict[str, Case]]]) -> Catalog:
    """Joins the surveys of one provider to its shipped faults, if any.

    A fault that repeats an earlier one only adds its forms to that. But a name stands for one generated model, so a
    fault of the same name has been examined again, and gives the earlier one its trigger and repro.
    """
    faults = [fault for catalog in shipped for fault in catalog.faults]
    catalogs = [*shipped, *(catalog for catalog, _ in surveys)]
    for catalog, repros in surveys:
        earlier = len(faults)
        for fault in (each for each in map(with_tested_forms, catalog.faults) if each.forms):
            if (number := next((at for at, known in enumerate(faults) if known.name == fault.name), None)) is not None:
                known = faults[number]
                others = [form for form in known.forms if all(form.nodes != each.nodes for each in fault.forms)]
                faults[number] = replace(known, trigger=fault.trigger, repro=fault.repro, forms=[*fault.forms, *others])
            elif (number := number_of(fault, repros[fault.name], faults[:earlier])) is None:
                faults.append(fault)
            else:
                known = faults[number]
                new = [form for form in fault.forms if all(form.nodes != each.nodes for each in known.forms)]
                faults[number] = replace(known, forms=[*known.forms, *new])
    fallbacks = {repr(form.nodes): form for catalog in reversed(catalogs) for form in catalog.fallbacks}
    # A fallback hides the faults of the nodes that it matches, so none may match a node that has failed.
    for matcher in (Matcher(repro, is_as_fed=True) for _, repros in surveys for repro in repros.values()):
        for match in list(matcher.matches(fallbacks.values())) if len(matcher.nodes) == 1 else ():
            fallbacks.pop(repr(match.form.nodes), None)
    seen_on = list(dict.fromkeys(line for catalog in catalogs for line in catalog.seen_on))
    return replace(
        catalogs[0],
        seen_on=seen_on,
        faults=[replace(each, forms=widest(each.forms)) for each in sorted(faults, key=lambda fault: fault.name)],
        fallbacks=sorted(widest(list(fallbacks.values())), key=lambda form: form.operators),
    )


def with_notes(catalog: Catalog, file: str) -> Catalog:
    """Adds to each fault the first note whose pattern is found in its most telling trigger."""
    notes, faults = tomllib.loads(NOTES.read_text("utf-8")).get(file, []), []
    for fault in catalog.faults:
        note = next((each for each in notes if re.search(each["trigger"], "".join(fault.trigger[:1]))), {})
        faults.append(replace(fault, report=note.get("report"), export_advice=note.get("export_advice")))
    return replace(catalog, faults=faults)


@app.command()
def notes() -> None:
    """Copies known_fault_notes.toml into the shipped files, so that a newly found report needs no new survey."""
    for path in SHIPPED.glob("*.json"):
        path.write_text(as_text(with_notes(read_catalog(path), path.stem)), "utf-8", newline="\n")


@app.command()
def ship(surveys: list[Path], *, add: bool = False) -> None:
    """Writes a file for each provider among these surveys. Of faults that repeat, the first survey's is kept."""
    by_file = defaultdict(list)
    for folder in surveys:
        catalog = read_catalog(folder)
        if read_record(folder / SURVEY, Survey, SURVEY_VERSION).unfinished:  # its forms may not have been narrowed down
            catalog = replace(catalog, faults=[fault for fault in catalog.faults if fault.trigger])
        path = shipped_file(catalog.provider, has_web_kernels=catalog.has_web_kernels)
        by_file[path].append((catalog, repros_of(folder)))
    for path, own in by_file.items():
        catalog = with_notes(merged([read_catalog(path)] if add else [], own), path.stem)
        path.write_text(as_text(catalog), "utf-8")
        print(f"{path}: {len(catalog.faults)} faults and {len(catalog.fallbacks)} forms of fallback.")


if __name__ == "__main__":
    app()
