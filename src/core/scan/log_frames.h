/* Finds frames in a log: those of sanitizers, glibc's backtrace_symbols, bpftrace and
 * systemd-coredump. */
#ifndef SYM_LOG_FRAMES_H
#define SYM_LOG_FRAMES_H

#include "core/base/intern.h"

/* cffi: begin */
typedef struct {
    uint64_t address;                /* as linked, or an offset into `symbol` if there is one */
    uint64_t place;                  /* where in the text its name belongs */
    uint32_t replaced;               /* how many bytes there stand for the missing name */
    uint32_t path, build_id, symbol; /* in `words`; an absent one is the empty string */
    uint16_t page_offset;            /* with a symbol, that of the run-time address */
    uint8_t is_return;               /* any other address lies within its instruction */
    uint8_t is_file_offset;          /* as bpftrace's addresses are */
    uint8_t is_from_start;           /* the address counts from the first page of the loaded file */
    uint8_t has_name;                /* but no line */
    uint8_t is_bare;                 /* its producer puts no `in` before a name */
    uint8_t is_caller;               /* surely, as the line before has a frame of the same file */
} sym_log_frame;

/* Valid when zeroed. */
typedef struct {
    /* What the last lines held. */
    sym_vec frames; /* sym_log_frame, in the order of the text */
    sym_interner words;
    const uint8_t *text;
    size_t lines_since_frame;

    bool in_stack;        /* the last line was a frame of bpftrace's */
    sym_interner modules; /* those of the last core dump */
    sym_vec module_ids;   /* the build-id of each, if it was listed */
} sym_log_scan;

/* Scans the next whole lines. */
sym_error sym_log_scan_lines(sym_log_scan *scan, const uint8_t *data, size_t size);
void sym_log_scan_free(sym_log_scan *scan);
/* cffi: end */

#endif
