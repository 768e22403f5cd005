"""Checks that the nodes of a case get values and sizes for which their operators are defined.

An edit must not break such a precondition: the node could then fail in a way that only looks like the user's bug.
"""

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.case import Case
from bisect_ort.graph.data import data_tensors, read_data
from bisect_ort.graph.operator_groups import GLOBAL_POOLS, POOLS, RECURRENT
from bisect_ort.graph.operators import is_quantizing
from bisect_ort.graph.types import frozen_inputs, inferred, is_float, shape_of, types_in
from bisect_ort.graph.walk import all_nodes, is_op, operator_of

_LARGEST_READ = 1 << 20  # elements
_POSITIVE_INPUT = {"QuantizeLinear": 1, "DequantizeLinear": 1, "BatchNormalization": 4, "Resize": 2, "Upsample": 1}
_SLIDING = ("Conv", "ConvInteger", *POOLS)
_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_SAMPLING = ("RoiAlign", "GridSample")
# Of ONNX Runtime's own products: the positions of the weights, the bias, and the scales and zero points of the weights.
_BY_COLUMN = {
    "com.microsoft.Attention": (1, 2),
    "com.microsoft.QAttention": (1, 2, 4, 7),
    "com.microsoft.MatMulIntegerToFloat": (1, 6, 3, 5),
    "com.microsoft.DynamicQuantizeMatMul": (1, 4, 2, 3),
}
_SIZED = (
    *_SLIDING,
    *_NORMS,
    *_SAMPLING,
    *GLOBAL_POOLS,
    *RECURRENT,
    "ConvTranspose",
    "QLinearConv",
    "DFT",
    "STFT",
    "Attention",
)


def violations(case: Case) -> set[str]:
    """Returns the names of the values that are out of range, and of the outputs of nodes whose sizes do not fit."""
    nodes = list(all_nodes(case.model))
    sized = [node for node in nodes if is_op(node, *_SIZED) or operator_of(node) in _BY_COLUMN]
    sized = [node for node in sized if node.input and node.output]
    found = _values_out_of_range(case, nodes)
    found |= {
        node.output[0] for node in nodes if node.op_type == "GroupQueryAttention" and _has_bad_lengths(case, node)
    }
    found |= {node.output[0] for node in nodes if node.op_type == "MatMulNBits" and _has_too_few_weights(case, node)}
    if sized and case.may_infer:
        types = types_in(inferred((frozen_inputs(case) or case).model))
        shapes = {name: shape_of(value_type) or [] for name, value_type in types.items()}
        known = {
            name: [size for size in shape if isinstance(size, int)]
            for name, shape in shapes.items()
            if all(isinstance(size, int) for size in shape)
        }
        found |= {node.output[0] for node in sized if not _do_sizes_fit(node, known)}
    return found


def _values_out_of_range(case: Case, nodes: list[NodeProto]) -> set[str]:
    """Returns the scales and variances that are not positive, and the divisors that hold a zero."""
    positive, divisors = set[str](), set[str]()
    for node in nodes:
        if node.op_type in _POSITIVE_INPUT:
            positive.update(node.input[_POSITIVE_INPUT[node.op_type] :][:1])
        elif is_quantizing(node) and not node.op_type.startswith("Dynamic"):
            positive.update(node.input)  # its floats are mostly scales, and only an edit that spoils one is refused
        elif is_op(node, "Div", "Mod"):
            divisors.update(node.input[1:])
    tensors = [tensor for tensor in data_tensors(case) if tensor.size <= _LARGEST_READ]
    positive &= {tensor.name for tensor in tensors if is_float(tensor.dtype)}
    divisors &= {tensor.name for tensor in tensors}
    arrays = read_data(case, positive | divisors)
    not_positive = {name for name in positive if any(np.any(array <= 0) for array in arrays[name])}
    return not_positive | {name for name in divisors if any(np.any(array == 0) for array in arrays[name])}


def _has_bad_lengths(case: Case, node: NodeProto) -> bool:
    """Whether the lengths given to a GroupQueryAttention do not fit its tensors. Older kernels then read too far."""
    query, _, _, past, _, last, total = [*node.input, *[""] * 7][:7]
    shapes, given = {each.name: each.shape for each in data_tensors(case)}, read_data(case, [last, total])
    if not (given[last] and given[total] and given[total][-1].size and len(shapes.get(query, ())) == 3):
        return False
    ends, longest, (batch, new, _) = given[last][-1].reshape(-1) + 1, given[total][-1].max(), shapes[query]
    if ends.size != batch or ends.max(initial=0) != longest or ends.min(initial=1) < (1 if new == longest else new):
        return True
    return len(shapes.get(past, ())) == 4 and bool(longest - new > shapes[past][2])


def _has_too_few_weights(case: Case, node: NodeProto) -> bool:
    """Whether a MatMulNBits has fewer weights or scales than its attributes say. Kernels then read too far."""
    (rows,), (columns,), (block,) = (attribute_of(node, name, [1]) for name in ("K", "N", "block_size"))
    blocks, (bits,) = columns * -(-rows // max(block, 1)), attribute_of(node, "bits", [4])
    sizes = {each.name: each.size for each in data_tensors(case)}
    needed = zip(node.input[1:3], (blocks * block * bits // 8, blocks), strict=False)
    return any(sizes.get(name, least) < least for name, least in needed)


def _do_sizes_fit(node: NodeProto, shapes: dict[str, list[int]]) -> bool:
    """Whether the input sizes of a node meet its operator's rules, as far as `shapes` has them.

    A window must fit into its padded input, and ConvTranspose must be able to reach its `output_shape`. The weights of
    a norm must be broadcast to its input, and not the input to them. A QLinearConv needs a bias for each channel, or
    older runtimes read past its end. An image that is sampled needs pixels, and each box an index. A one-sided inverse
    DFT takes complex numbers, though older runtimes accept real ones. Of a global pool's input only the batch may be
    empty, though runtimes check the other axes only if the batch is not. A recurrent node needs a state for each
    sequence, though onnx.reference broadcasts them, and an input as wide as its weights, which older runtimes may not
    check.
    """
    if operator_of(node) in _BY_COLUMN:
        return _do_columns_fit(node, shapes)
    if node.op_type in RECURRENT:
        axis = 0 if attribute_of(node, "layout", [0])[0] else 1
        batches = {size for name in (node.input[0], *node.input[5:7]) for size in shapes.get(name, [])[axis:][:1]}
        widths = {size for name in node.input[:2] for size in shapes.get(name, [])[-1:]}
        return len(batches) < 2 and len(widths) < 2
    if node.op_type == "Attention":
        return _does_attention_fit(node, shapes)
    if node.op_type in GLOBAL_POOLS:
        return all(shapes.get(node.input[0], [])[1:])
    if node.op_type == "DFT":
        takes_half = {"inverse", "onesided"} <= {attribute.name for attribute in node.attribute if attribute.i}
        return not takes_half or shapes.get(node.input[0], [2])[-1:] == [2]
    if node.op_type == "STFT":  # only the spectrum of a real signal has a side to spare
        return not attribute_of(node, "onesided", [1])[0] or shapes.get(node.input[0], [])[2:] != [2]
    if node.op_type in _SAMPLING:
        counts = {shapes[name][0] for name in node.input[1:] if shapes.get(name)}
        return all(shapes.get(node.input[0], [])[2:]) and len(counts) < 2
    if node.op_type == "QLinearConv":
        channels = [shapes[name][0] for name in (*node.input[3:4], *node.input[8:9]) if shapes.get(name)]
        return len(set(channels)) < 2
    if node.op_type in _NORMS:
        data, *weights = (shapes.get(name, [])[::-1] for name in node.input)
        return all(own in (1, size) for weight in weights for own, size in zip(weight, data, strict=False))
    sizes = shapes.get(node.input[0], [])[2:]
    weight = shapes.get(node.input[1], []) if len(node.input) > 1 else []
    kernel, rank = attribute_of(node, "kernel_shape", weight[2:]), len(sizes)
    strides, dilations = attribute_of(node, "strides", [1] * rank), attribute_of(node, "dilations", [1] * rank)
    windows = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=False)]
    if node.op_type == "ConvTranspose":
        wanted = attribute_of(node, "output_shape", [])[-rank:]
        axes = zip(wanted, sizes, strides, windows, strict=False)
        return all(sizes) and all(output < stride * size + window for output, size, stride, window in axes)
    if any(attribute.name == "auto_pad" and attribute.s.startswith(b"SAME") for attribute in node.attribute):
        return True
    pads = attribute_of(node, "pads", [0] * 2 * rank)
    padded = zip(sizes, pads[:rank], pads[rank:], windows, strict=False)
    return all(size + before + after >= window for size, before, after, window in padded)


def _does_attention_fit(node: NodeProto, shapes: dict[str, list[int]]) -> bool:
    """Whether ONNX's Attention has a value for each key, and a mask that fits its scores with a row for each query.

    ONNX also allows one row for all queries. But the CPU provider refuses that, or in 1.24 reads past the mask's end.
    """
    query, key, value, mask = (shapes.get(name, []) for name in [*node.input, "", "", ""][:4])
    heads = query[1:2] if len(query) == 4 else attribute_of(node, "q_num_heads", [1])
    is_paired = not (key and value) or key[:-1] == value[:-1]
    if len(query) == len(key) == 3:  # ONNX's definition would cut up heads of unequal sizes in some other way
        is_paired &= query[2] * attribute_of(node, "kv_num_heads", [1])[0] == key[2] * heads[0]
    if not query or len(mask) < 2:
        return is_paired
    is_broadcast = all(own in (1, size) for own, size in zip(mask[-3::-1], [*heads, query[0]], strict=False))
    return is_paired and is_broadcast and mask[-2:-1] == query[-2:-1]


def _do_columns_fit(node: NodeProto, shapes: dict[str, list[int]]) -> bool:
    """Whether a product has a bias for each column, scales for each or for all, and columns for each attention head.

    The kernels check none of that. They read as many elements as they need.
    """
    names = [node.input[position] if position < len(node.input) else "" for position in _BY_COLUMN[operator_of(node)]]
    weights, bias, *scales = (shapes.get(name, []) for name in names)
    if not weights:
        return True
    columns, (heads,) = weights[-1], attribute_of(node, "num_heads", [0])
    widths = attribute_of(node, "qkv_hidden_sizes", [columns // 3] * 3)
    if heads and (sum(widths) != columns or any(width % heads for width in widths)):
        return False
    return bias[-1:] in ([], [columns]) and all(each[-1:] in ([], [1], [columns]) for each in scales)
