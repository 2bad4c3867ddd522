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
    enum { AHEAD = 16 };
    sym_interner seen = {.expected = strings->count};
    sym_error error = SYM_OK;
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

enum { ROWS_AT_ONCE = 32 };

SYM_INLINE void spread(const uint8_t *cells, size_t width, size_t count, uint8_t *out, size_t step)
{
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * step, cells + i * width, width);
}

/* Lays the cells of each row side by side. A width that the compiler knows needs no call. */
static void pack_rows(const sym_column *columns, size_t column_count, size_t first, size_t count,
                      uint8_t *out, size_t row_size)
{
    for (const sym_column *c = columns; c < columns + column_count; out += c->width, c++) {
        const uint8_t *cells = c->cells + first * c->width;
        switch (c->width) {
        case sizeof(uint8_t): spread(cells, sizeof(uint8_t), count, out, row_size); break;
        case sizeof(uint32_t): spread(cells, sizeof(uint32_t), count, out, row_size); break;
        case sizeof(uint64_t): spread(cells, sizeof(uint64_t), count, out, row_size); break;
        default: spread(cells, c->width, count, out, row_size);
        }
    }
}

SYM_INLINE sym_error number_packed(sym_interner *seen, const uint8_t *rows, size_t row_size,
                                   size_t first, size_t count, uint32_t *ids, sym_vec *firsts)
{
    for (size_t i = 0; i < count; i++)
        sym_intern_prefetch(seen, rows + i * row_size, row_size);
    for (size_t i = 0; i < count; i++) {
        SYM_TRY(sym_intern(seen, rows + i * row_size, row_size, &ids[first + i]));
        if (ids[first + i] == firsts->length)
            SYM_TRY(SYM_PUSH(firsts, int64_t, (int64_t)(first + i)));
    }
    return SYM_OK;
}

sym_error sym_rows_number(const sym_column *columns, size_t column_count, size_t count,
                          uint32_t *ids, sym_vec *firsts)
{
    enum { WORD = sizeof(uint64_t) };
    size_t size = 0;
    for (size_t i = 0; i < column_count; i++)
        size += columns[i].width;
    size += -size % WORD; /* so that the usual rows have one of a few sizes */
    sym_interner seen = {.expected = count};
    uint8_t *rows = SYM_ARRAY(uint8_t, ROWS_AT_ONCE * size);
    sym_error error = rows ? SYM_OK : SYM_NO_MEMORY;
    for (size_t first = 0; !error && first < count; first += ROWS_AT_ONCE) {
        size_t length = SYM_MIN(count - first, ROWS_AT_ONCE);
        pack_rows(columns, column_count, first, length, rows, size);
        if (size == WORD)
            error = number_packed(&seen, rows, WORD, first, length, ids, firsts);
        else if (size == 2 * WORD)
            error = number_packed(&seen, rows, 2 * WORD, first, length, ids, firsts);
        else if (size == 3 * WORD)
            error = number_packed(&seen, rows, 3 * WORD, first, length, ids, firsts);
        else
            error = number_packed(&seen, rows, size, first, length, ids, firsts);
    }
    free(rows);
    sym_interner_free(&seen);
    return error;
}
