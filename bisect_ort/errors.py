"""The errors that users see. Each names its cause and carries its exit code."""


class BisectError(Exception):
    """The work could not be finished."""

    exit_code = 4


class BadInputError(BisectError):
    """A file or an option cannot be used as given."""

    exit_code = 2


class RuntimeUnusableError(BisectError):
    """The provider or the runtime does not work on this machine, whatever the model."""

    exit_code = 3
