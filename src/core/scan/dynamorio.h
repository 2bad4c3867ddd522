/* DynamoRIO's text logs: its dumps of traces, and the samples of `-prof_pcs`. */
#ifndef SYM_DYNAMORIO_H
#define SYM_DYNAMORIO_H

#include "core/base/base.h"

/* cffi: begin */
/* Run-time addresses `first` to `last` of the code cache were made from the one at `origin`. */
typedef struct {
    uint64_t first, last, origin;
} sym_translation;

/* Valid when zeroed. */
typedef struct {
    sym_vec ranges;         /* sym_translation */
    sym_vec sampled_traces; /* the same: a trace from its start to a sample, and its first origin */
    sym_vec listings;       /* uint64: where in the text each trace's original code starts */
    size_t whole, damaged, without_origins; /* counts of traces; of samples, only damaged lines */
    bool is_foreign;                        /* the code is not x86 */
} sym_dynamorio_log;

sym_error sym_trace_dump_scan(const uint8_t *text, size_t size, sym_dynamorio_log *log);
sym_error sym_pc_samples_scan(const uint8_t *text, size_t size, sym_dynamorio_log *log);
/* cffi: end */

#endif
