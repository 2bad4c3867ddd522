"""`perf_event_attr`: what an event is, and which fields its samples have."""

import struct
from dataclasses import dataclass
from typing import Self

from symbolizer.model.profile import Event
from symbolizer.native.perf_scan import SampleLayout

SAMPLE_TIME, SAMPLE_CALLCHAIN = 1 << 2, 1 << 5
_INHERIT, _EXCLUDE_USER, _EXCLUDE_KERNEL, _FREQ, _SAMPLE_ID_ALL, _USE_CLOCKID = 1, 4, 5, 10, 18, 25
_SOFTWARE, _TRACEPOINT = 1, 2
_BPF_OUTPUT, _OFF_CPU_NAME = 10, "offcpu-time"
_GENERIC_NAMES = {
    0: "cycles instructions cache-references cache-misses branches branch-misses bus-cycles "
    "stalled-cycles-frontend stalled-cycles-backend ref-cycles",
    _SOFTWARE: "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults "
    "major-faults alignment-faults emulation-faults dummy bpf-output",
}


@dataclass
class Attr:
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

        period = 1 if flag(_FREQ) else period
        layout = SampleLayout(
            sample_type,
            read_format,
            branches,
            registers,
            period,
            flag(_SAMPLE_ID_ALL),
            flag(_INHERIT),
            may_be_off_cpu=(kind, config) == (_SOFTWARE, _BPF_OUTPUT),
        )
        return cls(
            kind,
            config,
            layout,
            flag(_EXCLUDE_USER),
            flag(_EXCLUDE_KERNEL),
            clock if flag(_USE_CLOCKID) else None,
        )

    def event(self, tracepoints: dict[int, str]) -> Event:
        if self.layout.may_be_off_cpu and self.name == _OFF_CPU_NAME:
            return Event(self.name, "nanoseconds", has_chains=True, weighs_by_period=True)
        known = dict(enumerate(_GENERIC_NAMES.get(self.type, "").split()))
        name = self.name or (tracepoints if self.type == _TRACEPOINT else known).get(self.config)
        return Event(
            name or f"type{self.type}/{self.config:#x}",
            "nanoseconds" if self.type == _SOFTWARE and self.config < 2 else "count",
            bool(self.layout.sample_type & SAMPLE_CALLCHAIN),
            self.excludes_kernel,
        )
