"""What the graph has put into a sequence or an optional is read without it."""

import numpy as np
import pytest

from build_samples import noise, parse
from proving import agree

STORED = {"first": np.int64(0), "last": np.int32(-1), "third": np.int64(2)}


def case_of(workshop, nodes):
    model = parse(f"g (float[N,2] A, float[N,2] B, int64 at) => (float[1] Y) {{ {nodes} }}", 18, **STORED)
    model.graph.output[0].ClearField("type")
    return workshop.case(model, A=noise(3, 2), B=noise(3, 2) + 1, at=np.array(1, np.int64))


@pytest.mark.parametrize(
    "nodes",
    [
        "S = SequenceConstruct(A, B)  Y = SequenceAt(S, last)",
        "S = SequenceConstruct(A, B)  T = SequenceInsert(S, A, last)  Y = ConcatFromSequence<axis=-1, new_axis=1>(T)",
        "S = SequenceConstruct(A, B, A)  T = SequenceErase(S, first)  Y = ConcatFromSequence<axis=0>(T)",
        "S = SequenceConstruct(A, B)  T = SequenceErase(S)  Y = SequenceAt(T, last)",
        "S = SequenceEmpty<dtype=1>()  T = SequenceInsert(S, B)  Y = SequenceLength(T)",
        "S = Optional(A)  Y = OptionalGetElement(S)",
        "S = Optional<type=float[2]>()  Y = OptionalHasElement(S)",
        "Y = OptionalHasElement(A)",
    ],
)
def test_no_container_is_left(workshop, nodes):
    after = workshop.rewritten("without_the_container", case := case_of(workshop, nodes))
    assert [each for each in after.operators if "Sequence" in each or "Optional" in each] == []
    assert agree(workshop.outputs(after), workshop.outputs(case))


@pytest.mark.parametrize(
    "nodes",
    [
        "S = SequenceConstruct(A, B)  Y = SequenceAt(S, at)",
        "S = SequenceConstruct(A, B)  Y = SequenceAt(S, third)",
        "S = SplitToSequence(A)  T = SequenceInsert(S, B)  Y = SequenceLength(T)",
        "S = SequenceEmpty<dtype=1>()  Y = ConcatFromSequence<axis=0>(S)",
        "S = SequenceConstruct(A, B)  T = Optional(S)  Y = OptionalGetElement(T)",
    ],
    ids=["a fed position", "one past the end", "unknown elements", "nothing to join", "a sequence in an optional"],
)
def test_a_container_stays_unless_its_elements_are_known(workshop, nodes):
    assert workshop.rewritten("without_the_container", case_of(workshop, nodes)) is None
