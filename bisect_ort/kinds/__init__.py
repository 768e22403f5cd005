"""The steps of each kind of fault, from the first failure to the cause. `steps_for` picks those of a fault."""

from typing import Any

from bisect_ort.examine.conversion.fault import ConversionFault
from bisect_ort.facts.fault import Fallback, Fault, Race, RunFailure, WrongResult
from bisect_ort.kinds.conversion import ConversionSteps
from bisect_ort.kinds.fallback import FallbackSteps
from bisect_ort.kinds.race import RaceSteps
from bisect_ort.kinds.run_failure import RunFailureSteps
from bisect_ort.kinds.steps import Steps
from bisect_ort.kinds.wrong_result import WrongResultSteps
from bisect_ort.trials.harness import Harness

_STEPS: dict[type[Fault], type[Steps[Any]]] = {
    RunFailure: RunFailureSteps,
    WrongResult: WrongResultSteps,
    ConversionFault: ConversionSteps,
    Fallback: FallbackSteps,
    Race: RaceSteps,
}


def steps_for(harness: Harness, fault: Fault) -> Steps[Fault]:
    return _STEPS[type(fault)](harness)
