"""Writes all that is known of a binary's code as GSYM."""

import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from symbolizer.columns import text
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, TransientErrors, blame
from symbolizer.model.object_file import Linking, Segment
from symbolizer.native.gsym import encode_functions
from symbolizer.objects import gsym
from symbolizer.objects.binary import Binary
from symbolizer.objects.file_ids import agent_hash, go_id
from symbolizer.objects.frame_table import FrameTable

_LARGEST_FILE = 1 << 32


def write_gsym(binary: Binary, segments: Sequence[Segment], stream: BinaryIO) -> None:
    """`segments` are the binary's, with their file offsets."""
    file = binary.file
    if file.linking is Linking.UNLINKED:
        raise FileError(file.path, "it has no addresses until it is linked, and GSYM needs them")
    transient_errors, lines = TransientErrors(), binary.all_lines()
    if transient_errors.occurred or binary.is_provisional:
        raise FileError(file.path, "some of its debug data could not be read just now")
    table, symbols = FrameTable.of(lines.table), binary.symbols.tree
    note = gsym.Note(
        build_id=file.build_id,
        go_id=go_id(file),
        agent_hash=agent_hash(file) if file.has_code or isinstance(file, gsym.GsymFile) else None,
        has_lines=len(table.files) > 1,
        segments=segments,
    )
    first_strings = gsym.encoded_note(file, note)
    texts, ids = Strings.concatenate([table.raw_names, _folders_and_names(table.files)]).distinct()
    strings = text.paste(texts, b"\0")
    sizes = strings.sizes.astype(np.uint64)
    offsets = (len(first_strings) + np.cumsum(sizes) - sizes)[ids].astype(np.uint32)
    name_offsets, file_offsets = np.split(offsets, [len(table.raw_names)])
    with blame(file.path):
        starts, places, records = encode_functions(lines.tree, symbols, table.rows, name_offsets)
    if not len(starts):
        raise FileError(file.path, "it names no function, and no debug file of it was found")

    base = int(starts[0])
    is_wide = int(starts[-1]) - base >= 1 << 32
    addresses = (starts - np.uint64(base)).astype(np.uint64 if is_wide else np.uint32)
    # The count of files, and then the empty file 0.
    files = np.append(np.array([len(table.files) + 1, 0, 0], np.uint32), file_offsets)
    strings_at = gsym.HEADER_SIZE + addresses.nbytes + 4 * len(addresses) + files.nbytes
    strings_size = len(first_strings) + int(sizes.sum())
    padding = bytes(-strings_size % 4)
    records_at = strings_at + strings_size + len(padding)
    if records_at + len(records) >= _LARGEST_FILE:
        raise FileError(file.path, "its symbols are larger than GSYM's limit of 4 GiB")
    short_id = (file.build_id or b"")[: gsym.LONGEST_ID]
    header = gsym.Header(
        magic=gsym.MAGIC,
        version=gsym.VERSION,
        address_size=addresses.itemsize,
        id_size=len(short_id),
        base_address=base,
        function_count=len(addresses),
        strings_offset=strings_at,
        strings_size=strings_size,
        id=short_id,
    )
    stream.write(struct.pack(f"={gsym.HEADER_FORMAT}", *header))
    record_offsets = (places + np.uint64(records_at)).astype(np.uint32)
    stream.writelines([addresses.data, record_offsets.data, files.data, first_strings])
    stream.writelines([strings.join().data, padding, records.data])


def _folders_and_names(paths: Strings) -> Strings:
    """Two strings for each path. Readers put a slash between them, unless the first is empty."""
    halves = []
    for path in paths.decoded():
        folder, _, name = path.rpartition("/")
        halves += [folder, name] if folder and not folder.endswith("/") else ["", path]
    return Strings.of(halves)
