/* One sample of a perf.data file: its fields, and the frames of its call chain. */
#ifndef SYM_PERF_SAMPLE_H
#define SYM_PERF_SAMPLE_H

#include "core/base/cursor.h"
#include "core/scan/perf_event.h"
#include "core/scan/recorder.h"

/* cffi: begin */
typedef struct {
    uint64_t sample_type, read_format, branch_sample_type, user_registers, period;
    bool sample_id_all, inherit;
    bool may_be_off_cpu;
} sym_perf_attr;
/* cffi: end */

typedef struct {
    sym_sample sample; /* its tag is the tid in the record's own field */
    unsigned mode;
    bool has_ip, has_cookie, is_precise, is_all_stack;
    uint64_t ip, cookie;
    sym_cursor counters; /* a value, an id and perhaps more for each */
    sym_cursor chain;
    sym_cursor calls; /* an LBR call stack: from, to and flags of each call, innermost first */
    uint64_t abi;     /* of the user registers; none in a kernel thread */
    sym_cursor registers, stack;
} sym_perf_sample;

/* Fills a zeroed sample from a record's `misc` and body, which fails if it is damaged. */
void sym_perf_parse_sample(const sym_perf_attr *attr, unsigned misc, sym_cursor *body,
                           sym_perf_sample *p);

/* Adds the sample's frames to the stack being read, and sets its cookie if its chain has one. */
sym_error sym_perf_record_chain(sym_recorder *recorder, sym_perf_sample *p);

/* Where the sample's process was running, or was interrupted; 0 if the chain does not say. */
uint64_t sym_perf_user_address(const sym_perf_sample *p);

/* The size of those 8-byte `fields` that `present` has. */
SYM_INLINE uint64_t sym_perf_size_of(uint64_t present, uint64_t fields)
{
    return 8 * (uint64_t)__builtin_popcountll(present & fields);
}

SYM_INLINE sym_cursor sym_perf_array(sym_cursor *c, uint64_t count, uint64_t element_size)
{
    return sym_slice(c, count > SIZE_MAX / element_size ? UINT64_MAX : count * element_size);
}

/* A group's times come before its counters; a lone counter's lie between its value and its id. */
SYM_INLINE uint64_t sym_perf_times_in_counter(uint64_t format)
{
    return format & PERF_FORMAT_GROUP ? 0 : sym_perf_size_of(format, PERF_FORMAT_TIMES);
}

#endif
