"""One profile of a batch, as a worker does it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import xxhash

from symbolizer import __version__
from symbolizer.analysis.selection import Filter, Weight
from symbolizer.api.result import Result
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.batch.outcomes import Outcome, State
from symbolizer.batch.plan import Task
from symbolizer.batch.receipts import Receipt, digest, stamp
from symbolizer.columns import text
from symbolizer.columns.strings import Strings
from symbolizer.errors import Error, blame
from symbolizer.formats import UnknownFormat
from symbolizer.locks import ForkSafeLock
from symbolizer.model.resolved import Resolved
from symbolizer.settings import Settings
from symbolizer.writers import Format

_MOST_RUNS = 2
_symbolizers: dict[str, Symbolizer] = {}
_lock = ForkSafeLock()


@dataclass(frozen=True)
class Job:
    """What all of a batch's profiles have in common. It is sent to the workers."""

    run: str
    """Tells this run from others, whose `Symbolizer` would not see files that are new."""
    settings: Settings
    survey: str
    folder: Path
    format: Format
    lines: bool
    weight: Weight | None
    filter: Filter
    force: bool

    def finished(self, task: Task) -> Outcome | None:
        """The outcome, if nothing has changed that could change the output."""
        receipt = self._receipt(task, self._recipe(task))
        if receipt is None or self.settings.debuginfod:
            return None
        is_same = receipt.surroundings == digest(self.survey, stamp(receipt.watched))
        return self._outcome(task, State.SKIPPED, receipt) if is_same else None

    def do(self, task: Task) -> Outcome | None:
        """None for a file that is no recording, and was not expected to be one."""
        try:
            return self._convert(task)
        except Error as error:
            if isinstance(error.__cause__, UnknownFormat) and not task.is_expected:
                return None
            cause = str(error).removeprefix(f"{task.source}: ")
        except MemoryError:
            cause = "out of memory"
        return Outcome(task.path, State.FAILED, error=cause)

    def _convert(self, task: Task) -> Outcome:
        recipe = self._recipe(task)
        resolved = self._symbolizer().symbolize(task.source, lines=self.lines).resolved
        result = Result(self.filter.apply(resolved))
        used = sorted({str(file.path) for module in resolved.modules for file in module.used})
        files, names = [stamp([path]) for path in used], _names_digest(resolved)
        watched = sorted({*used, *_sought(resolved)})
        surroundings = digest(self.survey, stamp(watched))
        earlier = self._receipt(task, recipe)
        # Where files have only gone, the earlier output is the better one.
        if earlier and (names == earlier.names or {*files} < {*earlier.files}):
            state, receipt = (
                State.SKIPPED,
                replace(earlier, watched=watched, surroundings=surroundings),
            )
        else:
            output = self.folder / task.name
            with blame(output):
                output.parent.mkdir(parents=True, exist_ok=True)
                result.write(output, self.format.name, weight=self.weight)
                size = output.stat().st_size
            warnings = [*resolved.warnings, self.format.warning(result.resolved.profile)]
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
            )
        receipt.save(self.folder, task.name)
        return self._outcome(task, state, receipt)

    def _recipe(self, task: Task) -> str:
        real = Path(os.path.realpath(task.source))
        options = self.format.name, self.lines, self.weight, self.filter, self.settings.strict
        return digest(__version__, options, stamp([real, real / "data"]))

    def _receipt(self, task: Task, recipe: str) -> Receipt | None:
        """That of an earlier output which is still there, and was made in the same way."""
        receipt = None if self.force else Receipt.load(self.folder, task.name)
        try:
            size = (self.folder / task.name).stat().st_size
        except OSError:
            return None
        return (
            receipt if receipt and (receipt.recipe, receipt.output_size) == (recipe, size) else None
        )

    def _outcome(self, task: Task, state: State, receipt: Receipt) -> Outcome:
        return Outcome(
            *(task.path, state, self.folder / task.name, receipt.samples, receipt.named_share),
            warnings=tuple(receipt.warnings),
        )

    def _symbolizer(self) -> Symbolizer:
        """One for each process, so that it loads each binary once."""
        with _lock:
            if self.run not in _symbolizers:
                if len(_symbolizers) >= _MOST_RUNS:
                    del _symbolizers[next(iter(_symbolizers))]
                _symbolizers[self.run] = Symbolizer.from_settings(self.settings)
            return _symbolizers[self.run]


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
    frames = text.paste(
        *(names.raw_names.take(names.function), b"\0", names.files.take(names.file)),
        *(b"\0", text.numbers(names.line), b"\0"),
    )
    notes = Strings.of(f"{part.trust} {part.marks}" for part in locations.parts)
    rows = text.paste(
        text.join_rows(names.chains, frames),
        *(text.numbers(locations.status), notes.take(locations.part)),
    )
    state = xxhash.xxh3_128(resolved.profile.stacks.starts.data)
    for chunk in text.chunks(len(resolved.site_location)):
        state.update(rows.join(resolved.site_location[chunk]).data)
    return state.hexdigest()
