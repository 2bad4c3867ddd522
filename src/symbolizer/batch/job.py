"""One profile of a batch, as a worker does it."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, cast

import xxhash

from symbolizer import __version__
from symbolizer.analysis.merging import for_merging
from symbolizer.analysis.selection import Filter, Weight
from symbolizer.api.result import Result
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.batch.keeping import lost_names, naming_of, why_kept
from symbolizer.batch.outcomes import Outcome, State
from symbolizer.batch.plan import Task, own_cache
from symbolizer.columns import text
from symbolizer.columns.strings import Strings
from symbolizer.errors import Error, FileError, TransientErrors, blame
from symbolizer.formats import UnknownFormat
from symbolizer.formats.receipts import Naming, Receipt, digest, stamp
from symbolizer.locks import ForkSafeLock
from symbolizer.model.choices import WeighBy
from symbolizer.model.provenance import Reason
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
    naming: Naming | None = None


class Outputs(NamedTuple):
    """Where and how each profile is written on its own."""

    folder: Path
    format: Format
    survey: str


@dataclass(frozen=True)
class Job:
    """What all of a batch's profiles have in common. It is sent to the workers."""

    settings: Settings
    lines: bool
    merging: Merging | None
    weight: Weight | None = None
    filter: Filter = field(default_factory=Filter)
    outputs: Outputs | None = None
    force: bool = False
    run: str = field(default_factory=lambda: os.urandom(8).hex())
    """Tells this run from others, whose `Symbolizer` would not see files that are new."""

    def finished(self, task: Task) -> Outcome | None:
        """The outcome, if nothing has changed that could change the output."""
        # A server or a user's store may have gained files, and only asking it again tells.
        if self.merging or not self.outputs or self.settings.debuginfod or self.settings.sources:
            return None
        receipt = self._earlier(self.outputs, task)
        if not receipt or receipt.recipe != self._recipe(self.outputs, task):
            return None
        if receipt.surroundings != digest(self.outputs.survey, stamp(receipt.watched)):
            return None
        return _outcome(self.outputs, task, State.SKIPPED, receipt)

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
        transient_errors = TransientErrors()
        with _logged_warnings() as logged:
            resolved = self._symbolizer().symbolize(task.source, lines=self.lines).resolved
        further = [text for text in logged if not text.endswith(tuple(resolved.warnings))]
        resolved = replace(resolved, warnings=[*resolved.warnings, *further])
        result = Result(self._filtered(resolved))
        naming = None if self.merging is Merging.SAMPLES else naming_of(resolved, task.source)
        if self.outputs and naming:
            receipt = self._receipt(self.outputs, task, recipe, result, naming)
            if further or transient_errors.occurred or _has_failed_attempt(resolved):
                receipt = replace(receipt, surroundings="")  # so that the next run tries again
            outcome = self._write(self.outputs, task, result, receipt)
        else:
            share, warnings = result.named_share, tuple(result.resolved.warnings)
            outcome = Outcome(task.path, State.MERGED, None, len(result), share, warnings=warnings)
        if self.merging is None:
            return Done(task, outcome)
        keep_samples = self.merging is Merging.SAMPLES
        return Done(task, outcome, for_merging(result.resolved, keep_samples=keep_samples), naming)

    def _filtered(self, resolved: Resolved) -> Resolved:
        chosen, missing = self.filter.apply_to_one_of_many(resolved)
        return replace(chosen, warnings=[*resolved.warnings, *missing.values()])

    def _receipt(
        self, outputs: Outputs, task: Task, recipe: str, result: Result, naming: Naming
    ) -> Receipt:
        """That of an output which is still to be written."""
        resolved, source = result.resolved, os.path.realpath(task.source)
        used = {str(file.path) for module in resolved.modules for file in module.used}
        # What is in our cache comes and goes, and stands for a file that the survey covers.
        cache = own_cache(self.settings)
        watched = sorted(path for path in used | _sought(resolved) if not path.startswith(cache))
        warnings = [*resolved.warnings, outputs.format.warning(resolved)]
        return Receipt(
            source=source,
            options=self.options(outputs.format),
            recipe=recipe,
            samples=len(result),
            named_share=result.named_share,
            warnings=[warning for warning in warnings if warning],
            names=_names_digest(resolved),
            namings={source: naming},
            watched=watched,
            surroundings=digest(outputs.survey, stamp(watched)),
            recorded_at=resolved.profile.system.recorded_at,
        )

    def _write(self, outputs: Outputs, task: Task, result: Result, receipt: Receipt) -> Outcome:
        output, readers = outputs.folder / task.name, result.resolved.profile.inputs.readers
        weight = cast(WeighBy | None, self.weight)
        earlier, state = self._earlier(outputs, task), State.SKIPPED
        if earlier and (losses := self._losses(earlier, receipt)):
            if earlier.options not in ("", receipt.options):
                raise FileError(output, why_kept(losses))
            receipt = replace(
                earlier,
                recipe=receipt.recipe,
                names=earlier.names if earlier.recipe == receipt.recipe else "",
                losses=losses,
                watched=receipt.watched,
                surroundings=receipt.surroundings,
            )
        elif earlier and (earlier.recipe, earlier.names) == (receipt.recipe, receipt.names):
            receipt = replace(receipt, output_size=earlier.output_size)
        else:
            with blame(output):
                output.parent.mkdir(parents=True, exist_ok=True)
                with result.resolved.inputs.output(output) as stream:
                    result.write(stream, outputs.format.name, weight=weight)
                    Receipt.reserve(outputs.folder, task.name, receipt.source, readers)
                receipt = replace(receipt, output_size=output.stat().st_size)
            state = State.WRITTEN
        receipt.save(outputs.folder, task.name, readers)
        return _outcome(outputs, task, state, receipt)

    def _earlier(self, outputs: Outputs, task: Task) -> Receipt | None:
        return None if self.force else Receipt.of_file(outputs.folder, task.name)

    def _losses(self, earlier: Receipt, now: Receipt) -> list[str]:
        if before := earlier.namings.get(now.source):
            return lost_names(before, now.namings[now.source], self.settings, lines=self.lines)
        # The first receipts tell only the share of all frames.
        is_worse = now.samples == earlier.samples and now.named_share < earlier.named_share
        return ["names"] if is_worse else []

    def options(self, writer: Format) -> str:
        """A digest of those that shape an output."""
        return digest(writer.name, self.lines, self.weight, self.filter, self.settings.strict)

    def _recipe(self, outputs: Outputs, task: Task) -> str:
        real, options = Path(os.path.realpath(task.source)), self.options(outputs.format)
        return digest(__version__, options, self.settings.assume, stamp([real, real / "data"]))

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


def _has_failed_attempt(resolved: Resolved) -> bool:
    attempts = (attempt for module in resolved.modules for attempt in module.tried)
    return any(attempt.reason is Reason.FAILED for attempt in attempts)


def _outcome(outputs: Outputs, task: Task, state: State, receipt: Receipt) -> Outcome:
    output, warnings = outputs.folder / task.name, list(receipt.warnings)
    if receipt.losses:
        warnings.append(f"{output}: {why_kept(receipt.losses)}")
    return Outcome(
        path=task.path,
        state=state,
        output=output,
        samples=receipt.samples,
        named_share=receipt.named_share,
        warnings=tuple(warnings),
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
