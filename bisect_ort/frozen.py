"""The start of bisect-ort.exe, which is the command line, the interpreter of the workers, and a kit all in one."""

import os
import runpy
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent
_WORKERS = (_PACKAGE / "runtime" / "worker.py", _PACKAGE / "runtime" / "native" / "worker.py")


def main() -> None:
    _keep_own_libraries_from_other_programs()
    if sys.argv[1:] and Path(sys.argv[1]) in _WORKERS:  # as `python worker.py ARGUMENTS` would run it
        del sys.argv[0]
        sys.path.insert(0, str(Path(sys.argv[0]).parent))
        runpy.run_path(sys.argv[0], run_name="__main__")
        return
    from bisect_ort.cli import app  # a worker should not wait for this

    folder = Path(sys.executable).parent
    app.main(kit=folder if not sys.argv[1:] and (folder / "kit.json").exists() else None)


def _keep_own_libraries_from_other_programs() -> None:
    """Undoes PyInstaller's search path for DLLs, which the user's own Python or --test program would inherit."""
    if sys.platform == "win32":
        import ctypes

        os.add_dll_directory(str(_PACKAGE.parent))
        ctypes.windll.kernel32.SetDllDirectoryW(None)
