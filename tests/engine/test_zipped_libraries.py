"""Libraries that are mapped straight out of a zip file, as Android loads them from an APK."""

import shutil
import zipfile

import pytest

from symbolizer import Symbolizer
from tests.support.tools import nm, record, run

PAGE, NAMES = 4096, ("first_hot", "second_hot")
LIBRARY = "void %s(void) { for (volatile long n = 0; n < 60000000; n++) {} }"
LOADER = """
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
int main(int count, char **words) {
    for (int at = 2; at < count; at++) {
        long offset = atol(words[at]);
        char *page = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(words[1], O_RDONLY),
                          offset & ~4095L);
        ((void (*)(void))(page + (offset & 4095)))();
    }
}
"""


def pack(path, libraries):
    """As zipalign does. Returns where each library starts."""
    starts = []
    with zipfile.ZipFile(path, "w") as archive:
        for library in libraries:
            entry = zipfile.ZipInfo(f"lib/x86_64/{library.name}")
            starts.append((archive.fp.tell() // PAGE + 2) * PAGE)
            padding = starts[-1] - archive.fp.tell() - 30 - len(entry.filename) - 4
            entry.extra = b"\x35\xd9" + padding.to_bytes(2, "little") + bytes(padding)
            archive.writestr(entry, library.read_bytes())
    return starts


@pytest.fixture
def packed(tmp_path):
    """The zip file, and the file offset in it of each function."""
    libraries = [tmp_path / f"lib{name}.so" for name in NAMES]
    for name, library in zip(NAMES, libraries, strict=True):
        run("gcc", "-g", "-O1", "-shared", "-o", library, "-xc", "-", input=LIBRARY % name)
    starts = pack(tmp_path / "base.apk", libraries)
    offsets = [
        at + nm(one)[name][0] for at, one, name in zip(starts, libraries, NAMES, strict=True)
    ]
    for library in libraries:
        library.unlink()
    return tmp_path / "base.apk", offsets


def hottest(symbolizer, recording):
    return {row.function for row in symbolizer.symbolize(recording, lines=True).top(2)}


def test_recording_is_named_in_place_by_search_and_from_an_archive(packed, tmp_path):
    apk, offsets = packed
    run("gcc", "-o", tmp_path / "loader", "-xc", "-", input=LOADER)
    recording = record(tmp_path / "perf.data", tmp_path / "loader", apk, *offsets, options=())
    assert hottest(Symbolizer(), recording) == set(NAMES)
    Symbolizer().archive(recording, tmp_path / "all.tar.zst")
    (tmp_path / "moved").mkdir()
    shutil.move(apk, tmp_path / "moved")
    assert not hottest(Symbolizer(), recording) & set(NAMES)
    assert hottest(Symbolizer(tmp_path / "moved" / apk.name), recording) == set(NAMES)
    assert hottest(Symbolizer(tmp_path / "all.tar.zst"), recording) == set(NAMES)


def test_address_space_names_each_library_unless_the_zip_was_replaced(packed):
    apk, offsets = packed
    spaces, base = [Symbolizer().address_space() for _ in range(2)], 1 << 32
    for space in spaces:
        for page in (offset & -PAGE for offset in offsets):
            space.add_mapping(base + page, base + page + PAGE, apk, page)
    addresses = [base + offset for offset in offsets]
    assert spaces[0].lookup(addresses).functions == list(NAMES)
    apk.write_bytes(apk.read_bytes() + b"\0")
    assert spaces[1].lookup(addresses).statuses == ["wrong-build"] * 2
