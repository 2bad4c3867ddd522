"""A diagnosis for people to read, in a terminal or a notebook."""

import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from symbolizer.doctor.findings import Advice, AnonymousRegion, Finding, ModuleDiagnosis
from symbolizer.model.printable import printable
from symbolizer.model.provenance import Reason
from symbolizer.model.status import Status, Trust

_SCREEN_LINES, _SCREEN_WIDTH = 24, 100
_LEAST_SHARE = 0.001
_LARGE_SHARE, _MOST_LARGE = 0.1, 3
"""So many losses of this share are explained even if that takes more than a screen."""
_FEWEST_TITLES = 2
_REGIONS_SHOWN, _HOTTEST_SHOWN = 2, 3


class Line(NamedTuple):
    text: str
    is_verbatim: bool = False
    """A command or a row, which must not be wrapped."""
    is_preparation: bool = False
    """A command that needs running only once."""


class Block(NamedTuple):
    title: str
    lines: Sequence[Line] = ()


class _Loss(NamedTuple):
    """A module or a finding."""

    loss: float
    """The share of the samples, frames or stacks that it costs."""
    doubt: float
    """The share of the frames that it leaves unverified."""
    block: Block
    cure: str


def blocks(
    recording: str,
    samples: int,
    modules: Sequence[ModuleDiagnosis],
    findings: Sequence[Finding],
    *,
    everything: bool,
) -> list[Block]:
    """The largest loss first. Without `everything`, what fits on a screen."""
    frames = sum(module.frames for module in modules)
    troubled = [module for module in modules if module.advice.cause]
    if not everything and any(finding.kind == "short-stacks" for finding in findings):
        # Those stacks end in junk, which is no loss of its own.
        troubled = [m for m in troubled if m.unnamed is not Status.UNMAPPED or m.unnamed_samples]
    entries = [_module(module, samples, frames, everything) for module in troubled]
    entries += [_finding(finding, samples) for finding in findings if finding.is_loss]
    entries.sort(key=_importance, reverse=True)
    title, notes = _title(recording, samples, modules), [f for f in findings if not f.is_loss]
    if not everything:
        return _on_one_screen(title, entries, [finding.advice for finding in notes])
    entries += [_finding(finding, samples) for finding in notes]
    shown = [title] + [entry.block for entry in entries]
    if sound := [module for module in modules if not module.advice.cause]:
        shown.append(_fully_named(sound, samples))
    return shown


def _importance(entry: _Loss) -> tuple[float, ...]:
    """Unverified names come after each notable loss, but before the tiny ones."""
    return entry.loss if entry.loss >= _LEAST_SHARE else 0, entry.doubt, entry.loss


def _on_one_screen(title: Block, entries: Sequence[_Loss], notes: Sequence[Advice]) -> list[Block]:
    """Entries in full while there is room, then by their titles, and the rest as one line."""
    notable = [entry for entry in entries if max(entry.loss, entry.doubt) >= _LEAST_SHARE]
    closing = [Block(""), *map(_note, notes)]
    shown: list[Block] = [title]
    cures, has_room = set[str](), True
    for number, entry in enumerate(notable):
        is_large = entry.loss >= _LARGE_SHARE and len(cures) < _MOST_LARGE
        titles = [Block(one.block.title) for one in notable[number + 1 :][:_FEWEST_TITLES]]
        if entry.cure not in cures:
            block = _without_repeats(entry.block, shown)
            has_room = has_room and _fits([*shown, block, *titles, *closing])
            if has_room or is_large or not number:
                shown.append(block)
                cures.add(entry.cure)
                continue
        brief = Block(entry.block.title + ("; as above" if entry.cure in cures else ""))
        if not (is_large or _fits([*shown, brief, *closing])):
            break
        shown.append(brief)
    if rest := entries[len(shown) - 1 :]:
        largest = _percent(max(max(entry.loss, entry.doubt) for entry in rest))
        size = "each under 0.1%" if len(shown) > len(notable) else f"the largest {largest}"
        shown.append(Block(f"{len(rest):,} more, {size}; --all shows them, and the places tried"))
    said = {line.text for block in shown for line in block.lines}
    return [*shown, *(_note(advice) for advice in notes if said.isdisjoint(advice.commands))]


def _without_repeats(block: Block, earlier: Sequence[Block]) -> Block:
    """A command that only prepares for the last one is given once."""
    said = {line for one in earlier for line in one.lines if line.is_preparation}
    lines = [line for line in block.lines[:-1] if line not in said]
    return Block(block.title, [*lines, *block.lines[-1:]])


def _fits(blocks: Sequence[Block]) -> bool:
    return as_text(blocks, _SCREEN_WIDTH).count("\n") < _SCREEN_LINES


def _title(recording: str, samples: int, modules: Sequence[ModuleDiagnosis]) -> Block:
    frames, named = sum(m.frames for m in modules), sum(m.named for m in modules)
    named_samples = sum(m.samples - m.unnamed_samples for m in modules)
    title = f"{recording}: {_counted(samples, 'sample')}"
    if frames == named > 0:
        title += "; every frame has a name"
    elif frames:
        title += f"; {_share(named_samples, samples)} of them"
        title += f" and {_share(named, frames)} of all frames have a name"
    return Block(title)


def _module(module: ModuleDiagnosis, samples: int, frames: int, everything: bool) -> _Loss:
    unnamed = module.frames - module.named
    of_samples, of_frames = module.unnamed_samples / max(samples, 1), unnamed / frames
    doubt = module.named / frames if module.trust is Trust.ASSUMED else 0
    if not unnamed or max(of_samples, of_frames) < _LEAST_SHARE <= doubt:
        state = f"{_share(module.named, frames)} of frames named from an assumed file"
    elif of_samples >= of_frames:
        state = f"{_share(module.unnamed_samples, samples)} of samples unnamed"
    else:
        state = f"{_share(unnamed, frames)} of frames unnamed"
    cause = module.advice.cause
    cause_has_id = any(attempt.reason == Reason.OTHER_BUILD for attempt in module.tried)
    if module.build_id and not module.file and (everything or not cause_has_id):
        cause += f" Build-id: {module.build_id}."
    lines = [Line(cause)]
    if everything and module.file and module.file != module.path:
        lines += [Line("File:"), Line(module.file, is_verbatim=True)]
    if module.regions and (everything or module.advice.needs_regions):
        lines.append(Line("Regions, with their share of samples and their hottest addresses:"))
        regions = module.regions if everything else module.regions[:_REGIONS_SHOWN]
        for region in regions:
            lines += _region(region, samples)
    if everything and module.tried:
        lines += [Line("Tried:"), *(Line(str(one), is_verbatim=True) for one in module.tried)]
    verdict = filter(None, [module.unnamed, module.trust and f"trust: {module.trust}"])
    title = f"{_name(module)}: {state} ({', '.join(verdict)})"
    block = Block(title, lines + _cure(module.advice))
    cure = f"{module.unnamed} {module.advice.cure or module.advice.cause}"
    return _Loss(max(of_samples, of_frames), doubt, block, cure)


def _finding(finding: Finding, samples: int) -> _Loss:
    block = Block(finding.advice.cause, _cure(finding.advice))
    return _Loss(finding.samples / max(samples, 1), 0, block, finding.kind)


def _note(advice: Advice) -> Block:
    return Block(f"{advice.cause} Try `{advice.commands[0]}`" if advice.commands else advice.cause)


def _fully_named(modules: Sequence[ModuleDiagnosis], samples: int) -> Block:
    rows = (f"{_share(m.samples, samples):>6}  {m.trust or '-':<12}  {_name(m)}" for m in modules)
    return Block(
        "Fully named (share of samples, trust, module)",
        [Line(row, is_verbatim=True) for row in rows],
    )


def _region(region: AnonymousRegion, samples: int) -> list[Line]:
    hottest = ", ".join(
        f"{at:#x} ({_share(n, samples)})" for at, n in region.hottest[:_HOTTEST_SHOWN]
    )
    extent = f"{region.start:#x}-{region.end:#x} {_share(region.samples, samples):>6}"
    return [Line(extent, is_verbatim=True), Line(f"  {hottest}", is_verbatim=True)]


def _cure(advice: Advice) -> list[Line]:
    commands = [
        Line(command, is_verbatim=True, is_preparation=command in advice.preparation)
        for command in advice.commands
    ]
    return [Line(advice.cure), *commands] if advice.cure else []


def _name(module: ModuleDiagnosis) -> str:
    name = module.path.strip() or module.build_id or ""
    return name + (f" of process {module.pid}" if module.pid else "")


def _share(part: int, whole: int) -> str:
    return _percent(part / max(whole, 1))


def _percent(share: float) -> str:
    """Never rounded to none or to all."""
    return "<0.1%" if 0 < share < 0.001 else f"{min(share, 0.999) if share < 1 else share:.1%}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_text(blocks: Sequence[Block], width: int) -> str:
    """Blocks that are only a title follow each other without a blank line."""

    def wrapped(text: str, first: str) -> str:
        return textwrap.fill(
            printable(text),
            max(width, 40),
            initial_indent=first,
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )

    rows: list[str] = []
    for number, (title, lines) in enumerate(blocks):
        if number == 1 or (number and (lines or blocks[number - 1].lines)):
            rows.append("")
        rows.append(wrapped(title, ""))
        for text, is_verbatim, _ in lines:
            rows.append(f"    {printable(text)}" if is_verbatim else wrapped(text, "  "))
    return "\n".join(rows)


def as_html(blocks: Sequence[Block]) -> str:
    parts = []
    for title, lines in blocks:
        parts.append(f"<dt><b>{escape(printable(title))}</b></dt>")
        for text, is_verbatim, _ in lines:
            safe = escape(printable(text))
            parts.append(f"<dd><code>{safe}</code></dd>" if is_verbatim else f"<dd>{safe}</dd>")
    return f"<dl>{''.join(parts)}</dl>"
