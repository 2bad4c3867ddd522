#include "core/scan/perf_script.h"

#include "core/scan/perf_script_lines.h"

/* A line that only may be a heading, such as a bare comm, is one if frames follow. */
enum { NO_SAMPLE, POSSIBLE_SAMPLE, SAMPLE };
enum { OTHER_LINE, BLANK_LINE, FRAME_LINE, SOURCE_LINE };

#define LOWEST_KERNEL_ADDRESS 0xff00000000000000u

static bool is_kernel(const sym_script_printed_frame *printed)
{
    sym_cursor module = printed->module;
    return (printed->address >= LOWEST_KERNEL_ADDRESS && !sym_equals(module, "[vsyscall]")) ||
           sym_starts_with(module, "[kernel.") || sym_ends_with(module, "/vmlinux") ||
           sym_ends_with(module, ".ko") || sym_find(module, ".ko.") < sym_left(&module) ||
           sym_find(module, "/vmlinux-") < sym_left(&module);
}

static sym_error frame_number(sym_script_scan *scan, sym_cursor text, uint32_t *number)
{
    SYM_TRY(sym_intern_text(&scan->frame_texts, text, number));
    if (*number < scan->frames.length)
        return SYM_OK;
    sym_script_printed_frame printed = sym_script_read_frame(text);
    sym_script_frame frame = {.address = printed.address, .name_offset = SYM_NONE,
                              .lone_group = SYM_NONE, .caller = *number};
    if (printed.has_name_offset && printed.name_offset < SYM_NONE)
        frame.name_offset = (uint32_t)printed.name_offset;
    if (sym_equals(printed.module, "inlined")) {
        frame.flags = SYM_FRAME_INLINED;
        printed.module = sym_first_bytes(printed.module, 0);
    }
    if (sym_equals(printed.module, "[unknown]"))
        frame.flags |= SYM_FRAME_UNMAPPED;
    if (sym_equals(printed.name, "(cookie)") || sym_equals(printed.module, "cookie"))
        frame.flags |= SYM_FRAME_COOKIE;
    if (is_kernel(&printed)) {
        frame.flags |= SYM_FRAME_KERNEL;
    } else if (printed.has_file_offset) {
        frame.flags |= SYM_FRAME_FILE_OFFSET;
        frame.address = printed.file_offset;
    }
    SYM_TRY(sym_intern_text(&scan->names, printed.name, &frame.name));
    SYM_TRY(sym_intern_text(&scan->modules, printed.module, &frame.module));
    return sym_vec_append(&scan->frames, &frame, 1, sizeof frame);
}

static sym_script_entry *last_entry(const sym_script_scan *scan)
{
    return &SYM_ITEMS(scan->group, sym_script_entry)[scan->group.length - 1];
}

static sym_script_frame *last_frame(const sym_script_scan *scan)
{
    return &SYM_ITEMS(scan->frames, sym_script_frame)[last_entry(scan)->frame];
}

/* The first address in the kernel, and the first in the process, is where that was interrupted. */
static sym_error end_group(sym_script_scan *scan, sym_recorder *recorder)
{
    if (!scan->group.length)
        return SYM_OK;
    sym_script_frame *holder = last_frame(scan);
    bool is_lone = scan->group.length == 1 && last_entry(scan)->file == SYM_NONE;
    uint32_t group = is_lone ? holder->lone_group : SYM_NONE;
    size_t size = scan->group.length * sizeof(sym_script_entry);
    scan->group.length = 0;
    if (group == SYM_NONE)
        SYM_TRY(sym_intern(&scan->groups, scan->group.data, size, &group));
    if (is_lone)
        holder->lone_group = group;
    if (group >> (31 - SYM_TAG_SHIFT))
        return SYM_TOO_LARGE;
    /* The kernel calls no process, so a stray address among a process's callers is its own,
     * however high. */
    bool is_stray =
        holder->flags & SYM_FRAME_UNMAPPED && recorder->stack.length && !scan->in_kernel;
    bool in_kernel = holder->flags & SYM_FRAME_KERNEL && !is_stray;
    int32_t pid = scan->sample.pid < 0 ? SYM_FOREIGN_PID : scan->sample.pid;
    sym_site site = {holder->address, in_kernel ? SYM_KERNEL_PID : pid,
                     (2 * group + scan->in_chain) << SYM_TAG_SHIFT};
    site.flags |= in_kernel ? SYM_SITE_KERNEL : 0;
    site.flags |= recorder->stack.length && (in_kernel || !scan->in_kernel) ? SYM_SITE_RETURN : 0;
    scan->in_kernel = in_kernel;
    return sym_record_frame(recorder, site);
}

static void skip_line(sym_script_scan *scan, uint64_t line)
{
    if (!scan->skipped++)
        scan->first_skipped_line = line;
}

static sym_error end_sample(sym_script_scan *scan, sym_recorder *recorder)
{
    uint8_t state = scan->state;
    scan->state = NO_SAMPLE;
    if (state != SAMPLE)
        return SYM_OK;
    SYM_TRY(end_group(scan, recorder));
    if (scan->is_deferred_chain)
        return sym_record_deferred(recorder, scan->sample.tid, scan->cookie);
    if (scan->has_cookie)
        SYM_TRY(sym_defer_chain(recorder, scan->sample.tid, scan->cookie));
    return sym_record_sample(recorder, scan->sample);
}

static sym_error add_frame(sym_script_scan *scan, sym_recorder *recorder, sym_cursor text)
{
    /* Most frames have the same caller as last time, and comparing is cheaper than hashing. */
    uint32_t number = scan->group.length ? last_frame(scan)->caller : SYM_NONE;
    if (number == SYM_NONE || !sym_is_interned_as(&scan->frame_texts, text, number)) {
        SYM_TRY(frame_number(scan, text, &number));
        if (scan->group.length)
            last_frame(scan)->caller = number;
    }
    const sym_script_frame *frame = &SYM_ITEMS(scan->frames, sym_script_frame)[number];
    if (frame->flags & SYM_FRAME_COOKIE) {
        scan->cookie = frame->address;
        scan->has_cookie = true;
        return SYM_OK;
    }
    /* perf prints the functions of one address innermost first, all but the last as inlined. */
    if (!(scan->group.length && scan->group_goes_on &&
          (last_frame(scan)->address == frame->address || frame->flags & SYM_FRAME_FILE_OFFSET)))
        SYM_TRY(end_group(scan, recorder));
    if (scan->group.length >= SYM_MAX_DEPTH)
        return SYM_TOO_LARGE;
    scan->group_goes_on = frame->flags & SYM_FRAME_INLINED;
    scan->previous_line = FRAME_LINE;
    return SYM_PUSH(&scan->group, sym_script_entry, number, SYM_NONE, 0);
}

static sym_error begin_sample(sym_script_scan *scan, sym_recorder *recorder,
                              const sym_script_heading *heading)
{
    SYM_TRY(end_sample(scan, recorder));
    scan->sample = heading->sample;
    scan->state = SAMPLE;
    scan->in_chain = scan->has_cookie = scan->is_deferred_chain = false;
    scan->has_times |= heading->has_time;
    scan->has_periods |= heading->has_period;
    SYM_TRY(sym_intern_text(&scan->comms, heading->comm, &scan->sample.tag));
    return sym_intern_text(&scan->events, heading->event, &scan->sample.event);
}

static sym_error chain_line(sym_script_scan *scan, sym_recorder *recorder, sym_cursor text)
{
    if (scan->state == NO_SAMPLE) {
        if (scan->has_times) {
            skip_line(scan, scan->lines);
            return SYM_OK;
        }
        sym_script_heading none = sym_script_read_heading(sym_first_bytes(text, 0));
        SYM_TRY(begin_sample(scan, recorder, &none));
        scan->has_heading = false;
    }
    if (scan->state == POSSIBLE_SAMPLE)
        scan->skipped--;
    if (!scan->in_chain)
        scan->group.length = 0; /* an address on the heading of a chain is that of data */
    scan->state = SAMPLE;
    scan->in_chain = true;
    scan->had_module = sym_last(text) == ')';
    return add_frame(scan, recorder, text);
}

static bool starts_with_address(sym_cursor text)
{
    uint64_t address;
    return sym_digits(&text, 16, &address) && (!sym_left(&text) || sym_is_space(sym_peek(text, 0)));
}

/* Whether a line that has no tab, and no time, is a frame of the sample being read. */
static bool continues_chain(const sym_script_scan *scan, sym_cursor line)
{
    if (scan->state == NO_SAMPLE || (scan->group.length && !scan->in_chain))
        return false;
    sym_cursor rest = line, first = sym_word(&rest);
    size_t columns = rest.position - line.position;
    uint64_t number;
    if (scan->state == POSSIBLE_SAMPLE && columns == SYM_ADDRESS_COLUMNS)
        return false;
    /* A comm such as `dd` is an address too, but a pid follows it. */
    return starts_with_address(first) &&
           (columns >= SYM_ADDRESS_COLUMNS ||
            (sym_last(line) == ')' && !sym_is_number(sym_word(&rest), 10, &number)));
}

/* `DEFERRED CALLCHAIN [cookie: HEX]`, from `--no-merge-callchains`. Early versions lack the cookie,
 * and the chain is then for the last one seen. */
static sym_error deferred_chain_line(sym_script_scan *scan, sym_recorder *recorder, sym_cursor line)
{
    sym_cursor fields = sym_first_bytes(line, sym_find(line, "DEFERRED CALLCHAIN"));
    sym_script_heading heading = sym_script_read_heading(sym_trim_end(fields));
    SYM_TRY(begin_sample(scan, recorder, &heading));
    scan->has_heading = scan->is_deferred_chain = true;
    sym_cursor rest = sym_after(line, sym_left(&fields));
    if (sym_take(&rest, "DEFERRED CALLCHAIN [cookie: "))
        sym_digits(&rest, 16, &scan->cookie);
    return SYM_OK;
}

/* `SWITCH OUT preempt` and the like, from `--show-switch-events`. */
static sym_error switch_line(sym_script_scan *scan, sym_recorder *recorder,
                             const sym_script_heading *heading, sym_cursor record)
{
    sym_sample when = heading->sample;
    SYM_TRY(sym_intern_text(&scan->comms, heading->comm, &when.tag));
    sym_word(&record);
    bool is_out = sym_equals(sym_word(&record), "OUT");
    return sym_record_switch(recorder, when, is_out, sym_equals(sym_word(&record), "preempt"));
}

static sym_error heading_line(sym_script_scan *scan, sym_recorder *recorder,
                              const sym_script_heading *heading, bool within_chain)
{
    sym_cursor record = heading->rest;
    sym_skip_spaces(&record);
    if (sym_take(&record, "PERF_RECORD_")) {
        SYM_TRY(end_sample(scan, recorder));
        if (sym_starts_with(record, "SWITCH"))
            return switch_line(scan, recorder, heading, record);
        bool is_wanted = sym_starts_with(record, "MMAP") || sym_starts_with(record, "COMM") ||
                         sym_starts_with(record, "FORK") || sym_starts_with(record, "LOST");
        if (!is_wanted)
            return SYM_OK;
        return sym_keep_side_record(&scan->side_records, recorder, heading->sample.time, record);
    }
    sym_cursor frame = sym_script_heading_frame(heading->rest);
    bool is_sure = heading->has_time ||
                   (!scan->has_times &&
                    (sym_left(&frame) ||
                     ((heading->has_id || heading->has_period) && sym_left(&heading->event))));
    if (!is_sure) {
        skip_line(scan, scan->lines);
        if (within_chain && scan->has_times)
            return SYM_OK; /* perf's own complaints, saved with `2>&1` */
    }
    SYM_TRY(begin_sample(scan, recorder, heading));
    scan->has_heading = true;
    scan->state = is_sure ? SAMPLE : POSSIBLE_SAMPLE;
    if (!sym_left(&frame) || !is_sure)
        return SYM_OK;
    scan->had_module = sym_last(heading->rest) == ')';
    return add_frame(scan, recorder, frame);
}

/* What `-F srccode`, `insn` and `iregs` print after a chain. `text` is the line, unindented. */
static bool is_later_field(sym_cursor line, sym_cursor text)
{
    return sym_starts_with(line, "|") || sym_starts_with(text, "ilen: ") ||
           sym_starts_with(text, "insn: ") || sym_starts_with(text, "ABI:");
}

static sym_error scan_line(sym_script_scan *scan, sym_recorder *recorder, sym_cursor line)
{
    uint8_t previous = scan->previous_line;
    scan->previous_line = OTHER_LINE;
    scan->lines++;
    sym_cursor text = line;
    sym_skip_spaces(&text);
    if (!sym_left(&text)) {
        scan->previous_line = BLANK_LINE;
        return scan->has_heading ? SYM_OK : end_sample(scan, recorder);
    }
    if (sym_peek(line, 0) == '\t' && starts_with_address(text))
        return chain_line(scan, recorder, text);
    if (sym_starts_with(line, "# "))
        return sym_keep_side_record(&scan->side_records, recorder, 0, line);
    if (sym_equals(line, "#") || is_later_field(line, text))
        return SYM_OK;
    sym_script_heading heading = sym_script_read_heading(line);
    sym_script_source source;
    bool is_deferred = sym_starts_with(heading.rest, " DEFERRED CALLCHAIN") ||
                       sym_equals(heading.event, "[cookie"); /* so it reads without a time */
    if (is_deferred)
        return deferred_chain_line(scan, recorder, line);
    if (heading.has_time)
        return heading_line(scan, recorder, &heading, false);
    if (scan->group.length && previous != SOURCE_LINE && sym_script_read_source(line, &source)) {
        scan->previous_line = SOURCE_LINE;
        scan->group_goes_on |= source.is_inlined;
        last_entry(scan)->line = source.line;
        return sym_intern_text(&scan->files, source.file, &last_entry(scan)->file);
    }
    if (continues_chain(scan, line))
        return chain_line(scan, recorder, text);
    return heading_line(scan, recorder, &heading, scan->state == SAMPLE && previous != BLANK_LINE);
}

sym_error sym_script_scan_lines(sym_script_scan *scan, sym_recorder *recorder, const uint8_t *data,
                                size_t size)
{
    for (sym_cursor c = sym_cursor_over(data, size, false); sym_left(&c);)
        SYM_TRY(scan_line(scan, recorder, sym_line(&c)));
    return SYM_OK;
}

/* A last line without a newline is whole if it ends as the frames before it do. */
static bool is_cut(const sym_script_scan *scan, sym_cursor line)
{
    sym_script_source source;
    sym_script_heading heading = sym_script_read_heading(line);
    if (!scan->had_module || !sym_left(&line) || sym_starts_with(line, "#") ||
        sym_find(line, "PERF_RECORD_") < sym_left(&line) ||
        (!heading.has_time && sym_script_read_source(line, &source)))
        return false;
    sym_script_printed_frame printed = sym_script_read_frame(line);
    return !sym_left(&printed.module);
}

sym_error sym_script_scan_end(sym_script_scan *scan, sym_recorder *recorder, const uint8_t *data,
                              size_t size)
{
    sym_cursor rest = sym_cursor_over(data, size, false), line = sym_line(&rest);
    if (!(scan->is_cut = is_cut(scan, line)))
        SYM_TRY(scan_line(scan, recorder, line));
    else if (sym_starts_with(line, "\t") || (scan->in_chain && scan->previous_line != BLANK_LINE))
        scan->state = NO_SAMPLE;
    return end_sample(scan, recorder);
}

void sym_script_scan_free(sym_script_scan *scan)
{
    sym_interner *interners[] = {&scan->comms, &scan->events,      &scan->names, &scan->modules,
                                 &scan->files, &scan->frame_texts, &scan->groups};
    for (size_t i = 0; i < sizeof interners / sizeof *interners; i++)
        sym_interner_free(interners[i]);
    sym_vec_free(&scan->frames);
    sym_vec_free(&scan->group);
    sym_side_records_free(&scan->side_records);
}
