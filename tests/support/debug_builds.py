"""One C and C++ program, built and packaged in the ways that debug data comes."""

import lzma
import re
import shutil

from elftools.elf.elffile import ELFFile

import symbolizer
from tests.support.oracles import instruction_addresses, our_chains
from tests.support.tools import PROGRAMS, build_id_of, nm_listing, run

SOURCES = PROGRAMS / "lines"
FREESTANDING = ("-ffreestanding", "-nostdlib", "-static", "-fuse-ld=lld", "-Wl,-e,main")


def build(folder, *flags, compiler="gcc", name="app"):
    """Object and `.dwo` files stay in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    common = ("-O2", "-g", "-fno-exceptions", "-fno-stack-protector", "-w", *flags)
    for source in ("plain.c", "shapes.cpp"):
        run(compiler, *common, "-c", SOURCES / source, cwd=folder)
    run(compiler, *common, "plain.o", "shapes.o", "-o", name, cwd=folder)
    return folder / name


def copy(binary, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder / shutil.copy(binary, folder)


def split_off(binary, debug, *, link=False):
    """Strip `binary`, and keep what it loses in `debug`."""
    debug.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", binary, debug)
    run("objcopy", "--strip-all", *([f"--add-gnu-debuglink={debug}"] if link else []), binary)
    return debug


def by_id(root, binary):
    build_id = build_id_of(binary)
    return root / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"


def add_mini_debug_info(binary):
    """Strip `binary` as Fedora does."""
    mini = split_off(binary, binary.with_name("mini"))
    run("objcopy", "--strip-debug", mini)
    mini.write_bytes(lzma.compress(mini.read_bytes()))
    run("objcopy", f"--add-section=.gnu_debugdata={mini}", binary)
    mini.unlink()


def section_place(binary, name):
    """A section's file offset and size."""
    with binary.open("rb") as stream:
        section = ELFFile(stream).get_section_by_name(name)
        return section["sh_offset"], section["sh_size"]


def overwrite(path, offset, data):
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.write(data)


def marked_line(source, mark):
    """The number of the line that ends in `/* mark: MARK */`."""
    lines = (SOURCES / source).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"/* mark: {mark} */"))


def addresses_in(binary, function):
    listing = nm_listing(binary, "-td")
    found = re.search(rf"^{re.escape(function)} \w (\d+) (\d+)", listing, re.MULTILINE)
    start, size = map(int, found.groups())
    return list(range(start, start + size))


def chains_of(binary, addresses, **settings):
    return our_chains(symbolizer.Symbolizer(**settings).module(binary), addresses)


class Reference:
    """A plain build, and the answers that every other packaging of it must give."""

    def __init__(self, folder, *flags, compiler="gcc"):
        self.binary = build(folder, *flags, compiler=compiler)
        self.addresses = instruction_addresses(self.binary)
        self.chains = chains_of(self.binary, self.addresses, cache_dir=folder / "cache")
        assert max(map(len, self.chains)) >= 3
