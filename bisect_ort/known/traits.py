"""The traits of a node that a known fault can depend on, read from the model without running it.

A trait has a name, such as "input 0 rank", and a value. The value is None if only a run could tell it.
"""

import math
import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
from onnx import AttributeProto, NodeProto, TypeProto, defs

from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.operators import SELECTING_BY_VALUE
from bisect_ort.graph.types import Dimension, describe_type, dtype_of, shape_of
from bisect_ort.graph.value_facts import LARGEST_COMPUTED, Facts
from bisect_ort.graph.walk import is_op, nodes_in, reads_of

Value = int | str | None
YES, NO, ABSENT = "yes", "no", "absent"
MOST_INPUTS = 12  # that have traits of their own
_OF_AN_OPERAND = re.compile(r"(input|output) (\d{1,3}) (.+)")
_OF_AN_ATTRIBUTE = re.compile(r"(attribute|largest of|smallest of) (\w+)")
_NEUTRAL_ITEMS = {"pads": 0, "output_padding": 0, "strides": 1, "dilations": 1}  # of a list that is left out


def _answer(is_so: bool) -> str:
    return YES if is_so else NO


class ModelView:
    """What can be told of the values of a flattened model."""

    def __init__(self, case: Case, *, is_as_fed: bool = False) -> None:
        """With `is_as_fed`, sizes and small integers are those of the case's inputs, and not only those of the file."""
        self.model, self._case, self._is_as_fed = case.model, case, is_as_fed and bool(case.runs)

    @cached_property
    def facts(self) -> Facts:
        return Facts(self._case)

    @cached_property
    def _sized(self) -> Facts:
        return Facts.as_fed(self._case) if self._is_as_fed else self.facts

    def type_of(self, name: str) -> TypeProto:
        """Returns a value's type. A declared rank stands in for one that cannot be proved, since this only predicts."""
        known = (facts.get(name) for facts in (self._sized.types, self.facts.types, self.facts.declared))
        typed = [each for each in known if each is not None]
        return next((each for each in typed if shape_of(each) is not None), typed[0] if typed else TypeProto())

    def has_static_shape(self, name: str) -> bool:
        """Whether a session knows the shape when it is made. ONNX Runtime believes a declared one."""
        shapes = (shape_of(types.get(name, TypeProto())) for types in (self.facts.types, self.facts.declared))
        return any(shape is not None and all(isinstance(size, int) for size in shape) for shape in shapes)

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def integers_in(self, name: str) -> Array | None:
        """Returns the elements of a short list of integers, if they are known."""
        shape = shape_of(self.type_of(name))
        is_short = shape is not None and math.prod(size for size in shape if isinstance(size, int)) <= LARGEST_COMPUTED
        return self._sized.constant(name) if is_short else None

    def surely_holds(self, name: str, element: int) -> bool:
        return self._sized.surely_holds(name, element)

    def is_empty(self, name: str) -> Value:
        """Says whether a value is empty. Of dynamic sizes, only the count of a selection is taken to reach zero."""
        shape = shape_of(self.type_of(name))
        if shape is not None and 0 in shape:
            return YES
        if name in self._of_selected_length:
            return None if self._is_as_fed else YES
        return None if self._is_as_fed and not _is_sized(shape) else NO

    def runs_on_a_provider(self, node: NodeProto) -> bool:
        """Whether a provider can get a node. ONNX Runtime folds constants, and keeps shape arithmetic on the CPU."""
        return is_op(node, "Shape", "Size") or not set(filter(None, node.output)) <= self._constants | self._sizes

    @cached_property
    def _constants(self) -> set[str]:
        """The values that are stored, or follow from such values alone."""
        names = set[str]()
        for node in nodes_in(self.model.graph):
            reads = reads_of(node)
            names.update(name for name in reads if self.facts.stored(name) is not None)
            is_of_a_static_shape = is_op(node, "Shape", "Size") and all(map(self.has_static_shape, reads))
            if is_op(node, "Constant") or is_of_a_static_shape or (reads and names.issuperset(reads)):
                names.update(node.output)
        return names

    @cached_property
    def _sizes(self) -> set[str]:
        """The scalars and vectors that are computed from shapes and constants."""
        names = set[str]()
        for node in nodes_in(self.model.graph):
            reads = set(reads_of(node)) - self._constants
            if is_op(node, "Shape", "Size") or (reads and reads <= names):
                shapes = {name: shape_of(self.facts.types.get(name, TypeProto())) for name in node.output}
                is_tensor_of_sizes = is_op(node, "Range", "ConstantOfShape", "Expand", "Tile")
                names.update(n for n, shape in shapes.items() if len(shape or ()) <= 1 and not is_tensor_of_sizes)
        return names

    @cached_property
    def _of_selected_length(self) -> set[str]:
        """The values that have a size which depends on how many elements NonZero or its like has selected."""
        names = set[str]()
        for node in nodes_in(self.model.graph):
            if is_op(node, *SELECTING_BY_VALUE) or not names.isdisjoint(node.input):
                shapes = {name: shape_of(self.facts.types.get(name, TypeProto())) for name in node.output}
                names.update(name for name, shape in shapes.items() if shape is None or None in shape)
        return names


def _is_sized(shape: list[Dimension] | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


def _type_of(view: ModelView, name: str) -> Value:
    described = describe_type(view.type_of(name)).partition("[")[0]
    return None if described == "unknown" else described.replace(" ", "_")


def _rank_of(view: ModelView, name: str) -> Value:
    shape = shape_of(view.type_of(name))
    return None if shape is None else len(shape)


def _of_its_sizes(measure: Callable[[list[int]], int]) -> Callable[[ModelView, str], Value]:
    def trait(view: ModelView, name: str) -> Value:
        shape = shape_of(view.type_of(name))
        return measure([size for size in shape or () if isinstance(size, int)]) if _is_sized(shape) else None

    return trait


def _size_at(axis: int) -> Callable[[ModelView, str], Value]:
    def trait(view: ModelView, name: str) -> Value:
        if (shape := shape_of(view.type_of(name))) is None:
            return None
        return ABSENT if not shape else size if isinstance(size := shape[axis], int) else None

    return trait


def _holds(usual: int, test: Callable[[Array], Array]) -> Callable[[ModelView, str], Value]:
    """Returns a trait of a list of integers. `usual` is an element that passes the test, as -1 does in a shape."""

    def trait(view: ModelView, name: str) -> Value:
        if dtype_of(view.type_of(name)) not in (np.int32, np.int64):
            return ABSENT
        if (known := view.integers_in(name)) is not None:
            return _answer(bool(test(known).any()))
        return YES if view.surely_holds(name, usual) else None

    return trait


# Each trait of an input or an output, with the aspect of a trigger that it speaks of.
_OPERAND_TRAITS: dict[str, tuple[str, Callable[[ModelView, str], Value]]] = {
    "given": ("optional", lambda view, name: YES),
    "type": ("type", _type_of),
    "rank": ("rank", _rank_of),
    "constant": ("constant", lambda view, name: _answer(view.is_constant(name))),
    "empty": ("size", ModelView.is_empty),
    "has a negative": ("values", _holds(-1, lambda values: values < 0)),
    "has a zero": ("values", _holds(0, lambda values: values == 0)),
    "elements": ("size", _of_its_sizes(math.prod)),
    "first size": ("size", _size_at(0)),
    "last size": ("size", _size_at(-1)),
}
_OF_A_RESULT = ("given", "type", "rank", "empty")
EXACT_SIZES = ("elements", "first size", "last size", "largest size")


class Traits:
    """The traits of one node. Each is worked out when it is first asked for."""

    def __init__(self, node: NodeProto, view: ModelView) -> None:
        self.node, self._view = node, view
        self._inputs = list(filter(None, node.input))
        self._known: dict[str, Value] = {}

    def __getitem__(self, trait: str) -> Value:
        if trait not in self._known:
            self._known[trait] = self._work_out(trait)
        return self._known[trait]

    def names(self) -> list[str]:
        """Lists the traits that say something of this node, the plainest first."""
        declared = self._schema.attributes if self._schema else {}
        attributes = sorted({*declared, *(each.name for each in self.node.attribute)})
        lists = [name for name in attributes if self._items_of(name)]
        inputs = range(min(max(len(self.node.input), len(self._schema.inputs) if self._schema else 0), MOST_INPUTS))
        outputs = range(min(max(len(self.node.output), 2), MOST_INPUTS))
        return [
            *(f"attribute {name}" for name in attributes),
            *(f"{end} of {name}" for name in lists for end in ("largest", "smallest")),
            *_NODE_TRAITS,
            *(f"input {position} {trait}" for trait in _OPERAND_TRAITS for position in inputs),
            *(f"output {position} {trait}" for trait in _OF_A_RESULT for position in outputs),
        ]

    def _work_out(self, trait: str) -> Value:
        if trait in _NODE_TRAITS:
            return _NODE_TRAITS[trait][1](self)
        if operand := _OF_AN_OPERAND.fullmatch(trait):
            names, position = getattr(self.node, operand[1]), int(operand[2])
            if position < len(names) and names[position]:
                return _OPERAND_TRAITS[operand[3]][1](self._view, names[position])
            return NO if operand[3] == "given" else ABSENT
        which, _, name = trait.rpartition(" ")
        if which == "attribute":
            return self._setting(name)
        return {"largest of": max, "smallest of": min}[which](self._items_of(name), default=ABSENT)

    @cached_property
    def _schema(self) -> defs.OpSchema | None:
        opset = self._view.facts.opsets.get("", 0)
        is_defined = is_op(self.node, self.node.op_type) and defs.has(self.node.op_type, opset)
        return defs.get_schema(self.node.op_type, opset) if is_defined else None

    def _attribute(self, name: str) -> AttributeProto:
        """Returns an attribute, or else its default, or else one without a type."""
        default = self._schema.attributes.get(name) if self._schema else None
        given = (each for each in self.node.attribute if each.name == name)
        return next(given, default.default_value if default else AttributeProto())

    def _setting(self, name: str) -> Value:
        """Returns an integer or a text as it is. Of any other attribute it only says whether the node changes it."""
        attribute = self._attribute(name)
        if attribute.type == AttributeProto.INT:
            return attribute.i
        if texts := [attribute.s] if attribute.type == AttributeProto.STRING else attribute.strings:
            return re.sub(r"[\s|]", "", b",".join(texts).decode(errors="replace")) or "empty"
        if attribute.ints and set(attribute.ints) == {_NEUTRAL_ITEMS.get(name)}:
            return "neutral"  # exporters spell these out, and a kernel may or may not mind that
        declared = self._schema.attributes.get(name) if self._schema else None
        return ABSENT if not attribute.type or (declared and attribute == declared.default_value) else "given"

    def _items_of(self, name: str) -> list[int]:
        return list(self._attribute(name).ints) or ([_NEUTRAL_ITEMS[name]] if name in _NEUTRAL_ITEMS else [])

    def _over_operands(self, trait: Callable[[ModelView, str], Value]) -> list[Value]:
        return [trait(self._view, name) for name in (*self._inputs, *filter(None, self.node.output))]

    def _revision(self) -> Value:
        return self._schema.since_version if self._schema else ABSENT

    def _highest_rank(self) -> Value:
        return max((rank for rank in self._over_operands(_rank_of) if isinstance(rank, int)), default=None)

    def _largest_size(self) -> Value:
        shapes = [shape_of(self._view.type_of(name)) for name in self._inputs]
        sizes = [size for shape in shapes for size in shape or () if isinstance(size, int)]
        return max(sizes, default=1) if all(map(_is_sized, shapes)) else None

    def _has_empty_operand(self) -> Value:
        answers = self._over_operands(ModelView.is_empty)
        return YES if YES in answers else None if None in answers[: len(self._inputs)] else NO

    def _has_static_shapes(self) -> Value:
        return _answer(all(map(self._view.has_static_shape, self._inputs)))

    def _axis_from_the_end(self) -> Value:
        axis, rank = self._setting("axis"), self["input 0 rank"]
        if not isinstance(axis, int):
            return ABSENT
        return -axis if axis < 0 else rank - axis if isinstance(rank, int) else None

    def _first_two_shapes(self) -> Value:
        """Compares the shapes of the first two inputs, which broadcasting and indices may let differ."""
        shapes = [shape_of(self._view.type_of(name)) for name in self._inputs[:2]]
        if len(shapes) < 2:
            return ABSENT
        if shapes[0] is None or shapes[1] is None:
            return None
        if len(shapes[0]) != len(shapes[1]):
            return "of_other_ranks"
        axis = self._setting("axis")  # along which indices may be as long as they like
        pairs = [
            pair
            for number, pair in enumerate(zip(shapes[0], shapes[1], strict=True))
            if not isinstance(axis, int) or axis not in (number, number - len(shapes[0]))
        ]
        if any(isinstance(ours, int) and isinstance(theirs, int) and ours != theirs for ours, theirs in pairs):
            return "different"
        return "equal" if all(ours is not None and ours == theirs for ours, theirs in pairs) else None

    def _has_uneven_pads(self) -> Value:
        pads = list(self._attribute("pads").ints)
        return _answer(pads[: len(pads) // 2] != pads[len(pads) // 2 :])


_NODE_TRAITS: dict[str, tuple[str, Callable[[Traits], Value]]] = {
    "highest rank": ("rank", Traits._highest_rank),
    "any operand empty": ("size", Traits._has_empty_operand),
    "static shapes": ("dynamic_shape", Traits._has_static_shapes),
    "opset revision": ("opset", Traits._revision),
    "inputs": ("optional", lambda traits: len(list(filter(None, traits.node.input)))),
    "listed inputs": ("optional", lambda traits: len(traits.node.input)),  # with those that are left out as ""
    "first two shapes": ("broadcast", Traits._first_two_shapes),
    "axis from the end": ("attribute:axis", Traits._axis_from_the_end),
    "uneven pads": ("attribute:pads", Traits._has_uneven_pads),
    "largest size": ("size", Traits._largest_size),
}


def aspect_of(trait: str) -> str | None:
    """Returns the aspect of a trigger that a trait speaks of, or None if there is no such trait."""
    if operand := _OF_AN_OPERAND.fullmatch(trait):
        return _OPERAND_TRAITS[operand[3]][0] if operand[3] in _OPERAND_TRAITS else None
    if attribute := _OF_AN_ATTRIBUTE.fullmatch(trait):
        return f"attribute:{attribute[2]}"
    return _NODE_TRAITS[trait][0] if trait in _NODE_TRAITS else None
