"""Write docs/cli.md from the commands' own help: `python docs/cli_reference.py`."""

from pathlib import Path

import typer

from dtfuzz.cli import app

PAGE = Path(__file__).with_name("cli.md")
WIDTH = 100
HEADING = """\
# Command reference

Generated from `--help` by `python docs/cli_reference.py`.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | A bug: from `check`, and from `run` and `recheck` with `--fail-on-new` |
| 2 | Bad usage or input |
| 3 | No bug, but something that was asked for went unchecked |
"""


def sections(command, name, parent=None):
    settings = {"terminal_width": WIDTH, "max_content_width": WIDTH, **command.context_settings}
    context = command.context_class(command, info_name=name, parent=parent, **settings)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for child_name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from sections(child, child_name, context)


def render():
    return "\n".join([HEADING, *sections(typer.main.get_command(app), "dtfuzz")])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
