/* The scan of folded stacks: `root;...;leaf COUNT`. */
#ifndef SYM_FOLDED_H
#define SYM_FOLDED_H

#include "core/scan/recorder.h"

/* cffi: begin */
typedef enum {
    SYM_FOLDED_NAME,
    SYM_FOLDED_UNKNOWN, /* `[unknown]`, or an address alone */
    SYM_FOLDED_OFFSET   /* `BASE+0xOFFSET`, whose base may be a file or a function */
} sym_folded_kind;

/* What one distinct frame says. */
typedef struct {
    uint64_t address;
    uint32_t base; /* in `bases` */
    uint32_t kind;
} sym_folded_frame;

/* Valid when zeroed. A sample's period is its count. A site's address is the number of its frame,
 * and only a caller with an offset is marked as a return address. */
typedef struct {
    sym_interner texts, bases;
    sym_vec frames;                /* sym_folded_frame, one for each of `texts` */
    sym_side_records side_records; /* there are none */
    uint64_t lines, skipped, first_skipped_line;
    uint64_t rounded; /* how many counts had a fraction */
    bool is_cut;
} sym_folded_scan;

/* Scans whole lines. */
sym_error sym_folded_scan_lines(sym_folded_scan *scan, sym_recorder *recorder, const uint8_t *data,
                                size_t size);

/* Ends the scan, with what follows the last newline. */
sym_error sym_folded_scan_end(sym_folded_scan *scan, sym_recorder *recorder, const uint8_t *data,
                              size_t size);
void sym_folded_scan_free(sym_folded_scan *scan);
/* cffi: end */

#endif
