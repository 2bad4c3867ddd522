"""The work of a batch: naming each profile, as a worker does it, and writing the outputs."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import xxhash

from symbolizer import __version__
from symbolizer.analysis.merging import Merge, partial_merges
from symbolizer.analysis.selection import Filter, Weight
from symbolizer.api.result import Result
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.batch.outcomes import Outcome, State
from symbolizer.batch.outputs import Output, Task, lost_names, naming_of, own_cache, why_kept
from symbolizer.columns import text
from symbolizer.columns.strings import Strings
from symbolizer.errors import Error, FileError, TransientErrors, blame
from symbolizer.formats import UnknownFormat
from symbolizer.formats.receipts import Naming, Receipt, digest, stamp
from symbolizer.locks import ForkSafeLock
from symbolizer.model.provenance import Reason
from symbolizer.model.resolved import Resolved
from symbolizer.settings import Settings

_MOST_RUNS = 2
_symbolizers: dict[str, Symbolizer] = {}
_lock = ForkSafeLock()
_gatherer = ContextVar[logging.Handler]("gatherer")
_log = logging.getLogger(__name__)


class Merging(Enum):
    """What a worker sends back of each profile."""

    SAMPLES = auto()
    STACKS = auto()
    """The samples of each stack, added up."""


class Done(NamedTuple):
    task: Task
    outcome: Outcome | None
    """None for a file that is no recording, and was not expected to be one."""
    naming: Naming | None = None
    parts: Sequence[Merge] = ()
    """For a merge, the last of the tasks that were done together has the recordings of all."""


@dataclass(frozen=True)
class Job:
    """What all of a batch's profiles have in common. It is sent to the workers."""

    settings: Settings
    lines: bool
    merging: Merging | None
    weight: Weight | None = None
    filter: Filter = field(default_factory=Filter)
    survey: str = ""
    force: bool = False
    run: str = field(default_factory=lambda: os.urandom(8).hex())
    """Tells this run from others, whose `Symbolizer` would not see files that are new."""

    def finished(self, task: Task) -> Outcome | None:
        """The outcome, if nothing has changed that could change the output."""
        # A server or a user's store may have gained files, and only asking it again tells.
        if self.merging or not task.output or self.settings.debuginfod or self.settings.sources:
            return None
        receipt = self._earlier(task.output)
        if not receipt or receipt.recipe != self._recipe(task, task.output):
            return None
        if receipt.surroundings != digest(self.survey, stamp(receipt.watched)):
            return None
        return _outcome(task, task.output, State.SKIPPED, receipt)

    def do(self, tasks: Sequence[Task]) -> list[Done]:
        if self.merging is None:
            return [self._try(task)[0] for task in tasks]
        finished = []

        def recordings() -> Iterator[Resolved]:
            for done, recording in map(self._try, tasks):
                finished.append(done)
                if recording:
                    yield recording

        parts = list(partial_merges(recordings(), keep_samples=self.merging is Merging.SAMPLES))
        return [*finished[:-1], finished[-1]._replace(parts=parts)]

    def _try(self, task: Task) -> tuple[Done, Resolved | None]:
        try:
            return self._convert(task)
        except Error as error:
            if isinstance(error.__cause__, UnknownFormat) and not task.is_expected:
                return Done(task, None), None
            cause = str(error).removeprefix(f"{task.source}: ")
        except MemoryError:
            cause = "out of memory"
        return failure(task, cause), None

    def write_merge(self, output: Output, whole: Resolved, namings: dict[str, Naming]) -> None:
        """`namings` has the real path of each profile in it."""
        if output.path.exists() and not output.path.is_file():  # a device has no receipt
            with whole.inputs.output(output.path) as stream:
                output.format.write(whole, stream, self.weight)
            return
        receipt = Receipt(source="", options=self._options(output), namings=namings)
        earlier = self._earlier(output)
        if not (earlier and (losses := self._losses(earlier, receipt))):
            self._write(output, whole, receipt)
        elif (earlier.options, _contents(earlier)) == (receipt.options, _contents(receipt)):
            _log.warning("%s: %s", output.path, why_kept(losses))
        else:
            raise FileError(output.path, why_kept(losses))

    def _convert(self, task: Task) -> tuple[Done, Resolved]:
        recipe = self._recipe(task, task.output) if task.output else ""
        transient_errors = TransientErrors()
        with _logged_warnings() as logged:
            whole = self._symbolizer().symbolize(task.source, lines=self.lines).resolved
        further = [text for text in logged if not text.endswith(tuple(whole.warnings))]
        chosen, missing = self.filter.apply_to_one_of_many(whole)
        chosen = replace(chosen, warnings=[*whole.warnings, *further, *missing.values()])
        naming = None if self.merging is Merging.SAMPLES else naming_of(whole, task.source)
        if task.output and naming:
            receipt = self._receipt(task, task.output, recipe, chosen, naming)
            if further or transient_errors.occurred or _has_failed_attempt(whole):
                receipt = replace(receipt, surroundings="")  # so that the next run tries again
            outcome = self._update(task, task.output, chosen, receipt)
        else:
            result = Result(chosen)
            outcome = Outcome(
                path=task.path,
                state=State.MERGED,
                samples=len(result),
                named_share=result.named_share if naming else None,
                warnings=tuple(chosen.warnings),
            )
        return Done(task, outcome, naming if self.merging else None), chosen

    def _receipt(
        self, task: Task, output: Output, recipe: str, resolved: Resolved, naming: Naming
    ) -> Receipt:
        """That of an output which is still to be written."""
        result, source = Result(resolved), os.path.realpath(task.source)
        # What is in our cache comes and goes, and stands for a file that the survey covers.
        cache = own_cache(self.settings)
        watched = sorted(path for path in _places(resolved) if not path.startswith(cache))
        warnings = [*resolved.warnings, output.format.warning(resolved)]
        return Receipt(
            source=source,
            options=self._options(output),
            recipe=recipe,
            samples=len(result),
            named_share=result.named_share,
            warnings=[warning for warning in warnings if warning],
            names=_names_digest(resolved),
            namings={source: naming},
            watched=watched,
            surroundings=digest(self.survey, stamp(watched)),
            recorded_at=resolved.profile.system.recorded_at,
        )

    def _update(self, task: Task, output: Output, resolved: Resolved, receipt: Receipt) -> Outcome:
        """Write the output, unless the earlier one has the same names, or more."""
        earlier = self._earlier(output)
        if earlier and (losses := self._losses(earlier, receipt)):
            if earlier.options not in ("", receipt.options):
                raise FileError(output.path, why_kept(losses))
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
            self._write(output, resolved, receipt)
            return _outcome(task, output, State.WRITTEN, receipt)
        receipt.save(output.folder, output.name, resolved.profile.inputs.readers)
        return _outcome(task, output, State.SKIPPED, receipt)

    def _write(self, output: Output, resolved: Resolved, receipt: Receipt) -> None:
        inputs = resolved.inputs
        with blame(output.path):
            output.path.parent.mkdir(parents=True, exist_ok=True)
            with inputs.output(output.path) as stream:
                output.format.write(resolved, stream, self.weight)
                Receipt.reserve(output.folder, output.name, receipt.source, inputs.readers)
            receipt = replace(receipt, output_size=output.path.stat().st_size)
        receipt.save(output.folder, output.name, inputs.readers)

    def _earlier(self, output: Output) -> Receipt | None:
        return None if self.force else Receipt.of_file(output.folder, output.name)

    def _losses(self, earlier: Receipt, now: Receipt) -> list[str]:
        return lost_names(earlier, now, self.settings, lines=self.lines)

    def _options(self, output: Output) -> str:
        """A digest of those that shape it."""
        name = output.format.name
        return digest(name, self.lines, self.weight, self.filter, self.settings.strict)

    def _recipe(self, task: Task, output: Output) -> str:
        real, options = Path(os.path.realpath(task.source)), self._options(output)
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
    """What this thread and its helpers log, as of a damaged package. No one sees a worker's log."""
    log, gatherer = logging.getLogger("symbolizer"), _Gatherer()
    token = _gatherer.set(gatherer)
    log.addHandler(gatherer)
    try:
        yield gatherer.messages
    finally:
        log.removeHandler(gatherer)
        _gatherer.reset(token)


class _Gatherer(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages = list[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if _gatherer.get(None) is self:
            self.messages.append(record.getMessage())


def failure(task: Task, cause: str) -> Done:
    return Done(task, Outcome(task.path, State.FAILED, error=cause))


def _has_failed_attempt(resolved: Resolved) -> bool:
    attempts = (attempt for module in resolved.modules for attempt in module.tried)
    return any(attempt.reason is Reason.FAILED for attempt in attempts)


def _contents(receipt: Receipt) -> list[str]:
    return sorted(naming.content for naming in receipt.namings.values())


def _outcome(task: Task, output: Output, state: State, receipt: Receipt) -> Outcome:
    warnings = list(receipt.warnings)
    if receipt.losses:
        warnings.append(f"{output.path}: {why_kept(receipt.losses)}")
    return Outcome(
        path=task.path,
        state=state,
        output=output.path,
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


def _places(resolved: Resolved) -> set[str]:
    """Those tried or used, and the folders in which a debug file could appear beside a binary."""
    places = {attempt.place for module in resolved.modules for attempt in module.tried}
    places |= {str(file.path) for module in resolved.modules for file in module.used}
    folders = {Path(module.file).parent for module in resolved.modules if module.file}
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
