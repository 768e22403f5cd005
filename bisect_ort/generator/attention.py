"""Makers of attention and rotary embeddings."""

from collections.abc import Sequence

import numpy as np

from bisect_ort.generator.draw import Draw, Made, Stored, makes
from bisect_ort.graph.case import Array


@makes("Attention")
def standard_attention(draw: Draw) -> Made:
    draw.opset = draw.choice([23, 24])
    batch, length, earlier = draw.randint(1, 2), draw.randint(1, 3), draw.choice([None, None, 2])
    heads, keys = (4, *[draw.choice([1, 2, 4])] * 2), length + (earlier or 0)
    parts, settings = [draw.finite([batch, count, length, 4]) for count in heads], draw.perhaps(scale=0.3, is_causal=1)
    if draw.flag():
        parts = [part.transpose(0, 2, 1, 3).reshape(batch, length, -1) for part in parts]
        settings |= {"q_num_heads": heads[0], "kv_num_heads": heads[1]}
    flags = draw.values([length, keys], "bool") | (np.arange(keys) == 0)
    mask = draw.choice([None, draw.finite([batch, 1, length, keys]), flags])
    past = list(draw.finite([2, batch, heads[1], earlier, 4])) if earlier else []
    return [*parts, mask, *past], settings | ({"outputs": ["y", "keys", "values"]} if earlier else {})


@makes("com.microsoft.Attention", "com.microsoft.MultiHeadAttention")
def runtime_attention(draw: Draw) -> Made:
    batch, length, earlier = draw.randint(1, 3), draw.randint(1, 4), draw.choice([None, None, 2])
    keys = length + (earlier or 0)
    flags = np.maximum(draw.numpy.integers(0, 2, [batch, keys]), np.arange(keys) == 0).astype(np.int32)
    mask = draw.choice([None, flags, flags.sum(axis=1, dtype=np.int32)])
    bias = draw.choice([None, draw.finite([batch, 2, length, keys])])
    settings = {"num_heads": 2} | draw.perhaps(scale=0.3, unidirectional=1)
    past = draw.finite([2, batch, 2, earlier or 0, 3])
    if draw.op_type == "Attention":
        weights = [Stored(draw.finite(shape)) for shape in ([4, 18], [18])]
        cache = [past, None] if earlier else [None, bias]
        settings |= {"outputs": ["y", "present"]} if earlier else {}
        return [draw.finite([batch, length, 4]), *weights, mask, *cache], settings
    parts = [draw.finite([batch, length, 6]) for _ in range(3)]
    settings |= {"outputs": ["y", "keys", "values"]} if earlier else {}
    return [*parts, draw.choice([None, draw.finite([18])]), mask, bias, *(past if earlier else ())], settings


def rotary_tables(draw: Draw, pairs: int) -> list[Stored]:
    angles = draw.finite([12, pairs], low=-3, high=3)
    return [Stored(np.cos(angles)), Stored(np.sin(angles))]


@makes("com.microsoft.GroupQueryAttention")
def grouped_attention(draw: Draw) -> Made:
    draw.since(13)
    earlier, length = draw.choice([0, 0, 3]), draw.choice([1, 1, 3])
    batch, total = draw.randint(1, 2) if length == 1 or not earlier else 1, earlier + length
    parts = [draw.finite([batch, length, 16 * heads]) for heads in (4, 2, 2)]
    given: Sequence[Array | None] = draw.choice((parts, (np.concatenate(parts, axis=2), None, None)))
    room = draw.choice([earlier, total + 2])
    inputs = [*given, *draw.finite([2, batch, 2, room, 16]), np.full(batch, total - 1, np.int32), np.int32(total)]
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": ["y", "keys", "values"]}
    settings |= draw.perhaps(scale=0.3, softcap=2.0, local_window_size=2, do_rotary=1, rotary_interleaved=1)
    return inputs + rotary_tables(draw, 8) * ("do_rotary" in settings), settings


@makes("RotaryEmbedding")
def standard_rotary(draw: Draw) -> Made:
    draw.since(23)
    batch, length, pairs = draw.randint(1, 2), draw.randint(1, 3), draw.choice([2, 4])
    data = draw.finite(draw.choice([[batch, length, 16], [batch, 2, length, 8]]))
    settings = {"num_heads": 2} | draw.perhaps(interleaved=1) | ({"rotary_embedding_dim": 4} if pairs == 2 else {})
    if draw.flag():
        return [data, *draw.finite([2, batch, length, pairs])], settings
    return [data, *rotary_tables(draw, pairs), draw.numpy.integers(0, 12, [batch, length])], settings


@makes("com.microsoft.RotaryEmbedding")
def runtime_rotary(draw: Draw) -> Made:
    batch, length, pairs = draw.randint(1, 2), draw.randint(1, 3), draw.choice([2, 4])
    data = draw.finite(draw.choice([[batch, length, 16], [batch, 2, length, 8]]))
    positions = draw.choice([np.array([2], np.int64), draw.numpy.integers(0, 12, [batch, length])])
    settings = draw.perhaps(interleaved=1) | ({"num_heads": 2, "rotary_embedding_dim": 4} if pairs == 2 else {})
    return [data, positions, *rotary_tables(draw, pairs)], settings
