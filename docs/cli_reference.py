"""Write docs/cli.md from the commands' own help: `python docs/cli_reference.py`."""

from pathlib import Path

import typer

from dtfuzz.cli import app

PAGE = Path(__file__).with_name("cli.md")
HEADING = """\
# Commands

`dtfuzz COMMAND --help` describes each flag. `--db` (or `DTFUZZ_DB`) names the store, and `--json`
prints one JSON document on stdout.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | A bug: from `check`, `sweep --expect` or a [gate](regressions.md#gates) |
| 2 | Bad usage or input |
| 3 | No bug, but something that was asked for went unchecked |
"""


def entries(command, name=""):
    children = getattr(command, "commands", {})
    if name and (not children or command.invoke_without_command):
        flags = [p for p in command.params if p.param_type_name == "option" and not p.hidden]
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        yield f"- **`{' '.join([name, *arguments])}`**: {command.help.splitlines()[0]}\n"
        yield f"  `{' '.join((p.secondary_opts or p.opts)[0] for p in flags)}`\n"
    for child_name, child in children.items():
        yield from entries(child, f"{name} {child_name}".strip())


def render():
    return "".join([HEADING, "\n", *entries(typer.main.get_command(app))])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
