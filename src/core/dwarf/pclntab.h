/* Go's table of functions and lines, `pclntab`, as Go 1.16 and later write it. */
#ifndef SYM_PCLNTAB_H
#define SYM_PCLNTAB_H

#include "core/dwarf/decoded.h"

/* cffi: begin */
typedef struct {
    sym_section table; /* from its header on, with relocations applied */
    bool big_endian;
    unsigned version;     /* 16, 18 or 20: the first Go 1.x with the layout that its magic tells */
    uint64_t text;        /* from Go 1.18, the address that function entries count from */
    uint64_t func_data;   /* from Go 1.18, the address that their data counts from, or 0 */
    sym_section image;    /* loaded bytes that hold the trees of inlined calls */
    uint64_t image_start; /* their link-time address */
} sym_go;

/* Appends a span for each function, whose value is the offset of its name in the table. */
sym_error sym_go_functions(const sym_go *go, sym_vec *spans);

/* Decodes the lines and inlined calls of all functions. The caller frees `code` in any case.
 * After SYM_MALFORMED it holds the functions that are sound. */
sym_error sym_go_decode(const sym_go *go, sym_decoded *code);

/* Appends the bytes of an entry of .debug_frame for each function, for x86-64 or aarch64. They are
 * little-endian, and follow a CIE at offset 0 whose factors are 1 and -8. */
sym_error sym_go_frame_rules(const sym_go *go, bool is_aarch64, sym_vec *entries);
/* cffi: end */

#endif
