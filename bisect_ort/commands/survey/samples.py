"""The models of a survey: generated ones, ONNX's backend tests, and those in the user's folders."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bisect_ort.discovery import inputs_beside
from bisect_ort.errors import BadInputError, require_known
from bisect_ort.generator import MAKERS, survey_case
from bisect_ort.graph.case import Case, Feed, Value
from bisect_ort.graph.data import data_tensors
from bisect_ort.graph.load import read_model
from bisect_ort.graph.placement import with_loggable_names
from bisect_ort.graph.walk import operator_of, required_inputs, tensors_in
from bisect_ort.graph.weights import is_external
from bisect_ort.inputs.gather import gather_inputs
from bisect_ort.inputs.generate import Steering
from bisect_ort.known.matching import Matcher

SEEDS_OF_A_SURVEY = 100_000  # each has a range of its own, so that two surveys share no model
LARGEST_PACKED_BYTES, MOST_PACKED_NODES = 1024**2, 30
_MOST_KEPT = 1000
_OPERATOR_IN_A_FORMULA = re.compile(r"(?:com\.microsoft\.)?[A-Z]\w*")


@dataclass(frozen=True, eq=False)
class Sample:
    """A small model with its inputs."""

    name: str
    case: Case  # flattened, with names that come through a log
    formula: str | None = None  # of its maker, if it was generated

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.case, is_as_fed=True)

    @cached_property
    def operators(self) -> set[str]:
        return set(map(operator_of, self.matcher.nodes))

    @cached_property
    def is_empty(self) -> bool:
        return any(not tensor.size for tensor in data_tensors(self.case))

    @cached_property
    def has_float16(self) -> bool:
        return any(tensor.dtype == "float16" for tensor in data_tensors(self.case))


def operators_in(formula: str) -> list[str]:
    return _OPERATOR_IN_A_FORMULA.findall(formula)


def formulas_with(operators: Sequence[str]) -> list[str]:
    """Returns the formulas that have one of these operators, or all if none is named. Chains come last."""
    by_name = {name.rpartition(".")[2]: name for formula in MAKERS for name in operators_in(formula)}
    for operator in operators:
        require_known(operator, [*by_name, *by_name.values()], "No model is generated for the operator")

    def is_wanted(formula: str) -> bool:
        names = operators_in(formula)
        return not operators or not set(operators).isdisjoint([*names, *(each.rpartition(".")[2] for each in names)])

    return sorted(filter(is_wanted, MAKERS), key=lambda formula: ("(" in formula, formula))


class Generated:
    """Gives the numbered models of each formula. The latest are kept, since forms look through them often."""

    def __init__(self, seed: int) -> None:
        self._first_seed = seed * SEEDS_OF_A_SURVEY
        self.sample = lru_cache(_MOST_KEPT)(self._make)

    def _make(self, formula: str, number: int) -> Sample:
        case = with_loggable_names(survey_case(formula, self._first_seed + number))
        operators = (name.rpartition(".")[2] for name in dict.fromkeys(operators_in(formula)))
        return Sample(f"{'-'.join(operators)[:40]}-{case.digest[:6]}", case, formula)


def identity_of_rank(rank: int) -> Case:
    """Returns the plainest case that has a tensor of this rank."""
    shape = [2, *[1] * (rank - 2), 2]
    source, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "identity", [source], [result])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return Case(model, [{"x": Feed.of(np.ones(shape, np.float32))}], Path())


def backend_tests(operators: Sequence[str]) -> Iterator[Sample]:
    """Yields ONNX's tests of these operators, or of all. Its package makes them anew, and the reference answers."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tests = collect_testcases("")
    for test in tests:
        is_wanted = test.model and (not operators or any(node.op_type in operators for node in test.model.graph.node))
        if test.model and is_wanted and test.data_sets and "_expanded" not in test.name:
            names = (value.name for value in required_inputs(test.model))
            feeds = {name: Feed.of(_as_value(given)) for name, given in zip(names, test.data_sets[0][0], strict=False)}
            yield Sample(test.name, with_loggable_names(Case(test.model, [feeds], Path())))


def _as_value(given: object) -> Value:
    if isinstance(given, TensorProto):
        return numpy_helper.to_array(given)
    return given if given is None or isinstance(given, list) else np.asarray(given)


def small_sample(path: Path, name: str) -> Sample | None:
    """Returns a model as a sample if it is small and has inputs beside it. Any other gets a run of its own."""
    if not (sources := inputs_beside(path)) or not path.is_file() or path.stat().st_size > LARGEST_PACKED_BYTES:
        return None
    try:
        model = read_model(path)
        case = Case(model, gather_inputs(model, sources, Steering({}, {}, 0, {}), lambda text: None).runs[:1], Path())
    except BadInputError:  # its own run says why
        return None
    is_small = case.node_count <= MOST_PACKED_NODES and not any(map(is_external, tensors_in(model)))
    return Sample(name, with_loggable_names(case)) if is_small else None
