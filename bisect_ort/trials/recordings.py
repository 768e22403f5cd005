"""Keeps the reference's latest outputs, so that it need not run the same model on the same inputs again."""

from collections.abc import Collection, Hashable

from bisect_ort.graph.case import Case, Feeds, key_of_run
from bisect_ort.graph.operators import draws_numbers
from bisect_ort.graph.walk import RUNTIME_DOMAIN, all_nodes
from bisect_ort.trials.runner import Observation, Run

KEPT_MODELS = 2


def _may_remember(case: Case) -> bool:
    """Whether a session of the model may keep state from one run to the next."""
    return any(
        draws_numbers(node) or node.domain not in ("", "ai.onnx", "ai.onnx.ml", RUNTIME_DOMAIN)
        for node in all_nodes(case.model)
    )


class Recordings:
    """The outputs by model and by run. Each repeat of a trial needs them, as do the same inputs in another order."""

    def __init__(self) -> None:
        self.held: Collection[bytes] = ()  # models whose outputs stay, however many others follow
        self._last: tuple[Hashable, Run] | None = None
        self._by_model: dict[bytes, dict[Hashable, Run]] = {}  # the least recently used first; one run in each

    def add(self, case: Case, run: Run) -> None:
        self._last = None if run.seen.skipped_runs else (case.content_key, run)
        known = self._by_model.pop(case.serialized, {})
        for model in [model for model in self._by_model if model not in self.held][: 1 - KEPT_MODELS]:
            del self._by_model[model]
        self._by_model[case.serialized] = known | {
            key_of_run(case.runs[number]): Run(run.seen, [outputs])
            for number, outputs in enumerate(run.outputs)
            if number not in run.seen.skipped_runs
        }

    def run_of(self, case: Case) -> Run | None:
        """Returns the last run, if it was of this very case."""
        return self._last[1] if self._last and self._last[0] == case.content_key else None

    def passing_session_of(self, case: Case) -> Observation | None:
        """Returns a session that has got through the only inputs of this case, perhaps among others."""
        known = self._by_model.get(case.serialized, {}).get(key_of_run(case.runs[0])) if len(case.runs) == 1 else None
        return known.seen if known else None

    def outputs_of(self, case: Case) -> list[Feeds] | None:
        """Returns the outputs if each run's are known, and the model keeps no state from one run to the next."""
        known = self._by_model.get(case.serialized, {})
        if not case.runs or any(key_of_run(run) not in known for run in case.runs) or _may_remember(case):
            return None
        return [known[key_of_run(run)].outputs[0] for run in case.runs]

    def missing_of(self, case: Case) -> Case:
        """Returns the case with only those runs whose outputs are not known, each once, if that gives the same."""
        known = self._by_model.get(case.serialized, {})
        missing = {key: run for run in case.runs if (key := key_of_run(run)) not in known}
        is_shorter = 0 < len(missing) < len(case.runs) and not _may_remember(case)
        return case.with_runs(list(missing.values())) if is_shorter else case
