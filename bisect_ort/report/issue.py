"""`issue.md`, in the order of the fields of ONNX Runtime's issue form."""

import onnx.printer
from onnx import TensorProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import tensors_in
from bisect_ort.graph.weights import byte_size
from bisect_ort.render.templating import render
from bisect_ort.report import listing, wording
from bisect_ort.report.privacy import publishable
from bisect_ort.report.schema import Report
from bisect_ort.report.sketch import sketch_of
from bisect_ort.units import shortened

LARGEST_PRINTED_TENSOR = 256
LONGEST_TEXT = 12_000  # GitHub takes 65,536 characters in all
_OTHER = "Other / Unknown"  # in each list of the form
_ARCHITECTURES = {"amd64": "X64", "x86_64": "X64", "aarch64": "ARM64", "arm64": "ARM64", "x86": "X86"}


def _as_text(case: Case) -> str:
    model = case.draft()
    for tensor in tensors_in(model):
        if byte_size(tensor) > LARGEST_PRINTED_TENSOR:
            outline = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
            outline.data_location = TensorProto.EXTERNAL
            outline.external_data.add(key="location", value="see model.onnx")
            tensor.CopyFrom(outline)
    try:
        return shortened(onnx.printer.to_text(model), LONGEST_TEXT)
    except Exception:  # ONNX raises several unrelated classes for a model that ORT may still load
        return "(ONNX cannot print this model)"


def render_issue(report: Report, case: Case, twin: Case | None = None) -> str:
    report = publishable(report)
    assert report.failure
    provider = report.target.facts
    # The form has one line for this. A provider that its list lacks is named here too.
    library = [provider.title] * (provider.in_issue_form is None)
    library += [f"GPU {gpu.index}: {gpu.name}, driver {gpu.driver}" for gpu in report.environment.gpus]
    return render(
        "issue.md",
        report=report,
        wording=wording,
        message=shortened(report.failure.message, 4000),
        sketch=sketch_of(case),
        constants=listing.small_constants(case),
        twin_difference=shortened(listing.as_diff(case, twin), LONGEST_TEXT) if twin else None,
        model_text=_as_text(case),
        provider_in_form=provider.in_issue_form or _OTHER,
        library_version="; ".join(library),
        architecture=_ARCHITECTURES.get(report.environment.architecture.lower(), _OTHER),
    )
