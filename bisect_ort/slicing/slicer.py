"""Turns a set of nodes of the main graph into a case that can be run."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from onnx import TypeProto, helper

from bisect_ort.errors import BadInputError
from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.data import DataTensor
from bisect_ort.graph.edits import add_initializer
from bisect_ort.graph.hoist import unfolded
from bisect_ort.graph.index import Index
from bisect_ort.graph.slices import cut, slice_model
from bisect_ort.graph.types import fits, shape_of, type_of_feeds
from bisect_ort.graph.walk import Scope
from bisect_ort.graph.weights import bits_per_element
from bisect_ort.inputs.generate import stand_in
from bisect_ort.slicing.problem import Problem, Record
from bisect_ort.slicing.recorder import Recorded, Recorder

LARGEST_FOLDED = 16 * 1024**2


def _is_packed(element_type: int) -> bool:
    """Whether a type has under 8 bits. Python can feed and fetch those only as raw memory, which repros avoid."""
    return bits_per_element(element_type) < 8


@dataclass(frozen=True)
class Slicer:
    """One way of cutting the main graph of a case."""

    recorder: Recorder
    may_invent: bool  # make up values that cannot be recorded, as suits a failure at creation
    frozen: bool = False  # cuts get static shapes, and what ORT would have folded becomes a constant
    expose: bool = True  # a value that loses a reader becomes an output even if a kept node reads it too
    returns_packed: bool = True  # if False, a slice is refused if it gets a new output of a type under 8 bits
    feeds_nothing: bool = False  # every cut becomes a constant, which some failures need
    unexposed: frozenset[str] = frozenset()  # these never become outputs, since that has made a bug of its own

    @property
    def index(self) -> Index:
        return self.recorder.index

    def feeds_for(self, names: Sequence[str]) -> tuple[Recorded, dict[str, TypeProto]] | None:
        """Returns the values and the types of these inputs of a slice, or None if they cannot be had."""
        values = self.recorder.values(names) or (self._invent(names) if self.may_invent else None)
        if names and values is None:
            return None
        types = {name: self._type_at_cut(name, feeds) for name, feeds in (values or {}).items()}
        known = {name: value_type for name, value_type in types.items() if value_type is not None}
        return (values or {}, known) if len(known) == len(types) else None

    def _invent(self, names: Sequence[str]) -> Recorded | None:
        types, runs = self.recorder.types, len(self.recorder.case.runs)
        try:
            return {name: [Feed.of(stand_in(name, types[name]))] * runs if runs else [] for name in names}
        except (KeyError, BadInputError):
            return None

    def _type_at_cut(self, name: str, feeds: Sequence[Feed]) -> TypeProto | None:
        declared = self.recorder.types.get(name)
        if declared is not None and not declared.HasField("tensor_type"):
            return declared
        if self.frozen or declared is None or shape_of(declared) is None or not all(fits(declared, f) for f in feeds):
            return type_of_feeds(feeds, static=self.frozen) or declared
        return declared

    @cached_property
    def foldable(self) -> set[str]:
        """The names of the values that follow from constants alone."""
        names = set(self.index.constants)
        for position in self.index.operators:
            if names.issuperset(self.index.reads[position]):
                names.update(self.index.writes[position])
        return names

    def _is_constant(self, name: str, feeds: Sequence[Feed]) -> bool:
        """Whether a value at a cut becomes an initializer, and not an input."""
        first = feeds[0]
        if first.dtype is None or first.shape is None or any(feed.checksum != first.checksum for feed in feeds):
            return False
        if first.nbytes > LARGEST_FOLDED:
            return False
        if self.feeds_nothing or _is_packed(helper.np_dtype_to_tensor_dtype(first.dtype)):
            return True
        return self.frozen and (DataTensor(name, first.dtype, first.shape).looks_like_shape or name in self.foldable)

    def record_for(self, slices: Iterable[Collection[int]], before: int) -> None:
        """Records in one go the inputs of all these slices that nodes before the position `before` compute."""
        names = dict.fromkeys(name for kept in slices for name in cut(self.index, kept).inputs)
        self.recorder.values([name for name in names if self.index.producer[name] < before])

    def build_if_ready(self, slices: Iterable[Collection[int]]) -> Iterator[Case]:
        """Yields the slices up to the first that needs a value which is not yet recorded. It records nothing."""
        for kept in slices:
            if (case := replace(self, recorder=self.recorder.as_it_is(), may_invent=False).build(kept)) is None:
                return
            yield case

    def build(self, kept: Collection[int], outputs: Sequence[str] | None = None) -> Case | None:
        """Returns the slice with the nodes `kept`, fed with recorded values, or None if it cannot be built."""
        piece, base = cut(self.index, kept, outputs, expose=self.expose), self.recorder.case
        if (harmless := [name for name in piece.outputs if name not in self.unexposed]) != piece.outputs:
            piece = cut(self.index, kept, harmless)
        if not kept or (self.unexposed and not harmless) or (fed := self.feeds_for(piece.inputs)) is None:
            return None
        values, cut_types = fed
        types = {name: self.recorder.types[name] for name in piece.outputs if name in self.recorder.types}
        packed = {name for name, value_type in types.items() if _is_packed(value_type.tensor_type.elem_type)}
        if not self.returns_packed and len(self.index.select("output", packed)) < len(packed):
            return None
        model = slice_model(base.model, self.index, piece, types | cut_types)
        for name in [name for name, feeds in values.items() if feeds and self._is_constant(name, feeds)]:
            add_initializer(model, name, np.asarray(values.pop(name)[0].load()))
        return base.with_model(model, values)


SlicerAt = Callable[[Scope], Slicer | None]


def slicers_by_scope(case: Case, record: Record, *, may_invent: bool, is_for_values_only: bool = False) -> SlicerAt:
    """Returns a function that gives the slicer of the main graph or of a body, or None if that cannot be unfolded.

    A body is sliced as in its first iteration. Each slicer is made once, so it keeps the values that it has recorded.
    The case must have unique names.
    """

    @cache
    def slicer_at(scope: Scope) -> Slicer | None:
        if (model := unfolded(case.model, scope) if scope else case.model) is None:
            return None
        return Slicer(Recorder(case.with_model(model), record, is_for_values_only=is_for_values_only), may_invent)

    return slicer_at


def slicers_for(problem: Problem, case: Case) -> list[Slicer]:
    """Returns the slicer that changes least, then those to try if it loses the failure.

    Those cut with static shapes, and with the values that the target itself computes.
    """
    traits = problem.traits
    plain = Slicer(Recorder(case, problem.record), may_invent=traits.at_creation)
    slicers = [plain, replace(plain, frozen=True)]
    if problem.record_on_target:
        slicers.append(replace(plain, recorder=plain.recorder.using(problem.record_on_target)))
    return slicers
