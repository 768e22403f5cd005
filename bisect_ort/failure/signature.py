"""Reduces a failure to what stays the same across slices, builds and languages."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from bisect_ort.failure.classify import death_in, says_device_lost
from bisect_ort.failure.failure import Failure, Kind, Sort, Stage
from bisect_ort.failure.messages import parse_message
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import all_nodes, value_names
from bisect_ort.runtime.providers import PROVIDERS, plain_operator

MAX_WORDS = 40
_IN_A_BODY = "TypeInferenceError Graph attribute inferencing failed"


@dataclass(frozen=True)
class Signature:
    """What two failures must share in order to count as the same one. Unrelated faults can share it too."""

    kind: Kind
    stage: Stage
    code: str | None = None
    op_type: str | None = None
    source: str | None = None
    words: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # those of `words` that are also names in the model
    sort: Sort | None = None
    marks: tuple[str, ...] | None = None  # a provider's own codes for the cause; None if stored without them
    death: str | None = None  # the signal or exit code of a program that did not catch the error

    def matches(self, other: "Signature") -> bool:
        """Whether two signatures stand for the same failure.

        One that an earlier release stored has no `marks` and no `death`, so only what it does have is compared.
        """
        if self.marks is not None and other.marks is not None:
            if self.marks != other.marks:
                return False
        elif self._is_death_of(other) or other._is_death_of(self):
            return True
        names = {*self.names, *other.names}
        return self._without(names) == other._without(names)

    def _is_death_of(self, other: "Signature") -> bool:
        """Whether this is a crash stored by an earlier release, and `other` an uncaught error with its exit code."""
        return self.kind == "crash" and self.marks is None and other.death is not None and self.code == other.death

    def with_functions_renamed(self, new_names: Mapping[str, str]) -> "Signature":
        """Returns the signature after local functions were renamed, since the failing operator can be one."""
        renamed = {_unnumbered(old): _unnumbered(new) for old, new in new_names.items()}
        return replace(self, op_type=renamed.get(self.op_type or "", self.op_type))

    def _without(self, names: set[str]) -> "Signature":
        """Returns the signature without the parts that only say where the failure is.

        Those are `names`, the If or Loop around a failing body, and what a provider adds to the type of a node that it
        made. They are removed here and not when a signature is made, so that stored ones match too.
        """
        sentence = " ".join(_before_host_name(self.words))
        if self.kind == "error" and says_device_lost(sentence):  # stored before this loss was known as one
            return Signature("device_lost", self.stage)
        is_about_a_body = _IN_A_BODY in sentence and self.op_type in ("If", "Loop", "Scan")
        op_type = plain_operator(self.op_type) if self.op_type and not is_about_a_body else None
        words = tuple(word for word in sentence.replace(_IN_A_BODY, " ").split() if word not in names)
        return replace(self, op_type=op_type, words=words, names=(), marks=None, death=None)

    @property
    def left_operator(self) -> str | None:
        """The operator that the provider leaves to the CPU, or None if this is no fallback."""
        return self.op_type if self.kind == "fallback" else None

    @property
    def is_weak(self) -> bool:
        """Whether the signature says so little that many unrelated faults would match it."""
        return self.kind != "mismatch" and not self.op_type and not self.words


def _unnumbered(op_type: str) -> str:
    return re.sub(r"_\d.*", "", op_type)


def _before_host_name(words: Sequence[str]) -> tuple[str, ...]:
    """Drops the name of the machine, with which CUDA's errors end."""
    return tuple(words[: words.index("hostname")] if "hostname" in words else words)


def _plain_words(sentence: str) -> list[str]:
    """Returns the words of a message that do not vary.

    Quoted text, numbers, paths and generated names vary, and text outside ASCII is a translation.
    """
    unquoted = re.sub(r"""(?<!\w)'[^'\n]{0,2000}'|"[^"\n]{0,2000}\"""", " ", sentence)
    tokens = (token.strip(".!?") for token in re.split(r"[\s()\[\]{}<>,;:=`]+", unquoted))
    return [token for token in tokens if token.isascii() and token.isalpha()][:MAX_WORDS]


def _marks_in(message: str) -> tuple[str, ...]:
    patterns = (pattern for provider in PROVIDERS for pattern in provider.cause_marks)
    return tuple(sorted({mark for pattern in patterns for mark in re.findall(pattern, message)}))


def signature_of(failure: Failure, is_name: Callable[[str], bool] = lambda word: False) -> Signature:
    """Returns the signature of a failure.

    `is_name` tells which words are names in the model, which another slice may spell differently.
    """
    if failure.kind == "crash":
        return Signature(failure.kind, failure.stage, code=failure.code, marks=())
    if failure.kind == "fallback":
        return Signature(failure.kind, failure.stage, op_type=failure.message.partition(" ")[0], marks=())
    if failure.kind != "error":  # the blamed node is only where the loss or the shortage came to light
        return Signature(failure.kind, failure.stage, sort=failure.sort, marks=(), death=death_in(failure))
    cause = parse_message(failure.message)
    words = [] if cause.hresult else _plain_words(cause.sentence)
    return Signature(
        failure.kind,
        failure.stage,
        code=failure.code,
        op_type=cause.op_type and _unnumbered(cause.op_type),
        source=cause.source,
        words=_before_host_name(words),
        names=tuple(sorted(set(filter(is_name, _before_host_name(words))))),
        marks=_marks_in(failure.message),
        death=death_in(failure),
    )


def signature_of_a_race(failure: Failure) -> Signature:
    """Returns one signature for an error, a crash and a wrong result, since a race gives each of them by chance."""
    is_costly = failure.kind in ("hang", "device_lost")
    return Signature(failure.kind if is_costly else "error", "run", words=("threads",), marks=())


def signature_in(case: Case, failure: Failure) -> Signature:
    """Returns the signature of a failure of `case`, in which the names from that case do not count."""
    if failure.kind != "error":
        return signature_of(failure)
    names = value_names(case.model) | {node.name for node in all_nodes(case.model)}
    names |= {name for function in case.model.functions for name in (function.name, function.domain)}
    names |= set(_plain_words(case.model.graph.name))  # TensorRT names what it compiles after the graph
    return signature_of(failure, names.__contains__)
