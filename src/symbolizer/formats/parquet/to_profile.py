"""From an export's tables back to a profile."""

import io
import json
from collections.abc import Sequence

import numpy as np

from symbolizer.columns.arrays import U32
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.formats.parquet.export import opened_export
from symbolizer.formats.parquet.fields import CUT_NAMES, EVENTS_KEY
from symbolizer.model.profile import Event, Profile, Recording, Samples, System

# isort: split
# Only now, since `export` explains what to install if pyarrow is missing.
from symbolizer.formats.parquet import frames
from symbolizer.formats.parquet.columns import Columns

_REQUIRED = "event", "count", "period", "stack"
_NEVER = -1


def read_export(source: Input) -> Profile:
    with opened_export(io.BytesIO(b"".join(source.chunks())), source.stored_size) as export:
        table = Columns(export.samples(), _REQUIRED)
        stored = frames.StoredFrames(Columns(export.frames(), frames.REQUIRED))
        stack_ids, frame_stacks = export.stacks()
        stacks, nodes = StackTree.of_rows(stored.site_stacks(frame_stacks))
        events, event = _events(table, export.metadata.get(EVENTS_KEY, b"[]"))
        (comms, comm), (recordings, recording) = table.texts("comm"), _recordings(table)
        time, cut = table.numbers("time", np.int64).view(np.uint64), table.choices("cut", CUT_NAMES)
        samples = Samples(
            time=time,
            clock=time,
            pid=table.numbers("pid", np.int32, -1),
            tid=table.numbers("tid", np.int32, -1),
            cpu=table.numbers("cpu", np.int32, -1),
            event=event,
            period=table.numbers("period", np.uint64),
            stack=nodes[np.searchsorted(stack_ids, table.numbers("stack", np.uint32))],
            comm=comm,
            count=table.numbers("count", np.uint64),
            cut=cut if cut.any() else None,
            recording=recording if recordings else None,
        )
        if samples.counts.sum(dtype=float) >= 2.0**63:
            raise FormatError("damaged: its counts add up to more than 63 bits hold")
        return Profile(
            path=source.path,
            format="parquet",
            events=events,
            samples=samples,
            stacks=stacks,
            sites=stored.sites(),
            comms=comms,
            system=_system(recordings),
            recordings=recordings,
            hooks=stored,
        )


def _events(table: Columns, described: bytes) -> tuple[list[Event], U32]:
    try:
        events = {
            str(name := fields["name"]): Event(
                *(str(name), str(fields["unit"]), bool(fields["has_chains"])),
                *(bool(fields["excludes_kernel"]), bool(fields["weighs_by_period"])),
            )
            for fields in json.loads(described)
        }
    except (ValueError, TypeError, RecursionError) as error:
        raise FormatError("damaged: its list of events cannot be read") from error
    names, ids = table.texts("event")
    for name in names:
        events.setdefault(name, _usual_event(name))
    places = {name: place for place, name in enumerate(events)}
    numbers = np.array([places[name] for name in names], np.uint32)
    return list(events.values()) or [Event("samples")], numbers[ids]


def _usual_event(name: str) -> Event:
    """The first files have only an event's name."""
    if name.endswith("_space"):
        return Event(name, "bytes", weighs_by_period=True)
    is_time = name.startswith(("cpu-clock", "task-clock")) or name in ("cpu", "delay")
    return Event(name, "nanoseconds" if is_time else "count")


def _recordings(table: Columns) -> tuple[list[Recording], U32]:
    paths, hosts = table.texts("profile"), table.texts("host")
    when = table.numbers("recorded_at", np.int64, _NEVER)
    firsts, ids = distinct_rows(paths.ids, hosts.ids, when)
    recordings = [
        Recording(paths.at(row), hosts.at(row) or None, None if at == _NEVER else at / 1e6)
        for row, at in zip(firsts.tolist(), when[firsts].tolist(), strict=True)
    ]
    return (recordings if any(paths.values) else []), ids


def _system(recordings: Sequence[Recording]) -> System:
    hosts = {recording.host for recording in recordings}
    ends = (one.recorded_at for one in recordings if one.recorded_at is not None)
    return System(
        hostname=hosts.pop() if len(hosts) == 1 else None, recorded_at=max(ends, default=None)
    )
