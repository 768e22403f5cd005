"""The errors that users see. Each names its cause and carries its exit code."""

from collections.abc import Iterable

NOT_FIXED = 5  # the exit code of --fix if a repro was written and no fixed model could be verified


class BisectError(Exception):
    """The work could not be finished."""

    exit_code = 4


class BadInputError(BisectError):
    """A file or an option cannot be used as given."""

    exit_code = 2


class RuntimeUnusableError(BisectError):
    """The provider or the runtime does not work on this machine, whatever the model."""

    exit_code = 3


class NotTestedError(RuntimeUnusableError):
    """One model could not be tested on the provider. `result` is the rest of a sentence "The whole model ..."."""

    def __init__(self, message: str, result: str = "") -> None:
        super().__init__(message)
        self.result = result


class NothingTakenError(NotTestedError):
    """The provider took no node of a model, so all of it ran on the CPU provider."""

    def __init__(self, provider: str, reason: str, *, has_logged_reason: bool = False) -> None:
        what = f"{provider} took no node of this model: all of it fell back to the CPU provider, so nothing was tested."
        super().__init__(f"{what} {reason}", "falls back to the CPU provider")
        self.has_logged_reason = has_logged_reason


class UnconfirmedError(BisectError):
    """The model failed, but cannot be made to fail again."""


def require_known(name: str, known: Iterable[str], complaint: str) -> None:
    """Raises `BadInputError` unless `name` is known. The message starts with `complaint`, and suggests a name."""
    if name not in (names := list(known)):
        import difflib

        close = [each for each in names if each.lower() == name.lower()] or difflib.get_close_matches(name, names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(map(repr, names[:40])) or 'none'}."
        raise BadInputError(f"{complaint} {name!r}. {hint}")
