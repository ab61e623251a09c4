"""Errors that reach the user as a message and an exit code, never as a traceback."""


class RetentionError(Exception):
    """The command failed. The message says where, what, and what to do next."""

    exit_code = 1


class UsageError(RetentionError, ValueError):
    """The command line, the policy or a selector's options are mistaken."""

    exit_code = 2


class RefusedError(RetentionError):
    """The guard or a limit does not allow the work."""

    exit_code = 3


class LockedError(RetentionError):
    """Another run holds the policy's lock."""

    exit_code = 5


class FileError(RetentionError):
    """One file can't be handled. It is left as it is and the other files go on.

    The message is the reason shown beside the path. It may name a line or a column, but it never
    quotes a value, because reasons are kept in the catalog and the ledger.
    """

    exit_code = 4
