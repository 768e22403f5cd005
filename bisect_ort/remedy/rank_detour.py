"""Keeps every tensor of many axes on the CPU provider, for a provider to which one cannot even be copied.

Such a tensor is flattened there, the provider computes on the flat form, and the result gets its axes back on the CPU
provider. A node that cannot be lowered runs there too. `detour.py` has the rule by which a node stays there. A Reshape
with a computed shape and a node that reads float16 escape that rule, so neither may touch such a tensor.
"""

import contextlib
from functools import partial

import numpy as np
from onnx import TensorProto, helper

from bisect_ort.graph.walk import operator_of
from bisect_ort.remedy.detour import counts_as_held, dtype_if_known, stand_in, through_compress, varies, zero_on_the_cpu
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.many_axes import LOWERED_BY, linked_by_many_axes, rank_of
from bisect_ort.rewrites.registry import Results, Rewrite
from bisect_ort.rewrites.site import HALVES, Refusal, Site, require
from bisect_ort.rewrites.sizes import Size
from bisect_ort.runtime.providers import Provider

RANK_DETOUR = "many_axes_on_the_cpu"
_DESCRIPTION = "Keeps tensors of more than {} axes on the CPU provider, and gives the provider their flat forms."
_FIRST_WITH_BFLOAT16 = 13


def rank_detour_for(provider: Provider, most_axes: int) -> Rewrite:
    return Rewrite(
        RANK_DETOUR,
        _DESCRIPTION.format(most_axes),
        helps_with=(),
        is_last_resort=True,
        operators=(),
        build=_Border(most_axes, provider.chooses_nodes_twice).around,
        chains=("...",),
        links=partial(linked_by_many_axes, variant=most_axes),
        variant=str(most_axes),
    )


class _Border:
    """Takes tensors between their own form, on the CPU provider, and the views of `sizes.py`."""

    def __init__(self, most_axes: int, is_chosen_twice: bool) -> None:
        self._most_axes, self._zero = most_axes, partial(zero_on_the_cpu, is_chosen_twice=is_chosen_twice)

    def around(self, site: Site, *links: Site) -> Results:
        """Computes a chain, of which no node on the provider has a tensor of many axes."""
        has_many = any(self._has_many(site, each) for each in (*site.inputs, *site.node.output))
        require(has_many, f"it has no more than {self._most_axes} axes")
        given: dict[str, str] = {}
        for each in (*links, site):
            each.most_axes = self._most_axes
            each.inputs = [self._as_view(each, given.get(name, name)) for name in each.inputs]
            given |= zip(each.node.output, self._lowered(each) or self._on_the_cpu(each), strict=False)
            given.pop("", None)
        results = [given.get(name, "") for name in site.node.output]
        return [
            site.cast(self._held(site, each, each), site.dtype(each)) if each in site.views else each
            for each in results
        ]

    def _has_many(self, site: Site, value: str) -> bool:
        return rank_of(value, site.facts) > self._most_axes and site.facts.types[value].HasField("tensor_type")

    def _as_view(self, site: Site, value: str) -> str:
        """Flattens a tensor of many axes by a Compress, which the provider lacks."""
        if value in site.views or not self._has_many(site, value):
            return value
        shape = _measured(site, value)
        everything = site.op("Expand", np.array(True), sizes.as_tensor(site, [sizes.product(site, shape)]))
        return sizes.reshape(site, site.op("Compress", value, everything), shape)

    def _lowered(self, site: Site) -> list[str] | None:
        """Returns the results of a node that has read nothing but the flat forms, or None if it cannot do so."""
        before = len(site.made)
        with contextlib.suppress(Refusal):
            site.require_known_attributes()
            results = require(LOWERED_BY.get(operator_of(site.node)), "it has no flat form")(site)
            if not any(self._has_many(site, name) for node in site.made[before:] for name in node.input):
                return [results] if isinstance(results, str) else list(results)
        del site.made[before:]
        return None

    def _on_the_cpu(self, site: Site) -> list[str]:
        inputs = [name or stand_in(site, position) for position, name in enumerate(site.inputs)]
        dtypes = [dtype_if_known(site, name) for name in inputs]
        tensors = [name for name, dtype in zip(inputs, dtypes, strict=True) if dtype is not None]
        varying = require(next((name for name in tensors if varies(site, name)), None), "it reads only constants")
        halves = [dtype for dtype in dtypes if dtype is not None and dtype.name in HALVES]
        moved = {name for name in tensors if site.dtype(name) in halves or not counts_as_held(site, name)}
        moved.add(varying)  # the rule applies only below a value that comes from the CPU provider
        results = site.again(*(self._held(site, name, varying) if name in moved else name for name in inputs))
        for position, original in enumerate(site.node.output):
            dtype = dtype_if_known(site, original) or (None if original in site.facts.types else dtypes[0])
            if original and dtype is not None and dtype in halves:
                results[position] = site.op("Cast", results[position], to=helper.np_dtype_to_tensor_dtype(dtype))
        return results

    def _held(self, site: Site, value: str, varying: str) -> str:
        """Brings a value to the CPU provider, with all its axes, and in float32 if it has half precision."""
        source, shape = site.views.get(value, (value, []))
        source = site.cast(source, np.float32) if site.dtype(source).name in HALVES else source
        source = sizes.flat(site, source) if shape or site.rank(source) == self._most_axes else source
        shape = shape or sizes.sizes_of(site, value)
        carry = partial(through_compress, site, zero=self._zero(site, sizes.flat(site, varying)))
        if site.rank(source) == len(shape):
            return carry(source)
        if sum(isinstance(size, str) or size == 0 for size in shape) <= 1:
            return site.op("Reshape", carry(source), [size if isinstance(size, int) and size else -1 for size in shape])
        positions = ""
        for axis, size in enumerate(shape):  # each has one open size, and their sum has them all
            step = sizes.as_scalar(site, sizes.product(site, shape[axis + 1 :]))
            offsets = carry(site.op("Mul", sizes.count_to(site, size), step))
            offsets = site.op("Reshape", offsets, [-1 if each == axis else 1 for each in range(len(shape))])
            positions = site.op("Add", positions, offsets) if positions else offsets
        return site.op("Gather", carry(source), positions)


def _measured(site: Site, value: str) -> list[Size]:
    """Returns a value's sizes, from a copy in a type that providers lack. The Concat keeps the Cast from going."""
    rare = TensorProto.BFLOAT16 if site.opset >= _FIRST_WITH_BFLOAT16 else TensorProto.STRING
    shape = site.op("Shape", site.op("Concat", site.op("Cast", value, to=rare), axis=0))
    known = enumerate(site.shape(value))
    return [size if isinstance(size, int) else site.op("Gather", shape, [axis]) for axis, size in known]
