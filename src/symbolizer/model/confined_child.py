"""The program that `confined` runs. It imports nothing of this package, so as to start quickly.

Its arguments are the seconds that a name may take, and the module search path. It answers each line
`[language, name]` with `[demangled name, seconds, missing package]`, until its input ends.
"""

import json
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

_MOST_MEMORY = 512 << 20
_LONGEST_ANSWER = 1 << 20


@cache
def _library(language: str) -> Callable[[str], str | None]:
    if language == "cxx":
        import pycxxfilt

        return pycxxfilt.itanium_demangle
    if language == "swift":
        import multi_demangle

        return partial(multi_demangle.demangle_symbol, language="swift")
    import demangle

    demangle.preload("d")
    return partial(demangle.demangle, language="d")


def _answer(language: str, raw: str, most_seconds: float) -> tuple[str | None, float, str | None]:
    try:
        library = _library(language)
    except ImportError as error:
        return None, 0, error.name
    name, start = None, time.thread_time()
    signal.setitimer(signal.ITIMER_PROF, most_seconds)
    with suppress(ValueError, MemoryError):
        name = library(raw)
    signal.setitimer(signal.ITIMER_PROF, 0)
    is_usable = name and name != raw and len(name) <= _LONGEST_ANSWER
    return name if is_usable else None, time.thread_time() - start, None


def main() -> None:
    _, most_seconds, *sys.path[:] = sys.argv
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    for line in sys.stdin:
        language, raw = json.loads(line)
        print(json.dumps(_answer(language, raw, float(most_seconds))), flush=True)


if __name__ == "__main__":
    main()
