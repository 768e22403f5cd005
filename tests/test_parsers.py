import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisect_ort import BadInputError
from bisect_ort.runtime.ort_log import read_log
from bisect_ort.trials.journal import Journal, intact_records
from bisect_ort.units import format_share, parse_duration, parse_shape, parse_size


def written_journal(path):
    path.unlink(missing_ok=True)
    with contextlib.closing(Journal(path, {"--ep": "cpu"})) as journal:
        for number in range(5):
            journal.put(f"key{number}", {"value": number})
    return path.read_bytes()


def test_quantities():
    assert [parse_size(text) for text in ("2GB", "1.5 gib", "512m", "100")] == [2 << 30, 3 << 29, 512 << 20, 100]
    assert [parse_duration(text) for text in ("90", "1.5m", "2 h")] == [90, 90, 7200]
    assert [parse_shape(text) for text in ("1,3", "1x3", "[1, 3]", "")] == [(1, 3), (1, 3), (1, 3), ()]


@pytest.mark.parametrize("text", ["-1", "0GB", "nan", "1e9", "2 parsecs", "1,,2", "9" * 100, "\u0663"])
@pytest.mark.parametrize("parser", [parse_size, parse_duration, parse_shape])
def test_nonsense_is_refused(parser, text):
    with pytest.raises(BadInputError, match="Cannot read"):
        parser(text)


@given(st.text() | st.text("0123456789,.x[] -gbmsh"))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(BadInputError):
        assert parse_size(text) > 0
    with contextlib.suppress(BadInputError):
        assert parse_duration(text) > 0
    with contextlib.suppress(BadInputError):
        assert parse_shape(",".join(map(str, parse_shape(text)))) == parse_shape(text)


@given(st.data())
def test_a_torn_journal_keeps_every_whole_verdict_and_takes_more(tmp_path, data):
    path = tmp_path / "journal"
    whole = written_journal(path)
    torn = whole[: data.draw(st.integers(whole.index(b"key0"), len(whole)))]
    path.write_bytes(torn + data.draw(st.sampled_from([b"", b"\n\0\0\0", b"\n\xff{"])))
    with contextlib.closing(Journal(path, {"--ep": "cpu"})) as journal:
        journal.put("later", 1)
    with contextlib.closing(Journal(path, {"--ep": "cpu"})) as journal:
        assert journal.get("later") == 1
        for number in range(5):
            is_whole = b'{"value": %d}}' % number in torn
            assert journal.get(f"key{number}") == ({"value": number} if is_whole else None)


@given(st.data())
def test_a_damaged_byte_never_changes_a_verdict(tmp_path, data):
    whole = written_journal(tmp_path / "journal")
    damaged = bytearray(whole)
    damaged[data.draw(st.integers(0, len(whole) - 1))] = data.draw(st.integers(0, 255))
    records, originals = list(intact_records(bytes(damaged))), list(intact_records(whole))
    assert all(record in originals for record in records)
    assert len(records) >= len(originals) - 2


def test_a_journal_names_what_changed(tmp_path):
    written_journal(tmp_path / "journal")
    with pytest.raises(BadInputError, match="--ep changed from cpu to dml"):
        Journal(tmp_path / "journal", {"--ep": "dml"})


def test_the_log_gives_optimizers_and_placements():
    prefix = "[V:onnxruntime:, session_state.cc:1 VerifyEachNodeIsAssignedToAnEp] "
    facts = read_log(
        "GraphTransformer A modified: 0 with status: OK\nGraphTransformer B modified: 1 with status: OK\n"
        f"{prefix} Node(s) placed on [DmlExecutionProvider]. Number of nodes: 2\n"
        f"{prefix}  Add (/a)\n{prefix}  Neg (/b)\n"
        f"{prefix} Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1\n{prefix}  If (/c)\n"
    )
    assert (facts.optimizers, facts.modifying) == (["A", "B"], ["B"])
    assert facts.nodes == {"DmlExecutionProvider": ["Add (/a)", "Neg (/b)"], "CPUExecutionProvider": ["If (/c)"]}


def test_shares_read_as_people_write_them():
    shares = (0.000892, 1.99, 184.21, 3e20)
    assert [format_share(share) for share in shares] == ["0.0892%", "199%", "18,400%", "3e+22%"]
