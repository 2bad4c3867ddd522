"""Telling formats apart, and files as people save them."""

import codecs
import gzip
import lzma
import re

import pytest

import symbolizer
from symbolizer.compression import zstd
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
        (b"app;main;hot 12\n", "not a recording"),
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
