"""Finds the builds of ONNX Runtime in an environment. They all install into one folder, and overwrite each other.

This reads only the packages' records, so it costs no process and loads no runtime.
"""

import contextlib
import os
import re
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from bisect_ort.disk import cache_folder
from bisect_ort.errors import BisectError
from bisect_ort.runtime.kinds import PYTHON, find_python, find_runtime

_DEFAULT_BUILDS = ("onnxruntime", "onnxruntime-directml")  # one of these comes with bisect-ort


@dataclass(frozen=True, order=True)
class Build:
    package: str
    version: str
    is_from_uv: bool = field(default=False, compare=False)  # its environment may have no pip

    def __str__(self) -> str:
        return f"{self.package} {self.version}"


def builds_in(site_packages: Path) -> list[Build]:
    """Returns the packages that own the folder `onnxruntime`. Plugins have similar names, but folders of their own."""
    builds = []
    for record in site_packages.glob("onnxruntime*.dist-info/RECORD"):
        if re.search(rb"(?m)^onnxruntime[/\\]__init__\.py,", record.read_bytes()):
            name, _, version = record.parent.stem.partition("-")
            installer = record.with_name("INSTALLER")
            is_from_uv = installer.exists() and installer.read_bytes().strip() == b"uv"
            builds.append(Build(name.replace("_", "-"), version, is_from_uv))
    return sorted(builds)


def _builds_under(prefix: Path) -> list[Build]:
    folders = [*prefix.glob("lib/python*/site-packages"), prefix / "Lib" / "site-packages"]
    return next(filter(None, map(builds_in, folders)), [])


def _own_builds() -> list[Build]:
    spec = find_spec("onnxruntime")
    return builds_in(Path(spec.origin).parents[1]) if spec and spec.origin else []


def _clash(builds: list[Build], python: str) -> list[str]:
    """Returns a warning if there are several builds. Its advice removes them all, since they share files."""
    if len(builds) < 2:
        return []
    wanted = max(builds, key=lambda build: (build.package not in _DEFAULT_BUILDS, build.package))
    python = f'"{python}"' if " " in python else python
    uninstall, install = f"{python} -m pip uninstall -y", f"{python} -m pip install"
    if all(build.is_from_uv for build in builds):
        uninstall, install = f"uv pip uninstall --python {python}", f"uv pip install --python {python}"
    return [
        f"Warning: {' and '.join(map(str, builds))} overwrite each other, so a provider may be missing or broken. "
        f"To keep {wanted.package}, run `{uninstall} {' '.join(build.package for build in builds)}` "
        f"and then `{install} {wanted.package}=={wanted.version}`."
    ]


def own_program() -> Path | None:
    """Returns bisect-ort.exe if that is what runs, and None in an installed package."""
    return Path(sys.executable) if getattr(sys, "frozen", False) else None


def own_clash() -> list[str]:
    """Returns a warning if builds overwrite each other in the environment that bisect-ort is installed in."""
    return _clash(_own_builds(), sys.executable)


def remarks_on_choice(python: str | os.PathLike[str] | None) -> list[str]:
    """Warns of a clash in the environment that --python names, or without that flag, of an unused active one."""
    if python is not None:
        if (runtime := find_runtime(python)).kind != PYTHON:
            return []
        folder = Path(runtime.path).parent
        builds = _builds_under(folder.parent if folder.name in ("bin", "Scripts") else folder)
        return [] if builds == _own_builds() else _clash(builds, runtime.path)
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if not active or not (builds := _builds_under(Path(active))) or builds == (own := _own_builds()):
        return []
    return [
        f"The active environment has {' and '.join(map(str, builds))}, but this runs on bisect-ort's own "
        f"{' and '.join(map(str, own)) or 'runtime'}. To test yours, add --python {active}"
    ]


def other_installations() -> dict[str, str]:
    """Maps the tool's own interpreter, and those that `releases` has made, to their release of ONNX Runtime."""
    found = {sys.executable: builds[0].version} if (builds := _own_builds()) else {}
    for ready in sorted((cache_folder() / "releases").glob("*/ready")):
        with contextlib.suppress(BisectError):
            found |= {find_python(ready.parent): build.version for build in _builds_under(ready.parent)}
    return found
