"""Every door finds and judges a file alike, whichever build lies where."""

import http.server
import io
import os
import random
import re
import shutil
import tarfile
import threading
from functools import partial
from importlib.util import find_spec
from itertools import product

import pytest

from symbolizer import FileError, Symbolizer
from symbolizer.cli.log_names import LogNamer
from tests.support.perf_data import PerfData
from tests.support.tools import build_id_of, compile_c, lacking, nm

PID, BIAS, PAGE, FUNCTIONS, CALL_SIZE = 7, 0x7F00_0000_0000, 0x1000, 20, 5
BY_NAME = "folder", "file", "tarball", "sysroot", "maps", "store"
BY_ID = "perf cache", "debuginfod"


class Build:
    """A library in which each function calls the one before. Its names say which build it is."""

    def __init__(self, folder, name, padding):
        lines = [".text", f".skip {padding}, 0x90", f"{name}_0: ret"]
        for n in range(1, FUNCTIONS):
            function = f"{name}_{n}"
            lines += [f".type {function}, @function", f"{function}: .skip {16 + n}, 0x90"]
            lines += [f"call {name}_{n - 1}", ".skip 8, 0x90", "ret"]
            lines += [f".size {function}, . - {function}"]
        source = "\n".join(f'__asm__("{line}");' for line in lines)
        self.path = compile_c(folder / f"{name}.so", source, "-shared", "-nostdlib")
        self.build_id, symbols = build_id_of(self.path), nm(self.path)
        self.leaf = symbols[f"{name}_1"][0] + 8
        returns = (symbols[f"{name}_{n}"][0] + 16 + n + CALL_SIZE for n in range(2, FUNCTIONS))
        self.stack = [BIAS + address for address in (self.leaf, *returns)]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doors")
    return {"right": Build(folder, "right", 16), "rebuilt": Build(folder, "rebuilt", 19)}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A folder, and the address at which it is served."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    folder = tmp_path_factory.mktemp("served")
    handler = partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def copied(build, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(build.path, path)


class Machine:
    """The right build ran at `path`. Now one build lies there, and an option gives another."""

    def __init__(self, folder, libraries, served, monkeypatch, *, at_path, option, given):
        self.folder, self.path = folder, folder / "ran" / "lib.so"
        self.right = libraries["right"]
        if at_path != "missing":
            copied(libraries[at_path], self.path)
        self.candidates = {given} if option in ("maps", "sysroot") else {given, at_path}
        self.settings, build, passed = {}, libraries[given], folder / "passed"
        monkeypatch.setenv("PERF_BUILDID_DIR", str(folder / "perf"))
        monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(folder / "downloads"))
        if option == "folder":
            self.settings["search"] = copied(build, passed / "deep" / "lib.so").parents[1]
        elif option == "file":
            self.settings["search"] = copied(build, passed / "lib.so")
        elif option == "tarball":
            with tarfile.open(folder / "files.tar", "w") as tarball:
                tarball.add(build.path, str(self.path).lstrip("/"))
            self.settings["search"] = folder / "files.tar"
        elif option == "sysroot":
            copied(build, passed / self.path.relative_to("/"))
            self.settings["sysroot"] = passed
        elif option == "maps":
            self.settings["maps"] = {"lib.so": build.path}
        elif option == "store":
            self.settings["sources"] = [lambda request: None if request.wants_debug else build.path]
        elif option == "perf cache":
            entry = folder / "perf" / ".build-id" / build.build_id[:2] / build.build_id[2:]
            copied(build, entry / "elf")
        elif option == "debuginfod":
            if find_spec("httpx") is None:
                lacking("httpx")
            root, address = served
            copied(build, root / folder.name / "buildid" / build.build_id / "executable")
            monkeypatch.setenv("DEBUGINFOD_URLS", f"{address}/{folder.name}")
            for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
                monkeypatch.delenv(variable)
            self.settings["debuginfod"] = True

    def answers(self, doors, build_id=None, **settings):
        """One Symbolizer serves the doors in a random order, so none may depend on another."""
        with Symbolizer(**self.settings, **settings) as symbolizer:
            doors = random.Random(str(self.settings.keys())).sample(doors, len(doors))
            return {door.__name__: door(self, symbolizer, build_id) for door in doors}

    def space(self, symbolizer, build_id):
        space = symbolizer.address_space()
        space.add_mapping(BIAS + PAGE, BIAS + 2 * PAGE, self.path, PAGE, build_id)
        return space

    def recording(self, stack, build_id):
        data = PerfData()
        data.mmap(PID, BIAS + PAGE, PAGE, self.path, PAGE, build_id=bytes.fromhex(build_id or ""))
        return data.sample(PID, *stack).write(self.folder / "perf.data")


def leaf_of(result):
    resolved = result.resolved
    site = resolved.profile.stacks[resolved.profile.samples.stack[0]][0]
    return resolved.locations[resolved.site_location[site]]


# Each door gives the `Location` of the leaf, or only its function.


def recorded_stack(machine, symbolizer, build_id):
    return leaf_of(symbolizer.symbolize(machine.recording(machine.right.stack, build_id)))


def own_stack(machine, symbolizer, build_id):
    return leaf_of(machine.space(symbolizer, build_id).symbolize([machine.right.stack]))


def own_stack_after_lookup(machine, symbolizer, build_id):
    space = machine.space(symbolizer, build_id)
    space.lookup(machine.right.stack)
    return leaf_of(space.symbolize([machine.right.stack]))


def recorded_leaf(machine, symbolizer, build_id):
    return leaf_of(symbolizer.symbolize(machine.recording(machine.right.stack[:1], build_id)))


def space_lookup(machine, symbolizer, build_id):
    return machine.space(symbolizer, build_id).lookup(machine.right.stack)[0]


def space_lookup_of_one(machine, symbolizer, build_id):
    return machine.space(symbolizer, build_id).lookup(machine.right.stack[:1])[0]


def added_module(machine, symbolizer, build_id):
    space = symbolizer.address_space()
    try:
        space.add_module(machine.path, BIAS)
    except FileError:
        return None
    return space.lookup(machine.right.stack)[0]


def rows(machine, symbolizer, build_id):
    addresses, path = [machine.right.leaf] * 2, str(machine.path)
    if build_id:
        return symbolizer.lookup([build_id] * 2, addresses, paths=[path] * 2)[0]
    return symbolizer.lookup([path] * 2, addresses)[0]


def rows_by_id_alone(machine, symbolizer, build_id):
    return symbolizer.lookup(build_id, [machine.right.leaf])[0]


def filtered_log(machine, symbolizer, build_id):
    frame = f"    #0 0x55d0  ({machine.path}+{machine.right.leaf:#x})"
    if build_id:
        frame += f" (BuildId: {build_id})"
    out = io.BytesIO()
    LogNamer(symbolizer, lines=False).write(f"{frame}\n".encode(), out)
    named = re.search(r" in (\w+)", out.getvalue().decode())
    return named[1] if named else None


WITH_STACKS = [recorded_stack, own_stack, own_stack_after_lookup]
WITHOUT_STACKS = [recorded_leaf, space_lookup, space_lookup_of_one, rows, filtered_log]


def functions(answers):
    return {door: getattr(answer, "function", answer) for door, answer in answers.items()}


def verdicts(answers):
    """The distinct ones, of the doors that give a `Location`."""
    return {(one.status, one.trust) for one in answers.values() if hasattr(one, "status")}


@pytest.fixture
def machines(tmp_path, libraries, served, monkeypatch):
    """For an option: each build that it may give, beside each that may lie at the path."""

    def make(option):
        for at_path, given in product(("right", "rebuilt", "missing"), libraries):
            (folder := tmp_path / f"{at_path}-{given}").mkdir()
            layout = {"at_path": at_path, "option": option, "given": given}
            yield given, Machine(folder, libraries, served, monkeypatch, **layout)

    return make


@pytest.mark.parametrize("option", [*BY_NAME, *BY_ID])
def test_with_a_build_id_every_door_names_from_the_right_build_or_not_at_all(machines, option):
    for given, machine in machines(option):
        build_id, case = machine.right.build_id, machine.folder.name
        answers = machine.answers([*WITH_STACKS, *WITHOUT_STACKS], build_id, strict=True)
        expected = "right_1" if "right" in machine.candidates else None
        assert functions(answers) == dict.fromkeys(answers, expected), case
        assert len(verdicts(answers)) == 1, case
        if option not in ("maps", "sysroot"):  # which need the path
            (found,) = machine.answers([rows_by_id_alone], build_id).values()
            assert found.function == ("right_1" if given == "right" else None), case


@pytest.mark.parametrize("option", BY_NAME)
@pytest.mark.parametrize("strict", [False, True])
def test_without_an_id_stacks_prove_the_right_build_and_refuse_a_rebuild(machines, option, strict):
    for _, machine in machines(option):
        answers, case = machine.answers(WITH_STACKS, strict=strict), machine.folder.name
        expected = "right_1" if "right" in machine.candidates else None
        assert functions(answers) == dict.fromkeys(answers, expected), case
        verdict = ("ok", "call-sites") if expected else ("wrong-build", None)
        assert verdicts(answers) == {verdict}, case


def test_without_any_evidence_no_door_takes_a_namesake_from_a_folder(machines):
    for _, machine in machines("folder"):
        answers = machine.answers([*WITHOUT_STACKS, added_module])
        assert ("unverified", None) in verdicts(answers), machine.folder.name
        at_path = machine.path.exists() and Symbolizer().module(machine.path)
        for function in filter(None, functions(answers).values()):
            assert at_path and at_path.find(function), machine.folder.name


@pytest.mark.parametrize("option", ["file", "tarball", "sysroot", "maps"])
def test_without_any_evidence_every_door_takes_the_same_file_and_strict_takes_none(
    machines, option
):
    doors = [*WITHOUT_STACKS, added_module]
    for _, machine in machines(option):
        answers, case = machine.answers(doors), machine.folder.name
        (function,) = set(functions(answers).values())
        assert function in {f"{build}_1" for build in machine.candidates}, case
        assert verdicts(answers) == {("ok", "assumed")}, case
        withheld = machine.answers(doors, strict=True)
        assert functions(withheld) == dict.fromkeys(withheld), case
