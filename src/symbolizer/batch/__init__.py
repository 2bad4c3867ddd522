"""Many profiles at once."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from symbolizer.analysis.merging import Merge
from symbolizer.analysis.selection import FormatName, WeighBy
from symbolizer.api.arguments import flag, integer, path_of, paths_of, text_of
from symbolizer.api.result import Result
from symbolizer.api.sample_arguments import Span, filter_of, weight_of
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.batch.job import Job, Merging
from symbolizer.batch.outcomes import Batch, Outcome, State
from symbolizer.batch.outputs import Task, plan, plan_merge, survey
from symbolizer.batch.workers import Share, run, shares_of
from symbolizer.errors import FileError, UsageError, WrongType, blame
from symbolizer.files import StrPath
from symbolizer.formats.receipts import FOLDER, Naming
from symbolizer.settings import Settings, silent
from symbolizer.threads import cores
from symbolizer.writers import format_for, format_named

__all__ = ["Batch", "Outcome", "State", "symbolize_many"]

_log = logging.getLogger(__name__)


def symbolize_many(
    paths: StrPath | Iterable[StrPath],
    output: StrPath | None,
    format: FormatName = "folded",
    *,
    symbolizer: Symbolizer | None = None,
    lines: bool = False,
    weight: WeighBy | None = None,
    event: str | None = None,
    pid: int | Iterable[int] = (),
    comm: str | Iterable[str] = (),
    time: Span = (None, None),
    function: str | Iterable[str] = (),
    tid: int | Iterable[int] = (),
    module: str | Iterable[str] = (),
    ignore: str | Iterable[str] | None = None,
    hide: str | Iterable[str] | None = None,
    show: str | Iterable[str] | None = None,
    merge: StrPath | None = None,
    merge_format: FormatName | None = None,
    executor: Executor | None = None,
    jobs: int | None = None,
    force: bool = False,
) -> Batch:
    """Name many recordings in parallel, and write a file for each. See docs/batches.md.

    A profile that fails raises nothing: see `Batch.failed`. Where Python starts workers afresh, as
    on macOS and from 3.14, call this under `if __name__ == "__main__":`.

    - `paths`: files, and folders to search to any depth.
    - `output`: the folder to write to. It may be None if `merge` is given.
    - `format`: "folded", "perf-script", "pprof", "otlp", "callgraph", "callgrind", "flamegraph" or
      "parquet".
    - `symbolizer`: workers copy its settings, and its `progress` is told of each profile.
    - `lines`: add files, lines and inlined frames.
    - `weight`: "samples" or "period", as in `Result.top`.
    - `event` to `show`: the filters of `Result.filter`.
    - `merge`: a file for all the profiles added up. Its format is `merge_format`, or else that of
      its suffix, or else `format`.
    - `executor`, `jobs`: any `concurrent.futures.Executor`, or else how many local processes.
    - `force`: redo the work that an earlier run finished.
    """
    writer, size = format_named(text_of(format, "format")), _pool_size(jobs, executor)
    if not (symbolizer is None or isinstance(symbolizer, Symbolizer)):
        raise WrongType(f"symbolizer must be a Symbolizer, not a {type(symbolizer).__name__}")
    if paths is None or (output is None and merge is None):
        raise WrongType(f"{'paths' if paths is None else 'output'} must be a path, not None")
    given = [Path(path_of(path, "paths")) for path in paths_of(paths, "paths")]
    merged = None if merge is None else Path(path_of(merge, "merge"))
    if merge_format is None:
        merged_writer = format_for(merged.name, writer) if merged else writer
    else:
        merged_writer = format_named(text_of(merge_format, "merge_format"))
    merged_output = plan_merge(merged, merged_writer, given) if merged else None
    settings = (symbolizer or Symbolizer()).settings
    job = Job(
        settings=replace(settings, progress=silent),
        lines=flag(lines, "lines"),
        weight=weight_of(weight),
        filter=filter_of(
            event,
            pid=pid,
            comm=comm,
            time=time,
            function=function,
            tid=tid,
            module=module,
            ignore=ignore,
            hide=hide,
            show=show,
        ),
        merging=Merging.STACKS if merged else None,
        force=flag(force, "force"),
    )
    folder = None if output is None else _made_folder(path_of(output, "output"))
    if folder:
        job = replace(job, survey=survey(settings, folder, merged))
    outcomes = {task: job.finished(task) for task in plan(given, folder, writer, merged)}
    waiting = [task for task, outcome in outcomes.items() if outcome is None]
    shares = shares_of(waiting, size) if merged and not executor else ([task] for task in waiting)
    merger, namings = Merge(keep_samples=False), dict[str, Naming]()
    with closing(run(job, shares, settings.progress, size, executor)) as work:
        for task, outcome, naming, parts in work:
            outcomes[task] = outcome
            if naming:
                namings[os.path.realpath(task.source)] = naming
            for part in parts:
                merger.add_part(part)
    whole = merger.finish()
    if merged_output and whole:
        job.write_merge(merged_output, whole, namings)
    ignored = (task.path for task, outcome in outcomes.items() if outcome is None)
    return Batch(filter(None, outcomes.values()), ignored, merged if whole else None)


def named_by_workers(
    settings: Settings, paths: Sequence[StrPath], *, lines: bool
) -> Iterator[Result]:
    """As `symbolize` gives them one by one, with its warnings and errors."""
    parts = _parts(settings, ([task] for task in _tasks(paths)), lines=lines)
    return (Result(recording) for part in parts if (recording := part.finish()))


def merged_by_workers(settings: Settings, paths: Sequence[StrPath], *, lines: bool) -> Result:
    """As `merge` makes of `named_by_workers`. There must be a path."""
    merger = Merge(keep_samples=True)
    for part in _parts(settings, shares_of(_tasks(paths), cores()), lines=lines):
        merger.add_part(part)
    whole = merger.finish()
    assert whole is not None
    return Result(whole)


def _tasks(paths: Sequence[StrPath]) -> list[Task]:
    return [Task(Path(path), Path(path), is_expected=True) for path in paths]


def _parts(settings: Settings, shares: Iterable[Share], *, lines: bool) -> Iterator[Merge]:
    job = Job(replace(settings, progress=silent), lines, Merging.SAMPLES)
    with closing(run(job, shares, settings.progress, cores())) as work:
        for task, outcome, _, parts in work:
            assert outcome is not None
            if outcome.state is State.FAILED:
                raise FileError(task.path, outcome.error or "")
            for warning in outcome.warnings:
                _log.warning("%s: %s", task.path, warning)
            yield from parts


def _pool_size(jobs: Any, executor: Any) -> int:
    if not (executor is None or hasattr(executor, "submit")):
        raise WrongType(f"executor must be an Executor, not a {type(executor).__name__}")
    if jobs is not None and (integer(jobs, "jobs", -(1 << 63)) < 1 or executor):
        raise UsageError("jobs sizes the local pool: it is 1 or more, and needs no executor")
    return cores() if jobs is None else int(jobs)


def _made_folder(name: StrPath) -> Path:
    folder = Path(os.path.realpath(name))
    with blame(name):
        (folder / FOLDER).mkdir(parents=True, exist_ok=True)
    return folder
