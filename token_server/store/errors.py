"""What can go wrong with a store. Messages are one line, and hold no password."""


class StoreError(Exception):
    """Redis, or the state directory, could not do what was asked."""


class AccessDenied(StoreError):
    """Redis refused the password or the user's rights, which waiting will not mend."""


class VersionConflict(StoreError):
    """The rules are not at the version that the writer expected."""


class NoSuchVersion(StoreError):
    """The version was never published, or is no longer kept."""


class Damaged(StoreError):
    """A stored version does not match its digest, or cannot be decoded."""
