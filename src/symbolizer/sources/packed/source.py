"""A package or an image as a source: to search, or as the recording machine's root."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from symbolizer.model.provenance import Attempt, Candidate, Origin
from symbolizer.sources.machine import RootFolder
from symbolizer.sources.packed.listing import ListedFile
from symbolizer.sources.packed.package import Package
from symbolizer.sources.packed.store import FileStore
from symbolizer.sources.perf_cache import cached_kallsyms_id
from symbolizer.sources.protocol import NO_CLUES, Artifact, Clues, Extent, Source


class Offer(NamedTuple):
    """A candidate that is not yet unpacked."""

    package: Package
    file: ListedFile
    origin: Origin
    needs_proof: bool = False


class PackageSource(Source):
    def __init__(self, package: Package) -> None:
        self._package = package

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        return unpacked(offers(self._package, recorded, clues), clues)

    def by_name(self, name: str) -> Iterator[Path]:
        return self._package.files(file for _, file in self._package.listing().named(name))

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        listing = self._package.listing()
        if artifact != "kallsyms":
            return self._package.files(listing.by_build_id.get(build_id.hex(), ()))
        named = [*listing.named("kallsyms"), *listing.named(build_id.hex())]
        return self._package.files(
            file for path, file in named if cached_kallsyms_id(PurePosixPath(path)) == build_id
        )

    def by_extent(self, extents: Collection[Extent] | None) -> Iterator[Path]:
        return self._package.files(
            file
            for file in self._package.listing().files
            if any(extents is None or tuple(extent) in extents for extent in file.extents)
        )


class PackedRoot(RootFolder):
    """Its files are found at their paths and by build-id, but not by name alone."""

    def __init__(self, path: Path, store: FileStore) -> None:
        super().__init__(path)
        self._package = Package(path, store, is_given=True)

    def at(self, recorded: str) -> Candidate:
        return next(iter(self.by_path(recorded)))

    def by_path(self, recorded: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        files = self._package.listing().at(recorded, clues)
        found = unpacked([Offer(self._package, file, Origin.ROOTED) for file in files], clues)
        yield next(found, None) or super().at(recorded)  # which names the place, and is no file
        yield from found

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        yield from PackageSource(self._package).by_build_id(build_id, artifact)
        yield from super().by_build_id(build_id, artifact)

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        problem = self._package.problem
        return [Attempt(str(self._package.path), problem)] if problem else ()


def offers(package: Package, recorded: str, clues: Clues) -> list[Offer]:
    """Wheels and conda packages are installed anywhere, so the end of a path counts, too."""
    listing = package.listing()
    rooted = listing.at(recorded, clues)
    named = listing.named(recorded.rpartition("/")[2], clues)
    best = [file for path, file in named if "/" in path and recorded.endswith(f"/{path}")]
    return [
        *(Offer(package, file, Origin.ROOTED) for file in rooted),
        *(
            Offer(package, file, Origin.NAMESAKE, needs_proof=bool(best) and file not in best)
            for _, file in named
            if file not in rooted
        ),
    ]


def unpacked(found: Iterable[Offer], clues: Clues) -> Iterator[Candidate]:
    """The recorded build comes first, so that as a rule no other is unpacked."""
    build_ids = {build_id.hex() for build_id in clues.build_ids}
    for offer in sorted(found, key=lambda offer: offer.file.build_id not in build_ids):
        if path := offer.package.file(offer.file):
            yield Candidate(path, offer.origin, offer.needs_proof)
