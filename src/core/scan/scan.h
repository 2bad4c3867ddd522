/* The scans of recordings, apart from that of perf.data's records. Samples go to the recorder, and
 * the rare records or lines that describe something else go to Python. */
#ifndef SYM_SCAN_H
#define SYM_SCAN_H

#include "core/base/words.h"
#include "core/scan/recorder.h"

/* cffi: begin */
#define SYM_FRAME_KERNEL 1
#define SYM_FRAME_INLINED 2
#define SYM_FRAME_OFFSET 4 /* the text gave an offset into the module, and `address` is that */
#define SYM_FRAME_UNMAPPED 8
#define SYM_FRAME_COOKIE 16 /* no frame: its address stands for a deferred user chain */

/* What one distinct frame of a text says. A name or module that it lacks is the empty string. */
typedef struct {
    uint64_t address;
    uint32_t name, module, flags;
    /* Only in `perf script` text: */
    uint32_t name_offset; /* or SYM_NONE */
    uint32_t lone_group;  /* the group of this frame alone, or SYM_NONE before that is seen */
    uint32_t caller;      /* the frame that last came after this one */
} sym_text_frame;

/* A frame of `perf script` text with the source line under it. */
typedef struct {
    uint32_t frame, file, line;
} sym_script_entry;

/* Valid when zeroed but for `recorder`. */
typedef struct {
    /* What the caller sets. */
    sym_recorder *recorder;
    bool is_last_line;  /* the data is what follows the last newline of a text */
    bool big_endian;    /* of binary records, as is `word_size` */
    unsigned word_size; /* 4 or 8 */

    /* What the scan finds. */
    size_t used;      /* how many bytes the last call took: only whole lines or records */
    bool has_stopped; /* the binary records end there, or what follows is damaged */
    bool is_cut;      /* the last sample of a text is incomplete, and was left out */
    uint64_t line, skipped, first_skipped_line; /* lines or records that could not be read */
    sym_side_records side_records;
    sym_interner comms, events, names, modules, files, frame_texts;
    sym_vec frames;      /* sym_text_frame, one for each of `frame_texts` */
    sym_interner groups; /* of sym_script_entry: the frames of one address, innermost first */
    uint64_t rounded;    /* how many folded counts had a fraction */
    bool in_memory_map;  /* gperftools' stacks have ended */
    bool has_times, has_periods; /* on the headings of `perf script` text */

    /* The sample being read, and what else each format keeps between lines. */
    sym_sample sample;
    struct {
        sym_vec key;        /* uint8: what the sample has beside its stacks */
        size_t stack_start; /* where the last of its stacks starts among its frames */
        uint64_t first_line;
        bool in_map;
    } counted;

    struct {
        bool is_heap;       /* set by the caller; any other text is of contention */
        sym_vec counts;     /* uint64: for each sample 4 of a heap, 2 of contention or 1 of CPU */
        bool awaits_counts; /* jemalloc has given a stack, whose counts follow on another line */
    } gperftools;

    struct {
        sym_vec group;
        uint64_t cookie; /* the last that was seen */
        uint8_t state, previous_line;
        bool has_cookie, is_deferred_chain;
        bool has_heading, in_chain, group_goes_on, in_kernel, had_module;
    } script;

    struct {
        /* For a binary log, the caller sets these three. */
        bool is_short;        /* FreeBSD 11 and earlier: a 12-byte header with the time of day */
        bool has_high_kernel; /* it lies in the upper half of 64 bits */
        uint32_t wanted;      /* a bit for each type of record to set aside */
        bool in_sample, in_kernel, at_return;
        uint64_t leaf, announced;
        size_t last_line_size;
    } pmclog;
} sym_scan;

/* Each scans the whole lines or records at the start of `data`. Its source file says what it puts
 * in the fields of a sample and a site. */
sym_error sym_scan_folded(sym_scan *scan, const uint8_t *data, size_t size);
sym_error sym_scan_counted(sym_scan *scan, const uint8_t *data, size_t size);
sym_error sym_scan_gperftools_text(sym_scan *scan, const uint8_t *data, size_t size);
sym_error sym_scan_gperftools_cpu(sym_scan *scan, const uint8_t *data, size_t size);
sym_error sym_scan_perf_script(sym_scan *scan, const uint8_t *data, size_t size);
sym_error sym_scan_pmcstat_text(sym_scan *scan, const uint8_t *data, size_t size);
sym_error sym_scan_pmclog(sym_scan *scan, const uint8_t *data, size_t size);
void sym_scan_free(sym_scan *scan);

/* Android's simpleperf keeps symbols in a feature of perf.data. Texts are given by their place in
 * that. */
typedef struct {
    uint64_t start, size;
} sym_embedded_entry;

typedef struct {
    uint64_t path_start, path_size, type, symbol_count, lowest_address;
    uint64_t lowest_offset; /* in the file, of `lowest_address`; UINT64_MAX if it is not given */
} sym_embedded_file;

typedef struct {
    uint64_t address, name_start;
    uint32_t size, name_size;
} sym_embedded_symbol;

/* Lists the entry of each file. In the feature's second version it is a `FileFeature` message.
 * With `files` and `symbols`, it is a C structure of the first, and is read into them.
 * SYM_MALFORMED leaves all but the damaged files. */
sym_error sym_simpleperf_files(const uint8_t *data, size_t size, sym_vec *entries, sym_vec *files,
                               sym_vec *symbols);
/* cffi: end */

enum { SYM_MOST_COUNT_DIGITS = 19 }; /* so many always fit in 64 bits */

/* Appends a frame to `frames`, with this name and module. */
sym_error sym_add_text_frame(sym_scan *scan, sym_text_frame frame, sym_cursor name,
                             sym_cursor module);

/* Notes that `count` lines from line `first` on were not understood. */
void sym_skip_lines(sym_scan *scan, uint64_t first, uint64_t count);

/* Scans a line that has no spaces at its end. SYM_MALFORMED if it is not understood. */
typedef sym_error sym_line_scan(sym_scan *scan, sym_cursor line);

/* The loop of every text. If its last line is not understood, it was cut short. */
SYM_INLINE sym_error sym_scan_lines(sym_scan *scan, const uint8_t *data, size_t size,
                                    sym_line_scan *scan_line, sym_line_scan *scan_last_line)
{
    sym_cursor c = sym_cursor_over(data, size, false);
    if (scan->is_last_line) {
        scan->line++;
        sym_error error = scan_last_line(scan, sym_trim_end(c));
        scan->is_cut |= error == SYM_MALFORMED;
        return error == SYM_MALFORMED ? SYM_OK : error;
    }
    for (scan->used = 0;; scan->used = c.position) {
        sym_cursor line = sym_until(&c, '\n');
        if (c.failed)
            return SYM_OK;
        scan->line++;
        sym_error error = scan_line(scan, sym_trim_end(line));
        if (error == SYM_MALFORMED)
            sym_skip_lines(scan, scan->line, 1);
        else if (error)
            return error;
    }
}

#endif
