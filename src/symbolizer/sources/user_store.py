"""A user's own store of symbols: a function from a `Request` to a path, or to None."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from symbolizer.errors import note_passing
from symbolizer.files import StrPath
from symbolizer.model.provenance import Attempt
from symbolizer.sources.protocol import Request, Source, Turn


class UserStore(Source):
    turn = Turn.USER_STORES

    def __init__(self, find: Callable[[Request], StrPath | None]) -> None:
        self._find = find
        self._name = f"the source {getattr(find, '__qualname__', type(find).__name__)}"

    def by_request(self, request: Request) -> Iterable[Path]:
        try:
            found = self._find(request)
            return () if found is None else [Path(os.fsdecode(found))]
        except Exception as error:  # one that is down must not fail the rest of a batch
            note_passing(self._name, error)
            return ()

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        return [Attempt(self._name, "it gave no fitting file")]
