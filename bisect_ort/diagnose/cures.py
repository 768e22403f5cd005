"""Changes of settings that may make a failure go away, and the search for the optimizers to disable."""

from functools import partial

from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.runtime.target import REMOVABLE, Target
from bisect_ort.slicing.sequences import minimize
from bisect_ort.trials.known_good import known_good
from bisect_ort.trials.verdict import Verdict

# ORT logs these only as the transformer that applies them all. A name that a release lacks is ignored.
REWRITE_RULES = (
    *("DivMulFusion", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "Pad_Fusion"),
    *("ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion"),
    *("ClipQuantRewrite", "ReluQuantRewrite", "EliminateIdentity", "EliminateSlice", "EliminateDropout"),
    *("UnsqueezeElimination", "ExpandElimination", "CastElimination", "CastChainElimination", "NoopElimination"),
    "PreShapeNodeElimination",
)
_APPLIES_RULES = "RuleBasedTransformer"


def broad_cures(target: Target) -> list[Cure]:
    """Returns the last resorts: no optimizations, and then none of the provider's own either."""
    no_optimizations = Cure(optimization_level="disable")
    switches = Cure(session_config=target.facts.graph_fusion_off, provider_options=target.facts.vendor_kernels_off)
    cures = [] if target.optimization_level == "disable" else [no_optimizations]
    if switches != Cure():
        cures.append(no_optimizations | switches)
    return cures


def fails_with_everything_off(experiments: Experiments) -> bool:
    """Whether the case fails with the broadest cure. That spares one reset of the GPU for each switch."""
    cures = broad_cures(experiments.target)
    return bool(cures) and experiments.run_with(cures[-1]) is Verdict.SAME


def removals(target: Target) -> list[Cure]:
    """Returns a cure for each of the user's own settings, which undoes it. Those that choose the device stay."""
    chooses_device = ("device_id", target.facts.gpu_option)
    entries = [[name, entry] for name in REMOVABLE for entry in getattr(target, name) if entry not in chooses_device]
    cures = [Cure(removed_settings=[entry]) for entry in entries]
    return cures if target.optimization_level == "all" else [*cures, Cure(optimization_level="all")]


def is_cured(experiments: Experiments, cure: Cure) -> bool:
    """Whether the case passes with a cure. The report does not list this experiment."""
    return experiments.outcome(cure.applied_to(experiments.target))[0] is Verdict.PASS


def narrowest_cure(experiments: Experiments) -> Cure | None:
    """Finds the least that must be switched off for the case to pass. It tells bugs apart better than a signature."""
    target, no_optimizations = experiments.target, Cure(optimization_level="disable")
    if target.optimization_level != "disable" and is_cured(experiments, no_optimizations):
        names = culpable_optimizers(experiments)
        return Cure(disabled_optimizers=names) if names else no_optimizations
    switches = (
        Cure(session_config=target.facts.graph_fusion_off),
        Cure(provider_options=target.facts.vendor_kernels_off),
    )
    return next((switch for switch in switches if switch != Cure() and is_cured(experiments, switch)), None)


def _suspects(experiments: Experiments) -> tuple[list[str], list[str]]:
    """Returns the optimizers that changed the graph or threw, the latest first, and a list of all optimizers."""
    facts = experiments.log_of(experiments.case)
    usual = experiments.log_of(known_good(experiments.case.folder)).optimizers
    # A line is logged after its pass, so the one that threw is the first that is missing.
    suspects = [*[name for name in usual if name not in facts.optimizers][:1], *reversed(facts.modifying)]
    return suspects, list(dict.fromkeys([*suspects, *facts.optimizers, *usual]))


def _is_cured_without(experiments: Experiments, names: list[str]) -> bool:
    return is_cured(experiments, Cure(disabled_optimizers=names))


def culpable_optimizers(experiments: Experiments) -> list[str]:
    """Returns optimizers without which the case passes, none of them needless, or an empty list."""
    suspects, everything = _suspects(experiments)
    cures = partial(_is_cured_without, experiments)
    # Disabling one pass can wake another that the log showed as idle, hence the wider sets.
    for names in (_by_rule(suspects), _by_rule(everything), everything):
        if names and cures(names):
            return minimize(names, cures, allow_empty=False)
    return []


def single_optimizers(experiments: Experiments, known: list[str]) -> list[str]:
    """Returns every optimizer whose removal alone cures the failure. `known` is a set whose removal does."""
    cures, suspects = partial(_is_cured_without, experiments), _by_rule(_suspects(experiments)[0])
    singles = list(known) if len(known) == 1 else []
    singles += [name for name in suspects if name not in (*known, *REWRITE_RULES) and cures([name])]
    rules = [name for name in suspects if name in REWRITE_RULES and name not in known]
    while rules and cures(rules):  # the log does not say which of them applied, so they are tried in groups
        found = minimize(rules, cures, allow_empty=False)
        singles += found if len(found) == 1 else []
        rules = [name for name in rules if name not in found]
    return singles


def _by_rule(names: list[str]) -> list[str]:
    """Replaces each rule-based transformer by the rules that it may apply."""
    return list(dict.fromkeys(part for name in names for part in (REWRITE_RULES if _APPLIES_RULES in name else [name])))
