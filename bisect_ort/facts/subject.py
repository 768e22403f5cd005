"""The user's model, as the workflow sees it."""

from dataclasses import dataclass
from functools import cached_property

from bisect_ort.errors import BadInputError
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import Flattened, flattened
from bisect_ort.inputs.gather import Inputs
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.target import Target


@dataclass(frozen=True)
class Source:
    """The model that the user's was converted from."""

    name: str
    case: Case  # takes the inputs of the converted model, and has its names for the outputs
    origins: Flattened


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
    source: Source | None = None  # with --original
    has_external_data: bool = False
    resume_command: str | None = None  # goes on with this run; None if the model or its inputs came from memory

    @cached_property
    def origins(self) -> Flattened:
        """Traces the names in a slice back to the user's model."""
        return flattened(self.original.model)

    @property
    def has_bodies(self) -> bool:
        return not {"If", "Loop", "Scan"}.isdisjoint(self.original.operators)

    @property
    def producer(self) -> str | None:
        """The tool that the model names as its writer."""
        model = self.original.model
        return f"{model.producer_name} {model.producer_version}".strip()[:100] if model.producer_name else None
