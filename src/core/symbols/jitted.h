/* The files that `perf inject --jit` writes: ELF files of one function, for 64 bits and
 * little-endian. A recording has thousands, so all that naming needs is taken in one call. */
#ifndef SYM_JITTED_H
#define SYM_JITTED_H

#include "core/base/cursor.h"

/* cffi: begin */
typedef struct {
    const char *name; /* in the file, and without its `@VERSION` */
    size_t name_size;
    uint64_t address, size, offset;
    bool may_have_lines;
} sym_only_function;

/* False unless the file has this build-id, and one function, which fills a section. */
bool sym_jitted_function(const char *file, size_t size, const char *build_id, size_t id_size,
                         sym_only_function *out);
/* cffi: end */

#endif
