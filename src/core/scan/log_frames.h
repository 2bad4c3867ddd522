/* Finds frames in a log: those of sanitizers, glibc's backtrace_symbols, bpftrace and
 * systemd-coredump. */
#ifndef SYM_LOG_FRAMES_H
#define SYM_LOG_FRAMES_H

#include "core/base/intern.h"

/* cffi: begin */
#define SYM_LOG_RETURN 1      /* a return address; any other lies within its instruction */
#define SYM_LOG_FILE_OFFSET 2 /* any other is a link-time address, or an offset into `symbol` */
#define SYM_LOG_NAMED 4       /* it has a name already, but no line */
#define SYM_LOG_BARE 8        /* its producer puts no `in` before a name */
#define SYM_LOG_FROM_START 16 /* its address is an offset from the first page of the loaded file */

typedef struct {
    uint64_t address;
    uint64_t place;                  /* where in the text its name belongs */
    uint32_t replaced;               /* how many bytes there stand for the missing name */
    uint32_t path, build_id, symbol; /* in `words`; an absent one is the empty string */
    uint32_t page_offset;            /* with a symbol, that of the run-time address */
    uint32_t flags;
} sym_log_frame;

/* Valid when zeroed. */
typedef struct {
    /* What the last lines held. */
    sym_vec frames; /* sym_log_frame, in the order of the text */
    sym_interner words;

    bool in_stack;        /* the last line was a frame of bpftrace's */
    sym_interner modules; /* those of the last core dump */
    sym_vec module_ids;   /* the build-id of each, if it was listed */
} sym_log_scan;

/* Scans the next whole lines. */
sym_error sym_log_scan_lines(sym_log_scan *scan, const uint8_t *data, size_t size);
void sym_log_scan_free(sym_log_scan *scan);
/* cffi: end */

#endif
