"""Names from symbol tables and PLT stubs. binutils and LLVM say what is right."""

import re
import struct

import numpy as np
import pytest

import symbolizer
from symbolizer.model.demangle import demangle
from tests.support.tools import compile_c, need, need_own_lld, nm, run

FREESTANDING = """
int imported(int), other(int);
static int __attribute__((noinline)) local(int x) { return imported(x) * 3; }
int exported(int x) { return local(x) + other(x); }
"""
TARGETS = [
    "x86_64-linux-gnu", "i386-linux-gnu", "aarch64-linux-gnu", "aarch64_be-linux-gnu",
    "armv7-linux-gnueabihf", "armv7-linux-gnueabihf -mthumb", "riscv64-linux-gnu", "powerpc-linux-gnu",
    "powerpc64-linux-musl", "mips-linux-gnu",
]  # fmt: skip


def names(binary, addresses):
    return symbolizer.Symbolizer().module(binary).lookup(addresses).functions


def cross_library(folder, target, *flags):
    options = f"--target={target}", "-fuse-ld=lld", "-nostdlib", "-shared", "-fPIC", *flags
    return compile_c(folder / "lib.so", FREESTANDING, *options, compiler="clang-19")


def assembled(folder, text, *flags):
    (folder / "code.s").write_text(text)
    return compile_c(folder / "lib.so", folder / "code.s", "-shared", "-nostdlib", *flags)


@pytest.mark.parametrize("target", TARGETS)
def test_every_byte_of_a_function_has_its_name_on_any_machine(tmp_path, target):
    library = cross_library(tmp_path, *target.split())
    listing = run("llvm-readelf-19", "--symbols", library)
    for name in ("local", "exported"):
        value, size = re.search(rf"(\w+) +(\d+) FUNC .* {name}$", listing, re.MULTILINE).groups()
        start = int(value, 16) & ~1
        assert (int(value, 16) & 1) == target.endswith("thumb")
        found = names(library, range(start - 1, start + int(size) + 1))
        assert found[1:-1] == [name] * int(size)
        assert name not in (found[0], found[-1])
        assert not any(other and other.startswith("$") for other in found)


def test_stripped_function_does_not_get_its_exported_neighbours_name(tmp_path):
    source = "int hot(int); int first(int x) { return hot(x) + 1; }"
    source += '__attribute__((visibility("hidden"), noinline)) int hot(int x) { return x * x; }'
    library = compile_c(tmp_path / "lib.so", source, "-shared", "-fPIC", "-fno-toplevel-reorder")
    symbols = nm(library)
    run("strip", library)
    found = symbolizer.Symbolizer().module(library).lookup([symbols["first"][0], symbols["hot"][0]])
    assert found.functions == ["first", None]
    assert [location.status for location in found] == ["ok", "no-symbols"]


SIZELESS = """
.text
.globl bare, sized
bare: .cfi_startproc; nop; nop; ret; .cfi_endproc
.type quiet, @function
quiet: .cfi_startproc; nop; ret; .cfi_endproc
.size quiet, .-quiet
.type sized, @function
sized: nop
inner_label: nop; ret
.size sized, .-sized
int3
"""


@pytest.mark.parametrize(
    ("strip", "expected"),
    [
        (None, ["bare"] * 3 + ["quiet"] * 2),
        ("--discard-all", ["bare"] * 3 + [None] * 2),
        ("--strip-all", ["bare"] + [None] * 4),
    ],
)
def test_sizeless_symbol_reaches_only_as_far_as_is_certain(tmp_path, strip, expected):
    library = assembled(tmp_path, SIZELESS, "-Wl,--eh-frame-hdr")
    start = nm(library)["bare"][0]
    if strip:
        run("strip", strip, library)
    assert names(library, range(start, start + 9)) == [*expected, *["sized"] * 3, None]


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        (("weak", "__w", True), ("globl", "sizeless_alias", False)),
        (("weak", "public_name", True), ("globl", "__own", True)),
        (("weak", "exported", True), ("local", "local", True)),
        (("globl", "strong", True), ("weak", "weak", True)),
        (("globl", "open", True), ("globl", "open64", True)),
        (("globl", "f", True), ("local", "f.localalias", True)),
    ],
    ids=["sized", "fewer underscores", "exported", "not weak", "shorter", "a suffix"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_preference_among_aliases(tmp_path, winner, loser, order):
    text = ".text\n" + "".join(
        f".{binding} {name}\n.type {name}, @function\n{name}:\n" + f".size {name}, 2\n" * sized
        for binding, name, sized in (winner, loser)[::order]
    )
    library = assembled(tmp_path, text + "nop; ret\n")
    assert names(library, [nm(library)[winner[1]][0] + 1]) == [winner[1]]


def test_versions_ifuncs_and_cold_parts(tmp_path):
    source = """
    __attribute__((symver("copy@V1"))) int o(void) { return 1; }
    static int chosen(void) { return 2; }
    static void *resolver(void) { return chosen; }
    int fast(void) __attribute__((ifunc("resolver")));
    __attribute__((cold)) void complain(int); void abort(void);
    int check(int x) { if (x < 0) { complain(x); abort(); } return x + 1; }
    """
    (tmp_path / "versions").write_text("V1 { global: copy; fast; check; local: *; };")
    flags = "-O2", "-shared", "-fPIC", f"-Wl,--version-script={tmp_path / 'versions'}"
    library = compile_c(tmp_path / "lib.so", source, *flags)
    addresses = [nm(library)[name][0] for name in ("copy@V1", "fast", "chosen", "check.cold")]
    assert names(library, addresses) == ["o", "fast | resolver", "chosen", "check.cold"]
    assert symbolizer.Symbolizer().module(library).lookup(addresses)[0].aliases == ("copy",)


def test_file_without_section_headers_is_named_from_its_dynamic_segment(tmp_path):
    library = compile_c(tmp_path / "lib.so", FREESTANDING, "-shared", "-fPIC")
    symbols = nm(library)
    run("llvm-objcopy-19", "--strip-sections", library)
    assert struct.unpack_from("<Q", library.read_bytes(), 40) == (0,)
    assert names(library, [symbols["exported"][0] + 1, symbols["local"][0]]) == ["exported", None]


@pytest.mark.parametrize("style", ["gnu", "sysv"])
@pytest.mark.parametrize("machine", ["x86_64", "i386", "powerpc64"])
def test_hash_table_counts_every_dynamic_symbol(tmp_path, machine, style):
    source = "".join(f"int f{number}(void) {{ return {number}; }}" for number in range(50))
    flags = f"--target={machine}-linux-musl", "-fuse-ld=lld", f"-Wl,--hash-style={style}"
    library = compile_c(
        tmp_path / "lib.so", source, *flags, "-nostdlib", "-shared", "-fPIC", compiler="clang-19"
    )
    starts = {name: start for name, (start, _) in nm(library).items() if name.startswith("f")}
    run("llvm-objcopy-19", "--strip-sections", library)
    assert len(starts) == 50
    assert names(library, list(starts.values())) == list(starts)


def called_stubs(library):
    """Where `local` and `exported` call the two imports, which is a stub for each."""
    text, stubs = run("llvm-objdump-19", "-d", "--no-show-raw-insn", library), {}
    for caller, callee in (("local", "imported"), ("exported", "other")):
        body = text.partition(f"<{caller}>:")[2].partition("\n\n")[0]
        calls = re.findall(r"\t(?:call[lq]?|blx?|jal)\t(?:ra, )?0x(\w+)", body)
        stubs[int(calls[-1], 16)] = f"{callee}@plt"
    return stubs


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-Wl,-z,now",
        "-fcf-protection -Wl,-z,ibtplt",
        "-m32 -nostdlib",
        "-m32 -nostdlib -fcf-protection -Wl,-z,ibtplt",
        "-fuse-ld=lld",
        "-fuse-ld=lld -fcf-protection -Wl,-z,force-ibt",
        "-fuse-ld=mold",
        "-fuse-ld=gold",
    ],
)
@pytest.mark.parametrize("address_taken", [False, True], ids=[".plt", ".plt.got"])
def test_x86_stubs_are_named_after_their_target(tmp_path, flags, address_taken):
    source = FREESTANDING + "void *take(int x) { return x ? imported : other; }" * address_taken
    library = compile_c(tmp_path / "lib.so", source, "-shared", "-fPIC", *flags.split())
    for address, name in called_stubs(library).items():
        found = names(library, [address, address + 7])
        # mold gives its stubs symbols of its own.
        assert [re.sub(r"\$plt(got)?", "@plt", one) for one in found] == [name, name]


@pytest.mark.parametrize(
    "target",
    [
        "aarch64-linux-gnu",
        "aarch64-linux-gnu -mbranch-protection=standard",
        "armv7-linux-gnueabihf",
        "riscv64-linux-gnu",
        "i386-linux-gnu",
    ],
)
def test_stubs_of_other_machines_are_named(tmp_path, target):
    if target.startswith("riscv"):
        need_own_lld("clang-19")  # lld 14 does not shorten a call to the `jal` that is sought here
    library = cross_library(tmp_path, *target.split())
    for address, name in called_stubs(library).items():
        assert names(library, [address, address + 11]) == [name, name]


def test_libc_stubs_agree_with_objdump():
    libc = run("gcc", "-print-file-name=libc.so.6").strip()
    listing = run("objdump", "-d", "-j.plt", "-j.plt.got", "-j.plt.sec", libc)
    stubs = re.findall(r"^(\w+) <(.*@plt)>:", listing, re.MULTILINE)
    found = names(libc, [int(address, 16) for address, _ in stubs])
    assert len(stubs) > 10
    for (_, expected), name in zip(stubs, found, strict=True):
        assert name == expected or (expected.startswith("*ABS*") and name.endswith("@plt"))
    assert "strlen@plt" in found


def test_cpp_names_are_demangled_and_the_raw_name_is_kept(tmp_path):
    source = tmp_path / "shape.cc"
    source.write_text(
        "namespace geo { template <class T> T area(T a, T b) { return a * b; }\n template int area(int, int); }"
    )
    library = compile_c(tmp_path / "lib.so", source, "-shared", "-fPIC", compiler="g++")
    raw = "_ZN3geo4areaIiEET_S1_S1_"
    location = symbolizer.Symbolizer().module(library).lookup([nm(library)[raw][0]])[0]
    assert (location.function, location.raw_name) == ("int geo::area<int>(int, int)", raw)


@pytest.mark.parametrize("flags", [(), ("-C", "symbol-mangling-version=v0")], ids=["default", "v0"])
def test_rust_names_are_demangled(tmp_path, flags):
    source = tmp_path / "shapes.rs"
    source.write_text("""struct Square; trait Area { fn area(&self) -> u32; }
        impl Area for Square { #[inline(never)] fn area(&self) -> u32 { std::process::id() } }
        fn main() { std::process::exit(Square.area() as i32) }""")
    run("rustc", *flags, source, "-o", tmp_path / "shapes")
    (address,) = (
        a for raw, (a, _) in nm(tmp_path / "shapes").items() if "Square" in raw and "4area" in raw
    )
    assert names(tmp_path / "shapes", [address]) == ["<shapes::Square as shapes::Area>::area"]


def test_legacy_rust_escapes_and_hash_are_undone():
    raw = "_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE"
    assert demangle(raw) == "core::ptr::drop_in_place<u8>"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return cross_library(tmp_path_factory.mktemp("lookup"), "x86_64-linux-gnu")


def test_equal_locations_share_a_row_of_the_table(library):
    local, exported = (nm(library)[name][0] for name in ("local", "exported"))
    bias = 0x7F00_0000_0000
    addresses = np.array([local, exported, local + 1, 0], np.uint64) + bias
    found = symbolizer.Symbolizer().module(library).lookup(addresses, bias=bias)
    assert found.ids.dtype == np.uint32
    assert found.ids[0] == found.ids[2] and len(set(found.ids)) == 3
    assert [found.table[row] for row in found.ids] == list(found) == found[:]
    assert found[-3].frames == (symbolizer.Frame("exported"),)
    assert (found[3].function, found[3].module, found[3].frames) == (None, str(library), ())


def test_addresses_come_in_any_integer_form(library):
    module, address = symbolizer.Symbolizer().module(library), nm(library)["local"][0]
    forms = [
        [address],
        (address,),
        iter([address]),
        np.array([address], "i4"),
        np.array([address], ">u8"),
        np.array([address, 0], "u8")[::2],
        [np.uint64(address)],
    ]
    assert [module.lookup(form).functions for form in forms] == [["local"]] * len(forms)
    assert module.lookup([-1, 2**70 + address, address]).functions == [None, None, "local"]
    assert module.lookup([address - 16], bias=-16).functions == ["local"]
    assert module.lookup([]).functions == [] == list(module.lookup(np.array([])))
    for wrong in (["0x10"], [1.5], np.array([1.0]), "12", 5, np.zeros((2, 2), "u8")):
        with pytest.raises(symbolizer.Error, match="integers"):
            module.lookup(wrong)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"#!/bin/sh\n", "not an ELF"),
        (40, "cut short"),
        (900, "cut short"),
    ],
)
def test_unusable_binary_is_named_with_its_cause(tmp_path, library, content, cause):
    path = tmp_path / "bad"
    if content is not None:
        path.write_bytes(library.read_bytes()[:content] if isinstance(content, int) else content)
    with pytest.raises(symbolizer.Error, match=f"{path}: .*{cause}"):
        symbolizer.Symbolizer().module(path)


def test_real_library_agrees_with_llvm_on_every_function():
    library = need(run("g++", "-print-file-name=libstdc++.so.6").strip())
    aliases = {}
    listing = re.sub("@.*", "", run("llvm-nm-19", "-DS", "--defined-only", library))
    # LLVM leaves gcc's transaction clones mangled, and binutils reads them.
    for line in run("c++filt", input=run("llvm-cxxfilt-19", input=listing)).splitlines():
        address, size, kind, name = line.split(" ", 3)
        if kind in "TW" and int(size, 16):
            aliases.setdefault(int(address, 16) + int(size, 16) - 1, set()).add(
                name.replace(" ", "")
            )
    found = names(library, list(aliases))
    agreeing = sum(
        set(name.replace(" ", "").split("|")) - {"..."} <= known
        for name, known in zip(found, aliases.values(), strict=True)
    )
    assert len(aliases) > 3000 and agreeing > 0.99 * len(aliases)
