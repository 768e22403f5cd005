"""Slices share one weights file. The model must fail in that form as the user's file does."""

from dataclasses import replace

from bisect_ort.errors import UnconfirmedError
from bisect_ort.graph.case import Case
from bisect_ort.graph.weights import PROTOBUF_LIMIT, inlined
from bisect_ort.oracle.oracle import Oracle
from bisect_ort.oracle.verdict import Verdict
from bisect_ort.stages.context import Context


def repacked_alike(context: Context, oracle: Oracle, untouched: Case) -> Case:
    """The form of `untouched` that the search starts from. `oracle` learns if the failure is flaky."""
    whole = replace(untouched, file=None)
    if oracle.persist(whole, oracle.trial())[0] is Verdict.SAME:
        return whole
    oracle.adapt_to_flakiness(untouched, fixed_tries=context.options.tries)
    if oracle.persist(whole, oracle.trial())[0] is Verdict.SAME:
        return whole
    if whole.weight_bytes < PROTOBUF_LIMIT:
        whole = whole.with_model(inlined(whole.model, whole.folder))
        if oracle.persist(whole, oracle.trial())[0] is Verdict.SAME:
            return whole
    rate = oracle.flakiness
    if rate and not rate.failures:
        raise UnconfirmedError(f"The model failed once, and not in {rate.attempts} further attempts. Raise --tries.")
    raise UnconfirmedError(
        "The model fails only as it is stored: saved again, it does not. Try saving it with onnx.save."
    )
