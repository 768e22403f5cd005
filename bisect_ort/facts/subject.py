"""A whole model under examination, and the model that it was converted from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from bisect_ort.errors import BadInputError
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import Flattened, flattened
from bisect_ort.inputs.gather import Inputs
from bisect_ort.known.records import KnownFault
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.target import Target
from bisect_ort.trials.runner import Script


@dataclass(frozen=True)
class Original:
    """The model that `--original` names."""

    name: str
    case: Case  # takes the inputs of the converted model, and has its names for the outputs
    origins: Flattened


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A whole model, its inputs, and how it is to be run: the user's own, or one with a remedy."""

    name: str
    case: Case  # with its weights repacked, so that slices can share them
    untouched: Case  # runs the model's own file, where that is possible
    inputs: Inputs
    input_problem: BadInputError | None = None  # why there are no inputs
    target: Target
    target_name: str | None = None  # with --target
    threads: int = 1  # of --threads. Only the check of threads gives them to a target.
    known_faults: Sequence[KnownFault] = ()  # of its target
    command: list[str] | None = None  # of --test
    script: Script | None = None  # runs it in stages
    environment: Environment
    scratch: Path  # for the files that are made of it, until they are published
    is_in_a_used_process: bool = False  # its first trial runs in a worker that has served another model
    has_external_data: bool = False
    has_test_data_beside: bool = False  # with outputs, whether or not the inputs were taken from there
    resume_command: str | None = None  # goes on with this run; None if the model or its inputs came from memory
    is_users_own: bool = True

    def with_case(self, case: Case, file: Path | None = None) -> "Subject":
        """Returns a subject with another model and the same inputs. `file` holds that, if it has been written."""
        case = case.with_runs(self.case.runs)
        return replace(self, case=case, untouched=replace(case, file=file), is_users_own=False)

    def on_the_target_of(self, other: "Subject") -> "Subject":
        on_target = replace(self, target=other.target, target_name=other.target_name)
        return replace(on_target, environment=other.environment, known_faults=other.known_faults)

    def command_with(self, flag: str) -> str | None:
        """Returns the command that resumes this run with one more flag."""
        return self.resume_command and f"{self.resume_command} {flag}"

    @cached_property
    def origins(self) -> Flattened:
        """The flattened model, which traces the names in a slice back to their places."""
        return flattened(self.case.model)

    @property
    def has_bodies(self) -> bool:
        return not {"If", "Loop", "Scan"}.isdisjoint(self.case.operators)

    @property
    def producer(self) -> str | None:
        """The tool that the model names as its writer."""
        model = self.case.model
        return f"{model.producer_name} {model.producer_version}".strip()[:100] if model.producer_name else None
