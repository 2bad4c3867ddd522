/* Output: numbers as text, and stacks as runs of ready-made words. */
#ifndef SYM_TEXT_H
#define SYM_TEXT_H

#include "core/base/ragged.h"
#include "core/base/strings.h"

/* cffi: begin */
#define SYM_MOST_DIGITS 20

/* Record i is heads[i], then the words of row picks[i] of `rows`, then tails[i]. */
typedef struct {
    sym_strings heads, words, tails;
    const sym_ragged *rows;
    const uint32_t *picks;
    size_t record; /* how far the writing has come: the record, */
    uint64_t part; /* the string in it, with 0 for its head, */
    size_t offset; /* and the byte in that */
} sym_records;

/* Writes each value in base 10 or 16, padded on the left to `width` (at most SYM_MOST_DIGITS),
 * one after the other. `out` has room for SYM_MOST_DIGITS bytes a value. */
void sym_text_numbers(const uint64_t *values, size_t count, bool hex, unsigned width, uint8_t pad,
                      uint8_t *out, uint32_t *sizes);

/* Writes string i at out + places[i], and moves that place past it. */
sym_error sym_text_place(const sym_strings *words, uint64_t *places, uint8_t *out, size_t out_size);

/* Goes on writing records until `out` is full or all are written. */
sym_error sym_text_records(sym_records *records, uint8_t *out, size_t out_size, size_t *written);
/* cffi: end */

#endif
