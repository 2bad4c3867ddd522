#include "core/base/strings.h"

#include "core/base/words.h"

sym_error sym_strings_measure(const uint8_t *blob, size_t blob_size, const uint64_t *starts,
                              size_t count, uint32_t longest, uint64_t budget, uint32_t *sizes)
{
    for (size_t i = 0; i < count; i++) {
        sym_cursor c = sym_cursor_over(blob, blob_size, false);
        sym_seek(&c, starts[i]);
        sym_cursor room = sym_slice(&c, SYM_MIN(sym_left(&c), (uint64_t)longest + 1));
        sizes[i] = (uint32_t)sym_until(&room, 0).size;
        if (room.position > budget)
            return SYM_TOO_LARGE;
        budget -= room.position;
    }
    return SYM_OK;
}

sym_error sym_strings_span(const sym_strings *strings, uint8_t byte, bool equal, uint32_t *out)
{
    for (size_t i = 0; i < strings->count; i++) {
        sym_cursor string = sym_string_at(strings, i);
        if (string.failed)
            return SYM_MALFORMED;
        if (equal) {
            for (out[i] = 0; sym_left(&string) && sym_u8(&string) == byte;)
                out[i]++;
        } else {
            sym_cursor before = sym_until(&string, byte);
            out[i] = (uint32_t)(before.failed ? string.size : before.size);
        }
    }
    return SYM_OK;
}

sym_error sym_strings_join(const sym_strings *strings, const uint32_t *ids, size_t id_count,
                           uint8_t *out, size_t out_size)
{
    size_t written = 0;
    for (size_t i = 0; i < id_count; i++) {
        sym_cursor string = sym_string_at(strings, ids[i]);
        if (string.failed || string.size > out_size - written)
            return SYM_MALFORMED;
        if (string.size)
            memcpy(out + written, sym_bytes(&string, string.size), string.size);
        written += string.size;
    }
    return written == out_size ? SYM_OK : SYM_MALFORMED;
}

sym_error sym_strings_number(const sym_strings *strings, uint32_t *ids)
{
    enum { AHEAD = 16, MOST_SLOTS_AT_FIRST = 1 << 13 };
    sym_interner seen = {.slot_count = 64};
    while (seen.slot_count <= 2 * strings->count && seen.slot_count < MOST_SLOTS_AT_FIRST)
        seen.slot_count *= 2;
    seen.slots = SYM_ARRAY(uint64_t, seen.slot_count);
    sym_error error = seen.slots ? SYM_OK : SYM_NO_MEMORY;
    for (size_t i = 0; !error && i < strings->count; i++) {
        sym_cursor later = sym_string_at(strings, SYM_MIN(i + AHEAD, strings->count - 1));
        size_t size = sym_left(&later);
        sym_intern_prefetch(&seen, sym_bytes(&later, size), size);
        sym_cursor string = sym_string_at(strings, i);
        error = string.failed ? SYM_MALFORMED : sym_intern_text(&seen, string, &ids[i]);
    }
    sym_interner_free(&seen);
    return error;
}
