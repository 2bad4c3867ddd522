"""Reports: as JSON, in aligned lines for a terminal, and in HTML for a notebook."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from symbolizer.analysis.labels import UNKNOWN, base_name
from symbolizer.analysis.selection import Weight
from symbolizer.analysis.top import By, Ranking, Row
from symbolizer.model.demangle import BETWEEN_NAMES
from symbolizer.model.printable import printable
from symbolizer.model.profile import Profile, Recording

JSON_VERSION = 1
SUMS = ("self", "total", "self_percent", "total_percent")
_PATH_COLUMNS, _FUNCTION_COLUMNS = 40, 60
_TAG = re.compile(r" \[[^][]*\]$")
_NUMBER_TITLES = ("self", "%", "total", "%")
_TITLES = {
    By.FUNCTION: ("module", "function"),
    By.MODULE: ("module",),
    By.FILE: ("module", "file"),
    By.LINE: ("module", "line", "function"),
    By.PROCESS: ("pid", "comm"),
    By.THREAD: ("pid", "tid", "comm"),
}


class Table(NamedTuple):
    caption: str
    rows: Sequence[Sequence[str]]
    """The first has the titles."""
    numeric: int
    """How many of the first columns hold numbers."""
    footnote: str = ""

    def text(self) -> str:
        lines = printable(self.caption), *text_table(self.rows, self.numeric), self.footnote
        return "\n".join(lines).rstrip()

    def html(self) -> str:
        note = f"<p>{_escaped(self.footnote)}</p>" if self.footnote else ""
        return html_table(self.caption, self.rows, self.numeric) + note


def html_table(caption: str, rows: Sequence[Sequence[str]], numeric: int) -> str:
    """The first row has the titles, and the first `numeric` columns hold numbers."""

    def line(cells: Sequence[str], tag: str) -> str:
        return "".join(
            f'<{tag} style="text-align:{"right" if i < numeric else "left;white-space:pre-wrap"}">'
            f"{_escaped(cell)}</{tag}>"
            for i, cell in enumerate(cells)
        )

    body = "".join(f"<tr>{line(row, 'td' if i else 'th')}</tr>" for i, row in enumerate(rows))
    # Jupyter would typeset what lies between two dollar signs, as in Java's inner classes.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{start}<caption>{_escaped(caption)}</caption>{body}</table>"


def html_notes(notes: Iterable[str]) -> str:
    return "".join(f"<p>{_escaped(note)}</p>" for note in notes)


def _escaped(text: str) -> str:
    from html import escape

    return escape(printable(text))


def text_table(rows: Sequence[Sequence[str]], numeric: int) -> Iterator[str]:
    """As `html_table`, in aligned lines."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row[:-1], widths, strict=False)
        padded = [c.rjust(w) if i < numeric else c.ljust(w) for i, (c, w) in enumerate(cells)]
        yield "  ".join([*padded, row[-1]]).rstrip()


def counted(samples: int) -> str:
    return "1 sample" if samples == 1 else f"{samples:,} samples"


def left_out(count: int) -> str:
    return f"... and {count:,} more" if count else ""


def short_module(module: str | None) -> str:
    module = module or UNKNOWN
    return module if module.startswith("//") else base_name(module)


def short_modules(modules: Iterable[str | None]) -> dict[str | None, str]:
    """As `short_module`, but with the folders that tell namesakes apart."""
    short = {module: short_module(module) for module in modules}
    counts = Counter(short.values())
    longer = short_paths(module for module, name in short.items() if counts[name] > 1)
    return short | {module: path for module, path in longer.items() if module}


def short_function(label: str) -> str:
    """A long one without its templates and parameters. A namesake keeps its tag."""
    if len(label) <= _FUNCTION_COLUMNS:
        return label
    from symbolizer.analysis.labels import short_name

    name, tag = _TAG.sub("", label), "".join(_TAG.findall(label))
    return BETWEEN_NAMES.join(map(short_name, name.split(BETWEEN_NAMES))) + tag


def amount(weight: float, unit: str, sign: str = "") -> str:
    """Time in milliseconds, and anything else as a number. `sign` is as in `format`."""
    if unit == "nanoseconds":
        digits = 3 if 0 < abs(weight) < 1e5 else 1
        return f"{weight / 1e6:{sign},.{digits}f} ms"
    return f"{weight:{sign},.0f}"


def short_paths(paths: Iterable[str | None]) -> dict[str | None, str]:
    """Each long path without its first folders, unless those tell it from another of these."""
    plain = {path: posixpath.normpath(path) if path else "??" for path in paths}
    endings = Counter(ending for path in {*plain.values()} for ending in _endings(path))

    def shortened(path: str) -> str:
        own = [f".../{ending}" for ending in _endings(path)[1:] if endings[ending] == 1]
        fitting = (text for text in (path, *own) if len(text) <= _PATH_COLUMNS)
        return next(fitting, min([path, *own], key=len))

    return {path: shortened(normal) for path, normal in plain.items()}


def _endings(path: str) -> list[str]:
    """The longest first. Only the last folders count, as a path may have thousands."""
    parts = path.rsplit("/", _PATH_COLUMNS)
    return ["/".join(parts[start:]) for start in range(len(parts))]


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
