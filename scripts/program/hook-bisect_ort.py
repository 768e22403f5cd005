"""Tells PyInstaller what the package needs that its imports do not show."""

from pathlib import Path

from PyInstaller.utils.hooks import (
    collect_data_files,
    collect_delvewheel_libs_directory,
    copy_metadata,
    get_package_paths,
)


def modules_in(package, folder="."):
    """Lists modules by their files. `collect_submodules` imports each, which takes many times as long."""
    root, top = map(Path, get_package_paths(package))
    return [".".join(path.relative_to(root).with_suffix("").parts) for path in (top / folder).glob("[!_]*.py")]


# The workers are run from their files, scripts quote their source, and `capture` hands its hook to another Python.
datas = collect_data_files("bisect_ort", include_py_files=True, excludes=["**/__pycache__"])
datas += copy_metadata("onnxruntime-directml") + copy_metadata("onnx")
datas, binaries = collect_delvewheel_libs_directory("onnx", datas=datas)
hiddenimports = [
    *("bisect_ort.runtime.native.onnxruntime_library", "onnxruntime", "onnx.reference"),  # for the workers
    *modules_in("onnx", "backend/test/case/node"),  # for `survey --backend-tests`
    "shellingham.nt",  # for --install-completion
]
module_collection_mode = {"onnx.backend.test.case": "pyz+py"}  # those tests read their own source
