/* The feature in which Android's simpleperf keeps the symbols of the files that it sampled. */
#ifndef SYM_SIMPLEPERF_H
#define SYM_SIMPLEPERF_H

#include "core/base/base.h"

/* cffi: begin */
/* Appends a `FileFeature` message for each file to `messages`, and its uint32 size to `sizes`.
 * The second version of the feature holds such messages. The first, which `is_packed`, holds C
 * structures, and these are converted. SYM_MALFORMED leaves all but the damaged files. */
sym_error sym_simpleperf_files(const uint8_t *data, size_t size, bool is_packed, sym_vec *messages,
                               sym_vec *sizes);
/* cffi: end */

#endif
