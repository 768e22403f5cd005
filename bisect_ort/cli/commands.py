"""The commands. Each returns its exit code, and imports its work late so that `--help` is quick."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bisect_ort.cli.flags import OTHER, with_flags
from bisect_ort.cli.terminal import PlainLines, progress, say, show_result
from bisect_ort.errors import NOT_FIXED
from bisect_ort.progress import Listener
from bisect_ort.settings.options import PathLike, options_from

if TYPE_CHECKING:
    from bisect_ort.settings.pyproject import SettingsFile

Flags = dict[str, Any]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="Read [tool.bisect-ort] from here. Default: the nearest pyproject.toml.",
        rich_help_panel=OTHER,
    ),
]
NoConfig = Annotated[bool, typer.Option("--no-config", help="Read no settings file.", rich_help_panel=OTHER)]
Repro = Annotated[Path, typer.Argument(metavar="REPRO", help="A repro folder, or repro.zip.", show_default=False)]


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


@contextlib.contextmanager
def _one_blas_thread() -> Iterator[None]:
    """numpy's idle threads would spin while the workers need the cores. A --test command must not inherit this."""
    name = "OPENBLAS_NUM_THREADS"
    is_ours = name not in os.environ
    os.environ.setdefault(name, "1")
    yield
    if is_ours:
        del os.environ[name]


@with_flags
def reduce(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An .onnx file, or a folder that holds one.", show_default=False)
    ],
    flags: Flags,
    config: Config = None,
    no_config: NoConfig = False,
) -> int:
    """Finds the smallest part of MODEL that fails in ONNX Runtime, and writes a repro, the cause and a way to ship.

    \b
    Other commands, each with its own --help:
      bisect-ort check PATH...             check many models, for CI
      bisect-ort replay REPRO              does a repro still fail?
      bisect-ort releases REPRO            which release broke it, and which fixed it?
      bisect-ort capture -- python app.py  save the model and inputs that fail in a program
      bisect-ort doctor                    can this machine run the provider?

    Exit codes: 0 a repro was written, 1 the model does not fail, 2 bad input, 3 the provider cannot be used, 4 no
    repro could be confirmed or a limit ended the check, 5 --fix found no fix, 130 interrupted.
    """
    from bisect_ort import api
    from bisect_ort.discovery import only_model_in

    with progress() as listener:
        options = _settings(config, no_config, listener).options_for(
            only_model_in(model) if model.is_dir() else model, flags
        )
        _remark_on(options.python)
        result = api.run(model, options, listener, _one_blas_thread)
    show_result(result.summary)
    if result.status == "reduced" and options.wants_fix and not result.fixed:
        return NOT_FIXED
    return 0 if result.status == "reduced" else 4 if result.failed else 1


@with_flags
def check(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Models and folders.", show_default=False)],
    flags: Flags,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Known failures, which do not fail the job.")
    ] = None,
    update_baseline: Annotated[bool, typer.Option("--update-baseline", help="Write today's failures into it.")] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    config: Config = None,
    no_config: NoConfig = False,
) -> int:
    """Checks every model, and reduces those that fail. --max-time is for the whole job.

    Exit codes: 0 nothing fails, 1 something fails, 2 bad input, 3 the provider cannot be used, 4 a limit ended the
    check of a model that may be wrong, 5 --fix found no fix for a model. The highest wins.
    """
    from bisect_ort.commands.check import job

    with progress(shows_phases=False) as listener:
        settings, outputs = _settings(config, no_config, listener), job.Outputs(junit, baseline, update_baseline)
        _remark_on(settings.options_for(None, flags).python)
        code, table = job.check(paths, settings, flags, outputs, scheduler, listener)
    show_result(table)
    return code


@with_flags
def replay(repro: Repro, flags: Flags) -> int:
    """Says whether a repro still fails the same way, fails differently, or is fixed.

    It runs with the recorded provider and settings, unless flags say otherwise. The script in the repro is never run.
    Exit codes: 0 fixed, 1 fails.
    """
    from bisect_ort.commands import replay as replaying

    _remark_on(flags.get("python"))
    with progress() as listener, replaying.stored_repro(repro) as stored:
        replayed = replaying.replay(stored, replaying.replay_options(stored.manifest, flags, listener), listener)
    show_result(str(replayed))
    return int(replayed.verdict != "fixed")


@with_flags
def releases(
    repro: Repro,
    flags: Flags,
    package: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the provider's usual package.")] = None,
) -> int:
    """Finds the ONNX Runtime release in which a repro starts to fail, and the one that fixes it.

    Downloads releases into cached environments, made from --python. Exit codes: 0 the newest passes, 1 it fails.
    """
    from bisect_ort.commands.releases import search_releases
    from bisect_ort.commands.replay import replay_options, stored_repro

    with progress(shows_phases=False) as listener, stored_repro(repro) as stored:
        code, findings = search_releases(stored, replay_options(stored.manifest, flags, listener), package, listener)
    show_result(findings)
    return code


def capture(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="A Python program.", show_default=False)
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")] = Path("bisect-ort-capture"),
    every_session: Annotated[
        bool, typer.Option("--every-session", help="Also save sessions that did not fail, as wrong results never do.")
    ] = False,
) -> int:
    """Runs your program, and saves the model, settings and inputs of each session that fails or crashes in it.

    Press Ctrl-C to capture a hang. Exit codes: 0 something was saved, 1 nothing was.
    """
    from bisect_ort.commands.capture.program import capture

    code, said = capture(command, out, every_session=every_session)
    say(said)
    return code


@with_flags
def doctor(flags: Flags) -> int:
    """Shows the runtime, its providers and the GPUs, and runs a known-good model."""
    from bisect_ort.commands.doctor import examine_machine

    _remark_on(flags.get("python"))
    for line in examine_machine(options_from(flags), PlainLines(shows_phases=False)):
        say(line)
    return 0
