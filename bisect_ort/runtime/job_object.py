"""A Windows Job Object: the system ends every process in it when its last handle closes."""

import contextlib
import ctypes
import sys
from ctypes import wintypes

import psutil

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4
_KILL_ON_JOB_CLOSE = 0x2000
_DIE_ON_UNHANDLED_EXCEPTION = 0x400  # suppresses the crash dialog for every process in the job
_PROCESS_ID_LIST, _EXTENDED_LIMIT_INFORMATION = 3, 9
_MOST_LISTED = 1024
_ASSIGN_AND_RESUME_ACCESS = 0x0001 | 0x0100 | 0x0800

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE
_kernel32.OpenProcess.restype = wintypes.HANDLE


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, flattened."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class _ProcessList(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST."""

    _fields_ = (("assigned", wintypes.DWORD), ("listed", wintypes.DWORD), ("ids", ctypes.c_size_t * _MOST_LISTED))


def _checked(result: int) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class JobObject:
    def __init__(self, suspended_pid: int) -> None:
        """Puts a suspended process into a new job and resumes it, so that no child of it can start outside the job."""
        self._job = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        limits = _Limits(flags=_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
        arguments = (_EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits))
        _checked(_kernel32.SetInformationJobObject(self._job, *arguments))
        process = wintypes.HANDLE(_checked(_kernel32.OpenProcess(_ASSIGN_AND_RESUME_ACCESS, False, suspended_pid)))
        try:
            _checked(_kernel32.AssignProcessToJobObject(self._job, process))
            ctypes.WinDLL("ntdll").NtResumeProcess(process)
        finally:
            _kernel32.CloseHandle(process)

    def members(self) -> list[psutil.Process]:
        """Returns the processes of the job.

        Following parents' ids could take in a stranger, since Windows soon gives the id of a dead process to a new one.
        """
        found, members = _ProcessList(), []
        _kernel32.QueryInformationJobObject(
            self._job, _PROCESS_ID_LIST, ctypes.byref(found), ctypes.sizeof(found), None
        )
        for pid in found.ids[: found.listed]:
            with contextlib.suppress(psutil.Error):
                members.append(psutil.Process(pid))
        return members

    def end(self) -> None:
        _kernel32.TerminateJobObject(self._job, 1)
        _kernel32.CloseHandle(self._job)
