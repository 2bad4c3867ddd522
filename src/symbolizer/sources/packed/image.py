"""Container images: what `docker save` writes, and OCI layouts, as a folder or a tarball."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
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
_IMAGE_CONFIGS = (
    None,
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)


class ContainerImage(Reader):
    has_whiteouts = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._flaws: list[str] = []
        self._diff_ids: set[str] = set()
        """The digests that the configurations give for their layers, once decompressed."""

    @lazy_property
    def _files(self) -> FilesInFolder | FilesInTarball:
        return FilesInFolder(self) if self.path.is_dir() else FilesInTarball(self)

    def recognizes(self, head: bytes) -> bool:
        return self._is_oci() or bool(self._docker_manifest())

    def file_systems(self) -> Sequence[LayerStack]:
        try:
            # Docker writes both lists. Only its OCI index has every platform, and only its
            # manifest has every image that was saved by digest.
            images = list(dict.fromkeys(chain(self._oci_images(), self._docker_images())))
            absent = [p for image in images for p in image.parts if self._files.place(p) is None]
        except (TypeError, LookupError, AttributeError) as error:
            raise FormatError("the image's manifest is damaged") from error
        if sum(len(image.parts) for image in images) > MOST_LAYERS:
            raise FormatError(f"it has more than the limit of {MOST_LAYERS:,} layers")
        self._flaws += [f"its layer {part} is missing" for part in absent]
        whole = [image for image in images if set(absent).isdisjoint(image.parts)]
        if not whole:
            raise FormatError(next(iter(self._flaws), "it has no image"))
        if self._flaws:
            self.problem = f"one of its images is not searched: {self._flaws[0]}"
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

            blob, has_end = span(read_and_digest, size), True
            try:
                for member in TarStream(decompressed(blob), self.count_unpacked).members():
                    yield member._replace(read=partial(_read_whole, part, member))
            except EOFError:
                has_end = False
            while blob.read(CHUNK):
                pass
        found = digest.hexdigest()
        if named and found != named[2]:
            raise FormatError(f"its layer {part} is cut short or damaged")
        # umoci leaves out the end of the tar format, so a digest has the last word.
        if not (has_end or found in part or f"sha256:{found}" in self._diff_ids):
            raise FormatError(f"its layer {part} is cut short")

    def _is_oci(self) -> bool:
        return self._files.place("oci-layout") is not None and (
            self._files.document("index.json") is not None or self.path.is_dir()
        )

    def _docker_manifest(self) -> list[Any]:
        if not isinstance(images := self._files.document("manifest.json"), list):
            return []
        return [image for image in images if isinstance(image, dict) and "Layers" in image]

    def _docker_images(self) -> Iterator[LayerStack]:
        _check_manifest_count(len(images := self._docker_manifest()))
        for image in images:
            config = self._files.document(image.get("Config") or "") or {}
            yield self._image([str(layer) for layer in image["Layers"] or ()], config)

    def _oci_images(self) -> Iterator[LayerStack]:
        """An inner index may name platforms that were not saved."""
        names = ["index.json"] if self._is_oci() else []
        for name in names:
            document = self._files.document(name) or {}
            inner = dict.fromkeys(map(_blob, document.get("manifests") or ()))
            names += [one for one in inner if one not in names]
            _check_manifest_count(len(names))
            lost = [one for one in inner if self._files.document(one) is None]
            if lost and (name == "index.json" or len(lost) == len(inner)):
                self._flaws.append(f"its manifest {lost[0]} is missing or damaged")
            if document.get("layers") and (image := self._oci_image(document)):
                yield image

    def _oci_image(self, manifest: Any) -> LayerStack | None:
        """None for what may be attached to an image, such as a signature or a bill of materials."""
        described = manifest.get("config") or {}
        if "artifactType" in manifest or described.get("mediaType") not in _IMAGE_CONFIGS:
            return None
        config = (self._files.document(_blob(described)) if described else None) or {}
        for layer in manifest["layers"]:
            if "tar" not in layer.get("mediaType", "tar"):
                # The attestations of buildx, and cosign's signatures, are for no processor.
                if config.get("architecture") not in (None, "", "unknown"):
                    self._flaws.append(f"it has a layer of the type {layer['mediaType']}")
                return None
        return self._image(list(map(_blob, manifest["layers"])), config)

    def _image(self, parts: list[str], config: Any) -> LayerStack:
        diff_ids = (config.get("rootfs") or {}).get("diff_ids") or []
        self._diff_ids.update(diff_ids)
        # Docker 25.0.0 wrote a manifest's layers in any order.
        if set(in_order := [_blob({"digest": diff_id}) for diff_id in diff_ids]) == set(parts):
            parts = in_order
        architecture = config.get("architecture")
        platform = f"{config.get('os', 'linux')}/{architecture}" if architecture else None
        return LayerStack(tuple(parts), platform)


def _check_manifest_count(count: int) -> None:
    if count > MOST_MANIFESTS:
        raise FormatError(f"it has more than the limit of {MOST_MANIFESTS:,} manifests")


def _blob(descriptor: Any) -> str:
    return f"blobs/{descriptor['digest'].replace(':', '/')}"


def _read_whole(part: str, member: Member, size: int) -> bytes:
    try:
        return member.read(size)
    except EOFError as error:
        raise FormatError(f"its layer {part} is cut short") from error
