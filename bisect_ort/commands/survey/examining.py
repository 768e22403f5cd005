"""Gives one model of a survey a whole run with `--fix`, and reads the faults that the run has written."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bisect_ort import api
from bisect_ort.commands.survey.samples import Sample
from bisect_ort.discovery import inputs_beside
from bisect_ort.disk import move, remove
from bisect_ort.errors import BadInputError, NotTestedError, UnconfirmedError
from bisect_ort.facts.fix import Change
from bisect_ort.facts.unfinished import is_cut_short
from bisect_ort.graph.placement import with_loggable_names
from bisect_ort.graph.test_data import read_case, write_case
from bisect_ort.graph.weights import inlined
from bisect_ort.progress import Listener
from bisect_ort.remedy.fix.by_rewriting import OFF_THE_PROVIDER
from bisect_ort.report.records import read_report
from bisect_ort.report.schema import Report
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import KeptRuntimes
from bisect_ort.trials.journal import Journal

FAULTS, OTHERS, MODELS = "faults", "others", "models"  # the folders of a survey
FixKind = Literal["on_the_provider", "off_the_provider", "none"]


@dataclass(frozen=True)
class Reduced:
    """One fault that a run has confirmed."""

    report: Report
    number: int  # among the faults of its run
    run: str  # the name of that run's folder
    folder: str  # its own, relative to that
    repro: Sample
    twin: Sample | None

    @property
    def aspects(self) -> list[str]:
        return self.report.diagnosis.aspects if self.report.diagnosis else []

    @property
    def is_the_runtimes(self) -> bool:
        return self.report.diagnosis is None or self.report.diagnosis.blames_the_target

    @property
    def changes(self) -> list[Change]:
        """Those that were made for this fault, if its model has been fixed."""
        return [each for each in self.report.fix.changes if each.fault == self.number] if self.report.fix else []

    @property
    def fix(self) -> FixKind:
        if self.report.fix is None:
            return "none"
        steps = {step for change in self.changes or self.report.fix.changes for step in change.rewrite.split(" + ")}
        return "on_the_provider" if steps.isdisjoint(OFF_THE_PROVIDER) else "off_the_provider"


@dataclass(frozen=True)
class Examination:
    """How the run of one model has ended."""

    ending: Literal["passes", "reduced", "unsettled", "cut_short"]
    faults: list[Reduced]
    remark: str = ""  # why it is unsettled


class Examiner:
    """Runs each model once: the journal remembers those that are finished. Results start out under `others/`."""

    def __init__(self, out: Path, options: Options, kept: KeptRuntimes, journal: Journal) -> None:
        self._out, self._kept, self._journal = out, kept, journal
        self._options = replace(options, fix=True, no_known_faults=True, resume=False, overwrite=True)

    def examine_sample(self, sample: Sample, seconds: float, timeout: float) -> Examination:
        """Writes a small model under `models/`, and examines it from there. `timeout` is that of one trial."""
        folder = self._out / MODELS / sample.name
        folder.parent.mkdir(exist_ok=True)
        write_case(folder, sample.case)
        return self._examine(
            folder / "model.onnx", sample.name, replace(self._options, max_time=seconds, timeout=timeout)
        )

    def examine_file(self, path: Path, name: str, seconds: float | None) -> Examination:
        return self._examine(path, name, replace(self._options, max_time=seconds))

    def promote(self, run: str) -> None:
        """Moves the results of a run to `faults/`, since it has shown a distinct one."""
        if (self._out / OTHERS / run).exists():
            (self._out / FAULTS).mkdir(exist_ok=True)
            move(self._out / OTHERS / run, self._out / FAULTS / run)

    def _examine(self, path: Path, name: str, options: Options) -> Examination:
        folder = next(filter(Path.exists, [self._out / FAULTS / name]), self._out / OTHERS / name)
        ending = self._journal.get(key := f"examined {name}")
        if ending is None or (ending[0] == "reduced" and not (folder / "report.json").exists()):
            remove(folder)
            folder = self._out / OTHERS / name
            ending = self._run(path, replace(options, out=folder, inputs=inputs_beside(path)))
            if ending[0] != "cut_short":
                self._journal.put(key, ending)
        return Examination(ending[0], list(faults_in(folder)) if ending[0] == "reduced" else [], ending[1])

    def _run(self, path: Path, options: Options) -> tuple[str, str]:
        try:
            result = api.run(path, options, Listener(), kept=self._kept)
        except (BadInputError, NotTestedError, UnconfirmedError) as error:
            return "unsettled", str(error)
        if is_cut_short(result.unfinished) and not result.faults:
            return "cut_short", ""
        if result.faults or not result.failed:
            return "reduced" if result.faults else "passes", ""
        return "unsettled", result.summary.partition("\n")[0]


def faults_in(run: Path) -> Iterator[Reduced]:
    for number, folder in enumerate(read_report(run).faults or ["."], start=1):
        if (report := read_report(run / folder)).status == "reduced":
            repro, twin = (_sample_in(run / folder / name) for name in ("repro", "twin"))
            assert repro
            yield Reduced(report, number, run.name, folder, repro, twin)


def _sample_in(folder: Path) -> Sample | None:
    """Reads a repro or a twin with its weights, since its folder may be moved."""
    if not folder.is_dir():
        return None
    case = read_case(folder)
    return Sample(folder.name, with_loggable_names(case.with_model(inlined(case.model, folder))))
