"""Installs released versions of ONNX Runtime with uv, each in a cached environment. Only this module downloads."""

import re
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from bisect_ort.disk import cache_folder
from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.runtime.kinds import OLDEST_RUNTIME, find_python
from bisect_ort.runtime.providers import Provider

FIRST_FOR_NUMPY_2 = (1, 19)


def version_key(version: str) -> tuple[int, ...]:
    """Returns all numbers in a version, for sorting."""
    return tuple(map(int, re.findall("[0-9]{1,18}", version)))


def _find_uv() -> str:
    try:
        from uv import find_uv_bin

        return str(find_uv_bin())
    except (ImportError, FileNotFoundError):
        if program := shutil.which("uv"):
            return program
        raise RuntimeUnusableError('`releases` needs uv: pip install "bisect-ort[releases]".') from None


class Releases:
    """The releases of one package. Each is installed together with `companions`."""

    def __init__(self, package: str, companions: list[str], python: str, provider: Provider | None = None) -> None:
        """With a `provider`, releases that have extras for its libraries are installed with those."""
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", package, re.ASCII):
            raise BadInputError(f"--package {package!r} is not the name of a package.")
        self.package, self._companions, self._python, self._uv = package, companions, python, _find_uv()
        self._provider = provider

    def _run(self, *arguments: str, given: str = "") -> subprocess.CompletedProcess[str]:
        command = [self._uv, "--quiet", *arguments]
        return subprocess.run(
            command, input=given, capture_output=True, encoding="utf-8", errors="replace", check=False
        )

    def versions(self) -> list[str]:
        """Returns the versions that have a wheel for this interpreter, the oldest first.

        They come from uv's resolver, one at a time, so that the user's package index is respected.
        """
        found: list[str] = []
        while True:
            wanted = f"{self.package}>={'.'.join(map(str, OLDEST_RUNTIME))}" + (f",<{found[0]}" if found else "")
            flags = ("--no-deps", "--no-header", "--no-annotate", "--only-binary", ":all:", "--prerelease", "disallow")
            done = self._run("pip", "compile", "-", "--python", self._python, *flags, given=wanted)
            if pinned := re.search(r"==([\w.]+)", done.stdout):
                found.insert(0, pinned[1])
            elif found and "No solution" in done.stderr:
                return found
            else:
                raise RuntimeUnusableError(f"Cannot list the releases of {self.package}: {done.stderr.strip()}")

    def python_of(self, version: str) -> str:
        """Returns the interpreter of an environment with this version, which is installed on first use."""
        provider, extras = self._provider, ""
        if provider and self.package in provider.packages[:1] and version_key(version) >= provider.first_with_extras:
            extras = provider.extras
        parts = [f"{self.package}-{version}", *re.findall(r"\w+", extras), *self._companions]
        folder = cache_folder() / "releases" / "+".join(parts)
        folder.parent.mkdir(exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not (folder / "ready").exists() or not any(
                Path(folder, p).exists() for p in ("bin/python", "Scripts/python.exe")
            ):
                shutil.rmtree(folder, ignore_errors=True)
                numpy = "numpy" if version_key(version) >= FIRST_FOR_NUMPY_2 else "numpy<2"
                packages = [f"{self.package}{extras}=={version}", numpy, *self._companions]
                for step in (
                    ["venv", "--python", self._python, str(folder)],
                    ["pip", "install", "--python", str(folder), "--only-binary", ":all:", *packages],
                ):
                    if (done := self._run(*step)).returncode:
                        raise RuntimeUnusableError(f"Cannot install {self.package} {version}: {done.stderr.strip()}")
                (folder / "ready").touch()
        return find_python(folder)
