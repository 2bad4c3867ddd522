#include "core/output/text.h"

void sym_text_numbers(const uint64_t *values, size_t count, bool hex, unsigned width, uint8_t pad,
                      uint8_t *out, uint32_t *sizes)
{
    width = SYM_MIN(width, SYM_MOST_DIGITS);
    for (size_t i = 0; i < count; i++) {
        uint8_t digits[SYM_MOST_DIGITS], *end = digits + sizeof digits, *first = end;
        uint64_t value = values[i];
        do {
            *--first = "0123456789abcdef"[hex ? value % 16 : value % 10];
            value = hex ? value / 16 : value / 10;
        } while (value);
        while (first > end - width)
            *--first = pad;
        sizes[i] = (uint32_t)(end - first);
        memcpy(out, first, sizes[i]);
        out += sizes[i];
    }
}

sym_error sym_text_place(const sym_strings *words, uint64_t *places, uint8_t *out, size_t out_size)
{
    for (size_t i = 0; i < words->count; i++) {
        sym_cursor text = sym_string_at(words, i);
        if (text.failed || places[i] > out_size || text.size > out_size - places[i])
            return SYM_MALFORMED;
        memcpy(out + places[i], text.data, text.size);
        places[i] += text.size;
    }
    return SYM_OK;
}

sym_error sym_text_records(sym_records *records, uint8_t *out, size_t out_size, size_t *written)
{
    sym_records r = *records;
    size_t used = 0;
    for (; r.record < r.heads.count; r.record++, r.part = 0) {
        uint32_t row = r.picks[r.record];
        if (row >= r.rows->rows)
            return SYM_MALFORMED;
        const uint32_t *items = r.rows->items + r.rows->starts[row];
        uint64_t length = r.rows->starts[row + 1] - r.rows->starts[row];
        for (; r.part <= length + 1; r.part++, r.offset = 0) {
            sym_cursor text = r.part == 0        ? sym_string_at(&r.heads, r.record)
                              : r.part <= length ? sym_string_at(&r.words, items[r.part - 1])
                                                 : sym_string_at(&r.tails, r.record);
            sym_skip(&text, r.offset);
            if (text.failed)
                return SYM_MALFORMED;
            size_t size = SYM_MIN(sym_left(&text), out_size - used);
            memcpy(out + used, sym_bytes(&text, size), size);
            used += size;
            if (sym_left(&text)) {
                r.offset += size;
                goto full;
            }
        }
    }
full:
    *records = r;
    *written = used;
    return SYM_OK;
}
