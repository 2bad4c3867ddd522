"""Sizes, columns, first lines, variables, symbols and segments, against binutils and LLVM."""

import json
import pickle

import pytest
from elftools.elf.elffile import ELFFile

from symbolizer import Symbolizer, UsageError
from tests.support.debug_builds import build, split_off
from tests.support.oracles import instruction_addresses
from tests.support.tools import cli, compile_c, nm, run

SOURCE = """
int table[10] = {1}, zeroed[100];
static const char greeting[] = "hello";
__thread int own;
namespace shapes { int count; int area(int side, char *) { return side * side + count++; } }
extern "C" int work(int at) { return table[at] + greeting[at] + zeroed[at] + own; }
extern "C" int other_name(int) __attribute__((alias("work")));
int main(int count, char **) { return work(count); }
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("symbols") / "app", SOURCE, "-g", compiler="g++")


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_columns_and_first_lines_are_llvms(tmp_path, compiler):
    binary = build(tmp_path, compiler=compiler)
    addresses = instruction_addresses(binary)
    questions = "".join(f"{address:#x}\n" for address in addresses)
    answers = run("llvm-symbolizer-19", "--output-style=JSON", "-e", binary, input=questions)
    cli("lookup", "-e", binary, "--lines", "0")  # its index has neither, and must not serve
    found = Symbolizer().module(binary).lookup(addresses, lines=True)
    compared = 0
    for at, (answer, copied) in enumerate(
        zip(answers.splitlines(), pickle.loads(pickle.dumps(found)), strict=True)
    ):
        theirs = [(f["Line"], f["Column"], f["StartLine"]) for f in json.loads(answer)["Symbol"]]
        if theirs[0][0]:
            for frames in found[at].frames, copied.frames:
                assert [(f.line or 0, f.column or 0, f.start_line or 0) for f in frames] == theirs
            compared += bool(theirs[0][1] and theirs[0][2] and len(theirs) > 1)
    assert compared > 10


@pytest.mark.parametrize("lines", [False, True])
def test_a_location_has_its_functions_size(program, lines):
    start, size = nm(program)["main"]
    found = Symbolizer().module(program).lookup([start + 1] * 20 + [0], lines=lines)
    assert (found[0].start, found[0].size) == (start, size)
    assert [one.size for one in found][-2:] == [size, None]
    assert found.to_arrow()["size"].to_pylist()[-2:] == [size, None]


def test_find_and_symbols_agree_with_nm(program, tmp_path):
    stripped = tmp_path / "app"
    stripped.write_bytes(program.read_bytes())
    debug = split_off(stripped, tmp_path / "store" / "app.debug")
    listed = nm(program)
    for module in Symbolizer().module(program), Symbolizer(search=debug).module(stripped):
        for name in "table", "zeroed", "_ZL8greeting", "work", "other_name", "_ZN6shapes5countE":
            assert (module.find(name).start, module.find(name).size) == listed[name]
        area = module.find("shapes::area(int, char*)")
        assert (area.raw_name, area.kind) == ("_ZN6shapes4areaEiPc", "function")
        assert module.find("shapes::count").kind == "variable"
        assert module.find("own") is None and module.find("absent") is None
    table = module.symbols().to_pandas()
    assert table["start"].is_monotonic_increasing and not table.duplicated().any()
    assert tuple(table.set_index("name").loc["table", ["start", "size"]]) == listed["table"]


def test_variables_are_named_on_request(program):
    module, listed = Symbolizer().module(program), nm(program)
    (zeroed, size), (main, _) = listed["zeroed"], listed["main"]
    addresses = [0x1000 + address for address in (zeroed + size - 1, main, 1)]
    assert module.lookup(addresses, 0x1000).functions == [None, "main", None]
    found = module.lookup(addresses, 0x1000, lines=True, data=True)
    assert found.functions == ["zeroed", "main", None] and found[1].frames[0].line == 8
    assert (found[0].start, found[0].size) == (zeroed, size)
    with pytest.raises(UsageError, match="file offset"):
        module.lookup(addresses, file_offsets=True, data=True)


def test_segments_are_the_loadable_ones(program):
    with program.open("rb") as stream:
        loads = list(ELFFile(stream).iter_segments("PT_LOAD"))
    expected = [(s["p_offset"], s["p_vaddr"], s["p_memsz"], bool(s["p_flags"] & 1)) for s in loads]
    segments = Symbolizer().module(program).segments
    assert [(s.offset, s.address, s.memory_size, s.is_code) for s in segments] == expected
    assert segments.to_pandas()["address"].tolist() == [load["p_vaddr"] for load in loads]
