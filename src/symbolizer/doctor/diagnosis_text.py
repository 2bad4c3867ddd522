"""A diagnosis for people to read, in a terminal or a notebook."""

import textwrap
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from symbolizer.doctor.findings import Advice, Finding, ModuleDiagnosis
from symbolizer.model.printable import printable
from symbolizer.model.provenance import Reason
from symbolizer.model.status import Status, Trust

if TYPE_CHECKING:
    from symbolizer.doctor.diagnosis import Diagnosis

_SCREEN_LINES, _SCREEN_WIDTH = 24, 100
_LEAST_SHARE = 0.001
_LARGE_SHARE, _MOST_LARGE = 0.1, 3
"""So many losses of this share are explained even if that takes more than a screen."""
_FEWEST_TITLES = 2
_REGIONS_SHOWN, _HOTTEST_SHOWN = 2, 3


class _Verbatim(str):
    """A command or a row, which must not be wrapped."""


class Block(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    loss: float = 0
    """The share of the samples, frames or stacks that its module or finding costs."""
    doubt: float = 0
    """The share of the frames that it leaves unverified."""
    cure: str = ""
    """Of several with the same, only the first is explained."""
    preparation: Sequence[str] = ()


def blocks(diagnosis: "Diagnosis", *, everything: bool) -> list[Block]:
    """The largest loss first. Without `everything`, what fits on a screen."""
    samples, modules, findings = diagnosis.samples, diagnosis.modules, diagnosis.findings
    frames = sum(module.frames for module in modules)
    troubled = [module for module in modules if module.advice.cause]
    if not everything and any(finding.kind == "short-stacks" for finding in findings):
        # Those stacks end in junk, which is no loss of its own.
        troubled = [m for m in troubled if m.unnamed is not Status.UNMAPPED or m.unnamed_samples]
    entries = [_module(module, samples, frames, everything) for module in troubled]
    entries += [_finding(finding, samples) for finding in findings if finding.is_loss]
    # Unverified names come after each notable loss, but before the tiny ones.
    entries.sort(key=lambda e: (-e.loss if e.loss >= _LEAST_SHARE else 0, -e.doubt, -e.loss))
    title, notes = _title(diagnosis, frames), [f for f in findings if not f.is_loss]
    if not everything:
        return _on_one_screen(title, entries, [finding.advice for finding in notes])
    entries += [_finding(finding, samples) for finding in notes]
    if sound := [_sound_module(module, samples) for module in modules if not module.advice.cause]:
        entries.append(Block("Fully named (share of samples, trust, module)", sound))
    return [title, *entries]


def _on_one_screen(title: Block, entries: Sequence[Block], notes: Sequence[Advice]) -> list[Block]:
    """Entries in full while there is room, then by their titles, and the rest as one line."""
    notable = [entry for entry in entries if max(entry.loss, entry.doubt) >= _LEAST_SHARE]
    closing = [Block(""), *map(_note, notes)]
    shown: list[Block] = [title]
    cures, has_room = set[str](), True
    for number, entry in enumerate(notable):
        is_large = entry.loss >= _LARGE_SHARE and len(cures) < _MOST_LARGE
        titles = [Block(one.title) for one in notable[number + 1 :][:_FEWEST_TITLES]]
        if entry.cure not in cures:
            block = _without_repeats(entry, shown)
            has_room = has_room and _fits([*shown, block, *titles, *closing])
            if has_room or is_large or not number:
                shown.append(block)
                cures.add(entry.cure)
                continue
        brief = Block(entry.title + ("; as above" if entry.cure in cures else ""))
        if not (is_large or _fits([*shown, brief, *closing])):
            break
        shown.append(brief)
    if rest := entries[len(shown) - 1 :]:
        largest = _percent(max(max(entry.loss, entry.doubt) for entry in rest))
        size = "each under 0.1%" if len(shown) > len(notable) else f"the largest {largest}"
        shown.append(Block(f"{len(rest):,} more, {size}; --all shows them, and the places tried"))
    said = {line for block in shown for line in block.lines}
    return [*shown, *(_note(advice) for advice in notes if said.isdisjoint(advice.commands))]


def _without_repeats(block: Block, earlier: Sequence[Block]) -> Block:
    """A command that only prepares for the last one is given once."""
    said = {line for one in earlier for line in one.preparation if line in block.preparation}
    lines = [line for line in block.lines[:-1] if line not in said]
    return block._replace(lines=[*lines, *block.lines[-1:]])


def _fits(blocks: Sequence[Block]) -> bool:
    return as_text(blocks, _SCREEN_WIDTH).count("\n") < _SCREEN_LINES


def _title(diagnosis: "Diagnosis", frames: int) -> Block:
    samples, named = diagnosis.samples, sum(module.named for module in diagnosis.modules)
    named_samples = sum(module.samples - module.unnamed_samples for module in diagnosis.modules)
    title = f"{diagnosis.recording}: {samples:,} sample{'' if samples == 1 else 's'}"
    if frames == named > 0:
        title += "; every frame has a name"
    elif frames:
        title += f"; {_share(named_samples, samples)} of them"
        title += f" and {_share(named, frames)} of all frames have a name"
    return Block(title)


def _module(module: ModuleDiagnosis, samples: int, frames: int, everything: bool) -> Block:
    unnamed = module.frames - module.named
    of_samples, of_frames = module.unnamed_samples / max(samples, 1), unnamed / frames
    doubt = module.named / frames if module.trust is Trust.ASSUMED else 0
    if not unnamed or max(of_samples, of_frames) < _LEAST_SHARE <= doubt:
        state = f"{_share(module.named, frames)} of frames named from an assumed file"
    elif of_samples >= of_frames:
        state = f"{_share(module.unnamed_samples, samples)} of samples unnamed"
    else:
        state = f"{_share(unnamed, frames)} of frames unnamed"
    advice, cause = module.advice, module.advice.cause
    cause_has_id = any(attempt.reason == Reason.OTHER_BUILD for attempt in module.tried)
    if module.build_id and not module.file and (everything or not cause_has_id):
        cause += f" Build-id: {module.build_id}."
    lines = [cause]
    if everything and module.file and module.file != module.path:
        lines += ["File:", _Verbatim(module.file)]
    if module.regions and (everything or advice.needs_regions):
        lines.append("Regions, with their share of samples and their hottest addresses:")
        for start, end, own, hottest in module.regions[: None if everything else _REGIONS_SHOWN]:
            listed = (f"{at:#x} ({_share(n, samples)})" for at, n in hottest[:_HOTTEST_SHOWN])
            lines.append(_Verbatim(f"{start:#x}-{end:#x} {_share(own, samples):>6}"))
            lines.append(_Verbatim(f"  {', '.join(listed)}"))
    if everything and module.tried:
        lines += ["Tried:", *map(_Verbatim, module.tried)]
    verdict = filter(None, [module.unnamed, module.trust and f"trust: {module.trust}"])
    return Block(
        title=f"{_name(module)}: {state} ({', '.join(verdict)})",
        lines=lines + _cure(advice),
        loss=max(of_samples, of_frames),
        doubt=doubt,
        cure=f"{module.unnamed} {advice.cure or advice.cause}",
        preparation=advice.preparation,
    )


def _finding(finding: Finding, samples: int) -> Block:
    loss = finding.samples / max(samples, 1)
    return Block(finding.advice.cause, _cure(finding.advice), loss, cure=finding.kind)


def _note(advice: Advice) -> Block:
    return Block(f"{advice.cause} Try `{advice.commands[0]}`" if advice.commands else advice.cause)


def _sound_module(module: ModuleDiagnosis, samples: int) -> str:
    share = _share(module.samples, samples)
    return _Verbatim(f"{share:>6}  {module.trust or '-':<12}  {_name(module)}")


def _cure(advice: Advice) -> list[str]:
    return [advice.cure, *map(_Verbatim, advice.commands)] if advice.cure else []


def _name(module: ModuleDiagnosis) -> str:
    name = module.path.strip() or module.build_id or ""
    return name + (f" of process {module.pid}" if module.pid else "")


def _share(part: int, whole: int) -> str:
    return _percent(part / max(whole, 1))


def _percent(share: float) -> str:
    """Never rounded to none or to all."""
    return "<0.1%" if 0 < share < 0.001 else f"{min(share, 0.999) if share < 1 else share:.1%}"


def as_text(blocks: Sequence[Block], width: int) -> str:
    """Blocks that are only a title follow each other without a blank line."""
    wrapper = textwrap.TextWrapper(
        max(width, 40), subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    rows: list[str] = []
    for number, block in enumerate(blocks):
        if number == 1 or (number and (block.lines or blocks[number - 1].lines)):
            rows.append("")
        wrapper.initial_indent = ""
        rows.append(wrapper.fill(printable(block.title)))
        wrapper.initial_indent = "  "
        for line in block.lines:
            safe = printable(line)
            rows.append(f"    {safe}" if isinstance(line, _Verbatim) else wrapper.fill(safe))
    return "\n".join(rows)


def as_html(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        parts.append(f"<dt><b>{escape(printable(block.title))}</b></dt>")
        for line in block.lines:
            safe, is_code = escape(printable(line)), isinstance(line, _Verbatim)
            parts.append(f"<dd><code>{safe}</code></dd>" if is_code else f"<dd>{safe}</dd>")
    return f"<dl>{''.join(parts)}</dl>"
