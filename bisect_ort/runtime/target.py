"""The provider and session settings that a trial runs with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bisect_ort.errors import BadInputError, RuntimeUnusableError

CPU = "CPUExecutionProvider"
DML = "DmlExecutionProvider"
OPENVINO = "OpenVINOExecutionProvider"
SUFFIX = "executionprovider"

# Short name -> the package that brings the provider.
PACKAGES = {
    "cpu": "onnxruntime",
    "dml": "onnxruntime-directml (Windows x64 only)",
    "cuda": "onnxruntime-gpu",
    "tensorrt": "onnxruntime-gpu",
    "openvino": "onnxruntime-openvino",
    "webgpu": "onnxruntime-ep-webgpu, beside onnxruntime",
    "coreml": "onnxruntime (macOS only)",
    "qnn": "onnxruntime-qnn",
}


@dataclass(frozen=True)
class Target:
    provider: str
    provider_options: Mapping[str, str] = field(default_factory=dict)
    session_config: Mapping[str, str] = field(default_factory=dict)
    optimization_level: str = "all"
    disabled_optimizers: Sequence[str] = ()
    free_dimensions: Mapping[str, int] = field(default_factory=dict)
    custom_ops: Sequence[str] = ()

    @property
    def uses_gpu(self) -> bool:
        if self.provider == OPENVINO:
            return self.provider_options.get("device_type", "CPU") != "CPU"
        return short_name(self.provider) not in ("cpu", "dnnl", "xnnpack", "acl", "azure")

    def as_reference(self) -> "Target":
        return Target(CPU, optimization_level="disable", custom_ops=self.custom_ops)


def short_name(provider: str) -> str:
    name = provider.lower().removesuffix(SUFFIX)
    return {"directml": "dml", "trt": "tensorrt"}.get(name, name)


def choose_provider(wanted: str | None, available: Sequence[str], version: str) -> str:
    if wanted is None:
        return DML if DML in available else CPU
    for provider in available:
        if short_name(provider) == short_name(wanted):
            return provider
    package = PACKAGES.get(short_name(wanted))
    if package is None and not wanted.lower().endswith(SUFFIX):
        raise BadInputError(f"Unknown provider {wanted!r}. Use one of {', '.join(PACKAGES)}, or a full provider name.")
    raise RuntimeUnusableError(
        f"ONNX Runtime {version} has no provider {wanted!r}; it has {', '.join(available)}. "
        f"Install {package or 'a build that has it'} in an environment of its own, since the ONNX Runtime "
        "packages overwrite each other, and pass that environment's interpreter with --python."
    )
