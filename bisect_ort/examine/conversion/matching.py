"""Finds, for the values of a converted model, the values of the original that they stand for."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from onnx import NodeProto

from bisect_ort.examine.conversion.samples import Sample, samples_of
from bisect_ort.graph.types import dtype_of, is_float
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import is_op
from bisect_ort.slicing.recorder import Recorder

How = Literal["name", "structure", "values"]
_SUFFIX = re.compile(
    r"(_(QuantizeLinear_Input|DequantizeLinear_Output|quantized|cast_to_\w+|cast|fp16|float16|half))+$"
)
_CHANGE_ONLY_THE_TYPE = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear")
REACH = 128  # values, counted onwards from the nearest matched ones
SAME_VALUE, ABOUT_AS_CLOSE, SAME_CONSTANT = 0.95, 1.2, 0.02  # as `Sample.distance` gives them


@dataclass(frozen=True)
class Side:
    """One of the two models, flattened."""

    recorder: Recorder
    facts: Facts

    def dtype(self, name: str) -> np.dtype[np.generic] | None:
        """Returns a value's type, the declared one first, since that is what its readers were made for."""
        value_type = self.facts.declared.get(name) or self.facts.types.get(name)
        return dtype_of(value_type) if value_type else None

    def is_tensor(self, name: str) -> bool:
        value_type = self.facts.declared.get(name) or self.facts.types.get(name)
        return value_type is None or value_type.HasField("tensor_type")

    @cached_property
    def computed(self) -> list[str]:
        """The values that nodes give, in running order."""
        index = self.recorder.index
        return [name for position in index.operators for name in index.writes[position]]

    def producer(self, name: str) -> NodeProto | None:
        index = self.recorder.index
        return index.nodes[index.producer[name]] if index.is_computed(name) else None

    def readers(self, name: str) -> list[NodeProto]:
        index = self.recorder.index
        return [index.nodes[position] for position in index.readers.get(name, ())]

    def quantizer_of(self, name: str) -> tuple[str, str] | None:
        """Returns the names of the constant scale and zero point of a value that ONNX Runtime's quantizer has named."""
        stem = name.removesuffix("_quantized")
        names = f"{stem}_scale", f"{stem}_zero_point"
        tensors = [self.facts.stored(each) for each in names]
        return names if stem != name and all(each is not None and np.prod(each.dims) == 1 for each in tensors) else None


class Matcher:
    """Matches values by name first. One walk down the converted model then matches the rest, by structure or values."""

    def __init__(self, converted: Side, original: Side) -> None:
        self._ours, self._theirs = converted, original
        graph = converted.recorder.case.model.graph
        self._inputs = {value.name for value in graph.input}
        self.matches: dict[str, str] = {}  # from the converted model's names to the original's
        self.ways: dict[str, How] = {}
        self._taken: set[str] = set()
        own, theirs = set(converted.computed), set(original.computed)
        for name in (value.name for value in graph.output if value.name in own & theirs):
            self._add(name, name, "name")
        self._by_names(theirs)
        for name in converted.computed:
            if name not in self.matches and self._could_stand_for_a_value(name):
                self._by_structure_or_values(name)
        for name in [name for name in self.matches if name not in {value.name for value in graph.output}]:
            self._move_past_quantizer(name)
        for name in list(self.matches):
            self._move_past_activation(name)

    def _add(self, ours: str, theirs: str, how: How) -> None:
        self.matches[ours], self.ways[ours] = theirs, how
        self._taken.add(theirs)

    def _fits(self, ours: str, theirs: str) -> bool:
        if (
            theirs in self._taken
            or ours in self.matches
            or not (self._ours.is_tensor(ours) and self._theirs.is_tensor(theirs))
        ):
            return False
        first, second = self._ours.dtype(ours), self._theirs.dtype(theirs)
        if first is None or second is None or first == second:
            return True
        return is_float(second) and (is_float(first) or self._ours.quantizer_of(ours) is not None)

    def _by_names(self, theirs: set[str]) -> None:
        """Matches equal names, then those with a converter's suffix, and floats before their quantized integers."""
        computed = self._ours.computed
        integers = [name for name in computed if self._ours.quantizer_of(name)]
        with_suffix = [name for name in computed if not name.endswith("_quantized")] + integers
        for name, stem in (*zip(computed, computed, strict=True), *((n, _SUFFIX.sub("", n)) for n in with_suffix)):
            if stem in theirs and self._fits(name, stem):
                self._add(name, stem, "name")

    def _could_stand_for_a_value(self, name: str) -> bool:
        node = self._ours.producer(name)
        return node is not None and not is_op(node, "QuantizeLinear") and bool(self._nearest_matched(name))

    def _nearest_matched(self, name: str) -> list[str]:
        """Returns the original's names for the matched values that this one is computed from."""
        found, seen, pending = [], {name}, deque([name])
        while pending and len(seen) < REACH:
            node = self._ours.producer(pending.popleft())
            for source in (each for each in (node.input if node else ()) if each and each not in seen):
                seen.add(source)
                if source in self.matches or source in self._inputs:
                    found.append(self.matches.get(source, source))
                else:
                    pending.append(source)
        return found

    def _candidates(self, name: str) -> Iterator[str]:
        """Yields the original's unmatched values below this one's matched sources, the nearest first."""
        seen, pending = set[str](), deque(self._nearest_matched(name))
        while pending and len(seen) < REACH:
            for value in (value for node in self._theirs.readers(pending.popleft()) for value in node.output):
                if value and value not in seen and value not in self._taken:
                    seen.add(value)
                    pending.append(value)
                    if self._fits(name, value):
                        yield value

    def _by_structure_or_values(self, name: str) -> None:
        candidates = list(self._candidates(name))
        twins = [each for each in candidates if self._is_twin(name, each)]
        if len(twins) > 1 and (closest := self._closest(name, twins)):
            self._add(name, closest, "values")
        elif twins:
            self._add(name, twins[0], "structure")
        elif candidates and (closest := self._closest(name, candidates)):
            self._add(name, closest, "values")
        elif read_alike := next((each for each in candidates if self._is_read_alike(name, each)), None):
            self._add(name, read_alike, "structure")

    def _is_read_alike(self, ours: str, theirs: str) -> bool:
        """Whether two values have one shape and the same kinds of readers.

        That matches one which the conversion ruined.
        """
        if not self._can_be_compared(ours):
            return False
        own, others = self._samples
        readers = [
            {node.op_type for node in side.readers(name)} for side, name in ((self._ours, ours), (self._theirs, theirs))
        ]
        return ours in own and theirs in others and own[ours].shape == others[theirs].shape and readers[0] == readers[1]

    def _can_be_compared(self, name: str) -> bool:
        dtype, node = self._ours.dtype(name), self._ours.producer(name)
        return (dtype is None or is_float(dtype)) and node is not None and not is_op(node, "Cast", "Identity")

    def _is_twin(self, ours: str, theirs: str) -> bool:
        """Whether the same operator computes both from the same values and constants."""
        first, second = self._ours.producer(ours), self._theirs.producer(theirs)
        assert first
        assert second
        if (first.op_type, len(first.input), list(first.output).index(ours)) != (
            second.op_type,
            len(second.input),
            list(second.output).index(theirs),
        ):
            return False
        settings = [
            Counter(a.SerializeToString() for a in node.attribute if a.name != "to" and not a.HasField("t"))
            for node in (first, second)
        ]
        return settings[0] == settings[1] and all(map(self._is_same_source, first.input, second.input))

    def _is_same_source(self, ours: str, theirs: str) -> bool:
        own, others = _through_casts(self._ours, ours), _through_casts(self._theirs, theirs)
        if any(self.matches.get(name, name if name in self._inputs or not name else None) in others for name in own):
            return True
        first, second = self._ours.facts.stored(own[-1]), self._theirs.facts.stored(others[-1])
        if first is None or second is None or first.dims != second.dims:
            return False
        arrays = self._ours.facts.constant(own[-1]), self._theirs.facts.constant(others[-1])
        if arrays[0] is None or arrays[1] is None or not is_float(arrays[1].dtype):
            return np.array_equal(np.asarray(arrays[0]), np.asarray(arrays[1]))
        # Quantized weights tell nothing, and a converter clamps single numbers. The values then decide among twins.
        return (
            not is_float(arrays[0].dtype)
            or arrays[0].size <= 1
            or Sample.of(arrays[0]).distance(Sample.of(arrays[1])) < SAME_CONSTANT
            or not arrays[1].any()
        )

    def _closest(self, name: str, candidates: list[str]) -> str | None:
        """Returns the candidate with the closest elements, or None if all are far.

        Of several that are about as close it takes the first, since rounding can be larger than the bias that parts
        them.
        """
        if (node := self._ours.producer(name)) is None or not self._can_be_compared(name):
            return None
        own, theirs = self._samples
        distances = {each: own[name].distance(theirs[each]) for each in candidates if name in own and each in theirs}
        least = min(distances.values(), default=np.inf)
        close = [each for each, distance in distances.items() if distance <= ABOUT_AS_CLOSE * least + 1e-6]
        same_operator = [
            each for each in close if (other := self._theirs.producer(each)) and other.op_type == node.op_type
        ]
        return (same_operator or close)[0] if least < SAME_VALUE else None

    @cached_property
    def _samples(self) -> tuple[dict[str, Sample], dict[str, Sample]]:
        """Samples of the unmatched values of both models. They take a run of each, so they are made only if needed."""
        own = [name for name in self._ours.computed if name not in self.matches]
        theirs = [name for name in self._theirs.computed if name not in self._taken]
        return samples_of(self._ours.recorder, own), samples_of(self._theirs.recorder, theirs)

    def _move_past_quantizer(self, name: str) -> None:
        """Moves a match below a QuantizeLinear and its DequantizeLinear, which join the region that feeds them."""
        quantizer = _only_reader(self._ours, name, "QuantizeLinear")
        if quantizer and (last := _only_reader(self._ours, quantizer.output[0], "DequantizeLinear")):
            self.matches.setdefault(last.output[0], self.matches.pop(name))
            self.ways.setdefault(last.output[0], self.ways.pop(name))

    def _move_past_activation(self, name: str) -> None:
        """Moves a match below the original's Relu or Clip.

        A static quantizer drops those, and its range does their work.
        """
        node, activation = self._ours.producer(name), _only_reader(self._theirs, self.matches[name], "Relu", "Clip")
        is_quantized = self._ours.quantizer_of(name) or (node and node.op_type == "DequantizeLinear")
        if is_quantized and activation and activation.output[0] not in self.matches.values():
            self.matches[name] = activation.output[0]


def _only_reader(side: Side, name: str, *op_types: str) -> NodeProto | None:
    readers = side.readers(name)
    return readers[0] if len(readers) == 1 and readers[0].op_type in op_types else None


def _through_casts(side: Side, name: str) -> list[str]:
    """Returns a value, and those that it was before each change of type."""
    names = [name]
    while (node := side.producer(names[-1])) and node.op_type in _CHANGE_ONLY_THE_TYPE:
        names.append(node.input[0])
    return names
