/* What every reader's scan fills: samples, their interned stacks, and their distinct sites. */
#ifndef SYM_RECORDER_H
#define SYM_RECORDER_H

#include "core/base/intern.h"

/* cffi: begin */
/* A site's flags. From SYM_TAG_SHIFT upwards they hold a number that is the reader's own. */
#define SYM_SITE_KERNEL 1
#define SYM_SITE_RETURN 2 /* a return address: its call is at the address minus 1 */
#define SYM_SITE_LINK 8   /* a return address that was in the link register */
#define SYM_TAG_SHIFT 4

#define SYM_KERNEL_PID -1
#define SYM_FOREIGN_PID -2 /* a hypervisor or guest, whose mappings are not followed */
#define SYM_MAX_DEPTH 65536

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

/* Valid when zeroed. */
typedef struct {
    sym_vec samples;     /* sym_sample */
    sym_vec sites;       /* sym_site */
    sym_interner stacks; /* of uint32 site numbers, leaf first */
    sym_vec stack;       /* the frames of the stack being read */
    void *slots;
    size_t slot_count;
} sym_recorder;

void sym_recorder_free(sym_recorder *recorder);
/* cffi: end */

/* Adds a frame, leaf first, to the stack being read. */
sym_error sym_record_frame(sym_recorder *recorder, sym_site site);

/* The same for several frames, whose cache misses then overlap. */
sym_error sym_record_frames(sym_recorder *recorder, const sym_site *sites, size_t count);

/* Ends the stack being read and gives its number. */
sym_error sym_record_stack(sym_recorder *recorder, uint32_t *stack);

/* Ends the stack being read, and adds a sample that has it. */
sym_error sym_record_sample(sym_recorder *recorder, sym_sample sample);

#endif
