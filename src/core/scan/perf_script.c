/* `perf script` text. A sample's tag is its comm. A site's tag is twice its group, plus 1 if it
 * stood in a call chain and not on the sample's heading. Comments and records are side records.
 * Which fields a line has is up to `-F`. */
#include "core/scan/scan.h"

/* A line that only may be a heading, such as a bare comm, is one if frames follow. */
enum { NO_SAMPLE, POSSIBLE_SAMPLE, SAMPLE };
enum { OTHER_LINE, BLANK_LINE, FRAME_LINE, SOURCE_LINE };
/* perf pads an address to 16 columns, after a space; a period to 10. */
enum { ADDRESS_COLUMNS = 17, PERIOD_COLUMNS = 10 };
/* The words of a comm of 15 bytes, and every field that can follow it. */
enum { MOST_HEADING_WORDS = 16 };

#define LOWEST_KERNEL_ADDRESS 0xff00000000000000u

/* `COMM PID/TID [CPU] MISC DATE TIME: PERIOD EVENT: REST` */
typedef struct {
    sym_sample sample;
    sym_cursor comm, event, rest;
    bool has_time, has_id, has_period;
} script_heading;

/* `FILE:LINE`, under a frame */
typedef struct {
    sym_cursor file;
    uint32_t line;
    bool is_inlined;
} script_source;

typedef struct {
    sym_cursor text;
    size_t start, end; /* in the line: from the end of the word before */
} word;

static bool read_time(sym_cursor c, uint64_t *nanoseconds)
{
    uint64_t seconds, fraction;
    if (sym_last(c) != ':' || !sym_digits(&c, 10, &seconds) || !sym_take(&c, "."))
        return false;
    size_t digits = sym_digits(&c, 10, &fraction);
    if (!digits || digits > 9 || !sym_equals(c, ":"))
        return false;
    for (; digits < 9; digits++)
        fraction *= 10;
    *nanoseconds = seconds * 1000000000u + fraction;
    return true;
}

static bool read_ids(sym_cursor c, sym_sample *sample)
{
    int32_t pid, tid;
    if (!sym_take_id(&c, &pid))
        return false;
    tid = pid;
    if ((sym_take(&c, "/") && !sym_take_id(&c, &tid)) || sym_left(&c))
        return false;
    sample->pid = pid;
    sample->tid = tid;
    return true;
}

static bool read_cpu(sym_cursor c, int32_t *cpu)
{
    int32_t number = -1;
    bool found = sym_equals(c, "[-01]") ||
                 (sym_take(&c, "[") && sym_take_id(&c, &number) && sym_equals(c, "]"));
    *cpu = found ? number : *cpu;
    return found;
}

/* The letters of `-F misc`. */
static bool is_mode(sym_cursor c)
{
    size_t count = 0;
    for (uint8_t letter; (letter = sym_peek(c, count)) && strchr("KUHGgMESp", letter);)
        count++;
    return count == sym_left(&c) && count <= 3;
}

/* The two words of `-F tod`. */
static bool is_date(sym_cursor day, sym_cursor hour)
{
    return sym_left(&day) == 10 && sym_peek(day, 4) == '-' && sym_peek(hour, 2) == ':';
}

static bool is_address(sym_cursor text, size_t columns)
{
    uint64_t address;
    return columns >= ADDRESS_COLUMNS && sym_is_number(text, 16, &address);
}

/* Takes the fields off the end of `count` words; the comm, which may hold anything, is the rest. */
static void read_thread_fields(sym_cursor line, const word *words, size_t count, script_heading *h)
{
    if (count >= 2 && is_date(words[count - 2].text, words[count - 1].text))
        count -= 2;
    sym_sample unused;
    if (count >= 2 && is_mode(words[count - 1].text) &&
        (read_ids(words[count - 2].text, &unused) || read_cpu(words[count - 2].text, &unused.cpu)))
        count--;
    if (count && read_cpu(words[count - 1].text, &h->sample.cpu))
        count--;
    if (count && (h->has_id = read_ids(words[count - 1].text, &h->sample)))
        count--;
    h->comm = sym_first_bytes(line, count ? words[count - 1].end : 0);
    sym_skip_spaces(&h->comm);
}

/* Steps over the period and the event, where they come next. */
static void read_event(script_heading *h)
{
    sym_cursor rest = h->rest, next = sym_word(&rest);
    uint64_t period;
    if (sym_left(&h->rest) - sym_left(&rest) < ADDRESS_COLUMNS &&
        sym_is_number(next, 10, &period)) {
        h->sample.period = period;
        h->has_period = true;
        h->rest = rest;
        next = sym_word(&rest);
    }
    if (sym_last(next) == ':' && !sym_starts_with(next, "PERF_RECORD_")) {
        h->event = sym_first_bytes(next, sym_left(&next) - 1);
        h->rest = rest;
    }
}

/* Any line reads as a heading, if only as a comm. */
static script_heading read_heading(sym_cursor line)
{
    script_heading h = {.sample = {.period = 1, .pid = -1, .tid = -1, .cpu = -1}};
    h.event = sym_cursor_over(NULL, 0, false);
    word words[MOST_HEADING_WORDS];
    size_t count = 0, thread_words = SIZE_MAX;
    for (sym_cursor rest = line; count < MOST_HEADING_WORDS && sym_left(&rest); count++) {
        word *w = &words[count];
        w->start = rest.position - line.position;
        w->text = sym_word(&rest);
        w->end = rest.position - line.position;
        if ((h.has_time = read_time(w->text, &h.sample.time))) {
            h.rest = rest;
            break;
        }
        /* A colon may also end a word of the comm, so a time further on comes first. */
        if (thread_words == SIZE_MAX &&
            (sym_last(w->text) == ':' || sym_starts_with(w->text, "PERF_RECORD_") ||
             is_address(w->text, w->end - w->start)))
            thread_words = count;
    }
    if (!h.has_time) {
        count = SYM_MIN(count, thread_words);
        /* Only its width tells a period from a tid. */
        const word *last = count ? &words[count - 1] : NULL;
        uint64_t period;
        if (last && last->end - last->start >= PERIOD_COLUMNS &&
            sym_is_number(last->text, 10, &period))
            count--;
        h.rest = sym_after(line, count ? words[count - 1].end : 0);
    }
    read_thread_fields(line, words, count, &h);
    read_event(&h);
    return h;
}

/* Up to the parenthesis that closes the module, where there is one: other fields can follow. */
static sym_cursor without_later_fields(sym_cursor frame)
{
    if (sym_last(frame) == ')')
        return frame;
    size_t size = sym_left(&frame), depth = 0;
    for (size_t at = SYM_MIN(sym_find(frame, " (/"), sym_find(frame, " ([")); at < size; at++) {
        depth += sym_peek(frame, at) == '(';
        if (sym_peek(frame, at) == ')' && !--depth)
            return sym_first_bytes(frame, at + 1);
    }
    size = SYM_MIN(sym_find(frame, " ilen: "), sym_find(frame, " insn: "));
    return sym_trim_end(sym_first_bytes(frame, SYM_MIN(size, sym_find(frame, " ABI:"))));
}

/* The frame within the rest of a heading, or nothing. */
static sym_cursor heading_frame(sym_cursor rest)
{
    /* A data address or a tracepoint's text comes before the frame, so the last address counts.
     * In a branch sample, what follows the arrow is where the branch went. */
    sym_cursor frame = sym_first_bytes(rest, 0), c = rest;
    for (bool is_first = true; sym_left(&c); is_first = false) {
        sym_cursor before = c, next = sym_word(&c);
        size_t columns = c.position - before.position;
        if (is_address(next, is_first && sym_last(rest) == ')' ? SIZE_MAX : columns)) {
            frame = before;
        } else if (sym_left(&frame) && sym_equals(next, "=>")) {
            frame = sym_first_bytes(frame, before.position - frame.position);
            break;
        }
    }
    sym_skip_spaces(&frame);
    return sym_left(&frame) ? without_later_fields(frame) : frame;
}

/* Takes `+0xOFFSET` off the end of `text`. */
static bool take_offset(sym_cursor *text, uint64_t *offset)
{
    size_t size = sym_left(text), longest = strlen("+0x") + SYM_MOST_HEX_DIGITS;
    for (size_t back = strlen("+0x0"); back <= SYM_MIN(size, longest); back++) {
        sym_cursor end = sym_after(*text, size - back);
        if (sym_take(&end, "+0x") && sym_is_number(end, 16, offset)) {
            *text = sym_first_bytes(*text, size - back);
            return true;
        }
    }
    return false;
}

/* Where the ` (MODULE)` that ends `text` starts, or the size of `text`. Names and paths both hold
 * parentheses. */
static size_t module_start(sym_cursor text)
{
    size_t size = sym_left(&text), depth = 0;
    if (sym_last(text) != ')')
        return size;
    for (size_t at = size - 1; at; at--) {
        depth += sym_peek(text, at) == ')';
        if (sym_peek(text, at) != '(' || --depth)
            continue;
        if (sym_is_space(sym_peek(text, at - 1)))
            return at - 1;
        break;
    }
    return sym_find(text, " (/");
}

/* Takes the ` (MODULE)` off the end of `text`, and returns what it encloses. */
static sym_cursor take_module(sym_cursor *text)
{
    size_t start = module_start(*text);
    sym_cursor module = sym_after(*text, start + 2);
    *text = sym_trim_end(sym_first_bytes(*text, start));
    return sym_first_bytes(module, sym_left(&module) - 1);
}

static bool read_source(sym_cursor line, script_source *source)
{
    if (!sym_take(&line, "  ") || sym_is_space(sym_peek(line, 0)))
        return false;
    *source = (script_source){.file = sym_first_bytes(line, 0)};
    if ((source->is_inlined = sym_ends_with(line, " (inlined)")))
        line = sym_first_bytes(line, sym_left(&line) - strlen(" (inlined)"));
    line = sym_first_bytes(line, sym_find(line, " (discriminator "));
    /* Without a line, perf prints `MODULE[ADDRESS]`. */
    bool is_address = sym_last(line) == ']';
    size_t end = sym_left(&line) - is_address, start = end;
    while (start && sym_peek(line, start - 1) != (is_address ? '[' : ':'))
        start--;
    uint64_t number;
    sym_cursor digits = sym_after(sym_first_bytes(line, end), start);
    if (!start || !sym_is_number(digits, is_address ? 16 : 10, &number))
        return sym_equals(line, "??:?");
    if (!is_address && !sym_starts_with(line, "??:")) {
        source->file = sym_first_bytes(line, start - 1);
        source->line = number <= UINT32_MAX ? (uint32_t)number : 0;
    }
    return true;
}

static bool is_kernel(uint64_t address, sym_cursor module)
{
    return (address >= LOWEST_KERNEL_ADDRESS && !sym_equals(module, "[vsyscall]")) ||
           sym_starts_with(module, "[kernel.") || sym_ends_with(module, "/vmlinux") ||
           sym_ends_with(module, ".ko") || sym_find(module, ".ko.") < sym_left(&module) ||
           sym_find(module, "/vmlinux-") < sym_left(&module);
}

/* `ADDRESS NAME+0xOFFSET (MODULE+0xOFFSET)` */
static sym_error frame_number(sym_scan *scan, sym_cursor text, uint32_t *number)
{
    SYM_TRY(sym_intern_text(&scan->frame_texts, text, number));
    if (*number < scan->frames.length)
        return SYM_OK;
    sym_text_frame frame = {.name_offset = SYM_NONE, .lone_group = SYM_NONE, .caller = *number};
    sym_digits(&text, 16, &frame.address);
    sym_cursor module = take_module(&text), name = text;
    sym_skip_spaces(&name);
    uint64_t name_offset, file_offset;
    bool has_file_offset = take_offset(&module, &file_offset);
    if (take_offset(&name, &name_offset) && name_offset < SYM_NONE)
        frame.name_offset = (uint32_t)name_offset;
    if (sym_equals(name, "[unknown]"))
        name = sym_first_bytes(name, 0);
    if (sym_equals(module, "inlined")) {
        frame.flags = SYM_FRAME_INLINED;
        module = sym_first_bytes(module, 0);
    }
    if (sym_equals(module, "[unknown]"))
        frame.flags |= SYM_FRAME_UNMAPPED;
    if (sym_equals(name, "(cookie)") || sym_equals(module, "cookie"))
        frame.flags |= SYM_FRAME_COOKIE;
    if (is_kernel(frame.address, module)) {
        frame.flags |= SYM_FRAME_KERNEL;
    } else if (has_file_offset) {
        frame.flags |= SYM_FRAME_OFFSET;
        frame.address = file_offset;
    }
    return sym_add_text_frame(scan, frame, name, module);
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

static sym_error begin_sample(sym_scan *scan, const script_heading *heading)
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
        script_heading none = read_heading(sym_first_bytes(text, 0));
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
    if (scan->script.state == POSSIBLE_SAMPLE && columns == ADDRESS_COLUMNS)
        return false;
    /* A comm such as `dd` is an address too, but a pid follows it. */
    return starts_with_address(first) &&
           (columns >= ADDRESS_COLUMNS ||
            (sym_last(line) == ')' && !sym_is_number(sym_word(&rest), 10, &number)));
}

/* `DEFERRED CALLCHAIN [cookie: HEX]`, from `--no-merge-callchains`. Early versions lack the cookie,
 * and the chain is then for the last one seen. */
static sym_error deferred_chain_line(sym_scan *scan, sym_cursor line)
{
    sym_cursor fields = sym_first_bytes(line, sym_find(line, "DEFERRED CALLCHAIN"));
    script_heading heading = read_heading(sym_trim_end(fields));
    SYM_TRY(begin_sample(scan, &heading));
    scan->script.has_heading = scan->script.is_deferred_chain = true;
    sym_cursor rest = sym_after(line, sym_left(&fields));
    if (sym_take(&rest, "DEFERRED CALLCHAIN [cookie: "))
        sym_digits(&rest, 16, &scan->script.cookie);
    return SYM_OK;
}

/* `SWITCH OUT preempt` and the like, from `--show-switch-events`. */
static sym_error switch_line(sym_scan *scan, const script_heading *heading, sym_cursor record)
{
    sym_sample when = heading->sample;
    SYM_TRY(sym_intern_text(&scan->comms, heading->comm, &when.tag));
    sym_word(&record);
    bool is_out = sym_equals(sym_word(&record), "OUT");
    bool is_preempted = sym_equals(sym_word(&record), "preempt");
    return sym_record_switch(scan->recorder, when, is_out, is_preempted);
}

static sym_error heading_line(sym_scan *scan, const script_heading *heading, bool within_chain)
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
    sym_cursor frame = heading_frame(heading->rest);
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
    script_heading heading = read_heading(line);
    script_source source;
    bool is_deferred = sym_starts_with(heading.rest, " DEFERRED CALLCHAIN") ||
                       sym_equals(heading.event, "[cookie"); /* so it reads without a time */
    if (is_deferred)
        return deferred_chain_line(scan, line);
    if (heading.has_time)
        return heading_line(scan, &heading, false);
    if (scan->script.group.length && previous != SOURCE_LINE && read_source(line, &source)) {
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
    script_source source;
    script_heading heading = read_heading(line);
    if (!scan->script.had_module || !sym_left(&line) || sym_starts_with(line, "#") ||
        sym_find(line, "PERF_RECORD_") < sym_left(&line) ||
        (!heading.has_time && read_source(line, &source)))
        return false;
    uint64_t file_offset;
    sym_cursor module = take_module(&line);
    take_offset(&module, &file_offset);
    return !sym_left(&module);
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
