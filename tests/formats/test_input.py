"""Telling formats apart, and files as people save them."""

import codecs
import gzip
import io
import lzma
import re
import resource
import tempfile
import tracemalloc

import pytest

import symbolizer
from symbolizer import compression
from symbolizer.compression import read_file, zstd
from symbolizer.formats import UnknownFormat, signatures
from tests.support.perf_data import PerfData
from tests.support.pmclog import PmcLog
from tests.support.stacks import address_stacks, comms, events, location_stacks, read
from tests.support.tools import ROOT, cli

TEXTS = {
    "chains": b"""dd  7 [001]     1.000001:          5 cycles:u:
\tffffffff81000010 read+0x1 ([kernel.kallsyms])
\t            1152 f(int, char)+0xc (/no/a b)

dd  7 [001]     1.000002:          5 cycles:u:
\t            11ac [unknown] (/no/a b)
\t    7f0000001010 main (/no/app)

""",
    "flat": b"""              dd     7 cycles:u:      55b6df6fe7d5 hot+0xc (/no/app)
              dd     7 cycles:u:      55b6df6fe800 [unknown] (/no/app)
""",
    "pmcstat": PmcLog()
    .map_in(1, 0x400000, "/no/a b")
    .sample(1, 0x40ABCD, 0x400020)
    .sample(1, 0x400030, 0x400040)
    .text,
    "folded": b"dd;main;f(int, char);/no/a b+0x11ac 1\ndd;main;0x7f0000001010 1\n",
    "heap": b"""heap profile:      2:       96 [     2:       96] @ heap_v2/0
     1:       32 [     1:       32] @ 0x40abcd 0x400020
     1:       64 [     1:       64] @ 0x400030 0x400040

MAPPED_LIBRARIES:
00400000-0040b000 r-xp 00000000 fe:00 15     /no/a b
""",
    "jemalloc": b"""heap_v2/1
  t*: 2: 96 [0: 0]
  t0: 2: 96 [0: 0] worker
@ 0x40abcd 0x400020
  t*: 2: 96 [0: 0]
  t0: 2: 96 [0: 0]

MAPPED_LIBRARIES:
00400000-0040b000 r-xp 00000000 fe:00 15     /no/a b
""",
    "contention": b"""--- contentionz 1 ---
cycles/second = 2000000000
  800        2 @ 0x40abcd 0x400020
--- Memory map: ---
  00400000-0040b000: /no/a b
""",
}
SAVED = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "bom": lambda text: codecs.BOM_UTF8 + text,
    "blank lines around": lambda text: b"\n \n" + text + b"\n\n",
    "double spaced": lambda text: text.replace(b"\n", b"\n\n"),
    "no blank lines": lambda text: text.replace(b"\n\n", b"\n"),
    "no last newline": bytes.rstrip,
    "trailing spaces": lambda text: text.replace(b"\n", b" \t\n"),
    "tabs expanded": bytes.expandtabs,
    "spaces collapsed": lambda text: re.sub(rb"[ \t]+", b" ", text),
    "upper-case addresses": lambda text: re.sub(
        rb"(?<=[\sx])[0-9a-f]{4,}\b", lambda match: match[0].upper(), text
    ),
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "zstd": lambda text: zstd().compress(text),
}


def content(profile):
    found = address_stacks(profile), location_stacks(profile), comms(profile), events(profile)
    return *found, profile.samples.pid.tolist(), profile.samples.period.tolist(), profile.warnings


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it_reads_as_the_clean_one(name, how):
    clean = read(TEXTS[name])
    assert (len(clean), clean.warnings) == (2, ())
    assert content(read(SAVED[how](TEXTS[name]))) == content(clean)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the file is empty"),
        (b"\x7fELF\2\1\1" + bytes(64), "an ELF binary"),
        (TEXTS["chains"].decode().encode("utf-16"), "UTF-16 text; save it as UTF-8"),
        (TEXTS["chains"].replace(b"\n", b"\r"), "end in CR alone"),
        (b"@ cycles [12 samples]\n\n100.0%  [12]  f @ /bin/sh\n", "pmcstat -G"),
        (b"# x\n#\n# Samples: 1K of event 'cycles'\n  9.00%  a  a  [.] main\n", "perf report"),
        (b"main;hot 12 14\nmain;cold 3 0\n", "two counts"),
        (b"nr_free_pages 12\nnr_dirty 3\n", "not a recording"),
        (b"name;count\nmain;12\n", "not a recording"),
        (
            b"Failed to open /tmp/perf-7.map, continuing without symbols\n",
            "messages, but no sample",
        ),
        (b"7f0000001000 100 JS:*f (/x.js:1)\n", "not a recording"),
        (b"ffffffff81000000 T _text\n", "not a recording"),
        (b"55b6df6fe000-55b6df6ff000 r-xp 00001000 fe:00 1565011        /bin/app\n", "not a rec"),
        (b"[    0.000000] Linux version 6.1\n", "not a recording"),
        (b'{"samples": 1}\n', "not a recording"),
        (b"\n\nHello\n", "not a recording"),
        (b"DiTJ\1\0\0\0(\0\0\0", "not a recording"),
    ],
)
def test_file_of_another_kind_is_refused_with_its_cause(data, cause):
    with pytest.raises(symbolizer.Error, match=cause) as raised:
        read(data)
    assert isinstance(raised.value.__cause__, UnknownFormat)


@pytest.mark.parametrize("unknown", [b"", b"\x80\1\5", b"\x9a\6\2ab", b"\x85\1abcd"])
def test_pprof_is_recognized_with_newer_fields_and_wherever_its_head_ends(unknown):
    start = b"\x48\1" + unknown + b"\x0a\4\x08\1\x10\2"
    data = start + b"\x12\2\x10\1" + unknown + b"\x32\0\x32\3cpu"
    assert all(signatures.is_pprof(data[:size]) for size in range(len(start), len(data) + 1))


def test_text_that_is_also_a_run_of_protobuf_fields_is_read_as_text():
    """`h`, `x`, `8` and the line end are keys of pprof's fields."""
    assert symbolizer.read_profile(io.BytesIO(b"h;x 81\n")).format == "folded"


def test_source_code_is_taken_for_no_format():
    recognizers = [getattr(signatures, name) for name in dir(signatures) if name.startswith("is_")]
    for path in [*(ROOT / "src").rglob("*.[ch]"), *(ROOT / "src").rglob("*.py")]:
        assert not any(recognizes(path.read_bytes()) for recognizes in recognizers), path


def test_text_is_read_from_standard_input():
    done = cli("convert", "-", "--to", "folded", input=TEXTS["chains"].decode())
    assert sorted(done.stdout.splitlines()) == ["dd;f(int, char);read 1", "dd;main;[a b] 1"]


@pytest.mark.parametrize("form", ["perf.data", "text"])
def test_small_compressed_file_of_endless_records_is_refused(tmp_path, form):
    if form == "text":
        content = b"a 1 1.0: cycles:\n\t1 f (/a)\n\n" * 1_000_000
    else:
        data = PerfData().comm(1, "a")
        data.records *= 1_000_000
        content = bytes(data)
    (tmp_path / "bomb").write_bytes(zstd().compress(content))
    with pytest.raises(symbolizer.Error, match="bomb: its records expand past the limit"):
        symbolizer.read_profile(tmp_path / "bomb")


MESSAGES = [
    b"Failed to open /tmp/perf-%d.map, continuing without symbols",
    b"/opt/lib%d.so with build id 0a1b not found, continuing without symbols",
    b"no symbols found in /usr/bin/tool%d, maybe install a debug package?",
    b"BFD: DWARF error: could not find variable specification at offset %d",
    b"addr2line: DWARF error: invalid or unhandled FORM value: %d",
    b"addr2line /root/.debug/.build-id/0a/%d/elf: could not read first record",
    b"Warning:\nProcessed %d events and lost 3 chunks!\n\nCheck IO/CPU overload!\n",
    b"Warning:\n%d out of order events recorded.",
    b"unwind: can't read reg %d",
]


@pytest.mark.parametrize(
    ("message", "count"), [*((one, 5000) for one in MESSAGES), (b"unheard of, number %d", 1000)]
)
def test_any_number_of_perfs_messages_may_come_before_its_text(message, count):
    messages = b"".join(message % number + b"\n" for number in range(count))
    profile = read(messages + TEXTS["chains"])
    assert content(profile)[:-1] == content(read(TEXTS["chains"]))[:-1]
    assert "were not understood" in profile.warnings[0]


@pytest.mark.parametrize("pack", [bytes, lzma.compress])
def test_a_full_temporary_folder_is_blamed_and_not_the_input(tmp_path, monkeypatch, pack):
    data, limits = pack(TEXTS["chains"] * 100), resource.getrlimit(resource.RLIMIT_FSIZE)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(symbolizer.FileError, match=r"File too large.*set TMPDIR") as raised:
            read(data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.path == str(tmp_path)


@pytest.mark.parametrize("pack", [bytes, lambda data: zstd().compress(data)])
def test_a_file_past_its_limit_is_refused_without_being_held(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(compression, "_MOST_UNMEASURED", 1 << 20)
    (tmp_path / "big").write_bytes(pack(data := bytes(range(256)) * (1 << 18)))
    tracemalloc.start()
    try:
        with pytest.raises(symbolizer.FileError, match="big: larger than the limit of 63 MiB"):
            read_file(tmp_path / "big", 63 << 20)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert read_file(tmp_path / "big", 64 << 20) == data


@pytest.mark.parametrize("second", [b"a;b 1\n", b"a;c 1\n"])
def test_every_member_of_a_gzip_file_is_read(second):
    members = gzip.compress(b"a;b 1\n") + gzip.compress(second)
    assert len(symbolizer.read_profile(io.BytesIO(members))) == 2
