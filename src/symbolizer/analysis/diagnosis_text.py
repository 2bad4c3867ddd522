"""A diagnosis for people to read, in a terminal or a notebook."""

import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from symbolizer.analysis.findings import Advice, AnonymousRegion, Finding, ModuleDiagnosis
from symbolizer.model.printable import printable

_MODULES_SHOWN = 10
_ROWS_SHOWN = 6
_HOTTEST_SHOWN = 3


class Line(NamedTuple):
    text: str
    is_verbatim: bool = False
    """A command or a row, which must not be wrapped."""


class Block(NamedTuple):
    title: str
    lines: Sequence[Line] = ()


def blocks(
    recording: str,
    samples: int,
    modules: Sequence[ModuleDiagnosis],
    findings: Sequence[Finding],
    *,
    everything: bool,
) -> list[Block]:
    frames, named = sum(m.frames for m in modules), sum(m.named for m in modules)
    named_samples = sum(m.samples - m.unnamed_samples for m in modules)
    title = f"{recording}: {_counted(samples, 'sample')}"
    if frames == named > 0:
        title += "; every frame has a name"
    elif frames:
        title += f"; {_share(named_samples, samples)} of them"
        title += f" and {_share(named, frames)} of all frames have a name"
    troubled = [module for module in modules if module.advice.cause]
    sound = [module for module in modules if not module.advice.cause]
    most_modules, most_rows = (None, None) if everything else (_MODULES_SHOWN, _ROWS_SHOWN)
    said: set[str] = set()
    result = [
        Block(title),
        *(_module(m, samples, most_rows, said) for m in troubled[:most_modules]),
    ]
    if rest := troubled[len(result) - 1 :]:
        share = _share(sum(module.unnamed_samples for module in rest), samples)
        more = _counted(len(rest), "more module")
        result.append(Block(f"{more}, with {share} of samples unnamed; --all shows them"))
    if sound:
        rows = [f"{_share(m.samples, samples):>6}  {m.trust or '-':<10}  {_name(m)}" for m in sound]
        result.append(
            Block("Fully named (share of samples, trust, module)", _rows(rows, most_rows))
        )
    return result + [Block(f.advice.cause, _cure(f.advice, set())) for f in findings]


def _module(module: ModuleDiagnosis, samples: int, most_rows: int | None, said: set[str]) -> Block:
    if module.unnamed_samples:
        state = f"{_share(module.unnamed_samples, samples)} of samples unnamed"
    elif module.named < module.frames:
        state = f"{_counted(module.frames - module.named, 'caller frame')} unnamed"
    else:
        state = f"{_counted(module.named, 'frame')} named, but unverified"
    lines = [Line(module.advice.cause)]
    if module.build_id and not module.file:
        lines.append(Line(f"The recorded build-id is {module.build_id}."))
    if module.file and module.file != module.path:
        lines += [Line("File:"), Line(module.file, True)]
    if module.regions:
        lines.append(Line("Regions, with their share of samples and their hottest addresses:"))
        rows = [row for region in module.regions for row in _region(region, samples)]
        lines += _rows(rows, most_rows, lines_each=2)
    if module.tried:
        rows = [f"{place}: {outcome}" for place, outcome in module.tried]
        lines += [Line("Tried:"), *_rows(rows, most_rows)]
    verdict = filter(None, [module.unnamed, module.trust and f"trust: {module.trust}"])
    return Block(
        f"{_name(module)}: {state} ({', '.join(verdict)})", lines + _cure(module.advice, said)
    )


def _region(region: AnonymousRegion, samples: int) -> tuple[str, str]:
    hottest = ", ".join(
        f"{at:#x} ({_share(n, samples)})" for at, n in region.hottest[:_HOTTEST_SHOWN]
    )
    return f"{region.start:#x}-{region.end:#x} {_share(region.samples, samples):>6}", f"  {hottest}"


def _cure(advice: Advice, said: set[str]) -> list[Line]:
    """A cure that is in `said` is not spelled out again."""
    cure, commands = advice.cure, advice.commands
    if cure in said:
        commands = [command for command in commands if command not in said]
        cure = f"The cure is as above{', or:' if commands else '.'}"
    said.update(filter(None, [advice.cure, *commands]))
    return [Line(cure), *(Line(command, True) for command in commands)] if cure else []


def _rows(rows: Sequence[str], most: int | None, lines_each: int = 1) -> list[Line]:
    lines = [Line(row, True) for row in rows[: most and most * lines_each]]
    more = (len(rows) - len(lines)) // lines_each
    return [*lines, Line(f"and {more:,} more; --all shows them", True)] if more else lines


def _name(module: ModuleDiagnosis) -> str:
    return module.path.strip() + ("" if module.pid is None else f" of process {module.pid}")


def _share(part: int, whole: int) -> str:
    """Never rounded to none or to all."""
    share = part / max(whole, 1)
    return "<0.1%" if 0 < share < 0.001 else f"{min(share, 0.999) if part < whole else share:.1%}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_text(blocks: Sequence[Block], width: int) -> str:
    def wrapped(text: str, first: str) -> str:
        options = {"break_long_words": False, "break_on_hyphens": False}
        wrapper = textwrap.TextWrapper(max(width, 40), first, "  ", **options)  # type: ignore[arg-type]
        return wrapper.fill(printable(text))

    paragraphs = []
    for title, lines in blocks:
        body = (f"    {printable(t)}" if verbatim else wrapped(t, "  ") for t, verbatim in lines)
        paragraphs.append("\n".join([wrapped(title, ""), *body]))
    return "\n\n".join(paragraphs)


def as_html(blocks: Sequence[Block]) -> str:
    parts = []
    for title, lines in blocks:
        parts.append(f"<dt><b>{escape(printable(title))}</b></dt>")
        for text, is_verbatim in lines:
            safe = escape(printable(text))
            parts.append(f"<dd><code>{safe}</code></dd>" if is_verbatim else f"<dd>{safe}</dd>")
    return f"<dl>{''.join(parts)}</dl>"
