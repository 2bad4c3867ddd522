"""Analyse a recording with pandas: `python hot_lines.py perf.data [SEARCH_FOLDER...]`."""

import sys

import symbolizer

recording, *search = sys.argv[1:]
result = symbolizer.Symbolizer(search=search).symbolize(recording, lines=True)
result = result.filter(event=result.events[0])
samples, stacks, frames = (result.to_pandas(name) for name in ("samples", "stacks", "frames"))

print("The hottest lines:")
lines = samples.groupby(["label", "file", "line"], observed=True, dropna=False)["count"].sum()
print(lines.nlargest(5).to_string())

hottest = samples.groupby("label", observed=True)["count"].sum().idxmax()
print(f"\nThe callers of {hottest}:")
callers = stacks[stacks["depth"] == 1].merge(frames, on="frame")
calls = samples.loc[samples["label"] == hottest, ["stack", "count"]].merge(callers, on="stack")
print(calls.groupby("label", observed=True)["count"].sum().nlargest(5).to_string())
