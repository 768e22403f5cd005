"""The user's model, as the workflow sees it."""

from dataclasses import dataclass
from functools import cached_property

from onnx import NodeProto

from bisect_ort.errors import BadInputError
from bisect_ort.graph.case import Case
from bisect_ort.graph.hoist import with_unique_names
from bisect_ort.graph.walk import all_nodes
from bisect_ort.inputs.gather import Inputs
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.target import Target


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The model under examination, its inputs, and what it is to run on."""

    name: str
    original: Case  # with its weights repacked, so that slices can share them
    untouched: Case  # runs the user's own file, where that is possible
    inputs: Inputs
    input_problem: BadInputError | None = None  # why there are no inputs
    target: Target
    command: list[str] | None = None  # of --test
    environment: Environment

    @cached_property
    def origins(self) -> Case:
        """The original, with the names that values get when bodies that share a name are taken apart."""
        return self.original.with_model(with_unique_names(self.original.model))

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in all_nodes(self.origins.model) for name in node.output}
