/* gperftools' profiles and jemalloc's heap dumps: raw stacks with their counts. In text, the lines
 * of the memory map and `name = value` lines are side records. */
#include "core/scan/scan.h"

enum { HEAP_COUNTS = 4, CONTENTION_COUNTS = 2 };

static unsigned counts_per_stack(const sym_scan *scan)
{
    return scan->gperftools.is_heap ? HEAP_COUNTS : CONTENTION_COUNTS;
}

static sym_error add_sample(sym_scan *scan, const uint64_t *counts, size_t count)
{
    SYM_TRY(sym_vec_append(&scan->gperftools.counts, counts, count, sizeof *counts));
    return sym_record_sample(scan->recorder, (sym_sample){.pid = -1, .tid = -1, .cpu = -1});
}

/* Steps over `1: 2 [3: 4]`, or `1 2`. */
static bool take_counts(const sym_scan *scan, sym_cursor *c, uint64_t *counts)
{
    static const char *const after_heap_count[HEAP_COUNTS] = {":", "[", ":", "]"};
    for (unsigned i = 0; i < counts_per_stack(scan); i++) {
        sym_skip_spaces(c);
        size_t digits = sym_digits(c, 10, &counts[i]);
        sym_skip_spaces(c);
        if (!digits || digits > SYM_MOST_COUNT_DIGITS ||
            (scan->gperftools.is_heap && !sym_take(c, after_heap_count[i])))
            return false;
    }
    sym_skip_spaces(c);
    return true;
}

/* Makes the stack being read from return addresses. SYM_MALFORMED if the text has anything else. */
static sym_error read_stack(sym_scan *scan, sym_cursor text)
{
    scan->recorder->stack.length = 0;
    for (sym_skip_spaces(&text); sym_left(&text); sym_skip_spaces(&text)) {
        uint64_t address = 0;
        /* glibc's printf writes a null pointer as `(nil)`. */
        if (!sym_take(&text, "(nil)") &&
            !(sym_take_hex_prefix(&text) && sym_digits(&text, 16, &address)))
            return SYM_MALFORMED;
        if (address)
            SYM_TRY(sym_record_frame(scan->recorder, (sym_site){address, 0, SYM_SITE_RETURN}));
    }
    return SYM_OK;
}

/* jemalloc's `t*: COUNTS` for all threads, and `t3: COUNTS` for one. */
static sym_error thread_line(sym_scan *scan, sym_cursor line)
{
    uint64_t thread, counts[HEAP_COUNTS];
    if (!sym_take(&line, "*:"))
        return sym_digits(&line, 10, &thread) && sym_take(&line, ":") ? SYM_OK : SYM_MALFORMED;
    bool has_stack = scan->gperftools.awaits_counts;
    scan->gperftools.awaits_counts = false;
    if (!take_counts(scan, &line, counts))
        return SYM_MALFORMED;
    return has_stack ? add_sample(scan, counts, counts_per_stack(scan)) : SYM_OK;
}

static sym_error scan_line(sym_scan *scan, sym_cursor line)
{
    sym_skip_spaces(&line);
    /* Go's comments start with `#`, and tcmalloc's warnings with `%`. */
    if (!sym_left(&line) || sym_starts_with(line, "#") || sym_starts_with(line, "%"))
        return SYM_OK;
    if (scan->in_memory_map || sym_find(line, "=") < sym_left(&line))
        return sym_keep_side_record(&scan->side_records, scan->recorder, 0, line);
    scan->in_memory_map =
        sym_equals(line, "MAPPED_LIBRARIES:") || sym_starts_with(line, "--- Memory map");
    if (scan->in_memory_map || sym_starts_with(line, "heap") || sym_starts_with(line, "---"))
        return SYM_OK;
    if (sym_take(&line, "t"))
        return thread_line(scan, line);
    scan->gperftools.awaits_counts = false;
    if (sym_take(&line, "@")) {
        SYM_TRY(read_stack(scan, line));
        scan->gperftools.awaits_counts = true;
        return SYM_OK;
    }
    uint64_t counts[HEAP_COUNTS];
    if (!take_counts(scan, &line, counts) || !sym_take(&line, "@"))
        return SYM_MALFORMED;
    SYM_TRY(read_stack(scan, line));
    return add_sample(scan, counts, counts_per_stack(scan));
}

/* A stack that may be cut short is left out. */
static sym_error scan_last_line(sym_scan *scan, sym_cursor line)
{
    if (scan->in_memory_map)
        return scan_line(scan, line);
    bool has_text = sym_left(&line) && !sym_starts_with(line, "#");
    return has_text || scan->gperftools.awaits_counts ? SYM_MALFORMED : SYM_OK;
}

sym_error sym_scan_gperftools_text(sym_scan *scan, const uint8_t *data, size_t size)
{
    return sym_scan_lines(scan, data, size, scan_line, scan_last_line);
}

/* The first address is the interrupted one. Some unwinders give it once more. */
static sym_error read_words(sym_scan *scan, sym_cursor words)
{
    uint64_t leaf = sym_uint(&words, scan->word_size);
    SYM_TRY(sym_record_frame(scan->recorder, (sym_site){leaf, 0, 0}));
    for (bool is_second = true; sym_left(&words); is_second = false) {
        uint64_t address = sym_uint(&words, scan->word_size);
        if (address && !(is_second && address == leaf))
            SYM_TRY(sym_record_frame(scan->recorder, (sym_site){address, 0, SYM_SITE_RETURN}));
    }
    return SYM_OK;
}

/* A record with no count and one address is the trailer, which the memory map follows. */
sym_error sym_scan_gperftools_cpu(sym_scan *scan, const uint8_t *data, size_t size)
{
    sym_cursor c = sym_cursor_over(data, size, scan->big_endian);
    for (scan->used = 0; !scan->has_stopped; scan->used = c.position) {
        uint64_t count = sym_uint(&c, scan->word_size), depth = sym_uint(&c, scan->word_size);
        scan->has_stopped =
            !c.failed && (!depth || depth > SYM_MAX_DEPTH || (!count && depth != 1));
        sym_cursor words = sym_slice(&c, depth * scan->word_size);
        if (c.failed || scan->has_stopped)
            break;
        scan->has_stopped = scan->in_memory_map = !count;
        if (count) {
            SYM_TRY(read_words(scan, words));
            SYM_TRY(add_sample(scan, &count, 1));
        }
    }
    return SYM_OK;
}
