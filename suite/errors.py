"""The failures that are reported as a message, without a traceback."""


class BadInput(ValueError):
    """The request cannot be carried out. The message gives the cause and the remedy."""


class Unavailable(Exception):
    """This machine cannot run a contender. The message gives the reason."""


class StorageError(Exception):
    """A file could not be written. The message names its path."""


class NodeLost(Unavailable):
    """Another machine of the run is gone. The message names it."""
