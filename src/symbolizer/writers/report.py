"""Rankings as JSON, and as tables."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from symbolizer.analysis.labels import UNKNOWN
from symbolizer.analysis.selection import Weight
from symbolizer.analysis.top import By, Ranking, Row
from symbolizer.model.profile import Profile, Recording
from symbolizer.writers.layout import (
    Table,
    counted,
    left_out,
    short_function,
    short_modules,
    short_paths,
)
from symbolizer.writers.layout import html_table as html_table

JSON_VERSION = 1
SUMS = ("self", "total", "self_percent", "total_percent")
_NUMBER_TITLES = ("self", "%", "total", "%")
_TITLES = {
    By.FUNCTION: ("module", "function"),
    By.MODULE: ("module",),
    By.FILE: ("module", "file"),
    By.LINE: ("module", "line", "function"),
    By.PROCESS: ("pid", "comm"),
    By.THREAD: ("pid", "tid", "comm"),
}


def as_json(profile: Profile, rankings: Sequence[Ranking], by: By, weight: Weight) -> Any:
    """What `json.dumps` takes."""
    keys = (*by.fields, *SUMS)
    events = [
        {
            "event": ranking.event,
            "samples": ranking.samples,
            "total": ranking.total,
            "unit": ranking.unit,
            "rows": [{key: getattr(row, key) for key in keys} for row in ranking.rows],
        }
        for ranking in rankings
    ]
    return {"version": JSON_VERSION, **about(profile), "by": by, "weight": weight, "events": events}


def about(profile: Profile) -> dict[str, Any]:
    """The keys that say which recording some JSON is of."""
    parts = {"profiles": list(map(_about, profile.recordings))} if profile.recordings else {}
    return {**_about(Recording.of(profile)), **parts, "samples": len(profile)}


def _about(recording: Recording) -> dict[str, Any]:
    return {"profile": recording.path, "host": recording.host, "recorded_at": iso_time(recording)}


def end_of(recording: Recording) -> datetime | None:
    microseconds = recording.microseconds
    return None if microseconds is None else datetime.fromtimestamp(microseconds / 1e6, UTC)


def iso_time(recording: Recording) -> str | None:
    end = end_of(recording)
    return end.isoformat(timespec="microseconds") if end else None


def as_text(rankings: Sequence[Ranking], by: By) -> str:
    return "\n\n".join(_table(ranking, by).text() for ranking in rankings) or "no samples"


def as_html(rankings: Sequence[Ranking], by: By) -> str:
    return "".join(_table(ranking, by).html() for ranking in rankings) or "<p>no samples</p>"


def heading(event: str, samples: int, total: int, unit: str) -> str:
    weighed = "" if unit == "samples" else f", weighed by period: {total:,} {unit}"
    return f"{event}: {counted(samples)}{weighed}"


def _table(ranking: Ranking, by: By) -> Table:
    paths = short_paths(row.file for row in ranking.rows)
    modules = short_modules(row.module for row in ranking.rows)

    def cell(row: Row, title: str) -> str:
        if title in ("file", "line"):
            return paths[row.file] + (f":{row.line or 0}" if title == "line" else "")
        if title == "module":
            return (row.module or UNKNOWN) if by is By.MODULE else modules[row.module]
        if (value := getattr(row, title)) is None:
            return "-"
        return short_function(value) if title == "function" else str(value)

    rows = [_sums(row) + [cell(row, title) for title in _TITLES[by]] for row in ranking.rows]
    caption = heading(ranking.event, ranking.samples, ranking.total, ranking.unit)
    return Table(
        f"{caption}; {ranking.subject}" if ranking.subject else caption,
        [(*_NUMBER_TITLES, *_TITLES[by]), *rows],
        len(_NUMBER_TITLES),
        left_out(ranking.groups - len(ranking.rows)),
    )


def _sums(row: Row) -> list[str]:
    own_share, total_share = f"{row.self_percent:.2f}%", f"{row.total_percent:.2f}%"
    return [f"{row.self:,}", own_share, f"{row.total:,}", total_share]
