"""Compares the old and the new nodes of one changed place, by running both on the same values off the target."""

import functools
import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from onnx import ModelProto, TypeProto, helper

from bisect_ort.failure.distance import in_types_of
from bisect_ort.failure.precision import FLOAT16
from bisect_ort.graph.case import Case, Feed, Feeds, Value, arrays_in
from bisect_ort.graph.operator_groups import TRANSFORMS
from bisect_ort.graph.operators import draws_numbers, has_approximations, is_quantizing
from bisect_ort.graph.preconditions import violations
from bisect_ort.graph.types import dtype_of, is_float, tensor_type_of, type_of_feeds
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import is_op, keep_items, nodes_in, operator_of, tensors_in
from bisect_ort.remedy.proof.changes import ChangedPlace
from bisect_ort.remedy.proof.evaluation import Evaluation, evaluations_of_new, evaluations_of_old
from bisect_ort.remedy.proof.probes import Probe, data_inputs, works_element_by_element
from bisect_ort.rounding.agreement import Rounding, disagreement, nudged_inputs
from bisect_ort.rounding.limits import epsilon_of
from bisect_ort.trials.rules import SHORTEST_LIMIT
from bisect_ort.trials.runner import Evaluator

_log = logging.getLogger(__name__)

BATCH_BYTES = 32 * 1024**2
TIMES_THE_USUAL = 30  # for a batch of probes, of the time that the real values took
LOST_DIGITS = FLOAT16.epsilon  # a kernel may round as much as if it calculated in float16
_RUNTIME_PRODUCTS = [
    f"com.microsoft.{name}" for name in ("MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QAttention")
]
_SATURATING = ("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Resize")
Evaluated = tuple[Evaluation, Feeds]  # how one side was run, and its results


class NotProvedError(Exception):
    """A change could not be shown to compute the same. The text says why, and completes "With this change, ..."."""


class PlaceComparison:
    """Runs both sides of one place on probes.

    The expected values come from the first evaluator that can run the old nodes on the `real` values.
    """

    def __init__(
        self, place: ChangedPlace, name: str, real: Feeds, facts: Facts, evaluators: Sequence[Evaluator], seconds: float
    ) -> None:
        self.compared = 0  # the probes on which both sides have given the same
        self._place, self._name, self._real, self._facts, self._seconds = place, name, real, facts, seconds
        types = {name: _plain_type(feed, facts.types.get(name, TypeProto())) for name, feed in real.items()}
        old, new = (_seeded(side.as_model(types)) for side in (place.old, place.new))
        self._old = Case(old, [real], place.old.version.case.folder)
        self._is_random = any(map(draws_numbers, nodes_in(old.graph)))
        self._all_of_old = list(evaluations_of_old(old, self._old.folder, evaluators))
        self._all_of_new = list(evaluations_of_new(new, self._old.folder, evaluators))
        self._settled: set[tuple[str, ...]] = set()
        self._on_real: dict[Evaluation, Feeds | None] = {}
        self._seconds_on_real: dict[Evaluation, float] = {}  # of those that can run them
        self._of_old = next((each for each in self._all_of_old if any(map(self._takes_real, each))), [])

    @property
    def evaluated_by(self) -> str | None:
        """The title of the evaluator that gives the expected values, or None if none can run the old nodes."""
        return next((each.title for each in self._of_old if self._takes_real(each)), None)

    def is_settled_on(self, probe: Probe) -> bool:
        """Whether both sides have given the same finite results on a probe, inside the domains of their operators."""
        return probe.key in self._settled and not self._is_out_of_domain(probe.feeds)

    def _is_out_of_domain(self, feeds: Feeds) -> bool:
        return bool(violations(self._old.with_runs([feeds])) - self._violations_on_real)

    @functools.cached_property
    def _violations_on_real(self) -> set[str]:
        return violations(self._old)

    def compare(self, probes: Iterable[Probe]) -> None:
        """Runs both sides on the probes, and raises `NotProvedError` at the first difference.

        A probe that the old nodes cannot run is skipped.
        """
        for batch in _batches(probes, one_by_one=self._is_random):
            wanted = self._run(self._of_old, [probe.feeds for probe in batch])
            taken = [(probe, want) for probe, want in zip(batch, wanted, strict=True) if want]
            given = self._run([self._of_new], [probe.feeds for probe, _ in taken])
            for (probe, want), got in zip(taken, given, strict=True):
                wrong = got and self._wrong_in_every_precision(probe.feeds, got, want)
                if got and not wrong:
                    self.compared += 1
                    if probe.is_for_target and not (_holds(want[1], np.isnan) or _holds(want[1], np.isinf)):
                        self._settled.add(probe.key)
                    continue
                what = f"{self._name} {f'gives {wrong}' if got else 'no longer runs'} on {probe.description}"
                if not self._is_left_open(probe.feeds, got, want):
                    raise NotProvedError(what + (self._remark_on(want[0]) if got and probe.feeds is self._real else ""))
                _log.info("Proof: %s. That does not count, since ONNX or the evaluators leave the result open.", what)

    def _remark_on(self, expected: Evaluation) -> str:
        """Returns a clause for the refusal if another evaluator finds both sides equal on the real values.

        The evaluator that gave the `expected` values may then be wrong. The change is refused all the same, since it
        would alter the numbers that the reference gives for the user's model.
        """
        others = (each for each in itertools.chain(*self._all_of_old) if each.evaluator is not expected.evaluator)
        for other in others:
            if (old := self._run([other], [self._real])[0]) and self._are_new_nodes_equal(self._real, old):
                suspect = expected.evaluator.title
                return f", though {other.evaluator.title} finds both equal, so {suspect} may be what is wrong"
        return ""

    def _are_new_nodes_equal(self, feeds: Feeds, old: Evaluated) -> bool:
        """Whether the evaluator that gave `old` gives the same for the new nodes."""
        evaluations = [evaluation for evaluation in self._all_of_new if evaluation.evaluator is old[0].evaluator]
        new = self._run(evaluations, [feeds])[0]
        return new is not None and not self._wrong(feeds, new, old)

    @functools.cached_property
    def _of_new(self) -> Evaluation:
        """The first evaluation that runs the new nodes on the real values."""
        if (evaluation := next(filter(self._takes_real, self._all_of_new), None)) is None:
            raise NotProvedError(f"nothing here can run the nodes that take the place of {self._name}")
        return evaluation

    def _takes_real(self, evaluation: Evaluation) -> bool:
        if evaluation not in self._on_real:
            started = time.monotonic()
            (self._on_real[evaluation],) = evaluation.results([self._real], self._seconds)
            if self._on_real[evaluation] is not None:
                self._seconds_on_real[evaluation] = time.monotonic() - started
        return self._on_real[evaluation] is not None

    def _limit_for(self, evaluation: Evaluation) -> float:
        """Returns the time limit for a batch of probes. A size that a kernel does not expect can make it hang."""
        usual = self._seconds_on_real.get(evaluation)
        return self._seconds if usual is None else min(self._seconds, SHORTEST_LIMIT + TIMES_THE_USUAL * usual)

    def _run(self, evaluations: Sequence[Evaluation], runs: Sequence[Feeds]) -> list[Evaluated | None]:
        """Returns for each run the first of the evaluations that can run it, with its results, or None."""
        found: list[Evaluated | None] = [None] * len(runs)
        for evaluation in evaluations:
            missing = [number for number, result in enumerate(found) if result is None]
            results = self._results(evaluation, [runs[number] for number in missing]) if missing else []
            for number, result in zip(missing, results, strict=True):
                found[number] = None if result is None else (evaluation, result)
        return found

    def _results(self, evaluation: Evaluation, runs: Sequence[Feeds]) -> list[Feeds | None]:
        if len(runs) == 1 and runs[0] is self._real and evaluation in self._on_real:
            return [self._on_real[evaluation]]
        return evaluation.results(runs, self._limit_for(evaluation))

    def _is_left_open(self, feeds: Feeds, got: Evaluated | None, want: Evaluated) -> bool:
        """Whether a difference comes from the evaluator's kernel and not from the change.

        Kernels do not check every size, leave the sum of nothing unwritten, differ in where infinity becomes NaN, and
        lose digits. Only then is the other evaluator asked. It must refuse the old nodes, or find the new ones equal.
        """
        if self._is_out_of_domain(feeds) or self._sums_nothing(feeds):
            return True
        is_empty = any(0 in (feed.shape or ()) for feed in (*feeds.values(), *want[1].values()))
        if _holds(feeds, np.isinf) or _holds(feeds, np.isnan):
            is_at_an_edge = _holds(want[1], np.isnan) or not works_element_by_element(self._place.old.nodes)
        else:
            is_at_an_edge = _holds(want[1], np.isinf) or _holds(want[1], np.isnan)
        is_at_an_edge |= self._normalizes_one_element(feeds)
        if got and not (is_empty or is_at_an_edge) and self._wrong(feeds, got, want, LOST_DIGITS):
            return False
        for expected in filter(self._takes_real, itertools.chain(*self._all_of_old)):
            if (old := self._run([expected], [feeds])[0]) is None:
                return True
            if expected.evaluator is not self._of_new.evaluator and self._are_new_nodes_equal(feeds, old):
                return True
        return False

    def _normalizes_one_element(self, feeds: Feeds) -> bool:
        """Whether an instance norm has no variance. Its kernel then subtracts two huge products, which loses digits."""
        images = (node.input[0] for node in self._place.old.nodes if is_op(node, "InstanceNormalization"))
        return any(name in feeds and math.prod((feeds[name].shape or ())[2:]) == 1 for name in images)

    def _sums_nothing(self, feeds: Feeds) -> bool:
        """Whether a product that only ONNX Runtime can evaluate has no terms, for which it writes no result."""
        factors = (node.input[0] for node in self._place.old.nodes if operator_of(node) in _RUNTIME_PRODUCTS)
        return any(name in feeds and (feeds[name].shape or (1,))[-1] == 0 for name in factors)

    def _wrong_in_every_precision(self, feeds: Feeds, got: Evaluated, want: Evaluated) -> str | None:
        """Describes how the new results differ, unless they match the old nodes in float32, which is right too."""
        wrong = self._wrong(feeds, got, want)
        if wrong and (other := self._run(self._of_old[self._of_old.index(want[0]) + 1 :], [feeds])[0]):
            return self._wrong(feeds, got, other) and wrong
        return wrong

    def _wrong(self, feeds: Feeds, new: Evaluated, old: Evaluated, least_rounding: float = 0) -> str | None:
        """Describes the first difference between two results that rounding does not explain, or returns None."""
        (evaluation, got), (expected, want) = new, old
        if evaluation.is_wider:
            (got,) = in_types_of([got], [want])
        like = got if expected.is_wider else {}
        (want,) = in_types_of([want], [like])
        (got,) = in_types_of([got], [{name: want[name] for name in got if self._is_retyped(name, got, want)}])

        @functools.cache
        def nudged() -> list[Feeds]:
            inputs = nudged_inputs(feeds, data_inputs(self._place, feeds, self._facts))
            batches = _batches((Probe("nudged values", each) for each in inputs), one_by_one=self._is_random)
            runs = ([probe.feeds for probe in batch] for batch in batches)
            results = [
                result for each in runs for result in expected.results(each, self._limit_for(expected)) if result
            ]
            return in_types_of(results, [like] * len(results))

        def nudged_values(name: str) -> list[Value]:
            return [each[name].load() for each in nudged()]

        for name in (name for name in want if got[name].checksum != want[name].checksum):
            rounding, moved = self._rounding(feeds, want, least_rounding), functools.partial(nudged_values, name)
            if wrong := disagreement(got[name].load(), want[name].load(), rounding, moved):
                return wrong
        return None

    def _is_retyped(self, name: str, got: Feeds, want: Feeds) -> bool:
        """Whether a result now has the float type that the file declares.

        A Cast may be mended so, if the numbers stay.
        """
        declared = dtype_of(self._facts.declared.get(name, TypeProto()))
        are_floats = all(each is not None and is_float(each) for each in (declared, want[name].dtype))
        return are_floats and got[name].dtype == declared

    def _rounding(self, feeds: Feeds, results: Feeds, least: float) -> Rounding:
        values, nodes = [*feeds.values(), *results.values()], self._place.old.nodes
        floats = [each.dtype for each in values if each.dtype is not None and is_float(each.dtype)]
        sizes = [*(each.shape or () for each in feeds.values()), *(each.dims for each in tensors_in(self._old.model))]
        return Rounding(
            epsilon=max([least, *(epsilon_of(each) for each in floats if each.itemsize > 1)]),
            terms=1 if works_element_by_element(nodes) else max(2, *map(math.prod, sizes), 0),
            is_approximated=has_approximations(self._old.model) and nodes[0].op_type != "Softplus",
            is_transform=any(is_op(node, *TRANSFORMS) for node in nodes),
            is_quantizing=any(map(is_quantizing, nodes)),
            may_saturate=any(is_op(node, *_SATURATING) for node in nodes),
        )


def _holds(values: Feeds, is_such: np.ufunc) -> bool:
    arrays = (array for feed in values.values() for array in arrays_in(feed.load()) if is_float(array.dtype))
    return any(is_such(array).any() for array in arrays)


def _plain_type(feed: Feed, known: TypeProto) -> TypeProto:
    """Returns the type of a value without its shape, so that a probe of any size fits."""
    result = TypeProto()
    result.CopyFrom(known if known.HasField("optional_type") else type_of_feeds([feed], static=False) or known)
    tensor_type_of(result).ClearField("shape")
    return result


def _seeded(model: ModelProto) -> ModelProto:
    """Gives every random node one seed, so that both sides draw the same numbers."""
    for node in filter(draws_numbers, nodes_in(model.graph)):
        keep_items(node.attribute, lambda each: each.name != "seed")
        node.attribute.append(helper.make_attribute("seed", 1 if node.op_type == "Dropout" else 1.0))
    return model


def _batches(probes: Iterable[Probe], *, one_by_one: bool) -> Iterator[list[Probe]]:
    """Groups probes by how many fit in memory. Random nodes need `one_by_one`, since each run draws other numbers."""
    batch: list[Probe] = []
    for probe in probes:
        batch.append(probe)
        if one_by_one or sum(each.nbytes for each in batch) > BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch
