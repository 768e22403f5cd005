"""Decompose: ONNX Runtime's fused attention operators, in their forms without a cache."""

import math

import numpy as np

from bisect_ort.remedy.rewrites import sizes
from bisect_ort.remedy.rewrites.registry import Results, rewrite
from bisect_ort.remedy.rewrites.site import Site, require


@rewrite("com.microsoft.Attention", "com.microsoft.MultiHeadAttention")
def attention_as_products(site: Site) -> Results:
    """Computes fused attention with MatMul and Softmax."""
    require(site.gives_only_first_output() and not any(site.inputs[6:]))
    require(not site.attribute("unidirectional") and not site.attribute("do_rotary"))
    site.widen_halves()
    site.disregard("mask_filter_value")  # unless there is a mask
    if site.op_type == "Attention":
        require(not site.input(4))
        packed = site.op("MatMul", *site.inputs[:2])
        packed = site.op("Add", packed, site.input(2)) if site.input(2) else packed
        widths = site.attribute("qkv_hidden_sizes") or [site.size(site.input(1), 1) // 3] * 3
        return _attend(site, _parts(site, packed, widths), widths, site.input(3))
    parts = site.inputs[:3]
    require(len(parts) == 3 and all(site.rank(each) == 3 for each in parts))
    widths = [site.size(each, 2) for each in parts]
    if site.input(3):
        parts = [site.op("Add", *pair) for pair in zip(parts, _parts(site, site.input(3), widths), strict=True)]
    return _attend(site, parts, widths, site.input(4))


def _parts(site: Site, packed: str, widths: list[int]) -> list[str]:
    return [sizes.cut(site, packed, -1, sum(widths[:part]), sum(widths[: part + 1])) for part in range(3)]


def _attend(site: Site, parts: list[str], widths: list[int], mask: str) -> str:
    heads = site.attribute("num_heads")
    query, key, value = (
        sizes.reshape(site, part, [*sizes.sizes_of(site, part)[:2], heads, width // heads])
        for part, width in zip(parts, widths, strict=True)
    )
    scores = site.op("MatMul", sizes.transpose(site, query, [0, 2, 1, 3]), sizes.transpose(site, key, [0, 2, 3, 1]))
    scores = site.op("Mul", scores, site.attribute("scale") or 1 / math.sqrt(widths[0] // heads))
    if site.input(5):
        scores = site.op("Add", scores, site.input(5))
    if mask:
        penalty = np.array(site.attribute("mask_filter_value"), site.dtype(scores))
        is_hidden = _hidden_keys(site, mask, sizes.sizes_of(site, key))
        scores = site.op("Add", scores, site.op("Where", is_hidden, penalty, np.zeros_like(penalty)))
    mixed = site.op("MatMul", site.op("Softmax", scores, axis=3), sizes.transpose(site, value, [0, 2, 1, 3]))
    return sizes.reshape(
        site, sizes.transpose(site, mixed, [0, 2, 1, 3]), [*sizes.sizes_of(site, query)[:2], widths[2]]
    )


def _hidden_keys(site: Site, mask: str, key_sizes: list[sizes.Size]) -> str:
    """A mask has a flag for each key or for each pair, or is the number of keys of each sequence."""
    if site.rank(mask) > 1:
        require(site.rank(mask) < 4)
        return sizes.unsqueeze(site, site.op("Less", mask, 1), [1, 2] if site.rank(mask) == 2 else [1])
    batch = site.shape(site.input(0))[0]
    require(batch is not None and site.shape(mask) == [batch])  # a longer one also holds where each sequence starts
    lengths = sizes.along(site, site.cast(mask, np.int64), 0, 4)
    return site.op("Not", site.op("Less", sizes.count_to(site, key_sizes[1]), lengths))
