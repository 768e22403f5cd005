"""Turns settings back into a command line that a user can paste."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bisect_ort.errors import BadInputError
from bisect_ort.settings.options import SETTINGS, Options
from bisect_ort.settings.pyproject import load_settings
from bisect_ort.settings.targets import word_for
from bisect_ort.units import from_here

# A limit counts the trials that a resumed run replays, so it would end that run at the same point.
# --no-diagnose is left out because the resumed run goes on to a fix, which needs the diagnosis.
_NOT_REPEATED = ("overwrite", "resume", "fix", "fix_for_shapes", "max_time", "max_trials", "diagnose", "targets")
_READ_BY_A_SHELL = re.compile(r"[&|<>^();{}'@#]")  # by cmd or PowerShell, outside quotation marks


def as_typed(words: Sequence[str]) -> str:
    """Joins words into a command line, quoted for this system's shell."""
    return " ".join(map(_for_windows, words)) if os.name == "nt" else shlex.join(words)


def _for_windows(word: str) -> str:
    """Quotes a word for cmd and PowerShell. `list2cmdline` quotes only for a space, so one is added and removed."""
    if _READ_BY_A_SHELL.search(word):
        return subprocess.list2cmdline([f" {word}"]).replace(" ", "", 1)
    return subprocess.list2cmdline([word])


def _as_argument(path: Path) -> str:
    relative = from_here(path)
    return str(path) if relative.startswith("-") else relative


def command_to_resume(model: Path, options: Options, out: Path) -> str | None:
    """Returns the command that resumes this run, or None if inputs or the original were given in memory.

    It spells out every setting. So it must not read `pyproject.toml`, which could bring back one that a flag undid.
    The exception is a target that only its table there can state.
    """
    if all_targets := options.of_all_targets:
        options, out = all_targets, out.parent if len(all_targets.targets) > 1 else out
    if hasattr(options.original, "SerializeToString") or any(isinstance(source, Mapping) for source in options.inputs):
        return None
    is_default_folder = out == Path(f"{model.stem}-repro").absolute()
    test = options.test if options.test is None or isinstance(options.test, str) else as_typed(options.test)
    options = replace(options, out=None if is_default_folder else _as_argument(out), test=test)
    options = replace(options, ep=None) if options.targets else options
    words = {name: word_for(name, settings) for name, settings in options.targets.items()}
    flags = [*flags_for(options, _NOT_REPEATED), *(x for name in words for x in ("--target", words[name] or name))]
    flags += ["--no-config"] * (all(words.values()) and _would_read_settings())
    return as_typed(["bisect-ort", _as_argument(model), *flags, "--resume"])


def _would_read_settings() -> bool:
    try:
        return load_settings(None).path is not None
    except BadInputError:
        return True


def flags_for(options: Options, left_out: Sequence[str] = ()) -> list[str]:
    """Returns the flags for the settings that differ from their defaults."""
    defaults = Options()
    changed = (name for name in SETTINGS if name not in left_out and getattr(options, name) != getattr(defaults, name))
    return [word for name in changed for word in SETTINGS[name].as_flags(getattr(options, name))]
