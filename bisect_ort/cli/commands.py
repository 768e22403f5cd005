"""The commands. Each returns its exit code, and imports its work late so that `--help` is quick."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bisect_ort.cli.flags import OTHER, Command, HeadedOption, with_flags
from bisect_ort.cli.terminal import PlainLines, progress, say, show_result
from bisect_ort.errors import NOT_FIXED
from bisect_ort.progress import Listener
from bisect_ort.settings.options import PathLike, options_from

if TYPE_CHECKING:
    from bisect_ort.settings.pyproject import SettingsFile

Flags = dict[str, Any]
PATH = click.Path(path_type=Path, readable=False)  # the commands say what is wrong with one


def _with_settings_file(command: Command) -> Command:
    option = functools.partial(click.option, cls=HeadedOption, heading=OTHER)
    where = "Read [tool.bisect-ort] from here. Default: the nearest pyproject.toml."
    option("--no-config", is_flag=True, help="Read no settings file.")(command)
    return option("--config", type=PATH, metavar="FILE", help=where)(command)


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
@_with_settings_file
@click.argument("model", type=PATH)
def reduce(model: Path, flags: Flags, config: Path | None, no_config: bool) -> int:
    """Finds the smallest part of MODEL that fails in ONNX Runtime, and writes a repro, the cause and a way to ship.

    MODEL is an .onnx file, or a folder that holds one.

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
@_with_settings_file
@click.argument("paths", type=PATH, metavar="PATH...", nargs=-1, required=True)
@click.option("--junit", type=PATH, metavar="FILE", help="Write JUnit XML.")
@click.option("--baseline", type=PATH, metavar="FILE", help="Known failures, which do not fail the job.")
@click.option("--update-baseline", is_flag=True, help="Write today's failures into it.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
def check(
    paths: Sequence[Path],
    flags: Flags,
    junit: Path | None,
    baseline: Path | None,
    update_baseline: bool,
    scheduler: str | None,
    config: Path | None,
    no_config: bool,
) -> int:
    """Checks the models in these files and folders, and reduces those that fail. --max-time is for the whole job.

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
@click.argument("repro", type=PATH)
def replay(repro: Path, flags: Flags) -> int:
    """Says whether REPRO, a folder or repro.zip, still fails the same way, fails differently, or is fixed.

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
@click.argument("repro", type=PATH)
@click.option("--package", metavar="NAME", help="Default: the provider's usual package.")
def releases(repro: Path, flags: Flags, package: str | None) -> int:
    """Finds the ONNX Runtime release in which REPRO, a folder or repro.zip, starts to fail, and the one that fixes it.

    Downloads releases into cached environments, made from --python. Exit codes: 0 the newest passes, 1 it fails.
    """
    from bisect_ort.commands.releases import search_releases
    from bisect_ort.commands.replay import replay_options, stored_repro

    with progress(shows_phases=False) as listener, stored_repro(repro) as stored:
        code, findings = search_releases(stored, replay_options(stored.manifest, flags, listener), package, listener)
    show_result(findings)
    return code


@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option(
    "--out", type=PATH, metavar="DIR", default="bisect-ort-capture", show_default=True, help="A new or empty folder."
)
@click.option("--every-session", is_flag=True, help="Also save sessions that did not fail, as wrong results never do.")
def capture(command: Sequence[str], out: Path, every_session: bool) -> int:
    """Runs your Python program, and saves the model, settings and inputs of each session that fails or crashes in it.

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
