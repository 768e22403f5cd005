"""What a session of a whole model has shown, with the outputs, so that later questions need no further session."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisect_ort.graph.case import Case, Feeds, key_of_run
from bisect_ort.trials.runner import Observation, Trial

QUICK_SESSION_SECONDS = 0.5


@dataclass(frozen=True)
class Shown:
    """Some runs of one session. The outputs are on the disk for as long as this lives, and a resumed run has none."""

    case: Case
    trial: Trial
    seen: Observation
    outputs: Sequence[Feeds] = ()

    @property
    def is_quick(self) -> bool:
        """Whether the whole session was so quick that another one costs the user next to nothing."""
        return self.seen.seconds < QUICK_SESSION_SECONDS

    def of_runs(self, numbers: range) -> "Shown":
        """Returns what concerns these runs, numbered from 0. The seconds and the memory stay those of the session."""
        part, seen = slice(numbers.start, numbers.stop), self.seen
        differences = seen.differences and [
            replace(each, run=each.run - numbers.start) for each in seen.differences if each.run in numbers
        ]
        seen = replace(seen, differences=differences, run_seconds=seen.run_seconds[part])
        return Shown(self.case.with_runs(self.case.runs[part]), self.trial, seen, self.outputs[part])

    def seconds_of(self, feeds: Feeds) -> list[float]:
        """Returns how long each run with these inputs took."""
        timed = zip(self.case.runs, self.seen.run_seconds, strict=False)
        return [seconds for run, seconds in timed if key_of_run(run) == key_of_run(feeds)]
