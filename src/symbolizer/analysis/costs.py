"""Each function's weight in each of several runs, with functions matched across builds."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symbolizer.analysis.function_names import folding
from symbolizer.analysis.labels import Frames, placeholder
from symbolizer.analysis.module_names import ModuleMatcher, with_module_names, without_process
from symbolizer.analysis.namesakes import Place, match_places, namesake_suffixes
from symbolizer.analysis.noise import Floats, Runs
from symbolizer.analysis.selection import Filter, Weight, first_event, weight_for
from symbolizer.analysis.top import NO_STACK
from symbolizer.columns.arrays import U32, U64, Indexes, Mask
from symbolizer.columns.ids import Numbering, add_up, groups, present, renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.errors import UsageError
from symbolizer.model.demangle import demangle_table
from symbolizer.model.names import Names
from symbolizer.model.profile import Recording
from symbolizer.model.resolved import Resolved
from symbolizer.model.script_names import split_script_name

_log = logging.getLogger(__name__)


class Function(NamedTuple):
    name: str
    module: str | None


class OfEvent(NamedTuple):
    """A result's samples of one event. Each of these of its recordings is a run."""

    resolved: Resolved
    recordings: list[int]


def of_event(whole: Resolved, event: str) -> OfEvent:
    """A recording that has only other events is left out."""
    chosen, recordings, lacking = whole, whole.profile.all_recordings, set[int]()
    if len(whole.profile) and [one.name for one in whole.profile.events] != [event]:
        chosen = Filter(event).apply(whole)
    if (chosen := first_event(chosen)) is not whole:
        lacking = set(present(whole.profile.samples.recordings, len(recordings)).tolist())
        lacking -= set(present(chosen.profile.samples.recordings, len(recordings)).tolist())
    weight_for(chosen, Weight.PERIOD)  # refuses negative values
    for number in sorted(lacking):
        _log.warning("%s has no samples of %s, and is left out", recordings[number].path, event)
    return OfEvent(chosen, [number for number in range(len(recordings)) if number not in lacking])


def unit_of(units: Iterable[str]) -> str:
    """That in which the weights of all runs are."""
    first, *others = dict.fromkeys(units)
    if others:
        raise UsageError(
            f"some recordings count {first} and others {others[0]}, so their weights cannot be "
            "compared; if they were sampled at one rate, pass --weight samples"
        )
    return first


class _Entries:
    """The functions of one result, as it tells them apart."""

    def __init__(self, resolved: Resolved) -> None:
        # Names are demangled last, once for all results.
        locations, frames = resolved.locations, Frames(resolved.locations, with_labels=False)
        suffix = namesake_suffixes(frames, locations, Numbering([""]))
        firsts, self.by_location = frames.group(frames.label, frames.module, suffix)
        self.named = frames.named[firsts]
        rows = (frames.raw_name[firsts] + 1) * self.named
        self.raw_names = frames.raw_names.after_empty().take(rows)
        self.module, self.modules = frames.module[firsts], frames.modules
        self.has_namesake: Mask = suffix[firsts] != 0
        self._file, self._files = frames.file[firsts], frames.files
        self._part, self._parts = frames.part[firsts], locations.parts
        starts = np.repeat(locations.names.all_starts, frames.by_location.lengths)[firsts]
        self._start = np.where(frames.inlined[firsts], 0, starts)

    def place(self, entry: int) -> Place:
        if script := split_script_name(self.raw_names[entry]):
            return Place.of_script(script)
        return Place(
            file=self._files[self._file[entry]],
            link_address=self._start.item(entry),
            build_id=self._parts[self._part[entry]].build_id or "",
        )


class Run(NamedTuple):
    """The samples of one recording."""

    recording: Recording
    result: int
    """Which of the results holds it."""
    tree: StackTree
    """Over that result's entries."""
    stacks: U32
    """The nodes that have samples."""
    weights: dict[Weight, U64]
    """Of each of those."""
    sample_weights: dict[Weight, float]
    cut_samples: int


class Costs:
    """Tables have a row for each function, and a column for each run."""

    def __init__(self, results: Iterable[OfEvent]) -> None:
        """Takes them one at a time, and keeps only their call trees."""
        self.runs: list[Run] = []
        self._entries: list[_Entries] = []
        modules = ModuleMatcher()
        for resolved, recordings in results:
            self._add(resolved, recordings)
            modules.add(resolved)
        self._module_names = modules.names()
        self.functions, self._by_result = self._match_by_name()
        self._divide_namesakes()
        self._no_stack = self.functions.number(Function(NO_STACK, None))
        placeholders = {Function(placeholder(m), m) for m in (None, *self._module_names.values())}
        self.unnamed = np.array([function in placeholders for function in self.functions.items])
        """Which functions stand for the unnamed frames of a module."""

    def _add(self, resolved: Resolved, recordings: Sequence[int]) -> None:
        profile, entries = resolved.profile, _Entries(resolved)
        by_site = entries.by_location.take(resolved.site_location)
        is_merged = len(profile.all_recordings) > 1
        rows = dict(groups(profile.samples.recordings)) if is_merged else {}
        for number in recordings:
            samples, recording = profile.samples, profile.all_recordings[number]
            if is_merged:
                samples = samples.take(rows.get(number, np.empty(0, np.intp)))
            else:  # an export goes by its own path, and not by that of its original
                recording = recording._replace(path=str(profile.path))
            tree, sample_stack = profile.stacks.take(samples.stack, by_site)
            stacks, place = renumber(sample_stack, len(tree))
            cut = samples.counts[:0] if samples.cut is None else samples.counts[samples.cut > 0]
            run = Run(
                recording=recording,
                result=len(self._entries),
                tree=tree,
                stacks=stacks,
                weights={w: add_up(place, w.of(samples), len(stacks)) for w in Weight},
                sample_weights={w: _sample_weight(w.of(samples), samples.counts) for w in Weight},
                cut_samples=int(cut.sum()),
            )
            self.runs.append(run)
        self._entries.append(entries)

    def _match_by_name(self) -> tuple[Numbering[Function], list[U32]]:
        """The functions and, for each result, the function of each of its entries."""
        module_names, modules = self._module_names, Numbering[str | None]()
        module = np.concatenate(
            [
                modules.numbers(module_names.get(without_process(m)) for m in e.modules)[e.module]
                for e in self._entries
            ]
        )
        raw_names, label = Strings.concatenate([e.raw_names for e in self._entries]).distinct()
        labels, names = demangle_table(raw_names), Numbering[str]()
        folded = names.numbers(map(folding(labels), labels))
        placeholders = names.numbers(map(placeholder, modules.items))
        named = np.concatenate([entries.named for entries in self._entries])
        name = np.where(named, folded[label], placeholders[module])
        firsts, function = distinct_rows(name, module)
        pairs = zip(name[firsts].tolist(), module[firsts].tolist(), strict=True)
        functions = Numbering(Function(names[n], modules[m]) for n, m in pairs)
        return functions, np.split(function, np.cumsum([len(e.named) for e in self._entries])[:-1])

    def _divide_namesakes(self) -> None:
        """Where some result tells functions of one name apart, each gets a number of its own."""
        functions, by_result = self.functions, self._by_result
        is_shared = np.zeros(len(functions), bool)
        for entries, function in zip(self._entries, by_result, strict=True):
            is_shared[function[entries.has_namesake]] = True
        if not is_shared.any():
            return
        # By function, and then by run: the result, the entry and its place.
        seen = defaultdict[int, defaultdict[int, list[tuple[int, int, Place]]]](
            lambda: defaultdict(list)
        )
        for number, run in enumerate(self.runs):
            entries, function = self._entries[run.result], by_result[run.result]
            sampled = present(run.tree.site[1:], len(function))
            for entry in sampled[is_shared[function[sampled]]].tolist():
                seen[function.item(entry)][number].append((run.result, entry, entries.place(entry)))
        for shared, by_run in seen.items():
            name, module = functions[shared]
            recordings = {frozenset(place for _, _, place in own) for own in by_run.values()}
            numbers = {
                place: functions.number(Function(f"{name} [{tag}]" if tag else name, module))
                for tag, places in match_places(recordings)
                for place in places
            }
            for own in by_run.values():
                for result, entry, place in own:
                    by_result[result][entry] = numbers[place]

    def own_and_total(self, weight: Weight) -> tuple[Runs, Runs]:
        own, total = np.zeros((2, len(self.runs), len(self.functions)))
        for number, (run, tree) in enumerate(self._trees()):
            weights = run.weights[weight]
            own[number], total[number] = tree.tally(run.stacks, weights, own.shape[1])
            without_stack = weights[run.stacks == 0].sum()
            own[number, self._no_stack] = total[number, self._no_stack] = without_stack
        sizes = np.array([run.sample_weights[weight] for run in self.runs])
        sizes[sizes == 0] = sizes.max(initial=1)
        return Runs(own.T, sizes), Runs(total.T, sizes)

    def outermost(self, weight: Weight) -> Floats:
        """The weight of the stacks in which each function is the outermost that has a name."""
        table = np.zeros((len(self.runs), len(self.functions)))
        for number, (run, tree) in enumerate(self._trees()):
            ends: Indexes = tree.outermost(run.tree.at_leaves(self._entries[run.result].named))
            table[number] = tree.leading(ends[run.stacks], run.weights[weight], table.shape[1])
        return table.T

    def _trees(self) -> Iterator[tuple[Run, StackTree]]:
        for run in self.runs:
            yield run, StackTree(run.tree.parent, run.tree.at_leaves(self._by_result[run.result]))

    def with_common_names(self, resolved: Resolved, result: int) -> Resolved:
        """That result, with its functions and modules called as they are here."""
        frames, by_location = Frames(resolved.locations), self._entries[result].by_location
        names = Names(
            chains=Ragged(by_location.starts, np.arange(len(frames.label), dtype=np.uint32)),
            function=self._by_result[result][by_location.items],
            file=frames.file,
            line=frames.line,
            raw_names=Strings.of(function.name for function in self.functions.items),
            files=Strings.of(frames.files),
        )
        renamed = replace(resolved, locations=replace(resolved.locations, names=names))
        return with_module_names(renamed, self._module_names)


def _sample_weight(weights: U64, counts: U64) -> float:
    """By Kish's formula: what equal samples would weigh, that tell as much as these. 0 for none."""
    floats = weights.astype(float)
    return float((floats**2 / np.maximum(counts, 1)).sum() / max(floats.sum(), 1))
