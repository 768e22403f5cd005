"""The reference's latest outputs. The repeats of a trial all need them, and so do the same inputs in another order."""

from collections.abc import Hashable

from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.operators import draws_numbers
from bisect_ort.graph.walk import RUNTIME_DOMAIN, all_nodes
from bisect_ort.trials.runner import Run

KEPT_MODELS = 2


def _key_of(run: Feeds) -> Hashable:
    return tuple((name, feed.digest) for name, feed in run.items())


class Recordings:
    def __init__(self) -> None:
        self._last: tuple[str, Run] | None = None
        self._by_model: dict[bytes, dict[Hashable, Feeds]] = {}  # the least recently used first

    def add(self, case: Case, run: Run) -> None:
        self._last = case.content_digest, run
        known = self._by_model.pop(case.serialized, {})
        self._by_model = dict(list(self._by_model.items())[1 - KEPT_MODELS :])
        self._by_model[case.serialized] = known | dict(zip(map(_key_of, case.runs), run.outputs, strict=False))

    def run_of(self, case: Case) -> Run | None:
        """If this very case was the last."""
        return self._last[1] if self._last and self._last[0] == case.content_digest else None

    def outputs_of(self, case: Case) -> list[Feeds] | None:
        """If each of its runs is known, and the model cannot remember the runs before it."""
        known = self._by_model.get(case.serialized, {})
        if not case.runs or any(_key_of(run) not in known for run in case.runs):
            return None
        may_remember = any(
            draws_numbers(node) or node.domain not in ("", "ai.onnx", "ai.onnx.ml", RUNTIME_DOMAIN)
            for node in all_nodes(case.model)
        )
        return None if may_remember else [known[_key_of(run)] for run in case.runs]
