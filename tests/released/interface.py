"""Describe what users' scripts can rely on: flags, JSON keys, routes and the Python API.

The same code describes a release and today's tree. To pin a release, run it with that release's
package on the path, on a store and reproducers of its own making:

    PYTHONPATH=RELEASE/src python -m tests.released.interface STORE REPRODUCERS > interface.json
"""

import dataclasses
import inspect
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import typer

import dtfuzz as package
from dtfuzz.cli import app
from tests.cli.invoke import dtfuzz

# Their keys are data, such as targets, stages and reasons.
MAPPINGS = {"ablation", "counters", "cpu_seconds", "devices", "results", "statuses"}
MAPPINGS |= {"unjudged", "verdicts", "versions"}


def commands(command=None, name="dtfuzz"):
    """Each command's flags, environment variables, and arguments by position."""
    command = command or typer.main.get_command(app)
    words, position = [], 0
    for parameter in command.params:
        takes = "" if getattr(parameter, "is_flag", False) else " VALUE"
        if parameter.param_type_name == "argument":
            words.append(f"argument {(position := position + 1)}")
        else:
            words += [flag + takes for flag in (*parameter.opts, *parameter.secondary_opts)]
            words += [f"{parameter.opts[0]} repeats"] if parameter.multiple else []
            words += [f"${parameter.envvar}"] if parameter.envvar else []
    found = {name: sorted(words)}
    for child_name, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{name} {child_name}")
    return found


def keys(document, path=""):
    """Every key of a JSON document, as a path such as `[].evidence.eager`."""
    if isinstance(document, list):
        return sorted({key for item in document for key in keys(item, f"{path}[]")})
    if not isinstance(document, dict) or path.rpartition(".")[2] in MAPPINGS:
        return []
    paths = {f"{path}.{key}": value for key, value in document.items()}
    return sorted({*paths, *(key for at, value in paths.items() for key in keys(value, at))})


def store_documents(store, folder):
    """The keys that the commands which compile nothing print."""
    db = shutil.copy(store, folder / "copy.db")
    first, second, *_ = (row["id"] for row in dtfuzz("triage", "--db", db, "--json").json)
    asked = {
        "triage": ["triage"],
        "triage --by-design": ["triage", "--by-design"],
        "triage show": ["triage", "show", first],
        "triage report": ["triage", "report", first, "--no-env", "--no-run"],
        "triage mark": ["triage", "mark", first, "confirmed"],
        "triage dup": ["triage", "dup", second, first],
        "status": ["status"],
        "export": ["export", folder / "exported"],
        "merge": ["merge", store],
        "corpus list": ["corpus", "list"],
        "corpus trim": ["corpus", "trim"],
    }
    found = {name: dtfuzz(*words, "--db", db, "--json").json for name, words in asked.items()}
    found["ops"] = dtfuzz("ops", "--json").json
    found["generate"] = dtfuzz("generate", folder / "made", "--count", 1, "--json").json
    found["doctor"] = dtfuzz("doctor", "--target", "no-such-backend:cpu", "--json").json
    return {name: keys(document) for name, document in found.items()}


def op_names():
    listed = dtfuzz("ops", "--json").json
    return sorted({row[key] for row in listed for key in ("name", "family")})


def routes(store):
    """For each address, the type of its answer, then its JSON keys or its metrics."""
    from dtfuzz.web.app import create_app

    client = create_app(store).test_client()
    finding = client.get("/api/findings").json["findings"][0]["id"]
    found = {}
    for route in (
        *("/", "/findings", "/findings/ID", "/findings/ID/reproducer.py", "/heatmap", "/workers"),
        *("/charts/findings.svg", "/charts/coverage.svg", "/healthz", "/metrics"),
        *("/api/status", "/api/findings", "/api/findings/ID", "/api/timeline", "/api/heatmap"),
        "/api/findings?status=all&kind=value&target=cpu&op=division&dtype=fp32&since=1",
        *("/api/findings?since=last&page=1&per_page=2", "/api/findings?kind=x", "/api/findings/z"),
    ):
        answer = client.get(route.replace("ID", finding))
        metrics = re.findall("^# TYPE (.*)", answer.text, re.MULTILINE)
        found[route] = [f"{answer.status_code} {answer.mimetype}", *keys(answer.json), *metrics]
    return found


def python_api():
    def parameters(function):
        listed = enumerate(inspect.signature(function).parameters.values())
        return [
            f"{'keyword' if p.kind is p.KEYWORD_ONLY else n} {p.name}"
            + ("" if p.default is p.empty else f"={p.default!r}")
            for n, p in listed
        ]

    def attributes(kind):
        names = {*dir(kind), *(field.name for field in dataclasses.fields(kind))}
        return sorted(name for name in names - {"of"} if not name.startswith("_"))

    return {
        "dtfuzz": sorted(package.__all__),
        "dtfuzz.check": parameters(package.check),
        "dtfuzz.CheckResult": attributes(package.CheckResult),
        "dtfuzz.strategies": sorted(package.strategies.__all__),
        "dtfuzz.strategies.graphs": parameters(package.strategies.graphs),
        "dtfuzz.strategies.Graph": attributes(package.strategies.Graph),
    }


def describe(store, reproducers, folder):
    db = shutil.copy(store, folder / "working.db")
    scripts = sorted(reproducers.glob("*.py"))
    asked = {
        "check": ["check", *scripts, "--target", "cpu", "--workers", 1, "--no-reduce"],
        "recheck": ["recheck", scripts[0].stem, "--db", db],
        "corpus add": ["corpus", "add", *scripts, "--db", db],
        "run": ["run", "--graphs", 0, "--no-seeds", "--no-reduce", "--workers", 1, "--db", db],
    }
    printed = {name: dtfuzz(*words, "--json").json for name, words in asked.items()}
    return {
        "commands": commands(),
        "json": store_documents(store, folder) | {n: keys(d) for n, d in printed.items()},
        "ops": op_names(),
        "routes": routes(store),
        "python": python_api(),
        "verdicts": {
            Path(row["file"]).name: [row["verdict"], row["kind"], row["blame"]]
            for row in printed["check"]
        },
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(describe(*map(Path, sys.argv[1:]), Path(scratch)), indent=1))
