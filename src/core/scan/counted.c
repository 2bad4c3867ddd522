/* Stacks with their counts. Folded ones are `root;...;leaf COUNT`. bpftrace and bcc print a frame
 * on each line, leaf first:
 *
 *     @name[KEY,                   frame
 *         frame                    --
 *     , KEY]: COUNT                frame
 *                                  -                COMM (PID)
 *                                      COUNT
 *
 * A sample's period is its count, its event is its map in `events`, and its tag is its key in
 * `comms`. A site's address is the number of its frame, and only a caller with an offset is marked
 * as a return address. */
#include "core/scan/scan.h"

enum { BUILD_ID_DIGITS = 40, FEWEST_ADDRESS_DIGITS = 5 };

/* How the outermost functions of Linux's stacks start, on x86-64 and aarch64. */
static const char *const KERNEL_ENTRIES[] = {
    "entry_SYS", "asm_exc_", "asm_sysvec_", "asm_common_interrupt", "ret_from_", "el0t_", "el0_",
};

static bool is_count(sym_cursor word, uint64_t *count)
{
    return sym_left(&word) <= SYM_MOST_COUNT_DIGITS && sym_is_number(word, 10, count);
}

static bool is_address(sym_cursor word, uint64_t *address)
{
    return sym_take_hex_prefix(&word) && sym_is_number(word, 16, address);
}

static void reverse(sym_site *sites, size_t count)
{
    for (size_t i = 0; i < count / 2; i++) {
        sym_site inner = sites[i];
        sites[i] = sites[count - 1 - i];
        sites[count - 1 - i] = inner;
    }
}

/* Adds a frame to the stack being read. `add_new` parses a text that was not seen before. */
SYM_INLINE sym_error add_frame(sym_scan *scan, sym_cursor text, bool is_caller,
                               sym_line_scan *add_new)
{
    uint32_t id;
    SYM_TRY(sym_intern_text(&scan->frame_texts, text, &id));
    if (id == scan->frames.length)
        SYM_TRY(add_new(scan, text));
    bool has_offset = SYM_ITEMS(scan->frames, sym_text_frame)[id].flags & SYM_FRAME_OFFSET;
    bool is_return = has_offset && is_caller;
    return sym_record_frame(scan->recorder, (sym_site){id, 0, is_return ? SYM_SITE_RETURN : 0});
}

/* Takes the count off the end of a line. One with a fraction is rounded. */
static bool take_count(sym_scan *scan, sym_cursor *line, uint64_t *count)
{
    size_t start = sym_last_word_place(*line);
    sym_cursor word = sym_after(*line, start);
    size_t digits = sym_digits(&word, 10, count);
    bool has_fraction = false;
    if (sym_take(&word, ".")) {
        *count += sym_peek(word, 0) >= '5';
        for (; sym_peek(word, 0) >= '0' && sym_peek(word, 0) <= '9'; sym_skip(&word, 1))
            has_fraction |= sym_peek(word, 0) != '0';
    }
    if (!digits || digits > SYM_MOST_COUNT_DIGITS || sym_left(&word) || !start)
        return false;
    scan->rounded += has_fraction;
    *line = sym_trim_end(sym_first_bytes(*line, start));
    return true;
}

/* The module of `BASE+0xOFFSET` is its base, which may also be a function. */
static sym_error add_new_folded_frame(sym_scan *scan, sym_cursor text)
{
    sym_cursor nothing = sym_first_bytes(text, 0);
    size_t plus = sym_last_place(text, '+');
    uint64_t address = 0;
    if (sym_equals(text, "[unknown]") || is_address(text, &address))
        return sym_add_text_frame(scan, (sym_text_frame){.address = address}, nothing, nothing);
    if (!plus || !is_address(sym_after(text, plus + 1), &address))
        return sym_add_text_frame(scan, (sym_text_frame){0}, text, nothing);
    sym_text_frame frame = {.address = address, .flags = SYM_FRAME_OFFSET};
    return sym_add_text_frame(scan, frame, text, sym_first_bytes(text, plus));
}

SYM_INLINE sym_error folded_line(sym_scan *scan, sym_cursor line)
{
    sym_sample sample = {.pid = -1, .tid = -1, .cpu = -1};
    if (!sym_left(&line) || sym_equals(line, "#") || sym_starts_with(line, "# "))
        return SYM_OK;
    if (!take_count(scan, &line, &sample.period))
        return SYM_MALFORMED;
    while (sym_left(&line)) {
        sym_cursor rest = line, text = sym_until(&line, ';');
        text = sym_trim_end(line.failed ? rest : text);
        sym_skip_spaces(&text);
        if (sym_left(&text))
            SYM_TRY(add_frame(scan, text, true, add_new_folded_frame));
    }
    sym_site *sites = scan->recorder->stack.data;
    reverse(sites, scan->recorder->stack.length);
    if (scan->recorder->stack.length)
        sites[0].flags = 0; /* the leaf is no caller */
    return sym_record_sample(scan->recorder, sample);
}

sym_error sym_scan_folded(sym_scan *scan, const uint8_t *data, size_t size)
{
    return sym_scan_lines(scan, data, size, folded_line, folded_line);
}

/* Takes off a leading run-time address. A name such as `decade` has no digit. */
static void take_address(sym_cursor *text, uint64_t *address)
{
    sym_cursor rest = *text, word = sym_word(&rest);
    uint64_t value;
    bool is_bare = sym_left(&word) >= FEWEST_ADDRESS_DIGITS && sym_is_number(word, 16, &value) &&
                   (sym_peek(word, 0) <= '9' || sym_left(&word) >= 8);
    if (is_bare || is_address(word, &value)) {
        *address = value;
        sym_skip_spaces(&rest);
        *text = rest;
    }
}

/* Takes off the ` (PATH)` of bpftrace's perf mode, or the ` (PATH+0xOFFSET)` of bcc's -v. */
static sym_cursor take_module(sym_cursor *text)
{
    size_t open = sym_starts_with(*text, "(/") ? 0 : sym_find(*text, " (/") + 1;
    if (open > sym_left(text))
        open = sym_find(*text, " ([") + 1;
    if (open > sym_left(text) || sym_last(*text) != ')')
        return sym_first_bytes(*text, 0);
    sym_cursor module = sym_after(sym_first_bytes(*text, sym_left(text) - 1), open + 1);
    *text = sym_trim_end(sym_first_bytes(*text, open));
    module = sym_first_bytes(module, sym_find(module, "+0x"));
    return sym_equals(module, "[unknown]") ? sym_first_bytes(module, 0) : module;
}

/* The function in `NAME+OFFSET@FILE:LINE`, all of which but the name may be absent. */
static sym_cursor function_in(sym_cursor text)
{
    uint64_t ignored;
    if (sym_take(&text, "[inlined] "))
        return sym_first_bytes(text, sym_find(text, "@"));
    if (sym_ends_with(text, " (inlined)"))
        text = sym_first_bytes(text, sym_left(&text) - strlen(" (inlined)"));
    if (sym_starts_with(text, "[unknown]") || is_address(text, &ignored))
        return sym_first_bytes(text, 0);
    for (sym_cursor rest = text;;) {
        sym_until(&rest, '+');
        if (rest.failed)
            return text;
        sym_cursor after = rest;
        unsigned base = sym_take_hex_prefix(&after) ? 16 : 10;
        if (sym_digits(&after, base, &ignored) && (!sym_left(&after) || sym_take(&after, "@")))
            return sym_first_bytes(text, rest.position - text.position - 1);
    }
}

/* The module of a frame with an offset is a build-id in hex. SYM_FRAME_KERNEL marks a frame at
 * which only a stack of the kernel can end. */
static sym_error add_new_counted_frame(sym_scan *scan, sym_cursor text)
{
    sym_text_frame frame = {0};
    sym_cursor offset = text, module = sym_word(&offset), digits = module;
    uint64_t ignored;
    sym_digits(&digits, 16, &ignored);
    sym_skip_spaces(&offset);
    sym_cursor name = sym_first_bytes(text, 0);
    if (sym_left(&module) == BUILD_ID_DIGITS && !sym_left(&digits) &&
        is_address(offset, &frame.address)) {
        frame.flags = SYM_FRAME_OFFSET;
    } else {
        take_address(&text, &frame.address);
        module = take_module(&text);
        name = function_in(text);
    }
    for (size_t i = 0; i < sizeof KERNEL_ENTRIES / sizeof *KERNEL_ENTRIES; i++)
        if (frame.address >> 63 || sym_starts_with(name, KERNEL_ENTRIES[i]))
            frame.flags |= SYM_FRAME_KERNEL;
    return sym_add_text_frame(scan, frame, name, module);
}

SYM_INLINE sym_error add_counted_frame(sym_scan *scan, sym_cursor text)
{
    bool is_caller = scan->recorder->stack.length > scan->counted.stack_start;
    return add_frame(scan, text, is_caller, add_new_counted_frame);
}

/* A key may be `ustack, kstack` as well as `kstack, ustack`. The kernel's frames are the inner. */
static void end_stack(sym_scan *scan)
{
    sym_site *sites = scan->recorder->stack.data;
    size_t depth = scan->recorder->stack.length, start = scan->counted.stack_start;
    const sym_text_frame *frames = scan->frames.data;
    if (depth > start && frames[sites[depth - 1].address].flags & SYM_FRAME_KERNEL) {
        reverse(sites, depth);
        reverse(sites, depth - start);
        reverse(sites + depth - start, start);
    }
    scan->counted.stack_start = depth;
}

/* Starts anew, and leaves out a stack that had no count. Other text that a script prints is passed
 * over in silence. */
static void begin_sample(sym_scan *scan)
{
    if (scan->recorder->stack.length)
        sym_skip_lines(scan, scan->counted.first_line, scan->line - scan->counted.first_line);
    scan->recorder->stack.length = scan->counted.key.length = scan->counted.stack_start = 0;
    scan->counted.in_map = false;
    scan->counted.first_line = scan->line;
    scan->sample.pid = 0;
}

static sym_error add_sample(sym_scan *scan, uint64_t count)
{
    sym_sample sample = {.period = count, .tid = -1, .cpu = -1, .event = scan->sample.event};
    sample.pid = scan->sample.pid ? scan->sample.pid : -1;
    sym_cursor key = sym_cursor_over(scan->counted.key.data, scan->counted.key.length, false);
    SYM_TRY(sym_intern_text(&scan->comms, key, &sample.tag));
    SYM_TRY(sym_record_sample(scan->recorder, sample));
    begin_sample(scan);
    return SYM_OK;
}

static sym_error add_to_key(sym_scan *scan, sym_cursor text)
{
    size_t size = sym_left(&text);
    return sym_vec_append(&scan->counted.key, sym_bytes(&text, size), size, 1);
}

/* What bpftrace prints of a key beside its stacks. The last part ends in `]: VALUE`. */
static sym_error key_line(sym_scan *scan, sym_cursor line)
{
    end_stack(scan);
    size_t close = sym_last_place(line, ']');
    sym_cursor value = sym_after(line, close);
    uint64_t count;
    if (!sym_take(&value, "]:"))
        return add_to_key(scan, line);
    SYM_TRY(add_to_key(scan, sym_first_bytes(line, close)));
    sym_skip_spaces(&value);
    if (is_count(value, &count))
        return add_sample(scan, count);
    begin_sample(scan);
    return SYM_OK;
}

/* bcc ends a stack with `-  COMM (PID)`, or in stackcount with `COMM [PID]`. */
static bool is_process(sym_cursor text, sym_cursor *comm, int32_t *pid)
{
    bool has_dash = sym_take(&text, "- ");
    sym_skip_spaces(&text);
    size_t place = sym_last_word_place(text);
    sym_cursor number = sym_after(text, place);
    *comm = sym_trim_end(sym_first_bytes(text, place));
    return sym_take(&number, has_dash ? "(" : "[") && sym_take_id(&number, pid) &&
           sym_equals(number, has_dash ? ")" : "]");
}

static sym_error bcc_line(sym_scan *scan, sym_cursor text)
{
    uint64_t count;
    sym_cursor comm;
    int32_t pid;
    if (is_count(text, &count)) {
        SYM_TRY(sym_intern(&scan->events, "", 0, &scan->sample.event));
        return add_sample(scan, count);
    }
    if (is_process(text, &comm, &pid)) {
        scan->sample.pid = pid;
        return add_to_key(scan, comm);
    }
    bool is_delimiter = sym_starts_with(text, "-");
    return is_delimiter ? SYM_OK : add_counted_frame(scan, text);
}

SYM_INLINE sym_error counted_line(sym_scan *scan, sym_cursor line)
{
    if (!sym_left(&line))
        return SYM_OK;
    bool is_indented = sym_skip_spaces(&line);
    if (!is_indented && sym_peek(line, 0) == '@') {
        begin_sample(scan);
        sym_cursor map = sym_until(&line, '[');
        if (line.failed)
            return SYM_OK;
        scan->counted.in_map = true;
        SYM_TRY(sym_intern_text(&scan->events, map, &scan->sample.event));
        return key_line(scan, line);
    }
    if (scan->counted.in_map) {
        bool is_key = sym_peek(line, 0) == ',' || sym_peek(line, 0) == ']';
        return is_key ? key_line(scan, line) : add_counted_frame(scan, line);
    }
    if (!scan->recorder->stack.length)
        scan->counted.first_line = scan->line;
    if (is_indented)
        return bcc_line(scan, line);
    begin_sample(scan);
    return SYM_OK;
}

static sym_error last_counted_line(sym_scan *scan, sym_cursor line)
{
    SYM_TRY(counted_line(scan, line));
    return scan->counted.in_map || scan->recorder->stack.length ? SYM_MALFORMED : SYM_OK;
}

sym_error sym_scan_counted(sym_scan *scan, const uint8_t *data, size_t size)
{
    return sym_scan_lines(scan, data, size, counted_line, last_counted_line);
}
