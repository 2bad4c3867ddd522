#include "core/scan/folded.h"

#include "core/base/words.h"

enum { MOST_COUNT_DIGITS = 19 }; /* so many always fit in 64 bits */

/* Takes the count off the end of a line. One with a fraction is rounded. */
static bool take_count(sym_folded_scan *scan, sym_cursor *line, uint64_t *count)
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
    if (!digits || digits > MOST_COUNT_DIGITS || sym_left(&word) || !start)
        return false;
    scan->rounded += has_fraction;
    *line = sym_trim_end(sym_first_bytes(*line, start));
    return true;
}

static bool is_address(sym_cursor text, uint64_t *address)
{
    return sym_take_hex_prefix(&text) && sym_is_number(text, 16, address);
}

static sym_error add_new_frame(sym_folded_scan *scan, sym_cursor text)
{
    sym_folded_frame frame = {.kind = SYM_FOLDED_NAME};
    size_t plus = sym_last_place(text, '+');
    uint64_t address = 0;
    if (sym_equals(text, "[unknown]") || is_address(text, &address)) {
        frame = (sym_folded_frame){.address = address, .kind = SYM_FOLDED_UNKNOWN};
    } else if (plus && is_address(sym_after(text, plus + 1), &address)) {
        frame = (sym_folded_frame){.address = address, .kind = SYM_FOLDED_OFFSET};
        SYM_TRY(sym_intern_text(&scan->bases, sym_first_bytes(text, plus), &frame.base));
    }
    return sym_vec_append(&scan->frames, &frame, 1, sizeof frame);
}

/* Records the frames root first, as the line has them. */
static sym_error read_frames(sym_folded_scan *scan, sym_recorder *recorder, sym_cursor line)
{
    while (sym_left(&line)) {
        sym_cursor rest = line, text = sym_until(&line, ';');
        text = sym_trim_end(line.failed ? rest : text);
        sym_skip_spaces(&text);
        if (!sym_left(&text))
            continue;
        uint32_t id;
        SYM_TRY(sym_intern_text(&scan->texts, text, &id));
        if (id == scan->frames.length)
            SYM_TRY(add_new_frame(scan, text));
        bool has_offset = SYM_ITEMS(scan->frames, sym_folded_frame)[id].kind == SYM_FOLDED_OFFSET;
        SYM_TRY(sym_record_frame(recorder, (sym_site){id, 0, has_offset ? SYM_SITE_RETURN : 0}));
    }
    return SYM_OK;
}

static sym_error add_sample(sym_recorder *recorder, uint64_t count)
{
    sym_site *sites = recorder->stack.data;
    size_t depth = recorder->stack.length;
    for (size_t i = 0; i < depth / 2; i++) {
        sym_site outer = sites[i];
        sites[i] = sites[depth - 1 - i];
        sites[depth - 1 - i] = outer;
    }
    if (depth)
        sites[0].flags = 0;
    sym_sample sample = {.period = count, .pid = -1, .tid = -1, .cpu = -1};
    return sym_record_sample(recorder, sample);
}

sym_error sym_folded_scan_lines(sym_folded_scan *scan, sym_recorder *recorder, const uint8_t *data,
                                size_t size)
{
    for (sym_cursor c = sym_cursor_over(data, size, false); sym_left(&c);) {
        sym_cursor line = sym_line(&c);
        uint64_t count;
        scan->lines++;
        if (!sym_left(&line) || sym_equals(line, "#") || sym_starts_with(line, "# "))
            continue;
        if (take_count(scan, &line, &count)) {
            SYM_TRY(read_frames(scan, recorder, line));
            SYM_TRY(add_sample(recorder, count));
        } else if (!scan->skipped++) {
            scan->first_skipped_line = scan->lines;
        }
    }
    return SYM_OK;
}

sym_error sym_folded_scan_end(sym_folded_scan *scan, sym_recorder *recorder, const uint8_t *data,
                              size_t size)
{
    uint64_t skipped = scan->skipped;
    SYM_TRY(sym_folded_scan_lines(scan, recorder, data, size));
    scan->is_cut = scan->skipped > skipped;
    scan->skipped = skipped;
    return SYM_OK;
}

void sym_folded_scan_free(sym_folded_scan *scan)
{
    sym_interner_free(&scan->texts);
    sym_interner_free(&scan->bases);
    sym_vec_free(&scan->frames);
}
