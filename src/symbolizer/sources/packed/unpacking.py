"""One pass through a packed file, which writes those of its members that can give names.

They are written under numbers, so no name or link in a package decides where anything lands.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from symbolizer import compression
from symbolizer.errors import FormatError
from symbolizer.objects.elf import MAGIC
from symbolizer.sources.binary_keys import read_build_id, read_extents
from symbolizer.sources.packed.formats import has_useful_name, is_named_as_packed
from symbolizer.sources.packed.listing import FileSystem, ListedFile, Listing
from symbolizer.sources.packed.overlay import DEEPEST_PATH, Overlay, SeenMember
from symbolizer.sources.packed.reader import LONGEST_PATH, Member, MemberKind, Reader
from symbolizer.sources.packed.store import stored_name
from symbolizer.sources.packed.streams import CHUNK

MOST_IMAGE_MEMBERS = 1_000_000
"""In all the layers of all the images of one file."""
_NEEDED_INSIDE = re.compile(r"files/[0-9a-f]{64}/[^/]+|.*\.apk", re.DOTALL)
"""The members of our own archives, and the zip files that Android maps libraries from."""


class Unpacking:
    """After a `FormatError`, nothing that is in `folder` can be trusted."""

    def __init__(self, reader: Reader, folder: Path, advance: Callable[[int], None]) -> None:
        """`advance` hears how many packed bytes have been read."""
        self._reader, self._folder, self._advance = reader, folder, advance
        self._member_count = 0
        self._problem: str | None = None
        self._inner_package: str | None = None

    def list_all(self) -> Listing:
        with compression.codec_errors():
            systems = self._reader.file_systems()
            parts = dict.fromkeys(part for system in systems for part in system.parts)
            layers = {part: list(self._list(part)) for part in self._reader.in_reading_order(parts)}
        _check_image_members(sum(len(layers[part]) for one in systems for part in one.parts))
        file_systems = []
        for system in systems:
            overlay = Overlay()
            for part in system.parts:
                if self._reader.has_whiteouts:
                    overlay.add_layer(layers[part])
                else:
                    overlay.add(layers[part])
            file_systems.append(FileSystem(system.platform, *overlay.flattened()))
        return Listing(file_systems, self._problem or self._reader.problem, self._inner_package)

    def write_again(self, part: str, files: Iterable[ListedFile]) -> None:
        numbers = {file.number for file in files if file.part == part}
        last = max(numbers)
        with compression.codec_errors():
            for number, member in enumerate(self._reader.members(part)):
                if number in numbers:
                    self._write(stored_name(part, number), b"", member)
                if number == last:
                    return

    def _list(self, part: str) -> Iterator[SeenMember]:
        try:
            for number, member in enumerate(self._reader.members(part)):
                self._advance(self._reader.position)
                self._member_count += 1
                _check_image_members(self._member_count)
                if (path := _plain(member.name)) and len(member.target) <= LONGEST_PATH:
                    is_file = member.kind is MemberKind.FILE
                    file = self._keep(path, part, number, member) if is_file else None
                    yield SeenMember(path, member.kind, member.target, file)
                elif member.kind is MemberKind.FILE:
                    self._problem = "files whose paths are too long, or have `..`, are left out"
        except EOFError:
            if not self._member_count:
                raise FormatError("it is cut short, or not what its name says") from None
            self._problem = "it is cut short, so only its first files are used"

    def _keep(self, path: str, part: str, number: int, member: Member) -> ListedFile | None:
        if self._inner_package is None and is_named_as_packed(path):
            self._inner_package = path
        head = member.read(min(member.size, len(MAGIC)))
        if not (head == MAGIC or has_useful_name(path) or _NEEDED_INSIDE.fullmatch(path)):
            return None
        written = str(self._write(stored_name(part, number), head, member))
        extents = read_extents(written) if head == MAGIC else []
        return ListedFile(path, part, number, member.size, read_build_id(written), extents)

    def _write(self, name: str, head: bytes, member: Member) -> Path:
        with (target := self._folder / name).open("xb") as output:
            output.write(head)
            for left in range(member.size - len(head), 0, -CHUNK):
                output.write(member.read(min(left, CHUNK)))
                self._advance(self._reader.position)
        return target


def _plain(name: str) -> str | None:
    """A member's path without `.` and empty parts; None if no sound file has it."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    is_plain = len(parts) <= DEEPEST_PATH and len(name) <= LONGEST_PATH
    return "/".join(parts) if is_plain and ".." not in parts and "\0" not in name else None


def _check_image_members(count: int) -> None:
    if count > MOST_IMAGE_MEMBERS:
        raise FormatError(f"its layers have more than the limit of {MOST_IMAGE_MEMBERS:,} members")
