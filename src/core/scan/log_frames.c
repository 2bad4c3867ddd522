#include "core/scan/log_frames.h"

#include "core/base/words.h"

enum { BPF_BUILD_ID_DIGITS = 40, SMALLEST_PAGE = 4096, MOST_MODULES = 1 << 14 };

#define NO_TSAN_NAME "<null> <null>"

/* A frame as it stands in the text. */
typedef struct {
    sym_log_frame record;
    uint64_t run_time_address;
    sym_cursor path, build_id, symbol;
    sym_cursor gap; /* what its name is to replace; mostly empty */
} printed_frame;

typedef struct {
    size_t size;
    uint8_t digits[128];
} listed_id;

static printed_frame frame_before(sym_cursor rest)
{
    sym_cursor nothing = sym_first_bytes(rest, 0);
    return (printed_frame){.path = nothing, .build_id = nothing, .symbol = nothing, .gap = nothing};
}

/* Most frames repeat the word of the one before, which has the id `last`. */
static sym_error intern_word(sym_log_scan *scan, sym_cursor word, uint32_t last, uint32_t *id)
{
    *id = last;
    bool is_repeated = scan->frames.length && sym_is_interned_as(&scan->words, word, last);
    return is_repeated ? SYM_OK : sym_intern_text(&scan->words, word, id);
}

static sym_error add_frame(sym_log_scan *scan, printed_frame printed)
{
    sym_log_frame frame = printed.record, last = {.path = SYM_NONE};
    if (scan->frames.length)
        last = SYM_ITEMS(scan->frames, sym_log_frame)[scan->frames.length - 1];
    frame.place = (uint64_t)(sym_bytes(&printed.gap, 0) - scan->text);
    frame.replaced = (uint32_t)sym_left(&printed.gap);
    frame.page_offset = printed.run_time_address % SMALLEST_PAGE;
    SYM_TRY(intern_word(scan, printed.path, last.path, &frame.path));
    SYM_TRY(intern_word(scan, printed.build_id, last.build_id, &frame.build_id));
    SYM_TRY(intern_word(scan, printed.symbol, last.symbol, &frame.symbol));
    /* The first of a stack may follow no call, and neither does one that a signal stopped. */
    frame.is_caller = scan->lines_since_frame == 1 && frame.path == last.path;
    scan->lines_since_frame = 0;
    return sym_vec_append(&scan->frames, &frame, 1, sizeof frame);
}

static bool contains(sym_cursor c, const char *text)
{
    return sym_find(c, text) < sym_left(&c);
}

static bool take_address(sym_cursor *c, uint64_t *address)
{
    return sym_take_hex_prefix(c) && sym_digits(c, 16, address);
}

static bool is_address(sym_cursor word, uint64_t *address)
{
    return take_address(&word, address) && !sym_left(&word);
}

static sym_cursor take_hex_digits(sym_cursor *c)
{
    sym_cursor start = *c;
    uint64_t ignored;
    sym_digits(c, 16, &ignored);
    return sym_first_bytes(start, c->position - start.position);
}

/* Takes the last word off a text, and the spaces before it. */
static sym_cursor take_last_word(sym_cursor *c)
{
    size_t place = sym_last_word_place(*c);
    sym_cursor word = sym_after(*c, place);
    *c = sym_trim_end(sym_first_bytes(*c, place));
    return word;
}

/* Whether a word ends in `sign` and a number, as `#3` and `a.c:12` do. */
static bool ends_in_number(sym_cursor word, uint8_t sign)
{
    uint64_t number;
    return sym_is_number(sym_after(word, sym_last_place(word, sign) + 1), 10, &number);
}

/* bpftrace: `BUILD_ID 0xFILE_OFFSET`, or a run-time address alone. The first is no caller. */
static sym_error bpftrace_line(sym_log_scan *scan, sym_cursor line)
{
    printed_frame frame = frame_before(sym_after(line, sym_left(&line)));
    frame.record = (sym_log_frame){.is_file_offset = true, .is_return = scan->in_stack};
    sym_skip_spaces(&line);
    frame.build_id = take_hex_digits(&line);
    scan->in_stack = sym_left(&frame.build_id) && !sym_left(&line);
    if (sym_left(&frame.build_id) != BPF_BUILD_ID_DIGITS || !sym_skip_spaces(&line) ||
        !take_address(&line, &frame.record.address))
        return SYM_OK;
    scan->in_stack = true;
    return sym_left(&line) ? SYM_OK : add_frame(scan, frame);
}

/* The path that ends a text. One with spaces starts with `/` or `./`, after any log prefix. */
static sym_cursor last_path(sym_cursor text)
{
    if (!contains(text, " ") && !contains(text, "\t"))
        return text;
    sym_cursor last_word = sym_after(text, sym_last_word_place(text));
    for (sym_cursor rest = text; sym_left(&rest) && sym_left(&last_word);) {
        size_t place = sym_last_word_place(rest);
        sym_cursor word = take_last_word(&rest);
        if (contains(word, ":"))
            break;
        if (sym_starts_with(word, "/") || sym_starts_with(word, "./"))
            return sym_after(text, place);
    }
    return last_word;
}

/* What glibc puts before `[0xADDRESS]`: `PATH(SYMBOL+0xOFFSET)`, or `PATH(+0xLINK_TIME_ADDRESS)`,
 * or for a program at its link-time addresses `PATH()` or `PATH`. */
static bool read_glibc_place(sym_cursor text, printed_frame *frame)
{
    frame->record.address = frame->run_time_address;
    if (sym_last(sym_trim_end(text)) != ')') {
        frame->path = last_path(text);
        return contains(frame->path, "/");
    }
    text = sym_trim_end(text);
    size_t open = sym_last_place(text, '(');
    sym_cursor inside = sym_after(sym_first_bytes(text, sym_left(&text) - 1), open + 1);
    frame->path = last_path(sym_first_bytes(text, open));
    if (inside.failed || !sym_left(&frame->path))
        return false;
    if (!sym_left(&inside))
        return true;
    frame->symbol = sym_until(&inside, '+');
    frame->record.has_name = sym_left(&frame->symbol) > 0;
    return is_address(inside, &frame->record.address);
}

static sym_error glibc_line(sym_log_scan *scan, sym_cursor line)
{
    for (size_t at; (at = sym_find(line, "[0x")) < sym_left(&line);) {
        sym_cursor before = sym_slice(&line, at);
        uint64_t address;
        sym_skip(&line, 1);
        bool is_closed = take_address(&line, &address) && sym_take(&line, "]");
        if (!is_closed || sym_starts_with(line, " in "))
            continue;
        printed_frame frame = frame_before(line);
        frame.run_time_address = address;
        frame.record.is_return = true;
        if (read_glibc_place(before, &frame))
            SYM_TRY(add_frame(scan, frame));
    }
    return SYM_OK;
}

/* Decides by what comes before `(MODULE+0x` whether it is a frame, and where its name belongs. */
static bool read_sanitizer_lead(sym_cursor lead, sym_cursor after, printed_frame *frame)
{
    sym_cursor words = sym_trim_end(lead), spaces = sym_after(lead, sym_left(&words));
    if (sym_ends_with(words, NO_TSAN_NAME)) {
        frame->gap = sym_after(words, sym_left(&words) - strlen(NO_TSAN_NAME));
        frame->record.is_bare = true;
        return true;
    }
    uint64_t pc;
    sym_cursor last = take_last_word(&words);
    if (ends_in_number(is_address(last, &pc) ? take_last_word(&words) : last, '#')) {
        frame->gap = sym_first_bytes(spaces, sym_left(&spaces) > 1);
        return true;
    }
    if (sym_starts_with(after, " in ") || contains(lead, " global "))
        return false;
    if (contains(lead, "SUMMARY: "))
        return true;
    if (!contains(lead, "#"))
        return sym_starts_with(frame->path, "/");
    frame->record.has_name = true;
    return !ends_in_number(last, ':');
}

/* Sanitizers: `(MODULE+0xLINK_TIME_ADDRESS)`, perhaps with `(BuildId: HEX)` after it. They have
 * already moved a return address back into its call. */
static sym_error sanitizer_line(sym_log_scan *scan, sym_cursor line)
{
    size_t plus = sym_find(line, "+0x");
    if (plus == sym_left(&line))
        return SYM_OK;
    sym_cursor before = sym_first_bytes(line, plus), after = sym_after(line, plus + 1);
    uint64_t address;
    if (!take_address(&after, &address) || !sym_take(&after, ")"))
        return SYM_OK;
    size_t open = sym_find(before, " (/") + 1; /* a path may have brackets of its own */
    if (open > plus)
        open = sym_last_place(before, '(');
    sym_cursor rest = after, build_id = sym_first_bytes(after, 0);
    sym_skip_spaces(&rest);
    if (sym_starts_with(rest, "[0x"))
        return SYM_OK; /* it is glibc's */
    if (sym_take(&rest, "(BuildId: ")) {
        build_id = take_hex_digits(&rest);
        if (!sym_take(&rest, ")") || sym_left(&build_id) % 2)
            return SYM_OK; /* without its id, another build might name it */
        after = rest;
    }
    printed_frame frame = frame_before(after);
    frame.record.address = address;
    frame.path = sym_after(before, open + 1);
    frame.build_id = build_id;
    bool is_frame =
        sym_left(&frame.path) && read_sanitizer_lead(sym_first_bytes(before, open), after, &frame);
    return is_frame ? add_frame(scan, frame) : SYM_OK;
}

static void forget_modules(sym_log_scan *scan)
{
    sym_interner_clear(&scan->modules);
    scan->module_ids.length = 0;
}

static sym_error id_of_module(sym_log_scan *scan, sym_cursor name, listed_id **id)
{
    uint32_t number;
    if (scan->module_ids.length == MOST_MODULES)
        forget_modules(scan);
    SYM_TRY(sym_intern_text(&scan->modules, name, &number));
    if (number == scan->module_ids.length)
        SYM_TRY(SYM_PUSH(&scan->module_ids, listed_id, .size = 0));
    *id = &SYM_ITEMS(scan->module_ids, listed_id)[number];
    return SYM_OK;
}

/* Before a dump's stacks: `Found module NAME with build-id: HEX` in systemd 249, then
 * `Module NAME with build-id HEX`, and from 252 on `Module NAME[ from PACKAGE], build-id=HEX`. */
static sym_error module_line(sym_log_scan *scan, sym_cursor line)
{
    sym_cursor name = sym_after(line, sym_find(line, "odule ") + strlen("odule "));
    sym_cursor rest = sym_after(name, sym_find(name, "build-id") + strlen("build-id"));
    if (!sym_take(&rest, ":"))
        sym_take(&rest, "=");
    sym_skip_spaces(&rest);
    sym_cursor digits = take_hex_digits(&rest);
    size_t size = sym_left(&digits);
    listed_id *id;
    if (!size || size % 2 || size > sizeof id->digits || sym_left(&rest))
        return SYM_OK;
    name = sym_first_bytes(name, sym_find(name, " with build-id"));
    name = sym_first_bytes(name, sym_find(name, ", build-id"));
    SYM_TRY(id_of_module(scan, sym_first_bytes(name, sym_find(name, " from ")), &id));
    memcpy(id->digits, sym_bytes(&digits, size), id->size = size);
    return SYM_OK;
}

/* systemd-coredump: `#N 0xPC FUNCTION (NAME + 0xOFFSET)`, with `n/a` for what it does not know. */
static sym_error coredump_line(sym_log_scan *scan, sym_cursor line)
{
    if (sym_ends_with(line, " dumped core."))
        forget_modules(scan);
    if (sym_last(line) != ')')
        return contains(line, "build-id") ? module_line(scan, line) : SYM_OK;
    sym_cursor rest = sym_after(line, sym_find(line, " + 0x"));
    printed_frame frame = frame_before(sym_after(line, sym_left(&line)));
    if (!sym_take(&rest, " + ") || !take_address(&rest, &frame.record.address) ||
        !sym_equals(rest, ")"))
        return SYM_OK;
    sym_cursor lead = sym_first_bytes(line, sym_find(line, " + 0x"));
    sym_cursor before_pc = sym_trim_end(sym_slice(&lead, sym_find(lead, " 0x")));
    sym_cursor number = take_last_word(&before_pc);
    if (!ends_in_number(number, '#') || !is_address(sym_word(&lead), &frame.run_time_address))
        return SYM_OK;
    sym_cursor function = sym_word(&lead);
    frame.path = sym_after(lead, sym_find(lead, " (") + strlen(" ("));
    if (!sym_left(&frame.path) || sym_equals(frame.path, "n/a"))
        return SYM_OK;
    frame.record.is_from_start = true;
    frame.record.is_return = !sym_ends_with(number, "#0");
    frame.record.is_bare = sym_equals(function, "n/a");
    frame.record.has_name = !frame.record.is_bare;
    if (frame.record.is_bare)
        frame.gap = function;
    listed_id *id;
    SYM_TRY(id_of_module(scan, frame.path, &id));
    frame.build_id = sym_cursor_over(id->digits, id->size, false);
    return add_frame(scan, frame);
}

static sym_error scan_line(sym_log_scan *scan, sym_cursor line)
{
    size_t found = scan->frames.length;
    SYM_TRY(bpftrace_line(scan, line));
    if (scan->in_stack)
        return SYM_OK;
    SYM_TRY(glibc_line(scan, line));
    if (scan->frames.length == found)
        SYM_TRY(sanitizer_line(scan, line));
    return scan->frames.length > found ? SYM_OK : coredump_line(scan, line);
}

sym_error sym_log_scan_lines(sym_log_scan *scan, const uint8_t *data, size_t size)
{
    sym_cursor c = sym_cursor_over(data, size, false);
    scan->text = c.data;
    scan->frames.length = 0;
    sym_interner_free(&scan->words);
    scan->words = (sym_interner){0};
    sym_take(&c, "\xef\xbb\xbf"); /* a byte-order mark */
    for (; sym_left(&c); scan->lines_since_frame++) {
        sym_cursor line = sym_line(&c);
        while (contains(line, "\r")) /* as a progress bar leaves it */
            SYM_TRY(scan_line(scan, sym_trim_end(sym_until(&line, '\r'))));
        SYM_TRY(scan_line(scan, line));
    }
    return SYM_OK;
}

void sym_log_scan_free(sym_log_scan *scan)
{
    sym_vec_free(&scan->frames);
    sym_interner_free(&scan->modules);
    sym_vec_free(&scan->module_ids);
    sym_interner_free(&scan->words);
}
