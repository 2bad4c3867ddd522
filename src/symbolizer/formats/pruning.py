"""Takes a profiler's or an allocator's own frames out of named stacks, by pprof's rules."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from symbolizer.columns.arrays import Indexes, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackTree
from symbolizer.errors import FormatError
from symbolizer.model.names import Names
from symbolizer.model.printable import printable
from symbolizer.model.profile import FormatHooks
from symbolizer.model.resolved import Resolved

_PIECES = re.compile(r"\(anonymous namespace\)|operator(?:\(\)|[<>=-]+| )|[(<> ]|\w+|.")
# What is plain text to RE2, but not to Rust's regex. Other escapes are matched to step over them.
_RE2_LITERALS = re.compile(
    r"\\Q(?P<quoted>.*?)(?:\\E|$)|\\(?P<angle>[<>])|(?P<brace>\{)(?!\d+(?:,\d*)?\})"
    r"|\\[pPx]\{|\\."
)


@dataclass(frozen=True)
class Pruning(FormatHooks):
    """A frame that matches goes, with all that it calls. Each pattern is RE2's, for whole names."""

    drop: str
    keep: str = ""
    """The functions that stay although they match `drop`."""
    modules: str = ""
    """The paths of files whose frames all go, named or not."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """By raw name, what the profile itself calls a function."""

    def check(self) -> None:
        """Raises `FormatError` for a pattern that is none."""
        _matcher(self.drop)
        _matcher(self.keep)

    def prune(self, resolved: Resolved) -> Resolved:
        locations = resolved.locations
        hidden = _hidden_frames(locations.names, self._dropped(locations.names))
        is_hidden_module = _matcher(self.modules)
        by_module = np.array([is_hidden_module(p.module or "") for p in locations.parts], bool)
        is_gone = (hidden > 0) & (hidden == locations.names.chains.lengths)
        is_gone |= by_module[locations.part]
        matches = is_gone | (hidden > 0)
        if not matches.any():
            return resolved
        profile, location = resolved.profile, resolved.site_location
        shortened = _pruned(profile.stacks, matches[location], is_gone[location])
        stacks, stack = profile.stacks.take(shortened[profile.samples.stack])
        samples = replace(profile.samples, stack=stack)
        chains = _without_first(locations.names.chains, np.where(is_gone, 0, hidden))
        return replace(
            resolved,
            profile=replace(profile, samples=samples, stacks=stacks),
            locations=replace(locations, names=replace(locations.names, chains=chains)),
        )

    def _dropped(self, names: Names) -> Mask:
        drops, keeps = _matcher(self.drop), _matcher(self.keep)

        def is_dropped(raw_name: str, function: str) -> bool:
            forms = _short_forms(self.spellings.get(raw_name, function))
            return any(map(drops, forms)) and not any(map(keeps, forms))

        return np.fromiter(map(is_dropped, names.raw_names.decoded(), names.functions), bool)


def _matcher(pattern: str) -> Callable[[str], bool]:
    """Rust's regex engine, unlike Python's, takes linear time whatever pattern a profile holds.

    pydantic-core has wheels of it for every platform, which RE2 lacks.
    """
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    pattern = _RE2_LITERALS.sub(_escaped, printable(pattern))
    try:
        schema = core_schema.str_schema(pattern=f"^(?:{pattern})$", min_length=1)
        validator = SchemaValidator(schema)
    except SchemaError as error:
        raise FormatError(str(error).splitlines()[-1].strip()) from error
    return lambda text: validator.isinstance_python(printable(text))


def _escaped(match: re.Match[str]) -> str:
    if match.lastgroup is None:
        return match[0]
    return "".join(f"\\x{{{ord(character):x}}}" for character in match[match.lastgroup])


def _short_forms(function: str) -> set[str]:
    """A name without its parameters, and also without its return type and template arguments."""
    whole, bare, depth = list[str](), list[str](), 0
    for piece in _PIECES.findall(function.removeprefix(".")):
        if piece == "(" and not depth:
            break
        whole.append(piece)
        if piece in ("<", ">"):
            depth += 1 if piece == "<" else -1
        elif not depth:
            bare.append(piece)
    if " " in bare and "<" in whole:  # only a template's name has its return type
        del bare[: len(bare) - bare[::-1].index(" ")]
    return {"".join(whole), "".join(bare)}


def _hidden_frames(names: Names, is_dropped: Mask) -> Indexes:
    """For each row, how many frames it has up to the outermost that is dropped."""
    chains, counts = names.chains, np.zeros(len(names), np.int64)
    places = np.flatnonzero(is_dropped[names.function][chains.items])
    starts = chains.starts.view(np.int64)
    rows = np.searchsorted(starts, places, "right") - 1
    np.maximum.at(counts, rows, places + 1 - starts[rows])
    return counts


def _pruned(stacks: StackTree, matches: Mask, is_gone: Mask) -> Indexes:
    """Each stack, cut at its outermost matching site but for those that its root begins with."""
    is_match, parent = stacks.at_leaves(matches), stacks.parent
    cut_at = stacks.outermost(is_match & ~is_match[parent] & (parent != 0))
    shortened = np.where(stacks.at_leaves(is_gone)[cut_at], parent[cut_at], cut_at)
    return np.where(cut_at != 0, shortened, np.arange(len(stacks)))


def _without_first(rows: Ragged, counts: Indexes) -> Ragged:
    halves = np.repeat(rows.starts, 2)[:-1]
    halves[1::2] += counts.astype(np.uint64)
    return Ragged(halves, rows.items).take(np.arange(1, 2 * len(rows), 2))
