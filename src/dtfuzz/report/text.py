"""Keep stored text as text: in the terminal, in Python comments and in Markdown."""

from __future__ import annotations

import json
import re
import sys
from datetime import UTC, datetime


def one_line(text: str) -> str:
    """Without line breaks, and with control and direction characters spelt out."""
    return _spelt_out(" ".join(text.split()))


def notice(message: str) -> None:
    print(one_line(message), file=sys.stderr, flush=True)


def block(text: str) -> str:
    """Like `one_line`, but the lines and their indentation stay."""
    return "\n".join(_spelt_out(line.expandtabs(4)) for line in text.splitlines())


def comment(text: str) -> str:
    """One ASCII comment line. On a file's first two lines it could name an encoding: go lower."""
    return "# " + one_line(text).encode("ascii", "backslashreplace").decode()


def code_span(text: str) -> str:
    """Markdown that shows `text` as it is, so that it can neither link nor mention anyone."""
    text = one_line(text)
    ticks = "`" * (_longest_backticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def code_block(text: str, language: str = "") -> str:
    fence = "`" * max(len("```"), _longest_backticks(text) + 1)
    return f"{fence}{language}\n{block(text)}\n{fence}"


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d %H:%M UTC")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def length_of_time(seconds: float) -> str:
    minutes, second = divmod(max(int(seconds), 0), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}h{minute:02}m" if hours else f"{minute}m{second:02}s"


def strict_json(document: object) -> str:
    """A dataclass is an object. NaN and the infinities are "nan", "inf" and "-inf"."""
    loose = json.dumps(document, default=vars)
    return json.dumps(json.loads(loose, parse_constant=lambda name: repr(float(name))))


def _spelt_out(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
