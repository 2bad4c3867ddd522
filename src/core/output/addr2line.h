/* The text of the `lookup` command: addresses in hex in, and frames out. */
#ifndef SYM_ADDR2LINE_H
#define SYM_ADDR2LINE_H

#include "core/dwarf/inlines.h"

/* cffi: begin */
/* What was asked in place of an address: the `size` bytes at `start` of the text. */
typedef struct {
    uint64_t index, start, size;
} sym_other_question;

/* Appends a uint64 for each word of the text or, `by_line`, for the first word of each line, as
 * addr2line reads. Where that is no hex number it is 0, and the word or line goes to `others`. */
sym_error sym_parse_addresses(const uint8_t *text, size_t size, bool by_line, sym_vec *addresses,
                              sym_vec *others);

typedef struct {
    const sym_frame *frames;
    size_t frame_count;
    sym_strings names, files;
    /* Either columns parted by tabs, with or without lines, or the layouts of addr2line. */
    bool columns, lines;
    bool addresses, functions, inlines, pretty, base_names;
    unsigned address_digits;
} sym_answer_style;

typedef struct {
    sym_vec text;
    size_t count, unnamed; /* how many addresses it answers, and how many of those have no name */
} sym_answers;

/* Replaces `answers` by those for as many addresses as fill about `enough` bytes. `discriminators`
 * may be NULL. */
sym_error sym_format_answers(const sym_answer_style *style, const uint64_t *addresses,
                             const uint32_t *rows, const uint32_t *discriminators, size_t count,
                             size_t enough, sym_answers *answers);
/* cffi: end */

#endif
