/* The entries of .eh_frame (Linux Standard Base, "Exception Frames") and .debug_frame (DWARF 5,
 * section 6.4), and the rows that their instructions give. */
#ifndef SYM_CFI_ENTRY_H
#define SYM_CFI_ENTRY_H

#include "core/unwind/cfi.h"
#include "core/base/cursor.h"

/* A function's FDE, with what its CIE adds. */
typedef struct {
    uint64_t first, last; /* link-time addresses */
    uint64_t code_alignment, data_alignment;
    uint8_t encoding, word_size, return_column;
    bool is_signal, has_augmentation_data;
    sym_cursor initial, instructions;
} sym_fde;

/* Reads the entry at the cursor, which spans the whole section, and steps over it. False unless it
 * is a sound FDE. */
bool sym_fde_read(const sym_cfi_section *section, sym_cursor *c, sym_fde *fde);

/* Appends the function's rows to `rows`, a vec of bytes, and for each its first address to
 * `starts` and its offset to `offsets`. The first starts at 0. Damage, or `most_bytes` of rows,
 * ends them with a row that has no CFA. */
sym_error sym_fde_compile(const sym_cfi_section *section, const sym_fde *fde, size_t most_bytes,
                          sym_vec *starts, sym_vec *offsets, sym_vec *rows);

#endif
