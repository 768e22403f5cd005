"""Holds the smallest failing case so far. Passes propose, and the problem decides."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.case import Array, Case, Feeds
from bisect_ort.graph.data import data_tensors, read_data
from bisect_ort.graph.preconditions import violations
from bisect_ort.graph.slices import with_only_outputs
from bisect_ort.graph.types import is_valid, shape_of
from bisect_ort.graph.walk import is_op, nodes_in
from bisect_ort.trials.verdict import Verdict

Record = Callable[[Case], list[Feeds] | None]  # runs a case, and returns the outputs of each run, or None if it fails
_HARMLESS_SIZE = 4096  # elements
# For each operator that can make a large tensor, the inputs that set the size of the result.
_SIZING = {
    "ConstantOfShape": slice(0, 1),
    "Range": slice(0, 3),
    "Resize": slice(2, 4),
    **dict.fromkeys(("Expand", "Tile", "Pad", "OneHot", "Upsample"), slice(1, 2)),
}


@dataclass(frozen=True)
class Traits:
    """The properties of the failure that searches and passes adapt to."""

    message: str = ""  # the error text; empty if the node that it names cannot be trusted
    at_creation: bool = False  # the session fails before it sees any input
    is_costly: bool = False  # each failure is slow or harmful, as a hang or a lost GPU is
    # The reference fails too and there is no message, so a new bug that an edit made would pass for the user's.
    is_blind: bool = False
    hides_values: bool = False  # --anonymize: replace as many of the user's values as possible


def size_of(case: Case) -> tuple[int, ...]:
    """Returns the key by which cases are ordered, smallest first. All passes share it, so that reduction ends."""
    real = sum(tensor.name not in case.synthetic for tensor in data_tensors(case))
    dynamic = sum(not isinstance(size, int) for v in case.model.graph.input for size in shape_of(v.type) or [])
    return case.node_count, len(case.runs), case.element_count, real, dynamic, len(case.serialized)


@dataclass
class Problem:
    """The smallest failing case so far, and the means to try for a smaller one.

    A pass is a function that takes a problem. It builds candidates from `best` and offers each to `consider` if it is
    an edit, or to `probe` if it is a slice. It never runs anything itself, and never assigns `best`. A candidate
    that cannot be built may be offered as None. To add a pass, list it in `driver.py`.
    """

    best: Case
    judge: Callable[[Case], Verdict]
    record: Record
    traits: Traits = field(default_factory=Traits)
    record_on_target: Record | None = None
    on_improvement: Callable[[Case], None] = lambda case: None
    # A hint that changes no result: these are judged after the next case, if that one does not fail.
    expect: Callable[[Iterable[Case]], None] = lambda cases: None
    # An operator that must stay, because without it the failure could be any other that looks the same.
    anchor_op: str | None = None
    costly_misses: int = 0  # candidates that crashed, hung or ran out of memory, where the fault itself does not

    def probe(self, case: Case | None) -> Verdict:
        """Tries a slice and returns the verdict. The slice becomes `best` if it fails alike and is smaller."""
        if case is None or self._loses_anchor(case):
            return Verdict.INVALID
        verdict = self.judge(case)
        if verdict is Verdict.SAME and self._is_smaller(case):
            self.adopt(case)
        return verdict

    def consider(self, case: Case | None) -> bool:
        """Tries an edit, unless it makes the case no smaller. Returns whether it became `best`."""
        return case is not None and self._is_smaller(case) and self.consider_any(case)

    def consider_any(self, case: Case) -> bool:
        """Tries an edit of any size, and returns whether it became `best`.

        An edit that breaks a valid model is refused without a trial, since it could fail for a reason of its own.
        """
        if case.may_infer and not is_valid(case.model) and is_valid(self.best.model):
            return False
        if self._loses_anchor(case) or self._breaks_a_precondition(case) or self._grows_a_tensor(case):
            return False
        if self.judge(case) is not Verdict.SAME:
            return False
        self.adopt(case)
        return True

    def adopt(self, case: Case) -> None:
        self.best = case
        self.on_improvement(case)

    def _is_smaller(self, case: Case) -> bool:
        if case.node_count != self.best.node_count:
            return case.node_count < self.best.node_count
        return size_of(case) < size_of(self.best)

    def _breaks_a_precondition(self, case: Case) -> bool:
        after = violations(case)
        return bool(after and after - violations(self.best))

    def _grows_a_tensor(self, case: Case) -> bool:
        most = cache(lambda: max(_requested_sizes(self.best, self.record), default=0))
        return any(size > _HARMLESS_SIZE and size > most() for size in _requested_sizes(case, self.record))

    def _loses_anchor(self, case: Case) -> bool:
        return bool(self.anchor_op) and all(node.op_type != self.anchor_op for node in nodes_in(case.model.graph))


def _requested_sizes(case: Case, record: Record) -> Iterator[float]:
    """Yields roughly how many elements, or copies of its input, each Expand, Tile, Range or the like asks for.

    An edit that feeds such a node other numbers could ask for gigabytes. Stop at the first large one, since computing
    the operands of the next may run it.
    """
    for node in (node for node in case.model.graph.node if is_op(node, *_SIZING)):
        names = list(filter(None, node.input[_SIZING[node.op_type]]))
        operands = {name: arrays[-1] for name, arrays in read_data(case, names).items() if arrays}
        if computed := [name for name in names if name not in operands]:
            if not (runs := record(with_only_outputs(case, computed))):
                return
            operands |= {name: np.asarray(runs[-1][name].load()) for name in computed}
        if all(operand.dtype.kind in "iuf" for operand in operands.values()):
            yield _factor(node, [np.nan_to_num(operands[name].astype(float).reshape(-1)) for name in names])


def _factor(node: NodeProto, operands: list[Array]) -> float:
    numbers = [float(number) for operand in operands for number in operand]
    if node.op_type == "Range":
        return abs((numbers[1] - numbers[0]) / numbers[2]) if len(numbers) == 3 and numbers[2] else 0
    return math.prod(max(1, abs(number)) for number in numbers)
