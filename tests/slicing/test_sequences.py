from hypothesis import given
from hypothesis import strategies as st

from bisect_ort.slicing.sequences import last_that_holds, minimize, shortest_failing_prefix, shortest_stretch
from bisect_ort.trials.verdict import Verdict


def probing(verdict_of):
    sizes = []
    return sizes, lambda size: sizes.append(size) or verdict_of(size)


def from_size(first):
    return lambda size: Verdict.SAME if size >= first else Verdict.PASS


@given(st.integers(2, 70), st.data())
def test_going_back_finds_the_last_case_that_holds(length, data):
    last, asked = data.draw(st.integers(0, length - 2)), []
    assert last_that_holds(range(length), lambda item: asked.append(item) or item <= last) == last
    assert 0 not in asked
    assert length - 1 not in asked
    assert len(asked) <= 12


@given(st.sets(st.integers(0, 199), max_size=6))
def test_exactly_the_needed_items_remain(needed):
    assert minimize(range(200), lambda kept: needed <= set(kept)) == sorted(needed)


@given(st.integers(0, 10**6))
def test_the_result_is_one_minimal_even_if_failure_is_not_monotone(seed):
    def accept(kept):
        return len(kept) == 20 or hash((seed, *kept)) % 3 == 0

    kept = minimize(range(20), accept, allow_empty=False)
    assert accept(kept)
    assert len(kept) == 1 or not any(accept(kept[:n] + kept[n + 1 :]) for n in range(len(kept)))


@given(st.integers(1, 1000), st.none() | st.integers(1, 1000))
def test_the_shortest_prefix_is_found_whatever_the_hint(first, guess):
    sizes, probe = probing(from_size(first))
    assert shortest_failing_prefix(1000, probe, guess=guess) == first
    assert len(sizes) <= (10 if guess is None else 15)


def test_a_right_hint_takes_two_probes():
    sizes, probe = probing(from_size(700))
    assert (shortest_failing_prefix(1000, probe, guess=700), sizes) == (700, [700, 699])


def test_a_cut_that_gives_another_failure_is_moved():
    _, probe = probing(lambda size: Verdict.OTHER if size == 500 else from_size(100)(size))
    assert shortest_failing_prefix(1000, probe) == 100


def test_a_small_share_makes_fewer_probes_fail():
    def failures(share):
        total = 0
        for first in range(1, 1000, 7):
            sizes, probe = probing(from_size(first))
            assert shortest_failing_prefix(1000, probe, share=share) == first
            total += sum(size >= first for size in sizes)
        return total

    assert failures(1 / 8) < 0.6 * failures(1 / 2)


@given(st.sets(st.integers(0, 39), min_size=1, max_size=4))
def test_a_stretch_runs_from_the_first_needed_item_to_the_last(needed):
    assert shortest_stretch(range(40), needed.issubset) == list(range(min(needed), max(needed) + 1))


@given(st.integers(0, 10**6))
def test_a_stretch_is_accepted_even_if_that_is_not_monotone(seed):
    def accept(items):
        return len(items) == 40 or hash((seed, *items)) % 3 == 0

    assert accept(shortest_stretch(range(40), accept))
