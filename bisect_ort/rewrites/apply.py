"""Runs rewrites on nodes, and joins what they make to the rest of the graph."""

import contextlib
import logging
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from contextvars import ContextVar
from pathlib import Path

from onnx import ModelProto, NodeProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import place_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import copy_of, is_constant, reads_of, rename_in_node
from bisect_ort.rewrites.registry import Mend, Rewrite
from bisect_ort.rewrites.site import Site, Unproven, require
from bisect_ort.units import one_line

RAISED = "bisect-ort's own code raised"
_log = logging.getLogger(__name__)
_on_error: ContextVar[Callable[[str, str], None] | None] = ContextVar("on_error", default=None)


def replacement_for(node: NodeProto, facts: Facts, rewrites: Sequence[Rewrite]) -> list[NodeProto] | None:
    """The nodes that take the place of `node`. Each further rewrite works on what the one before it has made.

    None unless every rewrite applies somewhere.
    """
    nodes = [node]
    for rewrite in rewrites:
        made = [None if is_constant(each) else _rewritten(each, facts, rewrite) for each in nodes]
        if not any(made):
            return None
        nodes = [new for old, replacement in zip(nodes, made, strict=True) for new in replacement or [old]]
    return nodes


def _rewritten(node: NodeProto, facts: Facts, rewrite: Rewrite) -> list[NodeProto] | None:
    if rewrite.is_for(node) and place_of(node).output:
        with _giving_up_on_errors(rewrite.name, node.op_type):
            return built(node, facts, rewrite)
    return None


def mended_model(case: Case, facts: Facts, suspects: Set[str], mend: Mend) -> ModelProto | None:
    with _giving_up_on_errors(mend.name, "the model"):
        return mend.edit(case, facts, suspects)
    return None


@contextlib.contextmanager
def reporting_errors(on_error: Callable[[str, str], None]) -> Iterator[None]:
    """Within the block, `on_error` gets the name of each rewrite that raises, and a text that says what it raised."""
    token = _on_error.set(on_error)
    try:
        yield
    finally:
        _on_error.reset(token)


@contextlib.contextmanager
def _giving_up_on_errors(name: str, subject: str) -> Iterator[None]:
    """A malformed node can make a rewrite raise anything, and may be the very fault. Other rewrites may still help."""
    try:
        yield
    except (BisectError, OSError):  # these come from running a model, and concern the whole run
        raise
    except Unproven:
        return
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [each for each in frames if Path(each.filename).is_relative_to(Path(__file__).parents[2])][-1]
        where = f"{Path(frame.filename).name}:{frame.lineno}"
        text = f"{RAISED} {type(error).__name__} on {subject}, at {where}"
        _log.warning("With the rewrite %s, %s: %s", name, text, one_line(str(error), 200))
        _log.debug("Where %s raised", name, exc_info=True)
        if on_error := _on_error.get():
            on_error(name, text)


def built(node: NodeProto, facts: Facts, rewrite: Rewrite) -> list[NodeProto]:
    """What one rewrite makes of a node. Raises `Unproven` if it does not apply.

    A rewrite that repeats the node hands its attributes on. Any other must have looked at each one that is set.
    """
    site = Site(node, facts)
    require(not rewrite.operators or site.has_only_known_attributes)
    results = rewrite.build(site)
    results = list(map(site.narrowed, [results] if isinstance(results, str) else results or ()))
    require(results and not any(node.output[len(results) :]))
    is_repeated = any(site.repeats.intersection(each.output) for each in needed_for(results, site.made))
    require(is_repeated or not site.has_overlooked_an_attribute)
    nodes = _giving(node.output, results, site.made, facts)
    require(nodes != [node])
    return nodes


def _giving(outputs: Sequence[str], results: Sequence[str], made: Sequence[NodeProto], facts: Facts) -> list[NodeProto]:
    """The nodes that `results` need, with those values named as `outputs`."""
    nodes, names = list(map(copy_of, made)), dict[str, str]()
    computed = {name for node in nodes for name in node.output}
    for output, result in zip(outputs, results, strict=False):
        if output and result in computed and result not in names:
            names[result] = output
        elif output:
            nodes.append(helper.make_node("Identity", [result], [output], facts.new_name(f"{output}/Identity")))
    for node in nodes:
        rename_in_node(node, names)
    return needed_for(outputs, nodes)


def needed_for(values: Collection[str], nodes: Sequence[NodeProto]) -> list[NodeProto]:
    needed, kept = set(filter(None, values)), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(reads_of(node))
    return kept[::-1]
