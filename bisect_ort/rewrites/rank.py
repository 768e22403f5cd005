"""Change the rank: the same operator, on a view of its inputs that has a more usual number of axes."""

from collections.abc import Sequence

from bisect_ort.graph.operator_groups import (
    BROADCASTING,
    FIRST_WITH_NUMPY_BROADCASTING,
    FIRST_WITH_ONE_SOFTMAX_AXIS,
    GLOBAL_POOLS,
    POINTWISE,
    POOLS,
    QUANTIZERS,
    REDUCTIONS,
    SEARCHES,
    SOFTMAXES,
)
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.plain import reduced_axes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require
from bisect_ort.rewrites.sizes import Size, product, reshape, sizes_of


@rewrite("MatMul", helps_with="rank")
def fold_batch_axes(site: Site) -> Results:
    """Folds the batch axes of a MatMul into one."""
    (left, right), ranks = site.inputs, list(map(site.rank, site.inputs))
    require(max(ranks) > 3 or ranks == [3, 2], "it has no batch axes to fold")
    is_row, is_column = (rank == 1 for rank in ranks)
    one: list[Size] = [1]
    *left_batch, rows, inner = one * is_row + sizes_of(site, left)
    *right_batch, _, columns = sizes_of(site, right) + one * is_column
    batch = sizes.broadcast_sizes(site, [left_batch, right_batch])
    if all(size == 1 for size in right_batch):  # one matrix, often a weight, which is then not repeated
        left = reshape(site, left, [product(site, [*batch, rows]), inner])
        right = reshape(site, right, [inner, columns]) if ranks[1] != 2 else right
    else:
        count = product(site, batch)
        left = reshape(site, sizes.expand(site, left, [*batch, rows, inner]), [count, rows, inner])
        right = reshape(site, sizes.expand(site, right, [*batch, inner, columns]), [count, inner, columns])
    return reshape(site, site.again(left, right)[0], batch + [rows] * (not is_row) + [columns] * (not is_column))


@rewrite("MatMul", helps_with="rank")
def vector_as_matrix(site: Site) -> Results:
    """Multiplies by a matrix of one row or column in place of a vector."""
    left, right = site.inputs
    is_row, is_column = site.rank(left) == 1, site.rank(right) == 1
    require(is_row or is_column, "neither of its inputs is a vector")
    result = site.again(sizes.unsqueeze(site, left, [0] * is_row), sizes.unsqueeze(site, right, [1] * is_column))[0]
    rank = site.rank(result)
    return sizes.squeeze(site, result, [rank - 2] * is_row + [rank - 1] * is_column)


@rewrite("Trilu", "com.microsoft.Trilu", "Det", helps_with="rank")
def fold_stack_of_matrices(site: Site) -> Results:
    """Folds all axes but the last two into one."""
    *batch, rows, columns = sizes_of(site, site.input(0))
    require(len(batch) > 1, "it has at most one batch axis")
    result = site.again(reshape(site, site.input(0), [product(site, batch), rows, columns]))[0]
    return reshape(site, result, batch if site.op_type == "Det" else [*batch, rows, columns])


def fold_around(site: Site, value: str, axis: int) -> tuple[str, list[Size], list[Size]]:
    """Folds the axes before and after `axis` into one each. Also returns the sizes that were folded."""
    shape = sizes_of(site, value)
    parts = shape[:axis], shape[axis : axis + 1], shape[axis + 1 :]
    return reshape(site, value, [product(site, part) for part in parts]), parts[0], parts[2]


@rewrite(*SOFTMAXES, *QUANTIZERS, "CumSum", "LpNormalization", "TopK", "Split", helps_with="rank attribute:axis")
def fold_around_axis(site: Site) -> Results:
    """Folds the axes before and after the one that the operator works along."""
    data, axis = site.input(0), site.running_axis()
    is_old = site.opset < FIRST_WITH_ONE_SOFTMAX_AXIS
    is_flattening = is_old and site.op_type in SOFTMAXES and axis < site.rank(data) - 1
    require(not is_flattening, "before opset 13 it works along several axes")
    require(not site.attribute("block_size"), "it quantizes in blocks")
    require((site.rank(data), axis) != (3, 1), "it has that form already")
    require(not (is_old and site.op_type in QUANTIZERS), "before opset 13 it has no axis")
    folded, before, after = fold_around(site, data, axis)
    results = site.again(folded, axis=site.value(1) if site.op_type == "CumSum" else 1)
    return [each and reshape(site, each, [*before, sizes_of(site, each)[1], *after]) for each in results]


@rewrite(*REDUCTIONS, *SEARCHES, helps_with="rank attribute:axes attribute:axis")
def fold_reduced_axes(site: Site) -> Results:
    """Moves the reduced axes to the end, and reduces the rows of a matrix."""
    data, axes = site.input(0), reduced_axes(site)
    shape = sizes_of(site, data)
    require(axes, "it reduces no axis")
    require((len(shape), axes) != (2, [1]), "it has that form already")
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    lengths = [product(site, [shape[axis] for axis in group]) for group in (kept, axes)]
    matrix = reshape(site, sizes.transpose(site, data, kept + axes), lengths)
    result = site.again(matrix, axis=1)[0] if site.op_type in SEARCHES else site.again(matrix, axes=[1])[0]
    if site.attribute("keepdims"):
        return reshape(site, result, [1 if axis in axes else size for axis, size in enumerate(shape)])
    return reshape(site, result, [shape[axis] for axis in kept])


@rewrite("Concat", "Gather", helps_with="rank")
def fold_copied_axes(site: Site) -> Results:
    """Folds the axes that a Concat or a Gather only copies."""
    data = site.input(0)
    axis = site.axis(data, site.attribute("axis"))
    folded, before, after = fold_around(site, data, axis)
    if site.op_type == "Gather":
        indices = site.input(1)
        require(site.rank(data) > 3 or site.rank(indices) != 1, "it has few axes already")
        result = site.again(folded, sizes.flat(site, indices), axis=1)[0]
        return reshape(site, result, [*before, *sizes_of(site, indices), *after])
    require(site.rank(data) > 3, "it has few axes already")
    result = site.again(folded, *(fold_around(site, each, axis)[0] for each in site.inputs[1:]), axis=1)[0]
    return reshape(site, result, [*before, sizes_of(site, result)[1], *after])


@rewrite("GatherND", "ScatterND", helps_with="rank")
def fold_index_axes(site: Site) -> Results:
    """Reshapes the indices of a GatherND or a ScatterND to a matrix, with one position in each row."""
    data, indices = site.inputs[:2]
    batch_axes = site.attribute("batch_dims", 0)
    require(site.rank(indices) != batch_axes + 2, "its indices are a matrix already")
    if site.rank(indices) == batch_axes + 1:  # one position, whose length need not be known
        rest = [sizes.unsqueeze(site, each, [batch_axes]) for each in site.inputs[1:]]
        result = site.again(data, *rest)[0]
        return result if site.op_type == "ScatterND" else sizes.squeeze(site, result, [batch_axes])
    *outer, depth = *sizes_of(site, indices)[:-1], site.size(indices, -1)
    rows, inner = [*outer[:batch_axes], product(site, outer[batch_axes:])], sizes_of(site, data)[batch_axes + depth :]
    matrix = reshape(site, indices, [*rows, depth])
    if site.op_type == "ScatterND":
        return site.again(data, matrix, reshape(site, site.input(2), [*rows, *inner]))
    return reshape(site, site.again(data, matrix)[0], [*outer, *inner])


@rewrite("GatherElements", "ScatterElements", helps_with="rank attribute:axis")
def fold_around_elements(site: Site) -> Results:
    """Folds the axes before and after the one along which elements are gathered or scattered.

    The indices may be shorter than the data along those axes. A gather then drops the rest of the data first.
    """
    axis, (shape, wanted) = site.running_axis(), (sizes_of(site, each) for each in site.inputs[:2])
    require(len(shape) > 3, "it has few axes already")
    data = sizes.cut_to(site, site.input(0), {number: size for number, size in enumerate(wanted) if number != axis})
    require(site.op_type == "GatherElements" or data == site.input(0), "its indices may not span its data")
    before, after = product(site, wanted[:axis]), product(site, wanted[axis + 1 :])
    others = [reshape(site, each, [before, wanted[axis], after]) for each in site.inputs[1:]]
    result = site.again(reshape(site, data, [before, shape[axis], after]), *others, axis=1)[0]
    return reshape(site, result, wanted if site.op_type == "GatherElements" else shape)


@rewrite("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", helps_with="rank attribute:axis")
def fold_normalized_axes(site: Site) -> Results:
    """Normalizes the rows of a matrix, with vectors for the scale and the bias."""
    data = site.input(0)
    shape, axis = sizes_of(site, data), site.axis(data, site.attribute("axis"))
    site.require_one_output()
    require(any(site.rank(each) > 1 for each in site.inputs[1:]) or len(shape) != 2, "it has that form already")
    width, weights = product(site, shape[axis:]), []
    for weight in filter(None, site.inputs[1:]):
        leading = max(site.rank(weight) - len(shape[axis:]), 0)
        require(all(size == 1 for size in site.shape(weight)[:leading]), "its scale or bias differs from row to row")
        weights.append(reshape(site, sizes.expand(site, weight, [1] * leading + shape[axis:]), [width]))
    result = site.again(reshape(site, data, [product(site, shape[:axis]), width]), *weights, axis=1)[0]
    return reshape(site, result, shape)


@rewrite("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", helps_with="rank")
def fold_sample_axes(site: Site) -> Results:
    """Folds the axes that follow the classes of a loss into one.

    Kernels also take labels that are shorter than the scores, and ignore the other scores.
    """
    require(site.rank(site.input(1)) > 2, "it has at most one axis after its classes")
    (batch, classes, *_), (labelled, *others) = (sizes_of(site, each) for each in site.inputs[:2])
    scores, count = sizes.cut_to(site, site.input(0), dict(enumerate(others, start=2))), product(site, others)
    require(scores == site.input(0) or not any(site.node.output[1:]), "its labels may not span its scores")
    folded = reshape(site, scores, [batch, classes, count]), reshape(site, site.input(1), [labelled, count])
    loss, *logarithms = site.again(*folded)
    loss = reshape(site, loss, [labelled, *others]) if site.attribute("reduction") == "none" else loss
    return [loss, *(each and reshape(site, each, [batch, classes, *others]) for each in logarithms)]


@rewrite("InstanceNormalization", "BatchNormalization", "GroupNormalization", *GLOBAL_POOLS, helps_with="rank")
def as_image(site: Site) -> Results:
    """Gives a norm or a global pool the four axes of an image."""
    batch, channels, *spatial = shape = sizes_of(site, site.input(0))
    require(len(spatial) != 2, "its input has four axes already")
    require(site.attribute("spatial", 1), "it is not spatial")
    result, *statistics = site.again(reshape(site, site.input(0), [batch, channels, 1, product(site, spatial)]))
    if site.op_type in GLOBAL_POOLS:
        shape = [batch, channels, *[1] * len(spatial)]
    return [reshape(site, result, shape), *statistics]


@rewrite("Conv", "ConvTranspose", "ConvInteger", *POOLS, helps_with="rank", variants=("row", "column"))
def as_two_dimensional(site: Site, variant: str) -> Results:
    """Runs a 1-D convolution or pool as a 2-D one, on an image of one {}."""
    require(site.rank(site.input(0)) == 3, "it is not 1-D")
    require(not site.attribute("storage_order"), "it has a storage_order")
    new_axis = 2 if variant == "row" else 3

    def widened(given: Sequence[int], neutral: int) -> list[int]:
        return [each for item in given for each in ((neutral, item) if variant == "row" else (item, neutral))]

    neutral = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
    settings = {name: widened(site.attribute(name), item) for name, item in neutral.items() if site.has(name)}
    if site.has("output_shape"):
        settings["output_shape"] = widened(site.attribute("output_shape")[-1:], 1)
    inputs = [sizes.unsqueeze(site, each, [new_axis]) for each in site.inputs[: 1 if site.op_type in POOLS else 2]]
    return [each and sizes.squeeze(site, each, [new_axis]) for each in site.again(*inputs, **settings)]


@rewrite("Transpose", helps_with="rank attribute:perm")
def transpose_in_steps(site: Site) -> Results:
    """Moves one run of axes at a time, in a view of four axes."""
    order = list(range(site.rank(site.input(0))))
    wanted = site.attribute("perm", order[::-1])
    require(len(order) > 4, "it has at most four axes")
    require(wanted != order, "it moves no axis")
    return sizes.transposed_in_steps(site, site.input(0), wanted)


@rewrite(*BROADCASTING, "MatMul", helps_with="rank")
def align_ranks(site: Site) -> Results:
    """Gives every input the same number of axes."""
    ranks = list(map(site.rank, site.inputs))
    require(site.opset >= FIRST_WITH_NUMPY_BROADCASTING, "before opset 7 it broadcasts by other rules")
    require(len(set(ranks)) > 1, "its inputs have one rank already")
    require(site.op_type != "MatMul" or min(ranks) > 1, "one of its inputs is a vector")
    return site.again(*(sizes.unsqueeze(site, each, range(max(ranks) - site.rank(each))) for each in site.inputs))


def _broadcast_inputs(site: Site, kept: int = 0) -> tuple[list[str], list[Size]]:
    """Expands the inputs to the same sizes, but for their last `kept` axes. Also returns those sizes."""
    require(site.opset >= FIRST_WITH_NUMPY_BROADCASTING, "before opset 7 it broadcasts by other rules")
    require(min(map(site.rank, site.inputs)) >= kept, "one of its inputs is a vector")
    shapes = [sizes_of(site, each) for each in site.inputs]
    common = sizes.broadcast_sizes(site, [shape[: len(shape) - kept] for shape in shapes])
    full = [common + shape[len(shape) - kept :] for shape in shapes]
    return [sizes.expand(site, each, shape) for each, shape in zip(site.inputs, full, strict=True)], common


@rewrite(*BROADCASTING, "MatMul", helps_with="rank size")
def broadcast_explicitly(site: Site) -> Results:
    """Expands the inputs to one shape beforehand."""
    expanded, _ = _broadcast_inputs(site, kept=2 if site.op_type == "MatMul" else 0)
    require(len(expanded) > 1 and expanded != site.inputs, "it broadcasts nothing")
    return site.again(*expanded)


@rewrite(*BROADCASTING, *POINTWISE, helps_with="rank")
def as_vectors(site: Site) -> Results:
    """Computes element by element on vectors."""
    is_pointwise = site.op_type in POINTWISE
    inputs, shape = (site.inputs[:1], sizes_of(site, site.input(0))) if is_pointwise else _broadcast_inputs(site)
    require(len(shape) != 1, "it works on vectors already")
    return reshape(site, site.again(*(sizes.flat(site, each) for each in inputs))[0], shape)
