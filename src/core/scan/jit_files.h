/* Files that name generated code and kernels: lines that start with hex numbers, and jitdumps. */
#ifndef SYM_JIT_FILES_H
#define SYM_JIT_FILES_H

#include "core/base/strings.h"

/* cffi: begin */
#define SYM_MOST_NUMBERS 3

typedef struct {
    uint64_t numbers[SYM_MOST_NUMBERS];
    uint64_t rest_start; /* the text after the numbers, without the blanks around it */
    uint32_t rest_size;
    uint32_t line; /* from 1 */
} sym_hex_line;

/* Parses each line that starts with `count` hex numbers into `lines`. The uint32 numbers of the
 * other lines go to `rejected`, unless they are blank or start with '#'. */
sym_error sym_hex_lines(const uint8_t *text, size_t size, unsigned count, sym_vec *lines,
                        sym_vec *rejected);

/* A jitdump's load, or its move from `old_address`. Names are given by their place in the file. */
typedef struct {
    uint64_t time, address, size, index, old_address, name_start;
    uint32_t name_size;
    uint32_t is_move;
    uint64_t lines_before; /* how many source lines came before it in the file */
    uint64_t text_start;   /* of its instructions, which are there if it has rules */
    uint64_t rules_start;  /* of its .eh_frame */
    uint32_t rules_size;
} sym_jit_code;

typedef struct {
    uint64_t code_address, address, file_start;
    uint32_t file_size, line;
} sym_jit_line;

/* Scans the records from `start`, and sets `end` to where the whole, valid ones stop. Each
 * record of lines that is left out adds to `damaged_lines`. */
sym_error sym_jitdump_scan(const uint8_t *data, size_t size, size_t start, bool big_endian,
                           sym_vec *codes, sym_vec *lines, size_t *end, size_t *damaged_lines);

/* addresses[i] = the number in a name like QEMU's `guest-0x4005d0`; else UINT64_MAX. */
void sym_guest_addresses(const sym_strings *names, uint64_t *addresses);
/* cffi: end */

#endif
