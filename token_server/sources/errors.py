"""The error for a source that is misnamed or will not give its rules."""


class SourceError(ValueError):
    """The message is one line that names the cause, and holds no secret."""
