"""A function of `Symbolizer(sources=[...])`, from a `Request` to a path or None."""

import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from symbolizer.errors import note_transient
from symbolizer.files import StrPath, is_regular
from symbolizer.locks import ForkSafeLock
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.sources.protocol import Priority, Request, Source

REMEMBERED_SECONDS = 30.0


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
    """Its answers are remembered briefly, so that a missing file does not delay every call."""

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
