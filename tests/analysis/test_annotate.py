import http.server
import json
import os
import pickle
import re
import shutil
import threading
from collections import Counter
from functools import partial

import pytest

from symbolizer import Result, Symbolizer, UsageError
from symbolizer.analysis import source_files
from symbolizer.analysis.source_files import function_lines
from tests.support.known import DEMO, SOURCE
from tests.support.named_stacks import named
from tests.support.perf_data import PerfData
from tests.support.tools import build_id_of, cli, compile_c, nm, run

BIAS = 0x1000_0000


def test_lines_and_addresses_agree_with_perf_and_addr2line():
    script = run("perf", "script", "-f", "-F", "ip", "--max-stack", 1, "-i", DEMO / "perf.data")
    own, total, addresses = Counter(), Counter(), Counter()
    for block in run("addr2line", "-afi", "-e", DEMO / "app", input=script).split("0x")[1:]:
        frames = re.findall(r"^(\w+)\n\S+:(\d+)", block.partition("\n")[2], re.M)
        for depth, (function, line) in enumerate(frames):
            if function == "is_prime":
                own[int(line)] += depth == 0
                total[int(line)] += 1
                addresses[hex(int(block.split()[0], 16))] += 1
    options = "--search", DEMO, "--source-map", f"/tmp/demo={DEMO}", "--json", "-n0"
    done = cli("annotate", DEMO / "perf.data", "is_prime", *options)
    found = json.loads(done.stdout)
    (listing,) = found["listings"]
    sampled = {row["line"]: (row["self"], row["total"]) for row in listing["lines"] if row["total"]}
    assert sampled == {line: (own[line], total[line]) for line in total}
    assert own != total
    assert {row["address"]: row["self"] for row in found["addresses"]} == addresses
    assert found["addresses"][0]["self"] == max(addresses.values())
    function = re.search(r"^.* is_prime\(.*\n(.*\n)+?}", (DEMO / "app.c").read_text(), re.M)[0]
    assert [row["text"] for row in listing["lines"]] == function.splitlines()
    assert (found["warnings"], done.stderr) == ([], "")


@pytest.mark.parametrize("hide", [None, "^(is_prime|divides)$"])
def test_instructions_agree_with_objdump(demo, hide):
    """Where a callee is hidden, the hot address is that of the call."""
    listing = run("objdump", "-d", "-Mintel", "--no-show-raw-insn", DEMO / "app")
    mnemonics = {int(at, 16): word for at, word in re.findall(r"^ +(\w+):\t(\w+)", listing, re.M)}
    name = "count_primes" if hide else "is_prime"
    annotation = demo.filter(hide=hide).annotate(name, addresses=None)
    for hot in annotation.addresses:
        start = max(address for address in mnemonics if address <= hot.address)
        assert hot.instruction.split()[0] == mnemonics[start]
    assert annotation.addresses[0].instruction in repr(annotation)
    assert annotation.addresses[0].instruction.startswith("call") == bool(hide)


def test_another_build_gives_no_instructions(tmp_path):
    result = Symbolizer().symbolize(
        recording(compile_c(tmp_path / "app", SOURCE, "-g")), lines=True
    )
    assert result.annotate("leaf").addresses[0].instruction
    compile_c(tmp_path / "app", f"int pad(int n) {{ return n; }}{SOURCE}")
    assert result.annotate("leaf").addresses[0].instruction is None


def test_a_line_counts_once_for_a_recursive_function(known):
    (listing,) = Symbolizer().symbolize(known.path, lines=True).annotate("walk").listings
    assert [(row.line, row.self, row.total) for row in listing.lines] == [(3, 2, 10)]
    assert listing.lines[0].text == SOURCE.splitlines()[2]
    assert listing.total_percent == pytest.approx(100 * 10 / 28)


def recording(app):
    data = PerfData().comm(7, "app", exec=True)
    data.load(7, app, BIAS, build_id=bytes.fromhex(build_id_of(app)))
    return data.sample(7, BIAS + nm(app)["leaf"][0] + 1).write(app.with_name("perf.data"))


@pytest.fixture(scope="module", params=[(), ("-gdwarf64", "-gz"), ("-gsplit-dwarf",)], ids=str)
def built(request, tmp_path_factory):
    """By clang, in a folder that is gone, from a source in a folder below it."""
    folder = tmp_path_factory.mktemp("clang")
    (folder / "src").mkdir()
    (folder / "src" / "app.c").write_text(SOURCE)
    flags = "-O1", "-gdwarf-5", "-fPIE", "-pie", f"-fdebug-prefix-map={folder}=/gone/build"
    run("clang-19", *flags, *request.param, "src/app.c", "-o", "app", cwd=folder)
    return Symbolizer().symbolize(recording(folder / "app"), lines=True)


def checkout(folder, text):
    (folder / "src").mkdir(parents=True)
    (folder / "src" / "app.c").write_bytes(text.encode())
    return folder


def test_the_checksum_tells_that_the_source_has_changed(built, tmp_path, caplog):
    texts = SOURCE, "\ufeff" + SOURCE.replace("\n", "\r\n"), SOURCE.replace("++", "--")
    same, windows, changed = (
        built.annotate("leaf", source_map={"/gone/build/": checkout(tmp_path / str(i), text)})
        for i, text in enumerate(texts)
    )
    assert same.warnings == windows.warnings == []
    assert same.listings[0].lines == windows.listings[0].lines
    assert changed.warnings == [
        f"{tmp_path}/2/src/app.c has changed since the build: its checksum is not the recorded one"
    ]
    assert changed.warnings[0] in caplog.text and changed.warnings[0] in changed._repr_html_()
    assert {line.text for line in changed.listings[0].lines} == {None}


def test_a_fetched_source_takes_the_place_of_a_changed_one(built, tmp_path):
    right, asked = checkout(tmp_path / "right", SOURCE) / "src" / "app.c", []
    result = Result(built.resolved, fetch_source=lambda *request: asked.append(request) or right)
    source_map = {"/gone/build": checkout(tmp_path / "changed", f"\n{SOURCE}")}
    found = result.filter(pid=7).annotate("leaf", source_map=source_map)
    assert (found.listings[0].source, found.warnings) == (right, [])
    build_id = built.to_arrow()["build_id"][0].as_py()
    assert asked == [(bytes.fromhex(build_id), "/gone/build/src/app.c")]
    assert pickle.loads(pickle.dumps(result)).annotate("leaf").listings[0].source is None


def test_source_comes_from_debuginfod_only_on_request(tmp_path, monkeypatch):
    app = compile_c(tmp_path / "app", SOURCE, "-g", "-pie", f"-fdebug-prefix-map={tmp_path}=/gone")
    served = tmp_path / "buildid" / build_id_of(app) / "source" / "gone"
    served.mkdir(parents=True)
    (tmp_path / "app.c").rename(served / "app.c")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        results = [
            Symbolizer(debuginfod=on).symbolize([recording(app)] * 2, True) for on in (False, True)
        ]
        texts = [result.annotate("leaf").listings[0].lines[0].text for result in results]
        server.shutdown()
    assert texts == [None, SOURCE.splitlines()[1]]


def test_without_a_checksum_a_newer_or_short_file_gives_no_text(tmp_path, monkeypatch):
    app = compile_c(tmp_path / "app", SOURCE, "-g", "-pie", "-fPIE")
    result = Symbolizer().symbolize(recording(app), lines=True)
    source = tmp_path / "app.c"
    source.write_text(SOURCE.replace("sink++;", "/*\f\x1b[31m<b>*/"))
    os.utime(source, (0, app.stat().st_mtime + 1))
    found = result.annotate("leaf")
    assert "is newer than the binary" in found.warnings[0]
    assert [row.text for row in found.listings[0].lines] == [None]
    found = result.annotate("leaf", source_map={tmp_path: tmp_path})
    assert found.warnings == []
    assert r"/*\x0c\x1b[31m<b>*/" in repr(found) and "<b>" not in found._repr_html_()
    source.write_text("int main;\n")
    os.utime(source, (0, 0))
    assert "it has no line 2" in result.annotate("leaf").warnings[0]
    monkeypatch.setattr(source_files, "LARGEST_SOURCE", 5)
    assert "larger than the limit" in result.annotate("leaf").warnings[0]
    source.unlink()
    found = result.annotate("leaf")
    assert "pass --source-map" in found.warnings[0]
    assert [(row.line, row.text, row.self) for row in found.listings[0].lines] == [(2, None, 1)]


def test_a_map_matches_whole_folders_and_the_longest_wins(demo, tmp_path):
    (tmp_path / "demo").mkdir()
    shutil.copy(DEMO / "app.c", tmp_path / "demo")

    def source(source_map):
        return demo.annotate("insert", source_map=source_map).listings[0].source

    assert source({"/tmp": tmp_path}) == tmp_path / "demo" / "app.c"
    assert source({"/tmp": tmp_path, "/tmp/demo": DEMO}) == DEMO / "app.c"
    assert source({"/tmp/de": tmp_path / "de"}) != tmp_path / "demo" / "app.c"


def test_code_without_lines_still_has_its_addresses(known, result):
    found = Symbolizer(**known.settings).symbolize(known.path, lines=True).annotate("Jitted.run")
    assert [(hot.address, hot.self) for hot in found.addresses] == [
        (known.addresses["Jitted.run"], 6)
    ]
    assert "without lines" in found.warnings[0]
    with pytest.raises(UsageError, match="lines=True"):
        result.annotate("walk")


def test_the_parts_of_a_function_are_listed_with_it(tmp_path):
    named(tmp_path / "p", (1, ["f"]), (2, ["f.cold"]), (4, ["g"]))
    result = Symbolizer().symbolize(tmp_path / "p", lines=True)
    assert [listing.function for listing in result.annotate("f").listings] == ["f.cold", "f"]
    assert [listing.function for listing in result.annotate("f.cold").listings] == ["f.cold"]


JAVA = """\
class A {
    int other() { return depth(1); }

    int depth(int n) {
        if (n > 0) {
            n = depth(n - 1);
        }
        return n;
    }
}
""".splitlines()


def test_a_function_reaches_from_its_name_to_its_brace():
    assert function_lines(JAVA, [6], "depth") == range(4, 10)
    assert function_lines(JAVA, [2], "other") == range(2, 3)
    assert function_lines(JAVA, [8], "lambda") == range(5, 11)
