"""The one error that the command line shows without a traceback."""


class UserError(Exception):
    """Bad usage, bad input or an unusable machine. The message names the cause."""
