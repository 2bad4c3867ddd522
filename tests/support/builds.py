"""Several builds of one program, and recordings of the first."""

import json
import re
import shutil
import time
from functools import cache

from tests.support.perf_data import PerfData
from tests.support.tools import (
    PROGRAMS,
    build_id_of,
    cli,
    compile_c,
    need_recording,
    nm,
    record,
    run,
)

FLAGS = {
    "ran": (),
    "added": ("-DADDED",),
    "added-late": ("-DADDED_LATE",),
    "other-level": ("-Os",),
    "renamed": ("-Dhot=never_ran",),
}
STEPS = {f"step{n}" for n in range(16)}
BIAS = 0x5555_0000_0000


class Builds:
    """The recordings name `path`, where nothing lies until `install` puts a build there."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "bin" / "app"
        self.path.parent.mkdir()
        self._recorded = cache(self._record)

    def __getitem__(self, name):
        binary = self.folder / name / "app"
        if not binary.exists():
            binary.parent.mkdir()
            compile_c(binary, PROGRAMS / "steps.c", "-g", "-O0", *FLAGS[name])
        return binary

    def install(self, name):
        time.sleep(0.02)  # file times advance by ticks
        self.path.unlink(missing_ok=True)
        shutil.copy(self[name], self.path)
        return self.path

    def recording(self, *options, **keywords):
        need_recording()
        return self._recorded(*options, **keywords)

    def _record(self, *options, deleted=False):
        command = [self.install("ran")]
        if deleted:
            command = "bash", "-c", 'exec 3<"$0"; rm "$0"; exec /proc/self/fd/3', self.path
        output = self.folder / f"perf{''.join(options)}{deleted}.data"
        record(output, *command, options=("-F", 10_000, *options))
        self.path.unlink(missing_ok=True)
        return output


def return_addresses(binary, objdump="objdump"):
    """The link-time address after each call of the program's own functions."""
    listing = run(objdump, "-d", "--no-show-raw-insn", binary)
    pattern = r"\t(?:call|bl)\s.*<(?:hot|step|main)[^>]*>\n *([0-9a-f]+):"
    return [int(address, 16) for address in re.findall(pattern, listing)]


def made_up(binary, path, sites=None, **options):
    """A recording with a sample in `hot` for each of the binary's true return addresses."""
    data = PerfData().comm(7, "app").load(7, binary, BIAS, path=path, **options)
    hot, main = (BIAS + nm(binary)[name][0] for name in ("hot", "main"))
    for site in return_addresses(binary) if sites is None else sites:
        data.sample(7, hot + 4, BIAS + site, main + 1)
    return data


def doctor(profile, *options, **run_options):
    return json.loads(cli("doctor", profile, "--json", *options, **run_options).stdout)


def module_of(result, name="app"):
    """The diagnosis of the one module whose path holds `name` in its last part."""
    (found,) = [m for m in result.diagnose().modules if name in m.path.rpartition("/")[2]]
    return found


def functions(result):
    return {row.function for row in result.top(None)}


def split(binary, folder):
    """A stripped copy of `binary`, and its debug file."""
    stripped, debug = folder / binary.name, folder / "symbols"
    run("objcopy", "--only-keep-debug", binary, debug)
    run("strip", "-o", stripped, binary)
    return stripped, debug


def debian_package(output, files, compression="xz", name="app", listed=True):
    """A package of `files`, a dict from the installed path to the file to put there."""
    root = output.with_name(f"{output.name}.tree")
    (root / "DEBIAN").mkdir(parents=True, mode=0o755)
    fields = f"Package: {name}\nVersion: 1:2.0-3\nArchitecture: all\n"
    (root / "DEBIAN/control").write_text(f"{fields}Maintainer: none\nDescription: test\n")
    for path, source in files.items():
        (target := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
    if listed:
        sums = run("md5sum", *(path.lstrip("/") for path in files), cwd=root)
        (root / "DEBIAN/md5sums").write_text(sums)
    run("dpkg-deb", f"-Z{compression}", "--build", root, output)
    shutil.rmtree(root)
    return output


def debug_path(binary):
    build_id = build_id_of(binary)
    return f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"


def with_id(binary, path, output):
    return made_up(binary, path, build_id=bytes.fromhex(build_id_of(binary))).write(output)
