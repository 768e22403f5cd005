"""The commands. Each returns its exit code, and imports its work late so that `--help` is quick."""

import contextlib
import difflib
import gc
import glob
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bisect_ort.cli.flags import with_flags
from bisect_ort.cli.terminal import PlainLines, progress, say, show_result, wait_for_enter
from bisect_ort.errors import NOT_FIXED, BadInputError
from bisect_ort.progress import Listener
from bisect_ort.settings.options import PathLike, options_from
from bisect_ort.version import VERSION

if TYPE_CHECKING:
    from bisect_ort.settings.pyproject import SettingsFile

Flags = dict[str, Any]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Read the settings from here. Default: the nearest pyproject.toml."),
]
NoConfig = Annotated[bool, typer.Option("--no-config", help="Read no settings file.")]
Models = Annotated[list[Path], typer.Argument(metavar="PATH", help="Models, folders or wildcards.", readable=False)]
JUnit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]
Repro = Annotated[Path, typer.Argument(metavar="REPRO", help="A repro's folder, or repro.zip.", readable=False)]


def _show_version(is_asked_for: bool) -> None:
    if is_asked_for:
        say(f"bisect-ort {VERSION}")
        raise typer.Exit


def _commands_and_paths(incomplete: str) -> list[str]:
    """Returns what the shell offers for the first word."""
    paths = glob.glob(f"{glob.escape(incomplete)}*")  # noqa: PTH207
    return [*SUBCOMMANDS, *paths] if any(name.startswith(incomplete) for name in SUBCOMMANDS) else []


def _refuse_mistyped_command(model: Path) -> Path:
    close = difflib.get_close_matches(str(model), SUBCOMMANDS, 1)
    if close and not model.suffix and not model.exists():
        raise typer.BadParameter(f"There is no file or command {str(model)!r}. Did you mean `bisect-ort {close[0]}`?")
    return model


def _settings(config: Path | None, no_config: bool, listener: Listener) -> "SettingsFile":
    from bisect_ort.settings.pyproject import SettingsFile, load_settings

    settings = SettingsFile() if no_config else load_settings(config)
    if settings.path:
        listener.notice(f"Using the settings in {settings.path}.")
    return settings


def _remark_on(python: PathLike | None) -> None:
    from bisect_ort.runtime.installation import remarks_on_choice

    for remark in remarks_on_choice(python):
        say(remark, sys.stderr)


def _require_python(what: str) -> None:
    from bisect_ort.runtime.installation import own_program

    if own_program():
        raise BadInputError(f"{what} needs Python, and bisect-ort.exe has none to offer. Install the Python package.")


@contextlib.contextmanager
def _importing_quickly() -> Iterator[None]:
    """Speeds up the imports in its block, which make many objects and no garbage, by keeping the collector off them.

    It also starts numpy with one thread, since idle ones would spin while the workers need the cores. That variable is
    removed afterwards, so that a --test command does not inherit it.
    """
    name = "OPENBLAS_NUM_THREADS"
    is_ours = name not in os.environ
    os.environ.setdefault(name, "1")
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
    if is_ours:
        del os.environ[name]


@with_flags
def reduce(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help="An .onnx file, or a folder that holds one.",
            readable=False,
            callback=_refuse_mistyped_command,
            autocompletion=_commands_and_paths,
        ),
    ],
    *,
    flags: Flags,
    config: Config = None,
    no_config: NoConfig = False,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> int:
    """Finds the smallest part of MODEL that fails in ONNX Runtime, and writes a repro, the cause and a way to ship.

    \b
    Examples:
      bisect-ort model.onnx --ep dml                    a repro and the cause
      bisect-ort model.onnx --ep dml --fix              also a model that runs
      bisect-ort model.onnx --inputs inputs.npz --all   every fault
      bisect-ort int8.onnx --original float32.onnx      what a conversion broke

    \b
    Other commands, each with its own --help:
      bisect-ort check PATH...             check many models, for CI
      bisect-ort scan PATH... --ep dml     list known faults, with no GPU
      bisect-ort survey --ep dml           find a provider's faults
      bisect-ort replay REPRO              does a repro still fail?
      bisect-ort releases REPRO            which release broke or fixed it?
      bisect-ort capture -- python app.py  save what fails in a program
      bisect-ort kit PATH... --ep dml      a test for a customer's machine
      bisect-ort open FILE                 what such a kit has found
      bisect-ort doctor                    can this machine run the provider?

    \b
    Exit codes:
      0 a repro was written       3 the provider cannot be used
      1 the model does not fail   4 unconfirmed, or the check is unfinished
      2 bad input                 5 --fix found no fix
      130 interrupted
    """
    from bisect_ort import api
    from bisect_ort.discovery import only_model_in

    with progress() as listener:
        options = _settings(config, no_config, listener).options_for(
            only_model_in(model) if model.is_dir() else model, flags
        )
        if not options.targets:
            _remark_on(options.runtime)
        result = api.run(model, options, listener, _importing_quickly)
    show_result(result.summary)
    if result.status == "reduced" and options.wants_fix and not result.fixed:
        return NOT_FIXED
    return 0 if result.status == "reduced" else 4 if result.failed else 1


@with_flags
def check(
    paths: Models,
    *,
    flags: Flags,
    junit: JUnit = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Known failures, which do not fail the job.")
    ] = None,
    update_baseline: Annotated[bool, typer.Option("--update-baseline", help="Write today's failures into it.")] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    config: Config = None,
    no_config: NoConfig = False,
) -> int:
    """Checks the models in these files and folders, and reduces those that fail. --max-time is for the whole job.

    \b
    Examples:
      bisect-ort check models --ep dml --junit junit.xml --max-time 20m
      bisect-ort check models --baseline known.json --update-baseline

    \b
    Exit codes, of which the highest wins:
      0 nothing fails     3 the provider cannot be used
      1 something fails   4 the check of a model is unfinished
      2 bad input         5 --fix found no fix for a model
    """
    from bisect_ort.commands.check import job

    if scheduler:
        _require_python("--scheduler")
    with progress(shows_phases=False) as listener:
        settings, outputs = _settings(config, no_config, listener), job.Outputs(junit, baseline, update_baseline)
        if not (common := settings.options_for(None, flags)).targets:
            _remark_on(common.runtime)
        code, table = job.check(paths, settings, flags, outputs, scheduler, listener)
    show_result(table)
    return code


@with_flags
def scan(
    paths: Models, *, flags: Flags, junit: JUnit = None, config: Config = None, no_config: NoConfig = False
) -> int:
    """Lists the nodes that match a known fault or fallback of a provider. It needs no GPU and no provider.

    With --fix it writes each model with the known rewrites, proved on the CPU provider.

    \b
    Examples:
      bisect-ort scan models --ep dml --junit junit.xml
      bisect-ort scan model.onnx --ep dml --fix --known-faults our-survey
      bisect-ort scan model.onnx --ep webgpu --runtime onnxruntime-web

    \b
    Exit codes, of which the highest wins:
      0 no known fault   2 bad input
      1 a known fault    5 --fix could not repair a model
    """
    from bisect_ort.commands.scan import job

    with progress(shows_phases=False) as listener:
        code, table = job.scan(paths, _settings(config, no_config, listener), flags, junit, listener)
    show_result(table)
    return code


@with_flags
def survey(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]", help="Models, folders or wildcards to survey.", readable=False),
    ] = None,
    *,
    flags: Flags,
    operator: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Generate only models with this operator. Repeatable.")
    ] = None,
    models: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=10_000, help="Models to generate of each operator and chain. Default: 12."
        ),
    ] = None,
    backend_tests: Annotated[bool, typer.Option("--backend-tests", help="Survey ONNX's backend tests.")] = False,
) -> int:
    """Finds the faults of a provider with generated models, or with given ones. Each gets a repro, a trigger and a fix.

    \b
    Examples:
      bisect-ort survey --ep dml --out our-survey --max-time 1h
      bisect-ort survey --ep webgpu --operator Conv --models 200
      bisect-ort survey models --ep dml

    \b
    Exit codes:
      0 no fault was found   2 bad input                     4 none so far, and it is unfinished
      1 a fault was found    3 the provider cannot be used
    """
    from bisect_ort.commands.survey import job

    _remark_on(flags.get("runtime"))
    with progress(shows_phases=False) as listener:
        sources = job.Sources(paths or (), backend_tests, operator or (), models)
        code, table = job.survey(sources, options_from(flags), listener)
    show_result(table)
    return code


@with_flags
def replay(repro: Repro, flags: Flags) -> int:
    """Says whether REPRO still fails the same way, fails differently, or is fixed.

    It runs with the recorded provider and settings, unless flags say otherwise. The script in the repro is never run.

    Example: bisect-ort replay model-repro/repro.zip --runtime new/.venv

    Exit codes: 0 fixed, 1 fails.
    """
    from bisect_ort.commands import replay as replaying

    _remark_on(flags.get("runtime"))
    with progress() as listener, replaying.stored_repro(repro) as stored:
        replayed = replaying.replay(stored, replaying.replay_options(stored.manifest, flags, listener), listener)
    show_result(str(replayed))
    return int(replayed.verdict != "fixed")


@with_flags
def releases(
    repro: Repro,
    *,
    flags: Flags,
    package: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the provider's usual package.")] = None,
) -> int:
    """Finds the ONNX Runtime release in which REPRO starts to fail, and the one that fixes it.

    Downloads releases into cached environments, made from --runtime.

    Example: bisect-ort releases model-repro/repro.zip

    Exit codes: 0 the newest passes, 1 it fails.
    """
    _require_python("`releases`")
    from bisect_ort.commands.releases import search_releases
    from bisect_ort.commands.replay import replay_options, stored_repro

    with progress(shows_phases=False) as listener, stored_repro(repro) as stored:
        code, findings = search_releases(stored, replay_options(stored.manifest, flags, listener), package, listener)
    show_result(findings)
    return code


def capture(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="How to start the program.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")] = Path("bisect-ort-capture"),
    every_session: Annotated[
        bool, typer.Option("--every-session", help="Also save sessions that did not fail, as wrong results never do.")
    ] = False,
) -> int:
    """Runs your Python program, and saves the model, settings and inputs of each session that fails or crashes in it.

    Press Ctrl-C to capture a hang.

    Example: bisect-ort capture -- python app.py

    Exit codes: 0 something was saved, 1 nothing was.
    """
    from bisect_ort.commands.capture.program import capture

    code, said = capture(command, out, every_session=every_session)
    say(said)
    return code


@with_flags
def kit(
    paths: Models,
    *,
    flags: Flags,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The zip to write.")] = Path("bisect-ort-kit.zip"),
    program: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="bisect-ort-windows.zip or its folder, unless bisect-ort.exe runs this."),
    ] = None,
    config: Config = None,
    no_config: NoConfig = False,
) -> int:
    """Writes a zip that tests models on a customer's Windows machine, with nothing installed.

    The customer double-clicks, and sends one small file back, for `bisect-ort open`. --max-time is for the whole test,
    and is 20 minutes by default.

    Example: bisect-ort kit models --ep dml --runtime app
    """
    from bisect_ort.commands.kit.packing import write_kit

    with progress(shows_phases=False) as listener:
        said = write_kit(paths, _settings(config, no_config, listener), flags, out, program, listener)
    show_result(said)
    return 0


def run_kit(folder: Path) -> int:
    """Runs the kit in a folder, which bisect-ort.exe does when it is started there with no arguments."""
    from bisect_ort.commands.kit.running import KitRun

    with contextlib.ExitStack() as stack:
        run = KitRun(folder, stack)
        say(run.introduction())
        wait_for_enter("Press Enter to begin.")
        with progress() as listener:
            said = run.run(listener)
    show_result(said)
    return 0


@with_flags
def open(
    answer: Annotated[Path, typer.Argument(metavar="FILE", help="What the customer has sent back.", readable=False)],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]", help="Your copies of the models. Default: look below here.", readable=False),
    ] = None,
    *,
    flags: Flags,
    config: Config = None,
    no_config: NoConfig = False,
) -> int:
    """Shows the answer of a kit, and writes its repros. Nothing in the file is run as code.

    A fix that was verified there is made again from your own copy of the model, proved, and checked by its hash.

    Example: bisect-ort open send-this-back.zip models

    Exit codes: 0 opened, 2 bad input, 5 a fix could not be made again.
    """
    from bisect_ort.commands.kit.opening import open_answer

    with progress(shows_phases=False) as listener:
        code, said = open_answer(answer, paths or (), _settings(config, no_config, listener), flags, listener)
    show_result(said)
    return code


@with_flags
def doctor(flags: Flags) -> int:
    """Shows the runtime, its providers and the GPUs, and runs a known-good model.

    Example: bisect-ort doctor --ep dml
    """
    from bisect_ort.commands.doctor import examine_machine

    _remark_on(flags.get("runtime"))
    for line in examine_machine(options_from(flags), PlainLines(shows_phases=False)):
        say(line)
    return 0


SUBCOMMANDS = {
    command.__name__: command for command in (check, scan, survey, replay, releases, capture, kit, open, doctor)
}
