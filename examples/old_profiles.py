"""Make a flame graph of each recording in a folder, and say what is missing from which.

`python old_profiles.py PROFILES OUTPUT [SEARCH_FOLDER...]`. Run it again when more binaries have
turned up: it redoes only the recordings that gain from them.
"""

import sys

import symbolizer


def main(profiles: str, output: str, *search: str) -> None:
    with symbolizer.Symbolizer(search=search) as finder:
        batch = symbolizer.symbolize_many(profiles, output, "flamegraph", symbolizer=finder)
        print(batch)
        for outcome in batch:
            if outcome.error:
                print(f"\n{outcome.path}: {outcome.error}")
            elif outcome.named_share < 0.5:
                print(f"\n{finder.symbolize(outcome.path).diagnose()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
