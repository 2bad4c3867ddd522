/* What lies at a run-time address, as far as the unwinder cares. */
#ifndef SYM_PLACES_H
#define SYM_PLACES_H

#include "core/base/cursor.h"
#include "core/unwind/unwind.h"

/* A FILE with no row is one that cannot be unwound there. */
typedef struct {
    sym_code_kind kind;
    const sym_cfi_row *row;
} sym_place;

/* A recording has few distinct addresses, and each is looked up once while its mapping lasts. */
typedef struct {
    sym_place place;
    uint64_t since, until;
    uint64_t last_caller_pc; /* most frames have the caller that they last had, */
    uint32_t last_caller;    /* whose site need then not be sought */
    uint32_t code;           /* its place in the unwinder's `codes` */
} sym_known_place;

/* The piece that holds an address, or NULL. */
const sym_piece *sym_piece_at(const sym_code *code, uint64_t address);

/* The run-time address of the function, or the gap between functions, that holds an address. */
uint64_t sym_function_start(const sym_code *code, const sym_piece *piece, uint64_t address);

/* A piece's instructions from a run-time address on. */
sym_cursor sym_text_from(const sym_piece *piece, uint64_t address);

/* What lies at the walk's frame. */
sym_error sym_find_place(const sym_walk *walk, const sym_code *code, sym_place *found);

/* The same, through the layers at a sample's time. It leaves the code there `wanted`. */
sym_error sym_learn_place(sym_unwinder *u, uint32_t sample, const sym_walk *walk,
                          sym_known_place *known);

#endif
