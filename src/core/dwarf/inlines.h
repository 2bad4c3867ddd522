/* Joins decoded units and the symbol table into one map from addresses to chains of frames. */
#ifndef SYM_INLINES_H
#define SYM_INLINES_H

#include "core/dwarf/decoded.h"
#include "_lookup.h"
#include "core/base/strings.h"

/* cffi: begin */
/* A frame, and through `caller`, which is an earlier row, the rest of its chain. Row 0 is the empty
 * chain; 0 means unknown in any other field. */
typedef struct {
    uint32_t name, file, line, caller;
} sym_frame;

/* What more is known of a frame. It sets a fifth more rows apart, so it is kept only on request. */
typedef struct {
    uint32_t column, start_line;
} sym_detail;

/* Value v of the tree, unless it is 0, is named by string v - 1. */
typedef struct {
    const sym_tree *tree;
    sym_strings names;
} sym_symbols;

typedef struct {
    sym_vec starts; /* uint64 */
    sym_vec values; /* uint32 */
} sym_segments;

/* From this row up to the next such, rows are in the function with this value in `sym_symbols`. */
typedef struct {
    uint32_t row, symbol;
} sym_symbol_rows;

/* Valid when zeroed. Equal chains lie in the same function, and most functions own one stretch of
 * code. So the rows of the function at hand are sought in a small table that stays in the
 * processor's cache, and only functions that come back move to a table for the whole file. */
typedef struct {
    bool keeps_details;
    sym_vec frames;  /* sym_frame */
    sym_vec details; /* sym_detail: one for each frame, or none */
    sym_interner names, files;
    sym_segments rows, discriminators; /* in the order of adding, until they are sorted */
    sym_vec pieces;                    /* where each piece's segments lie among those */
    sym_vec symbol_rows; /* sym_symbol_rows */
    sym_vec runs; /* for each function, the rows that its first stretch added */
    sym_vec recent; /* uint32: a hash table of rows */
    sym_interner recurring;
    sym_vec recurring_rows; /* uint32 */
    sym_vec text;           /* a name that is being put together */
    uint32_t outermost, symbol; /* the function at hand, and its value in `sym_symbols` or 0 */
} sym_inlines;

/* The address space, cut up. Piece i starts at starts[i], ends before starts[i + 1], and is
 * described by unit owners[i]. The first starts at 0. */
typedef struct {
    const uint64_t *starts;
    const uint32_t *owners;
    size_t count;
} sym_pieces;

/* Adds the chosen pieces, in any order. Only their owners need be decoded in `codes`. */
sym_error sym_inlines_add(sym_inlines *chains, const sym_symbols *symbols, sym_decoded *codes,
                          const sym_pieces *pieces, const uint32_t *chosen, size_t count);

/* Ends the adding, and sorts the segments. A piece that was not added gets the row SYM_NONE. */
sym_error sym_inlines_finish(sym_inlines *chains, const sym_pieces *pieces);

void sym_inlines_free(sym_inlines *chains);

/* Appends the rows that make up each of these chains to `items`; sets how many each has. */
sym_error sym_inlines_expand(const sym_frame *frames, size_t frame_count, const uint32_t *rows,
                            size_t count, uint32_t *lengths, sym_vec *items);
/* cffi: end */

#endif
