"""Makers of attention and rotary embeddings."""

from collections.abc import Sequence

import numpy as np

from bisect_ort.generator.draw import (
    Draw,
    Made,
    Stored,
    makes,
    runtime,
)
from bisect_ort.graph.case import Array


@makes("Attention")
def standard_attention(draw: Draw) -> Made:
    draw.opset, dtype = draw.vary(draw.choice([23, 24]), 23), draw.dtype()
    batch, length, earlier = (
        draw.randint(1, 2),
        draw.count(draw.randint(1, 3)),
        draw.choice([None, None, draw.vary(2, 1, 7)]),
    )
    shared = draw.choice([1, 2, 4])
    heads, width = (draw.vary(4, shared, 2 * shared), shared, shared), draw.length(4)
    others = draw.vary(length, length, length + 3)  # keys that are not the queries
    keys = others + (earlier or 0)
    parts = [
        draw.finite([batch, count, rows, width], dtype)
        for count, rows in zip(heads, (length, others, others), strict=True)
    ]
    settings = draw.perhaps(scale=draw.vary(0.3, 0.125), is_causal=1) | draw.more(softcap=[2.0, 30.0])
    if draw.flag():
        parts = [part.transpose(0, 2, 1, 3).reshape(batch, part.shape[2], -1) for part in parts]
        settings |= {"q_num_heads": heads[0], "kv_num_heads": heads[1]}
    flags = draw.values([length, keys], "bool") | (np.arange(keys) == 0)
    mask = draw.choice([None, draw.finite([batch, draw.vary(1, heads[0]), length, keys], dtype), flags])
    past = list(draw.finite([2, batch, heads[1], earlier, width], dtype)) if earlier else []
    return [*parts, mask, *past], settings | ({"outputs": ["y", "keys", "values"]} if earlier else {})


@makes(*runtime("Attention", "MultiHeadAttention"))
def runtime_attention(draw: Draw) -> Made:
    batch, length, earlier = (
        draw.randint(1, 3),
        draw.count(draw.randint(1, 4)),
        draw.choice([None, None, draw.vary(2, 1, 7)]),
    )
    keys, heads, width, dtype = length + (earlier or 0), draw.vary(2, 1, 4), draw.count(3), draw.dtype()
    flags = np.maximum(draw.numpy.integers(0, 2, [batch, keys]), np.arange(keys) == 0).astype(np.int32)
    mask = draw.choice([None, flags, flags.sum(axis=1, dtype=np.int32)])
    bias = draw.choice([None, draw.finite([batch, heads, length, keys], dtype)])
    settings = {"num_heads": heads} | draw.perhaps(scale=draw.vary(0.3, 0.125), unidirectional=1)
    past, hidden = draw.finite([2, batch, heads, earlier or 0, width], dtype), heads * width
    if draw.op_type == "Attention":
        reads = draw.vary(4, hidden, hidden)
        weights = [Stored(draw.finite(shape, dtype)) for shape in ([reads, 3 * hidden], [3 * hidden])]
        cache = [past, None] if earlier else [None, bias]
        settings |= {"outputs": ["y", "present"]} if earlier else {}
        return [draw.finite([batch, length, reads], dtype), *weights, mask, *cache], settings
    parts = [draw.finite([batch, length, hidden], dtype) for _ in range(3)]
    settings |= {"outputs": ["y", "keys", "values"]} if earlier else {}
    return [
        *parts,
        draw.choice([None, draw.finite([3 * hidden], dtype)]),
        mask,
        bias,
        *(past if earlier else ()),
    ], settings


def rotary_tables(draw: Draw, pairs: int, rows: int = 12) -> list[Stored]:
    angles = draw.finite([rows, pairs], low=-3, high=3)
    if draw.is_wide:  # the last bit of a sine differs between processors, and that of a quotient does not
        squares = angles * angles
        return [Stored((each / (1 + squares)).astype(draw.dtype())) for each in (1 - squares, 2 * angles)]
    return [Stored(np.cos(angles)), Stored(np.sin(angles))]


@makes("com.microsoft.GroupQueryAttention")
def grouped_attention(draw: Draw) -> Made:
    draw.since(13)
    earlier, length = draw.choice([0, 0, draw.count(3)]), draw.choice([1, 1, draw.count(3)])
    batch, total = draw.randint(1, 2) if length == 1 or not earlier else 1, earlier + length
    shared, width, dtype = draw.vary(2, 1), draw.vary(16, 32, 64), draw.dtype()
    heads = shared * draw.vary(2, 1, 3)
    parts = [draw.finite([batch, length, width * count], dtype) for count in (heads, shared, shared)]
    given: Sequence[Array | None] = draw.choice((parts, (np.concatenate(parts, axis=2), None, None)))
    room = draw.choice([earlier, total + 2])
    cache = draw.finite([2, batch, shared, room, width], dtype)
    inputs = [*given, *cache, np.full(batch, total - 1, np.int32), np.int32(total)]
    settings = {"num_heads": heads, "kv_num_heads": shared, "outputs": ["y", "keys", "values"]}
    settings |= draw.perhaps(
        scale=0.3, softcap=2.0, local_window_size=draw.vary(2, 8), do_rotary=1, rotary_interleaved=1
    )
    return inputs + rotary_tables(draw, width // 2, max(12, total + 2)) * ("do_rotary" in settings), settings


@makes("RotaryEmbedding", "com.microsoft.RotaryEmbedding")
def rotary(draw: Draw) -> Made:
    draw.since(0 if draw.domain else 23)
    batch, length, heads, width = (
        draw.randint(1, 2),
        draw.length(draw.randint(1, 3)),
        draw.vary(2, 1, 3),
        draw.vary(8, 4, 32),
    )
    pairs, rows = draw.choice([width // 4, width // 2]), max(12, length + 2)
    data = draw.finite(draw.choice([[batch, length, heads * width], [batch, heads, length, width]]), draw.dtype())
    partial = {"num_heads": heads, "rotary_embedding_dim": 2 * pairs} if 2 * pairs < width else {}
    if draw.domain:
        positions = draw.choice([np.array([2], np.int64), draw.numpy.integers(0, rows, [batch, length])])
        settings = draw.perhaps(interleaved=1) | partial
        return [data, positions, *rotary_tables(draw, pairs, rows)], settings
    settings = {"num_heads": heads} | draw.perhaps(interleaved=1) | partial
    if draw.flag():
        return [data, *draw.finite([2, batch, length, pairs], data.dtype)], settings
    return [data, *rotary_tables(draw, pairs, rows), draw.numpy.integers(0, rows, [batch, length])], settings
