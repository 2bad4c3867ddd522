"""Seeds for the DWARF decoder: the sections of one program, built in several ways."""

import struct

from symbolizer.objects import open_object
from tests.support.debug_builds import FREESTANDING, build, copy
from tests.support.tools import run

ORDER = "info abbrev str line_str str_offsets addr line ranges rnglists aranges"
PAGED = 2


def packed(binary, supplement=None, split=None):
    files = [
        open_object(path).dwarf_sections(split=split).contents if path else {}
        for split, path in zip(
            (False, False, True),
            (binary, supplement, split),
            strict=True,
        )
    ]
    parts = [bytes(file.get(name, b"")) for file in files for name in ORDER.split()]
    return struct.pack("<?30H", open_object(binary).order == ">", *map(len, parts)) + b"".join(
        parts
    )


def seeds(folder):
    for flags in (["-gdwarf-2", "-gstrict-dwarf"], ["-gdwarf-4", "-gdwarf64"], ["-flto"]):
        yield packed(build(folder, *flags))
    big_endian = (
        "--target=powerpc-linux-gnu",
        "-Wl,--image-base=0",
        "-Wl,-Ttext=0x1000",
        *FREESTANDING,
    )
    yield packed(build(folder, *big_endian, "-ffunction-sections", compiler="clang-19"))
    yield packed(build(folder, "-mllvm", "-minimize-addr-in-v5=Form", compiler="clang-19"))
    for compiler, version in (("gcc", 4), ("clang-19", 5)):
        binary = build(folder, f"-gdwarf-{version}", "-gsplit-dwarf", compiler=compiler)
        yield packed(binary, split=folder / "shapes.dwo")
    binary = build(folder)
    run("dwz", "-m", folder / "shared", binary, copy(binary, folder / "sibling"))
    yield (seed := packed(binary, supplement=folder / "shared"))
    yield bytes([PAGED]) + seed[1:]
