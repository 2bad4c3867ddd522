"""`symbolizer lookup`, in its own layout and in addr2line's."""

import select
import subprocess

import pytest

from tests.support.debug_builds import FREESTANDING, SOURCES, addresses_in, build, marked_line
from tests.support.tools import CLI, cli, compile_c, nm, run


def as_lines(addresses):
    return "".join(f"{address:x}\n" for address in addresses)


def test_each_address_gets_a_line_with_its_demangled_name(reference):
    address, _ = nm(reference.binary)["_ZN8geometry3BoxIiE4growEi"]
    done = cli("lookup", "-e", reference.binary, f"{address:X}", "0x0", "0XFFFFFFFFFFFFFFFF")
    assert (
        done.stdout
        == f"{address:#x}\tgeometry::Box<int>::grow(int)\n0x0\t??\n0xffffffffffffffff\t??\n"
    )
    assert "no name for 2 of 3 addresses" in done.stderr


def test_lines_give_each_frame_a_line(reference):
    chain = next(
        c
        for c in reference.chains
        if [f[0] for f in c] == ["innermost", "middle", "hidden"]
        and c[0][2] == marked_line("shared.h", "innermost")
    )
    address = hex(reference.addresses[reference.chains.index(chain)])
    assert cli("lookup", "-e", reference.binary, "--lines", address).stdout == (
        f"{address}\tinnermost\t{SOURCES}/shared.h:{marked_line('shared.h', 'innermost')}\tinlined\n"
        f"{address}\tmiddle\t{SOURCES}/shared.h:{marked_line('shared.h', 'middle')}\tinlined\n"
        f"{address}\thidden\t{SOURCES}/plain.c:{marked_line('plain.c', 'hidden')}\n"
    )


@pytest.mark.parametrize("options", [(), ("--lines",)], ids=str)
def test_long_input_is_answered_in_order(reference, options):
    text = as_lines(reference.addresses)
    once = cli("lookup", "-e", reference.binary, *options, input=text).stdout
    assert cli("lookup", "-e", reference.binary, *options, input=text * 200).stdout == once * 200


@pytest.fixture(scope="module")
def with_addr2line(tmp_path_factory):
    """binutils 2.40 names the wrong file for some rows of DWARF 5, so this is DWARF 4."""
    return build(tmp_path_factory.mktemp("addr2line"), "-gdwarf-4")


@pytest.mark.parametrize(
    "options", ["-a", "-f", "-i", "-C", "-p", "-s", "-fi", "-fp", "-aip", "-afiCps"]
)
def test_options_of_addr2line_print_as_it_does(with_addr2line, options):
    functions = "checksum", "hidden", "_ZN8geometry3BoxIlE4growEl"
    addresses = [
        a
        for function in functions[: 2 + ("f" not in options)]
        for a in addresses_in(with_addr2line, function)
    ]
    text = (
        as_lines(
            [
                *addresses,
                nm(with_addr2line)[functions[2]][0],
                nm(with_addr2line)["_start"][0],
                0,
                1 << 40,
            ]
        )
        + ",\n\n"
    )
    expected = run("addr2line", options, "-e", with_addr2line, input=text)
    assert "discriminator" in expected
    done = cli("lookup", options, "-e", with_addr2line, input=text)
    assert (done.stdout, done.stderr) == (expected, "")


@pytest.fixture(scope="module")
def hex_named(tmp_path_factory):
    """`add` is also a number, and `twin` is the name of two functions."""
    folder = tmp_path_factory.mktemp("hex_named")
    twin = "static int twin(int x) {\n return x * 3;\n}\n"
    (folder / "other.c").write_text(twin + "int other(int x) { return twin(x + 1) + 2; }")
    source = twin + (
        "static int add(int x) {\n return twin(x) + 1;\n}\n"
        'int alias(int) __attribute__((alias("add")));\n'
        'int in_cxx(int) __asm__("_ZN2ns1fEi");\nint in_cxx(int x) {\n return x;\n}\n'
        "int main(int count) {\n return add(count);\n}\n"
    )
    return compile_c(folder / "app", source, folder / "other.c", "-O0", "-gdwarf-4")


@pytest.mark.parametrize("as_arguments", [False, True])
def test_function_and_offset_are_read_as_addr2line_does(hex_named, as_arguments):
    words = ["add+0xb", "add+11", "add+013", "add + 0xb", "add", "alias+0", "main"]
    words += [f"main+0xb/{nm(hex_named)['main'][1]:#x}"]
    words += ["_ZN2ns1fEi+7", "ns::f(int)+7", "no_such"]
    arguments = "-aCp", "-e", hex_named, *(words if as_arguments else ())
    text = "\n".join(words) + "\n"
    done = cli("lookup", *arguments, input=text)
    assert done.stdout == run("addr2line", *arguments, input=text)
    assert f"{nm(hex_named)['add'][0] + 11:x}: " in done.stdout.splitlines()[0]
    assert "'no_such' is not a 64-bit address in hex, nor a function" in done.stderr


def test_name_of_two_functions_is_warned_of_and_a_wrong_size_refused(hex_named):
    _, size = nm(hex_named)["twin"]
    done = cli("lookup", "-e", hex_named, "twin+1")
    assert done.stdout.endswith("\ttwin\n") and "2 functions are named 'twin'" in done.stderr
    refused = cli("lookup", "-e", hex_named, f"twin+1/{size + 1:#x}", status=2)
    assert "nor a function of that size" in refused.stderr


@pytest.mark.parametrize(
    "options", [("-j", ".text"), ("--demangle=auto",), ("--demangle=none",)], ids=str
)
def test_section_and_demangling_style_are_as_in_addr2line(hex_named, options):
    address = nm(hex_named)["_ZN2ns1fEi"][0]
    offset = address - nm(hex_named)["_start"][0]
    arguments = "-af", *options, "-e", hex_named, hex(address), hex(offset)
    expected = run("addr2line", *arguments)
    assert cli("lookup", *arguments).stdout == expected and "app.c" in expected


def test_section_that_is_missing_is_named(hex_named):
    assert "no section .nope" in cli("lookup", "-j.nope", "-e", hex_named, "0", status=1).stderr


def test_addresses_of_a_32_bit_file_have_eight_digits(tmp_path):
    binary = build(tmp_path, "-m32", "-gdwarf-4", *FREESTANDING)
    arguments = "-af", "-e", binary, hex(nm(binary)["checksum"][0])
    assert cli("lookup", *arguments).stdout == run("addr2line", *arguments)


@pytest.mark.parametrize("options", [(), ("-fp",)], ids=str)
def test_each_line_is_answered_before_the_next_is_sent(reference, options):
    command = [*CLI, "lookup", "-e", reference.binary, *options]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        for function in ("checksum", "main"):
            child.stdin.write(b"0x")
            child.stdin.write(b"%x\n" % nm(reference.binary)[function][0])
            assert select.select([child.stdout], [], [], 60)[0]
            assert function.encode() in child.stdout.readline()
        child.stdin.close()
    assert child.returncode == 0


def test_input_as_editors_save_it_gives_the_same_answers(reference):
    address, _ = nm(reference.binary)["main"]
    text = f"\ufeff{address:#x}\r\n\r\n  {address:X}\t0X{address:020x}"
    assert (
        cli("lookup", "-e", reference.binary, input=text.encode(), text=False).stdout
        == b"%#x\tmain\n" % address * 3
    )


@pytest.mark.parametrize("word", ["no_such+4", "12g", "0x", "1" * 17, "-5"])
def test_word_that_is_no_address_is_refused(reference, word):
    message = f"'{word}' is not a 64-bit address in hex"
    assert message in cli("lookup", "-e", reference.binary, "--", word, status=2).stderr
    assert (
        f"standard input: {message}"
        in cli("lookup", "-e", reference.binary, input=word, status=1).stderr
    )


def test_file_that_is_no_binary_is_named(tmp_path):
    (tmp_path / "notes").write_text("words")
    assert "notes: not an ELF file" in cli("lookup", "-e", tmp_path / "notes", "1", status=1).stderr


def test_control_characters_in_a_name_stay_text(app):
    address, _ = nm(app)["hidden"]
    app.write_bytes(app.read_bytes().replace(b"hidden\0", "\x1b\né\t".encode() + b"\xff\0"))
    assert cli("lookup", "-e", app, hex(address)).stdout == f"{address:#x}\t\\x1b\\x0aé\\x09\\xff\n"
