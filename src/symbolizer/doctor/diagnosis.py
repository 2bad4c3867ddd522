"""What is unnamed in a recording, why, and how to fix it."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from symbolizer.analysis.summary import site_samples
from symbolizer.columns.arrays import LAST, U64, Indexes, Mask
from symbolizer.columns.ids import add_up, groups
from symbolizer.doctor.advice import Adviser, first_attempt
from symbolizer.doctor.findings import Advice, AnonymousRegion, ModuleDiagnosis
from symbolizer.doctor.findings import Diagnosis as Diagnosis
from symbolizer.doctor.recording_findings import RecordingFindings
from symbolizer.model.changes import Mapping
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.resolved import ModuleRecord, Resolved
from symbolizer.model.status import STATUSES, Status
from symbolizer.modules.call_sites import FEWEST_HITS
from symbolizer.modules.instructions import FEWEST_STARTS
from symbolizer.native.jit_scan import guest_addresses
from symbolizer.settings import Settings

_OK = STATUSES.index(Status.OK)
_HOTTEST = 5
_GUEST_NAMES = Advice(
    "The recording has only QEMU's guest addresses for names here.",
    "Name the perf.data that it was made from, and pass the guest program:",
    ["symbolizer report PERF_DATA --origin FILE"],
)


def diagnose(resolved: Resolved, settings: Settings | None = None) -> Diagnosis:
    """With the `settings` that it was named with, each command repeats those."""
    profile, adviser = resolved.profile, Adviser(resolved, settings or Settings())
    findings = RecordingFindings(resolved, adviser).all()
    modules = list(_modules(resolved, adviser))
    return Diagnosis(str(profile.path), len(profile), modules, findings, list(resolved.warnings))


def _modules(resolved: Resolved, adviser: Adviser) -> Iterator[ModuleDiagnosis]:
    own, frames, records = site_samples(resolved), resolved.profile.site_frames, resolved.modules
    addresses, is_return = resolved.profile.sites.address, resolved.profile.sites.is_return
    status, is_guest = resolved.locations.status[resolved.site_location], _guest_names(resolved)
    status[is_guest] = STATUSES.index(Status.NO_JIT_MAP)
    counted = [
        (_count(records[number], own[sites], frames[sites], status[sites]), records[number], sites)
        for number, sites in groups(_site_records(resolved))
    ]
    for module, record, sites in sorted(counted, key=lambda entry: _urgency(entry[0])):
        if not module.frames:  # as after a filter
            continue
        if is_guest[sites].any():
            yield replace(module, unnamed=Status.NO_JIT_MAP, advice=_GUEST_NAMES)
            continue
        callers = int(is_return[sites].sum())
        may_prove = callers >= FEWEST_HITS or len(sites) - callers >= FEWEST_STARTS
        module = replace(module, advice=adviser.advise(record, module, may_prove=may_prove))
        if module.unnamed is Status.NO_JIT_MAP:
            hot = sites[(status[sites] != _OK) & (own[sites] > 0)]
            mappings = adviser.processes.mappings(record.pid)
            mappings = [mapping for mapping in mappings if mapping.file == record.recorded]
            module = replace(module, regions=_anonymous_regions(mappings, addresses[hot], own[hot]))
        yield module


def _guest_names(resolved: Resolved) -> Mask:
    """The sites called `guest-0x...`, as in text that perf printed or a recording it injected."""
    names = resolved.locations.names
    is_guest: Mask = np.append(guest_addresses(names.raw_names) != LAST, False)[names.holders()]
    return is_guest[resolved.site_location]


def _site_records(resolved: Resolved) -> Indexes:
    """Each site's place in `modules`. Of records that differ only by inode, the first serves."""
    firsts: dict[Hashable, int] = {}
    first_of = []
    for number, record in enumerate(resolved.modules):
        recorded = record.recorded._replace(inode=())
        key = recorded, record.pid, record.unnamed, record.trust, record.file
        first_of.append(firsts.setdefault(key, number))
    return np.array([first_of[region.module] for region in resolved.regions])[resolved.site_region]


def _count(record: ModuleRecord, own: U64, frames: U64, status: Indexes) -> ModuleDiagnosis:
    recorded, by_status = record.recorded, add_up(status, frames, len(STATUSES))
    return ModuleDiagnosis(
        path=recorded.path,
        build_id=recorded.likely_id.hex() if recorded.likely_id else None,
        samples=int(own.sum()),
        unnamed_samples=int(own[status != _OK].sum()),
        frames=int(by_status.sum()),
        named=int(by_status[_OK]),
        status=STATUSES[by_status.argmax()],
        unnamed=record.unnamed if by_status[_OK] < by_status.sum() else None,
        trust=record.trust,
        file=None if record.file is None else str(record.file),
        tried=_tried(record),
        advice=Advice(),
        pid=record.pid,
    )


def _tried(record: ModuleRecord) -> list[Attempt]:
    """A search ends at the first file with the recorded id, even if that is then refused.

    The places after it were not asked, so they are not said to lack the id.
    """
    tried = list(dict.fromkeys(record.tried))
    if record.recorded.build_id and first_attempt(record, Reason.CONTRADICTED, Reason.UNPROVEN):
        return [attempt for attempt in tried if attempt.reason != Reason.LACKS_BUILD_ID]
    return tried


def _anonymous_regions(
    mappings: Iterable[Mapping], addresses: U64, samples: U64
) -> list[AnonymousRegion]:
    """Those that hold any of these run-time addresses, the busiest first."""
    spans: list[list[int]] = []
    # A region is announced again each time that it grows, or its rights change.
    for start, end in sorted({(m.start, m.end) for m in mappings if m.start < m.end}):
        if spans and start < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    addresses, ids = np.unique_inverse(addresses)
    counts = add_up(ids, samples, len(addresses)).astype(np.int64)
    starts = np.array([start for start, _ in spans], np.uint64)
    regions = []
    for number, rows in groups(np.searchsorted(starts, addresses, side="right") - 1):
        if number >= 0:
            top = rows[np.argsort(-counts[rows], kind="stable")[:_HOTTEST]]
            hottest = list(zip(addresses[top].tolist(), counts[top].tolist(), strict=True))
            start, end = spans[number]
            regions.append(AnonymousRegion(start, end, int(counts[rows].sum()), hottest))
    return sorted(regions, key=lambda region: -region.samples)


def _urgency(module: ModuleDiagnosis) -> tuple[int, ...]:
    return -module.unnamed_samples, module.named - module.frames, -module.samples, -module.frames
