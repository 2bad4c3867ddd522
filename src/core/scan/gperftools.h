/* The scan of gperftools' profiles and of jemalloc's heap dumps: raw stacks with their counts. */
#ifndef SYM_GPERFTOOLS_H
#define SYM_GPERFTOOLS_H

#include "core/scan/recorder.h"

/* cffi: begin */
#define SYM_MOST_COUNTS 4

/* Valid when zeroed. The lines of the memory map, and `name = value` lines, are side records. */
typedef struct {
    unsigned counts_per_stack; /* in text: 4 for a heap, 2 for contention. Set by the caller */
    sym_vec counts;            /* uint64, that many for each sample */
    sym_side_records side_records;
    uint64_t lines, skipped, first_skipped_line;
    bool is_cut, in_map;
    bool awaits_counts; /* jemalloc has given a stack, whose counts follow on another line */
    size_t used;        /* how many bytes the last call of `_words` took */
} sym_gperftools_scan;

/* Scans whole lines of a heap or contention profile. */
sym_error sym_gperftools_scan_lines(sym_gperftools_scan *scan, sym_recorder *recorder,
                                    const uint8_t *data, size_t size);

/* Ends the text, with what follows the last newline. A stack that may be cut short is left out. */
sym_error sym_gperftools_scan_end(sym_gperftools_scan *scan, sym_recorder *recorder,
                                  const uint8_t *data, size_t size);

/* Scans the whole records of a CPU profile, each with one count. Their trailer sets `in_map`, and
 * a record that cannot be one sets `is_cut`. */
sym_error sym_gperftools_scan_words(sym_gperftools_scan *scan, sym_recorder *recorder,
                                    const uint8_t *data, size_t size, unsigned word_size,
                                    bool big_endian);
void sym_gperftools_scan_free(sym_gperftools_scan *scan);
/* cffi: end */

#endif
