#include "core/scan/perf_script_lines.h"

/* The words of a comm of 15 bytes, and every field that can follow it. */
#define MOST_HEADING_WORDS 16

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
    return columns >= SYM_ADDRESS_COLUMNS && sym_is_number(text, 16, &address);
}

/* Takes the fields off the end of `count` words; the comm, which may hold anything, is the rest. */
static void read_thread_fields(sym_cursor line, const word *words, size_t count,
                               sym_script_heading *h)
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
static void read_event(sym_script_heading *h)
{
    sym_cursor rest = h->rest, next = sym_word(&rest);
    uint64_t period;
    if (sym_left(&h->rest) - sym_left(&rest) < SYM_ADDRESS_COLUMNS &&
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

sym_script_heading sym_script_read_heading(sym_cursor line)
{
    sym_script_heading h = {.sample = {.period = 1, .pid = -1, .tid = -1, .cpu = -1}};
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
        if (last && last->end - last->start >= SYM_PERIOD_COLUMNS &&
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

sym_cursor sym_script_heading_frame(sym_cursor rest)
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

sym_script_printed_frame sym_script_read_frame(sym_cursor text)
{
    sym_script_printed_frame frame = {0};
    sym_digits(&text, 16, &frame.address);
    size_t start = module_start(text);
    frame.module = sym_after(text, start + 2);
    frame.module = sym_first_bytes(frame.module, sym_left(&frame.module) - 1);
    frame.has_file_offset = take_offset(&frame.module, &frame.file_offset);
    frame.name = sym_trim_end(sym_first_bytes(text, start));
    sym_skip_spaces(&frame.name);
    frame.has_name_offset = take_offset(&frame.name, &frame.name_offset);
    if (sym_equals(frame.name, "[unknown]"))
        frame.name = sym_first_bytes(frame.name, 0);
    return frame;
}

bool sym_script_read_source(sym_cursor line, sym_script_source *source)
{
    if (!sym_take(&line, "  ") || sym_is_space(sym_peek(line, 0)))
        return false;
    *source = (sym_script_source){.file = sym_first_bytes(line, 0)};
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
