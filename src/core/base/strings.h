/* Columns of strings, each a slice of one blob. */
#ifndef SYM_STRINGS_H
#define SYM_STRINGS_H

#include "core/base/cursor.h"

/* cffi: begin */
/* String i is the sizes[i] bytes at blob + starts[i]. */
typedef struct {
    const uint8_t *blob;
    size_t blob_size;
    const uint64_t *starts;
    const uint32_t *sizes;
    size_t count;
} sym_strings;

/* Measures NUL-terminated strings. One that does not end within the blob, or within `longest`
 * bytes, gets size 0. Fails once more than `budget` bytes have been scanned. */
sym_error sym_strings_measure(const uint8_t *blob, size_t blob_size, const uint64_t *starts,
                              size_t count, uint32_t longest, uint64_t budget, uint32_t *sizes);

/* out[i] = how many bytes lead string i that are (`equal`) or are not `byte`. */
sym_error sym_strings_span(const sym_strings *strings, uint8_t byte, bool equal, uint32_t *out);

/* Writes strings ids[0], ids[1] ... one after the other into `out`, which they fill exactly. */
sym_error sym_strings_join(const sym_strings *strings, const uint32_t *ids, size_t id_count,
                           uint8_t *out, size_t out_size);

/* ids[i] = a number that strings equal to string i share, from 0 in order of first sight. */
sym_error sym_strings_number(const sym_strings *strings, uint32_t *ids);

typedef struct {
    const uint8_t *cells;
    size_t width; /* of each, in bytes */
} sym_column;

/* The same for the `count` rows of a table. Appends to `firsts` an int64 for each new number: the
 * row that has it first. */
sym_error sym_rows_number(const sym_column *columns, size_t column_count, size_t count,
                          uint32_t *ids, sym_vec *firsts);
/* cffi: end */

/* A failed cursor if there is no such string, or it does not lie within the blob. */
SYM_INLINE sym_cursor sym_string_at(const sym_strings *strings, size_t index)
{
    sym_cursor c = sym_cursor_over(strings->blob, strings->blob_size, false);
    if (index >= strings->count) {
        sym_fail(&c);
        return c;
    }
    sym_seek(&c, strings->starts[index]);
    return sym_slice(&c, strings->sizes[index]);
}

/* Appends what is left of `text`, and a NUL, to a vec of bytes. */
static inline sym_error sym_append_terminated(sym_vec *bytes, sym_cursor text)
{
    size_t size = sym_left(&text);
    SYM_TRY(sym_vec_append(bytes, sym_bytes(&text, size), size, 1));
    return SYM_PUSH(bytes, uint8_t, 0);
}

#endif
