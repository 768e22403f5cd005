"""Lists the GPUs of a Windows machine, as DXGI numbers them."""

import ctypes
import struct
import sys
import uuid
from typing import Any

from bisect_ort.runtime.environment import Gpu

assert sys.platform == "win32"


def _call(interface: ctypes.c_void_p, slot: int, *arguments: Any) -> int:
    """Calls a COM method by its place in the interface's table."""
    table = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    method = ctypes.WINFUNCTYPE(ctypes.c_long, *[ctypes.c_void_p] * (1 + len(arguments)))(table[slot])
    return int(method(interface, *arguments))


def adapters() -> list[Gpu]:
    """Returns the hardware adapters with their drivers. A software adapter keeps its number, but is left out."""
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
