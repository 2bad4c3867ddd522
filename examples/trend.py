"""Follow the hottest functions through a folder of recordings.

`python trend.py PROFILES OUTPUT [SEARCH_FOLDER...]`. OUTPUT gets a Parquet file for each
recording, which keeps its names once the binaries are gone. Run it again as recordings arrive.
"""

import sys

import pandas as pd

import symbolizer


def main(profiles: str, output: str, *search: str) -> None:
    with symbolizer.Symbolizer(search=search) as finder:
        batch = symbolizer.symbolize_many(profiles, output, "parquet", symbolizer=finder)
    print(batch)

    columns = ["recorded_at", "event", "label", "count"]
    samples = pd.read_parquet(output, columns=columns)
    event = samples.groupby("event", observed=True)["count"].sum().idxmax()
    samples = samples[samples["event"] == event]
    counts = samples.pivot_table("count", "recorded_at", "label", "sum", 0, observed=True)
    shares = 100 * counts.div(counts.sum(axis=1), axis=0)
    print(f"\nSelf share of {event}, in percent:")
    print(shares[counts.sum().nlargest(5).index].astype(float).round(1).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
