/* What every reader's scan fills: samples, the tree of their stacks, and their distinct sites. */
#ifndef SYM_RECORDER_H
#define SYM_RECORDER_H

#include "core/base/intern.h"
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
    uint32_t event, stack;
    uint32_t tag; /* the reader's own */
} sym_sample;

/* The last stack of a thread, root first. */
typedef struct {
    sym_vec sites; /* sym_site */
    sym_vec nodes; /* uint32 */
} sym_last_stack;

/* Valid when zeroed. */
typedef struct {
    sym_vec samples; /* sym_sample */
    sym_vec sites;   /* sym_site */
    sym_stack_builder stacks;
    sym_vec stack; /* sym_site: the stack being read, leaf first */
    sym_last_stack last_stacks[SYM_REMEMBERED_THREADS];
    void *slots;
    size_t slot_count;
} sym_recorder;

void sym_recorder_free(sym_recorder *recorder);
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

/* Ends the stack being read, which is of this thread, and gives its node. */
sym_error sym_record_stack(sym_recorder *recorder, int32_t tid, uint32_t *stack);

/* Ends the stack being read, and adds a sample that has it. */
sym_error sym_record_sample(sym_recorder *recorder, sym_sample sample);

#endif
