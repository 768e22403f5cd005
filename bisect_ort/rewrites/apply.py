"""Runs rewrites and mends, and joins what a rewrite makes to the rest of the graph."""

import contextlib
import logging
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from pathlib import Path

from onnx import ModelProto, NodeProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import place_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import copy_of, is_constant, operator_of, rename_in_node
from bisect_ort.rewrites.registry import Mend, Rewrite
from bisect_ort.rewrites.site import Refusal, Site, require
from bisect_ort.rewrites.wiring import match_chain, needed_for
from bisect_ort.units import one_line

RAISED = "bisect-ort's own code raised"
HomeOf = Callable[[NodeProto], Hashable]  # tells which body or call of a function a node of a flattened model is in
_log = logging.getLogger(__name__)


class Crash(Refusal):
    """A rewrite or a mend has raised an error. A malformed node can cause that, and others may still help."""


def replacement_for(
    node: NodeProto, facts: Facts, rewrites: Sequence[Rewrite], home_of: HomeOf | None = None
) -> list[NodeProto]:
    """Returns the nodes that take the place of `node`. Each further rewrite works on what the one before has made.

    Raises `Refusal` unless every rewrite applies somewhere.
    """
    nodes = [node]
    for rewrite in rewrites:
        made, refusal = dict[int, list[NodeProto]](), Refusal(f"{rewrite.name} is for other operators")
        for position, each in enumerate(nodes):
            if rewrite.is_for(each) and not is_constant(each) and place_of(each).output:
                try:
                    with _errors_as_crashes(rewrite.name, each.op_type):
                        made[position] = _built(each, facts, rewrite, home_of)
                except Refusal as error:
                    refusal = error
        if not made:
            raise refusal
        nodes = [new for position, old in enumerate(nodes) for new in made.get(position, [old])]
    return nodes


def mended_model(case: Case, facts: Facts, suspects: Set[str], mend: Mend) -> ModelProto:
    """Returns the model after a mend. Raises `Refusal` if the mend does not apply or changes nothing."""
    with _errors_as_crashes(mend.name, "the model"):
        model = mend.edit(case, facts, suspects)
    require(model != case.model, "it has that form already")
    return model


def chain_before(node: NodeProto, facts: Facts, rewrite: Rewrite) -> list[NodeProto]:
    """Returns the other nodes of the rewrite's chain that ends in `node`. Raises `Refusal` if no formula matches."""
    if rewrite.links:
        return list(rewrite.links(node, facts))
    formulas = [formula for formula in rewrite.chains if formula.startswith(f"{operator_of(node)}(")]
    matches = (match_chain(formula, node, facts.producer) for formula in formulas)
    return require(next(filter(None, matches), None), f"it is not the end of {' or '.join(formulas)}")


def _built(node: NodeProto, facts: Facts, rewrite: Rewrite, home_of: HomeOf | None) -> list[NodeProto]:
    """Returns what one rewrite makes of a node, and checks that it has overlooked no attribute and no output."""
    site, chain = Site(node, facts), chain_before(node, facts, rewrite) if rewrite.chains else []
    is_together = not home_of or all(home_of(each) == home_of(node) for each in chain)
    require(is_together, "its chain crosses the edge of a body or a function")
    sites = [site, *(Site(each, facts, last=site) for each in chain)]
    for each in sites if rewrite.operators else ():
        each.require_known_attributes()
    given = rewrite.build(*sites)
    results = list(map(site.narrowed, [given] if isinstance(given, str) else given))
    require(not any(node.output[len(results) :]), "it has optional outputs that the rewrite cannot give")
    needed = needed_for([result for result, output in zip(results, node.output, strict=False) if output], site.made)
    for each in sites:
        if not any(each.repeats.intersection(new.output) for new in needed):  # a repeated node keeps its attributes
            each.require_considered_attributes()
    nodes = _with_outputs_named(node.output, results, needed, facts)
    require(nodes != [node], "it has that form already")
    return nodes


def _with_outputs_named(
    outputs: Sequence[str], results: Sequence[str], made: Sequence[NodeProto], facts: Facts
) -> list[NodeProto]:
    """Returns the nodes that give `results` under the names of `outputs`, by an Identity if need be."""
    nodes, names = list(map(copy_of, made)), dict[str, str]()
    computed = {name for node in nodes for name in node.output}
    for output, result in zip(outputs, results, strict=False):
        if output and result in computed and result not in names:
            names[result] = output
        elif output:
            nodes.append(helper.make_node("Identity", [result], [output], facts.new_name(f"{output}/Identity")))
    for node in nodes:
        rename_in_node(node, names)
    return nodes


@contextlib.contextmanager
def _errors_as_crashes(name: str, subject: str) -> Iterator[None]:
    """Logs an unexpected error of the rewrite `name`, and raises `Crash` in its place."""
    try:
        yield
    except (Refusal, BisectError, OSError):  # the last two come from running a model, and concern the whole run
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [each for each in frames if "bisect_ort" in Path(each.filename).parts][-1]
        text = f"{RAISED} {type(error).__name__} on {subject}, at {Path(frame.filename).name}:{frame.lineno}"
        _log.warning("With the rewrite %s, %s: %s", name, text, one_line(str(error), 200))
        _log.debug("Where %s raised", name, exc_info=True)
        raise Crash(text) from error
