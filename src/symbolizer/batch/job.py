"""One profile of a batch, as a worker does it."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import xxhash

from symbolizer import __version__
from symbolizer.analysis.merging import for_merging
from symbolizer.analysis.selection import Filter, Weight
from symbolizer.api.result import Result
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.batch.outcomes import Outcome, State
from symbolizer.batch.plan import Task, own_cache
from symbolizer.columns import text
from symbolizer.columns.strings import Strings
from symbolizer.errors import Error, blame
from symbolizer.formats import UnknownFormat
from symbolizer.formats.receipts import Receipt, digest, stamp
from symbolizer.locks import ForkSafeLock
from symbolizer.model.resolved import Resolved
from symbolizer.settings import Settings
from symbolizer.writers import Format

_MOST_RUNS = 2
_symbolizers: dict[str, Symbolizer] = {}
_lock = ForkSafeLock()


class Merging(Enum):
    """What a worker sends back of each profile."""

    SAMPLES = auto()
    STACKS = auto()
    """The samples of each stack, added up."""


class Done(NamedTuple):
    task: Task
    outcome: Outcome | None
    """None for a file that is no recording, and was not expected to be one."""
    recording: Resolved | None = None
    """For a merge."""


class Outputs(NamedTuple):
    """Where and how each profile is written on its own."""

    folder: Path
    format: Format
    survey: str
    force: bool


@dataclass(frozen=True)
class Job:
    """What all of a batch's profiles have in common. It is sent to the workers."""

    settings: Settings
    lines: bool
    merging: Merging | None
    weight: Weight | None = None
    filter: Filter = field(default_factory=Filter)
    outputs: Outputs | None = None
    run: str = field(default_factory=lambda: os.urandom(8).hex())
    """Tells this run from others, whose `Symbolizer` would not see files that are new."""

    def finished(self, task: Task) -> Outcome | None:
        """The outcome, if nothing has changed that could change the output."""
        # A server or a user's store may have gained files, and only asking it again tells.
        if self.merging or not self.outputs or self.settings.debuginfod or self.settings.sources:
            return None
        receipt = _receipt(self.outputs, task, self._recipe(self.outputs, task))
        if receipt and receipt.surroundings == digest(self.outputs.survey, stamp(receipt.watched)):
            return _outcome(self.outputs, task, State.SKIPPED, receipt)
        return None

    def do(self, task: Task) -> Done:
        try:
            return self._convert(task)
        except Error as error:
            if isinstance(error.__cause__, UnknownFormat) and not task.is_expected:
                return Done(task, None)
            cause = str(error).removeprefix(f"{task.source}: ")
        except MemoryError:
            cause = "out of memory"
        return failure(task, cause)

    def _convert(self, task: Task) -> Done:
        recipe = self._recipe(self.outputs, task) if self.outputs else ""
        with _logged_warnings() as logged:
            resolved = self._symbolizer().symbolize(task.source, lines=self.lines).resolved
        further = [text for text in logged if not text.endswith(tuple(resolved.warnings))]
        resolved = replace(resolved, warnings=[*resolved.warnings, *further])
        result = Result(self._filtered(resolved))
        if self.outputs:
            outcome = self._write(self.outputs, task, recipe, result)
        else:
            share, warnings = result.named_share, tuple(result.resolved.warnings)
            outcome = Outcome(task.path, State.MERGED, None, len(result), share, warnings=warnings)
        if self.merging is None:
            return Done(task, outcome)
        keep_samples = self.merging is Merging.SAMPLES
        return Done(task, outcome, for_merging(result.resolved, keep_samples=keep_samples))

    def _filtered(self, resolved: Resolved) -> Resolved:
        chosen, missing = self.filter.apply_to_one_of_many(resolved)
        return replace(chosen, warnings=[*resolved.warnings, *missing.values()])

    def _write(self, outputs: Outputs, task: Task, recipe: str, result: Result) -> Outcome:
        resolved, cache = result.resolved, own_cache(self.settings)
        used = sorted({str(file.path) for module in resolved.modules for file in module.used})
        # What is in our cache comes and goes, and stands for a file that the survey covers.
        files = [digest(path) if path.startswith(cache) else stamp([path]) for path in used]
        watched = sorted(path for path in {*used, *_sought(resolved)} if not path.startswith(cache))
        names, surroundings = _names_digest(resolved), digest(outputs.survey, stamp(watched))
        earlier = _receipt(outputs, task, recipe)
        # Where files have only gone, the earlier output is the better one.
        if earlier and (names == earlier.names or {*files} < {*earlier.files}):
            state = State.SKIPPED
            receipt = replace(earlier, watched=watched, surroundings=surroundings)
        else:
            output = outputs.folder / task.name
            with blame(output):
                output.parent.mkdir(parents=True, exist_ok=True)
                result.write(output, outputs.format.name, weight=self.weight)
                size = output.stat().st_size
            warnings = [*resolved.warnings, outputs.format.warning(resolved)]
            state = State.WRITTEN
            receipt = Receipt(
                source=os.path.realpath(task.source),
                recipe=recipe,
                output_size=size,
                samples=len(result),
                named_share=result.named_share,
                warnings=[warning for warning in warnings if warning],
                names=names,
                files=files,
                watched=watched,
                surroundings=surroundings,
                recorded_at=resolved.profile.system.recorded_at,
            )
        receipt.save(outputs.folder, task.name)
        return _outcome(outputs, task, state, receipt)

    def _recipe(self, outputs: Outputs, task: Task) -> str:
        real = Path(os.path.realpath(task.source))
        trust = self.settings.strict, self.settings.assume
        options = outputs.format.name, self.lines, self.weight, self.filter, trust
        return digest(__version__, options, stamp([real, real / "data"]))

    def _symbolizer(self) -> Symbolizer:
        """One for each process, so that it loads each binary once."""
        with _lock:
            if self.run not in _symbolizers:
                if len(_symbolizers) >= _MOST_RUNS:
                    del _symbolizers[next(iter(_symbolizers))]
                _symbolizers[self.run] = Symbolizer.from_settings(self.settings)
            return _symbolizers[self.run]


@contextmanager
def _logged_warnings() -> Iterator[list[str]]:
    """What this thread logs, as of a damaged package. No one sees a worker's own log."""
    messages: list[str] = []
    log, thread = logging.getLogger("symbolizer"), threading.get_ident()

    class Gatherer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                messages.append(record.getMessage())

    log.addHandler(gatherer := Gatherer(logging.WARNING))
    try:
        yield messages
    finally:
        log.removeHandler(gatherer)


def failure(task: Task, cause: str) -> Done:
    return Done(task, Outcome(task.path, State.FAILED, error=cause))


def _receipt(outputs: Outputs, task: Task, recipe: str) -> Receipt | None:
    """That of an earlier output which is still there, and was made in the same way."""
    receipt = None if outputs.force else Receipt.load(outputs.folder, task.name)
    try:
        size = (outputs.folder / task.name).stat().st_size
    except OSError:
        return None
    return receipt if receipt and (receipt.recipe, receipt.output_size) == (recipe, size) else None


def _outcome(outputs: Outputs, task: Task, state: State, receipt: Receipt) -> Outcome:
    return Outcome(
        path=task.path,
        state=state,
        output=outputs.folder / task.name,
        samples=receipt.samples,
        named_share=receipt.named_share,
        warnings=tuple(receipt.warnings),
    )


def release(run: str) -> None:
    """Let go of what this process has loaded and unpacked for a run."""
    with _lock:
        symbolizer = _symbolizers.pop(run, None)
    if symbolizer:
        symbolizer.close()


def _sought(resolved: Resolved) -> set[str]:
    """The places tried, and the folders in which a debug file could appear beside a binary."""
    places = {attempt.place for module in resolved.modules for attempt in module.tried}
    folders = {module.file.parent for module in resolved.modules if module.file}
    return places | {str(folder / name) for folder in folders for name in (".", ".debug")}


def _names_digest(resolved: Resolved) -> str:
    locations, names = resolved.locations, resolved.locations.names
    functions, files = names.raw_names.take(names.function), names.files.take(names.file)
    frames = text.paste(functions, b"\0", files, b"\0", text.numbers(names.line), b"\0")
    notes = Strings.of(f"{part.trust} {part.marks}" for part in locations.parts)
    chains = text.join_rows(names.chains, frames)
    rows = text.paste(chains, text.numbers(locations.status), notes.take(locations.part))
    state = xxhash.xxh3_128(resolved.profile.stacks.parent.data)
    for chunk in text.chunks(len(resolved.site_location)):
        state.update(rows.join(resolved.site_location[chunk]).data)
    return state.hexdigest()
