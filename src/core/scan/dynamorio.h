/* DynamoRIO's text logs: its dumps of traces, and the samples of `-prof_pcs`. */
#ifndef SYM_DYNAMORIO_H
#define SYM_DYNAMORIO_H

#include "core/base/base.h"

/* cffi: begin */
/* Run-time addresses `first` to `last` of the code cache were made from the one at `origin`. */
typedef struct {
    uint64_t first, last, origin;
} sym_translation;

typedef struct {
    size_t whole, damaged, without_origins;
    bool is_foreign; /* the code is not x86 */
} sym_trace_counts;

sym_error sym_trace_dump_scan(const uint8_t *text, size_t size, sym_vec *translations,
                              sym_trace_counts *counts);

/* `address` lies `offset` bytes into the trace or basic block that was made from `tag` on. */
typedef struct {
    uint64_t address, offset, tag;
    uint8_t is_trace;
} sym_cache_sample;

/* Each line about the code cache that cannot be read adds to `damaged`. */
sym_error sym_pc_samples_scan(const uint8_t *text, size_t size, sym_vec *samples, size_t *damaged);
/* cffi: end */

#endif
