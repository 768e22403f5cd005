"""One survey: it sweeps the models, gives each distinct fault a run of its own, and writes what it has found."""

import contextlib
import itertools
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bisect_ort.commands.check.models import find_models, folders_for
from bisect_ort.commands.job_folder import Layout, claimed
from bisect_ort.commands.survey import results, samples
from bisect_ort.commands.survey.examining import FAULTS, MODELS, OTHERS, Examination, Examiner
from bisect_ort.commands.survey.fallbacks import FallbackTester, fallbacks_in
from bisect_ort.commands.survey.forms import FormMaker
from bisect_ort.commands.survey.grouping import Groups
from bisect_ort.commands.survey.results import SURVEY, SURVEY_VERSION, Other, Survey
from bisect_ort.commands.survey.samples import Generated, Sample
from bisect_ort.commands.survey.sweep import COSTLY, Sweep, Tried
from bisect_ort.discovery import CHECK_MARKER
from bisect_ort.disk import discard, empty_folder, remove
from bisect_ort.errors import BadInputError
from bisect_ort.graph.case import Case
from bisect_ort.graph.load import read_outline
from bisect_ort.known.matching import Matcher
from bisect_ort.known.records import KNOWN_FAULTS_VERSION, Catalog
from bisect_ort.prepare import launcher_for, runtime_identity, settings_of
from bisect_ort.progress import Listener
from bisect_ort.report.known_files import KNOWN_FAULTS, as_text, has_web_kernels
from bisect_ort.report.records import read_record
from bisect_ort.report.workspace import JOURNAL, SCRATCH, is_result_in
from bisect_ort.report.writer import to_json, write_report
from bisect_ort.runtime.scheduler import Scheduler
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import KeptRuntimes, choose_target
from bisect_ort.trials.budget import Limits
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.leftovers import ONLY_IN_A_USED_PROCESS
from bisect_ort.trials.processes import proven_backends
from bisect_ort.trials.rules import Rules
from bisect_ort.units import counted

USUAL_MODELS = 12  # of each operator
SECONDS_OF_A_TRIAL, SECONDS_OF_A_FAULT = 30, 300  # for small models
SHARE_OF_THE_SWEEP, SHARE_OF_THE_FALLBACKS = 0.4, 0.2  # of what is left of --max-time
MOST_COSTLY_FAULTS = 3  # that get a run, since each may reset the GPU several times
MOST_FRUITLESS_RUNS = 2  # of models that fail alike
_OWN_FILES = (JOURNAL, SURVEY, KNOWN_FAULTS)
_LAYOUT = Layout("survey", lambda name: name in _OWN_FILES)
_FILE_OF_A_MODEL = re.compile(rf"{MODELS}/[\w-]+/(model\.onnx(\.data)?|test_data_set_\d+/input_\d+\.pb)")


@dataclass(frozen=True)
class Sources:
    """Where the models of a survey come from. Beside others, they are generated only if that is asked for."""

    paths: Sequence[Path] = ()
    backend_tests: bool = False
    operators: Sequence[str] = ()
    models: int | None = None  # of each operator and chain

    @property
    def rounds(self) -> int:
        has_others = (self.paths or self.backend_tests) and not self.operators
        return self.models or (0 if has_others else USUAL_MODELS)

    @property
    def identity(self) -> dict[str, object]:
        """What `--resume` must be given again, since a survey of other models would drop the faults so far."""
        return {
            "PATH": sorted(path.as_posix() for path in self.paths),
            "--backend-tests": self.backend_tests,
            "--operator": sorted(self.operators),
            "--models": self.rounds,
        }


def survey(sources: Sources, options: Options, listener: Listener) -> tuple[int, str]:
    """Surveys the provider of `options`, and returns the exit code and the table of results."""
    if options.reference == "none":
        raise BadInputError("A survey needs a reference, which tells it the models that are valid.")
    formulas, files = samples.formulas_with(sources.operators), find_models(sources.paths) if sources.paths else []
    for path in files:  # a file that is no model is refused before the hours of work on the others
        read_outline(path)
    out, started = Path(options.out or "bisect-ort-survey").absolute(), time.monotonic()
    with contextlib.ExitStack() as stack:
        may_replace = options.overwrite or options.resume
        stack.enter_context(claimed(out, _LAYOUT, partial(_is_own_file, out), files, may_replace=may_replace))
        stack.callback(discard, out / SCRATCH)
        work = _Survey(out, sources, options, listener, started, stack)
        try:
            work.sweep(sources, formulas, files)
            work.learn_fallbacks(SHARE_OF_THE_FALLBACKS)
            work.look_into_failures()
            work.learn_fallbacks()  # again, since a fault's operator has many more models by now
        finally:
            found = work.write()
    return 1 if found.faults else 4 if found.unfinished else 0, results.as_table(found, out)


def _is_own_file(out: Path, name: str) -> bool:
    folder, _, inner = name.partition("/")
    is_of_a_run = folder in (FAULTS, OTHERS) and is_result_in(out / folder, inner)
    return (out / CHECK_MARKER).exists() and bool(name in _OWN_FILES or is_of_a_run or _FILE_OF_A_MODEL.fullmatch(name))


class _Survey:
    """The state of one survey. Every step is deterministic and journaled, so `--resume` only runs them again."""

    def __init__(
        self,
        out: Path,
        sources: Sources,
        options: Options,
        listener: Listener,
        started: float,
        stack: contextlib.ExitStack,
    ) -> None:
        self._out, self._options, self._listener, self._started = out, options, listener, started
        self._deadline = started + (options.max_seconds or math.inf)
        scratch = empty_folder(out / SCRATCH)
        kept = stack.enter_context(contextlib.closing(KeptRuntimes(scratch, Scheduler())))
        (runtimes := kept.runtimes_for(options, listener)).start()
        launcher = stack.enter_context(contextlib.closing(launcher_for(options, runtimes, scratch)))
        target = choose_target(options, runtimes, listener)
        backends = proven_backends(runtimes, launcher, target, None, listener)
        self._found = Survey(seed=options.seed, target=target, environment=runtimes.describe(target))
        if not options.resume:  # only now, so that a typo costs nothing
            for name in (*_OWN_FILES, FAULTS, OTHERS, MODELS):
                remove(out / name)
        identity = {"--seed": options.seed} | runtime_identity(self._found.environment) | settings_of(target, options)
        journal = stack.enter_context(contextlib.closing(Journal(out / JOURNAL, identity | sources.identity)))
        rules = Rules(timeout=options.timeout_seconds or SECONDS_OF_A_TRIAL, memory_limit=launcher.memory_limit)
        self._harness = Harness(backends, rules, journal, Listener(), Limits(self._deadline), started)
        self._generated, self._sweep = Generated(options.seed), Sweep(self._harness, target)
        self._maker = FormMaker(self._harness, self._sweep, self._generated)
        self._fallback_tester = FallbackTester(self._sweep, self._generated, self._harness.budget)
        self._groups, self._examiner = Groups(self._maker), Examiner(out, options, kept, journal)
        self._large: list[tuple[Path, str]] = []  # the models that get a run of their own, with their names
        self._settled: set[Tried] = set()
        self._fruitless: list[Tried] = []  # their runs have shown no fault of the runtime
        self._swept = self._passed_over = 0
        self._not_swept = "The sweep was interrupted."
        self._large_ones_run = self._large_ones_failed = 0

    def sweep(self, sources: Sources, formulas: Sequence[str], files: Sequence[Path]) -> None:
        """Runs the small models. Each round has one of every formula, so that a short survey covers them all."""
        given = []
        for path, name in zip(files, folders_for(files), strict=True):
            given += [sample] if (sample := samples.small_sample(path, name)) else []
            self._large += [] if sample else [(path, name)]
        given += samples.backend_tests(sources.operators) if sources.backend_tests else ()
        rounds = ([self._generated.sample(each, number) for each in formulas] for number in range(sources.rounds))
        with self._harness.budget.within_share(SHARE_OF_THE_SWEEP):
            for batch in filter(None, itertools.chain([given], rounds)):
                self._sweep.run(batch)
                self._swept = len(self._sweep.tried)
                failed = sum(each.failure is not None for each in self._sweep.tried)
                self._listener.notice(f"{counted(len(self._sweep.tried), 'model')} run, of which {failed:,} failed.")
                if not all(map(self._sweep.has_seen, batch)):
                    self._not_swept = "--max-time ended the sweep before every model was run. --resume goes on."
                    return
        self._not_swept = ""

    def learn_fallbacks(self, share: float = 1) -> None:
        """Learns which nodes are left to the CPU provider, within that share of the time."""
        with self._harness.budget.within_share(share):
            self._fallback_tester.test(fallbacks_in(self._sweep.tried))

    def look_into_failures(self) -> None:
        """Examines the large models, and then each small one that fails and that no fault so far explains."""
        while self._large and self._has_time:
            path, name = self._large[0]
            self._listener.notice(f"Examining {path}.")
            examination = self._examiner.examine_file(
                path, name, self._seconds_left if self._options.max_time else None
            )
            if examination.ending == "cut_short":
                return
            del self._large[0]
            self._keep_large_one(path, name, examination)
        while self._has_time and (tried := next(iter(self._waiting), None)):
            if not (self._groups.takes(tried) or self._examine(tried)):
                return
            self._settled.add(tried)

    @property
    def _waiting(self) -> list[Tried]:
        """The failures that are not settled. Single nodes come first, since their faults explain many chains.

        Those that were only met while narrowing down a fault come last, or one operator could take all the time.
        """
        waiting = [
            (at, each) for at, each in enumerate(self._sweep.tried) if each.failure and each not in self._settled
        ]
        waiting.sort(key=lambda pair: (pair[0] >= self._swept, "(" in (pair[1].sample.formula or "")))
        return [each for _, each in waiting]

    def _examine(self, tried: Tried) -> bool:
        """Gives a failing sample its run. Returns False if the time ran out before that had a result."""
        assert tried.failure
        costly = sum(group.symptom.kind in COSTLY for group in self._groups.all)
        if tried.failure.kind in COSTLY and costly >= MOST_COSTLY_FAULTS:
            text = f"{tried.sample.name} has {tried.failure.phrase}, and was not reduced, so as to spare the GPU."
            self._found.unfinished.append(f"{text} A survey of just its --operator does that.")
            return True
        if sum(map(tried.is_like, self._fruitless)) >= MOST_FRUITLESS_RUNS:
            self._passed_over += 1
            self._sweep.withdraw(tried)
            return True
        may_be_unwritten = tried.failure.kind == "mismatch" and tried.sample.is_empty
        if may_be_unwritten and not self._sweep.fails_in_a_new_process(tried.sample.case):
            self._found.unfinished.append(f"{tried.sample.name} has no repro. {ONLY_IN_A_USED_PROCESS}")
            self._give_up(tried)
            return True
        self._listener.notice(f"Reducing {tried.sample.name}, which has {tried.failure.phrase}.")
        seconds, timeout = min(self._seconds_left, SECONDS_OF_A_FAULT), self._harness.rules.full_seconds
        examination = self._examiner.examine_sample(tried.sample, seconds, timeout)
        if examination.ending == "cut_short" and not self._has_time:
            return False
        if examination.ending == "passes":
            self._found.others.append(Other(tried.sample.name, "It passes in a run of its own."))
        if not any(each.is_the_runtimes for each in examination.faults):
            self._give_up(tried)
        self._keep(examination, tried.sample.name, tried.sample)
        return True

    def _give_up(self, tried: Tried) -> None:
        self._sweep.withdraw(tried)
        self._fruitless.append(tried)

    def _keep_large_one(self, path: Path, name: str, examination: Examination) -> None:
        self._large_ones_run += examination.ending != "unsettled"
        self._large_ones_failed += examination.ending == "reduced"
        case = None if examination.ending == "unsettled" else Case(read_outline(path), [], path.parent)
        if case and examination.ending == "passes":
            self._maker.healthy.append(Matcher(case))
        self._keep(examination, name, Sample(name, case) if case else None)

    def _keep(self, examination: Examination, name: str, source: Sample | None) -> None:
        if examination.ending in ("unsettled", "cut_short"):
            self._found.unfinished.append(f"{name} has no verdict. {examination.remark or 'Its time ran out.'}")
        for reduced in examination.faults:
            if not reduced.is_the_runtimes:
                assert reduced.report.diagnosis
                self._found.others.append(Other(name, reduced.report.diagnosis.sentence))
            elif self._groups.add(reduced, source):
                self._examiner.promote(reduced.run)

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def _has_time(self) -> bool:
        return self._seconds_left > 1

    def write(self) -> Survey:
        """Writes the results and what is left undone. Those from before a --resume stand until it catches up."""
        unfinished, sweep = self._found.unfinished, self._sweep
        if (self._not_swept or self._waiting or self._large) and (self._out / SURVEY).exists():
            earlier = read_record(self._out / SURVEY, Survey, SURVEY_VERSION)
            if len(earlier.faults) > len(self._groups.all):
                return earlier
        unfinished += filter(None, [self._not_swept])
        for count, what in ((len(self._waiting), "failing model"), (len(self._large), "given model")):
            unfinished += [f"{counted(count, what)} had no turn. --resume goes on."] * bool(count)
        if self._passed_over:
            models = counted(self._passed_over, "failing model")
            unfinished.append(
                f"{models} got no run, since the runs of others like them showed no fault of the runtime."
            )
        for operator, count in sweep.held_back.items():
            unfinished.append(f"{counted(count, 'model')} with {operator} had no turn, since one harmed the target.")
        self._write_files()
        return self._found

    def _write_files(self) -> None:
        found, sweep, groups = self._found, self._sweep, self._groups
        forms = {group: groups.final_forms(group) for group in groups.all}
        found.faults = [results.surveyed(*each) for each in forms.items()]
        found.models, found.sessions, found.refused = (
            len(sweep.tried) + self._large_ones_run,
            sweep.sessions,
            sweep.refused,
        )
        found.failed = sum(each.failure is not None for each in sweep.tried) + self._large_ones_failed
        found.seconds = round(time.monotonic() - self._started, 1)
        catalog = Catalog(
            version=KNOWN_FAULTS_VERSION,
            provider=found.target.facts.name,
            has_web_kernels=has_web_kernels(found.target.provider, self._options),
            seen_on=[f"{results.where(found)}: {counted(found.models, 'model')}, seed {found.seed}"],
            faults=[results.as_known(*each) for each in forms.items()],
            fallbacks=self._fallback_tester.fallbacks,
        )
        write_report(self._out / KNOWN_FAULTS, as_text(catalog))
        write_report(self._out / SURVEY, to_json(found))
