"""The machine's GPUs and their drivers."""

import contextlib
import ctypes
import shutil
import struct
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any

from bisect_ort.findings import Gpu

_VENDORS = {"0x1002": "AMD", "0x10de": "NVIDIA", "0x8086": "Intel"}


def list_gpus() -> list[Gpu]:
    """On Windows the index is DXGI's, which is what DirectML's `device_id` means."""
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError):
        return _dxgi_adapters() if sys.platform == "win32" else _nvidia_cards() or _drm_cards()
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


def _call(interface: ctypes.c_void_p, slot: int, *arguments: Any) -> int:
    """Calls a COM method by its place in the interface's table."""
    assert sys.platform == "win32"
    table = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    method = ctypes.WINFUNCTYPE(ctypes.c_long, *[ctypes.c_void_p] * (1 + len(arguments)))(table[slot])
    return int(method(interface, *arguments))


def _dxgi_adapters() -> list[Gpu]:
    assert sys.platform == "win32"
    release, check_interface_support, get_desc1, enum_adapters1, software_flag = 2, 9, 10, 12, 2
    factory_id = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387").bytes_le
    device_id = uuid.UUID("54ec77fa-1377-44e6-8c32-88fd5f44c84c").bytes_le
    factory, adapter, gpus = ctypes.c_void_p(), ctypes.c_void_p(), []
    if ctypes.WinDLL("dxgi").CreateDXGIFactory1(factory_id, ctypes.byref(factory)):
        return []
    for index in range(64):
        if _call(factory, enum_adapters1, index, ctypes.byref(adapter)):
            break
        description, version = ctypes.create_string_buffer(312), ctypes.create_string_buffer(8)
        _call(adapter, get_desc1, description)
        _call(adapter, check_interface_support, device_id, version)
        _call(adapter, release)
        name, *_, flags = struct.unpack_from("256s4I3N2II", description.raw)
        if not flags & software_flag:
            driver = ".".join(map(str, reversed(struct.unpack("4H", version.raw))))
            gpus.append(Gpu(index, name.decode("utf-16-le", "replace").partition("\0")[0], driver))
    _call(factory, release)
    return gpus
