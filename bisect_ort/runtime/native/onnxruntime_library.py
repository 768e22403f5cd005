"""Drives onnxruntime.dll or libonnxruntime.so through its C API. It needs only numpy, on Python 3.8 and later.

After `load(path)` this module stands in for the package `onnxruntime`, as far as a trial or a repro uses that.
"""

from __future__ import annotations

import ctypes
import math
import os
import struct
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Iterable, Mapping, Sequence

import numpy as np

OLDEST_API, API_WITH_PLUGINS = 17, 23
# The place of each function in the struct OrtApi, which only ever grows at its end.
FUNCTIONS = {
    "GetErrorCode": 1, "GetErrorMessage": 2, "CreateEnv": 3, "DisableTelemetryEvents": 6, "CreateSession": 7,
    "CreateSessionFromArray": 8, "Run": 9, "CreateSessionOptions": 10, "EnableProfiling": 14, "DisableMemPattern": 17,
    "SetSessionLogSeverityLevel": 22, "SetSessionGraphOptimizationLevel": 23, "SessionGetOutputCount": 31,
    "SessionGetOutputName": 37, "CreateRunOptions": 39, "RunOptionsSetRunLogSeverityLevel": 41,
    "CreateTensorAsOrtValue": 48, "GetTensorMutableData": 51, "FillStringTensor": 52, "GetStringTensorDataLength": 53,
    "GetStringTensorContent": 54, "GetTensorElementType": 60, "GetDimensionsCount": 61, "GetDimensions": 62,
    "GetTensorTypeAndShape": 65, "GetValueType": 67, "AllocatorFree": 76, "GetAllocatorWithDefaultOptions": 78,
    "GetValue": 80, "GetValueCount": 81, "CreateValue": 82, "ReleaseStatus": 93, "ReleaseSession": 95,
    "ReleaseValue": 96, "ReleaseRunOptions": 97, "ReleaseTensorTypeAndShapeInfo": 99, "ReleaseSessionOptions": 100,
    "SessionEndProfiling": 110, "AddFreeDimensionOverrideByName": 124, "GetAvailableProviders": 125,
    "AddSessionConfigEntry": 130, "SessionOptionsAppendExecutionProvider_TensorRT_V2": 170,
    "CreateTensorRTProviderOptions": 171, "UpdateTensorRTProviderOptions": 172, "ReleaseTensorRTProviderOptions": 174,
    "HasValue": 192, "SessionOptionsAppendExecutionProvider_CUDA_V2": 204, "CreateCUDAProviderOptions": 205,
    "UpdateCUDAProviderOptions": 206, "ReleaseCUDAProviderOptions": 208, "SessionOptionsAppendExecutionProvider": 216,
    "UpdateEnvWithCustomLogLevel": 226, "RegisterCustomOpsLibrary_V2": 228, "RegisterExecutionProviderLibrary": 301,
    "GetEpDevices": 303, "SessionOptionsAppendExecutionProvider_V2": 304, "HardwareDevice_Type": 307,
    "EpDevice_EpName": 312, "EpDevice_Device": 316,
}  # fmt: skip
STATUS_NAMES = (
    "OK", "FAIL", "INVALID_ARGUMENT", "NO_SUCHFILE", "NO_MODEL", "ENGINE_ERROR", "RUNTIME_EXCEPTION",
    "INVALID_PROTOBUF", "MODEL_LOADED", "NOT_IMPLEMENTED", "INVALID_GRAPH", "EP_FAIL",
)  # fmt: skip
# By the C API's number for an element type: numpy's name, or for a type that numpy lacks, ONNX Runtime's.
NUMPY_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "object", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128",
}  # fmt: skip
OTHER_TYPES = {
    16: "bfloat16", 17: "float8e4m3fn", 18: "float8e4m3fnuz", 19: "float8e5m2", 20: "float8e5m2fnuz", 21: "uint4",
    22: "int4", 23: "float4e2m1", 24: "uint2", 25: "int2", 26: "float8e8m0",
}  # fmt: skip
FROM_ONNX_NUMBER = {24: 26, 25: 24, 26: 25}  # the other types have the same number in both
STRING, SEQUENCE, MAP = 8, 2, 3
# Every other provider is added by its name without "ExecutionProvider".
SHORT_NAMES = {
    "Dml": "DML",
    "WebGpu": "WebGPU",
    "Xnnpack": "XNNPACK",
    "Azure": "AZURE",
    "NvTensorRTRTX": "NvTensorRtRtx",
}
OWN_OPTIONS_CLASSES = {"CUDA": "CUDA", "Tensorrt": "TensorRT"}

GraphOptimizationLevel = SimpleNamespace(
    ORT_DISABLE_ALL=0, ORT_ENABLE_BASIC=1, ORT_ENABLE_EXTENDED=2, ORT_ENABLE_ALL=99
)
__version__ = ""
library = SimpleNamespace()  # what `load` has found and made


class OnnxRuntimeError(Exception):
    """A call has returned an error status."""


def load(path: str | os.PathLike[str]) -> None:
    """Loads the library, and the DirectML.dll beside it. Raises if that is no ONNX Runtime, or one that is too old."""
    global __version__
    library.path = Path(path).absolute()
    library.directml = library.path.with_name("DirectML.dll")
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetDllDirectoryW(str(library.path.parent))  # as for an application in that folder
        if library.directml.is_file():  # once it is loaded, Windows gives this one to whoever asks for the name
            ctypes.CDLL(str(library.directml))
    library.handle = ctypes.CDLL(str(library.path))
    if not hasattr(library.handle, "OrtGetApiBase"):
        raise OnnxRuntimeError("it does not export OrtGetApiBase, so it is not ONNX Runtime")
    library.handle.OrtGetApiBase.restype = POINTER(c_void_p)
    get_api, get_version = library.handle.OrtGetApiBase()[:2]
    __version__ = ctypes.CFUNCTYPE(c_char_p)(get_version)().decode()
    library.api_version = int(__version__.split(".")[1])
    if library.api_version < OLDEST_API:
        raise OnnxRuntimeError(f"it is release {__version__}, and 1.{OLDEST_API} or later is needed")
    wanted = API_WITH_PLUGINS if library.api_version >= API_WITH_PLUGINS else OLDEST_API
    library.api = ctypes.CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32)(get_api)(wanted)
    library.environment = result_of("CreateEnv", c_int(2), b"bisect-ort")
    library.allocator = result_of("GetAllocatorWithDefaultOptions")
    disable_telemetry_events()
    if wanted == API_WITH_PLUGINS:
        GraphOptimizationLevel.ORT_ENABLE_LAYOUT = 3


def function(name: str, returns: Any) -> Any:
    if FUNCTIONS[name] >= FUNCTIONS["RegisterExecutionProviderLibrary"] and library.api_version < API_WITH_PLUGINS:
        raise OnnxRuntimeError(f"plugin providers need ONNX Runtime 1.{API_WITH_PLUGINS} or later")
    return ctypes.CFUNCTYPE(returns)(library.api[FUNCTIONS[name]])


def call(name: str, *arguments: Any) -> None:
    """Calls a function that returns a status. An error has the words that the Python package would give it."""
    status = c_void_p(function(name, c_void_p)(*arguments))
    if status:
        code, message = function("GetErrorCode", c_int)(status), function("GetErrorMessage", c_char_p)(status)
        function("ReleaseStatus", None)(status)
        kind = STATUS_NAMES[code] if code < len(STATUS_NAMES) else "GENERAL_ERROR"
        # As in that package, a message in Windows's own code page comes out as a UnicodeDecodeError that holds it.
        raise OnnxRuntimeError((f"[ONNXRuntimeError] : {code} : {kind} : ".encode() + message).decode())


def result_of(name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
    """Calls a function whose last parameter receives its result."""
    result = kind()
    call(name, *arguments, byref(result))
    return result


def text_of(name: str, *arguments: Any) -> str:
    """Calls a function that allocates a string."""
    pointer = result_of(name, *arguments, library.allocator)
    text = ctypes.string_at(pointer).decode()
    call("AllocatorFree", library.allocator, pointer)
    return text


def native_path(path: str) -> Any:
    return ctypes.c_wchar_p(path) if sys.platform == "win32" else os.fsencode(path)


def array_of(kind: Any, items: Iterable[Any]) -> tuple[Any, c_size_t]:
    listed = list(items)
    return (kind * len(listed))(*listed), c_size_t(len(listed))


def strings(texts: Iterable[str]) -> tuple[Any, c_size_t]:
    return array_of(c_char_p, (text.encode() for text in texts))


def keys_and_values(options: Mapping[str, str]) -> tuple[Any, ...]:
    return (strings(options)[0], *strings(options.values()))


class Owned:
    """An object of the library, which is released with its Python object."""

    def __init__(self, kind: str, pointer: c_void_p) -> None:
        self._release, self._as_parameter_ = function(f"Release{kind}", None), pointer

    def __del__(self) -> None:
        self._release(self._as_parameter_)


def disable_telemetry_events() -> None:
    call("DisableTelemetryEvents", library.environment)


def set_default_logger_severity(level: int) -> None:
    call("UpdateEnvWithCustomLogLevel", library.environment, c_int(level))


def get_available_providers() -> list[str]:
    names, count = POINTER(c_char_p)(), c_int()
    call("GetAvailableProviders", byref(names), byref(count))
    return [name.decode() for name in names[: count.value]]


def directml_version() -> str | None:
    """Returns the version of the DirectML.dll beside the library, from its resources, or None if there is none."""
    if sys.platform == "win32" and library.directml.is_file():
        resources = ctypes.create_string_buffer(
            ctypes.windll.version.GetFileVersionInfoSizeW(str(library.directml), None)
        )
        ctypes.windll.version.GetFileVersionInfoW(str(library.directml), 0, len(resources), resources)
        start = resources.raw.find(struct.pack("<I", 0xFEEF04BD))  # the signature of VS_FIXEDFILEINFO
        if start < 0:
            return "unknown"
        minor, major, _, patch = struct.unpack_from("<4H", resources, start + 8)
        return f"{major}.{minor}.{patch}"
    return None


def register_execution_provider_library(name: str, path: str) -> None:
    call("RegisterExecutionProviderLibrary", library.environment, name.encode(), native_path(path))


def get_ep_devices() -> list[SimpleNamespace]:
    def described(pointer: c_void_p) -> SimpleNamespace:
        hardware = c_void_p(function("EpDevice_Device", c_void_p)(pointer))
        kind = SimpleNamespace(name=("CPU", "GPU", "NPU")[function("HardwareDevice_Type", c_int)(hardware)])
        name = function("EpDevice_EpName", c_char_p)(pointer).decode()
        return SimpleNamespace(pointer=pointer, ep_name=name, device=SimpleNamespace(type=kind))

    devices, count = POINTER(c_void_p)(), c_size_t()
    call("GetEpDevices", library.environment, byref(devices), byref(count))
    return [described(c_void_p(address)) for address in devices[: count.value]]


class OrtValue(Owned):
    """A tensor, a sequence or a map in the library's memory."""

    def __init__(self, pointer: c_void_p) -> None:
        super().__init__("Value", pointer)

    @classmethod
    def ortvalue_from_shape_and_type(cls, shape: Sequence[int], element_type: int) -> OrtValue:
        element_type = FROM_ONNX_NUMBER.get(element_type, element_type)
        return cls(
            result_of("CreateTensorAsOrtValue", library.allocator, *array_of(c_int64, shape), c_int(element_type))
        )

    @classmethod
    def of(cls, value: Any) -> OrtValue:
        """Copies an array, or a list of them."""
        if isinstance(value, OrtValue):
            return value
        if isinstance(value, list):
            items = [cls.of(item) for item in value]
            pointers = array_of(c_void_p, (item._as_parameter_ for item in items))
            return cls(result_of("CreateValue", *pointers, c_int(SEQUENCE)))
        element_type = next(number for number, name in NUMPY_TYPES.items() if name == value.dtype.name)
        tensor = cls.ortvalue_from_shape_and_type(value.shape, element_type)
        if element_type == STRING:
            call("FillStringTensor", tensor, *strings(value.ravel()))
        elif value.size:
            contiguous = np.ascontiguousarray(value)
            ctypes.memmove(tensor.data_ptr(), contiguous.ctypes.data, value.nbytes)
        return tensor

    def _type_and_shape(self) -> tuple[int, list[int]]:
        facts = Owned("TensorTypeAndShapeInfo", result_of("GetTensorTypeAndShape", self))
        dimensions, rank = array_of(c_int64, [0] * result_of("GetDimensionsCount", facts, kind=c_size_t).value)
        call("GetDimensions", facts, dimensions, rank)
        return result_of("GetTensorElementType", facts, kind=c_int).value, list(dimensions)

    def shape(self) -> list[int]:
        return self._type_and_shape()[1]

    def data_type(self) -> str:
        return f"tensor({OTHER_TYPES[self._type_and_shape()[0]]})"

    def data_ptr(self) -> Any:
        return result_of("GetTensorMutableData", self).value

    def in_python(self) -> Any:
        """Returns a copy as an array, a list, a dictionary or None. A tensor whose type numpy lacks stays as it is."""
        if not (self._as_parameter_ and result_of("HasValue", self, kind=c_int)):
            return None
        kind = result_of("GetValueType", self, kind=c_int).value
        if kind in (SEQUENCE, MAP):
            positions = range(result_of("GetValueCount", self, kind=c_size_t).value)
            items = [
                OrtValue(result_of("GetValue", self, c_int(at), library.allocator)).in_python() for at in positions
            ]
            return items if kind == SEQUENCE else dict(zip(*(item.tolist() for item in items)))
        element_type, shape = self._type_and_shape()
        if element_type not in NUMPY_TYPES:
            return self
        array = np.empty(shape, NUMPY_TYPES[element_type])
        if element_type == STRING:
            array.reshape(-1)[:] = self._strings(math.prod(shape))
        elif array.size:
            ctypes.memmove(array.ctypes.data, self.data_ptr(), array.nbytes)
        return array

    def _strings(self, count: int) -> list[str]:
        size = result_of("GetStringTensorDataLength", self, kind=c_size_t)
        content, (starts, length) = ctypes.create_string_buffer(size.value), array_of(c_size_t, [0] * count)
        call("GetStringTensorContent", self, content, size, starts, length)
        data = content.raw
        return [data[start:end].decode("utf-8", "replace") for start, end in zip(starts, [*starts[1:], size.value])]


class RunOptions:
    log_severity_level = 2


class SessionOptions(Owned):
    """The attributes take effect when a session is made."""

    log_severity_level, graph_optimization_level = 2, GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_mem_pattern, enable_profiling, profile_file_prefix = True, False, "onnxruntime_profile_"

    def __init__(self) -> None:
        super().__init__("SessionOptions", result_of("CreateSessionOptions"))
        self.providers: list[str] = []

    def add_session_config_entry(self, key: str, value: str) -> None:
        call("AddSessionConfigEntry", self, key.encode(), value.encode())

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        call("AddFreeDimensionOverrideByName", self, name.encode(), c_int64(size))

    def register_custom_ops_library(self, path: str) -> None:
        call("RegisterCustomOpsLibrary_V2", self, native_path(path))

    def add_provider(self, provider: str, options: Mapping[str, str]) -> None:
        """Raises if the provider cannot start. The C API never falls back to the CPU provider by itself."""
        stem = provider.replace("ExecutionProvider", "")
        if stem == "Dml" and not library.directml.is_file():
            raise OnnxRuntimeError(
                f"There is no DirectML.dll beside {library.path}, and the system's is not the one that an application "
                "ships. Copy it there, from the NuGet package Microsoft.AI.DirectML for example."
            )
        if stem in OWN_OPTIONS_CLASSES:
            name = OWN_OPTIONS_CLASSES[stem]
            own = Owned(f"{name}ProviderOptions", result_of(f"Create{name}ProviderOptions"))
            call(f"Update{name}ProviderOptions", own, *keys_and_values(options))
            call(f"SessionOptionsAppendExecutionProvider_{name}_V2", self, own)
        elif stem != "CPU":
            short_name = SHORT_NAMES.get(stem, stem).encode()
            call("SessionOptionsAppendExecutionProvider", self, short_name, *keys_and_values(options))
        self.providers.append(provider)

    def add_provider_for_devices(self, devices: Sequence[SimpleNamespace], options: Mapping[str, str]) -> None:
        pointers = array_of(c_void_p, (device.pointer for device in devices))
        call(
            "SessionOptionsAppendExecutionProvider_V2", self, library.environment, *pointers, *keys_and_values(options)
        )
        self.providers.append(devices[0].ep_name)

    def apply_attributes(self) -> None:
        call("SetSessionLogSeverityLevel", self, c_int(self.log_severity_level))
        call("SetSessionGraphOptimizationLevel", self, c_int(self.graph_optimization_level))
        if not self.enable_mem_pattern:
            call("DisableMemPattern", self)
        if self.enable_profiling:
            call("EnableProfiling", self, native_path(self.profile_file_prefix))


class InferenceSession:
    """A session of a model, which is given by its path or its bytes."""

    def __init__(
        self,
        model: str | bytes,
        options: SessionOptions,
        providers: Sequence[str | tuple[str, Mapping[str, str]]] = (),
        disabled_optimizers: Sequence[str] = (),
    ) -> None:
        options.apply_attributes()
        if disabled_optimizers:
            options.add_session_config_entry("optimization.disable_specified_optimizers", ";".join(disabled_optimizers))
        for provider in providers:
            options.add_provider(*((provider, {}) if isinstance(provider, str) else provider))
        if isinstance(model, bytes):
            pointer = result_of("CreateSessionFromArray", library.environment, model, c_size_t(len(model)), options)
        else:
            pointer = result_of("CreateSession", library.environment, native_path(model), options)
        self._session, self._options = Owned("Session", pointer), options  # those hold the custom-op libraries
        count = result_of("SessionGetOutputCount", self._session, kind=c_size_t).value
        self._names = [text_of("SessionGetOutputName", self._session, c_size_t(at)) for at in range(count)]

    def get_providers(self) -> list[str]:
        return [*self._options.providers, "CPUExecutionProvider"]

    def get_outputs(self) -> list[SimpleNamespace]:
        """Leaves the types out. With the Python package they decide how to fetch an output, and `run` fetches any."""
        return [SimpleNamespace(name=name, type="") for name in self._names]

    def run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], options: RunOptions | None = None
    ) -> list[Any]:
        run_options = Owned("RunOptions", result_of("CreateRunOptions"))
        call("RunOptionsSetRunLogSeverityLevel", run_options, c_int((options or self._options).log_severity_level))
        given = {name: OrtValue.of(value) for name, value in feeds.items() if value is not None}
        inputs = array_of(c_void_p, (value._as_parameter_ for value in given.values()))
        outputs = array_of(c_void_p, [None] * len(names or self._names))[0]
        call("Run", self._session, run_options, strings(given)[0], *inputs, *strings(names or self._names), outputs)
        return [OrtValue(c_void_p(address)).in_python() for address in outputs]

    def end_profiling(self) -> str:
        return text_of("SessionEndProfiling", self._session)
