"""Container images: what `docker save` writes, and OCI layouts, as a folder or a tarball."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from symbolizer.errors import FormatError
from symbolizer.locks import lazy_property
from symbolizer.sources.packed.image_files import FilesInFolder, FilesInTarball
from symbolizer.sources.packed.reader import LayerStack, Member, Reader
from symbolizer.sources.packed.streams import CHUNK, decompressed, span
from symbolizer.sources.packed.tarball import TarStream

MOST_MANIFESTS = 1000
MOST_LAYERS = 1000
_BLOB = re.compile(r"blobs/(sha256|sha512)/([0-9a-f]+)")


class ContainerImage(Reader):
    has_whiteouts = True

    @lazy_property
    def _files(self) -> FilesInFolder | FilesInTarball:
        return FilesInFolder(self) if self.path.is_dir() else FilesInTarball(self)

    def recognizes(self, head: bytes) -> bool:
        return self._is_oci() or bool(self._docker_manifest())

    def file_systems(self) -> Sequence[LayerStack]:
        try:
            # Docker writes both, and only its OCI index has every platform.
            images = (self._is_oci() and list(self._oci_images())) or list(self._docker_images())
            absent = [p for image in images for p in image.parts if self._files.place(p) is None]
        except (TypeError, LookupError, AttributeError) as error:
            raise FormatError("the image's manifest is damaged") from error
        if sum(len(image.parts) for image in images) > MOST_LAYERS:
            raise FormatError(f"it has more than the limit of {MOST_LAYERS:,} layers")
        whole = [image for image in images if set(absent).isdisjoint(image.parts)]
        if not whole:
            raise FormatError(f"its layer {absent[0]} is missing" if absent else "it has no image")
        if absent:
            self.problem = f"one of its images is not searched: its layer {absent[0]} is missing"
        return whole

    def in_reading_order(self, parts: Iterable[str]) -> Iterable[str]:
        return sorted(parts, key=lambda part: self._files.place(part) or 0)

    def members(self, part: str) -> Iterator[Member]:
        """A layer that is cut short spoils the image: it may have replaced any file below it."""
        named = _BLOB.fullmatch(part)
        digest = hashlib.new(named[1] if named else "sha256")
        with self._files.opened(part) as (file, size):

            def read_and_digest(size: int) -> bytes:
                digest.update(data := file.read(size))
                return data

            blob = span(read_and_digest if named else file.read, size)
            try:
                for member in TarStream(decompressed(blob), self.count_unpacked).members():
                    yield member._replace(read=partial(_read_whole, part, member))
            except EOFError as error:
                # umoci leaves out the end of the tar format, so a digest has the last word.
                if not named:
                    raise FormatError(f"its layer {part} is cut short") from error
            while blob.read(CHUNK):
                pass
        if named and digest.hexdigest() != named[2]:
            raise FormatError(f"its layer {part} is cut short or damaged")

    def _is_oci(self) -> bool:
        return self._files.place("oci-layout") is not None and (
            self._files.document("index.json") is not None or self.path.is_dir()
        )

    def _docker_manifest(self) -> list[Any]:
        if not isinstance(images := self._files.document("manifest.json"), list):
            return []
        return [image for image in images if isinstance(image, dict) and "Layers" in image]

    def _docker_images(self) -> Iterator[LayerStack]:
        for image in self._docker_manifest()[:MOST_MANIFESTS]:
            parts = [str(layer) for layer in image["Layers"] or ()]
            yield LayerStack(parts, self._platform(image.get("Config") or ""))

    def _oci_images(self) -> Iterator[LayerStack]:
        """An index may name platforms that were not saved, and attestations, which are no tars."""
        names = ["index.json"]
        for name in names:
            document = self._files.document(name) or {}
            inner = dict.fromkeys(map(_blob, document.get("manifests") or ()))
            names += [one for one in inner if one not in names]
            if len(names) > MOST_MANIFESTS:
                raise FormatError(f"it has more than the limit of {MOST_MANIFESTS:,} manifests")
            layers = document.get("layers")
            if layers and all("tar" in layer.get("mediaType", "tar") for layer in layers):
                config = _blob(document["config"]) if "config" in document else ""
                yield LayerStack(list(map(_blob, layers)), self._platform(config))

    def _platform(self, config_name: str) -> str | None:
        config = self._files.document(config_name) or {}
        architecture = config.get("architecture")
        return f"{config.get('os', 'linux')}/{architecture}" if architecture else None


def _blob(descriptor: Any) -> str:
    return f"blobs/{descriptor['digest'].replace(':', '/')}"


def _read_whole(part: str, member: Member, size: int) -> bytes:
    try:
        return member.read(size)
    except EOFError as error:
        raise FormatError(f"its layer {part} is cut short") from error
