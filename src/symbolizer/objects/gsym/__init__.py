"""LLVM's GSYM, version 1: functions, lines and inlined calls, in a small file that stands alone.

Here are its header, and the note in which ours describe their binary. Few runs need the rest.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from symbolizer.errors import FileError
from symbolizer.locks import lazy_property
from symbolizer.model.object_file import (
    Content,
    FunctionSymbols,
    Linking,
    ObjectFile,
    Processor,
    Segment,
)

MAGIC, VERSION, LONGEST_ID = 0x4753594D, 1, 20
MAGICS = {b"MYSG": "<", b"GSYM": ">"}
"""The byte order that each way to start stands for."""
HEADER_FORMAT = f"IHBBQIII{LONGEST_ID}s"
HEADER_SIZE = struct.calcsize(f"<{HEADER_FORMAT}")
NOTE_START = b"\0symbolizer 1 "
"""GSYM has no segments, which file offsets need. So the first of our strings is this and JSON."""
LONGEST_NOTE = 1 << 16
_SEGMENT = struct.Struct("<5Q?")


class Header(NamedTuple):
    """After it come the functions' addresses, their records' offsets, and the files."""

    magic: int
    version: int
    address_size: int
    id_size: int
    base_address: int
    function_count: int
    strings_offset: int
    strings_size: int
    id: bytes


class Note(NamedTuple):
    """What is known of the binary."""

    build_id: bytes | None
    """The header has no room for a long one."""
    go_id: bytes | None = None
    agent_hash: bytes | None = None
    has_lines: bool = True
    segments: Sequence[Segment] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GsymFile(ObjectFile):
    header: Header
    note: Note

    @classmethod
    def parse(cls, path: Path, content: Content) -> Self | None:
        if (order := MAGICS.get(content.head[:4])) is None:
            return None
        if content.size < HEADER_SIZE:
            raise FileError(path, "cut short or damaged: its header lies past the end")
        header = Header._make(struct.unpack_from(order + HEADER_FORMAT, content.head))
        if header.version != VERSION:
            raise FileError(path, f"GSYM version {header.version}; only {VERSION} can be read")
        if header.address_size not in (1, 2, 4, 8) or header.id_size > LONGEST_ID:
            raise FileError(path, "its GSYM header is damaged")
        note = Note(build_id=header.id[: header.id_size] or None)
        return cls(path, content, order=order, header=header, note=note)._with_own_note()

    def _with_own_note(self) -> Self:
        import json

        size = min(self.header.strings_size, LONGEST_NOTE)
        strings = self.read(self.header.strings_offset, size, "its table of strings").tobytes()
        if not strings.startswith(NOTE_START):
            return self
        try:
            facts = json.loads(strings.removeprefix(NOTE_START).partition(b"\0")[0])
            packed = bytes.fromhex(facts["segments"])
            return replace(
                self,
                processor=Processor.__members__.get(facts["processor"], Processor.OTHER),
                linking=Linking.FIXED if facts["is_fixed"] else Linking.MOVABLE,
                word_size=4 if facts["word_size"] == 4 else 8,
                note=Note(
                    build_id=bytes.fromhex(facts["build_id"]) or None,
                    go_id=bytes.fromhex(facts["go_id"]) or None,
                    agent_hash=bytes.fromhex(facts["agent_hash"]) or None,
                    has_lines=bool(facts["has_lines"]),
                    segments=list(map(Segment._make, _SEGMENT.iter_unpack(packed))),
                ),
            )
        except (ValueError, TypeError, KeyError, RecursionError, struct.error) as error:
            raise FileError(self.path, "its description of the binary is damaged") from error

    # `ObjectFile` says what these mean.

    def functions(self) -> list[FunctionSymbols]:
        from symbolizer.objects.gsym.source import read_tables

        _, functions, _ = read_tables(self)
        return [functions]

    @lazy_property
    def build_id(self) -> bytes | None:
        return self.note.build_id

    @property
    def has_symbol_table(self) -> bool:
        return True

    @property
    def has_lines(self) -> bool:
        return self.note.has_lines

    @lazy_property
    def segments(self) -> Sequence[Segment]:
        return self.note.segments


def encoded_note(binary: ObjectFile, note: Note) -> bytes:
    """It starts the table of strings."""
    import json

    facts = {
        "processor": binary.processor.name,
        "is_fixed": binary.linking is Linking.FIXED,
        "word_size": binary.word_size,
        "build_id": (note.build_id or b"").hex(),
        "go_id": (note.go_id or b"").hex(),
        "agent_hash": (note.agent_hash or b"").hex(),
        "has_lines": note.has_lines,
        "segments": b"".join(_SEGMENT.pack(*segment) for segment in note.segments).hex(),
    }
    encoded = NOTE_START + json.dumps(facts).encode() + b"\0"
    if len(encoded) > LONGEST_NOTE:
        raise FileError(binary.path, "it has too many segments for a symbol file")
    return encoded
