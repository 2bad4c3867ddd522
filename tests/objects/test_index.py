"""The index on disk: when it is used, when it is rebuilt, and what may go wrong with its folder."""

import multiprocessing
import os
import resource
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import symbolizer
from symbolizer.cache.folder import DiskCache
from symbolizer.cli import lookup
from symbolizer.native.dwarf import Dwarf
from symbolizer.objects import dwarf_source, index, indexing, lines
from tests.support.debug_builds import (
    Reference,
    addresses_in,
    by_id,
    chains_of,
    overwrite,
    section_place,
    split_off,
)
from tests.support.oracles import our_chains
from tests.support.tools import cli, debian_debug_file, nm, run

LIBC = "/lib/x86_64-linux-gnu/libc.so.6"


def counting_builds(binary, addresses, **settings):
    """The answers, and how many times progress told of a finished index."""
    ends = []
    chains = chains_of(
        binary, addresses, progress=lambda _, done, total: ends.append(done == total), **settings
    )
    return chains, sum(ends)


def test_second_use_comes_from_the_index_even_at_another_path(reference, app):
    assert counting_builds(reference.binary, reference.addresses[:1])[1] == 1
    assert counting_builds(app, reference.addresses) == (reference.chains, 0)


def test_symbol_tables_alone_need_no_index(reference, cache):
    symbolizer.Symbolizer().module(reference.binary).lookup(reference.addresses)
    assert not cache.exists()


@pytest.mark.parametrize("build_id", ["none", "0xabcdef12"])
def test_changed_content_gets_an_index_of_its_own(tmp_path, build_id):
    built = Reference(tmp_path, f"-Wl,--build-id={build_id}")
    chains_of(built.binary, built.addresses)
    built.binary.write_bytes(built.binary.read_bytes().replace(b"innermost", b"outermost"))
    names = {chain[0][0] for chain in chains_of(built.binary, built.addresses) if chain}
    assert names & {"innermost", "outermost"} == {"outermost"}


def test_mended_debug_file_takes_effect_though_its_id_and_size_stay(reference, app, monkeypatch):
    monkeypatch.setattr(lines, "_HASHED_WHOLE_BYTES", 0)
    overwrite(app, section_place(app, ".debug_info")[0] + 4, b"\x63")
    assert chains_of(app, reference.addresses) != reference.chains
    assert chains_of(reference.binary, reference.addresses) == reference.chains


def test_debug_package_that_is_installed_later_takes_effect(reference, app, tmp_path):
    debug = split_off(app, tmp_path / "app.debug")
    (root := tmp_path / "root").mkdir()
    assert not any(
        line for chain in chains_of(app, reference.addresses, sysroot=root) for *_, line in chain
    )
    installed = by_id(root / "usr/lib/debug", app)
    installed.parent.mkdir(parents=True)
    debug.rename(installed)
    assert chains_of(app, reference.addresses, sysroot=root) == reference.chains


def test_damaged_index_is_rebuilt(reference, cache):
    chains_of(reference.binary, reference.addresses)
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    spots = [*range(0, 32, 4), *range(32, len(whole), len(whole) // 12), len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in spots]
    for damaged in (b"", whole[:10], whole[: len(whole) // 2], whole + b"\0", *flipped):
        path.write_bytes(damaged)
        assert counting_builds(reference.binary, reference.addresses) == (reference.chains, 1)
        assert path.read_bytes() == whole


def test_index_of_another_binary_under_this_name_is_not_trusted(reference, cache, tmp_path):
    chains_of(reference.binary, reference.addresses)
    (ours,) = cache.iterdir()
    chains_of(Reference(tmp_path / "other", "-O1").binary, [0])
    (theirs,) = set(cache.iterdir()) - {ours}
    theirs.replace(ours)
    assert counting_builds(reference.binary, reference.addresses) == (reference.chains, 1)


def test_mapped_index_outlives_the_clearing_of_the_cache(reference, cache, monkeypatch):
    monkeypatch.setattr(index, "_WORTH_MAPPING", 0)
    chains_of(reference.binary, [0])
    module = symbolizer.Symbolizer().module(reference.binary)
    module.lookup([0], lines=True)
    assert str(cache) in Path("/proc/self/maps").read_text()
    cli("cache", "clear")
    assert our_chains(module, reference.addresses) == reference.chains


def test_cache_folder_that_cannot_be_made_costs_speed_only(reference, tmp_path):
    (tmp_path / "file").touch()
    assert (
        chains_of(reference.binary, reference.addresses, cache_dir=tmp_path / "file/cache")
        == reference.chains
    )


def test_index_that_cannot_be_written_whole_leaves_nothing(reference, cache):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    address, _ = nm(reference.binary)["hidden"]
    done = cli(
        "lookup",
        "-e",
        reference.binary,
        "--lines",
        hex(address),
        preexec_fn=no_room,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert "plain.c:" in done.stdout
    assert (done.stderr, list(cache.iterdir())) == ("", [])


def test_least_recently_used_index_goes_when_the_cache_is_full(reference, cache, monkeypatch):
    monkeypatch.setenv("SYMBOLIZER_CACHE_LIMIT_MIB", "1")
    cache.mkdir(parents=True)
    older, newer, foreign = (
        cache / name for name in (f"ab-{0:032}.index", f"cd-{0:032}.index", "notes")
    )
    for time, path in enumerate((foreign, older, newer)):
        path.write_bytes(bytes(1 << 19))
        os.utime(path, (time, time))
    chains_of(reference.binary, [0])
    assert [path.exists() for path in (foreign, older, newer)] == [True, False, True]


def test_storing_lists_the_cache_only_once_it_is_full(cache, monkeypatch):
    disk, listed, real = DiskCache(cache.parent, 100_000), [], os.scandir
    disk.add_to_total(0)
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or real(path))
    for number in range(105):
        with disk.writing(cache / f"ab-{number:032}.index") as stream:
            stream.write(bytes(1000))
    assert listed.count(cache) == 1
    assert 90 <= len(list(cache.iterdir())) <= 100


def test_index_that_is_stored_meanwhile_answers_first_and_stays_locked_until_written(
    reference, monkeypatch
):
    may_write, earlier_threads = threading.Event(), set(threading.enumerate())
    monkeypatch.setattr(
        lines, "write_index", lambda *given: (may_write.wait(60), index.write_index(*given))
    )
    settings = replace(symbolizer.Symbolizer().settings, stores_meanwhile=True)
    module = symbolizer.Symbolizer.from_settings(settings).module(reference.binary)
    assert our_chains(module, reference.addresses) == reference.chains
    cache = DiskCache.of(settings)
    (lock,) = cache.folder.glob("index/*.lock")
    with cache.making(lock, wait_seconds=0) as is_free:
        assert not is_free
    may_write.set()
    for thread in set(threading.enumerate()) - earlier_threads:
        thread.join()
    assert not lock.exists()
    assert counting_builds(reference.binary, reference.addresses) == (reference.chains, 0)


def test_processes_that_start_together_build_the_index_once(cache):
    address, _ = nm(debian_debug_file(LIBC))["_int_malloc"]
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        answers = list(pool.map(counting_builds, [LIBC] * 4, [[address]] * 4))
    assert sum(builds for _, builds in answers) == 1
    assert {chains[0][-1][1].rpartition("/")[2] for chains, _ in answers} == {"malloc.c"}
    assert [path.suffix for path in cache.iterdir()] == [".index"]


@pytest.fixture
def decoded(monkeypatch):
    """The units that each call decodes, with the two-unit program counting as a large one."""
    monkeypatch.setattr(indexing, "ALWAYS_WHOLE_BYTES", 0)
    calls, decode = [], Dwarf.decode
    monkeypatch.setattr(
        Dwarf,
        "decode",
        lambda self, units, codes: (calls.append(units.tolist()), decode(self, units, codes)),
    )
    return calls


def test_first_batch_decodes_only_its_units_and_the_next_all(reference, decoded):
    few = addresses_in(reference.binary, "hidden")
    expected = [c for a, c in zip(reference.addresses, reference.chains, strict=True) if a in few]
    few = [address for address in reference.addresses if address in few]
    for _ in ("built", "from the index"):
        assert chains_of(reference.binary, few) == expected
        assert decoded == [[0]]
    for _ in ("built", "from the index"):
        assert chains_of(reference.binary, reference.addresses) == reference.chains
        assert decoded == [[0], [0, 1]]


@pytest.mark.parametrize(("flags", "partial_builds"), [((), 4), (("-gz",), 0)], ids=str)
def test_partial_index_grows_until_a_whole_one_is_cheaper(tmp_path, decoded, flags, partial_builds):
    sources = [tmp_path / f"{number}.c" for number in range(40)]
    for source in sources:
        source.write_text("\n" * int(source.stem) + f"void f{source.stem}(void) {{}}")
    run("gcc", "-g", "-shared", "-nostdlib", *flags, *sources, "-o", binary := tmp_path / "lib.so")
    starts = {name: address for name, (address, _) in nm(binary).items()}
    for last in range(9):
        for number in (last, 0):
            expected = f"f{number}", str(sources[number]), number + 1
            assert chains_of(binary, [starts[f"f{number}"]]) == [[expected]]
    assert decoded == [list(range(size)) for size in (*range(1, partial_builds + 1), 40)]


def test_units_that_are_joined_in_batches_give_the_same_answers(reference, monkeypatch):
    monkeypatch.setattr(indexing, "_BYTES_PER_BATCH", 1)
    assert chains_of(reference.binary, reference.addresses) == reference.chains


def module_with(binary, **changes):
    settings = replace(symbolizer.Symbolizer().settings, **changes)
    return symbolizer.Symbolizer.from_settings(settings).module(binary)


@pytest.mark.parametrize("ahead", [True, False])
def test_indexed_names_are_demangled(reference, monkeypatch, ahead):
    monkeypatch.setattr(lines, "DEMANGLED_FROM", 0)
    address, _ = nm(reference.binary)["_ZN8geometry3BoxIiE4growEi"]
    for _ in ("built", "from the index"):
        module = module_with(reference.binary, demangles_ahead=ahead)
        found = module.lookup([address], lines=True)
        assert found[0].frames[-1].function == "geometry::Box<int>::grow(int)"
        module.binary.expect_only(np.array([address], np.uint64))
        assert module.binary.all_lines().table.is_demangled == ahead


def test_index_of_few_addresses_gains_demangled_names_at_a_large_lookup(
    reference, capfd, monkeypatch
):
    address, _ = nm(reference.binary)["_ZN8geometry3BoxIiE4growEi"]
    chains_of(reference.binary, [address])
    arguments = ["-e", str(reference.binary), "--lines", *[hex(address)] * lines.DEMANGLED_FROM]
    lookup.command.main(arguments, standalone_mode=False)
    first = capfd.readouterr().out
    monkeypatch.setattr("symbolizer.objects.frame_table.demangle_table", None)
    lookup.command.main(arguments, standalone_mode=False)
    assert "geometry::Box<int>::grow(int)" in first
    assert capfd.readouterr().out == first


def test_earlier_answers_stay_right_while_threads_extend_the_index(reference, decoded):
    module = symbolizer.Symbolizer().module(reference.binary)
    first = module.lookup(addresses_in(reference.binary, "hidden")[:1], lines=True)
    before = first[0]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda address: our_chains(module, [address])[0], reference.addresses)
        assert list(answers) == reference.chains
    assert (first[0], len(decoded)) == (before, 2)


@pytest.mark.parametrize("bias", [0x7F00_0000_0000, -0x1000])
def test_bias_applies_before_and_after_the_index_is_built(reference, bias):
    module = symbolizer.Symbolizer().module(reference.binary)
    assert len(module.lookup([], lines=True)) == 0
    moved = [address + bias for address in reference.addresses]
    answers = [list(module.lookup(moved, bias, lines=True)) for _ in range(2)]
    assert answers == [list(module.lookup(reference.addresses, lines=True))] * 2


def test_cache_command_counts_and_removes_only_indexes(reference, cache):
    assert "indexes: 0\n" in cli("cache", "info").stdout
    chains_of(reference.binary, [0])
    (cache / "notes").touch()
    assert f"folder:  {cache}\nindexes: 1\n" in cli("cache", "info").stdout
    assert cli("cache", "clear").stdout.startswith("removed 1 index,")
    assert list(cache.iterdir()) == [cache / "notes"]


def test_command_that_has_all_its_addresses_indexes_only_their_units(
    tmp_path, decoded, capfd, monkeypatch
):
    binary = Reference(tmp_path, "-gz").binary
    address, _ = nm(binary)["hidden"]
    decoded.clear()
    monkeypatch.setenv("SYMBOLIZER_CACHE_DIR", str(tmp_path / "empty"))
    lookup.command.main(["-e", str(binary), "--lines", hex(address)], standalone_mode=False)
    assert "plain.c:" in capfd.readouterr().out
    assert decoded == [[0]]


def test_damage_anywhere_in_a_large_index_spoils_no_answer(reference, cache, monkeypatch):
    """A first small lookup checks only what it reads, and the next one checks the rest."""
    monkeypatch.setattr(index, "_WORTH_MAPPING", 0)
    monkeypatch.setattr(index, "_BLOCK_SIZE", 64)
    monkeypatch.setattr(lines, "DEMANGLED_FROM", 0)
    our_chains(module_with(reference.binary, demangles_ahead=True), reference.addresses)
    (path,) = cache.iterdir()
    whole, rebuilt_at_once = path.read_bytes(), []
    chain, address = max(
        zip(reference.chains, reference.addresses, strict=True), key=lambda p: len(p[0])
    )
    for at in range(len(whole) - 64, 1500, -64):
        path.unlink()
        path.write_bytes(
            whole[:at] + bytes(byte ^ 1 for byte in whole[at : at + 64]) + whole[at + 64 :]
        )
        module = module_with(reference.binary, demangles_ahead=True)
        assert our_chains(module, [address]) == [chain]
        rebuilt_at_once.append(path.read_bytes() == whole)
        assert our_chains(module, [address]) == [chain]
        assert path.read_bytes() == whole
    assert set(rebuilt_at_once) == {True, False}


def test_renamed_symbol_is_seen_though_the_id_and_layout_stay(app, monkeypatch):
    monkeypatch.setattr(lines, "_HASHED_WHOLE_BYTES", 0)
    monkeypatch.setattr(dwarf_source, "_LARGE_SYMBOL_TABLE", 0)
    address, _ = nm(app)["hidden"]
    assert chains_of(app, [address])[0][-1][0] == "hidden"
    app.write_bytes(app.read_bytes().replace(b"hidden", b"hiding"))
    assert chains_of(app, [address])[0][-1][0] == "hiding"


def test_large_symbol_table_is_read_when_needed_though_the_file_is_gone(app, monkeypatch):
    monkeypatch.setattr(dwarf_source, "_LARGE_SYMBOL_TABLE", 0)
    address, _ = nm(app)["hidden"]
    module = symbolizer.Symbolizer().module(app)
    app.unlink()
    assert module.lookup([address]).functions == ["hidden"]


def test_reading_the_symbols_first_does_not_cost_a_deleted_file_its_lines(app, monkeypatch):
    monkeypatch.setattr(dwarf_source, "_LARGE_SYMBOL_TABLE", 0)
    address, _ = nm(app)["hidden"]
    open_dwarf, module = indexing.Indexer._open_dwarf, symbolizer.Symbolizer().module(app)

    def after_the_symbols(indexer):
        indexer._inputs.symbols.functions()
        app.unlink()
        return open_dwarf(indexer)

    monkeypatch.setattr(indexing.Indexer, "_open_dwarf", after_the_symbols)
    assert module.lookup([address], lines=True)[0].frames[0].line
