"""The one table of what differs between execution providers. A provider that is not in it gets the defaults."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from bisect_ort.errors import BadInputError, RuntimeUnusableError

CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"


@dataclass(frozen=True)
class Successor:
    """The product in which a provider lives on after the last release of its own package."""

    title: str
    package: str


@dataclass(frozen=True)
class Switch:
    """An option with which a provider may take more nodes. It is offered only once a session has shown that."""

    session_config: Mapping[str, str]  # the form of a provider option that every language and the browser take
    caveat: str  # a sentence on what it costs


@dataclass(frozen=True, kw_only=True)
class Provider:
    """What this tool knows about one execution provider."""

    # Names and packages
    stem: str  # ONNX Runtime's own name, without its suffix
    title: str  # in sentences
    variant: str = ""  # follows the full name, as in OpenVINOExecutionProvider.AUTO
    in_issue_form: str | None = None  # as the list in ONNX Runtime's issue form spells it, if that has it
    aliases: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # the package with its releases, then those that must be installed beside it
    extras: str = ""  # of the first of those, which bring the vendor's libraries
    first_with_extras: tuple[int, ...] = ()
    only_on: str | None = None  # the system that those packages need
    successor: Successor | None = None
    is_default: bool = False  # chosen over the CPU provider when the runtime has it and the user names none
    advice: str = "Check the provider's device, driver and options, or run `bisect-ort doctor`."

    # Devices
    is_gpu: bool = True  # if so, trials take turns and resets are paced
    gpu_option: str | None = None  # the provider option whose value, unless it is "CPU", puts it on a GPU
    device_numbering: Literal["DXGI", "CUDA", "HIP", "QNN"] | None = None  # whose numbers its `device_id` takes
    device_advice: str = "Use a --provider-option, if it has one for that."  # for one without a `device_id`
    not_for_a_plugin: Mapping[str, str] = field(default_factory=dict)  # options that it then refuses, and what to use
    backend_options: tuple[str, ...] = ()  # those that choose its back end; the first takes a name from `backends`
    backends: Mapping[str, str] = field(default_factory=dict)  # name -> kind of device; the default comes first

    # Sessions
    needs_cuda_libraries: bool = False  # which ORT finds in pip's packages only when it is asked to
    takes_memory_pattern: bool = True
    compiles_graphs: bool = False  # it has no kernel for each operator
    chooses_nodes_twice: bool = False  # before and after ORT changes the layout for it
    takes_more_with: tuple[Switch, ...] = ()
    graph_fusion_off: Mapping[str, str] = field(default_factory=dict)  # session config
    vendor_kernels_off: Mapping[str, str] = field(default_factory=dict)  # provider options
    full_precision: tuple[Mapping[str, str], ...] = ()  # provider options, each of which may make it keep float32
    precision_advice: str = ""  # if that takes something else
    cpu_nodes_option: str | None = None  # the provider option that names nodes to leave alone, one to a line

    # Threads
    on_threads: str = "ONNX Runtime's documentation allows several threads to run one session at once."
    allows_shared_session: bool = True  # between threads
    is_thread_safe: bool = True  # if not, a pass from one thread names --threads as a thing to try

    # Error texts. All but the first are regular expressions.
    fused_prefix: str | None = None  # of the type of an operator into which it has merged an activation
    partition_type: str | None = None  # matches the type of a node that it compiled; the group is the constant part
    cause_marks: tuple[str, ...] = ()  # each group is a code or a name that tells two of its errors apart
    lost_device: str | None = None  # after such an error, the process can no longer use the device

    # Other languages
    native_name: str | None = None  # as `AppendExecutionProvider` takes it in C++ and C#
    first_by_native_name: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # the release, by language
    native_options_class: str | None = None  # or else the name in its own functions and options class
    node_options: Mapping[str, str] | None = None  # option -> its name in onnxruntime-node; None: not in that package

    @property
    def name(self) -> str:
        """The short name, as --ep takes it."""
        return (self.stem + self.variant).lower()

    @property
    def full_name(self) -> str:
        return self.stem + _SUFFIX + self.variant


PROVIDERS = (
    Provider(
        stem="Dml",
        title="DirectML",
        in_issue_form="DirectML",
        aliases=("directml",),
        packages=("onnxruntime-directml",),
        only_on="Windows x64",
        successor=Successor("Windows ML", "onnxruntime-windowsml"),
        is_default=True,
        advice="DirectML needs a DirectX 12 GPU and its driver. Check --device-id, or run `bisect-ort doctor`.",
        device_numbering="DXGI",
        takes_memory_pattern=False,
        graph_fusion_off={"ep.dml.disable_graph_fusion": "1"},
        vendor_kernels_off={"disable_metacommands": "true"},
        on_threads="DirectML's documentation allows one run at a time in a session, and several sessions at once.",
        allows_shared_session=False,
        is_thread_safe=False,
        fused_prefix="DmlFused",
        native_name="DML",
        first_by_native_name={"C#": (1, 21)},
        node_options={"device_id": "deviceId"},
    ),
    Provider(
        stem="CPU",
        title="CPU",
        in_issue_form="Default CPU",
        aliases=("wasm",),
        packages=("onnxruntime",),
        is_gpu=False,
        node_options={},
    ),
    Provider(
        stem="CUDA",
        title="CUDA",
        in_issue_form="CUDA",
        packages=("onnxruntime-gpu",),
        extras="[cuda,cudnn]",
        first_with_extras=(1, 21),
        advice='CUDA needs an NVIDIA GPU, its driver, and libraries: pip install "onnxruntime-gpu[cuda,cudnn]".',
        device_numbering="CUDA",
        needs_cuda_libraries=True,
        full_precision=({"use_tf32": "0"},),
        # cuDNN 9 numbered its statuses anew, so only their names count.
        cause_marks=(r"\b(CU[A-Z]+_STATUS_[A-Z_]+)", r"CUDNN_FE failure \d+: ([A-Z_]+)"),
        # The errors that CUDA calls sticky: 700, 702, 710, 714 to 719, 214 and 220.
        lost_device=r"illegal memory access|launch timed out|device-side assert|hardware stack error"
        r"|illegal instruction was encountered|misaligned address|not supported on \S*\s?address space"
        r"|invalid program counter|unspecified launch failure|uncorrectable (ECC|NVLink) error"
        r"|cudaError(IllegalAddress|LaunchTimeout|Assert|HardwareStackError|IllegalInstruction|MisalignedAddress"
        r"|InvalidAddressSpace|InvalidPc|LaunchFailure|ECCUncorrectable|NvlinkUncorrectable)",
        native_options_class="CUDA",
        node_options={"device_id": "deviceId"},
    ),
    Provider(
        stem="Tensorrt",
        title="TensorRT",
        in_issue_form="TensorRT",
        aliases=("trt",),
        packages=("onnxruntime-gpu",),
        extras="[cuda,cudnn]",
        first_with_extras=(1, 21),
        advice='TensorRT needs an NVIDIA GPU, its driver, pip install "onnxruntime-gpu[cuda,cudnn]", and TensorRT '
        "itself, which no extra brings, on the path of libraries.",
        device_numbering="CUDA",
        needs_cuda_libraries=True,
        compiles_graphs=True,
        precision_advice="The environment variable NVIDIA_TF32_OVERRIDE=0 switches TF32 off.",
        partition_type=r"(TRTKernel)_",  # then the graph's name and a hash
        native_options_class="TensorRT",
        node_options={"device_id": "deviceId"},
    ),
    Provider(
        stem="OpenVINO",
        title="OpenVINO",
        in_issue_form="OpenVINO",
        packages=("onnxruntime-openvino",),
        gpu_option="device_type",
        device_advice="Use --provider-option device_type=GPU.1, for example.",
        not_for_a_plugin={
            **dict.fromkeys(("device_type", "device_luid"), "Choose its device with --device-id."),
            "precision": "Set INFERENCE_PRECISION_HINT in the option load_config.",
            "cache_dir": "Set CACHE_DIR in the option load_config.",
        },
        compiles_graphs=True,
        full_precision=(
            {"precision": "FP32"},
            {"precision": "ACCURACY"},
            {"load_config": '{"CPU": {"INFERENCE_PRECISION_HINT": "f32"}, "GPU": {"INFERENCE_PRECISION_HINT": "f32"}}'},
        ),
        native_name="OpenVINO",
        first_by_native_name={"C#": (1, 21)},
    ),
    Provider(
        stem="WebGpu",
        title="WebGPU",
        packages=("onnxruntime", "onnxruntime-ep-webgpu"),
        advice="WebGPU needs a GPU and its driver, and in a browser one that has WebGPU switched on.",
        device_advice="Use --provider-option powerPreference=low-power or high-performance.",
        chooses_nodes_twice=True,
        takes_more_with=(
            Switch({"ep.webgpuexecutionprovider.enableInt64": "1"}, "It then computes on the low 32 bits of an int64."),
        ),
        cpu_nodes_option="forceCpuNodeNames",
        on_threads="ONNX Runtime keeps the runs of one WebGPU session apart, but not those of several.",
        is_thread_safe=False,
        cause_marks=(r'Invalid ShaderModule "(\w+)"',),
        native_name="WebGPU",
        first_by_native_name={"C#": (1, 21)},
        node_options={name: name for name in ("forceCpuNodeNames", "preferredLayout", "validationMode")},
    ),
    Provider(
        stem="CoreML",
        title="CoreML",
        in_issue_form="CoreML",
        packages=("onnxruntime",),
        only_on="macOS",
        device_advice="Use --provider-option MLComputeUnits=CPUAndGPU, for example.",
        compiles_graphs=True,
        partition_type=r"(?:\d+_)?(CoreML)(?:_|$)",  # between hashes of the model's path
        full_precision=({"ModelFormat": "MLProgram"}, {"MLComputeUnits": "CPUOnly"}),
        native_name="CoreML",
        first_by_native_name={"C#": (1, 21), "C++": (1, 21)},
        node_options={},
    ),
    Provider(
        stem="QNN",
        title="QNN",
        packages=("onnxruntime-qnn",),
        device_numbering="QNN",
        backend_options=("backend_type", "backend_path"),
        backends={"htp": "NPU", "gpu": "GPU", "cpu": "CPU"},
        compiles_graphs=True,
        partition_type=r"(QNN)(?:ExecutionProvider)?(?:_|$)",
        cause_marks=(r"QNN graph[^\n]{0,300}?[Cc]ode: (\d+)",),
        lost_device=r"NPU crashed",
        precision_advice="Its NPU has no float32.",
        native_name="QNN",
        node_options={"backend_type": "backendType", "backend_path": "backendPath"},
    ),
    Provider(stem="NvTensorRTRTX", title="NvTensorRTRTX", compiles_graphs=True),
    Provider(
        stem="MIGraphX",
        title="MIGraphX",
        in_issue_form="MIGraphX",
        device_numbering="HIP",
        compiles_graphs=True,
        partition_type=r"(MGXKernel)_",
        native_name="MIGraphX",
        first_by_native_name={"C#": (1, 23), "C++": (1, 23)},
    ),
    Provider(
        stem="VitisAI",
        title="VitisAI",
        in_issue_form="Vitis AI",
        compiles_graphs=True,
        native_name="VitisAI",
        first_by_native_name={"C#": (1, 21)},
    ),
    Provider(stem="Dnnl", title="Dnnl", in_issue_form="oneDNN", is_gpu=False),
    Provider(stem="Xnnpack", title="Xnnpack", is_gpu=False, native_name="XNNPACK"),
    Provider(stem="ACL", title="ACL", is_gpu=False),
    Provider(stem="Azure", title="Azure", is_gpu=False, native_name="AZURE"),
)
INSTALLABLE = tuple(provider.name for provider in PROVIDERS if provider.packages)


def provider_named(spelling: str) -> Provider:
    """Returns the provider that a short name, an alias or a full name stands for, in any letter case."""
    base, dot, variant = spelling.partition(".")
    if dot:
        return replace(provider_named(base), variant=dot + variant)
    name = spelling.lower().removesuffix(_SUFFIX.lower())
    for provider in PROVIDERS:
        if name in (provider.name, *provider.aliases):
            return provider
    stem = spelling[: len(name)]
    return Provider(stem=stem, title=stem)


def first_provider_in(chain: str) -> Provider:
    """Returns the first provider in a value of --ep."""
    return provider_named(chain.partition(",")[0].strip())


def plain_operator(op_type: str) -> str:
    """Returns the type of a node that a provider made, without what differs from one slice of a model to the next."""
    for provider in PROVIDERS:
        if provider.partition_type and (partition := re.match(provider.partition_type, op_type)):
            return partition[1]
        op_type = op_type.removeprefix(provider.fused_prefix or "")
    return op_type


def choose_provider(wanted: str | None, available: Sequence[str], version: str, installed: Sequence[str] = ()) -> str:
    """Returns the full name of the provider that the user wants, among those that their runtime has.

    `installed` holds the runtime's packages as their records spell them, such as onnxruntime_gpu-1.20.1.
    """
    if wanted is None:
        return next((name for name in available if provider_named(name).is_default), CPU)
    provider = provider_named(wanted)
    for name in available:
        if provider_named(name).name == provider.name:
            return name
    if not provider.packages and not wanted.lower().endswith(_SUFFIX.lower()):
        choices = ", ".join(INSTALLABLE)
        here = f"This runtime has {', '.join(available)}."
        raise BadInputError(f"Unknown provider {wanted!r}. Use one of {choices}, or a full provider name. {here}")
    raise RuntimeUnusableError(
        f"ONNX Runtime {version} has no provider {wanted!r}; it has {', '.join(available)}. "
        f"{_how_to_get(provider, installed)}"
    )


def _how_to_get(provider: Provider, installed: Sequence[str]) -> str:
    names = {record.partition("-")[0].replace("_", "-") for record in installed}
    if own := next((name for name in provider.packages if name in names and name != "onnxruntime"), None):
        return (
            f"{own} is installed there, but does not work. If another ONNX Runtime package has overwritten it, "
            f"uninstall both, and then install {own} again."
        )
    packages = [*(first + provider.extras for first in provider.packages[:1]), *provider.packages[1:]]
    what = " and ".join(packages) or "a build that has it"
    if provider.only_on:
        what += f" ({provider.only_on} only)"
    return (
        f"Install {what} in an environment of its own, since the ONNX Runtime "
        "packages overwrite each other, and pass that environment's interpreter with --runtime. "
        "A plugin provider's library can be given with --ep-library."
    )
