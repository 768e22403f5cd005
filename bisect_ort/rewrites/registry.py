"""What a rewrite and a mend are, and the decorators that list them."""

import inspect
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from onnx import ModelProto, NodeProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import bodies_of, operator_of

Results = str | Sequence[str]  # the values that stand for the node's outputs
Links = Callable[..., Sequence[NodeProto]]  # gets a node and the facts
F = TypeVar("F", bound=Callable[..., Any])
# What a rewrite may help with, beside the aspects of a trigger.
FUSION, VERSION = "fusion", "version"


@dataclass(frozen=True)
class _Described:
    name: str
    description: str  # the first line of its docstring, which reports show
    helps_with: tuple[str, ...]  # only orders the attempts
    is_last_resort: bool
    variant: str = field(default="", kw_only=True)

    @property
    def identity(self) -> str:
        """What tells it from all others. The edits of a stored fix have this, so it must not change."""
        return f"{self.name}({self.variant})" if self.variant else self.name


@dataclass(frozen=True)
class Rewrite(_Described):
    """Replaces a node, or a chain of nodes, by others that compute the same for every input.

    It knows ONNX, and no bug or provider. `build` gets the `Site` of the node, then one for each other node of a chain.
    """

    operators: tuple[str, ...]  # of the node, or of a chain's last one. Empty: any operator without a body
    build: Callable[..., Results]
    chains: tuple[str, ...] = ()  # formulas, of which one must match
    links: Links | None = None  # finds the earlier nodes of a chain that no formula can spell out

    def is_for(self, node: NodeProto) -> bool:
        return operator_of(node) in self.operators if self.operators else not bodies_of(node)


@dataclass(frozen=True)
class Mend(_Described):
    """Changes how the file declares or stores a model, and not what the model computes.

    `edit` gets the model, the facts of its flattened form, and the values that the failing nodes read and write.
    """

    edit: Callable[[Case, Facts, Set[str]], ModelProto]


REWRITES: list[Rewrite] = []
MENDS: list[Mend] = []


def rewrite(
    *patterns: str,
    helps_with: str = "",
    variants: Sequence[Any] = (),
    is_last_resort: bool = False,
    links: Links | None = None,
) -> Callable[[F], F]:
    """Lists a function as a rewrite, for operators such as "Clip" or for chains such as "Clip(Relu(x), low, high)".

    With `variants` it is listed once for each. The function gets that as `variant`, and its docstring as {}.
    A chain of any length is written "Reshape(...)", and `links` finds its earlier nodes.
    """
    operators = tuple(dict.fromkeys(pattern.partition("(")[0] for pattern in patterns))
    chains, aspects = tuple(pattern for pattern in patterns if "(" in pattern), tuple(helps_with.split())

    def register(function: F) -> F:
        for number, (description, build, variant) in enumerate(_forms(function, variants)):
            own = links and _forms(links, variants)[number][1]
            REWRITES.append(
                Rewrite(
                    function.__name__,
                    description,
                    aspects,
                    is_last_resort,
                    operators,
                    build,
                    chains,
                    own,
                    variant=variant,
                )
            )
        return function

    return register


def mend(*, helps_with: str = "", variants: Sequence[Any] = ()) -> Callable[[F], F]:
    """Lists a function as a mend. The arguments are those of `rewrite`."""

    def register(function: F) -> F:
        for description, edit, variant in _forms(function, variants):
            MENDS.append(Mend(function.__name__, description, tuple(helps_with.split()), False, edit, variant=variant))
        return function

    return register


def _forms(function: Callable[..., Any], variants: Sequence[Any]) -> list[tuple[str, Callable[..., Any], str]]:
    """Returns the description, the function and the name of each variant."""
    summary = (inspect.getdoc(function) or "").partition("\n")[0]
    forms: list[Any] = [(summary.format(each), partial(function, variant=each), str(each)) for each in variants]
    return forms or [(summary, function, "")]
