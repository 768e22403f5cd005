"""Puts new nodes in place of some of a model's own, in bodies and functions too, and leaves all else as it is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import FunctionProto, ModelProto, NodeProto

from bisect_ort.graph.flatten import passed_through, place_of
from bisect_ort.graph.walk import (
    FunctionKey,
    all_nodes,
    bodies_of,
    callee_of,
    copy_of,
    functions_of,
    keep_items,
    reads_of,
    rename_in_node,
    replace_items,
    unused_name,
)

Replacements = Mapping[str, Sequence[NodeProto]]  # by the first output of the node that goes


def with_nodes_replaced(model: ModelProto, flat: ModelProto, replacements: Replacements) -> ModelProto:
    """Returns a copy of `model` with nodes replaced, keeping its local functions.

    `replacements` use the names of `flat`, the flattened form of `model`. They read only what the replaced node or
    the earlier nodes of its graph read or write. An empty replacement removes a node.
    Calls of one function may need different nodes. Each then gets its own copy of it, and equal copies are shared.
    """
    result, replacer = copy_of(model), _Replacer(model, replacements)
    replace_items(result.graph.node, replacer.rebuilt(result.graph.node, iter(flat.graph.node)))
    result.functions.extend(copy for _, copy in replacer.copies.values())
    _restore_function_names(result, list(replacer.copies.values()))
    return result


class _Replacer:
    """Walks the model and its flattened form side by side."""

    def __init__(self, model: ModelProto, replacements: Replacements) -> None:
        self.copies: dict[bytes, tuple[FunctionKey, FunctionProto]] = {}  # by content; each with its original
        self._replacements = replacements
        self._functions = functions_of(model)
        self._function_names = {function.name for function in model.functions}

    def rebuilt(self, nodes: Iterable[NodeProto], flat_nodes: Iterator[NodeProto]) -> list[NodeProto]:
        result, names = [], dict[str, str]()  # `names` has the model's own name for each flattened one
        for node in map(copy_of, nodes):
            if function := self._functions.get(callee_of(node)):
                node.op_type = self._callee_for(node, function, flat_nodes)
                result.append(node)
                continue
            flat = next(flat_nodes)
            for body, flat_body in zip(bodies_of(node), bodies_of(flat), strict=False):
                replace_items(body.node, self.rebuilt(body.node, iter(flat_body.node)))
            names |= _own_names(node, flat)
            made = self._replacements.get(place_of(flat).output)
            result += [node] if made is None else _in_names_of(node, flat, made, names)
        return result

    def _callee_for(self, call: NodeProto, function: FunctionProto, flat_nodes: Iterator[NodeProto]) -> str:
        """Returns the name of the function to call: the original if none of its nodes is replaced, else a copy."""
        nodes = self.rebuilt(function.node, flat_nodes)
        for _ in passed_through(call, function):
            next(flat_nodes)
        if nodes == list(function.node):
            return function.name
        copy = copy_of(function)
        replace_items(copy.node, nodes)
        _number_new_names(copy, function)
        content = copy.SerializeToString(deterministic=True)
        if content not in self.copies:
            copy.name = unused_name(function.name, self._function_names)
            self.copies[content] = callee_of(call), copy
        return self.copies[content][1].name


def _own_names(node: NodeProto, flat: NodeProto) -> dict[str, str]:
    """Maps the names of `flat`, the flattened form of `node`, to those of `node`."""
    pairs = [*zip(flat.input, node.input, strict=True), *zip(flat.output, node.output, strict=True)]
    if bodies_of(node) and len(reads_of(flat)) == len(reads_of(node)):
        pairs += zip(reads_of(flat), reads_of(node), strict=True)
    return {flat_name: name for flat_name, name in pairs if flat_name}


def _in_names_of(node: NodeProto, flat: NodeProto, made: Sequence[NodeProto], own: dict[str, str]) -> list[NodeProto]:
    renamed = list(map(copy_of, made))
    for each in renamed:
        has_same_bodies = bodies_of(each) and each.attribute == flat.attribute
        rename_in_node(each, own)
        each.name = node.name if each.name == flat.name else each.name
        if has_same_bodies:  # then they keep their calls and their names
            replace_items(each.attribute, node.attribute)
    return renamed


def _number_new_names(copy: FunctionProto, original: FunctionProto) -> None:
    """Numbers the new names in a copied function. They contain the call's name, so equal copies would differ."""
    taken = {name for node in original.node for name in (node.name, *node.output)} | {"", *original.input}
    new = dict.fromkeys(name for node in copy.node for name in (*node.output, node.name) if name not in taken)
    names = {name: unused_name("rewritten", taken) for name in new}
    pending = list(copy.node)
    while pending:
        rename_in_node(node := pending.pop(), names)
        node.name = names.get(node.name, node.name)
        pending += [inner for body in bodies_of(node) for inner in body.node]


def _restore_function_names(model: ModelProto, copies: Sequence[tuple[FunctionKey, FunctionProto]]) -> None:
    """Replaces each function that is no longer called by one of its copies, under its own name.

    Callers are handled before the functions that they call.
    """
    for key, copy in reversed(copies):
        if key in functions_of(model) and key not in map(callee_of, all_nodes(model)):
            keep_items(model.functions, lambda each: (each.domain, each.name, each.overload) != key)  # noqa: B023
            copy_key = (copy.domain, copy.name, copy.overload)
            functions_of(model)[copy_key].name = key[1]
            for node in all_nodes(model):
                if callee_of(node) == copy_key:
                    node.op_type = key[1]
