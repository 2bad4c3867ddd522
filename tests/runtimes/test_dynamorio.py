"""DynamoRIO's trace dumps and `-prof_pcs` samples."""

import gzip
import shutil
from collections import Counter
from itertools import product

import pytest

import symbolizer
from symbolizer.runtimes.dynamorio import read_log
from tests.support.builds import module_of
from tests.support.code_caches import ADD, SUB, TRACES, A, B, pc_samples, trace
from tests.support.known import DEMO
from tests.support.perf_data import PerfData
from tests.support.tools import cli, corpus, nm

CACHE, BIAS = 0x7F00_1000_0000, 0x7F00_0000_0000
LIBRARY = "/opt/dynamorio/lib64/release/libdynamorio.so"


@pytest.mark.parametrize("case", TRACES)
def test_each_instruction_of_a_trace_gets_its_own_origin(tmp_path, case):
    blocks, body = TRACES[case]
    text, addresses = trace(CACHE, blocks, [code for code, _ in body])
    (tmp_path / "log").write_text(text)
    ranges = list(zip(*read_log(tmp_path / "log").ranges, strict=True))

    def origin_of(address):
        return next((origin for first, last, origin in ranges if first <= address <= last), None)

    assert list(map(origin_of, addresses)) == [origin for _, origin in body]
    assert origin_of(CACHE) == A and origin_of(CACHE + 0x8000) is None


def test_short_traces_beside_a_long_one_each_give_their_original_code(tmp_path):
    origins = [A + 0x100 * number for number in range(1, 200)]
    long_one, _ = trace(CACHE, [(B, [ADD] * 50_000)], [ADD])
    short_ones = (trace(CACHE + origin, [(origin, [SUB])], [SUB])[0] for origin in origins)
    (tmp_path / "log").write_text(long_one + "".join(short_ones))
    code = dict(read_log(tmp_path / "log").original_code)
    assert [code[origin] for origin in origins] == [bytes.fromhex(SUB)] * len(origins)
    assert code[B] == bytes.fromhex(ADD)


def shares(result):
    return Counter(
        {row.function: row.self / len(result.resolved.profile) for row in result.top(None)}
    )


@pytest.fixture
def real(tmp_path):
    """A real run, with no logs beside its recordings."""
    for name in ("app", "libpart.so", "native.data", "dr.data", "pcs.data"):
        shutil.copy(corpus("dynamorio") / name, tmp_path)
    return tmp_path


def named(data, lines=False, **settings):
    return symbolizer.Symbolizer(**{"search": data.parent, **settings}).symbolize(data, lines=lines)


@pytest.mark.parametrize("given", ["", "app.7333.00000000", "*7333*/traces*"])
def test_real_traces_give_the_shares_and_lines_of_a_native_run(real, given):
    logs = corpus("dynamorio/logs")
    native = shares(named(real / "native.data"))
    result = named(real / "dr.data", True, translations=next(logs.glob(given)) if given else logs)
    for function in ("scramble", "series"):
        assert shares(result)[function] == pytest.approx(native[function], abs=0.05)
    found = [one for one in result.resolved.locations if one.function == "scramble"]
    assert {one.frames[0].line for one in found} == {3, 4, 5, 6}
    assert all(one.translated for one in found) and not result.resolved.warnings


def test_bytes_in_a_real_dump_prove_a_file_and_refuse_another(real):
    def verdict():
        module = module_of(named(real / "dr.data", translations=corpus("dynamorio/logs")))
        return module.trust or module.status

    assert verdict() == "instructions"
    program, (start, size) = bytearray((real / "app").read_bytes()), nm(real / "app")["series"]
    program[start : start + size] = b"\x50" * size  # so that every address starts an instruction
    (real / "app").unlink()
    (real / "app").write_bytes(program)
    assert verdict() == "wrong-build"


def test_real_logs_are_found_unasked_and_kept_in_an_archive(real, tmp_path_factory):
    assert not shares(named(real / "dr.data"))["series"]
    archive = tmp_path_factory.mktemp("archive") / "a.tar.zst"
    symbolizer.Symbolizer(search=real).archive(corpus("dynamorio/dr.data"), archive)
    expected = shares(named(corpus("dynamorio/dr.data")))
    assert expected["series"] > 0.35 and shares(named(real / "dr.data", search=archive)) == expected


def test_real_pc_samples_name_a_loop_but_not_a_trace_that_leaves_its_function(real):
    found = shares(named(real / "pcs.data", translations=corpus("dynamorio/logs"), assume=True))
    assert found["series"] > 0.35 and found["[unknown]"] > 0.5 and not found["scramble@plt"]


PRIME, INSERT = (BIAS + nm(DEMO / "app")[name][0] for name in ("is_prime", "insert"))
FIRST, (IN_FIRST,) = trace(CACHE, [(PRIME, [ADD])], [ADD])
SECOND, (IN_SECOND,) = trace(CACHE + 0x100, [(INSERT, [SUB])], [SUB], 2)


def started(pid=7):
    data = PerfData().comm(pid, "app", exec=True).mmap(pid, 0x1000, 0x1000, LIBRARY)
    return data.load(pid, DEMO / "app", BIAS).mmap(pid, CACHE, 0x10000, "//anon")


def write_log(folder, content, pid=7, name="traces-shared", run=0):
    path = folder / "logs" / f"app.{pid}.{run:08}" / f"{name}.0.{pid}.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def functions(folder, data=None, **settings):
    """Of each sample, and the warnings."""
    data = data or started().sample(7, IN_FIRST).sample(7, IN_SECOND)
    path = data.write(folder / "perf.data")
    found = symbolizer.Symbolizer(maps={"app": DEMO / "app"}, **settings).symbolize(path).resolved
    sites = (found.profile.stacks[stack][0] for stack in found.profile.samples.stack)
    names = [found.locations[found.site_location[site]].function for site in sites]
    return names, "\n".join(w for w in found.warnings if "--map" not in w)


@pytest.mark.parametrize(
    "content",
    [
        (FIRST + SECOND).replace("\n", "\r\n").encode("utf-8-sig"),
        (FIRST + SECOND).replace("\n", "\r"),
        (FIRST + SECOND).replace("\n", "  \n\n").replace("  ", "\t"),
        gzip.compress((FIRST + SECOND).encode(), mtime=0),
        (FIRST + SECOND).replace(": ", ": start_pc = 0x0000000000000001\n", 1),
    ],
    ids=["crlf and bom", "cr", "spacing", "gzip", "debug build"],
)
def test_dump_as_people_save_it(tmp_path, content):
    log = write_log(tmp_path, content).rename(tmp_path / "saved.txt")
    assert functions(tmp_path, translations=log) == (["is_prime", "insert"], "")


@pytest.mark.parametrize(
    "second",
    [SECOND[:-30], SECOND.replace(f"{IN_SECOND:x}", f"{IN_SECOND + 1:x}")],
    ids=["cut", "gap"],
)
def test_damaged_trace_is_left_out_with_a_warning(tmp_path, second):
    write_log(tmp_path, FIRST + second)
    names, warnings = functions(tmp_path)
    assert names == ["is_prime", None] and "1 of its 2 traces are cut short or damaged" in warnings


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FIRST[: FIRST.index("ORIGINAL")] + FIRST[FIRST.index("Size") :], "-tracedump_origins"),
        ("Trace 1\n\tbb 0 = 0x0000000000401000\n\n", "-tracedump_text"),
        (FIRST.replace(ADD, "91000400"), "only for x86"),
    ],
    ids=["no origins", "only origins", "aarch64"],
)
def test_unusable_dump_is_an_error_if_given_and_a_warning_if_found(tmp_path, content, cause):
    log = write_log(tmp_path, content)
    with pytest.raises(symbolizer.Error, match=f"{log.name}: .*{cause}"):
        functions(tmp_path, translations=log)
    names, warnings = functions(tmp_path)
    assert names == [None, None] and cause in warnings


def test_folder_without_logs_is_an_error(tmp_path):
    data = started().sample(7, CACHE).write(tmp_path / "perf.data")
    assert "holds no traces" in cli("report", data, "--translate", tmp_path, status=1).stderr


def test_address_of_a_flushed_trace_that_was_used_again_has_no_name(tmp_path):
    write_log(tmp_path, FIRST + SECOND + trace(CACHE, [(INSERT, [SUB])], [SUB], 3)[0])
    assert functions(tmp_path)[0] == [None, "insert"]


def test_log_of_another_run_with_the_same_pid_is_not_used(tmp_path):
    write_log(tmp_path, trace(CACHE + (1 << 30), [(INSERT, [SUB])], [SUB])[0])
    write_log(tmp_path, FIRST, run=1)
    result = named(started().sample(7, IN_FIRST).write(tmp_path / "perf.data"))
    used = [one.path.parent.name for m in result.resolved.modules for one in m.used]
    assert [name for name in used if name.startswith("app.")] == ["app.7.00000001"]


def test_each_process_gets_its_own_logs_and_a_child_none_of_its_parents(tmp_path):
    write_log(tmp_path, FIRST)
    write_log(tmp_path, trace(CACHE, [(INSERT, [SUB])], [SUB])[0], pid=8, name="traces")
    data = started().fork(8, 7).fork(9, 7)
    for pid in (7, 8, 9):
        data.sample(pid, IN_FIRST)
    assert functions(tmp_path, data)[0] == ["is_prime", "insert", None]


def test_containers_logs_are_paired_by_where_their_code_lies(tmp_path):
    write_log(tmp_path, FIRST + SECOND, pid=1)
    assert functions(tmp_path)[0] == [None, None]
    for given in (tmp_path / "logs", {7: tmp_path / "logs"}):
        assert functions(tmp_path, translations=given)[0] == ["is_prime", "insert"]


def test_strict_takes_no_log(tmp_path):
    write_log(tmp_path, FIRST)
    data = started().sample(7, IN_FIRST).write(tmp_path / "perf.data")
    for given, strict in product(((), tmp_path / "logs"), (False, True)):
        found = named(data, strict=strict, translations=given).resolved.locations
        assert [one.translated for one in found] == [not strict]


def test_pc_samples_name_basic_blocks_and_add_to_a_dump(tmp_path):
    samples = (IN_FIRST, "trace", INSERT, 0), (IN_SECOND, "fragment", INSERT, 0x11)
    write_log(tmp_path, pc_samples(*samples, samples[1])[:-3], name="pcsamples")
    write_log(tmp_path, FIRST)
    names, warnings = functions(tmp_path)
    assert names == ["is_prime", "insert"] and "left out 1 lines" in warnings
