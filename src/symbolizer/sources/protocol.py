"""What a place that files come from must do, and a user's own function as such a place."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from symbolizer.errors import note_transient
from symbolizer.files import StrPath, is_regular
from symbolizer.locks import ForkSafeLock
from symbolizer.model.changes import RecordedFile
from symbolizer.model.provenance import Attempt, Candidate, Reason
from symbolizer.model.status import Status, Trust

Artifact = Literal["executable", "debuginfo", "kallsyms", "vdso"]
Extent: TypeAlias = tuple[int, int]
"""The file offsets at which a mapping starts and ends."""
MANIFEST_NAME = "symbolizer-manifest.json"
"""The file by which a folder is known as an unpacked archive."""
REMEMBERED_SECONDS = 30.0


class Priority(IntEnum):
    """The order in which sources are asked. Those of one priority keep the order given."""

    ARCHIVES = auto()
    FOLDERS = auto()
    PACKAGES = auto()
    MACHINE = auto()
    USER_STORES = auto()
    NETWORK = auto()


@dataclass(frozen=True, slots=True)
class Request:
    """What a function in `Symbolizer(sources=[...])` is asked for."""

    build_id: str | None
    """In hex."""
    path: str | None
    """The binary's path where it ran."""
    wants_debug: bool
    """A file with debug data is sought, and not the binary itself."""


class Clues(NamedTuple):
    """What is known of a file besides its path. With it, a source unpacks fewer others."""

    os: str | None = None
    machine: str | None = None
    """As `uname -m` prints it."""
    build_ids: Sequence[bytes] = ()


NO_CLUES = Clues()


class ArchivedVerdict(NamedTuple):
    """What became of a module where an archive of its recording was made."""

    binary: Path | None
    trust: Trust | None
    missing: Status | None


class Source:
    """A source answers the questions that it can, and any thread may ask.

    Answers are unchecked. They are used one by one until one is good, so a costly source yields.
    """

    priority = Priority.FOLDERS

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterable[Candidate]:
        """For a path of the recording machine."""
        return ()

    def by_name(self, name: str) -> Iterable[Path]:
        """The files of this base name, in whatever folder."""
        return ()

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterable[Path]:
        return ()

    def by_extent(self, extents: Collection[Extent] | None) -> Iterable[Path]:
        """The binaries whose code a loader may map with one of these extents; with None, all."""
        return ()

    def by_request(self, request: Request) -> Iterable[Path]:
        """For a source that goes by the build-id and the path together."""
        return ()

    def source_file(self, build_id: bytes, path: str) -> Path | None:
        """The source code that this build's debug data has under an absolute path."""
        return None

    def verdict_on(self, recorded: RecordedFile) -> ArchivedVerdict | None:
        """For a source that was made from this very recording."""
        return None

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        """What to tell the user once no file with one of these ids, or with none, was found."""
        return ()

    def forget(self, build_id: bytes) -> None:
        """Drop what it remembers of this build, a miss above all."""

    def close(self) -> None:
        """Let go of what it holds. It may still be asked afterwards."""


@dataclass(eq=False)
class _Answer:
    """Whoever holds the lock asks the store, and other threads wait for that."""

    lock: ForkSafeLock = field(default_factory=ForkSafeLock)
    expires: float | None = None
    path: Path | None = None
    was_there: bool = False
    error: Exception | None = None

    def serves(self, asked_at: float) -> bool:
        is_gone = self.was_there and self.path and not is_regular(self.path)
        return self.expires is not None and asked_at < self.expires and not is_gone


class UserStore(Source):
    """A function of `Symbolizer(sources=[...])`, from a `Request` to a path or None.

    Its answers are remembered briefly, so that a missing file does not delay every call.
    """

    priority = Priority.USER_STORES

    def __init__(self, find: Callable[[Request], StrPath | None]) -> None:
        self._find = find
        self._name = f"the source {getattr(find, '__qualname__', type(find).__name__)}"
        self._answers: dict[Request, _Answer] = {}
        self._next_sweep = -math.inf
        self._lock = ForkSafeLock()

    def by_request(self, request: Request) -> Iterable[Path]:
        now = time.monotonic()
        with self._lock:
            if now > self._next_sweep:
                answers = self._answers.items()
                self._answers = {r: a for r, a in answers if a.expires is None or now < a.expires}
                self._next_sweep = now + REMEMBERED_SECONDS
            answer = self._answers.setdefault(request, _Answer())
        with answer.lock:
            if not answer.serves(now):
                self._ask(request, answer)
            if answer.error:  # one that is down must not fail the rest of a batch
                note_transient(self._name, answer.error)
            return [answer.path] if answer.path else []

    def _ask(self, request: Request, answer: _Answer) -> None:
        """An error serves only the threads that are already waiting."""
        try:
            found = self._find(request)
            answer.path, answer.error = None if found is None else Path(os.fsdecode(found)), None
        except Exception as error:
            answer.path, answer.error = None, error.with_traceback(None)
        answer.was_there = answer.path is not None and is_regular(answer.path)
        answer.expires = time.monotonic() + (0 if answer.error else REMEMBERED_SECONDS)

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        return [Attempt(self._name, "it gave no fitting file", Reason.NOT_THERE)]

    def forget(self, build_id: bytes) -> None:
        """With the answers that no id was given for, as they may be about this build."""
        with self._lock:
            gone = (None, build_id.hex())
            self._answers = {r: a for r, a in self._answers.items() if r.build_id not in gone}

    def close(self) -> None:
        self._answers = {}
