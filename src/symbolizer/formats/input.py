"""A recording's bytes, whether compressed, piped or in a folder, and their way into a scan."""

import io
import os
import stat
import struct
import sys
import weakref
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeAlias

from numpy.typing import NDArray

from symbolizer import compression
from symbolizer.errors import FileError, FormatError, WrongType, blame, is_transient
from symbolizer.files import Inputs, Readers, StrPath
from symbolizer.model.changes import RecordedFile
from symbolizer.native.scan import Scan

Preload: TypeAlias = Callable[[Iterable[RecordedFile]], None]
"""Is told of the binaries that a recording will need, while its samples are still to be read."""

HEAD_SIZE = 1 << 16
CHUNK_SIZE = 1 << 20
_GZIP, _MOST_GARBLED = b"\x1f\x8b", 4 << 20
_MOST_HELD = 8 << 20
"""A gzip file that expands to no more is kept in memory."""
_FREE_RECORDS = 1 << 19
_FREE_EXPANSION, _MOST_EXPANSION = 256 << 20, 1000


def most_expanded(compressed_size: int) -> int:
    """The limit on what this many compressed bytes may expand to."""
    return _FREE_EXPANSION + _MOST_EXPANSION * compressed_size


def most_records(compressed_size: int) -> int:
    """The limit on the records in this many compressed bytes. Real ones take ten bytes or more."""
    return _FREE_RECORDS + compressed_size


def check_total(counts: NDArray[Any]) -> None:
    if not abs(counts.astype(float)).sum() < 2.0**63:
        raise FormatError("damaged: its counts add up to more than 63 bits hold")


@dataclass(frozen=True, eq=False, repr=False)
class Input:
    """Holds one descriptor for as long as it is referenced. Any thread may read."""

    path: Path
    format: str
    """The function in `formats` that reads it, as `MODULE.NAME`."""
    head: bytes
    size: int
    stored_size: int
    """Before decompression."""
    modified: float | None
    warnings: list[str]
    inputs: Inputs
    _file: IO[bytes]

    def __post_init__(self) -> None:
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        """The bytes go along, as the file may be gone, or on another machine."""
        packer = compression.zstd().ZstdCompressor(1)
        packed = b"".join([*map(packer.compress, self.chunks()), packer.flush()])
        return _unpickled, (packed, {**vars(self), "_file": None})

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes; fewer at the end."""
        size = min(size, self.size - offset)
        if isinstance(self._file, io.BytesIO):
            return self._file.getvalue()[offset : offset + size]
        return os.pread(self._file.fileno(), size, offset) if size > 0 else b""

    def read_into(self, buffer: memoryview, offset: int) -> memoryview:
        """Fill `buffer`, and return the part of it that was filled."""
        wanted = buffer[: max(self.size - offset, 0)]
        if isinstance(self._file, io.BytesIO):
            wanted[:] = self.read(offset, len(wanted))
            return wanted
        return buffer[: os.preadv(self._file.fileno(), [wanted], offset)] if wanted else wanted

    def check_expansion(self, record_count: int) -> None:
        """Refuse a small compressed file that holds more records than any real one could."""
        if record_count > most_records(self.stored_size):
            raise FormatError("its records expand past the limit; decompress it first")

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK_SIZE):
            yield self.read(offset, CHUNK_SIZE)


def _unpickled(packed: bytes, fields: dict[str, Any]) -> Input:
    plain = compression.zstd().ZstdFile(io.BytesIO(packed))
    fields["_file"] = _temporary_copy(_chunks_of(plain), fields["path"])
    return Input(**fields)


def open_input(source: StrPath | IO[bytes], format_of: Callable[[bytes], str]) -> Input:
    """`format_of` sees the first bytes, and may raise before the rest is decompressed."""
    if isinstance(source, bytes):
        source = os.fsdecode(source)
    if not (isinstance(source, str | os.PathLike) or hasattr(source, "read")):
        raise WrongType(f"source must be a path or a stream, not {type(source).__name__}")
    if source == "-":
        if sys.stdin is None:
            raise FileError("standard input", "it is closed")
        source = sys.stdin.buffer
    path = Path(source) if isinstance(source, str | os.PathLike) else Path("<stream>")
    with blame(path), ExitStack() as owned:
        if not isinstance(source, str | os.PathLike):
            stream = source
        else:
            if path.is_dir() and not (path / "data").is_file():
                raise FormatError("a folder, and not one that `perf record --threads` made")
            stream = owned.enter_context((path / "data" if path.is_dir() else path).open("rb"))
        modified, inputs = _origin(stream, path)
        head = stream.read(HEAD_SIZE)
        if not compression.is_compressed(head):
            format = format_of(head)
        if stream is source or modified is None:
            stream = owned.enter_context(_temporary_copy(chain([head], _chunks_of(stream)), path))
        stored_size, warnings = os.fstat(stream.fileno()).st_size, list[str]()
        if whole := _small_gzip_content(stream, head, stored_size):
            format, held = format_of(head := whole[:HEAD_SIZE]), io.BytesIO(whole)
            return Input(path, format, head, len(whole), stored_size, modified, [], inputs, held)
        if compression.is_compressed(head):
            chunks, start = _decompressed(stream, head, warnings), b""
            while len(start) < HEAD_SIZE and (chunk := next(chunks, b"")):
                start += chunk
            format = format_of(head := start[:HEAD_SIZE])
            kept = _temporary_copy(chain([start], chunks), path)
        else:
            kept = io.FileIO(os.dup(stream.fileno()))
        size = os.fstat(kept.fileno()).st_size
        return Input(path, format, head, size, stored_size, modified, warnings, inputs, kept)


def _small_gzip_content(packed: IO[bytes], head: bytes, stored_size: int) -> bytes | None:
    """By libdeflate, which is three times as fast as zlib. None unless it is one sound member."""
    if not head.startswith(_GZIP) or stored_size > _MOST_HELD:
        return None
    import deflate

    data = os.pread(packed.fileno(), stored_size, 0)
    if not 0 < (size := int.from_bytes(data[-4:], "little")) <= _MOST_HELD:
        return None
    try:
        content = deflate.gzip_decompress(data, size)
    except (deflate.DeflateError, ValueError):
        return None
    # libdeflate stops after the first member, which ends with its checksum and size.
    trailer = struct.pack("<II", deflate.crc32(content), len(content))
    return bytes(content) if data.find(trailer) == len(data) - len(trailer) else None


def _chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK_SIZE):
        yield chunk


def _temporary_copy(chunks: Iterable[bytes], recording: Path) -> IO[bytes]:
    """A failure to write it is the fault of its folder, and not of the recording."""
    import tempfile

    @contextmanager
    def blaming_folder() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if is_transient(error):
                raise
            cause = f"{error.strerror}, for a temporary copy of {recording}"
            folder = tempfile.tempdir or "TMPDIR"
            raise FileError(folder, f"{cause}; set TMPDIR to a folder with room") from error

    with ExitStack() as on_failure:
        with blaming_folder():
            # Unbuffered, or closing it would fail once more.
            file = on_failure.enter_context(tempfile.TemporaryFile(buffering=0))
        for chunk in chunks:
            with blaming_folder():
                while chunk:
                    chunk = chunk[file.write(chunk) :]
        on_failure.pop_all()
    return file


def _origin(stream: IO[bytes], path: Path) -> tuple[float | None, Inputs]:
    """When the file behind a stream was written, if there is one, and the recording's files."""
    try:
        status = os.fstat(stream.fileno())
    except (OSError, AttributeError):
        return None, Inputs()
    if not stat.S_ISREG(status.st_mode):
        return None, Inputs(readers=Readers.of(status))
    own = path
    with suppress(OSError):
        own = Path(os.readlink(f"/proc/self/fd/{stream.fileno()}"))  # noqa: PTH115 (for speed)
    thread_files = own.parent.glob("data.[0-9]*") if own.name == "data" else []
    paths = frozenset(map(str, (path, own, *thread_files)))
    return status.st_mtime, Inputs(recordings=paths, readers=Readers.of(status))


def _is_sound_so_far(error: FormatError, packed: IO[bytes], magic: bytes, size: int) -> bool:
    """Damage shows long after it has garbled the content, so only a bad end leaves that usable."""
    if str(error.__cause__).startswith("Not a gzipped file"):  # junk after the checksum
        return True
    if not isinstance(error.__cause__, EOFError):
        return False
    # A damaged gzip stream can run past its end. Then the file still ends in about the right size.
    packed.seek(-4, os.SEEK_END)
    stated_size = int.from_bytes(packed.read(4), "little")
    return not magic.startswith(_GZIP) or abs(stated_size - size % 2**32) > _MOST_GARBLED


def _decompressed(packed: IO[bytes], magic: bytes, warnings: list[str]) -> Iterator[bytes]:
    """If only its end is bad, that is added to `warnings`."""
    limit, size = most_expanded(packed.seek(0, os.SEEK_END)), 0
    packed.seek(0)
    content = compression.decompressing(packed, magic)
    try:
        with compression.codec_errors():
            while size <= limit and (chunk := content.read1(CHUNK_SIZE)):
                size += len(chunk)
                yield chunk
    except FormatError as error:
        if not (size and _is_sound_so_far(error, packed, magic, size)):
            raise
        warnings.append(f"{error}; only what comes before that was read")
    if size > limit:
        raise FormatError(f"expands more than {_MOST_EXPANSION} times; decompress it first")


LONGEST_LINE = 1 << 22


def scan_records(source: Input, scan: Scan, start: int = 0) -> int:
    """Scan from `start` on, and return where the whole lines or records end."""
    left = 0
    with scan.recorder.flushing_behind() as flush:
        # What is left of one chunk is read again with the next, which spares copying both.
        while not scan.has_stopped and len(data := source.read(start, left + CHUNK_SIZE)) > left:
            used = scan.scan(data)
            flush()
            start, left = start + used, len(data) - used
            source.check_expansion(scan.record_count)
            if left > LONGEST_LINE:
                raise FormatError(f"a line is longer than the limit of {LONGEST_LINE >> 20} MiB")
    return start


def scan_text(source: Input, scan: Scan) -> list[str]:
    """Scan all of a text, and return what is wrong with it."""
    end = scan_records(source, scan, len(BOM_UTF8) if source.head.startswith(BOM_UTF8) else 0)
    scan.scan(source.read(end, LONGEST_LINE), is_last_line=True)
    warnings = []
    if scan.is_cut:
        warnings.append("cut short: its last sample is incomplete, and was left out")
    if scan.skipped:
        warnings.append(not_understood(scan.skipped, f"line {scan.first_skipped_line:,}"))
    return warnings


def not_understood(count: int, first: str) -> str:
    if count == 1:
        return f"{first} was not understood, and was left out"
    return f"{count:,} lines were not understood, and were left out; the first is {first}"
