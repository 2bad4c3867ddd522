"""Rankings as text, as JSON and as HTML."""

from collections.abc import Iterator, Sequence
from typing import Any

from symbolizer.analysis.labels import UNKNOWN, base_name
from symbolizer.analysis.selection import Weight
from symbolizer.analysis.top import By, Ranking, Row
from symbolizer.model.printable import printable
from symbolizer.model.profile import Profile

JSON_VERSION = 1
_SUMS = ("self", "total", "self_percent", "total_percent")
_NUMBER_TITLES = ("self", "%", "total", "%")
_TITLES = {
    By.FUNCTION: ("module", "function"),
    By.MODULE: ("module",),
    By.LINE: ("module", "line", "function"),
    By.PROCESS: ("pid", "comm"),
    By.THREAD: ("pid", "tid", "comm"),
}


def as_json(profile: Profile, rankings: Sequence[Ranking], by: By, weight: Weight) -> Any:
    """What `json.dumps` takes."""
    keys = (*by.fields, *_SUMS)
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
    return {
        "version": JSON_VERSION,
        "profile": str(profile.path),
        "samples": len(profile),
        "by": by,
        "weight": weight,
        "events": events,
    }


def as_text(rankings: Sequence[Ranking], by: By) -> str:
    return "\n\n".join("\n".join(_lines(ranking, by)) for ranking in rankings) or "no samples"


def as_html(rankings: Sequence[Ranking], by: By) -> str:
    tables = [html_table(_heading(r), _cells(r, by), len(_NUMBER_TITLES)) for r in rankings]
    return "".join(tables) or "<p>no samples</p>"


def html_table(caption: str, rows: Sequence[Sequence[str]], numeric: int) -> str:
    """The first row has the titles, and the first `numeric` columns hold numbers."""
    from html import escape

    def line(cells: Sequence[str], tag: str) -> str:
        return "".join(
            f'<{tag} style="text-align:{"right" if i < numeric else "left"}">'
            f"{escape(printable(cell))}</{tag}>"
            for i, cell in enumerate(cells)
        )

    body = "".join(f"<tr>{line(row, 'td' if i else 'th')}</tr>" for i, row in enumerate(rows))
    # Jupyter would typeset what lies between two dollar signs, as in Java's inner classes.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{start}<caption>{escape(printable(caption))}</caption>{body}</table>"


def text_table(rows: Sequence[Sequence[str]], numeric: int) -> Iterator[str]:
    """As `html_table`, in aligned lines."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row[:-1], widths, strict=False)
        padded = [c.rjust(w) if i < numeric else c.ljust(w) for i, (c, w) in enumerate(cells)]
        yield "  ".join([*padded, row[-1]]).rstrip()


def _lines(ranking: Ranking, by: By) -> Iterator[str]:
    yield printable(_heading(ranking))
    yield from text_table(_cells(ranking, by), len(_NUMBER_TITLES))
    if more := ranking.groups - len(ranking.rows):
        yield f"... and {more:,} more"


def _heading(ranking: Ranking) -> str:
    heading = f"{ranking.event}: {ranking.samples:,} sample{'s' * (ranking.samples != 1)}"
    if ranking.unit == "samples":
        return heading
    return f"{heading}, weighed by period: {ranking.total:,} {ranking.unit}"


def _cells(ranking: Ranking, by: By) -> list[Sequence[str]]:
    rows = [
        (
            *(f"{row.self:,}", f"{row.self_percent:.2f}%"),
            *(f"{row.total:,}", f"{row.total_percent:.2f}%"),
            *(_cell(row, title, by) for title in _TITLES[by]),
        )
        for row in ranking.rows
    ]
    return [(*_NUMBER_TITLES, *_TITLES[by]), *rows]


def _cell(row: Row, title: str, by: By) -> str:
    if title == "line":
        return f"{row.file or '??'}:{row.line or 0}"
    if title == "module":
        module = row.module or UNKNOWN
        return module if by is By.MODULE or module.startswith("//") else base_name(module)
    value = getattr(row, title)
    return "-" if value is None else str(value)
