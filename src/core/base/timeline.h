/* Intervals with lifetimes, for many address spaces at once.
 *
 * A timeline is a log of writes in time order. A write gives a range of one space a value, which
 * lives until later writes cover it. Removing is writing a value that means nothing is there. */
#ifndef SYM_TIMELINE_H
#define SYM_TIMELINE_H

#include "core/base/base.h"

/* cffi: begin */
/* A value with this bit hands the question to space `value & ~SYM_INHERIT`, as it was just before
 * the write: a fork costs one write, however much the parent had mapped. */
#define SYM_INHERIT 0x80000000

typedef struct {
    uint64_t time, first, last;
    uint32_t space, value;
} sym_write;

typedef struct sym_timeline sym_timeline;

/* `writes` is in time order and outlives the timeline. Spaces are numbered from 0. */
sym_error sym_timeline_build(const sym_write *writes, size_t count, uint32_t space_count,
                             sym_timeline **out);
void sym_timeline_free(sym_timeline *timeline);

/* One space after its last write, as sym_tree_flatten gives it. Inheritance is not followed. */
sym_error sym_timeline_latest(const sym_timeline *timeline, uint32_t space, sym_vec *starts,
                              sym_vec *owners);

/* One log of writes, kept as timelines from the oldest to the newest so that it can grow. Only a
 * history of one timeline may have several processes: space i is then that of pids[i], which
 * ascend. Without `pids`, every process is space 0. */
typedef struct {
    const sym_timeline *const *levels;
    size_t level_count;
    const int32_t *pids;
    uint32_t pid_count;
} sym_history;

/* values[i] = what addresses[i] of process pids[i] held at times[i], or 0. Without `times`, what it
 * holds in the end. Unless it is NULL, steady_until[i] = a time up to which, inclusive, the value
 * there stays the same. */
void sym_history_query(const sym_history *history, const int32_t *pids, const uint64_t *addresses,
                       const uint64_t *times, size_t count, uint32_t *values,
                       uint64_t *steady_until);
/* cffi: end */

#endif
