"""Which names stand for one function, and which functions a user means by a name."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from symbolizer.analysis.labels import Frames, short_name
from symbolizer.analysis.module_names import without_process
from symbolizer.analysis.namesakes import namesakes_apart
from symbolizer.columns.arrays import LAST, Mask
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.errors import UsageError
from symbolizer.model.demangle import BETWEEN_NAMES, demangle_table
from symbolizer.model.locations import LocationColumns
from symbolizer.model.profile import NO_HOOKS
from symbolizer.model.resolved import Resolved

Fold = Callable[[str], str]

_NUMBERED = "cold|part|isra|constprop|lto_priv|llvm|localalias|specialized|__uniq|__part"
_SUFFIXES = rf"(?:\.(?:(?:{_NUMBERED})\.[0-9A-F]++|cold\b|localalias\b))++"
# In turn: a C name; a C++ name as LLVM spells it, and as GNU does.
_C_PART = re.compile(rf"([\w$]++){_SUFFIXES}")
_CPP_PART = re.compile(rf" \({_SUFFIXES}\)$| \[clone {_SUFFIXES}\]")
_RUST_HASH = re.compile(rf"::h[0-9a-f]{{16}}(?:{_SUFFIXES})?$")
# The JVM numbers lambdas in the order in which a run happens to make them.
_JVM_LAMBDA = re.compile(r"(?<=\$\$Lambda)(?:\$\d++)?(?:[/.+](?:0x[0-9a-f]++|\d++))*+")
_ADDRESS = re.compile(r" ?\(0x[0-9a-fA-F]{8,}+\)|(?: @ | at |[/.+@_ -])?0x[0-9a-fA-F]{8,}+")
_QEMU_BLOCK = "guest-0x"
_QUALIFIERS = (" &&", " &", " volatile", " const")
_SUGGESTIONS = 5


def folding(names: Iterable[str]) -> Fold:
    """A function that removes compilers' suffixes and JITs' addresses from these names."""
    # `main.cold` is a part of C's `main`, unless others show that `main` is a package of Go's.
    packages = set()
    for name in names:
        package, _, member = name.partition(".")
        if member[:1].isalpha() and not _C_PART.fullmatch(name):
            packages.add(package)

    def fold(name: str) -> str:
        if BETWEEN_NAMES in name:
            return BETWEEN_NAMES.join(sorted(set(map(fold, name.split(BETWEEN_NAMES)))))
        if part := _C_PART.fullmatch(name):
            return name if part[1] in packages and name.count(".") == 1 else part[1]
        plain = _CPP_PART.sub("", name) if name.endswith((")", "]")) else name
        if "::h" in plain:
            plain = _RUST_HASH.sub("", plain)
        if "$$Lambda" in plain:
            plain = _JVM_LAMBDA.sub("", plain)
        # QEMU's address is the guest's, and all that the name says.
        if "0x" in plain and not plain.startswith(_QEMU_BLOCK):
            plain = _ADDRESS.sub("", plain)
        return plain or name

    return fold


def with_folded_names(resolved: Resolved) -> Resolved:
    names, holders = resolved.locations.names, resolved.locations.names.holders()
    folded = list(map(folding(names.functions), names.functions))
    changed = np.flatnonzero([new != old for new, old in zip(folded, names.functions, strict=True)])
    rows = np.arange(len(folded))
    rows[changed] = len(folded) + np.arange(len(changed))
    added = Strings.of(folded[row] for row in changed.tolist())
    names = replace(names, raw_names=Strings.concatenate([names.raw_names, added]).take(rows))
    old_parts = resolved.locations.parts
    parts = [part._replace(module=without_process(part.module)) for part in old_parts]
    is_jit = np.array([new != old for new, old in zip(parts, old_parts, strict=True)], bool)
    # A part or a tier has an address of its own, which would make it a namesake of its function.
    is_joined = np.isin(holders, changed) | is_jit[resolved.locations.part]
    names = replace(names, starts=np.where(is_joined, np.uint64(LAST), names.all_starts))
    return replace(
        resolved,
        profile=replace(resolved.profile, hooks=NO_HOOKS),
        locations=replace(resolved.locations, names=names, parts=parts),
    )


class NoSuchFunction(UsageError):
    """A name that fits no function of a recording."""


def frames_called(
    locations: LocationColumns, name: str, *, with_parts: bool = False
) -> tuple[Frames, Mask]:
    """Marks the frames of this name, before or after demangling, or else those it is short for.

    Any name of an address finds it. A plain name means all the namesakes, and a label with a suffix
    means one. `with_parts` adds `name.cold` and the like, even where one has exactly this name.
    """
    frames = namesakes_apart(locations) if name.endswith("]") else Frames(locations)
    known_as = [*enumerate(frames.labels), *_other_names(frames)]
    is_raw = np.isin(frames.raw_name, frames.raw_names.equal_to(Strings.of([name]).blob.tobytes()))
    wanted = frames.named & is_raw
    wanted |= np.isin(frames.label, [label for label, text in known_as if text == name])
    if with_parts or not wanted.any():
        fold = folding(frames.labels)
        wanted |= np.isin(frames.label, [label for label, text in known_as if fold(text) == name])
        if not wanted.any():
            word = own_name(name)
            alike = [(label, fold(text)) for label, text in known_as if word in text]
            longer = [label for label, text in alike if _is_short_for(name, text)]
            wanted = np.isin(frames.label, longer)
    if not wanted.any():
        nearest = _nearest(name, labels_of(frames, frames.named))
        advice = f"; the nearest are {', '.join(map(repr, nearest))}" if nearest else ""
        raise NoSuchFunction(f"no sampled function is called {name!r}{advice}")
    return frames, wanted


def _other_names(frames: Frames) -> Iterator[tuple[int, str]]:
    """Each part of a label such as `a | b`, and each alias, with the number of its label."""
    for number, label in enumerate(frames.labels):
        if BETWEEN_NAMES in label:
            yield from ((number, part) for part in label.split(BETWEEN_NAMES))
    if aliases := frames.aliases:
        holders = frames.label[~frames.inlined]
        for row in distinct_rows(holders, aliases.starts, aliases.sizes)[0].tolist():
            if listed := aliases[row]:
                raw_names = listed.split(BETWEEN_NAMES)
                spelled = demangle_table(Strings.of(raw_names))
                yield from ((holders.item(row), text) for text in raw_names + spelled)


def labels_of(frames: Frames, wanted: Mask) -> list[str]:
    return [frames.labels[number] for number in np.unique(frames.label[wanted]).tolist()]


def _is_short_for(name: str, label: str) -> bool:
    """It may leave out the parameters, a template's arguments and the type that is returned."""
    stem = _without_parameters(label)
    return name == short_name(label) or any(
        short == name or (short.endswith(f" {name}") and stem != label)
        for short in (stem, _without_last(stem, "<", ">"))
    )


def own_name(label: str) -> str:
    """Its last word, without class, namespace or parameters: as a definition spells it."""
    stem = _without_parameters(label.partition(BETWEEN_NAMES)[0].removesuffix("@plt"))
    words = re.findall(r"\w+", _without_last(stem, "<", ">"))
    return str(words[-1]) if words else label


def _without_parameters(label: str) -> str:
    for qualifier in _QUALIFIERS:
        label = label.removesuffix(qualifier)
    return _without_last(label, "(", ")")


def _without_last(text: str, opening: str, closing: str) -> str:
    """Without the brackets that it ends with, and what they hold."""
    if not text.endswith(closing):
        return text
    depth = 0
    for place in range(len(text) - 1, 0, -1):
        depth += (text[place] == closing) - (text[place] == opening)
        if not depth:
            return text[:place]
    return text


def _nearest(name: str, labels: Sequence[str]) -> list[str]:
    from difflib import SequenceMatcher, get_close_matches

    holding = sorted((label for label in labels if name.lower() in label.lower()), key=len)
    by_own_name: dict[str, list[str]] = {}
    for label in sorted(labels, key=len):
        by_own_name.setdefault(own_name(label).lower(), []).append(label)
    spelled_alike = get_close_matches(own_name(name).lower(), by_own_name, _SUGGESTIONS)
    alike = sorted(
        (label for own in spelled_alike for label in by_own_name[own]),
        key=lambda label: -SequenceMatcher(None, _without_parameters(label), name).ratio(),
    )
    return list(dict.fromkeys([*holding, *alike]))[:_SUGGESTIONS]
