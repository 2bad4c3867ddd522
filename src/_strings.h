/* Columns of strings, each a slice of one blob. */
#ifndef SYM_STRINGS_H
#define SYM_STRINGS_H

#include "_base.h"

/* cffi: begin */
/* Measures NUL-terminated strings. One that does not end within the blob, or within `longest`
 * bytes, gets size 0. Fails once more than `budget` bytes have been scanned. */
sym_error sym_strings_measure(const uint8_t *blob, size_t blob_size, const uint64_t *starts,
                              size_t count, uint32_t longest, uint64_t budget, uint32_t *sizes);

/* out[i] = how many bytes lead string i that are (`equal`) or are not `byte`. */
sym_error sym_strings_span(const uint8_t *blob, size_t blob_size, const uint64_t *starts,
                           const uint32_t *sizes, size_t count, uint8_t byte, bool equal,
                           uint32_t *out);

/* Writes strings ids[0], ids[1] ... one after the other into `out`, which they fill exactly. */
sym_error sym_strings_join(const uint8_t *blob, size_t blob_size, const uint64_t *starts,
                           const uint32_t *sizes, size_t string_count, const uint32_t *ids,
                           size_t id_count, uint8_t *out, size_t out_size);
/* cffi: end */

#endif
