/* `perf script` text. A sample's tag is its comm. A site's tag is twice its group, plus 1 if it
 * stood in a call chain and not on the sample's heading. Comments and records are side records. */
#include "core/scan/perf_script_lines.h"
#include "core/scan/scan.h"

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

static sym_error frame_number(sym_scan *scan, sym_cursor text, uint32_t *number)
{
    SYM_TRY(sym_intern_text(&scan->frame_texts, text, number));
    if (*number < scan->frames.length)
        return SYM_OK;
    sym_script_printed_frame printed = sym_script_read_frame(text);
    sym_text_frame frame = {.address = printed.address, .name_offset = SYM_NONE,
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
        frame.flags |= SYM_FRAME_OFFSET;
        frame.address = printed.file_offset;
    }
    return sym_add_text_frame(scan, frame, printed.name, printed.module);
}

static sym_script_entry *last_entry(const sym_scan *scan)
{
    return &SYM_ITEMS(scan->script.group, sym_script_entry)[scan->script.group.length - 1];
}

static sym_text_frame *last_frame(const sym_scan *scan)
{
    return &SYM_ITEMS(scan->frames, sym_text_frame)[last_entry(scan)->frame];
}

/* The first address in the kernel, and the first in the process, is where that was interrupted. */
static sym_error end_group(sym_scan *scan)
{
    if (!scan->script.group.length)
        return SYM_OK;
    sym_text_frame *holder = last_frame(scan);
    bool is_lone = scan->script.group.length == 1 && last_entry(scan)->file == SYM_NONE;
    uint32_t group = is_lone ? holder->lone_group : SYM_NONE;
    size_t size = scan->script.group.length * sizeof(sym_script_entry);
    scan->script.group.length = 0;
    if (group == SYM_NONE)
        SYM_TRY(sym_intern(&scan->groups, scan->script.group.data, size, &group));
    if (is_lone)
        holder->lone_group = group;
    if (group >> (31 - SYM_TAG_SHIFT))
        return SYM_TOO_LARGE;
    /* The kernel calls no process, so a stray address among a process's callers is its own,
     * however high. */
    bool is_caller = scan->recorder->stack.length;
    bool is_stray = holder->flags & SYM_FRAME_UNMAPPED && is_caller && !scan->script.in_kernel;
    bool in_kernel = holder->flags & SYM_FRAME_KERNEL && !is_stray;
    int32_t pid = scan->sample.pid < 0 ? SYM_FOREIGN_PID : scan->sample.pid;
    sym_site site = {holder->address, in_kernel ? SYM_KERNEL_PID : pid,
                     (2 * group + scan->script.in_chain) << SYM_TAG_SHIFT};
    site.flags |= in_kernel ? SYM_SITE_KERNEL : 0;
    site.flags |= is_caller && (in_kernel || !scan->script.in_kernel) ? SYM_SITE_RETURN : 0;
    scan->script.in_kernel = in_kernel;
    return sym_record_frame(scan->recorder, site);
}

static sym_error end_sample(sym_scan *scan)
{
    uint8_t state = scan->script.state;
    scan->script.state = NO_SAMPLE;
    if (state != SAMPLE)
        return SYM_OK;
    SYM_TRY(end_group(scan));
    if (scan->script.is_deferred_chain)
        return sym_record_deferred(scan->recorder, scan->sample.tid, scan->script.cookie);
    if (scan->script.has_cookie)
        SYM_TRY(sym_defer_chain(scan->recorder, scan->sample.tid, scan->script.cookie));
    return sym_record_sample(scan->recorder, scan->sample);
}

static sym_error add_frame(sym_scan *scan, sym_cursor text)
{
    /* Most frames have the same caller as last time, and comparing is cheaper than hashing. */
    uint32_t number = scan->script.group.length ? last_frame(scan)->caller : SYM_NONE;
    if (number == SYM_NONE || !sym_is_interned_as(&scan->frame_texts, text, number)) {
        SYM_TRY(frame_number(scan, text, &number));
        if (scan->script.group.length)
            last_frame(scan)->caller = number;
    }
    const sym_text_frame *frame = &SYM_ITEMS(scan->frames, sym_text_frame)[number];
    if (frame->flags & SYM_FRAME_COOKIE) {
        scan->script.cookie = frame->address;
        scan->script.has_cookie = true;
        return SYM_OK;
    }
    /* perf prints the functions of one address innermost first, all but the last as inlined. */
    if (!(scan->script.group.length && scan->script.group_goes_on &&
          (last_frame(scan)->address == frame->address || frame->flags & SYM_FRAME_OFFSET)))
        SYM_TRY(end_group(scan));
    if (scan->script.group.length >= SYM_MAX_DEPTH)
        return SYM_TOO_LARGE;
    scan->script.group_goes_on = frame->flags & SYM_FRAME_INLINED;
    scan->script.previous_line = FRAME_LINE;
    return SYM_PUSH(&scan->script.group, sym_script_entry, number, SYM_NONE, 0);
}

static sym_error begin_sample(sym_scan *scan, const sym_script_heading *heading)
{
    SYM_TRY(end_sample(scan));
    scan->sample = heading->sample;
    scan->script.state = SAMPLE;
    scan->script.in_chain = scan->script.has_cookie = scan->script.is_deferred_chain = false;
    scan->has_times |= heading->has_time;
    scan->has_periods |= heading->has_period;
    SYM_TRY(sym_intern_text(&scan->comms, heading->comm, &scan->sample.tag));
    return sym_intern_text(&scan->events, heading->event, &scan->sample.event);
}

static sym_error chain_line(sym_scan *scan, sym_cursor text)
{
    if (scan->script.state == NO_SAMPLE) {
        if (scan->has_times) {
            sym_skip_lines(scan, scan->line, 1);
            return SYM_OK;
        }
        sym_script_heading none = sym_script_read_heading(sym_first_bytes(text, 0));
        SYM_TRY(begin_sample(scan, &none));
        scan->script.has_heading = false;
    }
    if (scan->script.state == POSSIBLE_SAMPLE)
        scan->skipped--;
    if (!scan->script.in_chain)
        scan->script.group.length = 0; /* an address on the heading of a chain is that of data */
    scan->script.state = SAMPLE;
    scan->script.in_chain = true;
    scan->script.had_module = sym_last(text) == ')';
    return add_frame(scan, text);
}

static bool starts_with_address(sym_cursor text)
{
    uint64_t address;
    return sym_digits(&text, 16, &address) && (!sym_left(&text) || sym_is_space(sym_peek(text, 0)));
}

/* Whether a line that has no tab, and no time, is a frame of the sample being read. */
static bool continues_chain(const sym_scan *scan, sym_cursor line)
{
    if (scan->script.state == NO_SAMPLE || (scan->script.group.length && !scan->script.in_chain))
        return false;
    sym_cursor rest = line, first = sym_word(&rest);
    size_t columns = rest.position - line.position;
    uint64_t number;
    if (scan->script.state == POSSIBLE_SAMPLE && columns == SYM_ADDRESS_COLUMNS)
        return false;
    /* A comm such as `dd` is an address too, but a pid follows it. */
    return starts_with_address(first) &&
           (columns >= SYM_ADDRESS_COLUMNS ||
            (sym_last(line) == ')' && !sym_is_number(sym_word(&rest), 10, &number)));
}

/* `DEFERRED CALLCHAIN [cookie: HEX]`, from `--no-merge-callchains`. Early versions lack the cookie,
 * and the chain is then for the last one seen. */
static sym_error deferred_chain_line(sym_scan *scan, sym_cursor line)
{
    sym_cursor fields = sym_first_bytes(line, sym_find(line, "DEFERRED CALLCHAIN"));
    sym_script_heading heading = sym_script_read_heading(sym_trim_end(fields));
    SYM_TRY(begin_sample(scan, &heading));
    scan->script.has_heading = scan->script.is_deferred_chain = true;
    sym_cursor rest = sym_after(line, sym_left(&fields));
    if (sym_take(&rest, "DEFERRED CALLCHAIN [cookie: "))
        sym_digits(&rest, 16, &scan->script.cookie);
    return SYM_OK;
}

/* `SWITCH OUT preempt` and the like, from `--show-switch-events`. */
static sym_error switch_line(sym_scan *scan, const sym_script_heading *heading, sym_cursor record)
{
    sym_sample when = heading->sample;
    SYM_TRY(sym_intern_text(&scan->comms, heading->comm, &when.tag));
    sym_word(&record);
    bool is_out = sym_equals(sym_word(&record), "OUT");
    bool is_preempted = sym_equals(sym_word(&record), "preempt");
    return sym_record_switch(scan->recorder, when, is_out, is_preempted);
}

static sym_error heading_line(sym_scan *scan, const sym_script_heading *heading, bool within_chain)
{
    sym_cursor record = heading->rest;
    sym_skip_spaces(&record);
    if (sym_take(&record, "PERF_RECORD_")) {
        SYM_TRY(end_sample(scan));
        if (sym_starts_with(record, "SWITCH"))
            return switch_line(scan, heading, record);
        bool is_wanted = sym_starts_with(record, "MMAP") || sym_starts_with(record, "COMM") ||
                         sym_starts_with(record, "FORK") || sym_starts_with(record, "LOST");
        if (!is_wanted)
            return SYM_OK;
        return sym_keep_side_record(&scan->side_records, scan->recorder, heading->sample.time,
                                    record);
    }
    sym_cursor frame = sym_script_heading_frame(heading->rest);
    bool is_sure = heading->has_time ||
                   (!scan->has_times &&
                    (sym_left(&frame) ||
                     ((heading->has_id || heading->has_period) && sym_left(&heading->event))));
    if (!is_sure) {
        sym_skip_lines(scan, scan->line, 1);
        if (within_chain && scan->has_times)
            return SYM_OK; /* perf's own complaints, saved with `2>&1` */
    }
    SYM_TRY(begin_sample(scan, heading));
    scan->script.has_heading = true;
    scan->script.state = is_sure ? SAMPLE : POSSIBLE_SAMPLE;
    if (!sym_left(&frame) || !is_sure)
        return SYM_OK;
    scan->script.had_module = sym_last(heading->rest) == ')';
    return add_frame(scan, frame);
}

/* What `-F srccode`, `insn` and `iregs` print after a chain. `text` is the line, unindented. */
static bool is_later_field(sym_cursor line, sym_cursor text)
{
    return sym_starts_with(line, "|") || sym_starts_with(text, "ilen: ") ||
           sym_starts_with(text, "insn: ") || sym_starts_with(text, "ABI:");
}

static sym_error scan_line(sym_scan *scan, sym_cursor line)
{
    uint8_t previous = scan->script.previous_line;
    scan->script.previous_line = OTHER_LINE;
    sym_cursor text = line;
    sym_skip_spaces(&text);
    if (!sym_left(&text)) {
        scan->script.previous_line = BLANK_LINE;
        return scan->script.has_heading ? SYM_OK : end_sample(scan);
    }
    if (sym_peek(line, 0) == '\t' && starts_with_address(text))
        return chain_line(scan, text);
    if (sym_starts_with(line, "# "))
        return sym_keep_side_record(&scan->side_records, scan->recorder, 0, line);
    if (sym_equals(line, "#") || is_later_field(line, text))
        return SYM_OK;
    sym_script_heading heading = sym_script_read_heading(line);
    sym_script_source source;
    bool is_deferred = sym_starts_with(heading.rest, " DEFERRED CALLCHAIN") ||
                       sym_equals(heading.event, "[cookie"); /* so it reads without a time */
    if (is_deferred)
        return deferred_chain_line(scan, line);
    if (heading.has_time)
        return heading_line(scan, &heading, false);
    if (scan->script.group.length && previous != SOURCE_LINE &&
        sym_script_read_source(line, &source)) {
        scan->script.previous_line = SOURCE_LINE;
        scan->script.group_goes_on |= source.is_inlined;
        last_entry(scan)->line = source.line;
        return sym_intern_text(&scan->files, source.file, &last_entry(scan)->file);
    }
    if (continues_chain(scan, line))
        return chain_line(scan, text);
    return heading_line(scan, &heading, scan->script.state == SAMPLE && previous != BLANK_LINE);
}

/* A last line without a newline is whole if it ends as the frames before it do. */
static bool is_cut(const sym_scan *scan, sym_cursor line)
{
    sym_script_source source;
    sym_script_heading heading = sym_script_read_heading(line);
    if (!scan->script.had_module || !sym_left(&line) || sym_starts_with(line, "#") ||
        sym_find(line, "PERF_RECORD_") < sym_left(&line) ||
        (!heading.has_time && sym_script_read_source(line, &source)))
        return false;
    sym_script_printed_frame printed = sym_script_read_frame(line);
    return !sym_left(&printed.module);
}

/* A sample that is cut short is left out. */
static sym_error scan_last_line(sym_scan *scan, sym_cursor line)
{
    if (!(scan->is_cut = is_cut(scan, line)))
        SYM_TRY(scan_line(scan, line));
    else if (sym_starts_with(line, "\t") ||
             (scan->script.in_chain && scan->script.previous_line != BLANK_LINE))
        scan->script.state = NO_SAMPLE;
    return end_sample(scan);
}

sym_error sym_scan_perf_script(sym_scan *scan, const uint8_t *data, size_t size)
{
    return sym_scan_lines(scan, data, size, scan_line, scan_last_line);
}
