/* The scan of a perf.data record stream: samples go to the recorder, the rest back to Python. */
#ifndef SYM_PERF_DATA_H
#define SYM_PERF_DATA_H

#include "core/scan/recorder.h"
#include "core/unwind/capture.h"
#include "_lookup.h"
#include "core/scan/perf_sample.h"

/* cffi: begin */
typedef struct {
    const sym_perf_attr *attrs;
    uint32_t attr_count;
    const sym_tree *ids; /* an event id's attr, or SYM_NONE */
    bool big_endian;
    sym_machine machine;
    bool keeps_data_mappings;
    uint64_t sample_count, unreadable_samples, lost_records, lost_samples;
    uint64_t copy_count, link_count; /* of samples with a stack copy, or only a link register */
    uint64_t unknown_records;
    uint32_t first_unknown_type;
    uint64_t payload_left; /* of a record whose payload lies outside its own size */
    sym_vec packed;     /* uint8: the content of compressed records */
    sym_vec captures;   /* sym_capture, pointing into the data last scanned */
    sym_side_records side_records;  /* whole records that describe processes or the recording */
    bool cookies_are_times; /* no sample has one, and a deferred chain is for the sample of its time */
    sym_interner counters;  /* an id, and a tid where each thread counts alone */
    sym_vec counter_values; /* uint64: what each last read */
} sym_perf_scan;

/* Scans whole records from the start of `data`, and sets `used` to their size. It stops before a
 * record that is incomplete or invalid, and before an attr or event ids, which change how samples
 * are read. Without a recorder, it finds only the samples' captures. */
sym_error sym_perf_scan_records(sym_perf_scan *scan, sym_recorder *recorder, const uint8_t *data,
                                size_t size, size_t *used);
void sym_perf_scan_free(sym_perf_scan *scan);

typedef struct {
    uint64_t id_start, id_end; /* in the table */
    uint8_t is_padded;         /* the id's size is not stated */
    uint8_t in_kernel;
} sym_perf_build_id;

/* Reads a table of build-ids up to any damage, without guests' files and ids of zeros. Appends a
 * path and a NUL to `paths` for each entry. */
sym_error sym_perf_build_ids(const uint8_t *table, size_t size, bool big_endian, sym_vec *entries,
                             sym_vec *paths);
/* cffi: end */

#endif
