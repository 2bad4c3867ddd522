"""Workers join shares of the recordings, and the result is that of adding them up one by one."""

import io
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pytest

from symbolizer import Result, Symbolizer, merge, symbolize_many
from symbolizer.analysis.merging import Merge, partial_merges
from symbolizer.batch import workers
from symbolizer.batch.job import Job, Merging
from symbolizer.batch.outputs import Task
from symbolizer.settings import silent
from tests.support.pprof import Pprof
from tests.support.tools import parse_folded


def profile(path, unit, *frames):
    """One sample in each function of each module."""
    made = Pprof(("cpu", unit))
    for id, (module, function) in enumerate(frames, 1):
        made.function(id, function).mapping(id, id << 16, id + 1 << 16, 0, module)
        made.location(id, id, id << 16, (id, 0)).sample([id], [id])
    return made.write(path)


def task(path):
    return Task(path, path, is_expected=True)


@pytest.fixture
def results(tmp_path):
    """Only some of them tell two modules apart, or two functions of a script."""
    runs = [
        ("nanoseconds", ("/web/1/app", "work"), ("//anon", "JS:*run /a.js:1:1")),
        ("nanoseconds", ("/db/2/app", "work"), ("//anon", "JS:*run /a.js:7:1")),
        ("bytes", ("/web/1/app", "work")),
        ("bytes", ("/db/1/app", "work")),
        ("nanoseconds", ("/web/3/app", "work"), ("/db/3/app", "work")),
        ("nanoseconds", ("/l/libz.so.1.2", "inflate"), ("//anon", "JS:~run /a.js:9:1")),
        ("nanoseconds", ("/l/libz.so.1.3", "inflate")),
    ]
    paths = [profile(tmp_path / f"{number}.pb", *run) for number, run in enumerate(runs)]
    return list(map(Symbolizer().symbolize, paths))


def as_pprof(result):
    result.write(stream := io.BytesIO(), "pprof")
    return stream.getvalue()


@pytest.mark.parametrize("keep_samples", [True, False])
@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_shares_of_any_size_give_the_same_merge(results, keep_samples, size):
    merger = Merge(keep_samples=keep_samples)
    for start in range(0, len(results), size):
        share = [result.resolved for result in results[start : start + size]]
        for part in partial_merges(share, keep_samples=keep_samples):
            merger.add_part(pickle.loads(pickle.dumps(part)))
    merged = Result(merger.finish())
    rows = {(row.event, row.module, row.function): row.self for row in merged.top(None)}
    assert rows == {
        ("cpu", "web/app", "work"): 2,
        ("cpu", "db/app", "work"): 3,
        ("cpu", "//anon", "run"): 6,
        ("cpu", "libz.so", "inflate"): 2,
        ("cpu (bytes)", "web/app", "work"): 1,
        ("cpu (bytes)", "db/app", "work"): 1,
    }
    assert as_pprof(merged) == as_pprof(merge(results, keep_samples=keep_samples))


@pytest.mark.parametrize("count", [0, 1, 5, 200])
def test_shares_have_each_task_in_order_and_end_with_single_ones(tmp_path, count):
    tasks = [task(tmp_path / str(number)) for number in range(count)]
    shares = list(workers.shares_of(tasks, workers=2))
    assert list(chain.from_iterable(shares)) == tasks
    assert all(len(share) == 1 for share in shares[-2:])
    assert len(shares) <= 20


def test_large_files_are_not_shared(tmp_path):
    with (large := tmp_path / "large").open("wb") as stream:
        stream.truncate(1 << 30)
    assert {len(share) for share in workers.shares_of([task(large)] * 50, workers=2)} == {1}


def test_a_task_that_raises_fails_without_the_rest_of_its_share(tmp_path, monkeypatch):
    paths = [profile(tmp_path / name, "bytes", ("/app", name)) for name in ("a", "bad", "c")]
    symbolize = Symbolizer.symbolize

    def failing(symbolizer, path, **options):
        if path.name == "bad":
            raise RuntimeError("unforeseen")
        return symbolize(symbolizer, path, **options)

    monkeypatch.setattr(Symbolizer, "symbolize", failing)
    job, merger = Job(Symbolizer().settings, False, Merging.STACKS), Merge(keep_samples=False)
    with ThreadPoolExecutor(1) as executor:
        finished = list(workers.run(job, [list(map(task, paths))], silent, 1, executor))
    assert [done.outcome.error for done in finished] == [None, "RuntimeError: unforeseen", None]
    for part in chain.from_iterable(done.parts for done in finished):
        merger.add_part(part)
    assert sorted(row.function for row in Result(merger.finish()).top()) == ["a", "c"]


def store_that_kills_its_process(request):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_that_dies_amid_a_share_loses_only_the_profile_that_killed_it(tmp_path):
    names = [f"f{number}" for number in range(40)]
    paths = [profile(tmp_path / name, "bytes", ("/app", name)) for name in names]
    unnamed = Pprof(("cpu", "bytes")).mapping(1, 0x1000, 0x2000, 0, "/lost", "ab" * 20)
    paths.insert(5, unnamed.location(1, 1, 0x1100).sample([1], [1]).write(tmp_path / "fatal"))
    assert len(next(workers.shares_of(list(map(task, paths)), workers=2))) > 6

    finder, merged = Symbolizer(sources=store_that_kills_its_process), tmp_path / "all.folded"
    batch = symbolize_many(paths, None, merge=merged, symbolizer=finder, jobs=2)

    assert [outcome.path.name for outcome in batch.failed] == ["fatal"]
    stacks = parse_folded(merged.read_text())
    assert sorted(stack[-1] for stack in stacks) == sorted(names)
    assert set(stacks.values()) == {1}
