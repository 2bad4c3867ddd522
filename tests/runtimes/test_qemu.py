"""QEMU's perf maps and jitdumps, and the guest programs that their addresses lie in."""

import re
import shutil

import pytest

import symbolizer
from tests.support.code_caches import ARM_ROOT, record_guest
from tests.support.jitdump import JitDump
from tests.support.known import DEMO
from tests.support.perf_data import PerfData
from tests.support.tools import cli, compile_c, folded, leaves, nm, run

CACHE, BIAS = 0x7F00_1000_0000, 0x55_0000_0000
APP = DEMO / "app"
FUNCTIONS = {name: nm(APP)[name][0] for name in ("_start", "main", "is_prime", "insert")}
PROLOGUE = f"{CACHE:x} 2d tcg-prologue-buffer\n"

GUEST = """#include <pthread.h>
#define SPIN(name) __attribute__((noipa)) void *name(void *p) { for (volatile long i = 0; i < 9000000; i++); return p; }
#ifdef LIBRARY
SPIN(in_library)
#else
void *in_library(void *);
SPIN(in_main)
SPIN(in_thread)
int main(void) { pthread_t thread; in_main(0); in_library(0); pthread_create(&thread, 0, in_thread, 0); pthread_join(thread, 0); }
#endif
"""


@pytest.fixture(scope="module")
def guests(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("guests"), {"compiler": "aarch64-linux-gnu-gcc"}
    library = compile_c(folder / "part.so", GUEST, "-DLIBRARY", "-shared", "-fPIC", **options)
    return compile_c(folder / "app", GUEST, "-g", library, **options), library


@pytest.mark.parametrize(("flag", "options"), [("-perfmap", ()), ("-jitdump", ("-k", "mono"))])
def test_real_qemu(tmp_path, guests, flag, options):
    data = record_guest(tmp_path / "perf.data", flag, guests[0], options=options)
    origins = [*guests, f"{ARM_ROOT}/lib/libc.so.6"]
    result = symbolizer.Symbolizer(origins=origins).symbolize(data, lines=True)
    counts = {row.function: row.self for row in result.top(None)}
    in_cache = run("perf", "script", "-i", data, "-F", "ip,dso").count("/tmp/perf-")
    # QEMU empties its cache for the thread, and a perf map cannot tell all that came before.
    expected = ("in_thread",) if flag == "-perfmap" else ("in_main", "in_library", "in_thread")
    assert all(counts[name] > 0.15 * in_cache for name in expected)
    assert not any("unused" in warning for warning in result.resolved.warnings)
    found = [one for one in result.resolved.locations if one.function == "in_thread"]
    assert {(one.module, one.frames[0].line) for one in found} == {(str(guests[0]), 8)}

    archive = tmp_path / "a.tar.zst"
    symbolizer.Symbolizer(origins=origins).archive(data, archive)
    for log in (*tmp_path.glob("perf-*.map"), *tmp_path.glob("jit-*.dump")):
        log.unlink()
    again = symbolizer.Symbolizer(search=archive).symbolize(data, lines=True)
    assert set(again.top(None)) == set(result.top(None))


def lines_of(*names, bias=BIAS):
    """An instruction of 16 bytes for each, from CACHE + 0x100 on."""
    return "".join(
        f"{CACHE + 0x100 + 16 * n:x} 10 guest-{bias + FUNCTIONS[name]:#x}\n"
        for n, name in enumerate(names)
    )


def started():
    return PerfData().comm(7, "qemu").mmap(7, CACHE, 1 << 20, "//anon")


def sampling(folder, *slots):
    data = started()
    for slot in slots:
        data.sample(7, CACHE + 0x100 + 16 * slot)
    return data.write(folder / "perf.data")


def counts(data, **settings):
    result = symbolizer.Symbolizer(**settings).symbolize(data)
    return {row.function: row.self for row in result.top(None)}


@pytest.mark.parametrize("option", ["translations", "jit_maps", None])
def test_map_is_translations_however_it_comes(tmp_path, option):
    path = tmp_path / ("saved.txt" if option else "perf-7.map")
    path.write_text(PROLOGUE + lines_of(*FUNCTIONS))
    data, given = sampling(tmp_path, 2, 2, 3, -16), {option: path} if option else {}
    assert counts(data, **given) == {"[unknown]": 3, "tcg-prologue-buffer": 1}
    expected = {"is_prime": 2, "insert": 1, "tcg-prologue-buffer": 1}
    assert counts(data, origins=APP, **given) == expected


def test_bias_that_the_addresses_do_not_show_is_asked_for(tmp_path):
    (tmp_path / "perf-7.map").write_text(lines_of("is_prime"))
    data, odd = sampling(tmp_path, 0), shutil.copy(APP, tmp_path / "app@1")
    assert "write FILE@BIAS" in cli("report", data, "--origin", odd).stderr
    assert leaves(folded(data, "--origin", f"{odd}@{BIAS:#x}")) == {"is_prime": 1}


def test_program_that_fits_in_two_places_is_not_placed(tmp_path, caplog):
    elsewhere = lines_of(*FUNCTIONS, bias=2 * BIAS).replace(
        f"{CACHE >> 12:x}1", f"{CACHE >> 12:x}2"
    )
    (tmp_path / "perf-7.map").write_text(lines_of(*FUNCTIONS) + elsewhere)
    assert counts(sampling(tmp_path, 2), origins=APP) == {"[unknown]": 1}
    assert "each of the biases" in caplog.text


def test_other_build_is_refused_even_with_a_bias(tmp_path, builds, caplog):
    starts = [start + 2 for name, (start, _) in nm(builds["ran"]).items() if re.match("step", name)]
    text = "".join(f"{CACHE + 0x100 + 16 * n:x} 10 guest-{at:#x}\n" for n, at in enumerate(starts))
    (tmp_path / "perf-7.map").write_text(text)
    data = sampling(tmp_path, 0)
    assert counts(data, origins=builds["ran"]) == {"[unknown]": 1}
    assert "not the build that ran" in caplog.text
    assert counts(data, origins=[(builds["ran"], 0)]) == {"[unknown]": 1}


def test_instruction_starts_judge_a_guest(tmp_path, builds):
    listing = run("objdump", "-d", "--disassemble=hot", "--no-show-raw-insn", builds["ran"])
    blocks = [BIAS + int(at, 16) for at in re.findall(r"^ +(\w+):", listing, re.M)]
    text = "".join(f"{CACHE + 0x100 + 16 * n:x} 10 guest-{at:#x}\n" for n, at in enumerate(blocks))
    (log := tmp_path / "saved.txt").write_text(text)
    data = sampling(tmp_path, 0)
    assert counts(data, translations=log, origins=[(builds["ran"], BIAS)]) == {"hot": 1}
    assert counts(data, translations=log, origins=[(builds["added"], BIAS)]) == {"[unknown]": 1}


def test_guest_and_host_code_at_one_address_keep_their_own_names(tmp_path):
    (tmp_path / "perf-7.map").write_text(lines_of(*FUNCTIONS))
    data = started().mmap(7, BIAS, 1 << 20, "/gone/qemu").sample(7, CACHE + 0x120)
    path = data.sample(7, BIAS + FUNCTIONS["is_prime"]).write(tmp_path / "perf.data")
    assert counts(path) == {"[unknown]": 1, "[qemu]": 1}
    assert counts(path, origins=APP) == {"is_prime": 1, "[qemu]": 1}


@pytest.mark.parametrize(
    ("tid", "refills", "expected"),
    [(8, 1, {"insert": 2, "[unknown]": 1}), (7, 1, {"[unknown]": 3}), (8, 2, {"[unknown]": 3})],
    ids=["for a thread", "for an unknown cause", "twice"],
)
def test_emptied_cache_is_named_only_where_its_time_is_known(tmp_path, tid, refills, expected):
    refill = lines_of("insert", "insert")
    (tmp_path / "perf-7.map").write_text(PROLOGUE + lines_of(*FUNCTIONS) + refill * refills)
    data = started().sample(7, CACHE + 0x110).sample(7, CACHE + 0x100, tid=tid)
    assert (
        counts(data.sample(7, CACHE + 0x110).write(tmp_path / "perf.data"), origins=APP) == expected
    )


def test_jitdump_on_another_clock_leaves_reused_addresses_unnamed(tmp_path):
    dump = JitDump(7)
    for slot, name in ((0, "main"), (1, "insert"), (0, "is_prime")):
        dump.load(CACHE + 0x100 + 16 * slot, 16, f"guest-{BIAS + FUNCTIONS[name]:#x}")
    dump.write(tmp_path / "jit-7.dump")
    assert counts(sampling(tmp_path, 0, 1), origins=APP) == {"[unknown]": 1, "insert": 1}


def test_qemus_own_names_are_kept_and_torn_lines_are_no_names(tmp_path):
    names = "hot", "hot+0x4", f"guest-0x55{CACHE:x} 10 guest-0x4000", "gue"
    text = "\n".join(f"{CACHE + 0x100 + 16 * n:x} 10 {name}" for n, name in enumerate(names))
    (tmp_path / "perf-7.map").write_text(PROLOGUE + text)
    assert counts(sampling(tmp_path, 0, 1, 2, 3)) == {"hot": 2, "[unknown]": 2}


def test_plain_translations_can_lie_in_a_guest_too(tmp_path):
    (tmp_path / "cache.txt").write_text(lines_of(*FUNCTIONS).replace("guest-", ""))
    assert counts(sampling(tmp_path, 2), translations=tmp_path / "cache.txt", origins=APP) == {
        "is_prime": 1
    }


def test_origin_that_is_no_program_is_an_error(tmp_path):
    with pytest.raises(symbolizer.Error, match=r"app\.c: "):
        counts(sampling(tmp_path, 0), origins=DEMO / "app.c")
