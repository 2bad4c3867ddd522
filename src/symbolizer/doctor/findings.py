"""What a diagnosis is made of, and how it is shown: as JSON, in a terminal and in a notebook."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from symbolizer.model.data_frames import data_frame_of
from symbolizer.model.printable import printable
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.status import Status, Trust

if TYPE_CHECKING:
    import pandas

_MODULE_KEYS = "path", "build_id", "samples", "unnamed_samples", "frames", "named", "file", "pid"
_SCREEN_LINES, _SCREEN_WIDTH = 24, 100
_LEAST_SHARE = 0.001
_LARGE_SHARE, _MOST_LARGE = 0.1, 3
"""So many losses of this share are explained even if that takes more than a screen."""
_FEWEST_TITLES = 2
_REGIONS_SHOWN, _HOTTEST_SHOWN = 2, 3


@dataclass(frozen=True)
class Advice:
    """Why names are missing, and what to do about it."""

    cause: str = ""
    cure: str = ""
    commands: Sequence[str] = ()
    """Shell commands that carry out the cure. Words in capitals are the user's to fill in."""
    preparation: Sequence[str] = ()
    """Those of the commands that need running only once, however many cures have them."""
    needs_regions: bool = False
    """To follow it, the user must know the addresses of the generated code."""

    @property
    def text(self) -> str:
        """The cure with its commands, a line each."""
        return "\n".join(filter(None, [self.cure, *self.commands]))


class AnonymousRegion(NamedTuple):
    """Generated code without names. Addresses are run-time ones."""

    start: int
    end: int
    samples: int
    """Unnamed samples whose own address lies in it."""
    hottest: Sequence[tuple[int, int]]
    """The addresses with the most of them, and how many each has."""


@dataclass(frozen=True)
class ModuleDiagnosis:
    """How much of one module is named, where its file was sought, and what to do."""

    path: str
    """As recorded; `[unknown]` for the addresses that nothing was mapped at."""
    build_id: str | None
    """The recorded one, in hex."""
    samples: int
    """Those whose own address lies in it."""
    unnamed_samples: int
    frames: int
    named: int
    """Of its frames."""
    status: Status
    """The commonest among its frames."""
    unnamed: Status | None
    """That of its unnamed frames, if it has any."""
    trust: Trust | None
    file: str | None
    tried: Sequence[Attempt]
    advice: Advice
    pid: int | None = None
    """The process, for anonymous code."""
    regions: Sequence[AnonymousRegion] = ()


@dataclass(frozen=True)
class Finding:
    """Something about the recording as a whole."""

    kind: str
    samples: int
    """How many it concerns."""
    advice: Advice
    is_loss: bool = True
    """False for what the recording was never meant to have."""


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

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each module."""
        return data_frame_of(self.modules, (*_MODULE_KEYS, "status", "unnamed", "trust"))

    def text(self, *, width: int = 100, everything: bool = False) -> str:
        """The report. `everything` adds the smaller losses, and each place that was tried."""
        return _as_text(_blocks(self, everything=everything), width)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        parts = []
        for block in _blocks(self, everything=False):
            parts.append(f"<dt><b>{escape(printable(block.title))}</b></dt>")
            for line in block.lines:
                safe, is_code = escape(printable(line)), isinstance(line, _Verbatim)
                parts.append(f"<dd><code>{safe}</code></dd>" if is_code else f"<dd>{safe}</dd>")
        return f"<dl>{''.join(parts)}</dl>"


def _advice_json(advice: Advice) -> dict[str, Any]:
    return {"cause": advice.cause, "advice": advice.text, "commands": list(advice.commands)}


def _module_json(module: ModuleDiagnosis) -> dict[str, Any]:
    return {
        **{key: getattr(module, key) for key in _MODULE_KEYS},
        "status": module.status.value,
        "unnamed": module.unnamed.value if module.unnamed else None,
        "trust": module.trust.value if module.trust else None,
        "tried": [str(attempt) for attempt in module.tried],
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


class _Verbatim(str):
    """A command or a row, which must not be wrapped."""


class _Block(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    loss: float = 0
    """The share of the samples, frames or stacks that its module or finding costs."""
    doubt: float = 0
    """The share of the frames that it leaves unverified."""
    cure: str = ""
    """Of several with the same, only the first is explained."""
    preparation: Sequence[str] = ()


def _blocks(diagnosis: Diagnosis, *, everything: bool) -> list[_Block]:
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
        entries.append(_Block("Fully named (share of samples, trust, module)", sound))
    return [title, *entries]


def _on_one_screen(
    title: _Block, entries: Sequence[_Block], notes: Sequence[Advice]
) -> list[_Block]:
    """Entries in full while there is room, then by their titles, and the rest as one line."""
    notable = [entry for entry in entries if max(entry.loss, entry.doubt) >= _LEAST_SHARE]
    closing = [_Block(""), *map(_note, notes)]
    shown: list[_Block] = [title]
    cures, has_room = set[str](), True
    for number, entry in enumerate(notable):
        is_large = entry.loss >= _LARGE_SHARE and len(cures) < _MOST_LARGE
        titles = [_Block(one.title) for one in notable[number + 1 :][:_FEWEST_TITLES]]
        if entry.cure not in cures:
            block = _without_repeats(entry, shown)
            has_room = has_room and _fits([*shown, block, *titles, *closing])
            if has_room or is_large or not number:
                shown.append(block)
                cures.add(entry.cure)
                continue
        brief = _Block(entry.title + ("; as above" if entry.cure in cures else ""))
        if not (is_large or _fits([*shown, brief, *closing])):
            break
        shown.append(brief)
    if rest := entries[len(shown) - 1 :]:
        largest = _percent(max(max(entry.loss, entry.doubt) for entry in rest))
        size = "each under 0.1%" if len(shown) > len(notable) else f"the largest {largest}"
        shown.append(_Block(f"{len(rest):,} more, {size}; --all shows them, and the places tried"))
    said = {line for block in shown for line in block.lines}
    return [*shown, *(_note(advice) for advice in notes if said.isdisjoint(advice.commands))]


def _without_repeats(block: _Block, earlier: Sequence[_Block]) -> _Block:
    """A command that only prepares for the last one is given once."""
    said = {line for one in earlier for line in one.preparation if line in block.preparation}
    lines = [line for line in block.lines[:-1] if line not in said]
    return block._replace(lines=[*lines, *block.lines[-1:]])


def _fits(blocks: Sequence[_Block]) -> bool:
    return _as_text(blocks, _SCREEN_WIDTH).count("\n") < _SCREEN_LINES


def _title(diagnosis: Diagnosis, frames: int) -> _Block:
    samples, named = diagnosis.samples, sum(module.named for module in diagnosis.modules)
    named_samples = sum(module.samples - module.unnamed_samples for module in diagnosis.modules)
    title = f"{diagnosis.recording}: {samples:,} sample{'' if samples == 1 else 's'}"
    if frames == named > 0:
        title += "; every frame has a name"
    elif frames:
        title += f"; {_share(named_samples, samples)} of them"
        title += f" and {_share(named, frames)} of all frames have a name"
    return _Block(title)


def _module(module: ModuleDiagnosis, samples: int, frames: int, everything: bool) -> _Block:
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
    return _Block(
        title=f"{_name(module)}: {state} ({', '.join(verdict)})",
        lines=lines + _cure(advice),
        loss=max(of_samples, of_frames),
        doubt=doubt,
        cure=f"{module.unnamed} {advice.cure or advice.cause}",
        preparation=advice.preparation,
    )


def _finding(finding: Finding, samples: int) -> _Block:
    loss = finding.samples / max(samples, 1)
    return _Block(finding.advice.cause, _cure(finding.advice), loss, cure=finding.kind)


def _note(advice: Advice) -> _Block:
    return _Block(f"{advice.cause} Try `{advice.commands[0]}`" if advice.commands else advice.cause)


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


def _as_text(blocks: Sequence[_Block], width: int) -> str:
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
