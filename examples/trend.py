"""Find the release that made a program slower, from old recordings and the packages that ran.

`python trend.py PROFILES OUTPUT [PACKAGE_OR_FOLDER...]`. PROFILES has a folder of recordings for
each release. OUTPUT gets a Parquet file for each recording, which keeps its names once the
packages are gone. Run it again as recordings arrive: it names only the new ones.
"""

import sys
from pathlib import Path
from statistics import fmean

import symbolizer


def main(profiles: str, output: str, *packages: str) -> None:
    with symbolizer.Symbolizer(search=packages) as finder:
        batch = symbolizer.symbolize_many(profiles, output, "parquet", symbolizer=finder)
        for outcome in batch.failed:
            print(f"{outcome.path}: {outcome.error}")
        series = symbolizer.trend(finder.symbolize(one.output) for one in batch if one.output)
        print(series.text(10))

        worst = next((row for row in series if became_slower(row, series.profiles)), None)
        if worst is None:
            print("\nNo function became slower.")
            return
        step = series.profiles.index(worst.changed_at)
        good, bad = (Path(path).parent for path in series.profiles[step - 1 : step + 1])
        print(f"\n{worst.function} became slower in {bad.name}, after {good.name}:")
        print(symbolizer.diff(finder.symbolize(good), finder.symbolize(bad), 5, absolute=True))


def became_slower(row: symbolizer.TrendRow, profiles: list[str]) -> bool:
    if row.changed_at is None:
        return False
    step = profiles.index(row.changed_at)
    return fmean(row.self[step:]) > fmean(row.self[:step])


if __name__ == "__main__":
    main(*sys.argv[1:])
