"""Errors as users read them: one line, and no traceback."""

from __future__ import annotations


class UserError(Exception):
    """Bad usage, bad input or an unusable machine. The message names the cause."""


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"[:300]


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]
