"""Finds a form of the model that fails as the user's file does, and that slices can be cut from."""

from dataclasses import replace

from bisect_ort.errors import UnconfirmedError
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import flattened, is_flat
from bisect_ort.graph.weights import PROTOBUF_LIMIT, inlined
from bisect_ort.trials.flakiness import calibrated
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle


def flat_form(untouched: Case) -> Case:
    """Returns the model with its functions inlined and its weights in one file. It is not yet known to fail."""
    whole = replace(untouched, file=None)
    return whole if is_flat(whole.model) else whole.with_model(flattened(whole.model).model)


def searchable_form(harness: Harness, oracle: Oracle, untouched: Case) -> tuple[Case, Oracle]:
    """Returns the form that a search can start from, and the oracle, which is calibrated if the failure is flaky."""
    whole = replace(untouched, file=None)
    forms = [whole] if is_flat(whole.model) else [flat_form(whole), whole]
    if len(forms) == 1 and untouched.file is None:
        return whole, oracle
    for form in forms:
        if oracle.shows_in(harness, form):
            return form, oracle
    oracle = calibrated(harness, oracle, untouched)
    for form in forms:
        if oracle.shows_in(harness, form):
            return form, oracle
    if whole.weight_bytes < PROTOBUF_LIMIT:
        whole = whole.with_model(inlined(whole.model, whole.folder))
        if oracle.shows_in(harness, whole):
            return whole, oracle
    rate = oracle.flakiness
    if rate and not rate.failures:
        how = " ".join(filter(None, [oracle.signature.kind.replace("_", " "), oracle.signature.code]))
        raise UnconfirmedError(
            f"The model failed once ({how}), and not in {rate.attempts} further attempts. Raise --tries."
        )
    if untouched.file and not untouched.file.name.isascii():
        raise UnconfirmedError(
            "The model fails only from its own file: saved under a plain name, it does not. Try renaming it, since "
            "ONNX Runtime can refuse a file name with letters that the language of Windows lacks."
        )
    raise UnconfirmedError(
        "The model fails only as it is stored: saved again, it does not. Try saving it with onnx.save."
    )
