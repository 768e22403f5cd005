"""Decompose: RNN, GRU and LSTM, as a Loop whose body is one step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from bisect_ort.graph.operator_groups import RECURRENT
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require
from bisect_ort.rewrites.sizes import reshape, sizes_of

Activation = Callable[[str], str]
_USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# What each activation takes, with its default. Runtimes differ where that is None.
_PARAMETERS: dict[str, dict[str, float | None]] = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    **{name: {"alpha": None, "beta": None} for name in ("Affine", "ScaledTanh")},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "Elu": {"alpha": 1.0},
    "ThresholdedRelu": {"alpha": None},
}
_BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 3, 4, 5, 7  # the positions of those inputs
_ATTRIBUTES = ("activations", "clip", "direction", "input_forget", "layout", "linear_before_reset")


def _with_time_first(site: Site) -> list[str]:
    """Returns every input, "" for those left out, as they are with `layout` 0."""
    swapped = (0, _FIRST_STATE, _FIRST_STATE + 1) if site.attribute("layout") else ()
    return [
        sizes.transpose(site, name, [1, 0, 2]) if (name := site.input(position)) and position in swapped else name
        for position in range(_PEEPHOLES + 1)
    ]


def _in_own_layout(site: Site, results: Sequence[str]) -> Results:
    if not site.attribute("layout"):
        return results
    orders = [2, 0, 1, 3], [1, 0, 2], [1, 0, 2]
    return [each and sizes.transpose(site, each, order) for each, order in zip(results, orders, strict=False)]


@rewrite(*RECURRENT, helps_with="attribute:layout")
def time_first(site: Site) -> Results:
    """Gives a recurrent node the time as its first axis, in place of the batch."""
    require(site.attribute("layout"), "it has that layout already")
    return _in_own_layout(site, site.again(*_with_time_first(site), layout=None))


def _activated(site: Site, name: str, parameters: Mapping[str, Any], value: str) -> str:
    if name == "Affine":
        return site.op("Add", site.op("Mul", value, parameters["alpha"]), parameters["beta"])
    if name == "ScaledTanh":
        return site.op("Mul", site.op("Tanh", site.op("Mul", value, parameters["beta"])), parameters["alpha"])
    return site.op(name, value, **parameters)


def _activations_of(site: Site, directions: int) -> Iterator[Activation]:
    """Yields the activations of each direction in turn. Each takes the next alpha and beta if it has any."""
    usual, spelled = _USUAL_ACTIVATIONS[site.op_type] * directions, {name.lower(): name for name in _PARAMETERS}
    given = (
        [each.decode(errors="replace") for each in site.attribute("activations")] if site.has("activations") else usual
    )
    require(len(given) >= len(usual), "it has too few activations")
    left = {kind: iter(site.attribute(f"activation_{kind}", [])) for kind in ("alpha", "beta")}
    for each in given[: len(usual)]:
        name = require(spelled.get(each.lower()), "one of its activations is unknown")
        parameters = {kind: next(left[kind], default) for kind, default in _PARAMETERS[name].items()}
        require(None not in parameters.values(), f"runtimes disagree on the defaults of {name}")
        yield partial(_activated, site, name, parameters)


class _Cell:
    """One direction of a recurrent node. What does not depend on the state is computed for all steps at once."""

    def __init__(self, site: Site, inputs: Sequence[str], number: int, activations: Sequence[Activation]) -> None:
        self._site, self._activations = site, activations
        self._hidden = site.attribute("hidden_size") or site.size(inputs[2], 2)
        weights, recurrence, bias, peepholes = (
            inputs[position] and site.op("Gather", inputs[position], site.value(number))
            for position in (1, 2, _BIAS, _PEEPHOLES)
        )
        self._recurrence, self._recurrent_bias = sizes.transpose(site, recurrence, [1, 0]), ""
        self._peepholes = self._parts(peepholes, 3, axis=0) if peepholes else [""] * 3
        self._projected = site.op("MatMul", inputs[0], sizes.transpose(site, weights, [1, 0]))
        if bias:
            width = _GATES[site.op_type] * self._hidden
            bias, self._recurrent_bias = (sizes.cut(site, bias, 0, start, start + width) for start in (0, width))
            self._projected = site.op("Add", self._projected, bias)

    def step(self, time: str, states: Sequence[str]) -> list[str]:
        """Returns the states after a step, the hidden one first."""
        given = self._site.op("Gather", self._projected, time)
        if self._site.op_type == "GRU":
            return [self._gru_step(given, states[0])]
        total = self._site.op("Add", given, self._recurrent(states[0]))
        return self._lstm_step(total, states[1]) if self._site.op_type == "LSTM" else [self._gate(0, total)]

    def _gru_step(self, given: str, hidden: str) -> str:
        op, ours, theirs = self._site.op, self._parts(given, 3), self._parts(self._recurrent(hidden), 3)
        update, reset = (self._gate(0, op("Add", ours[gate], theirs[gate])) for gate in range(2))
        if self._site.attribute("linear_before_reset"):
            remembered = op("Mul", reset, theirs[2])
        else:
            remembered = self._parts(self._recurrent(op("Mul", reset, hidden)), 3)[2]
        candidate = self._gate(1, op("Add", ours[2], remembered))
        return op("Add", op("Mul", op("Sub", 1, update), candidate), op("Mul", update, hidden))

    def _lstm_step(self, total: str, cell: str) -> list[str]:
        op, (*gates, candidate) = self._site.op, self._parts(total, 4)

        def peeping(gate: int, seen: str) -> str:
            peephole = self._peepholes[gate]
            return self._gate(0, op("Add", gates[gate], op("Mul", peephole, seen)) if peephole else gates[gate])

        admitted = peeping(0, cell)
        kept = op("Sub", 1, admitted) if self._site.attribute("input_forget") else peeping(2, cell)
        cell = op("Add", op("Mul", kept, cell), op("Mul", admitted, self._gate(1, candidate)))
        return [op("Mul", peeping(1, cell), self._activations[2](cell)), cell]

    def _recurrent(self, hidden: str) -> str:
        result = self._site.op("MatMul", hidden, self._recurrence)
        return self._site.op("Add", result, self._recurrent_bias) if self._recurrent_bias else result

    def _gate(self, activation: int, value: str) -> str:
        if (bound := self._site.attribute("clip")) is not None:
            value = self._site.op("Clip", value, min=-bound, max=bound)
        return self._activations[activation](value)

    def _parts(self, value: str, count: int, axis: int = 1) -> list[str]:
        return self._site.ops("Split", value, outputs=count, axis=axis, split=[self._hidden] * count)


def _loop(site: Site, count: str, states: Sequence[str], step: Callable[[str, list[str]], list[str]]) -> list[str]:
    """Makes a Loop over matrices of one type. `step` gives the next states, and then a value to stack."""
    element = helper.np_dtype_to_tensor_dtype(site.dtype(states[0]))
    matrix, stack = (helper.make_tensor_type_proto(element, [None] * rank) for rank in (2, 3))
    scalars = [helper.make_tensor_type_proto(each, []) for each in (TensorProto.INT64, TensorProto.BOOL)]
    types = {site.facts.new_name(f"{states[0]}/step"): each for each in (*scalars, *[matrix] * len(states))}
    site.facts.types |= types
    (number, condition, *before), first = types, len(site.made)
    after = [site.op("Identity", each) for each in (condition, *step(number, before))]
    taken, given = (
        [ValueInfoProto(name=name, type=site.facts.types[name]) for name in each] for each in (types, after)
    )
    body = helper.make_graph(site.made[first:], "step", taken, given)
    del site.made[first:]
    results = site.ops("Loop", count, np.array(True), *states, outputs=len(states) + 1, body=body)
    site.facts.types |= dict.fromkeys(results, matrix) | {results[-1]: stack}
    return results


def _through_time(site: Site, inputs: Sequence[str], cell: _Cell, number: int, *, is_reversed: bool) -> list[str]:
    """Returns one direction's hidden state at every step, and its last states.

    Past the end of a sequence, the states stay and the result is zero. One with no steps ends in zeros.
    """
    (steps, batch, _), hidden = sizes_of(site, inputs[0]), sizes_of(site, inputs[2])[2]
    count = sizes.as_scalar(site, steps)
    last = site.op("Sub", count, 1)
    lengths = inputs[_LENGTHS] and sizes.unsqueeze(site, site.cast(inputs[_LENGTHS], np.int64), [1])
    initial = inputs[_FIRST_STATE : _FIRST_STATE + 1 + (site.op_type == "LSTM")]
    zeros = sizes.expand(site, site.value(0, like=inputs[0]), [batch, hidden])

    def step(iteration: str, before: list[str]) -> list[str]:
        time = site.op("Sub", last, iteration) if is_reversed else iteration
        after = cell.step(time, before)
        if not lengths:
            return [*after, after[0]]
        is_within = site.op("Less", time, lengths)
        kept = [site.op("Where", is_within, new, old) for new, old in zip(after, before, strict=True)]
        # Not `zeros`: a value that is both an input of a Loop and read by its body may be left on the wrong device.
        return [*kept, site.op("Where", is_within, after[0], 0)]

    *states, stacked = _loop(
        site, count, [site.op("Gather", each, site.value(number)) if each else zeros for each in initial], step
    )
    stacked = reshape(site, stacked, [steps, 1, batch, hidden])
    if is_reversed:
        stacked = site.op("Gather", stacked, site.op("Sub", last, sizes.count_to(site, steps)))
    if any(initial) and (lengths or not (isinstance(steps, int) and steps)):
        states = [site.op("Where", site.op("Greater", lengths or count, 0), each, zeros) for each in states]
    return [stacked, *(sizes.unsqueeze(site, each, [0]) for each in states)]


@rewrite(*RECURRENT, helps_with=" ".join(["optional", *(f"attribute:{name}" for name in _ATTRIBUTES)]))
def recurrence_as_loop(site: Site) -> Results:
    """Runs each direction of a recurrent node as a Loop, whose body is one step."""
    site.widen_halves()
    kinds = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    directions = require(kinds.get(site.attribute("direction")), "its direction is unknown")
    inputs, activations = _with_time_first(site), list(_activations_of(site, len(directions)))
    count, results = len(activations) // len(directions), []
    for number, is_reversed in enumerate(directions):
        cell = _Cell(site, inputs, number, activations[number * count :][:count])
        results.append(_through_time(site, inputs, cell, number, is_reversed=is_reversed))
    joined = [
        site.op("Concat", *parts, axis=0 if position else 1) if parts[1:] else parts[0]
        for position, parts in enumerate(zip(*results, strict=True))
    ]
    return _in_own_layout(site, joined)
