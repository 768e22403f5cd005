"""`bisect-ort doctor`: checks whether this machine can run the provider at all."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bisect_ort.progress import Listener
from bisect_ort.runtime.kinds import LIBRARY, PYTHON, WEB
from bisect_ort.runtime.sandbox import default_memory_limit
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import choose_target, runtimes_for
from bisect_ort.trials.launcher import Launcher
from bisect_ort.trials.processes import WorkerRunner
from bisect_ort.version import VERSION

_TITLES = {PYTHON: "Python", LIBRARY: "Library", WEB: "Bundle"}


def examine_machine(options: Options, listener: Listener) -> Iterator[str]:
    """Yields the lines of the report one by one, so that they are shown even if a later check raises."""
    with (
        tempfile.TemporaryDirectory(prefix="bisect-ort-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(runtimes_for(options, Path(scratch), listener)) as runtimes,
    ):
        yield f"bisect-ort    {VERSION}"
        runtime = runtimes.target.runtime
        yield f"{_TITLES.get(runtime.kind, 'Runtime'):14}{runtime.path}"
        info = runtimes.target.info()
        if runtime.kind == PYTHON:
            yield f"ONNX Runtime  {info.version} ({', '.join(info.packages) or 'no package'}), on Python {info.python}"
        else:
            yield f"ONNX Runtime  {info.version}"
        yield from (
            f"{name:14}{value}" for name, value in (("DirectML", info.directml), ("Browser", info.browser)) if value
        )
        yield f"Providers     {', '.join(dict.fromkeys([*info.providers, *info.library_providers]))}"
        yield from [f"GPU {gpu.index:<10}{gpu.name}, driver {gpu.driver}" for gpu in runtimes.gpus()] or [
            "GPUs          none found"
        ]
        yield from (f"Warning       The plugin {broken}. Reinstall it." for broken in info.broken_plugins)
        target = choose_target(options, runtimes, listener)
        seen = WorkerRunner(runtimes, Launcher(Path(scratch), default_memory_limit()), listener).prove(target)
        result = "runs a known-good model correctly."
        if seen.facts.is_all_on_cpu:
            result = "starts, but leaves the known-good model to the CPU provider."
        yield f"Result        {' with '.join(target.chain)} {result}"
