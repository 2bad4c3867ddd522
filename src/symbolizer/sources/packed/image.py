"""Container images: what `docker save` writes, and OCI layouts, as a folder or a tarball."""

import hashlib
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import Any

from symbolizer import compression
from symbolizer.errors import FormatError, check_limit
from symbolizer.files import is_regular, open_regular
from symbolizer.locks import lazy_property
from symbolizer.objects.elf import MAGIC
from symbolizer.sources.machine import resolved
from symbolizer.sources.packed.reader import (
    CHUNK,
    LayerStack,
    Member,
    MemberKind,
    Reader,
    TarStream,
    span,
)

MOST_MANIFESTS = 1000
MOST_LAYERS = 1000
_LARGEST_DOCUMENT, _ALL_DOCUMENTS = 4 << 20, 64 << 20
_DEEPEST_FILE = 4
"""As in `image/blobs/sha256/DIGEST`."""
_INDEXES = ("index.json", "manifest.json")
_BLOB = re.compile(r"blobs/(sha256|sha512)/([0-9a-f]+)")
_IMAGE_CONFIGS = (
    None,
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)


class ImageFolder(Reader):
    is_layered = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._flaws: list[str] = []
        self._diff_ids: set[str] = set()
        """The digests that the configurations give for their layers, once decompressed."""

    def is_image(self) -> bool:
        return self._is_oci() or bool(self._docker_manifest())

    def file_systems(self) -> Sequence[LayerStack]:
        try:
            # Docker writes both lists. Only its OCI index has every platform, and only its
            # manifest has every image that was saved by digest.
            images = list(dict.fromkeys(chain(self._oci_images(), self._docker_images())))
            absent = [p for image in images for p in image.parts if self.place(p) is None]
        except (TypeError, LookupError, AttributeError) as error:
            raise FormatError("the image's manifest is damaged") from error
        check_limit(sum(len(image.parts) for image in images), MOST_LAYERS, "layers")
        self._flaws += [f"its layer {part} is missing" for part in absent]
        whole = [image for image in images if set(absent).isdisjoint(image.parts)]
        if not whole:
            raise FormatError(next(iter(self._flaws), "it has no image"))
        if self._flaws:
            self.problem = f"one of its images is not searched: {self._flaws[0]}"
        return whole

    def members(self, part: str) -> Iterator[Member]:
        named = _BLOB.fullmatch(part)
        digest = hashlib.new(named[1] if named else "sha256")
        file, size = self._open_layer(part)

        def read_and_digest(size: int) -> bytes:
            digest.update(data := file.read(size))
            return data

        blob, has_end = span(read_and_digest, size), True
        try:
            yield from TarStream(blob, self).members()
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
        return self.place("oci-layout") is not None and (
            self._document("index.json") is not None or self.path.is_dir()
        )

    def _docker_manifest(self) -> list[Any]:
        if not isinstance(images := self._document("manifest.json"), list):
            return []
        return [image for image in images if isinstance(image, dict) and "Layers" in image]

    def _docker_images(self) -> Iterator[LayerStack]:
        check_limit(len(images := self._docker_manifest()), MOST_MANIFESTS, "manifests")
        for image in images:
            config = self._document(image.get("Config") or "") or {}
            yield self._image([str(layer) for layer in image["Layers"] or ()], config)

    def _oci_images(self) -> Iterator[LayerStack]:
        """An inner index may name platforms that were not saved."""
        names = ["index.json"] if self._is_oci() else []
        for name in names:
            document = self._document(name) or {}
            inner = dict.fromkeys(map(_blob, document.get("manifests") or ()))
            names += [one for one in inner if one not in names]
            check_limit(len(names), MOST_MANIFESTS, "manifests")
            lost = [one for one in inner if self._document(one) is None]
            if lost and (name == "index.json" or len(lost) == len(inner)):
                self._flaws.append(f"its manifest {lost[0]} is missing or damaged")
            if document.get("layers") and (image := self._oci_image(document)):
                yield image

    def _oci_image(self, manifest: Any) -> LayerStack | None:
        """None for what may be attached to an image, such as a signature or a bill of materials."""
        described = manifest.get("config") or {}
        if "artifactType" in manifest or described.get("mediaType") not in _IMAGE_CONFIGS:
            return None
        config = (self._document(_blob(described)) if described else None) or {}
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

    # Where its files are.

    def _document(self, name: str) -> Any:
        """None if there is no such JSON file."""
        if self.place(name) is None:
            return None
        with open_regular(self._path_of(name)) as file:
            return _parsed(file.read(_LARGEST_DOCUMENT))

    def place(self, part: str) -> int | None:
        return 0 if is_regular(self._path_of(part)) else None

    def _open_layer(self, name: str) -> tuple[BufferedIOBase, int]:
        """A stream that is at the file's start, and its size."""
        return self.open(path := self._path_of(name)), path.stat().st_size

    def _path_of(self, name: str) -> Path:
        """No name leads out of the folder. Its links may, as Bazel's layouts consist of them."""
        return self.path.joinpath(*resolved(name, lambda parts: None))


class ImageTarball(ImageFolder):
    """A tarball of such a folder. It is read whole first, as `docker save` puts its manifest last.

    It has no documents if it is plainly no image.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._spans: dict[str, tuple[int, int]] = {}
        self._links: dict[str, str] = {}
        self._documents: dict[str, bytes] = {}
        try:
            with closing(self), compression.codec_errors():
                self._list(TarStream(self.open(), self))
        except FormatError as error:
            if any("blobs/sha256/" in name or name.endswith("/layer.tar") for name in self._spans):
                is_cut = isinstance(error.__cause__, EOFError)
                raise FormatError("the image is cut short") if is_cut else error from None
            self._documents.clear()
        indexes = [name for name in self._documents if posixpath.basename(name) in _INDEXES]
        self._top = posixpath.dirname(min(indexes, key=len, default=""))

    @lazy_property
    def _stream(self) -> BufferedIOBase:
        return compression.decompressed(self.open())

    def _document(self, name: str) -> Any:
        return _parsed(self._documents.get(self._resolved(name), b""))

    def place(self, part: str) -> int | None:
        span = self._spans.get(self._resolved(part))
        return span and span[0]

    def _open_layer(self, name: str) -> tuple[BufferedIOBase, int]:
        offset, size = self._spans[self._resolved(name)]
        self._stream.seek(offset)
        return self._stream, size

    def _list(self, stream: TarStream) -> None:
        room = _ALL_DOCUMENTS
        for member in stream.members():
            name = posixpath.normpath(member.name).lstrip("/")
            if member.kind is MemberKind.FILE:
                self._spans[name] = stream.tell(), member.size
                head = member.read(min(member.size, len(MAGIC)))
                is_blob = "blobs/sha" in name  # an attached artifact may be a binary
                if (head == MAGIC and not is_blob) or name.count("/") >= _DEEPEST_FILE:
                    self._documents.clear()
                    return
                is_json = name.endswith(".json") or head.lstrip().startswith((b"{", b"["))
                if is_json and member.size <= min(_LARGEST_DOCUMENT, room):
                    self._documents[name] = head + member.read(member.size - len(head))
                    room -= member.size
            elif member.target:  # docker writes a layer that it has written before as a link
                is_hard = member.kind is MemberKind.HARD_LINK
                self._links[name] = f"/{member.target}" if is_hard else member.target

    def _resolved(self, name: str) -> str:
        parts = resolved(f"{self._top}/{name}", lambda parts: self._links.get("/".join(parts)))
        return "/".join(parts)


def _parsed(text: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _blob(descriptor: Any) -> str:
    return f"blobs/{descriptor['digest'].replace(':', '/')}"
