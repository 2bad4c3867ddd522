/* The grammar of single lines of `perf script` text. Which fields a line has is up to `-F`. */
#ifndef SYM_PERF_SCRIPT_LINES_H
#define SYM_PERF_SCRIPT_LINES_H

#include "core/scan/recorder.h"
#include "core/base/words.h"

/* `COMM PID/TID [CPU] MISC DATE TIME: PERIOD EVENT: REST` */
typedef struct {
    sym_sample sample;
    sym_cursor comm, event, rest;
    bool has_time, has_id, has_period;
} sym_script_heading;

/* `ADDRESS NAME+0xOFFSET (MODULE+0xOFFSET)` */
typedef struct {
    uint64_t address, name_offset, file_offset;
    sym_cursor name, module;
    bool has_name_offset, has_file_offset;
} sym_script_printed_frame;

/* `FILE:LINE`, under a frame */
typedef struct {
    sym_cursor file;
    uint32_t line;
    bool is_inlined;
} sym_script_source;

/* Any line reads as a heading, if only as a comm. */
sym_script_heading sym_script_read_heading(sym_cursor line);

/* The frame within the rest of a heading, or nothing. */
sym_cursor sym_script_heading_frame(sym_cursor rest);

/* `text` starts with an address. */
sym_script_printed_frame sym_script_read_frame(sym_cursor text);

bool sym_script_read_source(sym_cursor line, sym_script_source *source);

/* perf pads an address to 16 columns, after a space; a period to 10. */
#define SYM_ADDRESS_COLUMNS 17
#define SYM_PERIOD_COLUMNS 10

#endif
