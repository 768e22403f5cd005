"""Keeps the failing nodes on the CPU provider within one session, where the runtime can."""

from dataclasses import replace

from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.fix import Remedies
from bisect_ort.graph.functions import Place
from bisect_ort.remedy.places import Places
from bisect_ort.remedy.request import Request
from bisect_ort.remedy.rewriting import why_no_rewrite_helps
from bisect_ort.remedy.verify import Remedy, Verification, verify
from bisect_ort.remedy.workpiece import Workpiece, key_of
from bisect_ort.runtime.pinning_settings import can_pin, pinning_settings
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted

_NOT_THE_PROVIDER = ("version", "model")


def pin_nodes(trials: Trials, request: Request, remedies: Remedies) -> Remedies:
    suspects, target = request.suspects, request.oracle.target
    if remedies.workaround or not trials.sees_inside or not can_pin(target.provider, request.onnxruntime):
        return remedies
    if not suspects or any(
        why_no_rewrite_helps(each) or each.diagnosis.blame in _NOT_THE_PROVIDER for each in suspects
    ):
        return remedies
    trials.begin("workaround")
    try:
        with trials.within_budget():
            return _with_pinning(trials, request, remedies)
    except BudgetSpentError:
        return replace(
            remedies, notes=(*remedies.notes, "A limit was reached before nodes were tried on the CPU provider.")
        )


def _with_pinning(trials: Trials, request: Request, remedies: Remedies) -> Remedies:
    whole = Workpiece(trials, request.whole)
    found = (place for suspect in request.suspects for place in Places(trials, suspect, whole).find())
    nodes = {key_of(node): node for place in found for node in place.values()}
    places = [whole.origins.place_of(node) for node in nodes.values()]
    if not places:
        return remedies
    settings = pinning_settings(request.oracle.target, list(dict.fromkeys(place.name for place in places)))
    if settings is None:
        note = "The failing nodes cannot be kept on the CPU provider by a setting: it could not name each of them."
        return replace(remedies, notes=(*remedies.notes, note))
    cure = Cure(session_config=settings[0], provider_options=settings[1])
    pinned = cure.applied_to(request.oracle.target)
    verified = _verify(trials, request, pinned, places)
    places += _also_pinned(trials, request, pinned, whole, places) if cure.session_config else []
    experiment = Experiment(
        f"the whole model, {counted(len(places), 'node')} kept on the CPU provider", verified.result
    )
    workaround = replace(cure.as_workaround(verified.agreement), cpu_nodes=places)
    return replace(
        remedies,
        workaround=workaround if verified.verdict is Verdict.PASS else None,
        experiments=(*remedies.experiments, experiment),
    )


def _also_pinned(
    trials: Trials, request: Request, target: Target, whole: Workpiece, places: list[Place]
) -> list[Place]:
    """The session's key takes every name that holds one of those given, so that Conv_1 takes Conv_10 along."""
    on_cpu, given = trials.placement(request.whole, target).names_on_cpu, {place.name for place in places}
    others = (whole.origins.place_of(node) for node in whole.nodes.values())
    return [each for each in others if each.name in on_cpu - given and any(name in each.name for name in given)]


def _verify(trials: Trials, request: Request, target: Target, places: list[Place]) -> Verification:
    """A provider may ignore the setting without a word, so the session must show each node on the CPU provider."""
    logged = trials.placement(request.whole, target)
    if not logged.is_all_on_cpu and not logged.names_on_cpu.issuperset(place.name for place in places):
        return Verification(Verdict.INVALID, "runs them on the provider anyway, which ignores that setting")
    return verify(trials, Remedy(request.whole, target), request.oracle)
