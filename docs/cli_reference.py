"""Write docs/cli.md from the commands' own help: `python docs/cli_reference.py`."""

from pathlib import Path

import typer

from dtfuzz.cli import app

PAGE = Path(__file__).with_name("cli.md")
WIDTH = 100
HEADING = """\
# Command reference

Generated from `--help` by `python docs/cli_reference.py`. A flag is described where it first
appears, and every command takes `--help`.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | A bug: from `check`, and from `run` and `recheck` with `--fail-on-new` |
| 2 | Bad usage or input |
| 3 | No bug, but something that was asked for went unchecked |
"""


def sections(command, name, described, parent=None):
    settings = {"terminal_width": WIDTH, "max_content_width": WIDTH, **command.context_settings}
    context = command.context_class(command, info_name=name, parent=parent, **settings)
    text = context.make_formatter()
    command.format_usage(context, text)
    command.format_help_text(context, text)
    records = list(filter(None, (param.get_help_record(context) for param in command.params)))
    if new := [record for record in records if record not in described]:
        text.write_paragraph()
        text.write_dl(new)
    if old := [record[0].split()[0].strip(",") for record in records if record in described]:
        text.write_paragraph()
        text.write_text(f"As above: {' '.join(old)}")
    described.update(records)
    yield f"## {context.command_path}\n\n```text\n{text.getvalue()}```\n"
    for child_name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from sections(child, child_name, described, context)


def render():
    return "\n".join([HEADING, *sections(typer.main.get_command(app), "dtfuzz", set())])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
