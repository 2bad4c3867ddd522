"""Debug data is found where it lives, and refused when it is another build's."""

import pytest

import symbolizer
from tests.support.debug_builds import (
    FREESTANDING,
    SOURCES,
    Reference,
    add_mini_debug_info,
    addresses_in,
    build,
    by_id,
    chains_of,
    copy,
    split_off,
)
from tests.support.oracles import llvm_chains, our_chains, places
from tests.support.tools import compile_c, folded, leaves, nm, record, run


@pytest.fixture(scope="module")
def without_id(tmp_path_factory):
    return Reference(tmp_path_factory.mktemp("without-id"), "-Wl,--build-id=none")


def used(module, *, lines=True):
    return [file.path for file in module.binary.used_files(lines=lines)]


def outcomes(module):
    return " ".join(one.outcome for one in module.binary.problems())


@pytest.mark.parametrize(
    ("setting", "tree"), [("sysroot", "usr/lib/debug"), ("search", "usr/lib/debug"), ("search", "")]
)
def test_debug_file_is_found_by_build_id(reference, app, tmp_path, setting, tree):
    debug = split_off(app, by_id(tmp_path / "root" / tree, app))
    module = symbolizer.Symbolizer(**{setting: tmp_path / "root"}).module(app)
    assert module.lookup(addresses_in(debug, "hidden")[:1]).functions == ["hidden"]
    assert our_chains(module, reference.addresses) == reference.chains
    assert used(module) == used(module, lines=False) == [debug]


@pytest.mark.parametrize(
    "place", ["bin", "bin/.debug", "root/usr/lib/debug/{bin}", "root/{bin}", "root"]
)
def test_debug_file_is_found_by_link_and_crc(without_id, tmp_path, place):
    app = copy(without_id.binary, tmp_path / "bin")
    split_off(app, tmp_path / place.format(bin=app.parent) / "app.debug", link=True)
    (tmp_path / "root").mkdir(exist_ok=True)
    assert chains_of(app, without_id.addresses, search=tmp_path / "root") == without_id.chains


def test_link_is_followed_from_the_real_file(without_id, tmp_path):
    app = copy(without_id.binary, tmp_path / "bin")
    split_off(app, app.parent / ".debug" / "app", link=True)
    (tmp_path / "alias").symlink_to(app)
    assert chains_of(tmp_path / "alias", without_id.addresses) == without_id.chains


def test_wrong_crc_is_refused_and_the_search_goes_on(without_id, tmp_path):
    app = copy(without_id.binary, tmp_path / "bin")
    debug = split_off(app, app.with_name("app.debug"), link=True)
    original = debug.read_bytes()
    debug.write_bytes(original + b"\0")
    module = symbolizer.Symbolizer().module(app)
    assert set(module.lookup(addresses_in(debug, "hidden"), lines=True).functions) == {None}
    assert "another build, by its CRC" in outcomes(module)
    (app.parent / ".debug").mkdir()
    (app.parent / ".debug" / "app.debug").write_bytes(original)
    assert chains_of(app, without_id.addresses) == without_id.chains


def test_debug_file_of_another_build_is_refused(app, tmp_path):
    addresses, other = addresses_in(app, "hidden"), build(tmp_path / "other", "-O1")
    for debug in (by_id(tmp_path / "usr/lib/debug", app), app.with_name("app.debug")):
        debug.parent.mkdir(parents=True, exist_ok=True)
        run("objcopy", "--only-keep-debug", other, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", app)
    module = symbolizer.Symbolizer(sysroot=tmp_path).module(app)
    assert set(module.lookup(addresses, lines=True).functions) == {None}
    assert outcomes(module).count("another build") == 2


def test_debug_file_alone_gives_the_same_lines(reference, app):
    chains = chains_of(split_off(app, app.with_name("app.debug")), reference.addresses)
    assert [c for c in chains if c and c[0][2]] == [c for c in reference.chains if c and c[0][2]]


@pytest.mark.parametrize("keeps_binary", [True, False])
def test_recording_is_named_through_a_debug_file(tmp_path, keeps_binary):
    source = """static __attribute__((noinline)) void hot(void) { for (volatile int i = 0; i < 1e8; i++); }
                int main(void) { hot(); }"""
    app = compile_c(tmp_path / "app", source, "-g")
    split_off(app, by_id(tmp_path / "root", app))
    recording = record(tmp_path / "perf.data", app, options=("--buildid-mmap",))
    if not keeps_binary:
        app.unlink()
    counts = leaves(folded(recording, "--search", tmp_path / "root", "--lines"))
    assert counts["hot"] > 0.8 * counts.total()


def test_debug_file_that_prelink_left_behind_is_shifted(tmp_path):
    flags = "-no-pie", "-Wl,--build-id=0x0123456789abcdef"
    moved = Reference(tmp_path / "moved", *flags, "-Wl,-Ttext-segment=0x30000000")
    original = build(tmp_path / "original", *flags)
    split_off(original, by_id(tmp_path / "root", original))
    run("strip", moved.binary)
    assert min(moved.addresses) > 0x30000000
    assert chains_of(moved.binary, moved.addresses, search=tmp_path / "root") == moved.chains


def test_mini_debug_info_names_local_functions(app):
    addresses = addresses_in(app, "hidden")
    add_mini_debug_info(app)
    assert chains_of(app, addresses) == [[("hidden", None, None)]] * len(addresses)


def test_damaged_mini_debug_info_is_a_warning(app, caplog):
    app.with_name("mini").write_bytes(b"\xfd7zXZ\0 and nothing that makes sense")
    address, _ = nm(app)["main"]
    run("objcopy", f"--add-section=.gnu_debugdata={app.with_name('mini')}", app)
    assert symbolizer.Symbolizer().module(app).lookup([address]).functions == ["main"]
    assert "[.gnu_debugdata]: the compressed data is damaged" in caplog.text


def share_with_dwz(app, shared, *options):
    shared.parent.mkdir(parents=True, exist_ok=True)
    run("dwz", "-m", shared, *options, app, copy(app, app.parent / "sibling"))
    assert b"innermost" not in app.read_bytes()


@pytest.mark.parametrize("options", [(), ("--relative",), ("--dwarf-5",)], ids=str)
def test_names_are_found_in_the_file_that_dwz_shares(reference, app, tmp_path, options):
    share_with_dwz(app, tmp_path / "dwz" / "common.debug", *options)
    for _ in ("built", "from the index"):
        module = symbolizer.Symbolizer().module(app)
        assert our_chains(module, reference.addresses) == reference.chains
        assert [path.resolve() for path in used(module)] == [tmp_path / "dwz" / "common.debug"]


def test_shared_file_is_checked_by_id_and_takes_effect_once_installed(
    reference, app, tmp_path, caplog
):
    shared = tmp_path / "common.debug"
    share_with_dwz(app, shared)
    installed = by_id(tmp_path / "root/usr/lib/debug", shared)
    installed.parent.mkdir(parents=True)
    shared.rename(installed)
    share_with_dwz(build(tmp_path / "other", "-O1"), shared)
    chains = chains_of(app, reference.addresses)
    assert "is missing or from another build" in caplog.text
    assert [[line for *_, line in chain] for chain in chains] == [
        [line for *_, line in chain] for chain in reference.chains
    ]
    assert "innermost" not in {chain[0][0] for chain in chains if chain}
    assert chains_of(app, reference.addresses, sysroot=tmp_path / "root") == reference.chains


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """A build whose `.dwo` files have left the folder that it names, for `kept`."""
    folder = tmp_path_factory.mktemp("split")
    built = Reference(folder, "-gsplit-dwarf")
    (folder / "kept").mkdir()
    built.objects = [
        path.rename(folder / "kept" / path.name) for path in sorted(folder.glob("*.dwo"))
    ]
    return built


@pytest.mark.parametrize("place", ["bin", "search/deep"])
def test_dwo_files_take_effect_once_they_turn_up(split, tmp_path, place):
    app = copy(split.binary, tmp_path / "bin")
    module = symbolizer.Symbolizer().module(app)
    without = our_chains(module, split.addresses)
    assert [places(chain[:1]) for chain in without] == [places(chain[:1]) for chain in split.chains]
    assert outcomes(module).count("not found") == 2
    objects = [copy(path, tmp_path / place) for path in split.objects]
    for _ in ("built", "from the index"):
        module = symbolizer.Symbolizer(search=list(tmp_path.glob("search"))).module(app)
        assert our_chains(module, split.addresses) == split.chains
        assert sorted(used(module)) == objects


def test_dwo_file_of_another_build_is_refused(split, tmp_path):
    build(tmp_path, "-gsplit-dwarf", "-O1")
    module = symbolizer.Symbolizer().module(copy(split.binary, tmp_path))
    assert max(map(len, our_chains(module, split.addresses))) == 1
    assert outcomes(module).count("from another build") == 2


@pytest.mark.parametrize(
    ("packer", "compiler", "flags"),
    [
        ("dwp", "gcc", ["-gdwarf-4"]),
        ("llvm-dwp-19", "clang-19", ["-gdwarf-4"]),
        ("llvm-dwp-19", "clang-19", ["-gdwarf-5", "-fdebug-types-section"]),
        ("llvm-dwp-19", "clang-19", ["--target=i386-linux-gnu", *FREESTANDING]),
    ],
)
def test_package_stands_in_for_dwo_files(tmp_path, packer, compiler, flags):
    built = Reference(tmp_path, "-gsplit-dwarf", *flags, compiler=compiler)
    run(packer, "-o", "app.dwp", "plain.dwo", "shapes.dwo", cwd=tmp_path)
    for path in tmp_path.glob("*.dwo"):
        path.unlink()
    module = symbolizer.Symbolizer().module(built.binary)
    assert our_chains(module, built.addresses) == built.chains
    assert used(module) == [tmp_path / "app.dwp"]


def test_dwo_file_with_type_units_is_read(reference, tmp_path):
    binary = build(tmp_path, "-gsplit-dwarf", "-fdebug-types-section")
    assert list(map(places, chains_of(binary, reference.addresses))) == list(
        map(places, reference.chains)
    )


def compile_object(folder, target):
    flags = f"--target={target}-linux-gnu", "-O2", "-g", "-c", "-ffunction-sections"
    run("clang-19", *flags, SOURCES / "plain.c", "-o", folder / "plain.ko")
    run("ld.lld", "-r", "--build-id", folder / "plain.ko", "-o", folder / "module.ko")
    return folder / "module.ko"


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("target", ["x86_64", "aarch64", "i386", "powerpc64le"])
def test_kernel_module_has_the_lines_of_its_linked_form(tmp_path, target, is_split):
    module, linked = compile_object(tmp_path, target), tmp_path / "linked"
    run("ld.lld", "-e", "checksum", module, "-o", linked)
    if is_split:
        debug = by_id(tmp_path, module)
        debug.parent.mkdir(parents=True)
        run("llvm-objcopy-19", "--only-keep-debug", module, debug)
        run("llvm-objcopy-19", "--strip-debug", module)
    chains = [c for c in chains_of(module, list(range(2048)), search=tmp_path) if c]
    for function in ("hidden", "checksum"):
        expected = llvm_chains(linked, addresses_in(linked, function))
        assert [chain for chain in chains if chain[-1][0] == function] == expected


def test_kernel_module_with_unknown_relocations_has_names_and_no_lines(tmp_path):
    module = symbolizer.Symbolizer().module(compile_object(tmp_path, "powerpc"))
    frames = {frame for chain in our_chains(module, list(range(2048))) for frame in chain}
    assert ("checksum", None, None) in frames
    assert {line for *_, line in frames} == {None}
    assert "relocations of an unknown kind" in outcomes(module)


@pytest.mark.parametrize("place", ["workspace/bazel-out/bin", "elsewhere"])
def test_dwo_file_that_bazel_compiled_is_found_through_its_link(tmp_path, place):
    (tmp_path / "outputs/bin/objects").mkdir(parents=True)
    (workspace := tmp_path / "workspace").mkdir()
    (workspace / "bazel-out").symlink_to(tmp_path / "outputs")
    (tmp_path / "elsewhere").mkdir()
    (workspace / "a.c").write_text(
        "static inline void step(void) { for (volatile int i = 0; i < 9; i++); }"
        "int main(void) { step(); }"
    )
    compile = "gcc -O2 -g -gsplit-dwarf -c a.c -o bazel-out/bin/objects/a.o"
    run("env", "PWD=/proc/self/cwd", *compile.split(), cwd=workspace)
    run("gcc", tmp_path / "outputs/bin/objects/a.o", "-o", app := tmp_path / place / "app")
    search = [workspace] if place == "elsewhere" else []
    (chain,) = chains_of(app, [nm(app)["main"][0]], search=search)
    assert [function for function, *_ in chain] == ["step", "main"]
