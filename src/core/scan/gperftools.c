#include "core/scan/gperftools.h"

#include "core/base/words.h"

enum { MOST_COUNT_DIGITS = 19 }; /* so many always fit in 64 bits */

static sym_error add_sample(sym_gperftools_scan *scan, sym_recorder *recorder,
                            const uint64_t *counts, size_t count)
{
    SYM_TRY(sym_vec_append(&scan->counts, counts, count, sizeof *counts));
    return sym_record_sample(recorder, (sym_sample){.pid = -1, .tid = -1, .cpu = -1});
}

/* Steps over `1: 2 [3: 4]`, or `1 2`. */
static bool take_counts(const sym_gperftools_scan *scan, sym_cursor *c, uint64_t *counts)
{
    static const char *const after_heap_count[SYM_MOST_COUNTS] = {":", "[", ":", "]"};
    bool is_heap = scan->counts_per_stack == SYM_MOST_COUNTS;
    for (unsigned i = 0; i < scan->counts_per_stack; i++) {
        sym_skip_spaces(c);
        size_t digits = sym_digits(c, 10, &counts[i]);
        sym_skip_spaces(c);
        if (!digits || digits > MOST_COUNT_DIGITS || (is_heap && !sym_take(c, after_heap_count[i])))
            return false;
    }
    sym_skip_spaces(c);
    return true;
}

/* Makes the stack being read from return addresses. SYM_MALFORMED if the text has anything else. */
static sym_error read_stack(sym_recorder *recorder, sym_cursor text)
{
    recorder->stack.length = 0;
    for (sym_skip_spaces(&text); sym_left(&text); sym_skip_spaces(&text)) {
        uint64_t address = 0;
        /* glibc's printf writes a null pointer as `(nil)`. */
        if (!sym_take(&text, "(nil)") &&
            !(sym_take_hex_prefix(&text) && sym_digits(&text, 16, &address)))
            return SYM_MALFORMED;
        if (address)
            SYM_TRY(sym_record_frame(recorder, (sym_site){address, 0, SYM_SITE_RETURN}));
    }
    return SYM_OK;
}

/* jemalloc's `t*: COUNTS` for all threads, and `t3: COUNTS` for one. */
static sym_error thread_line(sym_gperftools_scan *scan, sym_recorder *recorder, sym_cursor line)
{
    uint64_t thread, counts[SYM_MOST_COUNTS];
    if (!sym_take(&line, "*:"))
        return sym_digits(&line, 10, &thread) && sym_take(&line, ":") ? SYM_OK : SYM_MALFORMED;
    bool has_stack = scan->awaits_counts;
    scan->awaits_counts = false;
    if (!take_counts(scan, &line, counts))
        return SYM_MALFORMED;
    return has_stack ? add_sample(scan, recorder, counts, scan->counts_per_stack) : SYM_OK;
}

static sym_error read_line(sym_gperftools_scan *scan, sym_recorder *recorder, sym_cursor line)
{
    if (scan->in_map || sym_find(line, "=") < sym_left(&line))
        return sym_keep_side_record(&scan->side_records, recorder, 0, line);
    scan->in_map = sym_equals(line, "MAPPED_LIBRARIES:") || sym_starts_with(line, "--- Memory map");
    if (scan->in_map || sym_starts_with(line, "heap") || sym_starts_with(line, "---"))
        return SYM_OK;
    if (sym_take(&line, "t"))
        return thread_line(scan, recorder, line);
    scan->awaits_counts = false;
    if (sym_take(&line, "@")) {
        SYM_TRY(read_stack(recorder, line));
        scan->awaits_counts = true;
        return SYM_OK;
    }
    uint64_t counts[SYM_MOST_COUNTS];
    if (!take_counts(scan, &line, counts) || !sym_take(&line, "@"))
        return SYM_MALFORMED;
    SYM_TRY(read_stack(recorder, line));
    return add_sample(scan, recorder, counts, scan->counts_per_stack);
}

static sym_error scan_line(sym_gperftools_scan *scan, sym_recorder *recorder, sym_cursor line)
{
    scan->lines++;
    sym_skip_spaces(&line);
    /* Go's comments start with `#`, and tcmalloc's warnings with `%`. */
    if (!sym_left(&line) || sym_starts_with(line, "#") || sym_starts_with(line, "%"))
        return SYM_OK;
    sym_error error = read_line(scan, recorder, line);
    if (error != SYM_MALFORMED)
        return error;
    if (!scan->skipped++)
        scan->first_skipped_line = scan->lines;
    return SYM_OK;
}

sym_error sym_gperftools_scan_lines(sym_gperftools_scan *scan, sym_recorder *recorder,
                                    const uint8_t *data, size_t size)
{
    if (scan->counts_per_stack > SYM_MOST_COUNTS)
        return SYM_MALFORMED;
    for (sym_cursor c = sym_cursor_over(data, size, false); sym_left(&c);)
        SYM_TRY(scan_line(scan, recorder, sym_line(&c)));
    return SYM_OK;
}

sym_error sym_gperftools_scan_end(sym_gperftools_scan *scan, sym_recorder *recorder,
                                  const uint8_t *data, size_t size)
{
    if (scan->in_map)
        return sym_gperftools_scan_lines(scan, recorder, data, size);
    sym_cursor last = sym_trim_end(sym_cursor_over(data, size, false));
    scan->is_cut = scan->awaits_counts || (sym_left(&last) && !sym_starts_with(last, "#"));
    return SYM_OK;
}

/* The first address is the interrupted one. Some unwinders give it once more. */
static sym_error read_words(sym_recorder *recorder, sym_cursor words, unsigned word_size)
{
    uint64_t leaf = sym_uint(&words, word_size);
    SYM_TRY(sym_record_frame(recorder, (sym_site){leaf, 0, 0}));
    for (bool is_second = true; sym_left(&words); is_second = false) {
        uint64_t address = sym_uint(&words, word_size);
        if (address && !(is_second && address == leaf))
            SYM_TRY(sym_record_frame(recorder, (sym_site){address, 0, SYM_SITE_RETURN}));
    }
    return SYM_OK;
}

sym_error sym_gperftools_scan_words(sym_gperftools_scan *scan, sym_recorder *recorder,
                                    const uint8_t *data, size_t size, unsigned word_size,
                                    bool big_endian)
{
    sym_cursor c = sym_cursor_over(data, size, big_endian);
    for (scan->used = 0; !scan->in_map; scan->used = c.position) {
        uint64_t count = sym_uint(&c, word_size), depth = sym_uint(&c, word_size);
        scan->is_cut = !c.failed && (!depth || depth > SYM_MAX_DEPTH || (!count && depth != 1));
        sym_cursor words = sym_slice(&c, depth * word_size);
        if (c.failed || scan->is_cut)
            break;
        scan->in_map = !count;
        if (count) {
            SYM_TRY(read_words(recorder, words, word_size));
            SYM_TRY(add_sample(scan, recorder, &count, 1));
        }
    }
    return SYM_OK;
}

void sym_gperftools_scan_free(sym_gperftools_scan *scan)
{
    sym_vec_free(&scan->counts);
    sym_side_records_free(&scan->side_records);
}
