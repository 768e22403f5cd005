"""Lists the machine's GPUs and their drivers."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

from bisect_ort.runtime.environment import Gpu

_VENDORS = {"0x1002": "AMD", "0x10de": "NVIDIA", "0x8086": "Intel"}


def list_gpus() -> list[Gpu]:
    """Returns the GPUs that can be found. On Windows their numbers are DXGI's, as DirectML's `device_id` is."""
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError):
        if sys.platform == "win32":
            from bisect_ort.runtime import dxgi

            return dxgi.adapters()
        return _nvidia_cards() or _drm_cards()
    return []


def _nvidia_cards() -> list[Gpu]:
    if not (program := shutil.which("nvidia-smi")):
        return []
    command = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    lines = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout.splitlines()
    return [Gpu(index, *line.rsplit(", ", 1)) for index, line in enumerate(lines) if ", " in line]


def _drm_cards() -> list[Gpu]:
    cards = []
    for index, device in enumerate(sorted(Path("/sys/class/drm").glob("renderD*/device"))):
        vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
        cards.append(Gpu(index, f"{_VENDORS.get(vendor, vendor)} {model}", (device / "driver").resolve().name))
    return cards
