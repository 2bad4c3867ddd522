/* What every reader's scan fills: samples, the tree of their stacks, and their distinct sites.
 *
 * A thread's outer callers seldom change between samples, so only the frames beneath them are
 * looked up. Those wait in a batch, whose cache misses can overlap, and which another thread can
 * look up while the scan goes on. */
#ifndef SYM_RECORDER_H
#define SYM_RECORDER_H

#include "core/base/cursor.h"
#include "core/base/stack_tree.h"

/* cffi: begin */
/* A site's flags. From SYM_TAG_SHIFT upwards they hold a number that is the reader's own. */
#define SYM_SITE_KERNEL 1
#define SYM_SITE_RETURN 2 /* a return address: its call is at the address minus 1 */
#define SYM_SITE_LINK 8   /* a return address that was in the link register */
#define SYM_TAG_SHIFT 4

#define SYM_KERNEL_PID -1
#define SYM_FOREIGN_PID -2 /* a hypervisor or guest, whose mappings are not followed */
#define SYM_MAX_DEPTH 65536
#define SYM_REMEMBERED_THREADS 64

typedef struct {
    uint64_t address;
    int32_t pid;
    uint32_t flags;
} sym_site;

typedef struct {
    uint64_t time, period;
    int32_t pid, tid, cpu;
    uint32_t event;
    uint32_t stack; /* its place in the recorder's `stack_nodes` */
    uint32_t tag;   /* the reader's own */
} sym_sample;

/* Linux can defer a sample's user chain to a record with the same tid and cookie. */
typedef struct {
    uint64_t cookie;
    uint32_t tid, row;
} sym_deferred;

/* The `event` of a switch of threads. */
#define SYM_SWITCH_IN 0
#define SYM_SWITCH_TO_SLEEP 1
#define SYM_SWITCH_PREEMPTED 2

/* Stacks that wait to be looked up. */
typedef struct {
    sym_vec stacks; /* how each differs from its thread's last */
    sym_vec frames; /* sym_site: their new frames, leaf first */
} sym_stack_batch;

/* Valid when zeroed. */
typedef struct {
    /* What the scan writes. */
    sym_vec samples; /* sym_sample */
    sym_vec stack;   /* sym_site: the stack being read, leaf first */
    sym_vec deferring; /* sym_deferred: rows of samples */
    sym_vec deferred;  /* sym_deferred: the places of chains in `stack_nodes` */
    sym_vec switches;  /* sym_sample, whose `stack` is the number of samples before it */
    sym_stack_batch waiting;
    uint32_t stack_count;
    sym_vec last_sites[SYM_REMEMBERED_THREADS]; /* sym_site: a thread's last stack, root first */

    /* What the lookup of a batch writes. */
    sym_vec last_hashes[SYM_REMEMBERED_THREADS], last_nodes[SYM_REMEMBERED_THREADS]; /* uint32 */
    sym_vec steps;
    sym_vec sites; /* sym_site */
    void *slots;
    size_t slot_count;
    sym_stack_builder stacks;
    sym_vec stack_nodes; /* uint32: the node of each stack that was read */
} sym_recorder;

/* Looks up the stacks that wait. */
sym_error sym_recorder_flush(sym_recorder *recorder);
/* Looks up stacks that were taken from `waiting`, and empties the batch. One thread may do so for
 * each batch in turn, while another records more stacks. */
sym_error sym_recorder_look_up(sym_recorder *recorder, sym_stack_batch *batch);
void sym_stack_batch_free(sym_stack_batch *batch);
void sym_recorder_free(sym_recorder *recorder);

/* The rare records or lines that a scan leaves to Python, with their place among the samples. */
typedef struct {
    uint64_t time, samples_before;
    uint64_t end; /* in `bytes` */
} sym_side_record;

/* Valid when zeroed. */
typedef struct {
    sym_vec rows;  /* sym_side_record */
    sym_vec bytes; /* uint8 */
} sym_side_records;
/* cffi: end */

/* Gives a site's number, and adds it to `sites` if it is new. */
sym_error sym_record_site(sym_recorder *recorder, sym_site site, uint32_t *number);

/* Adds a frame, leaf first, to the stack being read. */
SYM_INLINE sym_error sym_record_frame(sym_recorder *recorder, sym_site site)
{
    if (recorder->stack.length == SYM_MAX_DEPTH)
        return SYM_TOO_LARGE;
    return sym_vec_append(&recorder->stack, &site, 1, sizeof site);
}

/* Ends the stack being read, which is of this thread, and gives its place in `stack_nodes`. */
sym_error sym_record_stack(sym_recorder *recorder, int32_t tid, uint32_t *stack);

/* Ends the stack being read, and adds a sample that has it. */
sym_error sym_record_sample(sym_recorder *recorder, sym_sample sample);

/* Marks the sample being read as one whose user chain comes later. */
static inline sym_error sym_defer_chain(sym_recorder *recorder, int32_t tid, uint64_t cookie)
{
    return SYM_PUSH(&recorder->deferring, sym_deferred, cookie, (uint32_t)tid,
                    (uint32_t)recorder->samples.length);
}

/* Ends the stack being read, which is such a chain. */
static inline sym_error sym_record_deferred(sym_recorder *recorder, int32_t tid, uint64_t cookie)
{
    uint32_t stack;
    SYM_TRY(sym_record_stack(recorder, tid, &stack));
    return SYM_PUSH(&recorder->deferred, sym_deferred, cookie, (uint32_t)tid, stack);
}

/* `when` has the thread and the time. */
static inline sym_error sym_record_switch(sym_recorder *recorder, sym_sample when, bool is_out,
                                          bool is_preempted)
{
    when.event = SYM_SWITCH_IN;
    if (is_out)
        when.event = is_preempted ? SYM_SWITCH_PREEMPTED : SYM_SWITCH_TO_SLEEP;
    when.stack = (uint32_t)recorder->samples.length;
    return sym_vec_append(&recorder->switches, &when, 1, sizeof when);
}

/* Keeps what is left of `content`. */
static inline sym_error sym_keep_side_record(sym_side_records *side_records,
                                             const sym_recorder *recorder, uint64_t time,
                                             sym_cursor content)
{
    size_t size = sym_left(&content);
    SYM_TRY(sym_vec_append(&side_records->bytes, sym_bytes(&content, size), size, 1));
    return SYM_PUSH(&side_records->rows, sym_side_record, time, recorder->samples.length,
                    side_records->bytes.length);
}

static inline void sym_side_records_free(sym_side_records *side_records)
{
    sym_vec_free(&side_records->rows);
    sym_vec_free(&side_records->bytes);
}

#endif
