/* The scan of counted stacks, as bpftrace and bcc print them: a frame on each line, leaf first.
 *
 *     @name[KEY,                   frame
 *         frame                    --
 *     , KEY]: COUNT                frame
 *                                  -                COMM (PID)
 *                                      COUNT
 */
#ifndef SYM_COUNTED_H
#define SYM_COUNTED_H

#include "core/scan/recorder.h"

/* cffi: begin */
/* What one distinct line of a stack says. */
typedef struct {
    uint64_t address;      /* with a build-id, a file offset; else a run-time address, or 0 */
    uint32_t name, module; /* in `names` and `modules`; an absent one is the empty string */
    uint32_t has_build_id; /* `module` is one, in hex, and no path */
    uint32_t enters_kernel; /* no frame but the kernel's ends a stack so */
} sym_counted_frame;

/* Valid when zeroed. A sample's period is its count, its event is in `maps` and its tag in `keys`.
 * A site's address is the number of its frame. */
typedef struct {
    sym_interner lines, names, modules, maps, keys;
    sym_vec frames;                /* sym_counted_frame, one for each of `lines` */
    sym_side_records side_records; /* there are none */
    uint64_t line_count, skipped, first_skipped_line;
    bool is_cut;

    /* The sample being read. */
    sym_vec key;        /* uint8: what it has beside its stacks */
    size_t stack_start; /* where the last of its stacks starts among its frames */
    uint64_t first_line;
    uint32_t map;
    int32_t pid;
    bool in_map;
} sym_counted_scan;

/* Scans whole lines. */
sym_error sym_counted_scan_lines(sym_counted_scan *scan, sym_recorder *recorder,
                                 const uint8_t *data, size_t size);

/* Ends the scan, with what follows the last newline. */
sym_error sym_counted_scan_end(sym_counted_scan *scan, sym_recorder *recorder, const uint8_t *data,
                               size_t size);
void sym_counted_scan_free(sym_counted_scan *scan);
/* cffi: end */

#endif
