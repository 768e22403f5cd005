"""Finds the bundle of onnxruntime-web that a path stands for."""

import re
from pathlib import Path

from bisect_ort.errors import RuntimeUnusableError

PACKAGE = "onnxruntime-web"
# What `import "onnxruntime-web"` loads. A release that has only the last is found so as to be refused.
_DEFAULT_BUNDLES = ("ort.bundle.min.mjs", "ort.min.mjs", "ort.min.js")
_SCRIPT_SUFFIXES = (".mjs", ".js")
_BUNDLE_NAME = re.compile(r"ort(?:\.(all|wasm|webgpu|jspi))?(?:\.bundle)?(?:\.min)?\.m?js")


def bundle_at(path: str) -> str | None:
    """Returns the bundle that `path` is, or the default one if it is the package's folder or its `dist`."""
    given = Path(path).absolute()
    if given.is_file() and given.suffix in _SCRIPT_SUFFIXES:
        if not _BUNDLE_NAME.fullmatch(given.name):
            raise RuntimeUnusableError(
                f"{path} is no bundle of {PACKAGE} for WebGPU or WebAssembly. "
                "Give the package's folder, or a file in its dist folder such as ort.webgpu.min.mjs."
            )
        return str(given)
    folders = (
        given / inner for inner in ("dist", "", "package/dist", f"{PACKAGE}/dist", f"node_modules/{PACKAGE}/dist")
    )
    return next(
        (str(folder / name) for folder in folders for name in _DEFAULT_BUNDLES if (folder / name).is_file()), None
    )


def has_own_kernels(runtime: str) -> bool:
    """Whether a --runtime names a bundle whose WebGPU kernels are its own, and not the native ones.

    A name is enough, so that `scan` can be told of a package that is not installed.
    """
    name = Path(runtime).name
    if bundle := _BUNDLE_NAME.fullmatch(name):
        return bundle[1] in (None, "all")
    return name == PACKAGE or bool(runtime and Path(runtime).is_dir() and bundle_at(runtime))


def module_of(bundle: str) -> str:
    """Returns what an application imports to get the bundle of this name, such as `onnxruntime-web/webgpu`."""
    match = _BUNDLE_NAME.fullmatch(bundle)
    return f"{PACKAGE}/{match[1]}" if match and match[1] else PACKAGE
