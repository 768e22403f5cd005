"""What a rewrite is, and the list of them all."""

import inspect
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from onnx import ModelProto, NodeProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import bodies_of, operator_of
from bisect_ort.rewrites.site import Site

Results = str | Sequence[str] | None  # the values that stand for the node's outputs; None if the rewrite does not apply
F = TypeVar("F", bound=Callable[..., Any])
# What a rewrite may help with, beside the aspects of a trigger.
FUSION, VERSION = "fusion", "version"


@dataclass(frozen=True)
class _Described:
    name: str
    description: str  # the first line of its docstring, which reports show
    helps_with: tuple[str, ...]  # only orders the attempts
    is_last_resort: bool


@dataclass(frozen=True)
class Rewrite(_Described):
    """Replaces one node by others that compute the same for every input. It knows ONNX, and no bug or provider."""

    operators: tuple[str, ...]  # each after its domain, unless that is ONNX's. Empty: any without a body
    build: Callable[[Site], Results]

    def is_for(self, node: NodeProto) -> bool:
        return operator_of(node) in self.operators if self.operators else not bodies_of(node)


@dataclass(frozen=True)
class Mend(_Described):
    """Changes how the file declares or stores a model, and not what the model computes.

    `edit` gets the model, the facts of its flattened form, and the values that the failing nodes read and write.
    """

    edit: Callable[[Case, Facts, Set[str]], ModelProto | None]


REWRITES: list[Rewrite] = []
MENDS: list[Mend] = []


def _forms(function: Callable[..., Any], variants: Sequence[Any]) -> list[tuple[str, Callable[..., Any]]]:
    summary = (inspect.getdoc(function) or "").partition("\n")[0]
    return [(summary.format(each), partial(function, variant=each)) for each in variants] or [(summary, function)]


def rewrite(
    *operators: str, helps_with: str = "", variants: Sequence[Any] = (), is_last_resort: bool = False
) -> Callable[[F], F]:
    """Registers a rewrite. With `variants`, one for each: it gets that as `variant`, and its docstring as {}."""

    def register(function: F) -> F:
        for description, build in _forms(function, variants):
            aspects = tuple(helps_with.split())
            REWRITES.append(Rewrite(function.__name__, description, aspects, is_last_resort, operators, build))
        return function

    return register


def mend(*, helps_with: str = "", variants: Sequence[Any] = ()) -> Callable[[F], F]:
    def register(function: F) -> F:
        for description, edit in _forms(function, variants):
            MENDS.append(Mend(function.__name__, description, tuple(helps_with.split()), False, edit))
        return function

    return register
