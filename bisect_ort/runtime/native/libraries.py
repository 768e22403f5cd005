"""Finds the library of ONNX Runtime that a path stands for, and refuses one that this Python could not load."""

import re
import struct
import sys
import sysconfig
from pathlib import Path

from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.units import listed

_NAME = re.compile(r"onnxruntime\.dll|libonnxruntime(\.[\d.]+)?\.dylib|libonnxruntime\.so(\.[\d.]+)?", re.IGNORECASE)
_ANY_LIBRARY = re.compile(r".*\.(dll|dylib|node|pyd|so(\.[\d.]+)?)", re.IGNORECASE)
DEEPEST = 8  # folders below the given one. In an Electron application the library lies that deep.
_PE_MACHINES = {0x8664: "x64", 0xAA64: "ARM64", 0x14C: "x86", 0x1C4: "ARM"}
_ELF_MACHINES = {62: "x64", 183: "ARM64", 3: "x86", 40: "ARM"}
_MACH_MACHINES = {0x1000007: "x64", 0x100000C: "ARM64"}
_MACH, _MACH_UNIVERSAL = b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"


def platform_of(binary: Path) -> str | None:
    """Returns the system and the architecture that a file's header names, such as `Windows x64`, or None."""
    with binary.open("rb") as file:
        header = file.read(4096)
    try:
        if header.startswith(b"MZ"):
            (machine,) = struct.unpack_from("<H", header, struct.unpack_from("<I", header, 0x3C)[0] + 4)
            return f"Windows {_PE_MACHINES.get(machine, 'on another architecture')}"
        if header.startswith(b"\x7fELF"):
            return f"Linux {_ELF_MACHINES.get(struct.unpack_from('<H', header, 18)[0], 'on another architecture')}"
        if header.startswith(_MACH):
            return f"macOS {_MACH_MACHINES.get(struct.unpack_from('<I', header, 4)[0], 'on another architecture')}"
    except struct.error:
        return None
    return "macOS" if header.startswith(_MACH_UNIVERSAL) else None


def own_platform() -> str:
    """Returns that of this interpreter, which may be an emulated one."""
    import platform

    system = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, "Linux")
    machine = sysconfig.get_platform().rpartition("-")[2] if system == "Windows" else platform.machine()
    names = {"amd64": "x64", "x86_64": "x64", "arm64": "ARM64", "aarch64": "ARM64", "win32": "x86"}
    return f"{system} {names.get(machine.lower(), machine)}"


def usual_name(library: Path) -> str:
    """Returns the name for reports, which are published. An application may have given the file a name of its own."""
    usual = {"win32": "onnxruntime.dll", "darwin": "libonnxruntime.dylib"}.get(sys.platform, "libonnxruntime.so")
    return library.name if _NAME.fullmatch(library.name) else usual


def library_file(path: str) -> str | None:
    """Returns the library that `path` is, or that lies right in that folder."""
    given = Path(path).absolute()
    if given.is_file():
        return _loadable([given], path) if _ANY_LIBRARY.fullmatch(given.name) else None
    return _loadable(found, path) if (found := _libraries_at_depth(given, 0)) else None


def library_below(path: str) -> str | None:
    """Returns the library for this machine in a package or an application, which may have one for each platform."""
    found = [each for depth in range(1, DEEPEST + 1) for each in _libraries_at_depth(Path(path).absolute(), depth)]
    return _loadable(found, path) if found else None


def library_for_windows(path: str) -> str:
    """Returns the library for Windows x64 that `path` is or holds, whatever this machine is."""
    given = Path(path).absolute()
    below = _libraries_at_depth(given, 0) or [
        x for depth in range(DEEPEST) for x in _libraries_at_depth(given, depth + 1)
    ]
    if not (found := [given] if given.is_file() and _ANY_LIBRARY.fullmatch(given.name) else below):
        raise BadInputError(f"There is no onnxruntime.dll at {path}. Give the application's own, or its folder.")
    return _loadable(found, path, kit_platform="Windows x64")


def _libraries_at_depth(folder: Path, depth: int) -> list[Path]:
    candidates = folder.glob("*/" * depth + "*[Oo]nnx[Rr]untime.*") if folder.is_dir() else ()
    return sorted(each for each in candidates if _NAME.fullmatch(each.name) and each.is_file())


def _loadable(libraries: list[Path], given: str, kit_platform: str | None = None) -> str:
    """Returns the one library that suits this interpreter, or a kit. Several names in one folder stand for the same."""
    try:
        platforms = {library: platform_of(library) for library in libraries}
    except OSError as error:
        raise BadInputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    own = kit_platform or own_platform()
    fitting = [each for each, built_for in platforms.items() if built_for and own.startswith(built_for)]
    # Android's libraries have the header of Linux's, and packages tell them apart by their folder.
    fitting = [each for each in fitting if not each.parent.parent.name.startswith("android")]
    if not fitting:
        if others := sorted(set(filter(None, platforms.values()))):
            if kit_platform:
                raise BadInputError(f"The library at {given} is built for {listed(others)}, and a kit is for {own}.")
            raise RuntimeUnusableError(
                f"The library at {given} is built for {listed(others)}, and this Python is for {own}. "
                "Give the build for that, or run bisect-ort where the application runs."
            )
        raise RuntimeUnusableError(f"{libraries[0]} is not a library, so it is not ONNX Runtime.")
    distinct = list({(each.parent, each.stat().st_size): each for each in fitting}.values())
    if len(distinct) > 1:
        raise BadInputError(
            f"{given} holds several libraries of ONNX Runtime. Give one: {listed([*map(str, distinct)])}."
        )
    return str(distinct[0])
