/* The scan of `perf script` text: samples go to the recorder, comments and records to Python. */
#ifndef SYM_PERF_SCRIPT_H
#define SYM_PERF_SCRIPT_H

#include "core/scan/recorder.h"

/* cffi: begin */
#define SYM_FRAME_KERNEL 1
#define SYM_FRAME_INLINED 2
#define SYM_FRAME_FILE_OFFSET 4 /* the text gave the file offset, and `address` is that */
#define SYM_FRAME_UNMAPPED 8
#define SYM_FRAME_COOKIE 16 /* no frame: its address stands for a deferred user chain */

/* What one distinct frame says. A name or module that it lacks is the empty string. */
typedef struct {
    uint64_t address;
    uint32_t name, module;
    uint32_t name_offset; /* or SYM_NONE */
    uint32_t flags;
    uint32_t lone_group; /* the group of this frame alone, or SYM_NONE before that is seen */
    uint32_t caller;     /* the frame that last came after this one */
} sym_script_frame;

/* A frame with the source line under it. */
typedef struct {
    uint32_t frame, file, line;
} sym_script_entry;

/* Valid when zeroed. A sample's tag is its comm. A site's tag is twice its group, plus 1 if it
 * stood in a call chain and not on the sample's heading. */
typedef struct {
    sym_interner comms, events, names, modules, files, frame_texts;
    sym_vec frames;      /* sym_script_frame, one for each of `frame_texts` */
    sym_interner groups; /* of sym_script_entry: the frames of one address, innermost first */
    sym_side_records side_records;
    uint64_t lines, skipped, first_skipped_line;
    bool has_times, has_periods, is_cut;

    /* The sample being read. */
    sym_sample sample;
    sym_vec group;
    uint64_t cookie; /* the last that was seen */
    bool has_cookie, is_deferred_chain;
    uint8_t state, previous_line;
    bool has_heading, in_chain, group_goes_on, in_kernel, had_module;
} sym_script_scan;

/* Scans whole lines. */
sym_error sym_script_scan_lines(sym_script_scan *scan, sym_recorder *recorder, const uint8_t *data,
                                size_t size);

/* Ends the scan, with what follows the last newline. A sample that is cut short is left out. */
sym_error sym_script_scan_end(sym_script_scan *scan, sym_recorder *recorder, const uint8_t *data,
                              size_t size);
void sym_script_scan_free(sym_script_scan *scan);
/* cffi: end */

#endif
