"""The command line. This module imports little, so that Ctrl-C is handled from the start."""

import atexit
import gc
import os
import signal
import sys

_INTERRUPTED = 128 + signal.SIGINT
_HEAP_TO_KEEP = 30 << 20


def main() -> None:
    """Ctrl-C ends the run, whatever becomes of its exception."""
    was_interrupted = False

    def on_interrupt(_number: int, _frame: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        raise KeyboardInterrupt

    def on_unraisable(failure: "sys.UnraisableHookArgs") -> None:
        """Python would print an interrupt that strikes in a finalizer, and carry on."""
        if was_interrupted:
            os._exit(_INTERRUPTED)
        sys.__unraisablehook__(failure)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, on_interrupt)
        sys.unraisablehook = on_unraisable
    try:
        _run()
    except BaseException:
        # An extension module that is interrupted while it loads raises an ImportError.
        if was_interrupted:
            sys.exit(_INTERRUPTED)
        raise


def _run() -> None:
    # numpy's BLAS starts a thread for each core as it is imported, and nothing here uses it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing makes many objects and no garbage.
    gc.set_threshold(500_000)
    # A thread that is back from a C call would wait 5 ms for one that runs Python.
    sys.setswitchinterval(0.0005)
    atexit.register(_leave_objects_unfreed)
    # Once glibc has freed a block so large, it keeps smaller ones, and need not fault them in anew.
    bytes(_HEAP_TO_KEEP)
    from symbolizer.cli.group import commands
    from symbolizer.cli.terminal import hold_closed_streams, show_warnings

    hold_closed_streams()
    show_warnings()
    commands([*_stand_in_for(sys.argv[0]), *sys.argv[1:]], prog_name="symbolizer")


def _leave_objects_unfreed() -> None:
    """Python would free each module's objects as it exits. A frozen cycle keeps them from that."""
    cycle: list[object] = [
        dict(getattr(one, "__dict__", {})) for one in sys.modules.copy().values()
    ]
    cycle.append(cycle)
    gc.freeze()


def _stand_in_for(program: str) -> list[str]:
    """Through a link with another tool's name, such as `llvm-symbolizer-19`, it is that tool."""
    name = program.rpartition("/")[2]
    if "addr2line" in name:
        return ["lookup", "--as-addr2line", "--exe=a.out"]
    return ["llvm-symbolizer"] if "llvm-symbolizer" in name else []
