"""`bisect-ort kit`: writes a zip with the program for Windows, the models, their inputs and settings, and a note."""

import contextlib
import os
import re
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bisect_ort import version
from bisect_ort.commands.check.models import find_models, folders_for
from bisect_ort.commands.kit.records import (
    ANSWER_FILE,
    KIT,
    WHAT_AN_ANSWER_HOLDS,
    Kit,
    PackedModel,
    digest_of,
    in_minutes,
)
from bisect_ort.commands.travelling import Files, input_files, model_files
from bisect_ort.discovery import inputs_beside
from bisect_ort.disk import discard, move
from bisect_ort.errors import BadInputError
from bisect_ort.graph.load import read_outline
from bisect_ort.inputs.gather import gather_inputs
from bisect_ort.inputs.generate import Steering
from bisect_ort.progress import Listener
from bisect_ort.report.writer import LARGEST_DEFLATED, to_json
from bisect_ort.runtime.installation import own_program
from bisect_ort.runtime.native.libraries import library_for_windows
from bisect_ort.runtime.providers import first_provider_in
from bisect_ort.settings.options import SETTINGS, Options
from bisect_ort.settings.pyproject import SettingsFile
from bisect_ort.units import counted, format_size, from_here, listed

USUAL_SECONDS = 20 * 60
PROGRAM, NOTE = "bisect-ort.exe", "README.txt"
_PROGRAM_FOLDERS = ("_internal", "licences")
_IN_THE_PROGRAM = ("dml", "cpu")
_OF_THE_KIT_ITSELF = ("max_time", "overwrite")
_ALWAYS_ON = ("fix", "diagnose")
# What ONNX Runtime loads from its own folder. The rest of an application stays out of the kit.
_LIBRARIES_OF_A_RUNTIME = re.compile(
    r"(onnxruntime_providers_\w+|directml|dxcompiler|dxil|msvcp140\w*|vcruntime140\w*)\.dll", re.IGNORECASE
)
_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*\\\x00-\x1f]|[. ](/|$)|(^|/)(con|prn|aux|nul|com\d|lpt\d)(\.|/|$)', re.IGNORECASE
)


def write_kit(
    paths: Sequence[Path],
    settings: SettingsFile,
    flags: Mapping[str, Any],
    out: Path,
    program: Path | None,
    listener: Listener,
) -> str:
    """Checks all that can be checked here, writes the zip, and returns the text for the user."""
    common, models = settings.options_for(None, flags), find_models(paths)
    if out.suffix.lower() != ".zip" or out.is_dir():
        raise BadInputError(f"--out {out} must name a .zip file.")
    if out.exists() and not (common.overwrite and _is_a_kit(out)):
        raise BadInputError(f"{out} exists. Give another --out{', or --overwrite' * _is_a_kit(out)}.")
    with _program_folder(program) as folder:
        packer = _Packer(_program_files(folder), listener)
        packed = [
            packer.add(model, name, settings.options_for(model, flags))
            for model, name in zip(models, folders_for(models), strict=True)
        ]
        kit = Kit(
            identity=uuid.uuid4().hex[:12],
            max_seconds=common.max_seconds or USUAL_SECONDS,
            models=packed,
            files={name: path.stat().st_size for name, path in packer.files.items()},
        )
        _write(out, kit, packer.files)
    return (
        f"Wrote {from_here(out.absolute())} ({format_size(out.stat().st_size)}), with {counted(len(packed), 'model')}. "
        f"It runs for at most {in_minutes(kit.max_seconds)}.\n"
        f"Send it to the customer. When {ANSWER_FILE} comes back, run: bisect-ort open {ANSWER_FILE}"
    )


def note_for(kit: Kit) -> list[str]:
    return [
        f"This tests {counted(len(kit.models), 'AI model')} on your graphics cards. It installs nothing, and needs no "
        "internet and no administrator.",
        f"Right-click the zip, choose Extract All, and then double-click {PROGRAM} in the new folder.",
        f"It takes at most {in_minutes(kit.max_seconds)}. The screen may flicker, so save your work first.",
        f"If it stops or the computer restarts, double-click {PROGRAM} again, and it goes on where it was.",
        f"At the end, send back the file {ANSWER_FILE}. That holds {WHAT_AN_ANSWER_HOLDS}.",
    ]


def _is_a_kit(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, KIT).exists()


@contextlib.contextmanager
def _program_folder(given: Path | None) -> Iterator[Path]:
    """Gives the folder of bisect-ort.exe: that of this program, or the one that --program is, holds or lies in."""
    if (path := given or own_program()) is None:
        raise BadInputError(
            f"A kit needs {PROGRAM}. Give bisect-ort-windows.zip of this release with --program, or run `kit` with "
            "the program in that zip."
        )
    with tempfile.TemporaryDirectory(prefix="bisect-ort-", ignore_cleanup_errors=True) as scratch:
        if path.is_file() and path.suffix.lower() == ".zip":
            try:
                shutil.unpack_archive(path, scratch, "zip")
            except (OSError, zipfile.BadZipFile) as error:
                raise BadInputError(f"Cannot unpack {path}: {error}.") from error
        folders = (Path(scratch), *Path(scratch).iterdir(), path.parent if path.name == PROGRAM else path)
        if (folder := next((each for each in folders if (each / PROGRAM).is_file()), None)) is None:
            raise BadInputError(f"There is no {PROGRAM} in {path}. Give bisect-ort-windows.zip, or its folder.")
        its_version = folder / "_internal" / "bisect_ort" / "version.py"
        if not its_version.is_file() or f'"{version.VERSION}"'.encode() not in its_version.read_bytes():
            raise BadInputError(
                f"{path} is not the whole program of bisect-ort {version.VERSION}. Give that of this release, since "
                "`open` must have the same rewrites."
            )
        yield folder


def _program_files(folder: Path) -> Files:
    """Lists the program alone, since its folder may also hold the user's own files."""
    inner = (each for name in _PROGRAM_FOLDERS for each in sorted((folder / name).rglob("*")) if each.is_file())
    return {
        each.relative_to(folder).as_posix(): each for each in (folder / PROGRAM, *folder.glob("ucrtbase.dll"), *inner)
    }


class _Packer:
    """Gathers the files of a kit, and gives each model's settings the paths that those have there."""

    def __init__(self, program: Files, listener: Listener) -> None:
        self.files = dict(program)
        self._listener = listener
        self._libraries: dict[Path, str] = {}
        self._left_out: set[str] = set()

    def add(self, model: Path, name: str, options: Options) -> PackedModel:
        """Adds a model. Its inputs are read here, since a mistake in them must not show only at the customer's."""
        sources, home = list(map(str, options.inputs or inputs_beside(model))), f"models/{name}"
        steering = Steering(options.shapes, options.dims, options.seed, options.free_dimensions)
        try:
            gather_inputs(
                read_outline(model), sources, steering, lambda text: self._listener.notice(f"{model}: {text}")
            )
        except BadInputError as error:
            raise BadInputError(str(error) if str(model) in str(error) else f"{model}: {error}") from error
        self._add_files(model_files(model, home))
        settings: dict[str, Any] = self._plain_settings(options) | {"ep": options.ep or "dml", "inputs": []}
        for number, source in enumerate(sources):
            input_name, path, files = input_files(source, f"inputs/{name}/{number}")
            self._add_files(files)
            settings["inputs"].append(f"{input_name}={path}" if input_name else path)
        return PackedModel(name, f"{home}/{model.name}", digest_of(model), settings | self._native_settings(options))

    def _add_files(self, files: Files) -> None:
        for name, path in files.items():
            if _NOT_ON_WINDOWS.search(name):
                raise BadInputError(f"Windows cannot have a file called like {path}. Rename it.")
        self.files |= files

    def _plain_settings(self, options: Options) -> dict[str, Any]:
        """Returns the settings that a kit takes, and names any other that the settings file has."""
        defaults = Options()
        changed = [name for name in SETTINGS if getattr(options, name) != getattr(defaults, name)]
        others = [name for name in changed if "kit" not in SETTINGS[name].also_for and name not in _ALWAYS_ON]
        if new := [SETTINGS[name].spelling for name in others if name not in self._left_out]:
            self._listener.notice(f"A kit does not take {listed(new)}, so that is left out.")
        self._left_out |= set(others)
        carried = (name for name in changed if "kit" in SETTINGS[name].also_for and name not in _OF_THE_KIT_ITSELF)
        return {name: getattr(options, name) for name in carried}

    def _native_settings(self, options: Options) -> dict[str, Any]:
        provider = first_provider_in(options.ep or "dml")
        settings: dict[str, Any] = {"custom_ops": [self._library(Path(each)) for each in options.custom_ops]}
        if options.ep_library:
            settings["ep_library"] = self._library(Path(options.ep_library))
        if options.runtime:
            library = Path(library_for_windows(os.fspath(options.runtime)))
            beside = [each for each in library.parent.iterdir() if _LIBRARIES_OF_A_RUNTIME.fullmatch(each.name)]
            if provider.name == "dml" and not any(each.name.lower() == "directml.dll" for each in beside):
                raise BadInputError(f"There is no DirectML.dll beside {library}. Copy the application's own there.")
            settings["runtime"] = self._library(library, beside)
        elif provider.name not in _IN_THE_PROGRAM and not options.ep_library:
            raise BadInputError(
                f"{PROGRAM} has the providers {listed(list(_IN_THE_PROGRAM))}. For {options.ep}, give the "
                "application's own library with --runtime."
            )
        return settings

    def _library(self, path: Path, beside: Sequence[Path] = ()) -> str:
        """Adds a native library once, in a folder of its own, and returns its path in the kit."""
        if not (path.is_file() and path.suffix.lower() == ".dll"):
            raise BadInputError(f"{path} is no DLL, and a kit runs on Windows.")
        home = self._libraries.setdefault(path.absolute(), f"libraries/{len(self._libraries) + 1}")
        self._add_files({f"{home}/{each.name}": each for each in (path, *beside)})
        return f"{home}/{path.name}"


def _write(out: Path, kit: Kit, files: Files) -> None:
    draft = out.with_name(f".{out.name}.new")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=3, strict_timestamps=False) as archive:
            archive.writestr(NOTE, "".join(f"{line}\r\n" for line in note_for(kit)))
            archive.writestr(KIT, to_json(kit))
            for name, path in files.items():
                archive.write(path, name, zipfile.ZIP_STORED if path.stat().st_size > LARGEST_DEFLATED else None)
        move(draft, out)
    except OSError as error:
        raise BadInputError(f"Cannot write {out}: {error.strerror} ({error.filename or out}).") from error
    finally:
        discard(draft)
