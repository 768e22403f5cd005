"""Makes a fix again from its edits, on another copy of the model. Only this tool's own rewrites can be named."""

from onnx import NodeProto

from bisect_ort.examine.numerics.overflow import with_overflow_widened
from bisect_ort.facts.fix import Edit
from bisect_ort.remedy.detour import detours_for
from bisect_ort.remedy.rank_detour import rank_detour_for
from bisect_ort.remedy.workpiece import Edited, Workpiece
from bisect_ort.rewrites.many_axes import MOST_AXES
from bisect_ort.rewrites.registry import MENDS, REWRITES, Rewrite
from bisect_ort.rewrites.site import require
from bisect_ort.runtime.providers import Provider

WIDEN_OVERFLOW = "widen_overflow"


def widened(whole: Workpiece, at_risk: frozenset[str]) -> Edited:
    """Computes in float32 each node that gives or reads one of these values."""
    case, nodes = with_overflow_widened(whole.case, at_risk)
    return Edited.of(case, nodes, [Edit([WIDEN_OVERFLOW], sorted(at_risk))])


def rewrites_on(provider: Provider) -> list[Rewrite]:
    """Returns every rewrite that a fix for this provider can have."""
    return [*REWRITES, *detours_for(provider), *(rank_detour_for(provider, most) for most in MOST_AXES)]


def edited_again(whole: Workpiece, edit: Edit, provider: Provider) -> Edited:
    """Applies a recorded edit. Raises `Refusal` if it names an unknown rewrite or node, or changes nothing."""
    if edit.steps == [WIDEN_OVERFLOW]:
        return widened(whole, frozenset(edit.names))
    nodes: list[NodeProto] = [
        require(whole.nodes.get(key), f"the model has no node that gives {key!r}") for key in edit.names
    ]
    if mend := next((each for each in MENDS if [each.identity] == edit.steps), None):
        return whole.mended(nodes, mend)
    known = {each.identity: each for each in rewrites_on(provider)}
    steps = [require(known.get(step), f"this release has no rewrite {step!r}") for step in edit.steps]
    return whole.rewritten(nodes, require(steps, "it names no rewrite"))
