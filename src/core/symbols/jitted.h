/* The files that `perf inject --jit` writes: ELF files of one function, for 64 bits and
 * little-endian. A recording has thousands, so all are read in one call. */
#ifndef SYM_JITTED_H
#define SYM_JITTED_H

#include "core/base/strings.h"

/* cffi: begin */
/* Most files are far smaller. One of this size is left to the module table. */
#define SYM_INJECTED_SIZE_LIMIT 65536

typedef struct {
    uint64_t address, size, offset;
    uint8_t may_have_lines;
} sym_only_function;

/* For each path, the function of the small regular file there, if that has the build-id and just
 * one function, which fills a section. For any other, `size` is 0. Appends to `names` a name and
 * a NUL for each path. */
sym_error sym_jitted_files(const sym_strings *paths, const sym_strings *build_ids,
                           sym_only_function *functions, sym_vec *names);
/* cffi: end */

/* As above for a file's content. Returns the name without its `@VERSION`, or an empty one. */
sym_cursor sym_jitted_function(sym_cursor file, sym_cursor build_id, sym_only_function *out);

#endif
