"""The kinds of remedy, in the order in which they are tried."""

from bisect_ort.facts.fix import Remedies
from bisect_ort.remedy.pinning_nodes import pin_nodes
from bisect_ort.remedy.request import Request
from bisect_ort.remedy.split import split_model
from bisect_ort.remedy.suggestion import suggest_fix
from bisect_ort.remedy.workaround import change_settings
from bisect_ort.trials.trials import Trials

# Each takes the remedies so far, decides whether it applies, and adds only what it has run.
KINDS = (change_settings, suggest_fix, pin_nodes, split_model)


def find_remedies(trials: Trials, request: Request, remedies: Remedies) -> Remedies:
    for add_remedy in KINDS:
        remedies = add_remedy(trials, request, remedies)
    return remedies
