/* The feature in which Android's simpleperf keeps the symbols of the files that it sampled. */
#ifndef SYM_SIMPLEPERF_H
#define SYM_SIMPLEPERF_H

#include "core/base/base.h"

/* cffi: begin */
#define SYM_MOST_EMBEDDED_FILES 1048576
#define SYM_MOST_EMBEDDED_SYMBOLS 8388608

/* Texts and entries are given by their place in the feature. */
typedef struct {
    uint64_t start;
    uint32_t size;
} sym_embedded_entry;

typedef struct {
    uint64_t path_start, lowest_address;
    uint64_t lowest_offset; /* in the file, of `lowest_address`; UINT64_MAX if it is not given */
    uint32_t path_size, type, symbol_count;
} sym_embedded_file;

typedef struct {
    uint64_t address, name_start;
    uint32_t size, name_size;
} sym_embedded_symbol;

/* Lists the entries of either version of the feature, one for each file. SYM_MALFORMED leaves
 * those before the damage. */
sym_error sym_simpleperf_entries(const uint8_t *data, size_t size, sym_vec *entries);

/* Reads entries of the first version. SYM_MALFORMED leaves all but the damaged ones. */
sym_error sym_simpleperf_files(const uint8_t *data, size_t size, const sym_embedded_entry *entries,
                               size_t count, sym_vec *files, sym_vec *symbols);
/* cffi: end */

#endif
