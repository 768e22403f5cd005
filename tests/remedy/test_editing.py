"""The edits of a fix name their rewrites, and a stored answer must find the same ones in every later release."""

from pathlib import Path

from bisect_ort.remedy.editing import rewrites_on
from bisect_ort.rewrites.registry import MENDS
from bisect_ort.runtime.providers import provider_named


def test_each_rewrite_has_an_identity_of_its_own_and_no_released_one_is_gone():
    identities = [each.identity for each in (*rewrites_on(provider_named("dml")), *MENDS)]
    released = (Path(__file__).parents[1] / "data/answer-1/identities.txt").read_text().splitlines()
    assert len(set(identities)) == len(identities)
    assert set(released) <= set(identities)
