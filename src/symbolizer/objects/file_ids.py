"""The ids that a file has beside its GNU one. `model/build_ids.py` has the kinds."""

from collections.abc import Collection
from weakref import WeakKeyDictionary

from symbolizer.model.build_ids import HASH_SIZE, LONGEST_IN_PERF
from symbolizer.model.object_file import ObjectFile
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.gsym import GsymFile

_HASHED_END = 4096
_hashes: WeakKeyDictionary[ObjectFile, bytes] = WeakKeyDictionary()


def has_id(file: ObjectFile, ids: Collection[bytes]) -> bool:
    """Whether any of these, of whatever kind, is the file's."""
    if (own := file.build_id) and (own in ids or own[:LONGEST_IN_PERF] in ids):
        return True
    if go_id(file) in ids:
        return True
    return any(len(one) == HASH_SIZE and one == agent_hash(file) for one in ids)


def go_id(file: ObjectFile) -> bytes | None:
    if isinstance(file, GsymFile):
        return file.note.go_id
    return file.go_id if isinstance(file, ElfFile) else None


def agent_hash(file: ObjectFile) -> bytes:
    """OpenTelemetry's `htlhash`, of a file's head, tail and length. Stripping a file changes it."""
    if isinstance(file, GsymFile) and file.note.agent_hash:
        return file.note.agent_hash
    if (known := _hashes.get(file)) is None:
        from hashlib import sha256

        size = min(file.size, _HASHED_END)
        head, tail = file.read(0, size).tobytes(), file.read(file.size - size, size).tobytes()
        digest = sha256(head + tail + file.size.to_bytes(8, "big")).digest()
        known = _hashes[file] = digest[:HASH_SIZE]
    return known
