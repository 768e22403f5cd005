"""`issue.md`, in the order of the fields of ONNX Runtime's issue form."""

import re

import onnx.printer
from onnx import TensorProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import tensors_in
from bisect_ort.graph.weights import byte_size
from bisect_ort.render import snippets
from bisect_ort.render.templating import render
from bisect_ort.report import listing, remedy_wording, wording
from bisect_ort.report.privacy import publishable
from bisect_ort.report.schema import Report
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.kinds import WEB
from bisect_ort.runtime.providers import CPU, Provider, provider_named
from bisect_ort.units import listed, shortened

LARGEST_PRINTED_TENSOR = 256
LONGEST_TEXT = 12_000  # GitHub takes 65,536 characters in all
_OTHER = "Other / Unknown"  # in each list of the form
_ARCHITECTURES = {"amd64": "X64", "x86_64": "X64", "aarch64": "ARM64", "arm64": "ARM64", "x86": "X86"}
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_NAMES = re.compile(rf"(input |output )?{_QUOTED}(?:(?:, | and ){_QUOTED})*")


def render_issue(report: Report, case: Case, twin: Case | None = None) -> str:
    """Returns the bug report. It shows the repro once: as a diff to its twin, or else in ONNX's own notation."""
    addressee, report = _provider_to_address(report), publishable(report)
    assert report.failure
    assert report.repro
    environment = report.environment
    provider, short = report.target.facts, listing.ShortDimensions(case, twin)
    # The form has one line for this. It also names the provider that was run, if the form's own field does not.
    library = [provider.title] * (addressee != provider or provider.in_issue_form is None)
    library += [f"DirectML {environment.directml}"] * bool(environment.directml)
    library += [f"GPU {gpu.index}: {gpu.name}, driver {gpu.driver}" for gpu in report.environment.gpus]
    sentences = [*wording.code_meaning(report), *wording.effect(report), *wording.evidence(report)]
    sentences += [*wording.circumstances(report), *wording.cause(report)]
    if addressee and addressee != provider:
        sentences.append(
            f"The CPU provider fails the same way, so this is no fault of {provider.title}. "
            f"{environment.repro_file} still asks for {provider.title}. Without that, run repro/model.onnx "
            "on test_data_set_0 with the CPU provider."
        )
    if report.not_compared:
        sentences.append(wording.not_compared(report.not_compared))
    plugins = [*dict.fromkeys(report.environment.plugins.values())]
    return render(
        "issue.md",
        report=report,
        wording=wording,
        title=_title(report, addressee),
        message=shortened(short(report.failure.message), 4000),
        sentences=list(map(short, sentences)),
        twin_difference=shortened(listing.as_diff(case, twin), LONGEST_TEXT) if twin else None,
        model_text=None if twin else shortened(short(_as_text(case)), LONGEST_TEXT),
        remarks=[*([] if twin else listing.small_constants(case)), *short.legend()],
        workaround=remedy_wording.workaround(report),
        needs=listed(
            [
                "that library" if environment.file else "onnxruntime",
                "numpy",
                *plugins,
                *["the provider's library"] * bool(report.target.ep_library),
            ]
        ),
        workaround_language=snippets.FENCES.get(environment.runtime, "python"),
        provider_in_form=_in_the_form(addressee, environment),
        library_version="; ".join(library),
        architecture=_ARCHITECTURES.get(report.environment.architecture.lower(), _OTHER),
    )


def _in_the_form(provider: Provider | None, environment: Environment) -> str:
    """Returns the provider as the list in the form spells it. The web has a form of its own."""
    if provider and environment.runtime == WEB:
        return "'wasm'/'cpu' (WebAssembly CPU)" if provider.full_name == CPU else "'webgpu' (WebGPU)"
    return (provider and provider.in_issue_form) or _OTHER


def _provider_to_address(report: Report) -> Provider | None:
    """Returns the provider whose maintainers should read the report, or None if the experiments do not point to one.

    The tested provider is named only if the CPU provider has passed the repro.
    """
    diagnosis = report.diagnosis
    if report.target.provider == CPU or wording.is_fallback(report):
        return report.target.facts
    if diagnosis is None:  # only the diagnosis tries the CPU provider with its optimizers
        return None
    if diagnosis.fails_on_optimized_cpu:
        return provider_named(CPU)
    has_run_on_cpu = "CPU provider" in (report.environment.reference or "") and not report.conversion
    is_cpu_wrong = report.reference_failure or diagnosis.blame == "reference"
    return report.target.facts if has_run_on_cpu and not is_cpu_wrong else None


def _title(report: Report, addressee: Provider | None) -> str:
    """Names the operators, the trigger and the failure. The user's tensor names would mean nothing to a reader."""
    assert report.failure
    assert report.repro
    operators = list(dict.fromkeys(report.repro.operators))
    subject = " + ".join(operators[:4]) + (" + ..." if operators[4:] else "")
    what = report.failure.headline.removeprefix("An ").removeprefix("A ")
    diagnosis, when, through = report.diagnosis, "", ""
    if diagnosis and diagnosis.trigger:
        when = " " + _NAMES.sub(lambda names: (names[1] or "an operand").strip(), diagnosis.trigger[0].failing)
    if diagnosis and diagnosis.optimizers:
        through = f", through {listed(diagnosis.optimizers)}"
    tag = "[Web] " * (report.environment.runtime == WEB) + (f"[{addressee.title}] " if addressee else "")
    return f"{tag}{subject}{when.rstrip()}: {what[0].lower()}{what[1:]}{through}"


def _as_text(case: Case) -> str:
    """Prints the model in ONNX's notation, without the values of its large tensors."""
    model = case.draft()
    for tensor in tensors_in(model):
        if byte_size(tensor) > LARGEST_PRINTED_TENSOR:
            outline = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
            outline.data_location = TensorProto.EXTERNAL
            outline.external_data.add(key="location", value="see model.onnx")
            tensor.CopyFrom(outline)
    try:
        return onnx.printer.to_text(model)
    except Exception:  # ONNX raises several unrelated classes for a model that ORT may still load
        return "(ONNX cannot print this model)"
