"""Errors whose text is written for the user, and shown with no traceback."""


class Failure(Exception):
    """Something could not be done. The message names the cause."""

    exit_status = 1


class UsageError(Failure):
    """A flag, a setting or a command's arguments are wrong."""

    exit_status = 2


class Interrupted(Failure):
    """`Agent.cancel()` or `Agent.close()` ended the turn."""

    exit_status = 130


class LimitReached(Failure):
    """The limit on steps or on cost ended the turn."""

    exit_status = 3
