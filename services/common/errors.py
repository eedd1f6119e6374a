"""Failures that a user can act on. `rpc` carries them between processes unchanged."""


class AllyError(Exception):
    """`code` is stable and in upper snake case. `message` names the cause and the remedy."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class Invalid(AllyError):
    """The input is wrong, whatever state the system is in."""


class NotFound(AllyError):
    """The input names something that does not exist."""


class Duplicate(AllyError):
    """It has been done before, and must not be done again."""


class Conflict(AllyError):
    """Somebody else holds it, or changed it first."""


class Refused(AllyError):
    """The system is not in a state to do it."""


class Unavailable(AllyError):
    """A process that we depend on is not there."""
