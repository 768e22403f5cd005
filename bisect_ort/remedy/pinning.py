"""Keeps the failing nodes on the CPU provider within one session, where the runtime can."""

from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.fault import NodeFault
from bisect_ort.facts.fix import WorkaroundSearch
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.flatten import Place
from bisect_ort.remedy.places import Places
from bisect_ort.remedy.repair_search import why_no_rewrite_helps
from bisect_ort.remedy.verify import Verification, as_workaround
from bisect_ort.remedy.workaround import verify_settings
from bisect_ort.remedy.workpiece import Workpiece, key_of
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.pinning import can_pin, pinning_settings
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted

_NOT_THE_PROVIDER = ("version", "model")
_CANNOT_NAME = "No setting can keep the failing nodes on the CPU provider, since some have no name that it accepts."


def pin_nodes(harness: Harness, subject: Subject, faults: Sequence[Diagnosed]) -> WorkaroundSearch:
    """Tries a setting that names the nodes at every place. It is the workaround that is left if no other helps."""
    if not harness.trials.can.settings or not faults or not all(map(_could_help, faults)):
        return WorkaroundSearch()
    if not can_pin(subject.target.provider, subject.environment.onnxruntime):
        return WorkaroundSearch()
    harness.progress.begin("workaround")
    first = faults[0].fault
    whole = Workpiece(harness, first.as_given)
    found = (place for each in faults for place in Places(harness, each, whole).find())
    nodes = {key_of(node): node for place in found for node in place.values()}
    if not (places := [whole.origins.place_of(node) for node in nodes.values()]):
        return WorkaroundSearch()
    names = list(dict.fromkeys(place.name for place in places))
    if not (ways := pinning_settings(subject.target, subject.environment.onnxruntime, names)):
        return WorkaroundSearch(notes=(_CANNOT_NAME,))
    for config, options in ways:
        cure = Cure(session_config=config, provider_options=options)
        logged = harness.placement.logged(whole.case, cure.applied_to(subject.target))
        if is_obeyed := logged.is_all_on_cpu or logged.names_on_cpu.issuperset(names):
            break
    if is_obeyed:
        verified = verify_settings(harness, first, cure)
    else:  # a provider may do that without a word
        verified = Verification(Verdict.INVALID, "runs them on the provider anyway, which ignores that setting")
    places += _also_pinned(whole, places, logged) if cure.session_config else []
    tried = Experiment(f"the whole model, {counted(len(places), 'node')} kept on the CPU provider", verified.result)
    workaround = replace(as_workaround(cure, verified.passes), cpu_nodes=places)
    return WorkaroundSearch(workaround if verified.verdict is Verdict.PASS else None, (tried,))


def _could_help(diagnosed: Diagnosed) -> bool:
    cause = diagnosed.cause
    if not isinstance(diagnosed.fault, NodeFault) or cause.evidence is None:
        return False
    return not why_no_rewrite_helps(diagnosed) and cause.diagnosis.blame not in _NOT_THE_PROVIDER


def _also_pinned(whole: Workpiece, places: list[Place], logged: LogFacts) -> list[Place]:
    """Returns the nodes that the setting moves too. It matches parts of names, so Conv_1 takes Conv_10 along."""
    given = {place.name for place in places}
    others = (whole.origins.place_of(node) for node in whole.nodes.values())
    return [
        each for each in others if each.name in logged.names_on_cpu - given and any(name in each.name for name in given)
    ]
