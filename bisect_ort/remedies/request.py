"""What a search for remedies is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bisect_ort.diagnosis.evidence import Evidence
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import Flattened
from bisect_ort.output.report import Experiment, Fix, NoFix, Split, SuggestedFix, Workaround
from bisect_ort.remedies.workpiece import Suspect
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


@dataclass(frozen=True)
class Remedies:
    """The remedies that have been found, and what was tried."""

    workaround: Workaround | None = None
    split: Split | None = None
    fix: Fix | None = None
    no_fix: NoFix | None = None
    suggested_fix: SuggestedFix | None = None
    folders: tuple[Path, ...] = ()  # verified files, still in the scratch folder, to publish under the same names
    experiments: tuple[Experiment, ...] = ()
    notes: tuple[str, ...] = ()
