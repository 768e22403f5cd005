"""The kinds of remedy, in the order in which they are tried."""

from bisect_ort.remedies.pinning import pin_nodes
from bisect_ort.remedies.request import Remedies, Request
from bisect_ort.remedies.settings import change_settings
from bisect_ort.remedies.split import split_model
from bisect_ort.remedies.suggestion import suggest_fix
from bisect_ort.trials.trials import Trials

# Each takes the remedies so far, decides whether it applies, and adds only what it has run.
KINDS = (change_settings, suggest_fix, pin_nodes, split_model)


def find_remedies(trials: Trials, request: Request, remedies: Remedies) -> Remedies:
    for add_remedy in KINDS:
        remedies = add_remedy(trials, request, remedies)
    return remedies
