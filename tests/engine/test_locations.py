"""`Locations`, and the copying of names out of many tables."""

import random
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
import pytest

from symbolizer import Symbolizer
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.model.names import NameList, Names
from tests.support.known import DEMO
from tests.support.tools import nm

BIAS, JIT, KERNEL = 0x5555_0000_0000, 0x7000_0000, 0xFFFF_FFFF_8100_0000


@pytest.fixture(scope="module")
def found():
    """Every byte of a function with its lines, generated code, and addresses without a name."""
    space = Symbolizer().address_space()
    space.add_module(DEMO / "app", BIAS)
    space.add_jit_symbol(JIT, 16, "_Z6jittedv")
    start, size = nm(DEMO / "app")["is_prime"]
    addresses = [*range(BIAS + start, BIAS + start + size), JIT, BIAS, 1]
    return space.lookup(addresses, lines=True)


def test_locations_are_a_sequence(found):
    assert isinstance(found, Sequence)
    assert [one.function for one in reversed(found)][:4] == [None, None, "jitted()", "is_prime"]
    assert found[-3] in found and found.index(found[-3]) == len(found) - 3
    assert found.count(found[-1]) == 1
    assert random.choice(found) in found
    with pytest.raises(IndexError):
        found[len(found)]


def test_locations_made_together_have_every_field_of_those_made_one_by_one(found):
    one_by_one = [astuple(found[index]) for index in range(len(found))]
    assert len(found) > 20 and found[0].frames[0].line
    assert list(map(astuple, found)) == one_by_one
    assert list(map(astuple, found[::-1])) == one_by_one[::-1]
    assert list(map(astuple, found[-3:])) == one_by_one[-3:]


def test_kernel_address_is_unmapped_at_a_forgotten_time_alone_and_in_a_batch(tmp_path):
    (tmp_path / "kallsyms").write_text(f"{KERNEL:x} T _text\n{KERNEL + 16:x} T _etext\n")
    space = Symbolizer(kallsyms=tmp_path / "kallsyms").address_space()
    space.forget(before=10)
    assert space.lookup([KERNEL], times=5).statuses == ["unmapped"]
    assert space.lookup([KERNEL, KERNEL], times=[5, 10]).statuses == ["unmapped", "ok"]


def column(values):
    return np.array(values, np.uint32)


def random_table(draw):
    """Its rows as lists of (function, file, line), and the same as a table."""
    words = ["", "a", "b", "c" * 100]
    frames = [(draw.randrange(4), draw.randrange(4), draw.randrange(3)) for _ in range(6)]
    chains = [[], *(draw.choices(range(6), k=draw.randrange(4)) for _ in range(5))]
    draw.shuffle(words)
    table = Names(
        Ragged.of_lengths(column(list(map(len, chains))), column([n for c in chains for n in c])),
        *map(column, zip(*frames, strict=True)),
        raw_names=Strings.of(words),
        files=Strings.of(words),
    )
    spelled = [(words[name] or None, words[file] or None, n or None) for name, file, n in frames]
    return [[spelled[frame] for frame in chain] for chain in chains], table


def test_gathered_rows_are_those_of_their_tables_with_each_string_and_frame_once():
    draw = random.Random(1)
    pairs = [random_table(draw) for _ in range(5)]
    plain = [[], *([(name, None, None)] for name in "abcde")]
    pairs += [(plain, NameList(["", *"abcde"])), (plain, Names.of_functions(Strings.of("abcde")))]
    pairs += [([[], [(name, None, None)]], NameList(["", name], start=16)) for name in "az"]
    pairs.append(pairs[0])
    every_row = [(n, row) for n, (rows, _) in enumerate(pairs) for row in range(len(rows))]
    picks = draw.choices(every_row, k=300)
    names = Names.gather([table for _, table in pairs], *map(column, zip(*picks, strict=True)))
    for row, (table, own_row) in enumerate(picks):
        assert [astuple(frame)[:3] for frame in names.frames(row)] == pairs[table][0][own_row]
    frames = list(zip(names.function, names.file, names.line, strict=True))
    for values in frames, names.raw_names.decoded(), names.files.decoded():
        assert len(set(values)) == len(values)


def test_gathering_a_row_that_a_table_lacks_is_an_error():
    with pytest.raises(FormatError):
        Names.gather([Names.of_functions(Strings.of(["a"]))], column([0]), column([2]))
