"""Decompose: the fused attention operators, with their caches and rotary embeddings."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.quantizers import dequantized
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_SWAP_HEADS = [0, 2, 1, 3]
_FIRST_WITH_SHORT_MASKS = 24
# What a query that may see no key gets. ONNX has since settled on the first, and older kernels give the second.
_ZEROS, _THE_MEAN = "zeros", "the mean of the values"
_ZEROS_AT_THE_LOWEST = "zeros, also under a mask of the lowest float,"  # as ONNX Runtime's newer kernels do
# Whether the window of grouped attention counts the current token. In older releases it does not.
_WITH_ITSELF, _BESIDE_ITSELF = "counts", "does not count"
# The penalty of a mask rounds the scores of a hidden row, so the order of the sum shows. Older releases mask the bias.
_BIAS_FIRST, _MASK_FIRST = "", ", and adds the mask to the bias first"


@rewrite(*(f"com.microsoft.{kind}Attention" for kind in ("", "Q", "MultiHead")), variants=(_BIAS_FIRST, _MASK_FIRST))
def attention_as_products(site: Site, variant: str) -> Results:
    """Computes fused attention with MatMul and Softmax{}."""
    require(not site.attribute("do_rotary"), "it has a rotary embedding")
    site.widen_halves()
    site.disregard("mask_filter_value")  # unless there is a mask
    is_packed = site.op_type != "MultiHeadAttention"
    if site.op_type == "QAttention":
        data, weight, bias, data_scale, weight_scale, mask, data_zero, weight_zero, kept = map(site.input, range(9))
        data = dequantized(site, data, data_scale, data_zero, axis=-1)
        site.inputs = [data, dequantized(site, weight, weight_scale, weight_zero, axis=1), bias, mask, kept]
    (query, *cache), past = (_projected if is_packed else _given_apart)(site)
    if past:
        cache = [site.op("Concat", *pair, axis=2) for pair in zip(past, cache, strict=True)]
    scores = _scores(site, query, cache[0])
    terms = [site.input(5)] if site.input(5) else []
    if mask := site.input(3 if is_packed else 4):
        penalty = np.array(site.attribute("mask_filter_value"), site.dtype(scores))
        is_hidden = _hidden_keys(site, mask, sizes.sizes_of(site, cache[0])[2])
        terms.append(site.op("Where", is_hidden, penalty, np.zeros_like(penalty)))
    if variant == _MASK_FIRST:
        require(len(terms) == 2, "it lacks a mask or a bias")
        terms = [site.op("Add", *terms)]
    for term in terms:
        scores = site.op("Add", scores, term)
    if site.attribute("unidirectional"):
        scores = _without(site, scores, _later_keys(site, query, cache[0], past))
    mixed = site.op("MatMul", site.op("Softmax", scores, axis=3), cache[1])
    mixed = _joined(site, mixed, query, sizes.sizes_of(site, cache[1])[3])
    if is_packed:
        cache = [site.op("Concat", *(sizes.unsqueeze(site, each, [0]) for each in cache), axis=0)] if past else []
    return [mixed, *cache]


def _projected(site: Site) -> tuple[list[str], list[str]]:
    """Returns the queries, keys and values by head, and the cached keys and values, of a packed Attention."""
    require(not any(site.inputs[6:]), "it has optional inputs that the rewrite does not handle")
    packed = site.op("MatMul", *site.inputs[:2])
    packed = site.op("Add", packed, site.input(2)) if site.input(2) else packed
    widths = site.attribute("qkv_hidden_sizes") or [sizes.quotient(site, sizes.sizes_of(site, site.input(1))[1], 3)] * 3
    heads = site.attribute("num_heads")
    parts = [_by_head(site, *pair, heads) for pair in zip(_parts(site, packed, widths), widths, strict=True)]
    halves = (0, 1) if site.input(4) else ()
    return parts, [site.op("Gather", site.input(4), np.array(half, np.int64), axis=0) for half in halves]


def _given_apart(site: Site) -> tuple[list[str], list[str]]:
    """Returns what `_projected` does, for MultiHeadAttention. Keys and values that come by head get no bias."""
    parts, heads = site.inputs[:3], site.attribute("num_heads")
    require(len(parts) == 3 and all(parts) and site.rank(parts[0]) == 3, "its queries, keys and values are packed")
    require(not any(site.inputs[8:]), "it has optional inputs that the rewrite does not handle")
    widths = [
        sizes.product(site, [sizes.sizes_of(site, each)[-1], heads if site.rank(each) == 4 else 1]) for each in parts
    ]
    biases = _parts(site, site.input(3), widths) if site.input(3) else [""] * 3
    by_head = [
        part if site.rank(part) == 4 else _by_head(site, site.op("Add", part, bias) if bias else part, width, heads)
        for part, bias, width in zip(parts, biases, widths, strict=True)
    ]
    return by_head, [each for each in site.inputs[6:8] if each]


def _parts(site: Site, packed: str, widths: Sequence[sizes.Size]) -> list[str]:
    bounds = [sizes.as_tensor(site, [sizes.total(site, widths[:part])]) for part in range(4)]
    return [site.op("Slice", packed, starts=start, ends=end, axes=[-1]) for start, end in itertools.pairwise(bounds)]


def _by_head(site: Site, value: str, width: sizes.Size, heads: int) -> str:
    split = sizes.reshape(site, value, [*sizes.sizes_of(site, value)[:2], heads, sizes.quotient(site, width, heads)])
    return sizes.transpose(site, split, _SWAP_HEADS)


def _joined(site: Site, by_head: str, query: str, head_size: sizes.Size) -> str:
    batch, heads, length, _ = sizes.sizes_of(site, query)
    width = sizes.product(site, [heads, head_size])
    return sizes.reshape(site, sizes.transpose(site, by_head, _SWAP_HEADS), [batch, length, width])


def _scores(site: Site, query: str, key: str) -> str:
    scores = site.op("MatMul", query, sizes.transpose(site, key, [0, 1, 3, 2]))
    if scale := site.attribute("scale"):
        return site.op("Mul", scores, scale)
    if isinstance(head_size := sizes.sizes_of(site, query)[3], int):
        return site.op("Mul", scores, 1 / math.sqrt(head_size))
    return site.op("Div", scores, site.op("Sqrt", site.cast(head_size, site.dtype(scores))))


def _without(site: Site, scores: str, is_hidden: str) -> str:
    return site.op("Where", is_hidden, float(np.finfo(site.dtype(scores)).min), scores)


def _hidden_keys(site: Site, mask: str, keys: sizes.Size) -> str:
    """Flags the keys that a mask hides. It has a flag for each key or pair, or the length of each sequence."""
    if site.rank(mask) > 1:
        require(site.rank(mask) < 4, "its mask has four axes")
        return sizes.unsqueeze(site, site.op("Less", mask, 1), [1, 2] if site.rank(mask) == 2 else [1])
    mask, positions = site.cast(mask, np.int64), sizes.count_to(site, keys)
    batch = sizes.as_tensor(site, sizes.sizes_of(site, site.input(0))[:1])
    lengths = site.op("Slice", mask, starts=[0], ends=batch, axes=[0]) if _may_hold_starts(site, mask) else mask
    is_hidden = site.op("Not", site.op("Less", positions, sizes.along(site, lengths, 0, 4)))
    if lengths == mask:
        return is_hidden
    starts = site.op("Slice", mask, starts=site.op("Neg", batch), ends=[sizes.END], axes=[0])
    starts = site.op("Where", site.op("Equal", site.op("Shape", mask), site.op("Mul", batch, 2)), starts, 0)
    return site.op("Or", is_hidden, site.op("Less", positions, sizes.along(site, starts, 0, 4)))


def _may_hold_starts(site: Site, mask: str) -> bool:
    """Returns whether a mask may be longer than the batch. One of twice its length says where each sequence starts."""
    batch = site.shape(site.input(0))[0]
    return batch is None or site.shape(mask) != [batch]


def _later_keys(site: Site, query: str, key: str, past: Sequence[str]) -> str:
    """Flags the keys that come after each query. Like the kernel, it hides nothing from a single query."""
    length, earlier = sizes.sizes_of(site, query)[2], sizes.sizes_of(site, past[0])[2] if past else 0
    positions = site.op("Add", sizes.count_to(site, length), sizes.as_scalar(site, earlier))
    is_later = site.op(
        "Greater", sizes.count_to(site, sizes.sizes_of(site, key)[2]), sizes.along(site, positions, 0, 2)
    )
    return site.op("And", is_later, site.op("Greater", sizes.as_scalar(site, length), 1))


def _rotated(site: Site, by_head: str, positions: str, tables: Sequence[str], *, is_interleaved: bool) -> str:
    """Applies a rotary embedding, whose cosines and sines are in `tables`.

    `positions` has the axes of the batch and the sequence. Without it, the tables have those axes themselves.
    """
    pairs, head_size = site.size(tables[0], -1), site.size(by_head, 3)
    tables = [site.op("Gather", table, positions, axis=0) if positions else table for table in tables]
    channels = np.arange(2 * pairs)
    first, second = (channels[::2], channels[1::2]) if is_interleaved else (channels[:pairs], channels[pairs:])
    angle, partner, sign = np.zeros((3, 2 * pairs), np.int64)
    angle[first] = angle[second] = range(pairs)
    partner[first], partner[second], sign[first], sign[second] = second, first, -1, 1
    cosine, sine = (sizes.unsqueeze(site, site.op("Gather", table, angle, axis=2), [1]) for table in tables)
    turned = site.op(
        "Mul", site.op("Gather", by_head, partner, axis=3), site.op("Mul", sine, sign.astype(site.dtype(sine)))
    )
    if 2 * pairs == head_size:
        return site.op("Add", site.op("Mul", by_head, cosine), turned)
    front = site.op("Add", site.op("Mul", sizes.cut(site, by_head, 3, 0, 2 * pairs), cosine), turned)
    return site.op("Concat", front, sizes.cut(site, by_head, 3, 2 * pairs, sizes.END), axis=3)


@rewrite("Attention", variants=(_ZEROS, _ZEROS_AT_THE_LOWEST, _THE_MEAN))
def standard_attention_as_products(site: Site, variant: str) -> Results:
    """Computes ONNX's attention with MatMul and Softmax, and gives {} for a query that sees no key."""
    require(not site.input(6), "it is given the number of keys that are no padding")
    require(not any(site.node.output[3:]), "it also gives its scores")
    mask_type = site.dtype(site.input(3)) if site.input(3) else np.dtype(bool)
    require(variant != _ZEROS_AT_THE_LOWEST or is_float(mask_type), "it has no float mask")
    site.widen_halves()
    site.disregard("qk_matmul_output_mode")
    require(site.attribute("softmax_precision", TensorProto.FLOAT) != TensorProto.DOUBLE, "its softmax is in float64")
    query, key, value = site.inputs[:3]
    counts = [site.attribute(name) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
    if is_joined := site.rank(query) == 3:
        pairs = zip((query, key, value), counts, strict=True)
        query, key, value = (_by_head(site, part, sizes.sizes_of(site, part)[2], count) for part, count in pairs)
    if past := site.input(4):
        key, value = site.op("Concat", past, key, axis=2), site.op("Concat", site.input(5), value, axis=2)
    batch, heads, length, _ = sizes.sizes_of(site, query)
    _, groups, keys, value_size = sizes.sizes_of(site, value)

    def per_head(shared: str) -> str:
        if heads == groups:
            return shared
        members, size = sizes.quotient(site, heads, groups), sizes.sizes_of(site, shared)[3]
        spread = sizes.expand(site, sizes.unsqueeze(site, shared, [2]), [batch, groups, members, keys, size])
        return sizes.reshape(site, spread, [batch, heads, keys, size])

    scores = _scores(site, query, per_head(key))
    if cap := site.attribute("softcap"):
        scores = site.op("Mul", site.op("Tanh", site.op("Div", scores, cap)), cap)
    hidden = []
    if mask := site.input(3) and _mask_for_every_key(site, site.input(3), keys):
        if site.dtype(mask).kind == "b":
            hidden.append(site.op("Not", mask))
        else:
            scores = site.op("Add", scores, mask)
            if variant == _ZEROS:
                hidden.append(site.op("Less", mask, float(np.finfo(site.dtype(mask)).min)))
            elif variant == _ZEROS_AT_THE_LOWEST:
                hidden.append(site.op("Not", site.op("Greater", mask, float(float_limits(mask_type).min))))
    if site.attribute("is_causal"):
        earlier = sizes.as_scalar(site, sizes.sizes_of(site, past)[2] if past else 0)
        positions = sizes.along(site, site.op("Add", sizes.count_to(site, length), earlier), 0, 2)
        hidden.append(site.op("Greater", sizes.count_to(site, keys), positions))
    mixed = site.op("MatMul", _weights(site, scores, hidden, variant), per_head(value))
    if is_joined:
        mixed = _joined(site, mixed, query, value_size)
    return [mixed, key, value]


def _mask_for_every_key(site: Site, mask: str, keys: sizes.Size) -> str:
    """Pads a mask that is shorter than the keys, so that it hides the rest."""
    given = sizes.sizes_of(site, mask)[-1]
    if site.opset < _FIRST_WITH_SHORT_MASKS or given == keys:
        return mask
    missing = site.op("Sub", sizes.as_tensor(site, [keys]), sizes.as_tensor(site, [given]))
    pads = sizes.as_tensor(site, [*[0] * (2 * site.rank(mask) - 1), missing])
    if site.dtype(mask).kind == "b":
        return site.op("Greater", site.op("Pad", site.cast(mask, np.float32), pads), 0)
    return site.op("Pad", mask, pads, -math.inf)


def _weights(site: Site, scores: str, hidden: Sequence[str], variant: str) -> str:
    if not hidden:
        return site.op("Softmax", scores, axis=3)
    is_hidden = site.op("Or", *hidden) if hidden[1:] else hidden[0]
    if variant == _THE_MEAN:
        return site.op("Softmax", _without(site, scores, is_hidden), axis=3)
    return site.op("Where", is_hidden, 0, site.op("Softmax", site.op("Where", is_hidden, -math.inf, scores), axis=3))


@rewrite("RotaryEmbedding", "com.microsoft.RotaryEmbedding")
def rotary_as_arithmetic(site: Site) -> Results:
    """Rotates pairs of channels with Gather and products."""
    site.widen_halves()
    data, positions, *tables = site.inputs
    if site.schema:  # ONNX's own has another order
        positions, tables = site.input(3), site.inputs[1:3]
    turned = 2 * site.size(tables[0], -1)
    require(site.attribute("rotary_embedding_dim") in (0, turned), "its tables do not fit its rotary_embedding_dim")
    by_head, heads = data, site.attribute("num_heads")
    if site.rank(data) == 3:
        by_head = _by_head(site, data, site.size(data, 2), heads or site.size(data, 2) // turned)
    if positions and site.rank(positions) < 2:  # it is that of the first token
        steps = sizes.count_to(site, sizes.sizes_of(site, by_head)[2])
        positions = sizes.unsqueeze(site, site.op("Add", steps, positions), [0])
    result = _rotated(site, by_head, positions, tables, is_interleaved=site.attribute("interleaved"))
    return _joined(site, result, by_head, site.size(by_head, 3)) if site.rank(data) == 3 else result


@rewrite("com.microsoft.GroupQueryAttention", variants=(_WITH_ITSELF, _BESIDE_ITSELF))
def grouped_attention_as_products(site: Site, variant: str) -> Results:
    """Computes grouped attention, its rotary embedding and its cache with plain operators. A window {} the query."""
    require(variant == _WITH_ITSELF or site.attribute("local_window_size") >= 0, "it has no window")
    require(not any(site.inputs[9:]), "it has optional inputs that the rewrite does not handle")
    require(site.attribute("smooth_softmax") != 1, "its softmax is smooth")
    site.widen_halves()
    heads, groups, past = site.attribute("num_heads"), site.attribute("kv_num_heads"), [site.input(3), site.input(4)]
    counts = (heads, groups, groups)
    known = site.shape(past[0])[3] if past[0] else None
    head_size = (
        known if isinstance(known, int) else site.size(site.input(0), 2) // (heads if site.input(1) else sum(counts))
    )
    parts = site.inputs[:3] if site.input(1) else _parts(site, site.input(0), [each * head_size for each in counts])
    query, key, value = (_by_head(site, part, each * head_size, each) for part, each in zip(parts, counts, strict=True))
    batch, _, length, _ = sizes.sizes_of(site, query)
    new, total = sizes.as_scalar(site, length), sizes.reshape(site, site.cast(site.input(6), np.int64), [])
    ends = site.op("Add", sizes.reshape(site, site.cast(site.input(5), np.int64), [batch, 1]), 1)
    # A prompt starts at zero, and its shorter sequences are padded at their ends.
    starts = site.op("Where", site.op("Equal", new, total), 0, site.op("Sub", ends, new))
    positions = site.op("Add", starts, sizes.count_to(site, length))
    is_interleaved = site.attribute("rotary_interleaved")
    if site.attribute("do_rotary"):
        turns = site.op("Where", site.op("Less", positions, ends), positions, 1)
        query, key = (
            _rotated(site, each, turns, site.inputs[7:9], is_interleaved=is_interleaved) for each in (query, key)
        )
    if past[0]:
        key, value = (_written_to_cache(site, *pair, starts, total) for pair in zip(past, (key, value), strict=True))
    slots = sizes.sizes_of(site, key)[2]
    grouped = sizes.reshape(site, query, [batch, groups, sizes.product(site, [heads // groups, length]), head_size])
    scores = _scores(site, grouped, key)
    if cap := site.attribute("softcap"):
        scores = site.op("Mul", site.op("Tanh", site.op("Div", scores, cap)), cap)
    each_query = site.op("Concat", *[positions] * (heads // groups), axis=1)
    age = site.op("Sub", sizes.unsqueeze(site, each_query, [1, 3]), sizes.count_to(site, slots))
    is_hidden = site.op("Less", age, 0)
    if (window := site.attribute("local_window_size")) >= 0:
        is_hidden = site.op("Or", is_hidden, site.op("Greater", age, window - (variant == _WITH_ITSELF)))
    mixed = site.op("MatMul", site.op("Softmax", _without(site, scores, is_hidden), axis=3), value)
    return [_joined(site, sizes.reshape(site, mixed, [batch, heads, length, head_size]), query, head_size), key, value]


def _written_to_cache(site: Site, past: str, new: str, starts: str, total: str) -> str:
    """Writes each sequence to the cache at its own start. A full cache grows, and unused slots hold zeros."""
    batch, groups, length, head_size = sizes.sizes_of(site, new)
    room, added = (sizes.as_scalar(site, size) for size in (sizes.sizes_of(site, past)[2], length))
    needed = sizes.unsqueeze(site, site.op("Where", site.op("Less", room, total), total, room), [0])
    slots, both = sizes.count_to(site, needed), site.op("Concat", past, new, axis=2)
    token = site.op("Sub", slots, starts)
    is_used = site.op("Less", token, added)
    source = site.op(
        "Where", is_used, site.op("Where", site.op("Less", token, 0), slots, site.op("Add", token, room)), 0
    )
    sequences, stored = sizes.product(site, [batch, groups]), sizes.sizes_of(site, both)[2]
    firsts = site.op("Mul", sizes.count_to(site, sequences), sizes.as_scalar(site, stored))
    index = site.op("Add", sizes.reshape(site, firsts, [batch, groups, 1]), sizes.unsqueeze(site, source, [1]))
    rows = sizes.reshape(site, both, [sizes.product(site, [sequences, stored]), head_size])
    return site.op("Where", sizes.unsqueeze(site, is_used, [1, 3]), site.op("Gather", rows, index, axis=0), 0)
