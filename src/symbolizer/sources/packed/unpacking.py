"""One pass through a packed file: it writes the members that can give names, and lists them.

They are written under numbers, so no name or link in a package decides where anything lands. The
file system that they would make is worked out in memory.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from symbolizer.errors import FormatError
from symbolizer.objects.elf import MAGIC
from symbolizer.sources.binary_keys import BINARY_MAGICS, read_extents, read_identity
from symbolizer.sources.machine import resolved
from symbolizer.sources.packed.formats import has_useful_name, is_named_as_packed
from symbolizer.sources.packed.listing import FileSystem, ListedFile, Listing, member_key
from symbolizer.sources.packed.reader import CHUNK, LONGEST_PATH, Member, MemberKind, Reader

MOST_IMAGE_MEMBERS = 1_000_000
"""In all the layers of all the images of one file."""
_NEEDED_INSIDE = re.compile(r"files/[0-9a-f]{64}/[^/]+|.*\.apk", re.DOTALL)
"""The members of our own archives, and the zip files that Android maps libraries from."""
DEEPEST_PATH = 64
_MOST_STEPS = 50_000_000
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"

_Folder: TypeAlias = dict[str, "_Node"]
_Node: TypeAlias = _Folder | ListedFile | str
"""A string is a symbolic link's target."""


class SeenMember(NamedTuple):
    path: str
    kind: MemberKind
    target: str
    file: ListedFile | None
    """For a file that can give names."""


class Unpacking:
    """After a `FormatError`, nothing that is in `folder` can be trusted."""

    def __init__(self, reader: Reader, folder: Path, advance: Callable[[int], None]) -> None:
        """`advance` hears how many packed bytes have been read."""
        self._reader, self._folder, self._advance = reader, folder, advance
        self._member_count = 0
        self._problem: str | None = None
        self._inner_package: str | None = None

    def list_all(self) -> Listing:
        systems = self._reader.file_systems()
        parts = dict.fromkeys(part for system in systems for part in system.parts)
        in_order = sorted(parts, key=lambda part: self._reader.place(part) or 0)
        layers = {part: list(self._list(part)) for part in in_order}
        _check_image_members(sum(len(layers[part]) for one in systems for part in one.parts))
        file_systems = []
        for system in systems:
            overlay = Overlay()
            add = overlay.add_layer if self._reader.is_layered else overlay.add
            for part in system.parts:
                add(layers[part])
            file_systems.append(overlay.flattened(system.platform))
        return Listing(file_systems, self._problem or self._reader.problem, self._inner_package)

    def write_again(self, wanted: ListedFile, listing: Listing) -> list[ListedFile]:
        """Returns those that it wrote: all of the part, if getting to one decompresses them all."""
        others = [] if self._reader.skips_cheaply() else listing.files
        files = [file for file in others if file.part == wanted.part] or [wanted]
        left = {file.key for file in files}
        for number, member in enumerate(self._reader.members(wanted.part)):
            if (key := member_key(wanted.part, number)) in left:
                self._write(key, b"", member)
                left.remove(key)
            if not left:
                break
        return files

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
            if self._reader.is_layered:  # the rest of it may have replaced any file below
                raise FormatError(f"its layer {part} is cut short") from None
            if not self._member_count:
                raise FormatError("it is cut short, or not what its name says") from None
            self._problem = "it is cut short, so only its first files are used"

    def _keep(self, path: str, part: str, number: int, member: Member) -> ListedFile | None:
        if self._inner_package is None and is_named_as_packed(path):
            self._inner_package = path
        head = member.read(min(member.size, len(MAGIC)))
        if not (head == MAGIC or has_useful_name(path) or _NEEDED_INSIDE.fullmatch(path)):
            return None
        written = str(self._write(key := member_key(part, number), head, member))
        build_id = read_identity(written) if head.startswith(BINARY_MAGICS) else None
        extents = read_extents(written) if head == MAGIC else []
        return ListedFile(path, part, key, member.size, build_id, extents)

    def _write(self, name: str, head: bytes, member: Member) -> Path:
        with (target := self._folder / name).open("xb") as output:
            output.write(head)
            for left in range(member.size - len(head), 0, -CHUNK):
                output.write(member.read(min(left, CHUNK)))
                self._advance(self._reader.position)
        return target


class Overlay:
    """Links resolve inside it. Of regular files it keeps only those that can give names."""

    def __init__(self) -> None:
        self._root: _Folder = {}
        self._steps = 0

    def add_layer(self, members: Sequence[SeenMember]) -> None:
        """Whiteouts hide only what lower layers have, wherever they stand in their own."""
        whiteouts = [member for member in members if f"/{_WHITEOUT}" in f"/{member.path}"]
        if whiteouts:  # a folder that replaces a link must not pass its whiteouts on to the target
            self.add([member for member in members if member.kind is MemberKind.FOLDER])
        for whiteout in whiteouts:
            folder, name = self._place(whiteout.path)
            if name == _OPAQUE:
                folder.clear()
            elif name.startswith(_WHITEOUT):
                folder.pop(name.removeprefix(_WHITEOUT), None)
        self.add([member for member in members if f"/{_WHITEOUT}" not in f"/{member.path}"])

    def add(self, members: Sequence[SeenMember]) -> None:
        for member in members:
            folder, name = self._place(member.path)
            if (node := self._node_for(member, folder.get(name))) is None:
                folder.pop(name, None)
            else:
                folder[name] = node

    def flattened(self, platform: str | None) -> FileSystem:
        """A file is listed also under the path of each link to it."""
        files, links = {}, {}
        for path, node in self._leaves():
            target = self._at(resolved(path, self._link_at)) if isinstance(node, str) else node
            if isinstance(target, ListedFile):
                files[path] = target
            elif isinstance(node, str) and target is not None:
                links[path] = node
        return FileSystem(platform, files, links)

    def _node_for(self, member: SeenMember, earlier: _Node | None) -> _Node | None:
        if member.kind is MemberKind.FOLDER:
            return earlier if isinstance(earlier, dict) else {}
        if member.kind is MemberKind.HARD_LINK:
            folder, name = self._place(member.target)
            return None if isinstance(node := folder.get(name), dict) else node
        return member.target if member.kind is MemberKind.SYMBOLIC_LINK else member.file

    def _place(self, path: str) -> tuple[_Folder, str]:
        """The folder that a path lies in, which is made if need be, and its name there."""
        parent, _, name = path.rpartition("/")
        if len(parts := resolved(parent, self._link_at)) > DEEPEST_PATH:
            return {}, name
        folder = self._root
        for part in parts:
            if not isinstance(inner := folder.get(part), dict):
                inner = folder[part] = {}
            folder = inner
        return folder, name

    def _at(self, parts: Sequence[str]) -> _Node | None:
        self._steps += len(parts)
        if self._steps > _MOST_STEPS:
            raise FormatError("its paths and links take more steps to follow than the limit")
        node: _Node | None = self._root
        for part in parts:
            node = node.get(part) if isinstance(node, dict) else None
        return node

    def _link_at(self, parts: Sequence[str]) -> str | None:
        if isinstance(node := self._at(parts), str):
            self._steps += len(node)
            return node
        return None

    def _leaves(self) -> Iterator[tuple[str, _Node]]:
        folders = [("", self._root)]
        for prefix, folder in folders:
            for name, node in folder.items():
                if isinstance(node, dict):
                    folders.append((f"{prefix}{name}/", node))
                else:
                    yield f"{prefix}{name}", node


def _plain(name: str) -> str | None:
    """A member's path without `.` and empty parts; None if no sound file has it."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    is_plain = len(parts) <= DEEPEST_PATH and len(name) <= LONGEST_PATH
    return "/".join(parts) if is_plain and ".." not in parts and "\0" not in name else None


def _check_image_members(count: int) -> None:
    if count > MOST_IMAGE_MEMBERS:
        raise FormatError(f"its layers have more than the limit of {MOST_IMAGE_MEMBERS:,} members")
