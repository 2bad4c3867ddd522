"""Demangling: real names as LLVM, binutils and perf spell them, and hostile ones within limits."""

import random
import re
import sys
from pathlib import Path

import numpy as np
import pycxxfilt
import pytest

from fuzz.targets import mangled
from symbolizer.model import confined
from symbolizer.model import demangle as demangling
from symbolizer.model.demangle import demangle, demangle_table
from symbolizer.native.mangled import bound
from tests.support.tools import nm, run


def doubling(times):
    """Each argument names the one before it twice."""
    numbers = (np.base_repr(n, 36) for n in range(times))
    return "_Z1f1AIiiE" + "".join(f"S_IS{n}_S{n}_E" for n in numbers)


def doubling_in_swift(times):
    places = [chr(ord("A") + n) if n < 26 else f"{n - 27 if n > 26 else ''}_" for n in range(99)]
    return "$s1a1bV" + "".join(f"SDyA{at}A{at}G" for at in places[2 : 2 + times]) + "D"


def filtered(tool, names, *options):
    return run(tool, *options, input="\n".join(names)).splitlines()


@pytest.fixture
def no_child(monkeypatch):
    monkeypatch.setattr(confined, "ask_child", lambda *question: pytest.fail(str(question)))


def test_heavily_templated_library_is_spelled_as_by_llvm_in_this_process(no_child):
    folder = Path(pytest.importorskip("pyarrow").__file__).parent
    raw = [name for name in nm(next(folder.glob("libarrow_acero.so.*"))) if name.startswith("_Z")]
    rows = list(zip(raw, demangle_table(raw), filtered("llvm-cxxfilt-19", raw), strict=True))
    assert sum(name.count("_") > 28 for name in raw) > 10
    assert [name for name, ours, theirs in rows if theirs not in (name, ours)] == []
    assert [name for name, ours, _ in rows if ours == name] == []


@pytest.mark.parametrize(
    "raw",
    [
        "_ZSt4log2IiEN9__gnu_cxx11__enable_ifIXsrSt12__is_integerIT_E7__valueEdE6__typeES3_",
        "_ZN16RawAccessBarrierILm1024EE14store_internalILm1024EaEEN8EnableIfIXsr12HasDecoratorIXT_ELm1024EE5valueEvE4typeEPvT0_",
        "_ZNK4llvm5MachO15ArchitectureSetcvSt6vectorINS0_12ArchitectureESaIS3_EEEv",
        "_Z1fIIicEEvDpT_",
    ],
    ids=["std scope", "scope", "conversion", "old pack"],
)
def test_name_that_llvm_cannot_read_is_spelled_as_by_binutils(raw, no_child):
    assert filtered("llvm-cxxfilt-19", [raw]) == [raw]
    assert demangle(raw) == re.sub("(?<=>) >", ">", filtered("c++filt", [raw])[0])


@pytest.mark.parametrize("raw", [doubling(13), "_Z1f" + "P" * 600 + "i"], ids=["large", "deep"])
def test_name_too_costly_for_this_process_is_spelled_by_the_child(raw):
    assert bound(raw.encode()) > 512 * len(raw)
    assert demangle(raw) == filtered("llvm-cxxfilt-19", [raw])[0] != raw


@pytest.mark.parametrize(
    "raw",
    [
        doubling(60),
        "_Z1f" + "P" * 1_000_000 + "i",
        "_Z1fIJiiiiiiiiEEv" + "DpFvT_" * 30 + "E" * 30,
        "_Z\0x",
        "_Z1f\udcff",
        doubling_in_swift(60),
        "_D1a1fF" + "P" * 60_000 + "iZv",
    ],
    ids=["doubling", "deep", "packs", "nul", "surrogate", "swift", "d"],
)
def test_hostile_name_stays_mangled_and_the_next_is_read(raw):
    assert demangle(raw) == raw
    assert confined.ask_child("cxx", "_Z1fv")[0] == "f()"


def test_table_of_hostile_names_is_given_up(monkeypatch):
    monkeypatch.setattr(demangling, "_TABLE_SECONDS", 0)
    names = ["_Z1fv", *(doubling(times) for times in range(50, 55)), "_Z1gv"]
    assert demangle_table(names) == ["f()", *names[1:]]


def test_llvm_never_prints_more_than_the_bound():
    chance, seeds, read = random.Random(1), mangled.NAMES.split(), 0
    for _ in range(30_000):
        name, other = chance.choices(seeds, k=2)
        at, start = chance.randrange(2, len(name)), chance.randrange(2, len(other))
        name = name[:at] + other[start:][: chance.randrange(9)] + name[at + chance.randrange(3) :]
        if (most := bound(name.encode())) < 1 << 20:
            try:
                spelling = pycxxfilt.itanium_demangle(name)
            except ValueError:
                continue
            assert len(spelling) <= most, name
            read += 1
    assert read > 2000


def test_d_is_spelled_as_by_binutils():
    names = [
        "_Dmain",
        "_D6ledger7sumRowsFiZi",
        "_D3std5stdio__T7writelnTAyaZQnFNfQjZv",
        "_D2rt6dmain212_d_run_main2UAAamPUQgZiZ6runAllMFZv",
    ]
    expected = filtered("c++filt", names, "-s", "dlang")
    assert demangle_table(names) == expected and not set(names) & set(expected)


@pytest.mark.parametrize(
    ("raw", "name"),
    [
        ("$s6ledger7sumRowsyyF", "ledger.sumRows() -> ()"),
        ("camlLedger__sum_rows_271", "Ledger.sum_rows_271"),
        ("camlStdlib__$2b$2b_92", "Stdlib.++_92"),
        ("camlLedger.add_7", "Ledger.add_7"),
        ("_D6ledger7sumRowsFiZi.part.0", "ledger.sumRows(int).part.0"),
        ("_Z1fv@@V_1", "f()@@V_1"),
        ("_Z1fv@V_1@plt", "f()@plt"),
    ],
)
def test_other_languages_and_suffixes(raw, name):
    assert demangle(raw) == name


@pytest.mark.parametrize("raw", ["caml_alloc", "camlInit", "_DYNAMIC", "$ssl", "_ZGVbN2v_cos"])
def test_name_that_only_starts_like_a_mangled_one_is_kept(raw, no_child):
    assert demangle(raw) == raw


def test_without_a_child_the_name_stays_mangled_for_now(monkeypatch, caplog):
    confined._stop_idle()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/no/such/python")
        assert demangle("$s1a1fyyF") == "$s1a1fyyF"
    assert "some names stay mangled: /no/such/python" in caplog.text
    assert demangle("$s1a1fyyF") == "a.f() -> ()"
