"""What a search for remedies is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bisect_ort.facts.diagnosis import Evidence
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import Flattened
from bisect_ort.remedy.workpiece import Suspect
from bisect_ort.runtime.links import Plugins
from bisect_ort.settings.options import Options
from bisect_ort.trials.oracle import Oracle


@dataclass(frozen=True, kw_only=True)
class Request:
    """A failing model, and all that has been learned about its faults."""

    whole: Case  # the user's own file, with the runs that fail
    origins: Flattened
    needs_functions: bool  # the failure goes when they are inlined, so `culprits` has calls and not their nodes
    is_cut_short: bool  # a limit ended the search for further faults
    oracle: Oracle  # of the first fault
    evidence: Sequence[Evidence | None]  # for each confirmed fault; None if it was not diagnosed
    suspects: Sequence[Suspect]  # the faults that were diagnosed
    culprits: frozenset[str]  # the outputs of the main graph's failing nodes
    options: Options
    onnxruntime: str
    plugins: Plugins
    resume_command: str | None
    scratch: Path
