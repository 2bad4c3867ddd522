/* Copies rows out of many tables of names into one. */
#ifndef SYM_NAMES_H
#define SYM_NAMES_H

#include "core/base/intern.h"
#include "core/base/ragged.h"
#include "core/base/strings.h"

/* cffi: begin */
/* Each row is a chain of frames, and each frame has a function, a file and a line. */
typedef struct {
    sym_ragged chains;
    const uint32_t *function, *file, *line;
    size_t frame_count;
    sym_strings raw_names, files;
    /* Each of these is NULL if nothing is known of it. */
    const uint64_t *starts, *sizes;      /* for each row */
    const uint32_t *column, *start_line; /* for each frame */
    sym_strings aliases;                 /* for each row, or none at all */
} sym_names;

/* Valid when zeroed. Each string and each frame is held once. */
typedef struct {
    sym_interner raw_names, files, aliases;
    sym_interner frames; /* five uint32 each: function, file, line, column and start line */
    sym_vec items;       /* uint32: the frames of every row, one row after the other */
    sym_vec row_aliases; /* uint32: each row's place in `aliases` plus one, or 0 */
} sym_gathered_names;

void sym_gathered_names_free(sym_gathered_names *names);

/* Appends row rows[i] of tables[table_ids[i]] to `out`, for each i below `count`. Sets lengths[i]
 * to its number of frames, starts[i] to its start or else UINT64_MAX, and sizes[i] to its size or
 * else 0. Each change of table costs time, so the rows of one should follow each other. */
sym_error sym_names_gather(sym_names *const *tables, size_t table_count, const uint32_t *table_ids,
                           const uint32_t *rows, size_t count, uint32_t *lengths, uint64_t *starts,
                           uint64_t *sizes, sym_gathered_names *out);
/* cffi: end */

#endif
