"""What a perf.data says of itself: in a file's header and features, or in a pipe's records."""

import struct
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from symbolizer.columns.strings import decode
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.formats.processes import WAITS
from symbolizer.model.changes import KERNEL_PATH
from symbolizer.model.profile import Event, System, TscClock
from symbolizer.native.captures import Machine
from symbolizer.native.scan import SampleLayout, perf_build_ids

MOST_EVENTS, MOST_IDS = 1 << 14, 1 << 22
LARGEST_FEATURE = 1 << 28
ATTR_RECORD = 64
"""The first type of record that perf itself writes."""
_PIPE_HEADER_SIZE, _OLD_HEADER_SIZE = 16, 72
_BUILD_ID, _HOSTNAME, _RELEASE, _ARCH, _EVENT_DESC, _DIRECTORY = 2, 3, 4, 6, 12, 24
_SYSTEM_TEXTS = {_HOSTNAME: "hostname", _RELEASE: "release", _ARCH: "machine"}
_EVENT_TYPE_RECORD, _BUILD_ID_RECORD, _UPDATE_RECORD, _TIME_CONV_RECORD = 65, 67, 78, 79
_FEATURE_RECORD, _UPDATE_NAME, _FIRST_SIMPLEPERF_RECORD = 80, 2, 32768
_AARCH64_LR, _AARCH64_VG = 1 << 30, 1 << 46
_MACHINE_BY_REGISTERS = {
    0xFF0FFF: Machine.X86_64,
    0x1_FFFF_FFFF: Machine.AARCH64,
    _AARCH64_LR: Machine.AARCH64,
}
_SAMPLE_TIME, _SAMPLE_CALLCHAIN = 1 << 2, 1 << 5
_INHERIT, _EXCLUDE_USER, _EXCLUDE_KERNEL, _FREQ, _SAMPLE_ID_ALL, _USE_CLOCKID = 1, 4, 5, 10, 18, 25
_SOFTWARE, _TRACEPOINT = 1, 2
_BPF_OUTPUT = 10
_GENERIC_NAMES = {
    0: "cycles instructions cache-references cache-misses branches branch-misses bus-cycles "
    "stalled-cycles-frontend stalled-cycles-backend ref-cycles",
    _SOFTWARE: "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults "
    "major-faults alignment-faults emulation-faults dummy bpf-output",
}


@dataclass
class Attr:
    """`perf_event_attr`: what an event is, and which fields its samples have."""

    type: int
    config: int
    layout: SampleLayout
    excludes_user: bool
    excludes_kernel: bool
    clock_id: int | None
    name: str | None = None

    @classmethod
    def parse(cls, data: bytes, order: str) -> Self:
        """From an attr of any size: fields that an old one lacks are zero."""
        fields = struct.unpack_from(f"{order}I4xQQQQ8s24xQQ4xi", data.ljust(96, b"\0"))
        kind, config, period, sample_type, read_format, bits, branches, registers, clock = fields

        def flag(bit: int) -> bool:
            # Big-endian compilers fill each byte of a bit field from its top.
            return bool(bits[bit // 8] >> (bit % 8 if order == "<" else 7 - bit % 8) & 1)

        layout = SampleLayout(
            sample_type=sample_type,
            read_format=read_format,
            branch_sample_type=branches,
            user_registers=registers,
            period=1 if flag(_FREQ) else period,
            sample_id_all=flag(_SAMPLE_ID_ALL),
            inherit=flag(_INHERIT),
            may_be_off_cpu=(kind, config) == (_SOFTWARE, _BPF_OUTPUT),
        )
        clock_id = clock if flag(_USE_CLOCKID) else None
        return cls(kind, config, layout, flag(_EXCLUDE_USER), flag(_EXCLUDE_KERNEL), clock_id)

    def event(self, tracepoints: dict[int, str]) -> Event:
        if self.layout.may_be_off_cpu and self.name == WAITS.name:
            return WAITS
        known = dict(enumerate(_GENERIC_NAMES.get(self.type, "").split()))
        name = self.name or (tracepoints if self.type == _TRACEPOINT else known).get(self.config)
        return Event(
            name or f"type{self.type}/{self.config:#x}",
            "nanoseconds" if self.type == _SOFTWARE and self.config < 2 else "count",
            bool(self.layout.sample_type & _SAMPLE_CALLCHAIN),
            self.excludes_kernel,
        )


class SimpleperfFeature(IntEnum):
    FILE = 128
    META_INFO = 129
    FILE2 = 132
    INIT_MAP = 134


_USED_FEATURES = {_BUILD_ID, _EVENT_DESC, _DIRECTORY, *_SYSTEM_TEXTS, *SimpleperfFeature}


def text_at(data: bytes, offset: int) -> bytes:
    return data[offset:].partition(b"\0")[0]


class Header:
    def __init__(self, source: Input) -> None:
        # The old magic is the same in both byte orders, so there the header's size tells.
        is_old_big_endian = source.head.startswith(b"PERFFILE\0")
        self.order = "<" if source.head.startswith(b"PERF") and not is_old_big_endian else ">"
        self.attrs: list[Attr] = []
        self.ids: dict[int, int] = {}
        self.system = System()
        self.is_directory = False
        self.early_end: str | None = None
        """`cut short` or `damaged`, if that is why some records were not read."""
        self.simpleperf_features: dict[int, tuple[int, int]] = {}
        """The offset and size of each."""
        self.simpleperf_records: list[bytes] = []
        self.warnings: list[str] = []
        self.data_start = _PIPE_HEADER_SIZE
        self.data_end: int | None = None
        self.build_ids: dict[str, tuple[bytes | None, bool]] = {}
        """The id that the table gives each path, and whether that id may be padded."""
        self._tracepoints: dict[int, str] = {}
        try:
            (size,) = self.unpack("Q", source.head, 8)
            if size != _PIPE_HEADER_SIZE:
                self._read_file_header(source, size)
        except struct.error as error:
            raise FormatError("cut short within its header") from error

    def unpack(self, layout: str, data: bytes, offset: int = 0) -> tuple[Any, ...]:
        return struct.unpack_from(self.order + layout, data, offset)

    @property
    def is_timed(self) -> bool:
        """Whether samples and mapping changes all carry times, or only file order relates them."""
        return all(
            a.layout.sample_id_all and a.layout.sample_type & _SAMPLE_TIME for a in self.attrs
        )

    @property
    def machine(self) -> Machine:
        """A killed recording does not name it, but perf asks each machine for other registers."""
        if self.system.machine:
            return Machine.named(self.system.machine)
        masks = (attr.layout.user_registers & ~_AARCH64_VG for attr in self.attrs)
        return next(filter(None, map(_MACHINE_BY_REGISTERS.get, masks)), Machine.OTHER)

    def events(self) -> list[Event]:
        return [attr.event(self._tracepoints) for attr in self.attrs]

    def add_attr(self, attr: bytes, ids: bytes) -> None:
        self._check_room(1, len(ids) // 8)
        self.ids.update(dict.fromkeys(self.unpack(f"{len(ids) // 8}Q", ids), len(self.attrs)))
        self.attrs.append(Attr.parse(attr, self.order))
        self.system = self.system._replace(clock_id=self.attrs[0].clock_id)

    def add_event_ids(self, record: bytes) -> None:
        """simpleperf announces the counters that it opens when a processor comes online."""
        numbers = self.unpack(f"{len(record) // 8 - 2}Q", record, 16)
        self._check_room(0, len(numbers) // 2)
        pairs = zip(numbers[1::2], numbers[::2], strict=False)
        self.ids.update((event_id, attr) for event_id, attr in pairs if attr < len(self.attrs))

    def _check_room(self, events: int, ids: int) -> None:
        if len(self.attrs) + events > MOST_EVENTS or len(self.ids) + ids > MOST_IDS:
            raise FormatError(f"has more than {MOST_EVENTS:,} events or {MOST_IDS:,} counters")

    def _read_file_header(self, source: Input, size: int) -> None:
        step, attrs_at, attrs_size, self.data_start, data_size = self.unpack("5Q", source.head, 16)
        if size < _OLD_HEADER_SIZE or not 80 <= step <= 4096 or attrs_size > step * MOST_EVENTS:
            raise FormatError("its header is damaged")
        id_bytes = 0
        for at in range(attrs_at, attrs_at + attrs_size - step + 1, step):
            entry = source.read(at, step)
            ids_at, ids_size = self.unpack("QQ", entry, step - 16)
            if (id_bytes := id_bytes + ids_size) > 8 * MOST_IDS:
                raise FormatError("its header is damaged")
            self.add_attr(entry[:-16], source.read(ids_at, ids_size))
        if self.data_start + data_size > source.size:
            self.early_end = "cut short"
            self.warnings.append("cut short: later samples, and the table of build-ids, are gone")
        elif data_size == 0 and source.size > self.data_start:
            self.warnings.append("perf record did not finish, so there is no table of build-ids")
        else:
            self.data_end = self.data_start + data_size
            if size > _OLD_HEADER_SIZE:
                self._read_features(source, self.data_end)

    def _read_features(self, source: Input, table_at: int) -> None:
        present = sum(word << 64 * i for i, word in enumerate(self.unpack("4Q", source.head, 72)))
        if self.order == ">" and not present >> _HOSTNAME & 1:
            # The bitmap is an array of longs, and nothing says how wide those were.
            present = sum(w << 32 * i for i, w in enumerate(self.unpack("8I", source.head, 72)))
        is_past_end = is_damaged = False
        for slot, feature in enumerate(bit for bit in range(256) if present >> bit & 1):
            if feature not in _USED_FEATURES:
                continue
            entry = source.read(table_at + 16 * slot, 16)
            offset, size = self.unpack("QQ", entry) if len(entry) == 16 else (source.size, 1)
            is_past_end |= offset + size > source.size
            if feature >= min(SimpleperfFeature):
                self.simpleperf_features[feature] = offset, size
                continue
            try:
                self._add_feature(feature, source.read(offset, min(size, LARGEST_FEATURE)))
            except struct.error:
                is_damaged = True
        if is_past_end or is_damaged:
            cause = "cut short or damaged" if is_past_end else "damaged"
            lost = "build-ids and symbols" if self.simpleperf_features else "build-ids"
            self.warnings.append(f"its end is {cause}, so {lost} may be missing")

    def add_record(self, record: bytes) -> None:
        """Take in one that perf itself wrote. A damaged one loses only what it holds."""
        (kind,) = self.unpack("I", record)
        with suppress(struct.error):
            if kind == _BUILD_ID_RECORD:
                self._add_build_ids(record)
            elif kind == _FEATURE_RECORD:
                self._add_feature(self.unpack("Q", record, 8)[0], record[16:])
            elif kind == _EVENT_TYPE_RECORD:
                self._tracepoints[self.unpack("Q", record, 8)[0]] = decode(text_at(record, 16))
            elif kind == _TIME_CONV_RECORD:
                self.system = self.system._replace(tsc=TscClock(*self.unpack("3Q", record, 8)))
            elif kind >= _FIRST_SIMPLEPERF_RECORD:
                self.simpleperf_records.append(record)
            elif kind == _UPDATE_RECORD:
                what, event_id = self.unpack("QQ", record, 8)
                if what == _UPDATE_NAME and event_id in self.ids:
                    self.attrs[self.ids[event_id]].name = decode(text_at(record, 24))

    def _add_feature(self, feature: int, data: bytes) -> None:
        if feature == _BUILD_ID:
            self._add_build_ids(data)
        elif feature == _EVENT_DESC and data:
            self._add_event_names(data)
        elif feature == _DIRECTORY:
            self.is_directory = True
        elif feature in _SYSTEM_TEXTS:
            text: Any = decode(text_at(data, 4)) or None
            self.system = self.system._replace(**{_SYSTEM_TEXTS[feature]: text})

    def _add_build_ids(self, data: bytes) -> None:
        """After `perf inject --jit` there are tens of thousands."""
        table = perf_build_ids(data, big_endian=self.order == ">")
        ids = zip(table.build_ids, table.is_padded, strict=True)
        for path, found, in_kernel in zip(table.paths, ids, table.in_kernel, strict=True):
            if in_kernel and ".ko" not in path and "vmlinu" in path:
                path = KERNEL_PATH  # perf names the kernel by its vmlinux if it found one
            # perf fills its table by path, at the end. With two ids, either may be a mapping's.
            if self.build_ids.setdefault(path, found) != found:
                self.build_ids[path] = None, False
        if table.is_damaged:
            raise struct.error("a build-id record is too short")

    def _add_event_names(self, data: bytes) -> None:
        (count, attr_size), at = self.unpack("II", data), 8
        for index in range(min(count, len(self.attrs))):
            id_count, name_size = self.unpack("II", data, at + attr_size)
            name_at = at + attr_size + 8
            at = name_at + name_size + 8 * id_count
            first_id = self.unpack("Q", data, name_at + name_size)[0] if id_count else 0
            name = decode(text_at(data[name_at : name_at + name_size], 0))
            self.attrs[self.ids.get(first_id, index)].name = name
