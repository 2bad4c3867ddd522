"""The places where a file may be. Candidates are unchecked, and need not exist."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from symbolizer.settings import Settings

Artifact = Literal["executable", "debuginfo", "kallsyms", "vdso"]


class Places:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        """Candidates for a build, the cheapest first; stop asking once one is good."""
        name = f"{build_id.hex()[:2]}/{build_id.hex()[2:]}"
        if artifact == "debuginfo":
            yield from self.by_path(f"/usr/lib/debug/.build-id/{name}.debug")
            yield from (root / f".build-id/{name}.debug" for root in self._settings.search)
        else:
            leaf = "elf" if artifact == "executable" else artifact
            for cache in (*self._settings.search, Path.home() / ".debug"):
                yield cache / ".build-id" / name / leaf

    def by_path(self, recorded: str) -> Iterator[Path]:
        """Candidates for a path of the recording machine: under each root, then by base name."""
        sysroot = self._settings.sysroot
        yield sysroot / recorded.lstrip("/") if sysroot else Path(recorded)
        for root in self._settings.search:
            if root.is_dir():
                yield root / recorded.lstrip("/")
                yield root / Path(recorded).name
            elif root.name == Path(recorded).name:
                yield root

    def close(self) -> None:
        """Let go of whatever was unpacked or connected to."""
