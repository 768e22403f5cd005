"""Tries every part of a model on its own, fed the reference's values. Many parts share one trial."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bisect_ort.examine.numerics.search_notes import SearchNotes
from bisect_ort.examine.numerics.windows import Known, Nodes, NotYetKnownError, Pack, Question, Window
from bisect_ort.examine.numerics.wrong_slice import WrongSlice
from bisect_ort.examine.parts import ByOutput, run_parts
from bisect_ort.facts.measurements import PartChecked
from bisect_ort.failure.compare import INFINITE, Difference
from bisect_ort.failure.precision import BY_NAME, precision_of
from bisect_ort.failure.thresholds import Threshold, worst_by_allowance
from bisect_ort.graph.case import Case
from bisect_ort.graph.operators import random_nodes
from bisect_ort.graph.packs import origin_in_pack
from bisect_ort.graph.slices import cut
from bisect_ort.graph.walk import keep_items, reads_of
from bisect_ort.slicing.search import LOCAL
from bisect_ort.slicing.sequences import minimize, shortest_stretch
from bisect_ort.slicing.slicer import Slicer
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation

PACKS_FOR_A_LARGE_MODEL = 8
NODES_OF_A_SMALL_PACK = 512
# A provider may compile each slice into a graph with memory of its own, which no count of bytes shows beforehand.
NODES_OF_A_SLOW_MODELS_PACK = 128
FEWEST_BYTES_OF_A_PACK, MOST_BYTES_OF_A_PACK = 8 * 1024**2, 256 * 1024**2
SHARE_OF_MEMORY = 4  # a pack's weights and inputs leave room for its outputs, and for what lies between
MOST_BYTES_OF_OPEN_WINDOWS = 1024**3  # of their inputs, which wait on the disk
ASKED_AHEAD = 7
_Sign = Callable[[list[Difference] | None], bool]


class Scan:
    """Checks a model in windows of neighbouring nodes, which overlap by half, and narrows down those that are off.

    In each round, the slices that all open windows ask for are tried in a few packs. If the model is slow, one node may
    be what takes its time and its memory. No pack then has a node twice, and no slice is tried before it is needed.
    """

    def __init__(
        self,
        harness: Harness,
        oracle: Oracle,
        slicer: Slicer,
        judge: Callable[[Case], WrongSlice | None],
        learned: SearchNotes,
    ) -> None:
        """Prepares the scan. `judge` has the last word on a slice that nudges do not explain."""
        self._learned = learned
        self.parts: list[PartChecked] = []
        self._harness, self._oracle, self._slicer, self._judge_case = harness, oracle.weighing("nudges"), slicer, judge
        of_a_quick_model = max(NODES_OF_A_SMALL_PACK, 2 * len(slicer.index.operators) // PACKS_FOR_A_LARGE_MODEL)
        self._pack_nodes = of_a_quick_model if learned.is_quick else NODES_OF_A_SLOW_MODELS_PACK
        self._pack_bytes = min(max(learned.memory // SHARE_OF_MEMORY, FEWEST_BYTES_OF_A_PACK), MOST_BYTES_OF_A_PACK)
        self._random = random_nodes(slicer.index)
        self._known: Known = {False: {}, True: {}}
        self._judged: set[Nodes] = set()
        self._lost: set[str] = set()  # values that the provider cannot give as outputs

    def run(self, order: Sequence[int]) -> WrongSlice | None:
        """Checks the nodes in this order, and returns the first wrong slice, or None."""
        starts = range(0, max(1, len(order) - LOCAL // 2), LOCAL // 2)
        all_windows = (tuple(p for p in order[at : at + LOCAL] if p not in self._random) for at in starts)
        recorder = self._slicer.recorder
        windows = recorder.in_batches(list(filter(None, all_windows)), lambda nodes: cut(recorder.index, nodes).inputs)
        still_open, held_bytes, done = list[Window](), 0, 0
        places = {position: place for place, position in enumerate(order)}
        self._harness.progress.show_parts(done, len(starts))
        for pack in self._packs_of(self._first_question(nodes, still_open) for nodes in windows):
            self._try(pack)
            if sum(window.shown[nodes] is None for window, nodes, _ in pack) > max(2, len(pack) / 8):
                self._slicer = replace(self._slicer, frozen=True)  # the provider refuses cuts with unknown sizes
            for window, nodes, case in pack:
                self._take_note(places[nodes[0]], case, window.shown[nodes] or [])
                if window.shown[nodes] is None or _sign_of_trouble(window.shown[nodes]):
                    still_open.append(window)
                    held_bytes += case.fed_bytes
            self._harness.progress.show_parts(done := done + len(pack), len(starts))
            if held_bytes > MOST_BYTES_OF_OPEN_WINDOWS:
                if wrong_slice := self._settle(still_open):
                    return wrong_slice
                still_open[:], held_bytes = [], 0
        self._harness.progress.show_parts(len(starts), len(starts))
        self.parts.sort(key=lambda part: part.position)
        return self._settle(still_open)

    def _take_note(self, place: int, case: Case, differences: list[Difference]) -> None:
        """Records a part's error for the report. One that needed no measurement has the least allowance of its type."""
        worst = worst_by_allowance(differences) or Threshold().worst(differences)
        if worst and worst.allowance:
            allowance = worst.relative / worst.allowance.times if 0 < worst.allowance.times < INFINITE else None
            self._learned.note_measured(case, differences)
            if not worst.allowance.is_exceeded:  # that is for a trial of its own to say
                self._learned.worst_part = worst_by_allowance(filter(None, [self._learned.worst_part, worst]))
        else:
            allowance = None
        least = (BY_NAME[worst.precision] if worst else precision_of(case.model)).least_allowance
        self.parts.append(PartChecked(place, worst.relative if worst else 0, allowance or least))

    def _first_question(self, nodes: Nodes, still_open: list[Window]) -> Question | None:
        """Opens a window. It keeps its own inputs, so its slices never need the model above it to run again."""
        case, recorder = self._slicer.build(nodes), self._slicer.recorder
        slicer = replace(self._slicer, recorder=recorder.knowing(cut(recorder.index, nodes).inputs))
        window = Window(nodes, slicer, self._known, ASKED_AHEAD if self._learned.is_quick else 0)
        if case is None:
            window.shown[nodes] = None
            still_open.append(window)
            return None
        return window, nodes, case

    def _settle(self, windows: Sequence[Window]) -> WrongSlice | None:
        """Narrows down the open windows, round by round, until one gives a wrong slice or none is left."""
        while windows:
            waiting = []
            for window in windows:
                try:
                    if wrong_slice := self._examine(window, window.nodes, set()):
                        return wrong_slice
                except NotYetKnownError:
                    waiting.append(window)
            for pack in self._packs_of(self._questions_of(waiting)):
                self._try(pack)
            windows = waiting
        return None

    def _questions_of(self, windows: Sequence[Window]) -> Iterator[Question]:
        asked = set[tuple[bool, Nodes]]()
        for window in windows:
            wanted, window.wanted = window.wanted, []
            for nodes in wanted:
                if nodes in window.shown or (window.slicer.frozen, nodes) in asked:
                    continue
                asked.add((window.slicer.frozen, nodes))
                if case := window.slicer.build(nodes):
                    yield window, nodes, case
                else:
                    window.shown[nodes] = None

    def _packs_of(self, questions: Iterable[Question | None]) -> Iterator[list[Question]]:
        """Yields each pack as soon as it is full."""
        packs: list[Pack] = []
        for question in filter(None, questions):
            fitting = (each for each in packs if self._learned.is_quick or each.positions.isdisjoint(question[1]))
            if (pack := next(fitting, None)) is None:
                packs.append(pack := Pack())
            pack.add(question)
            if pack.nodes >= self._pack_nodes or pack.data_bytes >= self._pack_bytes:
                packs = [other for other in packs if other is not pack]
                yield pack.questions
        yield from (pack.questions for pack in packs)

    def _try(self, pack: Sequence[Question]) -> None:
        shown = run_parts([case for _, _, case in pack], self._differences_in, self._oracle.target.free_dimensions)
        for (window, nodes, _), own in zip(pack, shown, strict=True):
            window.shown[nodes] = None if own is None else [replace(each, output=name) for name, each in own]

    def _differences_in(self, pack: Case) -> ByOutput[Difference] | None:
        """Runs a pack, as often as a flaky fault needs, and returns its differences.

        It returns None if the pack fails.
        """
        shown: ByOutput[Difference] = []
        for attempt in range(self._oracle.tries):
            seen = self._harness.trials.observe(pack := self._without_lost_outputs(pack), self._oracle.trial(attempt))
            while self._notes_a_lost_output(pack, seen):
                seen = self._harness.trials.observe(
                    pack := self._without_lost_outputs(pack), self._oracle.trial(attempt)
                )
            if seen.differences is None:
                return None
            shown += [(each.output, each) for each in seen.differences]
        return shown

    def _notes_a_lost_output(self, pack: Case, seen: Observation) -> bool:
        """Whether the error names a new output that a fusion has swallowed. Only the cut has made that an output."""
        named = re.search(r"producing output: (.+)\.$", seen.failure.message) if seen.failure else None
        outputs = [value.name for value in pack.model.graph.output]
        if not named or named[1] not in outputs or origin_in_pack(named[1])[1] in self._lost:
            return False
        self._lost.add(origin_in_pack(named[1])[1])
        return True

    def _without_lost_outputs(self, pack: Case) -> Case:
        """Drops the swallowed outputs. Their readers are compared instead, and a node without any goes untried."""
        lost = {value.name for value in pack.model.graph.output if origin_in_pack(value.name)[1] in self._lost}
        if not 0 < len(lost) < len(pack.model.graph.output):
            return pack
        model, read = pack.draft(), {name for node in pack.model.graph.node for name in reads_of(node)}
        keep_items(model.graph.output, lambda value: value.name not in lost)
        self._learned.untried.update(origin_in_pack(name)[1] for name in lost - read)
        return pack.with_model(model)

    def _examine(self, window: Window, nodes: Sequence[int], cleared: set[int]) -> WrongSlice | None:
        """Minimizes the nodes that are off, and judges the result.

        A slice that only magnifies rounding could hide a fault beside it, so the search goes on without its last node.
        """
        while nodes := [position for position in nodes if position not in cleared]:
            if window.differences(nodes) is None and not window.slicer.frozen:
                window.slicer = replace(window.slicer, frozen=True)
            if (differences := window.differences(nodes)) is None:
                return self._examine_halves(window, nodes, cleared)
            if (sign := _sign_of_trouble(differences)) is None:
                return None
            wrong = self._narrowed(window, nodes, differences, sign)
            alone = [] if self._learned.is_quick else [(position,) for position in wrong]
            window.require(alone)
            if wrong_slice := next(filter(None, (self._judge(window, each) for each in (tuple(wrong), *alone))), None):
                return wrong_slice
            cleared.add(wrong[-1])
        return None

    def _narrowed(self, window: Window, nodes: Sequence[int], differences: list[Difference], sign: _Sign) -> list[int]:
        """Returns a few of the nodes that show the same sign of trouble.

        Delta debugging takes dozens of trials for a chain of which every node is needed. In a slow model, a chain that
        rounding explains is only cut at both ends, and the caller then tries each of its nodes alone.
        """
        shows, above = partial(_shows, sign, window), self._above_the_first(nodes, differences, sign)
        nodes = above if above and shows(above) else list(nodes)
        if not self._learned.is_quick:
            nodes = shortest_stretch(nodes, shows)
            if not _is_unexplained(window.differences(nodes)):
                return nodes
        return minimize(nodes, shows, allow_empty=False, expect=window.expect)

    def _above_the_first(self, nodes: Sequence[int], differences: list[Difference], sign: _Sign) -> list[int]:
        """Returns those of the nodes that compute the first output with this sign of trouble. They usually suffice."""
        index, own = self._slicer.index, set(nodes)
        troubled = [each.output for each in differences if sign([each]) and index.producer.get(each.output) in own]
        first = sorted(troubled, key=lambda name: nodes.index(index.producer[name]))[:1]
        above = index.ancestors(first, lambda name: index.producer.get(name) not in own)
        return [position for position in nodes if position in above]

    def _examine_halves(self, window: Window, nodes: Sequence[int], cleared: set[int]) -> WrongSlice | None:
        """Examines each half of some nodes that cannot be built, run or compared together."""
        if len(nodes) == 1:
            self._learned.untried.update(self._slicer.index.writes[nodes[0]][:1])
            return None
        first, second = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
        return self._examine(window, first, cleared) or self._examine(window, second, cleared)

    def _judge(self, window: Window, nodes: Nodes) -> WrongSlice | None:
        """Judges a slice once, in a trial of its own, since a pack is not enough to show a fault."""
        if nodes in self._judged or not _is_unexplained(window.shown[nodes]):
            return None
        self._judged.add(nodes)
        case = window.slicer.build(nodes)
        return self._judge_case(case) if case else None


def _is_unexplained(differences: list[Difference] | None) -> bool:
    return any(each.allowance and each.allowance.is_exceeded for each in differences or ())


def _has_plain_error(differences: list[Difference] | None) -> bool:
    """Whether an error is large, even if rounding explains it. A node that magnifies rounding may hide a fault."""
    measured = filter(None, (each.allowance for each in differences or ()))
    return any(allowance.is_error_plain and not allowance.is_reference_off for allowance in measured)


def _sign_of_trouble(differences: list[Difference] | None) -> _Sign | None:
    return next((sign for sign in (_is_unexplained, _has_plain_error) if sign(differences)), None)


def _shows(sign: _Sign, window: Window, nodes: Sequence[int]) -> bool:
    return sign(window.differences(nodes))
