"""Change the rank of a chain: no tensor between its nodes has many axes, since a provider may not even hold one.

Each node is lowered as it would be alone. `sizes.py` then reads past the Reshapes that would lie between them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import NodeProto, TypeProto

from bisect_ort.graph.operator_groups import BROADCASTING, POINTWISE, QUANTIZERS, REDUCTIONS, SEARCHES, SOFTMAXES
from bisect_ort.graph.types import shape_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import operator_of
from bisect_ort.rewrites import rank, sizes
from bisect_ort.rewrites.decompose import as_reshape
from bisect_ort.rewrites.plain import margins_of
from bisect_ort.rewrites.products import depth_as_channels
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require
from bisect_ort.rewrites.sizes import Size, product, reshape, sizes_of
from bisect_ort.rewrites.wiring import nodes_above

MOST_AXES = (8, 5, 4)  # the usual limits of providers
_LONGEST_CHAIN = 64


def _reshaped(site: Site) -> Results:
    """Works out the sizes that a Reshape copies or infers, since no tensor of that shape may be there to measure."""
    data, target = site.inputs[:2]
    old, proved, known = sizes_of(site, data), site.shape(site.node.output[0]), site.facts.constant(target)
    copied = [] if site.attribute("allowzero") else old
    given: list[Size] = []
    for axis, size in enumerate(proved):
        if not isinstance(size, int) and known is not None:
            given.append(copied[axis] if copied and known[axis] == 0 else int(known[axis]))
        elif not isinstance(size, int):
            asked = site.op("Gather", target, [axis])
            for copy in copied[axis : axis + 1]:
                asked = site.op("Where", site.op("Equal", asked, 0), sizes.as_tensor(site, [copy]), asked)
            given.append(asked)
        else:
            given.append(size)

    def inferred(axis: int) -> str:
        total, others = (
            sizes.as_tensor(site, [product(site, each)]) for each in (old, given[:axis] + given[axis + 1 :])
        )
        return site.op("Div", total, site.op("Where", site.op("Equal", others, 0), 1, others))

    def resolved(axis: int, size: Size) -> Size:
        if isinstance(size, str) and known is None:
            return site.op("Where", site.op("Equal", size, -1), inferred(axis), size)
        return inferred(axis) if size == -1 else size

    return reshape(site, data, [resolved(axis, size) for axis, size in enumerate(given)])


def _measured(site: Site) -> Results:
    shape = sizes_of(site, site.input(0))[site.attribute("start", 0) : site.attribute("end")]
    return sizes.as_tensor(site, shape)


def _transposed(site: Site) -> Results:
    return sizes.transpose(site, site.input(0), site.attribute("perm") or range(site.rank(site.input(0)))[::-1])


def _expanded(site: Site) -> Results:
    data, target = site.inputs
    wanted = sizes.items_of(site, target)
    return sizes.expand(site, data, sizes.broadcast_sizes(site, [sizes_of(site, data), wanted]))


def _along(site: Site, value: str, axis: int, *others: Any, **settings: Any) -> str:
    """Repeats the node on a view of three axes, of which the middle one is `axis`."""
    folded, before, after = rank.fold_around(site, value, axis)
    result = site.again(folded, *others, **settings)[0]
    return reshape(site, result, [*before, sizes_of(site, result)[1], *after])


def _sliced(site: Site) -> Results:
    result, bounds = site.input(0), dict[str, list[Size]]()
    for name in ("starts", "ends", "steps"):
        if items := sizes.items_of(site, source) if (source := site.input_named(name)) else site.attribute(name):
            bounds[name] = items
    for number, axis in enumerate(site.setting("axes") or range(len(bounds.get("starts", ())))):
        own = {name: item if isinstance(item := items[number], str) else [item] for name, items in bounds.items()}
        result = _along(site, result, site.axis(result, axis), axes=[1], **own)
    return result


def _padded(site: Site) -> Results:
    result = site.input(0)
    for axis, (before, after) in enumerate(zip(*margins_of(site), strict=True)):
        if before or after:
            result = _along(site, result, axis, pads=[0, before, 0, 0, after, 0], axes=None)
    return result


def _tiled(site: Site) -> Results:
    result = site.input(0)
    for axis, repeats in enumerate(sizes.items_of(site, site.input(1))):
        if repeats != 1:
            result = _along(site, result, axis, sizes.as_tensor(site, [1, repeats, 1]))
    return result


def _filled(site: Site) -> Results:
    shape = sizes.items_of(site, site.input(0))
    return reshape(site, site.again(sizes.as_tensor(site, [product(site, shape)]))[0], shape)


_ONLY_HERE = {"Slice": _sliced, "Pad": _padded, "Tile": _tiled, "Expand": _expanded}
LOWERED_BY: dict[str, Callable[[Site], Results]] = {
    **_ONLY_HERE,
    "Reshape": _reshaped,
    "Shape": _measured,
    "Transpose": _transposed,
    "Identity": lambda site: site.input(0),
    "ConstantOfShape": _filled,
    "Conv": depth_as_channels,
    "MatMul": rank.fold_batch_axes,
    **dict.fromkeys(("Flatten", "Squeeze", "Unsqueeze"), as_reshape),
    **dict.fromkeys((*BROADCASTING, *POINTWISE), rank.as_vectors),
    **dict.fromkeys((*REDUCTIONS, *SEARCHES), rank.fold_reduced_axes),
    **dict.fromkeys((*SOFTMAXES, *QUANTIZERS, "CumSum", "LpNormalization", "TopK", "Split"), rank.fold_around_axis),
    **dict.fromkeys(("Concat", "Gather"), rank.fold_copied_axes),
    **dict.fromkeys(("GatherElements", "ScatterElements"), rank.fold_around_elements),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), rank.fold_sample_axes),
    **dict.fromkeys(("Trilu", "Det"), rank.fold_stack_of_matrices),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), rank.fold_normalized_axes),
    **dict.fromkeys(("InstanceNormalization", "BatchNormalization", "GroupNormalization"), rank.as_image),
}


def rank_of(value: str, facts: Facts) -> int:
    """Returns the rank that is proved for a value, or else zero."""
    return len(shape_of(facts.types.get(value, TypeProto())) or ())


def linked_by_many_axes(node: NodeProto, facts: Facts, variant: int) -> Sequence[NodeProto]:
    def source_of(value: str) -> NodeProto | None:
        source = facts.producer(value) if rank_of(value, facts) > variant else None
        return source if source and operator_of(source) in LOWERED_BY else None

    return nodes_above(node, source_of, _LONGEST_CHAIN)


@rewrite(*(f"{name}(...)" for name in LOWERED_BY), links=linked_by_many_axes, helps_with="rank", variants=MOST_AXES)
def in_few_axes(site: Site, *links: Site, variant: int) -> Results:
    """Computes a chain of nodes without a tensor of more than {} axes between them."""
    has_many = any(rank_of(each, site.facts) > variant for each in (*site.inputs, *site.node.output))
    require(has_many, f"it has no more than {variant} axes")
    require(links or site.op_type in _ONLY_HERE, "no node that can be lowered gives it that many axes")
    lowered: dict[str, str] = {}
    for each in (*links, site):
        each.most_axes, each.inputs = variant, [lowered.get(name, name) for name in each.inputs]
        results = LOWERED_BY[each.op_type](each)
        lowered |= zip(each.node.output, [results] if isinstance(results, str) else results, strict=False)
        lowered.pop("", None)
    return [lowered.get(name, "") for name in site.node.output]
