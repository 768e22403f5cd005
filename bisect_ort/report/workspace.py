"""Claims the output folder, so that nothing of the user's is overwritten and no two runs share it."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from bisect_ort.disk import discard, empty_folder, is_refusal, remove
from bisect_ort.errors import BadInputError, BisectError
from bisect_ort.settings.options import Options

MARKER, LOCK, SCRATCH, JOURNAL = ".bisect-ort", ".lock", ".scratch", "journal.jsonl"
FIXED, SPLIT, EARLIER = "fixed", "split", "earlier"  # the last has what a resumed run has not made again
PARTLY_FIXED, STILL_FAILS = "partly-fixed", "still-fails.txt"
LOG = "log.txt"
REPORTS = ("report.json", "report.html", LOG)  # all that a model which passes leaves
RESERVE_BYTES = 1024**2
CONTEXT_FILE = r"context\.[0-9a-f]{8}\.[a-z]{1,8}"  # of a compiled model
_MODEL_FOLDER = (
    r"(repro|best-so-far|largest-passing|unconfirmed|twin)/"
    rf"(model\.onnx(\.data)?|{CONTEXT_FILE}|repro\.(py|json|html)|(inputs|expected|allowed)_\d+\.npz"
    r"|onnxruntime_library\.py|test_data_set_\d+/(in|out)put_\d+\.pb)"
)
_RESULT = (
    rf"(\d+/)?({_MODEL_FOLDER}|repro\.zip|issue\.md|report\.(json|html)|names\.json)"
    rf"|{PARTLY_FIXED}/{STILL_FAILS}|({FIXED}|{PARTLY_FIXED})/(model\.onnx(\.data)?|[\w.-]*\.[0-9a-f]{{8}}\.data|{CONTEXT_FILE})"
    rf"|{SPLIT}/(stage_\d+\.onnx(\.data)?|{CONTEXT_FILE}|stages\.json|run_stages\.py)"
)
_OWN_FILE = re.compile(
    rf"({EARLIER}/)?({_RESULT})|{JOURNAL}|{re.escape(LOG)}|{MARKER}|{LOCK}"
    r"|(.*/)?(\.DS_Store|Thumbs\.db|desktop\.ini|__pycache__/.*)"
)
_STEPPED_ASIDE = re.compile(r"(?<![^/])\.([a-z-]+)\.old/")  # a folder while a new one takes its place


def is_own_file(name: str) -> bool:
    """Whether the tool writes a file of this name, which is relative to the output folder."""
    return bool(_OWN_FILE.fullmatch(_STEPPED_ASIDE.sub(r"\1/", name))) and ".." not in name


def is_result_in(out: Path, name: str) -> bool:
    """Whether a file is the tool's own in `out`, or in the folder that it has made there for a model or a target."""
    folder, _, inner = name.partition("/")
    return is_own_file(name) or (bool(inner) and (out / folder / MARKER).exists() and is_result_in(out / folder, inner))


def folder_names(wanted: Iterable[str]) -> list[str]:
    """Returns a readable folder name for each text. They differ even where letter case does not count."""
    names, taken = [], set()
    for text in wanted:
        name = base = re.sub(r"[^\w-]+", "_", text)[-60:] or "model"
        number = 1
        while name.lower() in taken or re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name.lower()):
            number += 1
            name = f"{base}-{number}"
        taken.add(name.lower())
        names.append(name)
    return names


def target_folders(targets: Collection[str]) -> dict[str, str]:
    """Returns the folder of each target. None is called like a folder of results."""
    own = (FIXED, PARTLY_FIXED, SPLIT, EARLIER, "repro")
    return dict(zip(targets, folder_names([*own, *targets])[len(own) :], strict=True))


def files_in(folder: Path, skipped: str = "") -> Iterator[str]:
    """Yields the relative name of every file under a folder. A link to a folder counts as a file."""
    for root, folders, files in os.walk(folder):
        links = [name for name in folders if Path(root, name).is_symlink()]
        folders[:] = [name for name in folders if name != skipped]
        yield from (Path(root, name).relative_to(folder).as_posix() for name in files + links)


class Workspace:
    """The output folder while a run holds its lock, with the scratch folder and the journal inside it."""

    def __init__(
        self, out: Path, options: Options, model: Path | None, *, target_folders: Collection[str] = ()
    ) -> None:
        """With `target_folders`, each target has a workspace of its own in this one."""
        self.out, self._target_folders = out, target_folders
        self.scratch = out / SCRATCH
        self.journal = out / JOURNAL
        self.log = out / LOG
        self._options = options
        named = [str(source) for source in options.inputs if isinstance(source, str | os.PathLike)]
        self._sources = [
            *filter(None, [model]),
            *map(Path, named),
            *([Path(options.original)] if isinstance(options.original, str) else []),
            *(Path(n.partition("=")[2]) for n in named if "=" in n),
        ]
        self._lock = FileLock(out / LOCK, blocking=False)
        self._is_new = not out.exists()

    def __enter__(self) -> Self:
        try:
            self._refuse_foreign_content()
            self.out.mkdir(parents=True, exist_ok=True)
            (self.out / MARKER).touch()
            self._lock.acquire()
        except Timeout:
            raise BadInputError(f"Another bisect-ort is working in {self.out}. Give another --out.") from None
        except OSError as error:
            raise BadInputError(f"Cannot write to {self.out}: {error.strerror}. Give another --out.") from error
        try:
            self._refuse_earlier_result()
            self.scratch = empty_folder(self.out / SCRATCH)
            (self.scratch / "reserve").write_bytes(bytes(RESERVE_BYTES))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, kind: object = None, error: BaseException | None = None, traceback: object = None) -> None:
        """Cleans up. The marker stays while anything else does, or the next run would take that for the user's."""
        discard(self.out / SCRATCH)
        self._lock.release()
        with contextlib.suppress(OSError):
            if not (self._results() or (self.out / SCRATCH).exists()):
                for name in (MARKER, LOCK):
                    remove(self.out / name)
                if self._is_new:
                    self.out.rmdir()
        if isinstance(error, OSError) and is_refusal(error):
            held, again = error.filename2 or error.filename, "--resume" if self.journal.exists() else "--overwrite"
            raise BisectError(
                f"Cannot change {held}: {error.strerror}. Close any program that has it open, then use {again}."
            ) from error

    def _results(self) -> list[Path]:
        return [entry for entry in self.out.iterdir() if entry.name not in (MARKER, LOCK, SCRATCH)]

    def _refuse_foreign_content(self) -> None:
        if self.out.exists() and not self.out.is_dir():
            raise BadInputError(f"--out {self.out} is a file. Give a new or empty folder.")
        is_ours = (self.out / MARKER).exists()
        for name in files_in(self.out, SCRATCH if is_ours else ""):
            if not (is_ours and is_result_in(self.out, name)):
                raise BadInputError(f"{self.out} holds {name!r}, which is no result of bisect-ort. Give another --out.")
        for source in self._sources:
            if source.exists() and source.resolve().is_relative_to(self.out.resolve()):
                raise BadInputError(f"{source} lies in {self.out}, where it could be replaced. Give another --out.")

    def _refuse_earlier_result(self) -> None:
        """Refuses to replace a result unasked. The reports and the log of a model that passed need no protection."""
        names = (name.rpartition("/")[2] for name in files_in(self.out, SCRATCH))
        if self._options.overwrite or all(name in (*REPORTS, MARKER, LOCK) for name in names):
            return
        if not self._options.resume:
            raise BadInputError(
                f"{self.out} holds an earlier result. Use --resume to go on with it, --overwrite to replace it, "
                "or another --out."
            )
        earlier = {marker.parent.name for marker in self.out.glob(f"*/{MARKER}")}
        if self._target_folders and (self.journal.exists() or not earlier <= set(self._target_folders)):
            raise BadInputError("Cannot resume: the earlier run had other targets. Start again with --overwrite.")
        if not (self._target_folders or self.journal.exists()):
            raise BadInputError(f"Cannot resume: {self.journal} is missing. Start again with --overwrite.")

    def with_earlier_aims(self, options: Options) -> Options:
        """Adds --fix or --split to a resumed run if the earlier one wrote their results, so that those are checked."""

        def has(name: str) -> bool:
            return options.resume and ((self.out / name).exists() or (self.out / EARLIER / name).exists())

        if has(SPLIT) and not (options.test or options.original is not None):
            options = replace(options, split=True)
        if not (has(FIXED) or has(PARTLY_FIXED)) or options.wants_fix or not options.diagnose:
            return options
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if json.loads((self.out / "report.json").read_bytes())["fix"]["only_for_shapes"]:
                return replace(options, fix_for_shapes=True)
        return replace(options, fix=True)

    def discard_earlier_result(self, but_for: Collection[str] = ()) -> None:
        """Empties the folder, unless the run resumes. This is called late, so that a typing error costs no result."""
        if not self._options.resume:
            remove(self.journal)  # first, so that no half-removed result can be resumed
            for entry in self._results():
                if entry.name not in but_for:
                    remove(entry)

    def holds_no_case(self) -> bool:
        """Whether no model has been written yet."""
        return all(entry.name in (JOURNAL, *REPORTS) for entry in self._results())

    def free_reserve(self) -> None:
        """Makes room for the best repro on a full disk."""
        discard(self.scratch / "reserve")
