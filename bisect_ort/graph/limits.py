"""Refuses a model that is too deep or too large to be walked, counting local functions as often as they are called."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto, NodeProto

from bisect_ort.errors import BadInputError
from bisect_ort.graph.functions import FunctionKey, callee_of, functions_of
from bisect_ort.graph.walk import bodies_of

MAX_NESTING = 24
MAX_CALL_DEPTH = 64
MAX_NODES = 2_000_000


@dataclass(frozen=True)
class _Extent:
    nodes: int = 0
    nesting: int = 0  # of bodies
    call_depth: int = 0


def refuse_past_limits(path: Path, model: ModelProto) -> None:
    """Refuses a model that is too deep or too large to walk, or has a recursive function or damaged names.

    The nodes of a local function count once for each call.
    """
    functions, known = functions_of(model), dict[FunctionKey, _Extent]()

    def refuse_if(is_past: bool, problem: str) -> None:
        if is_past:
            raise BadInputError(f"{path} {problem}, which is the limit.")

    def check(extent: _Extent) -> _Extent:
        refuse_if(extent.nesting > MAX_NESTING, f"nests subgraphs more than {MAX_NESTING} deep")
        refuse_if(extent.call_depth > MAX_CALL_DEPTH, f"nests calls of functions more than {MAX_CALL_DEPTH} deep")
        refuse_if(extent.nodes > MAX_NODES, f"has more than {MAX_NODES:,} nodes")
        return extent

    def of_function(key: FunctionKey, callers: tuple[FunctionKey, ...], nesting: int) -> _Extent:
        if key in callers:
            raise BadInputError(f"{path} has a function, {key[1]!r}, that calls itself. ONNX does not allow that.")
        if key not in known:
            known[key] = of_nodes(functions[key].node, (*callers, key), nesting)
        return known[key]

    def of_nodes(nodes: Iterable[NodeProto], callers: tuple[FunctionKey, ...], nesting: int) -> _Extent:
        check(_Extent(0, nesting, len(callers)))
        count = deepest = longest = 0
        for node in nodes:
            if any(isinstance(name, bytes) for name in (node.name, node.op_type, *node.input, *node.output)):
                raise BadInputError(f"{path} has names that are not UTF-8, so it is damaged. Export it again.")
            count += 1
            for body in bodies_of(node):
                inner = of_nodes(body.node, callers, nesting + 1)
                count += inner.nodes
                deepest, longest = max(deepest, inner.nesting + 1), max(longest, inner.call_depth)
            if functions and callee_of(node) in functions:
                inner = of_function(callee_of(node), callers, nesting)
                count += inner.nodes
                deepest, longest = max(deepest, inner.nesting), max(longest, inner.call_depth + 1)
        return check(_Extent(count, deepest, longest))

    of_nodes(model.graph.node, (), 0)
    for key in functions:  # those that nothing calls are walked too
        of_function(key, (), 0)
