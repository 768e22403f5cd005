"""The keys under which the journal holds its answers. They must stay the same when a dataclass gains a field."""

import hashlib
import json
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any

from bisect_ort.graph.case import Case

# Format version 1 spells these fields of `Trial` and `Target` out whatever their values are.
_ALWAYS_SPELLED_OUT = (
    *("compare", "create_only", "fresh", "log", "plot", "attempt"),
    *("provider_options", "session_config", "optimization_level", "disabled_optimizers", "free_dimensions"),
    "custom_ops",
)


def key_of_question(case: Case, how: object) -> str:
    """`how` is a trial as `identity_of` gives it, or other plain values that say what was asked."""
    return hashlib.sha256((case.digest + json.dumps(how, sort_keys=True)).encode()).hexdigest()[:32]


def identity_of(record: Any) -> Any:
    """A dataclass as plain values, without the fields that are at their defaults or are marked `not_in_key`."""
    if not is_dataclass(record):
        return record
    return {
        each.name: identity_of(getattr(record, each.name))
        for each in fields(record)
        if not each.metadata.get("not_in_key")
        if each.name in _ALWAYS_SPELLED_OUT or getattr(record, each.name) != _default_of(each)
    }


def _default_of(declared: Field[Any]) -> object:
    return declared.default if declared.default_factory is MISSING else declared.default_factory()
