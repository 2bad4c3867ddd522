"""How often `trend` flags a step in real runs: `python -m benchmarks.measure_trend`.

It records a small program 720 times, which takes a few minutes, and keeps the recordings.
In some series, `checksum`, which has about a tenth of the time, does a fifth more from run 15 on.
"""

import sys

import symbolizer
from benchmarks.harness import kept
from tests.support.tools import compile_c, run

RUNS, UNCHANGED_SERIES, STEPPED_SERIES, STEP_AT = 30, 20, 4, 15
SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define OWN __attribute__((noinline))
enum { COUNT = 2000 };
static unsigned values[COUNT], table[1 << 16];
static char text[COUNT * 12];
static volatile unsigned sink;

OWN void generate(void) { for (int i = 0; i < COUNT; i++) values[i] = rand(); }
OWN int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }
OWN void format(void) {
    char *end = text;
    for (int i = 0; i < COUNT; i++) end += sprintf(end, "%u ", values[i]);
}
OWN void parse(void) { for (char *at = text; at[0] && at[1];) sink = strtoul(at, &at, 10); }
OWN void count(void) { for (int i = 0; i < 20 * COUNT; i++) table[values[i % COUNT] * i >> 16]++; }
OWN void checksum(int length) {
    unsigned sum = 0;
    for (int i = 0; i < length; i++) sum = (sum ^ text[i & 8191]) * 16777619;
    sink = sum;
}
int main(int argc, char **argv) {
    for (int round = 0; round < 300; round++) {
        generate();
        qsort(values, COUNT, sizeof *values, compare);
        format();
        parse();
        count();
        checksum(atoi(argv[1]) * 360);
    }
}
"""


def record(folder, program, percents):
    folder.mkdir()
    for number, percent in enumerate(percents):
        options = "-q", "-N", "--no-bpf-event", "-e", "cpu-clock:u", "-F", "7919"
        run("perf", "record", *options, "-o", folder / f"{number:02}.data", program, str(percent))


def steps(name, percents):
    """For each function that is flagged in a series, the number of the run."""
    program = kept("trend-program", lambda path: compile_c(path, SOURCE, "-O1"))
    folder = kept(name, lambda path: record(path, program, percents))
    finder = symbolizer.Symbolizer()
    found = symbolizer.trend(finder.symbolize(path) for path in sorted(folder.iterdir()))
    return {row.function: found.profiles.index(row.changed_at) for row in found if row.changed_at}


def main():
    unchanged = [steps(f"trend-unchanged-{n}", [100] * RUNS) for n in range(UNCHANGED_SERIES)]
    percents = [100 if number < STEP_AT else 120 for number in range(RUNS)]
    stepped = [steps(f"trend-stepped-{n}", percents) for n in range(STEPPED_SERIES)]
    flagged = [series for series in unchanged if series]
    print(f"Unchanged: {len(flagged)} of {len(unchanged)} series have a step: {flagged}")
    print(f"A step in checksum at run {STEP_AT}: {stepped}")
    is_met = 20 * len(flagged) <= len(unchanged) and all("checksum" in one for one in stepped)
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
