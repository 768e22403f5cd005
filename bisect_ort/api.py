"""The Python API. The command line is a thin layer over `run`."""

import contextlib
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bisect_ort.discovery import inputs_beside, only_model_in
from bisect_ort.errors import BadInputError
from bisect_ort.one_target import Call, run_on_one_target
from bisect_ort.progress import Listener
from bisect_ort.render.text import inert, printable
from bisect_ort.result import Result
from bisect_ort.runtime.installation import own_clash
from bisect_ort.settings.options import Options, PathLike, options_from, refuse_ep_beside_targets
from bisect_ort.settings.session import KeptRuntimes
from bisect_ort.several_targets import run_on_several_targets

if TYPE_CHECKING:
    from onnx import ModelProto


class _OnStderr(Listener):
    def notice(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(inert(printable(text)), file=sys.stderr)

    hunting = notice


def reduce(model: "PathLike | ModelProto", **settings: Any) -> Result:
    """Runs `model` and, if it fails, writes a minimal repro.

    The settings are the fields of `Options`: `ep`, `inputs`, `out` and so on. `inputs` takes a
    path, a mapping from names to arrays, or a list of those. Raises `BadInputError` or `RuntimeUnusableError`.
    """
    for warning in own_clash():
        warnings.warn(warning, stacklevel=2)
    refuse_ep_beside_targets(settings)
    options = options_from(settings)
    return run(model, options, _OnStderr() if options.verbose or options.needs_the_users_browser else Listener())


def assert_passes(model: "PathLike | ModelProto", **settings: Any) -> None:
    """Raises AssertionError with the path of a minimal repro if the model fails. Without `out`, that is temporary."""
    __tracebackhide__ = True
    own_folder = None if settings.get("out") else Path(tempfile.mkdtemp(prefix="bisect-ort-"))
    result = None
    try:
        result = reduce(model, **settings | ({"out": own_folder} if own_folder else {}))
    finally:
        if own_folder and not (result and result.failed):
            shutil.rmtree(own_folder, ignore_errors=True)
    if result.failed:
        if result.status == "inconclusive":
            raise AssertionError(result.summary)
        repros = ", ".join(str(fault.repro) for fault in result.faults) or "none could be confirmed"
        raise AssertionError(f"The model fails. Minimal repro: {repros}\n\n{result.summary}")


def run(
    model: "PathLike | ModelProto",
    options: Options,
    listener: Listener,
    while_importing: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    kept: KeptRuntimes | None = None,
) -> Result:
    """Examines one model. `kept` lends the workers that have served earlier models of a `check`."""
    path = Path(model).absolute() if isinstance(model, str | os.PathLike) else None
    if path is None and not hasattr(model, "SerializeToString"):
        raise BadInputError(f"The model must be a path or an onnx.ModelProto, not {type(model).__name__}.")
    out = Path(options.out or f"{path.stem if path else 'model'}-repro").absolute()
    if path and path.is_dir():
        path = only_model_in(path)
        beside = [] if options.inputs else inputs_beside(path)
        listener.notice(f"Using {path}{f', with the inputs in {beside[0]}' if beside else ''}.")
        options = replace(options, inputs=options.inputs or beside)
    call = Call(path or model, out, while_importing, kept)  # type: ignore[arg-type]
    if len(options.targets) > 1:
        return run_on_several_targets(call, options, listener).whole
    options = options.for_target(*options.targets) if options.targets else options
    if kept:
        kept.keep_only([options])
    return run_on_one_target(call, options, listener)
