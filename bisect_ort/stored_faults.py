"""`check --baseline`: confirms a fault from what the baseline has stored of it, in place of a search and a diagnosis.

That takes the same nodes on the same runtime, which fail in the same way. Anything else is reduced from the start, so
what is stored only saves time.
"""

import base64
import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.disk import new_folder
from bisect_ort.errors import BadInputError
from bisect_ort.facts.fault import Fault, NodeFault
from bisect_ort.facts.repro import Cause, Repro
from bisect_ort.facts.stored_fault import StoredFault, StoredPlace
from bisect_ort.graph.case import Case
from bisect_ort.graph.data import data_tensors
from bisect_ort.graph.likeness import static_fingerprint
from bisect_ort.graph.test_data import read_case
from bisect_ort.graph.walk import bodies_of, is_constant
from bisect_ort.reduction.fault_search import FaultSearch
from bisect_ort.remedy.workpiece import Workpiece, key_of
from bisect_ort.slicing.slicer import slicers_for
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.memo import identity_of
from bisect_ort.trials.repacking import flat_form
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import listed

log = logging.getLogger(__name__)

FROM_THE_BASELINE = (
    "The baseline has this fault, and its nodes still fail in the same way. The cause is the one that was found then, "
    "and no workaround was sought. Run bisect-ort on the model for both."
)
_FILE_OF_A_REPRO = re.compile(r"model\.onnx|test_data_set_\d{1,3}/input_\d{1,3}\.pb")


def place_to_store(harness: Harness, fault: Fault) -> StoredPlace | None:
    """Returns the place of a fault that one trial can confirm. With `--anonymize`, no name may be stored."""
    is_steady = not (fault.oracle.flakiness or fault.oracle.isolated or fault.search.size_dependence or fault.is_drift)
    if not (isinstance(fault, NodeFault) and is_steady) or fault.search.is_stopped or harness.rules.anonymize:
        return None
    nodes = [key_of(node) for node in fault.located.model.graph.node if not is_constant(node)]
    fingerprint = _fingerprint(Workpiece(harness, fault.whole), fault, nodes)
    return StoredPlace(nodes, fault.search.anchor, fingerprint) if fingerprint else None


def recognised(harness: Harness, fault: Fault, stored: Sequence[StoredFault]) -> Fault | None:
    """Returns the fault as located, if the nodes of a stored one show it. Its best case is then the stored repro.

    With `--anonymize` nothing that is stored is used, since its cause has the user's names.
    """
    if (
        not (stored and isinstance(fault, NodeFault))
        or fault.oracle.flakiness
        or fault.is_drift
        or harness.rules.anonymize
    ):
        return None
    harness.progress.begin("search")
    whole = flat_form(fault.whole)
    workpiece, suspects = Workpiece(harness, whole), fault.culprits if fault.located is not fault.whole else None
    fault = replace(fault, whole=whole, located=whole, best=whole)
    for each in stored:
        is_in_question = suspects is None or not suspects.isdisjoint(each.place.nodes)
        if not is_in_question or _fingerprint(workpiece, fault, each.place.nodes) != each.place.fingerprint:
            continue
        if located := _failing_slice(harness, fault, each.place):
            log.info("The baseline has this fault, in %s.", listed(located.operators[:10]))
            repro = _repro_of(each, fault)
            return replace(fault, located=located, best=repro or located).with_search(
                anchor=each.place.anchor,
                trail=(located,) if repro else (),
                stored=each,
                stored_repro=repro,
                is_one_minimal=repro is not None and each.is_one_minimal,
            )
    return None


def stored_cause(fault: Fault, repro: Repro) -> Cause | None:
    """Returns the baseline's cause, if the repro is the very one that it was found for."""
    stored = fault.search.stored
    if stored is None or stored.diagnosis is None or fault.search.unconfirmed:
        return None
    return Cause(stored.diagnosis) if repro.digest == stored.digest else None


def _fingerprint(whole: Workpiece, fault: Fault, keys: Sequence[str]) -> str | None:
    """Hashes all that must be the same for these nodes to have the same fault.

    Returns None if one is gone, or has a body: any fault in there would show in that node.
    """
    if not keys or not all(key in whole.nodes and not bodies_of(whole.nodes[key]) for key in keys):
        return None
    nodes, subject = static_fingerprint([whole.nodes[key] for key in keys], whole.facts), fault.subject
    setup = identity_of(subject.target), subject.environment.onnxruntime, subject.environment.reference
    return hashlib.sha256(ascii([nodes, setup, fault.failure.kind]).encode()).hexdigest()[:32]


def _failing_slice(harness: Harness, fault: Fault, place: StoredPlace) -> Case | None:
    problem = FaultSearch(harness, fault, lambda fault: None).problem
    for slicer in slicers_for(problem, fault.whole):
        if not all(key in slicer.index.producer for key in place.nodes):
            return None
        case = slicer.build([slicer.index.producer[key] for key in place.nodes])
        if case and problem.judge(case) is Verdict.SAME:
            return case
    return None


def _repro_of(stored: StoredFault, fault: Fault) -> Case | None:
    """Unpacks the stored repro. Returns None if there is none, or if an edit of the baseline has damaged it."""
    if "model.onnx" not in stored.repro or not all(map(_FILE_OF_A_REPRO.fullmatch, stored.repro)):
        return None
    folder = new_folder(fault.subject.scratch)
    try:
        for name, text in stored.repro.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(base64.b64decode(text, validate=True))
        case = read_case(folder)
    except (ValueError, BadInputError) as error:
        log.info("The baseline's repro is damaged, so a new one is made: %s", error)
        return None
    made_up = frozenset(tensor.name for tensor in data_tensors(case))
    return replace(fault.whole, model=case.model, runs=case.runs or [{}], synthetic=made_up, answers=None)
