"""Claims the output folder of a command that works on many models, so that nothing of the user's is overwritten."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from bisect_ort.discovery import CHECK_MARKER
from bisect_ort.disk import remove
from bisect_ort.errors import BadInputError
from bisect_ort.report.workspace import LOCK, MARKER, SCRATCH, files_in, is_result_in
from bisect_ort.settings.options import Options

SUMMARY = "summary.json"
FileTest = Callable[[str], bool]  # gets the name of a file, relative to the output folder


@dataclass(frozen=True)
class Layout:
    """Says which earlier results of a command are replaced only if the user asks for that."""

    command: str
    is_worth_keeping: FileTest
    advice: str = "Use --resume, --overwrite or another --out."


@contextlib.contextmanager
def claimed(
    out: Path, layout: Layout, is_own: FileTest, sources: Sequence[Path], *, may_replace: bool
) -> Iterator[None]:
    """Locks the output folder. It refuses one with foreign files, or with earlier results that are not to go."""
    is_ours, found = (out / CHECK_MARKER).exists(), list(files_in(out, SCRATCH))
    for name in found:
        if not is_own(name) and not (is_ours and name in (CHECK_MARKER, LOCK)):
            raise BadInputError(
                f"{out} holds {name!r}, which is no result of `bisect-ort {layout.command}`. Give another --out."
            )
    if inside := [path for path in sources if path.resolve().is_relative_to(out.resolve())]:
        raise BadInputError(f"{inside[0]} lies in {out}, where it could be replaced. Give another --out.")
    if not may_replace and any(map(layout.is_worth_keeping, found)):
        raise BadInputError(f"{out} holds earlier results. {layout.advice}")
    lock = FileLock(out / LOCK, blocking=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / CHECK_MARKER).touch()
        lock.acquire()
    except Timeout:
        raise BadInputError(f"Another bisect-ort is working in {out}. Give another --out.") from None
    except OSError as error:
        raise BadInputError(f"Cannot write to {out}: {error.strerror}. Give another --out.") from error
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def claimed_for_models(
    out: Path, layout: Layout, options: Options, sources: Sequence[Path], junit: Path | None
) -> Iterator[None]:
    """Claims a folder that has a summary and a folder for each model, and removes earlier ones unless it resumes."""

    def is_own(name: str) -> bool:
        folder, _, inner = name.partition("/")
        is_result = name == SUMMARY or ((out / folder / MARKER).exists() and is_result_in(out / folder, inner))
        return ((out / CHECK_MARKER).exists() and is_result) or bool(junit and out / name == junit.absolute())

    with claimed(out, layout, is_own, sources, may_replace=options.overwrite or options.resume):
        for earlier in [] if options.resume else list(out.glob(f"*/{MARKER}")):
            remove(earlier.parent)
        yield
