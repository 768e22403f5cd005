import re

from hypothesis import given
from hypothesis import strategies as st

from bisect_ort.render import text


@given(st.text() | st.text("`\n\r :#[a"))
def test_no_text_leaves_its_block_or_becomes_a_ci_command(anything):
    fence, *lines, last = text.code_block(anything).split("\n")
    assert fence == last + "text"
    assert not any(last in line for line in lines)
    assert not re.search(r"^\s*::|##\w*\[|[\r\x1b]", text.inert(anything), re.M)
