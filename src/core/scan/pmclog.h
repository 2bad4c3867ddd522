/* The scan of a FreeBSD hwpmc log, binary or as `pmcstat -R` prints it. Call chains go to the
 * recorder, with the pmcid as their event and the record's own time; the rest goes to Python.
 * Up to FreeBSD 11 their tag is the rest of that time, which is alike within one clock tick. */
#ifndef SYM_PMCLOG_H
#define SYM_PMCLOG_H

#include "core/scan/recorder.h"

/* cffi: begin */
/* Valid when zeroed. */
typedef struct {
    sym_side_records side_records;
    uint64_t skipped; /* records or lines that could not be read */
    bool is_damaged, is_cut;
    bool has_high_kernel; /* it lies in the upper half of 64 bits */

    /* A binary log's layout. */
    bool big_endian;
    bool is_short;   /* FreeBSD 11 and earlier: a 12-byte header with the time of day */
    uint8_t width;   /* of an address */
    uint32_t wanted; /* a bit for each type of record to set aside */

    /* The sample being read. */
    sym_sample sample;
    bool in_sample, in_kernel, at_return;
    uint64_t leaf, announced;

    uint64_t lines, first_skipped_line;
    size_t last_line_size;
} sym_pmclog_scan;

/* Scans whole records from the start of `data`, and sets `used` to their size. It stops before a
 * record that is incomplete or, setting `is_damaged`, that is none. */
sym_error sym_pmclog_scan_records(sym_pmclog_scan *scan, sym_recorder *recorder,
                                  const uint8_t *data, size_t size, size_t *used);

/* Scans whole lines of text. */
sym_error sym_pmclog_scan_lines(sym_pmclog_scan *scan, sym_recorder *recorder, const uint8_t *data,
                                size_t size);

/* Ends the text, with what follows the last newline. A sample that is cut short is left out. */
sym_error sym_pmclog_scan_end(sym_pmclog_scan *scan, sym_recorder *recorder, const uint8_t *data,
                              size_t size);
void sym_pmclog_scan_free(sym_pmclog_scan *scan);
/* cffi: end */

#endif
