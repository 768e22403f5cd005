"""The interpreters that one run uses."""

import contextlib
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisect_ort.errors import RuntimeUnusableError
from bisect_ort.runtime.crowd import Crowd
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.gpus import list_gpus
from bisect_ort.runtime.installation import other_installations
from bisect_ort.runtime.pool import Pool, find_python
from bisect_ort.runtime.target import Target
from bisect_ort.units import release_of

Interpreter = str | os.PathLike[str] | None


class Runtimes:
    """A pool of workers for the target, one for the reference, and one for onnx.reference. They may be the same."""

    def __init__(
        self,
        scratch: Path,
        python: Interpreter,
        reference: str,
        reference_python: Interpreter,
        library: Sequence[str] = (),
    ) -> None:
        """`library` is the name to register a plugin provider under, and its path."""
        self.crowd = Crowd()
        self.has_served = False  # another model, before this one
        # For each target that has run the known-good model: in how many seconds, and when.
        self.proofs: dict[str, tuple[float, float]] = {}
        self.target = Pool(find_python(python), scratch, library)
        self.onnx = Pool(sys.executable, scratch, ["onnx"])
        self.reference = {"cpu": self.target, "onnx": self.onnx, "none": None}[reference]
        if reference_python:
            self.reference = Pool(find_python(reference_python), scratch)
        self._scratch, self._others = scratch, dict[str, Pool]()

    def start(self) -> None:
        """Starts the first workers without waiting for them, so that their imports overlap with ours."""
        if self.has_served:
            return
        self.target.start_spares(2)
        if self.reference:
            self.reference.start_spares()

    def newer(self, target: Target) -> Iterator[Pool]:
        """Those that have a later release and the target's providers, the newest first."""
        for pool in self._later_releases(target):
            with contextlib.suppress(RuntimeUnusableError):  # the user has not asked for this one
                if set(target.chain) <= {*pool.info().providers, *pool.info().plugins}:
                    yield pool

    def start_newest(self, target: Target) -> None:
        """Starts the worker that `newer` needs first, without waiting for it."""
        if pool := next(self._later_releases(target), None):
            with contextlib.suppress(RuntimeUnusableError):
                pool.start_spares()

    def _later_releases(self, target: Target) -> Iterator[Pool]:
        """Looks where the tool knows of any: the reference's environment, its own, and those of `releases`."""
        current, found = release_of(self.target.info().version), other_installations()
        if self.reference not in (None, self.target, self.onnx) and self.reference:
            found[self.reference.python] = self.reference.info().version
        for python in sorted(found, key=lambda python: release_of(found[python]), reverse=True):
            if release_of(found[python]) <= current or target.ep_library:
                return
            yield self._others.setdefault(python, Pool(python, self._scratch))

    def describe(self, target: Target) -> Environment:
        info = self.target.info()
        packaged = target.followers if target.ep_library else target.chain
        plugins = {provider: module for provider, module in info.plugins.items() if provider in packaged}
        return Environment(
            onnxruntime=info.version,
            packages=info.packages,
            plugins=plugins,
            python=info.python,
            system=platform.system(),
            system_version=_system_version(),
            architecture=platform.machine(),
            gpus=list_gpus() if target.uses_gpu else [],
            reference=self._describe_reference(),
        )

    def _describe_reference(self) -> str | None:
        if self.reference is None:
            return None
        version = self.reference.info().version
        if self.reference is self.onnx:
            return f"onnx.reference {version}"
        return f"the unoptimized CPU provider of ONNX Runtime {version}"

    def end_model(self) -> None:
        """Keeps for the next model only the workers in which nothing has failed."""
        self.has_served = True
        for pool in filter(None, (self.target, self.onnx, self.reference, *self._others.values())):
            pool.retire_the_tainted()

    def close(self) -> None:
        for pool in filter(None, (self.target, self.onnx, self.reference, *self._others.values())):
            pool.close()


def _system_version() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except (OSError, KeyError):
        return platform.mac_ver()[0] or platform.version()
