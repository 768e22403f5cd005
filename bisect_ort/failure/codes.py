"""Names and explains HRESULTs, Windows exit codes and signals."""

import signal
import sys

DEVICE_LOST = {"887A0005", "887A0006", "887A0007", "887A0020"}
OUT_OF_MEMORY = {"8007000E", "C0000017"}

_MEANINGS = {
    "80070057": "E_INVALIDARG: an operator or graph description, or an input, was rejected",
    "80004005": "E_FAIL: an unspecified failure, which can depend on the GPU",
    "80004001": "E_NOTIMPL: the operation is not implemented",
    "8007000E": "E_OUTOFMEMORY: an allocation failed",
    "8007023E": "ERROR_UNHANDLED_EXCEPTION: an ordinary C++ exception inside the provider, not a crash",
    "887A0001": "DXGI_ERROR_INVALID_CALL: the graphics API was used wrongly",
    "887A0002": "DXGI_ERROR_NOT_FOUND: there is no adapter with that device id",
    "887A0004": "DXGI_ERROR_UNSUPPORTED: the device cannot run this",
    "887A0005": "DXGI_ERROR_DEVICE_REMOVED: the GPU was lost earlier, so the blamed node may be innocent",
    "887A0006": "DXGI_ERROR_DEVICE_HUNG: the submitted work hung the GPU, and the blamed node may be innocent",
    "887A0007": "DXGI_ERROR_DEVICE_RESET: the GPU was reset, and the blamed node may be innocent",
    "887A0020": "DXGI_ERROR_DRIVER_INTERNAL_ERROR: the driver failed and the GPU was lost",
    "C0262002": "ERROR_GRAPHICS_INVALID_DISPLAY_ADAPTER: the adapter is a software one, which DirectML refuses",
    "C0000005": "access violation: the process used memory that it does not own",
    "C0000017": "the process ran out of virtual memory",
    "C000001D": "illegal instruction",
    "C0000094": "integer division by zero",
    "C0000095": "integer overflow, as in the least integer divided by -1",
    "C00000FD": "stack overflow",
    "C0000135": "a DLL was not found",
    "C0000374": "heap corruption",
    "C0000409": "fail-fast: the process ended itself, as abort() does",
    "E06D7363": "a C++ exception that nothing caught",
    "E0434352": "a .NET exception that nothing caught",
    "SIGSEGV": "segmentation fault: the process used memory that it does not own",
    "SIGBUS": "bus error: a misaligned or vanished address",
    "SIGFPE": "integer division by zero, or the least integer divided by -1",
    "SIGABRT": "the process ended itself, as after a failed assertion",
    "SIGILL": "illegal instruction",
    "SIGKILL": "killed from outside, often by the system for lack of memory",
}
_SIGNALS_OF_WINDOWS_CRASHES = {
    "C0000005": "SIGSEGV",
    "C00000FD": "SIGSEGV",
    "C000001D": "SIGILL",
    "C0000094": "SIGFPE",
    "C0000095": "SIGFPE",
    "C0000374": "SIGABRT",
    "C0000409": "SIGABRT",
    "E06D7363": "SIGABRT",
    "E0434352": "SIGABRT",
}


def counterparts_of(code: str | None) -> list[str]:
    """Returns the Windows exit codes that correspond to a signal, or the signal for a Windows exit code."""
    pairs = _SIGNALS_OF_WINDOWS_CRASHES.items()
    return [windows if code == name else name for windows, name in pairs if code in (windows, name)]


def explain(code: str | None) -> str | None:
    """Returns what an HRESULT, an exit code or a signal means, or None if it is not a known one."""
    return _MEANINGS.get(code or "")


def name_exit(code: int) -> tuple[str, bool]:
    """Returns the name of an exit code, and whether it means a crash."""
    if sys.platform != "win32" and code < 0:
        return next((known.name for known in signal.Signals if known == -code), f"signal {-code}"), True
    if code & 0xC0000000 and code & 0xFFFFFFFF != 0xFFFFFFFF:
        return f"{code & 0xFFFFFFFF:08X}", True
    return f"exit {code}", False
