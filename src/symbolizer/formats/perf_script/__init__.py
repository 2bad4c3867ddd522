"""The text that `perf script` prints, with any choice of fields."""

from dataclasses import replace

from symbolizer.columns.ids import present, renumber
from symbolizer.errors import FormatError
from symbolizer.formats import UnknownFormat, signatures
from symbolizer.formats.input import Input
from symbolizer.formats.perf_script.placing import PrintedFiles
from symbolizer.formats.perf_script.side_lines import SideLines
from symbolizer.formats.perf_script.sites import PrintedSites
from symbolizer.formats.text_input import scan_text
from symbolizer.formats.waits import WAITS, add_waits
from symbolizer.model.profile import Event, Profile, Samples
from symbolizer.native.scan import ScriptScan

_CLOCKS = ("cpu-clock", "task-clock")


def read(source: Input) -> Profile:
    scan = ScriptScan()
    warnings = scan_text(source, scan)
    records = SideLines()
    records.replay(scan.side_records(), timed=scan.has_times)
    scanned, tables = scan.recorder.finish(), scan.tables()
    if not len(scanned.samples) and (scan.is_cut or scan.skipped):
        if not signatures.has_script_lines(source.head):
            raise UnknownFormat("it has perf's messages, but no sample")
        raise FormatError("cut short or damaged before its first sample")
    event_names = tables.events.decoded()
    waits = add_waits(scanned, event_names)
    scanned = waits.scanned
    event_names.append(WAITS.name)
    samples = Samples.of_scan(scanned, timed=scan.has_times)
    samples = replace(samples, pid=records.processes_of(samples.pid))
    if tables.comms.sizes.any():
        used, comm = renumber(scanned.samples["tag"].copy(), len(tables.comms))
        samples, comms = replace(samples, comm=comm), tables.comms.take(used).decoded()
    else:
        samples, comms = records.threads.apply(samples)
    frames = PrintedSites(scanned, tables, records)
    used, event = renumber(samples.event, len(event_names))
    chained = present(event[scanned.stacks.lengths[samples.stack] > 1], len(used))
    events = [
        _event(event_names[old], has_periods=scan.has_periods, has_chains=new in chained)
        for new, old in enumerate(used.tolist())
    ]
    if records.lost:
        warnings.append(f"perf lost {records.lost:,} samples")
    profile = Profile(
        path=source.path,
        format="perf-script",
        events=events or [_event("", has_periods=False, has_chains=False)],
        samples=replace(samples, event=event),
        stacks=scanned.stacks,
        sites=frames.sites,
        comms=comms,
        changes=records.changes,
        hooks=PrintedFiles(frames.loads),
        system=records.system,
        pinned=frames.pinned,
        recorded_names=frames.names,
        lost=records.lost,
        warnings=[*warnings, *waits.warnings],
    )
    return waits.with_recorded_fingerprint(profile)


def _event(name: str, *, has_periods: bool, has_chains: bool) -> Event:
    if name == WAITS.name:
        return WAITS
    _, _, modifiers = name.replace("/", ":").rpartition(":")
    only_user = "u" in modifiers and not modifiers.strip("upPHG")
    unit = "nanoseconds" if has_periods and name.startswith(_CLOCKS) else "count"
    return Event(name or "samples", unit, has_chains, only_user, weighs_by_count=not has_periods)
