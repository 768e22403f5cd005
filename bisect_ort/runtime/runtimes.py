"""The runtimes that one run uses, each with its pool of workers."""

import contextlib
import os
import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from bisect_ort.errors import RuntimeUnusableError
from bisect_ort.runtime.environment import Environment, Gpu
from bisect_ort.runtime.gpus import list_gpus
from bisect_ort.runtime.installation import other_installations
from bisect_ort.runtime.kinds import KINDS, ONNX_REFERENCE, PYTHON, Runtime, find_runtime
from bisect_ort.runtime.pool import Pool
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.scheduler import Scheduler
from bisect_ort.runtime.target import Target
from bisect_ort.units import release_of

Location = str | os.PathLike[str] | None


class Runtimes:
    """Has the user's runtime, the references, and any newer releases. One runtime can serve as several of these."""

    def __init__(
        self,
        scratch: Path,
        runtime: Runtime,
        reference: str,
        reference_path: Location,
        notice: Callable[[str], None] = lambda text: None,
    ) -> None:
        """`reference` is the value of --reference. `notice` is as in `Pool`."""
        self.scheduler = Scheduler()
        # For each target that has run the known-good model: in how many seconds, and when.
        self.proofs: dict[str, tuple[float, float]] = {}
        self._scratch, self._reference, self._has_served = scratch, reference, False
        self.target = Pool(runtime, scratch, notice)
        self._pools = {runtime: self.target}
        self.onnx = self.pool(Runtime(ONNX_REFERENCE, sys.executable))
        self._chosen_cpu = self.pool(find_runtime(reference_path)) if reference_path else None

    def pool(self, runtime: Runtime | None) -> Pool:
        """Returns the pool of a runtime, or for None that of the user's own. No worker is started yet."""
        return self._pools.setdefault(runtime, Pool(runtime, self._scratch)) if runtime else self.target

    @property
    def cpu(self) -> Pool:
        """The pool for the unoptimized CPU provider. It is the tool's own if the user's runtime cannot serve so."""
        if self._chosen_cpu:
            return self._chosen_cpu
        if not KINDS[self.target.runtime.kind].can_be_reference:
            return self.pool(find_runtime(None))
        info = self.target.info()
        can_serve = info.capabilities.settings and info.capabilities.outputs and CPU in info.providers
        return self.target if can_serve else self.pool(find_runtime(None))

    @property
    def reference(self) -> Pool | None:
        """The pool that --reference chooses."""
        return None if self._reference == "none" else self.onnx if self._reference == "onnx" else self.cpu

    def start(self) -> None:
        """Starts the first workers without waiting for them, so that their imports overlap with ours."""
        if not self._has_served:
            self.target.start_spares(2)
            if other := self.onnx if self._reference == "onnx" else self._chosen_cpu:
                other.start_spares()
            elif not KINDS[self.target.runtime.kind].can_be_reference:
                self.cpu.start_spares()

    def newer(self, target: Target) -> Iterator[Runtime]:
        """Yields the runtimes that have a later release and the target's providers, the newest first."""
        for runtime in self.later_releases(target):
            with contextlib.suppress(RuntimeUnusableError):  # the user has not asked for this one
                info = self.pool(runtime).info()
                if set(target.chain) <= {*info.providers, *info.plugins}:
                    yield replace(runtime, label=info.version)

    def later_releases(self, target: Target) -> list[Runtime]:
        """Returns the installed runtimes that are later than the user's, the newest first, without starting them.

        It looks at the reference's environment, the tool's own, and those that `releases` has made. A Python package
        says nothing of what a later release of another kind of runtime does, so only the same kind counts.
        """
        found = {Runtime(PYTHON, python): version for python, version in other_installations().items()}
        if self._chosen_cpu:
            found[self._chosen_cpu.runtime] = self._chosen_cpu.info().version
        kind, current = self.target.runtime.kind, release_of(self.target.info().version)
        later = [each for each in found if each.kind == kind and release_of(found[each]) > current]
        return [] if target.ep_library else sorted(later, key=lambda each: release_of(found[each]), reverse=True)

    def describe(self, target: Target) -> Environment:
        """Returns what `report.json` says of the machine and the runtime."""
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
            gpus=self.gpus() if target.uses_gpu else [],
            runtime=self.target.runtime.kind,
            file=info.file,
            directml=info.directml if target.facts.name == "dml" else None,
            browser=info.browser,
            reference=self._describe_reference(),
        )

    def gpus(self) -> list[Gpu]:
        """Returns the GPUs that the user's runtime can see. A browser may be on another machine."""
        own = self.target.info().gpus
        return list_gpus() if own is None else own

    def _describe_reference(self) -> str | None:
        if self.reference is None:
            return None
        version = self.reference.info().version
        if self.reference is self.onnx:
            return f"onnx.reference {version}"
        return f"the unoptimized CPU provider of ONNX Runtime {version}"

    def retire(self, role: str) -> None:
        """Ends the warm workers of a role, in every runtime."""
        for pool in self._pools.values():
            pool.retire(role)

    def end_model(self) -> None:
        """Keeps for the next model only the workers in which nothing has failed."""
        self._has_served = True
        for pool in self._pools.values():
            pool.retire_after_failures()

    def close(self) -> None:
        for pool in self._pools.values():
            pool.kill()
        for pool in self._pools.values():
            pool.close()


def _system_version() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except (OSError, KeyError):
        return platform.mac_ver()[0] or platform.version()
