"""The packed formats, and how to tell them apart. A new one is a `Reader`, and a row here."""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from enum import StrEnum
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from symbolizer import compression
from symbolizer.errors import FormatError, skipping
from symbolizer.files import is_regular, open_regular
from symbolizer.sources.binary_keys import BINARY_MAGICS
from symbolizer.sources.machine import cached_kallsyms_id
from symbolizer.sources.protocol import MANIFEST_NAME

if TYPE_CHECKING:
    from symbolizer.sources.packed.reader import Reader


class PackedKind(StrEnum):
    PACKAGE = "package"
    ARCHIVE = "archive"
    """One that `symbolizer archive` wrote."""


class PackedFormat(NamedTuple):
    module: str
    reader: str
    magics: tuple[bytes, ...]
    suffixes: tuple[str, ...]
    """A file that is so named is expected to be one, and gets a warning if it is not."""
    has_list: bool = False
    """Its reader has `listed_paths`."""

    def open(self, path: Path) -> "Reader":
        module = import_module(f"{__package__}.{self.module}")
        reader: Reader = getattr(module, self.reader)(path)
        return reader


_TARBALLS = (".tar", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tgz", ".tbz2", ".txz", ".tzst")
_DEBS, _ZIPS = (".deb", ".ddeb", ".udeb"), (".zip", ".whl", ".egg", ".aar", ".conda")
_DEB_MAGIC = b"!<arch>\ndebian-binary"
_TARBALL = PackedFormat("reader", "Tarball", (), (*_TARBALLS, ".apk"))
FORMATS = (
    PackedFormat("package_formats", "DebianPackage", (_DEB_MAGIC,), _DEBS, has_list=True),
    PackedFormat("package_formats", "RpmPackage", (b"\xed\xab\xee\xdb",), (".rpm",), has_list=True),
    PackedFormat("package_formats", "ZipArchive", (b"PK\3\4", b"PK\5\6"), _ZIPS),
    _TARBALL,
)

_MAGICS = tuple(magic for one in FORMATS for magic in one.magics)
_TAR_MAGIC = slice(257, 262)
_FOREIGN_MAGICS = {
    b"ADB": "an Alpine package of version 3",
    b"hsqs": "a SquashFS image",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!": "a RAR archive",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
}
_FOREIGN_SUFFIXES = (".snap", ".squashfs", ".sif", ".7z", ".rar", ".tar.lz4")
_SUFFIXES = tuple(suffix for one in FORMATS for suffix in one.suffixes) + _FOREIGN_SUFFIXES
_MARKERS = ("/oci-layout", "/manifest.json")
"""The files by which a folder may be an image."""
_USEFUL_NAME = re.compile(
    rf"perf-\d+\.map|jit-[\d-]+\.dump|.*\.(ko|debug)\.(gz|xz|zst)|modules\.dep|{MANIFEST_NAME}"
    r"|.*\.gsym",
    re.S,
)


def open_reader(path: Path) -> "Reader":
    """Raises `FormatError` for a file that is of no format."""
    head = b"" if path.is_dir() else _head(path)
    for one in FORMATS:
        if head.startswith(one.magics):
            return one.open(path)
    from symbolizer.sources.packed.image import ImageFolder, ImageTarball

    if (image := ImageFolder(path) if path.is_dir() else ImageTarball(path)).is_image():
        return image
    if packed_kind(str(path), head):
        return _TARBALL.open(path)
    for magic, what in _FOREIGN_MAGICS.items():
        if head.startswith(magic):
            raise FormatError(f"it is {what}, which cannot be opened; unpack it first")
    if path.is_file() and (named := format_by_name(path.name)):
        return named.open(path)  # it is only named as one, and reading it will say what is wrong
    raise FormatError("it is no binary, and no package, image or archive of a kind that is read")


def format_by_name(name: str) -> PackedFormat | None:
    return next((one for one in FORMATS if name.lower().endswith(one.suffixes)), None)


def is_packed_folder(folder: Path) -> bool:
    if any(is_regular(f"{folder}{marker}") for marker in _MARKERS):
        with skipping(folder):
            open_reader(folder)
            return True
    return False


def packed_kind(path: str, head: bytes) -> PackedKind | None:
    """What a file that starts with `head` is, whatever its name."""
    if head.startswith(_MAGICS):
        return PackedKind.PACKAGE
    if head.startswith(compression.PACKAGE_MAGICS):
        with suppress(FormatError), open_regular(path) as file, compression.codec_errors():
            head = compression.decompressed(file).read(_TAR_MAGIC.stop)
    if head[_TAR_MAGIC] != b"ustar":
        return None
    return PackedKind.ARCHIVE if head.startswith(MANIFEST_NAME.encode()) else PackedKind.PACKAGE


def packed_among(files: Iterable[str], by_content: Container[str]) -> Iterator[Path]:
    """Of a folder's files: the packages, by content or name, and the folders that are images."""
    named = [f for f in files if f in by_content or is_named_as_packed(f) or f.endswith(_MARKERS)]
    marked = dict.fromkeys(Path(file).parent for file in named if file.endswith(_MARKERS))
    folders = list(filter(is_packed_folder, marked))
    yield from folders
    inner = tuple(f"{folder}/" for folder in folders)
    yield from (Path(f) for f in named if not (f.endswith(_MARKERS) or f.startswith(inner)))


def is_named_as_packed(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def has_useful_name(path: str) -> bool:
    """Whether a file that is no ELF file may help to give names."""
    name = path.rpartition("/")[2]
    may_be_kallsyms = "kallsyms" in path and cached_kallsyms_id(PurePosixPath(path))
    return bool(_USEFUL_NAME.fullmatch(name) or may_be_kallsyms or name == "kallsyms")


def is_usable_as_it_is(path: Path) -> bool:
    return _head(path).startswith(BINARY_MAGICS) or has_useful_name(str(path))


def _head(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read(_TAR_MAGIC.stop)
