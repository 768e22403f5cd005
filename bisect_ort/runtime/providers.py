"""The one table of what differs between execution providers. A provider that is not in it gets the defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bisect_ort.errors import BadInputError, RuntimeUnusableError

CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"


@dataclass(frozen=True, kw_only=True)
class Provider:
    """What this tool knows about one execution provider."""

    name: str  # as --ep takes it: ONNX Runtime's own name in lower case, without its suffix
    title: str  # in sentences
    aliases: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # the package with its releases, then those that must be installed beside it
    only_on: str | None = None  # the system that those packages need
    is_default: bool = False  # chosen over the CPU provider when the runtime has it and the user names none
    is_gpu: bool = True  # if so, trials take turns and resets are paced
    gpu_option: str | None = None  # the provider option whose value, unless it is "CPU", puts it on a GPU
    numbers_gpus: bool = False  # `device_id` chooses among the machine's GPUs
    compiles_graphs: bool = False  # it has no kernel for each operator
    takes_memory_pattern: bool = True
    fused_prefix: str | None = None  # of the type of an operator into which it has merged an activation
    graph_fusion_off: Mapping[str, str] = field(default_factory=dict)  # session config
    vendor_kernels_off: Mapping[str, str] = field(default_factory=dict)  # provider options
    cpu_nodes_option: str | None = None  # the provider option that names nodes to leave alone, one to a line
    newer_package: str | None = None  # the one that has this provider in releases after those of `packages`
    advice: str = "Check the provider's device, driver and options, or run `bisect-ort doctor`."


PROVIDERS = (
    Provider(
        name="dml",
        title="DirectML",
        aliases=("directml",),
        packages=("onnxruntime-directml",),
        only_on="Windows x64",
        is_default=True,
        numbers_gpus=True,
        takes_memory_pattern=False,
        fused_prefix="DmlFused",
        graph_fusion_off={"ep.dml.disable_graph_fusion": "1"},
        vendor_kernels_off={"disable_metacommands": "true"},
        newer_package="onnxruntime-windowsml",
        advice="DirectML needs a DirectX 12 GPU and its driver. Check --device-id, or run `bisect-ort doctor`.",
    ),
    Provider(name="cpu", title="CPU", packages=("onnxruntime",), is_gpu=False),
    Provider(name="cuda", title="CUDA", packages=("onnxruntime-gpu",), numbers_gpus=True),
    Provider(
        name="tensorrt",
        title="TensorRT",
        aliases=("trt",),
        packages=("onnxruntime-gpu",),
        numbers_gpus=True,
        compiles_graphs=True,
    ),
    Provider(
        name="openvino",
        title="OpenVINO",
        packages=("onnxruntime-openvino",),
        gpu_option="device_type",
        compiles_graphs=True,
    ),
    Provider(
        name="webgpu",
        title="WebGPU",
        packages=("onnxruntime", "onnxruntime-ep-webgpu"),
        cpu_nodes_option="forceCpuNodeNames",
    ),
    Provider(name="coreml", title="CoreML", packages=("onnxruntime",), only_on="macOS", compiles_graphs=True),
    Provider(name="qnn", title="QNN", packages=("onnxruntime-qnn",), compiles_graphs=True),
    Provider(name="nvtensorrtrtx", title="NvTensorRTRTX", compiles_graphs=True),
    Provider(name="migraphx", title="MIGraphX", compiles_graphs=True),
    Provider(name="vitisai", title="VitisAI", compiles_graphs=True),
    Provider(name="dnnl", title="Dnnl", is_gpu=False),
    Provider(name="xnnpack", title="Xnnpack", is_gpu=False),
    Provider(name="acl", title="ACL", is_gpu=False),
    Provider(name="azure", title="Azure", is_gpu=False),
)
INSTALLABLE = tuple(provider.name for provider in PROVIDERS if provider.packages)


def provider_named(spelling: str) -> Provider:
    """The provider that a short name, an alias or a full name stands for, in any letter case."""
    name = spelling.lower().removesuffix(_SUFFIX.lower())
    for provider in PROVIDERS:
        if name in (provider.name, *provider.aliases):
            return provider
    return Provider(name=name, title=spelling.removesuffix(_SUFFIX))


def unfused(op_type: str) -> str:
    """The operator of the model that a provider's merged operator was made from."""
    for provider in PROVIDERS:
        op_type = op_type.removeprefix(provider.fused_prefix or "")
    return op_type


def choose_provider(wanted: str | None, available: Sequence[str], version: str) -> str:
    """The full name of the provider that the user wants, among those that their runtime has."""
    if wanted is None:
        return next((name for name in available if provider_named(name).is_default), CPU)
    provider = provider_named(wanted)
    for name in available:
        if provider_named(name).name == provider.name:
            return name
    if not provider.packages and not wanted.lower().endswith(_SUFFIX.lower()):
        choices = ", ".join(INSTALLABLE)
        raise BadInputError(f"Unknown provider {wanted!r}. Use one of {choices}, or a full provider name.")
    what = " and ".join(provider.packages) or "a build that has it"
    if provider.only_on:
        what += f" ({provider.only_on} only)"
    raise RuntimeUnusableError(
        f"ONNX Runtime {version} has no provider {wanted!r}; it has {', '.join(available)}. "
        f"Install {what} in an environment of its own, since the ONNX Runtime "
        "packages overwrite each other, and pass that environment's interpreter with --python."
    )
