"""An ordinary slip in an argument gets the right answer, or an error that names the argument."""

import inspect
import re

import numpy as np
import pytest

import symbolizer
from symbolizer import Symbolizer
from tests.support.known import DEMO

APP, JIT = DEMO / "app", 0x1000
SLIPS = [
    None,
    -1,
    1.5,
    "nonsense",
    b"nonsense",
    [],
    ["nonsense"],
    [None],
    [[1]],
    [1.5],
    {"a": 1},
    object(),
    np.array([1, 2]),
    1 << 70,
]


def space():
    made = Symbolizer().address_space()
    made.add_jit_symbol(JIT, 8, "later", time=100)
    return made


CALLS = {
    "Symbolizer": lambda: (Symbolizer, {}),
    "module": lambda: (Symbolizer().module, {"path": APP}),
    "Module.lookup": lambda: (Symbolizer().module(APP).lookup, {"addresses": [1, 2]}),
    "lookup": lambda: (Symbolizer().lookup, {"modules": APP, "addresses": [1, 2]}),
    "symbolize": lambda: (Symbolizer().symbolize, {"profile": DEMO / "perf.data"}),
    "read_profile": lambda: (symbolizer.read_profile, {"source": DEMO / "perf.data"}),
    "archive": lambda: (Symbolizer().archive, {"profile": DEMO / "perf.data", "output": "a"}),
    "address_space": lambda: (Symbolizer().address_space, {}),
    "copy": lambda: (space().copy, {}),
    "add_mapping": lambda: (space().add_mapping, {"start": 0, "end": 9, "path": APP}),
    "add_module": lambda: (space().add_module, {"path": APP, "bias": 0}),
    "add_proc_maps": lambda: (space().add_proc_maps, {"path": "/proc/self/maps"}),
    "add_jit_map": lambda: (space().add_jit_map, {"path": "perf.map"}),
    "add_jit_symbol": lambda: (space().add_jit_symbol, {"start": 0, "size": 9, "name": "f"}),
    "add_translation": lambda: (space().add_translation, {"start": 0, "size": 9, "origin": 1}),
    "remove": lambda: (space().remove, {"start": 0, "end": 9}),
    "forget": lambda: (space().forget, {"before": 1}),
    "space.lookup": lambda: (space().lookup, {"addresses": [1, 2]}),
    "space.lookup of one": lambda: (space().lookup, {"addresses": [1]}),
    "space.symbolize": lambda: (space().symbolize, {"stacks": [[1], [2]]}),
    "unwind": lambda: (space().unwind, {"registers": {"rip": 1, "rsp": 8}, "stack": bytes(8)}),
    "to_arrow": lambda: (space().lookup([1]).to_arrow, {}),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_no_slip_raises_a_stray_error(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "perf.map").write_text("10 8 f\n")
    function, arguments = call()
    function(**arguments)
    faults = []
    for name in inspect.signature(function).parameters:
        for slip in SLIPS:
            try:
                function(**arguments | {name: slip})
            except symbolizer.FileError:
                pass
            except Exception as error:
                if not (isinstance(error, symbolizer.UsageError) and re.search(name, str(error))):
                    faults.append(f"{name}={slip!r}: {error!r}")
    assert not faults, "\n".join(faults)


def test_slips_that_have_a_right_answer_get_it():
    made = Symbolizer(search=None).address_space(pid="42", comm=b"app")
    made.add_jit_symbol(np.uint64(JIT), 8, b"Parser.parse")
    made.add_module(bytes(APP), 1 << 32)
    assert made.lookup([JIT]).functions == ["Parser.parse"]
    (row,) = made.symbolize([[JIT]]).top(by="process")
    assert (row.pid, row.comm) == (42, "app")


@pytest.mark.parametrize(
    ("slip", "name"),
    [
        (lambda: space().lookup([JIT], times=[-1]), "times"),
        (lambda: space().lookup([JIT] * 2, times=np.array([1, -1])), "times"),
        (lambda: space().lookup([JIT], True), "times"),
        (lambda: space().add_jit_symbol(0, 1, None), "name"),
        (lambda: space().symbolize([[JIT]], weights=[-1]), "weights"),
        (lambda: space().symbolize(([JIT, JIT], [1])), "stacks"),
        (lambda: space().symbolize([JIT, JIT]), "stacks"),
        (lambda: Symbolizer(debuginfod="false"), "debuginfod"),
        (lambda: Symbolizer().module(APP).lookup([1], True), "bias"),
        (lambda: Symbolizer().lookup(APP, np.array([2.0**60])), "addresses"),
    ],
)
def test_slips_that_would_give_a_wrong_answer_are_refused(slip, name):
    with pytest.raises(symbolizer.UsageError, match=name):
        slip()
