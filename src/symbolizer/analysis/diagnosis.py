"""What is unnamed in a recording, why, and how to mend it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symbolizer.analysis import diagnosis_text
from symbolizer.analysis.advice import Adviser
from symbolizer.analysis.anonymous_code import anonymous_regions
from symbolizer.analysis.findings import Advice, Finding, ModuleDiagnosis
from symbolizer.analysis.stack_findings import findings
from symbolizer.analysis.summary import site_frames, site_samples
from symbolizer.columns.arrays import U64, Indexes
from symbolizer.columns.ids import groups
from symbolizer.model.resolved import ModuleRecord, Resolved
from symbolizer.model.status import STATUSES, Status

_OK = STATUSES.index(Status.OK)


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `Result.diagnose` returns. It prints as `symbolizer doctor` does."""

    recording: str
    samples: int
    modules: Sequence[ModuleDiagnosis]
    """Those with the most unnamed samples first."""
    findings: Sequence[Finding]
    warnings: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        """What `symbolizer doctor --json` prints."""
        return {
            "samples": self.samples,
            "modules": [_module_json(module) for module in self.modules],
            "findings": [
                {"kind": finding.kind, "samples": finding.samples, **_advice_json(finding.advice)}
                for finding in self.findings
            ],
            "warnings": list(self.warnings),
        }

    def text(self, *, width: int = 100, everything: bool = False) -> str:
        """Without `everything`, long lists show only their first entries."""
        return diagnosis_text.as_text(self._blocks(everything), width)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return diagnosis_text.as_html(self._blocks(False))

    def _blocks(self, everything: bool) -> list[diagnosis_text.Block]:
        return diagnosis_text.blocks(
            self.recording, self.samples, self.modules, self.findings, everything=everything
        )


def _advice_json(advice: Advice) -> dict[str, Any]:
    return {"cause": advice.cause, "advice": advice.text, "commands": list(advice.commands)}


def _module_json(module: ModuleDiagnosis) -> dict[str, Any]:
    keys = "path", "build_id", "samples", "unnamed_samples", "frames", "named", "file", "pid"
    return {
        **{key: getattr(module, key) for key in keys},
        "status": module.status.value,
        "unnamed": module.unnamed.value if module.unnamed else None,
        "trust": module.trust.value if module.trust else None,
        "tried": [f"{place}: {outcome}" for place, outcome in module.tried],
        **_advice_json(module.advice),
        "regions": [
            {
                "start": hex(region.start),
                "end": hex(region.end),
                "samples": region.samples,
                "hottest": [{"address": hex(at), "samples": n} for at, n in region.hottest],
            }
            for region in module.regions
        ],
    }


def diagnose(resolved: Resolved) -> Diagnosis:
    own, frames = site_samples(resolved), site_frames(resolved)
    status = resolved.locations.status[resolved.site_location]
    records, site_record = _merged(resolved)
    counted = [
        (_count(records[number], own[sites], frames[sites], status[sites]), records[number], sites)
        for number, sites in groups(site_record)
    ]
    counted.sort(key=lambda entry: _urgency(entry[0]))
    adviser, modules = Adviser(resolved.profile), []
    for module, record, sites in counted:
        if not module.frames:  # as after a filter
            continue
        module = replace(module, advice=adviser.advise(record, module.unnamed))
        if module.unnamed is Status.NO_JIT_MAP:
            hot = sites[(status[sites] != _OK) & (own[sites] > 0)]
            mappings, addresses = adviser.anonymous_mappings(record), resolved.profile.sites.address
            module = replace(module, regions=anonymous_regions(mappings, addresses[hot], own[hot]))
        modules.append(module)
    profile = resolved.profile
    return Diagnosis(
        str(profile.path), len(profile), modules, list(findings(resolved)), list(resolved.warnings)
    )


def _merged(resolved: Resolved) -> tuple[list[ModuleRecord], Indexes]:
    """The records, with those that differ only by inode made one, and each site's."""
    numbers: dict[Hashable, int] = {}
    records: list[ModuleRecord] = []
    renumbered = []
    for record in resolved.modules:
        key = record.recorded._replace(inode=()), record.pid, record.unnamed, record.trust
        renumbered.append(numbers.setdefault((*key, record.file), len(numbers)))
        if renumbered[-1] == len(records):
            records.append(record)
    region_record = np.array([renumbered[region.module] for region in resolved.regions])
    return records, region_record[resolved.site_region]


def _count(record: ModuleRecord, own: U64, frames: U64, status: Indexes) -> ModuleDiagnosis:
    by_status = np.zeros(len(STATUSES), np.uint64)
    np.add.at(by_status, status, frames)
    recorded = record.recorded
    return ModuleDiagnosis(
        path=recorded.path,
        build_id=_recorded_id(recorded.possible_ids),
        samples=int(own.sum()),
        unnamed_samples=int(own[status != _OK].sum()),
        frames=int(by_status.sum()),
        named=int(by_status[_OK]),
        status=STATUSES[by_status.argmax()],
        unnamed=record.unnamed if by_status[_OK] < by_status.sum() else None,
        trust=record.trust,
        file=None if record.file is None else str(record.file),
        tried=tuple(dict.fromkeys(record.tried)),
        advice=Advice(),
        pid=record.pid,
    )


def _recorded_id(possible_ids: Sequence[bytes]) -> str | None:
    """Without the zeros that old perf pads an id of 8 or 16 bytes with."""
    usual = [one for one in possible_ids if len(one) in (8, 16)]
    return (usual[-1] if usual else possible_ids[0]).hex() if possible_ids else None


def _urgency(module: ModuleDiagnosis) -> tuple[int, ...]:
    return -module.unnamed_samples, module.named - module.frames, -module.samples, -module.frames
