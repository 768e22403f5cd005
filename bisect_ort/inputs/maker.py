"""Generates the missing inputs of one run from a recipe, which gives their sizes and the kind of their values."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from onnx import ModelProto

from bisect_ort.graph.case import Array, Feed, Feeds, Value
from bisect_ort.graph.walk import nodes_in, required_inputs
from bisect_ort.inputs.axes import Axis, Role, dynamic_axes, evaluate
from bisect_ort.inputs.generate import PASS_VALUES_ON, Steering, generate_inputs

Shape = tuple[int, ...]
MOST_ELEMENTS = 32 * 1024**2  # in one generated input


@dataclass(frozen=True)
class Recipe:
    """How to make the missing inputs."""

    shapes: Mapping[str, Shape]
    values: Literal["random", "ones", "low"] = "random"  # "low": integers are zero, and floats from 0 to 1
    fixed: Mapping[str, Value] = field(default_factory=dict, compare=False)  # taken as they are

    def size(self, axis: Axis) -> int:
        return self.shapes[axis.input][axis.position]

    @property
    def is_affordable(self) -> bool:
        return all(math.prod(shape) <= MOST_ELEMENTS for shape in self.shapes.values())


@dataclass(frozen=True)
class Maker:
    """Makes the inputs of one run, from those that the user gave and a first guess at the others."""

    model: ModelProto
    steering: Steering
    given: Mapping[str, Value]
    first_guess: Feeds

    @cached_property
    def generated(self) -> list[str]:
        """The names of the inputs that the user did not give."""
        return [value.name for value in required_inputs(self.model) if value.name not in self.given]

    @cached_property
    def axes(self) -> list[Axis]:
        return [axis for axis in dynamic_axes(self.model) if self.first_guess[axis.input].shape is not None]

    @cached_property
    def free_axes(self) -> list[Axis]:
        """The dynamic axes whose size the user has not set, directly or through another input."""
        is_set = {*self.given, *self.steering.shapes}
        names = {*self.steering.dimensions, *self.steering.overrides}
        names |= {axis.name for axis in self.axes if axis.input in is_set and axis.name}
        return [axis for axis in self.axes if axis.input not in is_set and axis.name not in names]

    def with_role(self, *roles: Role) -> list[Axis]:
        return [axis for axis in self.free_axes if axis.role in roles]

    def size_of(self, recipe: Recipe, role: Role, default: int) -> int:
        return next((recipe.size(axis) for axis in self.axes if axis.role == role), default)

    @cached_property
    def first_recipe(self) -> Recipe:
        return Recipe({name: feed.shape for name, feed in self.first_guess.items() if feed.shape is not None})

    def informed_recipe(self) -> Recipe:
        """Returns the first guess, corrected by the given inputs and by the sizes that weights require."""
        sizes = dict.fromkeys(self.with_role("past"), 0)
        for role in ("batch", "past", "tokens"):  # torch's exporter gives each input's axis a name of its own
            given = [axis for axis in self.axes if axis.role == role and axis not in self.free_axes]
            if given:
                sizes |= dict.fromkeys(self.with_role(role), self.first_recipe.size(given[0]))
        needed = {axis.name: axis.needed for axis in self.free_axes if axis.name and axis.needed}
        sizes |= {axis: needed[axis.name] for axis in self.free_axes if axis.name in needed}
        sizes |= {axis: axis.needed for axis in self.free_axes if axis.needed}
        return self.resized(self.first_recipe, sizes)

    def resized(self, recipe: Recipe, sizes: Mapping[Axis, int]) -> Recipe:
        """Returns the recipe with these sizes, and with the axes updated whose size follows from others."""
        recipe = _with_sizes(recipe, sizes)
        named = {axis.name: recipe.size(axis) for axis in self.axes if axis.name}
        derived = {}
        for axis in (axis for axis in self.free_axes if axis not in sizes):
            if axis.role == "total":  # whatever it is called: some exporters write `past + 1` for any number of tokens
                derived[axis] = self.size_of(recipe, "past", 0) + self.size_of(recipe, "tokens", 1)
            elif (size := evaluate(axis.name or "", named)) is not None:
                derived[axis] = size
        return _with_sizes(recipe, derived)

    def make(self, recipe: Recipe) -> Feeds:
        """Returns all inputs of the run: the given ones, and those that `recipe` describes."""
        wanted = [value for value in required_inputs(self.model) if value.name in self.generated]
        steering = replace(self.steering, shapes={**self.steering.shapes, **recipe.shapes})
        values = generate_inputs(self.model, wanted, steering, self.given)
        past = self.size_of(recipe, "past", 0)
        for name, value in values.items():
            if isinstance(value, np.ndarray) and value.dtype != object:
                values[name] = self._adapted(name, value, recipe, past)
        merged = {**self.given, **values, **recipe.fixed}
        return {name: Feed.of(merged[name]) for name in self.first_guess}

    def _adapted(self, name: str, array: Array, recipe: Recipe, past: int) -> Array:
        """Adapts a generated array to the recipe's kind of values and to a cache of `past` tokens.

        Divisors lose zeros.
        """
        lowered, is_integer = name.lower(), array.dtype.kind in "iu"
        if array.dtype == bool and "cache" in lowered:
            return np.full_like(array, past > 0)
        if is_integer and "position" in lowered:
            return np.asarray(array + past, array.dtype)
        if recipe.values == "ones":
            return np.ones_like(array)
        if recipe.values == "low" and "mask" not in lowered:
            array = (
                np.zeros_like(array)
                if is_integer
                else np.asarray(np.abs(array.astype(np.float64)) % 1).astype(array.dtype)
            )
        return np.where(array == 0, np.ones_like(array), array) if name in self._divisors else array

    @cached_property
    def _divisors(self) -> set[str]:
        names: set[str] = set()
        for node in reversed(list(nodes_in(self.model.graph))):
            if node.op_type in ("Div", "Mod"):
                names.update(node.input[1:])
            elif node.op_type in PASS_VALUES_ON and not names.isdisjoint(node.output):
                names.update(node.input[:1])
        return names

    def groups(self, inputs: Collection[str]) -> list[list[Axis]]:
        """Returns groups of these inputs' free axes that may have to change together: by name, by role, then alone."""
        own = [axis for axis in self.free_axes if axis.input in inputs and not axis.needed]
        own.sort(key=lambda axis: axis.role == "batch")
        by_name = [[other for other in self.free_axes if other.name == axis.name] for axis in own if axis.name]
        by_role = [[other for other in self.with_role(axis.role) if not other.needed] for axis in own]
        return _distinct([*by_name, *by_role, *([axis] for axis in own if not axis.name)])


def _distinct(groups: Iterable[list[Axis]]) -> list[list[Axis]]:
    return [list(group) for group in dict.fromkeys(map(tuple, groups))]


def _with_sizes(recipe: Recipe, sizes: Mapping[Axis, int]) -> Recipe:
    shapes = {name: list(shape) for name, shape in recipe.shapes.items()}
    for axis, size in sizes.items():
        shapes[axis.input][axis.position] = size
    return replace(recipe, shapes={name: tuple(shape) for name, shape in shapes.items()})
