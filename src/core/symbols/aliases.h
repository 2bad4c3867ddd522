/* Turns symbols into the ranges that they name: where each ends, and which of its aliases wins. */
#ifndef SYM_ALIASES_H
#define SYM_ALIASES_H

#include "core/base/base.h"
#include "core/base/strings.h"

#define SYM_BETWEEN_NAMES " | "
#define SYM_MORE_NAMES "..."
enum { SYM_OLD_VERSION = 16 }; /* the binding of a symbol that only old programs can link to */

/* cffi: begin */
/* Symbols that may name code, as columns. One without a size ends at its `reach` or sooner. */
typedef struct {
    uint64_t *start, *size, *reach;
    uint8_t *binding; /* as ELF numbers them */
    uint64_t *name_start;
    uint32_t *name_size;
    size_t count;
} sym_functions;

/* For each range, some names with SYM_BETWEEN_NAMES between them, or nothing. Starts zeroed. */
typedef struct {
    sym_vec bytes;
    uint32_t *sizes;
} sym_listed_names;

/* One symbol for each distinct range. The arrays have room for every symbol. */
typedef struct {
    uint32_t *row;
    uint64_t *last;
    sym_listed_names aliases; /* all names of a range that has several, the best first */
    sym_listed_names folded;  /* what to call a range that is the code of several functions */
    size_t count;
} sym_chosen_functions;

/* `order` lists the rows by their starts, and their names lie in `text`. A symbol without a size
 * ends before the next symbol, or the next of the ascending `boundaries`. */
sym_error sym_choose_functions(const sym_functions *functions, const int64_t *order,
                               const uint8_t *text, size_t text_size, const uint64_t *boundaries,
                               size_t boundary_count, sym_chosen_functions *out);
/* cffi: end */

#endif
