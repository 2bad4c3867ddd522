"""Works out, in memory, the file system that members make when they are unpacked in order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from symbolizer.errors import FormatError
from symbolizer.sources.machine import resolved
from symbolizer.sources.packed.listing import ListedFile
from symbolizer.sources.packed.reader import MemberKind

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

    def flattened(self) -> tuple[dict[str, ListedFile], dict[str, str]]:
        """The files, also by the paths of links to them; and the links to folders."""
        files, links = {}, {}
        for path, node in self._leaves():
            target = self._at(resolved(path, self._link_at)) if isinstance(node, str) else node
            if isinstance(target, ListedFile):
                files[path] = target
            elif isinstance(node, str) and target is not None:
                links[path] = node
        return files, links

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
