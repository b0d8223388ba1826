"""The one error that users are meant to read."""


class StreamfoldError(Exception):
    """A fault in the input or the set-up. Its text names the cause, the place and the cure."""
