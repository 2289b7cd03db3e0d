"""How storing can fail. The class says whether to try again."""


class StoreError(Exception):
    """The user must fix something. The message says what."""


class NotStored(StoreError):
    """What was asked for is not there."""


class StoreUnavailable(Exception):
    """Worth retrying: the connection was lost, the database is locked or the disk is full."""


class Fenced(Exception):
    """Another worker has taken the shard, so this one may no longer write to it."""
