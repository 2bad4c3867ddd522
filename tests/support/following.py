"""Does what `doctor` says, as a user would."""

import json
import shlex
import shutil
import tempfile
from contextlib import redirect_stdout

from symbolizer.cli.group import commands
from tests.support.code_caches import move_maps_beside
from tests.support.tools import PERF_RECORD, need_recording, run


def invoke(*arguments):
    """The standard output of the command, run in this process."""
    with tempfile.TemporaryFile("w+") as output, redirect_stdout(output):
        commands.main(list(map(str, arguments)), standalone_mode=False)
        output.seek(0)
        return output.read()


def diagnosis(*arguments):
    return json.loads(invoke("doctor", "--json", *arguments))


def entry(report, name):
    """The finding of this kind, or else the first module with this in its path."""
    findings = (one for one in report["findings"] if one["kind"] == name)
    return next(findings, None) or next(one for one in report["modules"] if name in one["path"])


def command_with(entry, text):
    (command,) = [command for command in entry["commands"] if text in command]
    return command


def filled(command, **blanks):
    """Its words, with each blank in capitals filled in."""
    words = shlex.split(command)
    for blank, value in blanks.items():
        assert any(word.endswith(blank) for word in words), command
        words = [
            word.removesuffix(blank) + str(value) if word.endswith(blank) else word
            for word in words
        ]
    return words


def reported(command, **blanks):
    """The functions that a printed `symbolizer report` shows, heaviest first."""
    program, *arguments = filled(command, **blanks)
    assert program == "symbolizer"
    rows = json.loads(invoke(*arguments, "--json", "-n", 1000))["events"][0]["rows"]
    return [row["function"] for row in rows]


def recorded(command, folder, *rest):
    """Runs a printed `perf record` in a folder, with `rest` for its dots."""
    need_recording()
    folder.mkdir(exist_ok=True)
    quietly = shlex.join([shutil.which("perf"), *PERF_RECORD, "-q", "-o", "perf.data"])
    script = command.replace("sudo ", "").replace("perf record", quietly)
    assert script.endswith(" ...")
    run("bash", "-ec", script.removesuffix("...") + shlex.join(map(str, rest)), cwd=folder)
    return move_maps_beside(folder / "perf.data")
