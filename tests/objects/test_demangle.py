"""Demangling: real names as LLVM, binutils and perf spell them, and hostile ones within limits."""

import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pycxxfilt
import pytest

from fuzz.targets import mangled
from symbolizer.columns.strings import Strings
from symbolizer.model import demangle as demangling
from symbolizer.model.demangle import demangle
from symbolizer.native.symbols import suits_llvm
from tests.support.tools import nm, run


def demangle_table(raw_names, **options):
    return demangling.demangle_table(Strings.of(raw_names), **options)


def doubling(times):
    """Each argument names the one before it twice."""
    numbers = (np.base_repr(n, 36) for n in range(times))
    return "_Z1f1AIiiE" + "".join(f"S_IS{n}_S{n}_E" for n in numbers)


def nested_packs(times):
    return "_Z1fIJiiiiiiiiEEv" + "DpFvT_" * times + "E" * times


def doubling_in_swift(times):
    places = [chr(ord("A") + n) if n < 26 else f"{n - 27 if n > 26 else ''}_" for n in range(99)]
    return "$s1a1bV" + "".join(f"SDyA{at}A{at}G" for at in places[2 : 2 + times]) + "D"


def filtered(tool, names, *options):
    return run(tool, *options, input="\n".join(names)).splitlines()


def test_heavily_templated_library_is_spelled_as_by_llvm():
    folder = Path(pytest.importorskip("pyarrow").__file__).parent
    raw = [name for name in nm(next(folder.glob("libarrow_acero.so.*"))) if name.startswith("_Z")]
    rows = list(zip(raw, demangle_table(raw), filtered("llvm-cxxfilt-19", raw), strict=True))
    assert [name for name, ours, _ in rows if ours == name] == []
    # Where a type is local to another template, LLVM is no oracle: the next test shows why.
    rows = [row for row in rows if suits_llvm(row[0]) or "Z" not in row[0][2:]]
    assert sum(not suits_llvm(name) for name, _, _ in rows) > 10
    assert [name for name, ours, theirs in rows if theirs not in (name, ours)] == []


def test_parameters_of_a_long_name_are_those_of_its_own_template():
    """libstdc++ declares four iterators and a comparison. LLVM takes the inner template's type."""
    raw = "_ZSt22__move_median_to_firstIPN4llvm3cfg6UpdateIPNS0_10BasicBlockEEEN9__gnu_cxx5__ops15_Iter_comp_iterIZNS1_15LegalizeUpdatesIS4_EEvNS0_8ArrayRefINS2_IT_EEEERNS0_15SmallVectorImplISD_EEbbEUlRKS5_SJ_E_EEEvSC_SC_SC_SC_T0_"
    iterators = ", ".join(["llvm::cfg::Update<llvm::BasicBlock*>*"] * 4)
    assert f"({iterators}, __gnu_cxx::__ops::_Iter_comp_iter<" in demangle(raw)


NESTED_TEMPLATES = """
template <class A, class F> void by_value(F, A) {}
template <class A, class F> void by_reference(F, const A &) {}
template <class T> void outer(const T &) {
    struct Local {};
    by_value(Local(), 1.5);
    by_reference(Local(), 'c');
    [](auto) {}(1L);
}
template <class T> struct Box {
    template <class U> void method(U) { by_value([] {}, 2.5f); }
};
template <class T> void operator+(Box<T>, T) { by_value([] {}, 'c'); }
int main() { outer(1); Box<int>().method(1L); Box<int>() + 1; }
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_parameters_of_a_short_name_are_those_of_its_own_template(tmp_path, compiler):
    """The tools spell a local type differently, so only the last parameter is compared."""

    def last_parameters(names):
        return [re.search(r"([\w &]*)\)( const)?$", name)[1].strip() for name in names]

    run(compiler, "-xc++", "-c", "-", "-o", tmp_path / "a.o", input=NESTED_TEMPLATES)
    raw = [name for name in nm(tmp_path / "a.o") if name.startswith("_Z")]
    expected = last_parameters(filtered("c++filt", raw))
    assert {"double", "char const&", "long", "float", "char"} <= set(expected)
    assert last_parameters(filtered("llvm-cxxfilt-19", raw)) != expected
    assert last_parameters(demangle_table(raw)) == expected


def test_back_references_count_the_scopes_that_gcc_writes_as_types():
    raw = "_ZN5arrow12_GLOBAL__N_116NullArrayFactory5VisitINS_13LargeListTypeEEENSt9enable_ifIXsrSt11disjunctionIJSt17integral_constantIbXoosrSt10is_base_ofIS3_T_E5valuesrS7_INS_8ListTypeES8_E5valueEES5_IJSt7is_sameIS8_NS_12ListViewTypeEESD_IS8_NS_17LargeListViewTypeEEEEEE5valueENS_6StatusEE4typeERKS8_"
    assert demangle(raw).replace(" ", "") == filtered("c++filt", [raw])[0].replace(" ", "")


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
def test_name_that_llvm_cannot_read_is_spelled_as_by_binutils(raw):
    assert filtered("llvm-cxxfilt-19", [raw]) == [raw]
    assert demangle(raw) == re.sub("(?<=>) >", ">", filtered("c++filt", [raw])[0])


@pytest.mark.parametrize("raw", [doubling(11), "_Z1f" + "Pi" * 600], ids=["large", "long"])
def test_name_that_could_cost_llvm_too_much_is_spelled_all_the_same(raw):
    assert not suits_llvm(raw)
    assert demangle(raw) == filtered("llvm-cxxfilt-19", [raw])[0] != raw


@pytest.mark.parametrize(
    "raw",
    [
        doubling(60),
        "_Z1f" + "P" * 1_000_000 + "i",
        nested_packs(30),
        doubling(12) + "SC_" * 20_000,
        "_Z\0x",
        "_Z1f\udcff",
        doubling_in_swift(60),
        f"$s1a1fyyF{len(doubling_in_swift(60))}{doubling_in_swift(60)}Tf1pf_n",
        "_D1a1fF" + "P" * 60_000 + "iZv",
    ],
    ids=["doubling", "deep", "packs", "wide", "nul", "surrogate", "swift", "payload", "d"],
)
def test_hostile_name_stays_mangled_and_the_next_is_read(raw):
    assert demangle(raw) == raw
    assert demangle("_Z1fv") == "f()"


def test_table_of_hostile_names_is_given_up(monkeypatch):
    monkeypatch.setattr(demangling, "_TABLE_SECONDS", 0)
    names = ["_Z1fv", *(nested_packs(times) for times in range(30, 35)), "_Z1gv"]
    assert demangle_table(names) == ["f()", *names[1:]]


def test_llvm_prints_little_for_any_name_that_it_is_given():
    chance, seeds, read = random.Random(1), [*mangled.NAMES.split(), doubling(6)], 0
    for _ in range(30_000):
        name, other = chance.choices(seeds, k=2)
        at, start = chance.randrange(2, len(name)), chance.randrange(2, len(other))
        name = name[:at] + other[start:][: chance.randrange(9)] + name[at + chance.randrange(3) :]
        if suits_llvm(name):
            try:
                spelling = pycxxfilt.itanium_demangle(name)
            except ValueError:
                continue
            assert len(spelling or "") <= 1 << 16, name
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
def test_name_that_only_starts_like_a_mangled_one_is_kept(raw):
    assert demangle(raw) == raw


def test_no_process_is_started(monkeypatch):
    """In a program that embeds Python, `sys.executable` is that program."""
    monkeypatch.setattr(subprocess, "Popen", None)
    assert demangle_table(["$s1a1fyyF", "_D1a1fFZv"], remember=False) == ["a.f() -> ()", "a.f()"]
