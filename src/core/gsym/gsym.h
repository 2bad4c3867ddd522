/* The functions of a GSYM file, version 1: each a size, a name, a line table and inlined calls.
 * `llvm/DebugInfo/GSYM` defines the format. The header and its tables are left to Python. */
#ifndef SYM_GSYM_H
#define SYM_GSYM_H

#include "core/dwarf/inlines.h"

/* cffi: begin */
typedef struct {
    sym_section file, strings;
    sym_section files; /* two offsets in `strings` for each: its folder's and its name's */
    bool big_endian;
} sym_gsym;

/* Addresses from `first` up to `end` of the function at `start`, whose record is at `offset`. */
typedef struct {
    uint64_t start, first, end, offset;
} sym_gsym_part;

/* Decodes ascending parts that do not overlap. The caller frees `code` in any case. */
sym_error sym_gsym_decode(const sym_gsym *gsym, const sym_gsym_part *parts, size_t count,
                          sym_decoded *code);

/* What is to be written. File f of a frame becomes file f + 1, as GSYM's 0 is no valid one. */
typedef struct {
    const sym_tree *rows; /* of `frames` */
    const sym_tree *symbols;
    const sym_frame *frames;
    size_t frame_count;
    const uint32_t *name_offsets; /* where each name will lie among the strings */
    size_t name_count;
} sym_gsym_input;

/* Valid when zeroed. */
typedef struct {
    sym_vec starts;  /* uint64: each function's address */
    sym_vec offsets; /* uint64: where its record lies in `records` */
    sym_vec records; /* uint8, in this machine's byte order */
} sym_gsym_functions;

/* Makes a function of each stretch of addresses with one symbol and one outermost name. */
sym_error sym_gsym_encode(const sym_gsym_input *input, sym_gsym_functions *out);
/* cffi: end */

enum { GSYM_END_OF_LIST, GSYM_LINE_TABLE, GSYM_INLINE_INFO };
enum { GSYM_END_SEQUENCE, GSYM_SET_FILE, GSYM_ADVANCE_PC, GSYM_ADVANCE_LINE, GSYM_FIRST_SPECIAL };

#endif
