import pytest

from benchmarks.harness import best_of

ROWS = []


def duration(seconds):
    return next(
        f"{seconds / scale:.3g} {unit}"
        for scale, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
        if seconds >= scale or unit == "ns"
    )


@pytest.fixture
def compare(benchmark, tmp_path, monkeypatch):
    """Times `ours` and `peer`, each at its best of as many rounds, and fails on a miss.

    `reach` is the least ratio of the peer's time to ours. `per` is how many items a round has.
    `start_up` and `peer_start_up` are seconds of each round that do not count.
    """
    monkeypatch.setenv("SYMBOLIZER_CACHE_DIR", str(tmp_path / "cache"))

    def run(
        work,
        ours,
        peer_name,
        peer,
        *,
        reach,
        rounds=5,
        per=1,
        most_mib=None,
        start_up=0,
        peer_start_up=0,
    ):
        peer_times = []
        # A shared host changes speed every few seconds, so the two take turns.
        benchmark.pedantic(ours, setup=lambda: peer_times.append(best_of(1, peer)), rounds=rounds)
        theirs = min(peer_times) - peer_start_up
        best, peak = benchmark.stats.stats.min - start_up, getattr(ours, "peak_mib", None)
        met = theirs / best >= reach and not (most_mib and peak > most_mib)
        benchmark.extra_info.update(peer=peer_name, peer_seconds=theirs, ratio=theirs / best)
        ROWS.append(
            f"| {work} | {duration(best / per)}{f', {peak:.0f} MiB' if peak else ''} "
            f"| {peer_name}: {duration(theirs / per)} | {theirs / best:.3g} "
            f"| {reach:.3g}{f', {most_mib} MiB' if most_mib else ''}"
            f"{'' if met else ' **missed**'} |"
        )
        if not met:
            pytest.fail(ROWS[-1], pytrace=False)

    return run


@pytest.fixture
def at_most(benchmark):
    """Runs `measure` for some MiB and a note, and fails if those pass `most` times the limit."""

    def run(work, measure, limit_name, limit_mib, *, most):
        mib, note = benchmark.pedantic(measure, rounds=1)
        met = mib <= most * limit_mib
        ROWS.append(
            f"| {work} | {mib} MiB, {note} | {limit_name}: {limit_mib} MiB | {mib / limit_mib:.3g} "
            f"| at most {most}{'' if met else ' **missed**'} |"
        )
        if not met:
            pytest.fail(ROWS[-1], pytrace=False)

    return run


def pytest_terminal_summary(terminalreporter):
    for line in ("", "| work | symbolizer | peer | ratio | target |", "|---" * 5 + "|", *ROWS):
        terminalreporter.write_line(line)
