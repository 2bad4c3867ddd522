#include "core/scan/counted.h"

#include "core/base/words.h"

enum { BUILD_ID_DIGITS = 40, MOST_COUNT_DIGITS = 19, FEWEST_ADDRESS_DIGITS = 5 };

/* How the outermost functions of Linux's stacks start, on x86-64 and aarch64. */
static const char *const KERNEL_ENTRIES[] = {
    "entry_SYS", "asm_exc_", "asm_sysvec_", "asm_common_interrupt", "ret_from_", "el0t_", "el0_",
};

static bool is_count(sym_cursor word, uint64_t *count)
{
    return sym_left(&word) <= MOST_COUNT_DIGITS && sym_is_number(word, 10, count);
}

static bool is_address(sym_cursor word, uint64_t *address)
{
    return sym_take_hex_prefix(&word) && sym_is_number(word, 16, address);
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

static sym_error add_new_frame(sym_counted_scan *scan, sym_cursor text)
{
    sym_counted_frame frame = {0};
    sym_cursor offset = text, module = sym_word(&offset), digits = module;
    uint64_t ignored;
    sym_digits(&digits, 16, &ignored);
    sym_skip_spaces(&offset);
    frame.has_build_id = sym_left(&module) == BUILD_ID_DIGITS && !sym_left(&digits) &&
                         is_address(offset, &frame.address);
    sym_cursor name = sym_first_bytes(text, 0);
    if (!frame.has_build_id) {
        take_address(&text, &frame.address);
        module = take_module(&text);
        name = function_in(text);
    }
    frame.enters_kernel = frame.address >> 63;
    for (size_t i = 0; i < sizeof KERNEL_ENTRIES / sizeof *KERNEL_ENTRIES; i++)
        frame.enters_kernel |= sym_starts_with(name, KERNEL_ENTRIES[i]);
    SYM_TRY(sym_intern_text(&scan->names, name, &frame.name));
    SYM_TRY(sym_intern_text(&scan->modules, module, &frame.module));
    return sym_vec_append(&scan->frames, &frame, 1, sizeof frame);
}

static sym_error add_frame(sym_counted_scan *scan, sym_recorder *recorder, sym_cursor text)
{
    uint32_t id;
    SYM_TRY(sym_intern_text(&scan->lines, text, &id));
    if (id == scan->frames.length)
        SYM_TRY(add_new_frame(scan, text));
    bool is_return = recorder->stack.length > scan->stack_start &&
                     SYM_ITEMS(scan->frames, sym_counted_frame)[id].has_build_id;
    return sym_record_frame(recorder, (sym_site){id, 0, is_return ? SYM_SITE_RETURN : 0});
}

static void reverse(sym_site *sites, size_t count)
{
    for (size_t i = 0; i < count / 2; i++) {
        sym_site inner = sites[i];
        sites[i] = sites[count - 1 - i];
        sites[count - 1 - i] = inner;
    }
}

/* A key may be `ustack, kstack` as well as `kstack, ustack`. The kernel's frames are the inner. */
static void end_stack(sym_counted_scan *scan, sym_recorder *recorder)
{
    sym_site *sites = recorder->stack.data;
    size_t depth = recorder->stack.length, start = scan->stack_start;
    const sym_counted_frame *frames = scan->frames.data;
    if (depth > start && frames[sites[depth - 1].address].enters_kernel) {
        reverse(sites, depth);
        reverse(sites, depth - start);
        reverse(sites + depth - start, start);
    }
    scan->stack_start = depth;
}

static void forget_sample(sym_counted_scan *scan, sym_recorder *recorder)
{
    recorder->stack.length = scan->key.length = scan->stack_start = 0;
    scan->in_map = false;
    scan->pid = 0;
}

/* Leaves out a sample that has no count. Other text that a script prints is passed over. */
static void skip_sample(sym_counted_scan *scan, sym_recorder *recorder)
{
    if (recorder->stack.length) {
        scan->first_skipped_line = scan->skipped ? scan->first_skipped_line : scan->first_line;
        scan->skipped += scan->line_count - scan->first_line;
    }
    forget_sample(scan, recorder);
}

static sym_error add_sample(sym_counted_scan *scan, sym_recorder *recorder, uint64_t count)
{
    sym_sample sample = {.period = count, .pid = scan->pid ? scan->pid : -1, .tid = -1, .cpu = -1};
    if (!scan->in_map)
        SYM_TRY(sym_intern(&scan->maps, (const uint8_t *)"", 0, &scan->map));
    sample.event = scan->map;
    const uint8_t *key = scan->key.length ? scan->key.data : (const uint8_t *)"";
    SYM_TRY(sym_intern(&scan->keys, key, scan->key.length, &sample.tag));
    SYM_TRY(sym_record_sample(recorder, sample));
    forget_sample(scan, recorder);
    return SYM_OK;
}

static sym_error add_to_key(sym_counted_scan *scan, sym_cursor text)
{
    size_t size = sym_left(&text);
    return sym_vec_append(&scan->key, sym_bytes(&text, size), size, 1);
}

/* What bpftrace prints of a key beside its stacks. The last part ends in `]: VALUE`. */
static sym_error key_line(sym_counted_scan *scan, sym_recorder *recorder, sym_cursor line)
{
    end_stack(scan, recorder);
    size_t close = sym_last_place(line, ']');
    sym_cursor value = sym_after(line, close);
    uint64_t count;
    if (!sym_take(&value, "]:"))
        return add_to_key(scan, line);
    SYM_TRY(add_to_key(scan, sym_first_bytes(line, close)));
    sym_skip_spaces(&value);
    if (is_count(value, &count))
        return add_sample(scan, recorder, count);
    skip_sample(scan, recorder);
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

static sym_error bcc_line(sym_counted_scan *scan, sym_recorder *recorder, sym_cursor text)
{
    uint64_t count;
    sym_cursor comm;
    int32_t pid;
    if (is_count(text, &count))
        return add_sample(scan, recorder, count);
    if (is_process(text, &comm, &pid)) {
        scan->pid = pid;
        return add_to_key(scan, comm);
    }
    bool is_delimiter = sym_starts_with(text, "-");
    return is_delimiter ? SYM_OK : add_frame(scan, recorder, text);
}

static sym_error scan_line(sym_counted_scan *scan, sym_recorder *recorder, sym_cursor line)
{
    bool is_indented = sym_skip_spaces(&line);
    if (!scan->in_map && !recorder->stack.length)
        scan->first_line = scan->line_count;
    if (!is_indented && sym_peek(line, 0) == '@') {
        skip_sample(scan, recorder);
        scan->first_line = scan->line_count;
        sym_cursor map = sym_until(&line, '[');
        if (line.failed)
            return SYM_OK;
        scan->in_map = true;
        SYM_TRY(sym_intern_text(&scan->maps, map, &scan->map));
        return key_line(scan, recorder, line);
    }
    if (scan->in_map) {
        bool is_key = sym_peek(line, 0) == ',' || sym_peek(line, 0) == ']';
        return is_key ? key_line(scan, recorder, line) : add_frame(scan, recorder, line);
    }
    if (is_indented)
        return bcc_line(scan, recorder, line);
    skip_sample(scan, recorder);
    return SYM_OK;
}

sym_error sym_counted_scan_lines(sym_counted_scan *scan, sym_recorder *recorder,
                                 const uint8_t *data, size_t size)
{
    for (sym_cursor c = sym_cursor_over(data, size, false); sym_left(&c);) {
        sym_cursor line = sym_line(&c);
        scan->line_count++;
        if (sym_left(&line))
            SYM_TRY(scan_line(scan, recorder, line));
    }
    return SYM_OK;
}

sym_error sym_counted_scan_end(sym_counted_scan *scan, sym_recorder *recorder, const uint8_t *data,
                               size_t size)
{
    SYM_TRY(sym_counted_scan_lines(scan, recorder, data, size));
    scan->is_cut = scan->in_map || recorder->stack.length;
    forget_sample(scan, recorder);
    return SYM_OK;
}

void sym_counted_scan_free(sym_counted_scan *scan)
{
    sym_interner_free(&scan->lines);
    sym_interner_free(&scan->names);
    sym_interner_free(&scan->modules);
    sym_interner_free(&scan->maps);
    sym_interner_free(&scan->keys);
    sym_vec_free(&scan->frames);
    sym_vec_free(&scan->key);
}
