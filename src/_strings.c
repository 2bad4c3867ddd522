#include "_strings.h"

#include "_cursor.h"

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

sym_error sym_strings_span(const uint8_t *blob, size_t blob_size, const uint64_t *starts,
                           const uint32_t *sizes, size_t count, uint8_t byte, bool equal,
                           uint32_t *out)
{
    sym_cursor c = sym_cursor_over(blob, blob_size, false);
    for (size_t i = 0; i < count; i++) {
        sym_seek(&c, starts[i]);
        sym_cursor string = sym_slice(&c, sizes[i]);
        if (c.failed)
            return SYM_MALFORMED;
        if (equal) {
            for (out[i] = 0; sym_left(&string) && sym_u8(&string) == byte;)
                out[i]++;
        } else {
            sym_cursor before = sym_until(&string, byte);
            out[i] = before.failed ? sizes[i] : (uint32_t)before.size;
        }
    }
    return SYM_OK;
}

sym_error sym_strings_join(const uint8_t *blob, size_t blob_size, const uint64_t *starts,
                           const uint32_t *sizes, size_t string_count, const uint32_t *ids,
                           size_t id_count, uint8_t *out, size_t out_size)
{
    sym_cursor c = sym_cursor_over(blob, blob_size, false);
    size_t written = 0;
    for (size_t i = 0; i < id_count; i++) {
        if (ids[i] >= string_count)
            return SYM_MALFORMED;
        uint32_t size = sizes[ids[i]];
        sym_seek(&c, starts[ids[i]]);
        const uint8_t *bytes = sym_bytes(&c, size);
        if (c.failed || size > out_size - written)
            return SYM_MALFORMED;
        if (size)
            memcpy(out + written, bytes, size);
        written += size;
    }
    return written == out_size ? SYM_OK : SYM_MALFORMED;
}
