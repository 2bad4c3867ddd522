"""`Symbolizer.lookup`: the rows that a fleet profiler sends, against binutils' view of each file."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from elftools.elf.elffile import ELFFile

import symbolizer
from symbolizer import Symbolizer
from tests.support.tools import build_id_of, compile_c, nm, run

SOURCE = """
static inline __attribute__((always_inline)) int twice(volatile int *n) { return *n + *n; }
char zeros[1 << 16]; const char table[5000] = {1};
int NAME(int n) { return twice((int *)zeros) + table[n]; }
int main(int n) { return NAME(n); }
"""
UNKNOWN = "ab" * 20


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A store with the debug files of two programs; and each one's id, function and address."""
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "store").mkdir()
    rows = []
    for name, build_id in ("first", "0x" + "12" * 19 + "00"), ("second", "sha1"):
        binary = compile_c(
            folder / name, SOURCE, "-g", f"-DNAME={name}", f"-Wl,--build-id={build_id}"
        )
        run("objcopy", "--only-keep-debug", binary, folder / "store" / f"{name}.debug")
        rows.append((build_id_of(binary), name, nm(binary)[name][0]))
    return folder, rows


def raw(ids):
    return [one and bytes.fromhex(one) for one in ids]


MODULE_COLUMNS = {
    "list": list,
    "upper case": lambda ids: [one and one.upper() for one in ids],
    "bytes": raw,
    "numpy text": lambda ids: np.array([one or "" for one in ids]),
    "numpy hex bytes": lambda ids: np.array([one or "" for one in ids], "S"),
    "numpy bytes": lambda ids: np.array([one or b"" for one in raw(ids)], "S20"),
    "numpy objects": lambda ids: np.array(ids, object),
    "pandas": lambda ids: pd.Series(ids, index=range(9, 9 - len(ids), -1)),
    "pandas strings": lambda ids: pd.Series(ids, dtype="string"),
    "categorical": pd.Categorical,
    "categorical series": lambda ids: pd.Series(ids, dtype="category"),
    "arrow": pa.array,
    "arrow fixed": lambda ids: pa.array(raw(ids), pa.binary(20)),
    "arrow chunks": lambda ids: pa.chunked_array([ids[:2], ids[2:]], pa.string()),
    "arrow dictionaries": lambda ids: pa.chunked_array(
        [pa.array(part, pa.string()).dictionary_encode() for part in (ids[:1], ids[1:])]
    ),
}


@pytest.mark.parametrize("column", MODULE_COLUMNS.values(), ids=MODULE_COLUMNS)
def test_unknown_id_or_null_costs_only_its_own_rows(fleet, column):
    folder, (first, second) = fleet
    ids = [second[0], UNKNOWN, None, first[0], first[0]]
    found = Symbolizer(folder / "store").lookup(column(ids), [second[2], 1, 1, first[2] + 2, 1])
    assert found.functions == ["second", None, None, "first", None]
    assert found.statuses == ["ok", "missing-file", "unmapped", "ok", "no-symbols"]
    assert [one.build_id for one in found] == ids
    assert [one.start for one in found] == [second[2], None, None, first[2], None]
    assert found[0].trust == "build-id"


@pytest.mark.parametrize(
    "column",
    [
        list,
        pd.Series,
        lambda values: pd.Series(values, dtype="UInt64"),
        lambda values: pd.Series(values, dtype="category"),
        lambda values: pd.Series(values, dtype="uint64[pyarrow]"),
        lambda values: np.ma.masked_equal([one or 0 for one in values], 0),
        pa.array,
        lambda values: pa.chunked_array([values], pa.uint64()),
    ],
)
def test_null_address_is_unmapped(fleet, column):
    folder, ((build_id, name, address), _) = fleet
    found = Symbolizer(folder / "store").lookup(build_id, column([address, None]))
    assert (found.functions, found.statuses) == ([name, None], ["ok", "unmapped"])


def test_paths_and_ids_mix_and_agree_with_a_module(fleet):
    folder, (first, second) = fleet
    s = Symbolizer(folder / "store")
    addresses = [first[2] + 4, second[2] + 4, 0]
    found = s.lookup([folder / "first", second[0], str(folder / "gone")], addresses, lines=True)
    in_module = s.module(folder / "first").lookup(addresses, lines=True)[0]
    assert found[0] == replace(in_module, trust="assumed")
    assert found[1] == s.module(build_id=second[0]).lookup(addresses, lines=True)[1]
    body = s.lookup(second[0], range(second[2], second[2] + 16), lines=True)
    assert ("twice", "second") in {tuple(f.function for f in one.frames) for one in body}
    assert found[2].status == "missing-file"
    with pytest.raises(symbolizer.FileError, match=UNKNOWN):
        s.module(build_id=UNKNOWN)


def test_path_beside_an_id_is_checked_by_it(fleet):
    folder, (first, second) = fleet
    paths = [str(folder / "first")] * 3
    found = Symbolizer().lookup([first[0], second[0], None], [first[2]] * 3, paths=paths)
    assert found.statuses == ["ok", "wrong-build", "ok"]
    assert [one.trust for one in found] == ["build-id", None, "assumed"]


@pytest.mark.parametrize("lines", [False, True])
def test_tables_have_the_id_the_start_and_each_offset(fleet, lines):
    folder, ((build_id, _, start), _) = fleet
    addresses = [start + 3, start + 5, 1]
    found = Symbolizer(folder / "store").lookup(
        build_id, addresses, lines=lines, return_addresses=True
    )
    assert found.to_arrow().select(["build_id", "start", "offset"]).to_pydict() == {
        "build_id": [build_id] * 3,
        "start": [start, start, None],
        "offset": [3, 5, None],
    }


@pytest.mark.parametrize("lines", [False, True])
def test_static_functions_of_one_name_each_have_their_own_start(tmp_path, lines):
    (tmp_path / "same.h").write_text("static int same(int n) { return n * 3; }\n")
    for name in "ab":
        (tmp_path / f"{name}.c").write_text(f'#include "same.h"\nvoid *{name} = same;\n')
    library = compile_c(tmp_path / "lib.so", tmp_path / "a.c", tmp_path / "b.c", "-g", "-shared")
    starts = [
        int(row.split()[0], 16) for row in run("nm", library).splitlines() if row.endswith(" same")
    ]
    found = Symbolizer().module(library).lookup(starts, lines=lines)
    assert [(one.function, one.start) for one in found] == [("same", at) for at in starts]
    assert len(starts) == 2


def test_reused_buffer_gives_no_wrong_offset(fleet, caplog):
    folder, ((_, name, start), _) = fleet
    buffer = np.array([start + 1, start + 2], np.uint64)
    found = Symbolizer().module(folder / "first").lookup(buffer)
    buffer += 2
    assert (
        found.to_arrow().select(["function", "offset"]).to_pylist()
        == [{"function": name, "offset": None}] * 2
    )
    assert "changed after the lookup" in caplog.text


def file_offset(binary, address):
    with binary.open("rb") as stream:
        return next(ELFFile(stream).address_offsets(address))


SPLITTERS = {
    "objcopy": lambda binary, debug: run("objcopy", "--only-keep-debug", binary, debug),
    "llvm-objcopy": lambda binary, debug: run(
        "llvm-objcopy-19", "--only-keep-debug", binary, debug
    ),
    "eu-strip": lambda binary, debug: run("eu-strip", "-f", debug, "-o", f"{debug}.rest", binary),
}
LAYOUTS = [
    *([f"-fuse-ld={linker}"] for linker in ("bfd", "gold", "lld", "mold")),
    ["-Wl,-z,noseparate-code"],
    ["-Wl,-z,max-page-size=0x200000"],
    ["-fuse-ld=gold", "-Wl,--rosegment"],
    ["-fuse-ld=lld", "-Wl,-z,separate-code"],
    ["-fuse-ld=lld", "-Wl,-z,max-page-size=0x10000"],
    ["-fuse-ld=lld", "-Wl,--no-rosegment"],
    ["-fuse-ld=mold", "-Wl,-z,separate-code"],
]


def by_offset(binary, split, folder, names):
    """What a store with only the debug file makes of each function's offset in the binary."""
    split(binary, debug := folder / "store.debug")
    offsets = [file_offset(binary, nm(binary)[name][0]) + 1 for name in names]
    found = Symbolizer(debug).lookup(build_id_of(binary), offsets, file_offsets=True)
    assert list(found) == list(
        Symbolizer(debug).module(build_id=build_id_of(binary)).lookup(offsets, file_offsets=True)
    )
    return found


@pytest.mark.parametrize("pie", ["-pie", "-no-pie"])
@pytest.mark.parametrize("layout", LAYOUTS, ids=" ".join)
def test_file_offsets_are_named_from_a_debug_file_alone(tmp_path, layout, pie):
    binary = compile_c(tmp_path / "app", SOURCE, "-g", "-DNAME=f", "-Wl,--build-id", pie, *layout)
    for name, split in SPLITTERS.items():
        if name == "llvm-objcopy" and "-fuse-ld=mold" in layout:
            continue  # it writes zeros over the notes of such a file
        found = by_offset(binary, split, tmp_path, ["f", "main"])
        assert (found.functions, found.to_arrow()["offset"].to_pylist()) == (["f", "main"], [1, 1])


def test_segment_that_two_layouts_fit_is_not_guessed(tmp_path, caplog):
    source = SOURCE + '__attribute__((section(".far"))) int far(void) { return 1; }'
    flags = "-DNAME=f", "-no-pie", "-Wl,--build-id,--section-start=.far=0x800000"
    binary = compile_c(tmp_path / "app", source, *flags)
    found = by_offset(binary, SPLITTERS["objcopy"], tmp_path, ["f", "far"])
    assert (found.functions, found.statuses) == (["f", None], ["ok", "missing-file"])
    assert "more than one layout" in caplog.text
    assert by_offset(binary, SPLITTERS["eu-strip"], tmp_path, ["f", "far"]).functions == [
        "f",
        "far",
    ]


@pytest.mark.parametrize("path", ["x", ""])
def test_mapping_of_any_size_is_placed_in_a_debug_file(fleet, path):
    folder, ((build_id, name, address), _) = fleet
    space = Symbolizer(folder / "store").address_space()
    space.add_mapping(1 << 40, (1 << 40) + (1 << 32), path, build_id=build_id)
    assert space.lookup([(1 << 40) + file_offset(folder / "first", address)]).functions == [name]


def test_own_store_is_asked_after_the_search_paths_and_judged(fleet, tmp_path):
    folder, (first, second) = fleet
    asked = []

    def find(request):
        asked.append(request)
        return folder / "store" / "second.debug" if request.wants_debug else None

    s = Symbolizer(shutil.copy(folder / "first", tmp_path), sources=[find])
    found = s.lookup(
        [first[0], second[0], UNKNOWN], [first[2], second[2], second[2]], paths="/bin/x"
    )
    assert found.functions == ["first", "second", None]
    assert found[2].status == "wrong-build"
    assert {request.build_id for request in asked} == {second[0], UNKNOWN}
    assert {request.path for request in asked} == {"/bin/x"}


def test_own_store_gives_a_file_without_an_id_by_its_path(fleet):
    folder, ((_, name, address), _) = fleet
    s = Symbolizer(sources=[lambda request: {"/opt/app": folder / "first"}.get(request.path)])
    found = s.lookup("/opt/app", [address])[0]
    assert (found.function, found.trust) == (name, "assumed")


def test_store_that_is_down_is_asked_again(fleet, caplog):
    folder, ((build_id, name, address), _) = fleet
    answers = []
    s = Symbolizer(sources=[lambda request: answers[0]])
    assert s.lookup(build_id, [address]).statuses == ["missing-file"]
    assert "IndexError" in caplog.text
    answers.append(folder / "first")
    assert s.lookup(build_id, [address]).functions == [name]
