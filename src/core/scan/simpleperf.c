/* Layouts follow simpleperf's record_file_format.h, and field numbers its record_file.proto.
 * Android is little-endian. */
#include "core/scan/scan.h"

enum { MOST_FILES = 1 << 20, MOST_SYMBOLS = 1 << 23, DSO_DEX_FILE = 3 };
enum { FILE_PATH = 1, FILE_TYPE = 2, FILE_LOWEST_ADDRESS = 3, FILE_SYMBOL = 4, FILE_ELF = 6 };
enum { SYMBOL_ADDRESS = 1, SYMBOL_SIZE = 2, SYMBOL_NAME = 3, ELF_LOWEST_OFFSET = 1 };
enum { VARINT = 0, DELIMITED = 2, NUMBER_FIELD_SIZE = 11 };

/* Every number takes ten bytes, so that the size of an inner message is known beforehand. */
static sym_error put(sym_vec *out, unsigned field, unsigned wire_type, uint64_t number)
{
    uint8_t bytes[NUMBER_FIELD_SIZE] = {(uint8_t)(field << 3 | wire_type)};
    for (size_t i = 1; i < sizeof bytes; i++, number >>= 7)
        bytes[i] = (number & 0x7f) | (i < sizeof bytes - 1 ? 0x80 : 0);
    return sym_vec_append(out, bytes, sizeof bytes, 1);
}

static sym_error put_text(sym_vec *out, unsigned field, sym_cursor text)
{
    SYM_TRY(put(out, field, DELIMITED, text.size));
    return sym_vec_append(out, text.data, text.size, 1);
}

static sym_error convert_file(sym_cursor *c, sym_vec *out, size_t *symbol_count)
{
    SYM_TRY(put_text(out, FILE_PATH, sym_until(c, 0)));
    uint32_t type = sym_u32(c);
    SYM_TRY(put(out, FILE_TYPE, VARINT, type));
    SYM_TRY(put(out, FILE_LOWEST_ADDRESS, VARINT, sym_u64(c)));
    for (uint32_t count = sym_u32(c); count && !c->failed; count--) {
        if (++*symbol_count > MOST_SYMBOLS)
            return SYM_TOO_LARGE;
        uint64_t address = sym_u64(c), size = sym_u32(c);
        sym_cursor name = sym_until(c, 0);
        SYM_TRY(put(out, FILE_SYMBOL, DELIMITED, 3 * NUMBER_FIELD_SIZE + name.size));
        SYM_TRY(put(out, SYMBOL_ADDRESS, VARINT, address));
        SYM_TRY(put(out, SYMBOL_SIZE, VARINT, size));
        SYM_TRY(put_text(out, SYMBOL_NAME, name));
    }
    if (type == DSO_DEX_FILE)
        sym_skip_array(c, sym_u32(c), 8); /* where its dex files lie */
    uint64_t lowest_offset = sym_left(c) ? sym_u64(c) : UINT64_MAX;
    if (sym_left(c))
        sym_fail(c);
    SYM_TRY(put(out, FILE_ELF, DELIMITED, NUMBER_FIELD_SIZE));
    return put(out, ELF_LOWEST_OFFSET, VARINT, lowest_offset);
}

sym_error sym_simpleperf_files(const uint8_t *data, size_t size, bool is_packed, sym_vec *messages,
                               sym_vec *sizes)
{
    size_t count = 0, symbol_count = 0;
    for (sym_cursor c = sym_cursor_over(data, size, false); sym_left(&c); count++) {
        sym_cursor entry = sym_slice(&c, sym_u32(&c));
        if (c.failed)
            return SYM_MALFORMED;
        if (count == MOST_FILES)
            return SYM_TOO_LARGE;
        size_t start = messages->length;
        SYM_TRY(is_packed ? convert_file(&entry, messages, &symbol_count)
                          : sym_vec_append(messages, entry.data, entry.size, 1));
        if (entry.failed)
            messages->length = start;
        else
            SYM_TRY(SYM_PUSH(sizes, uint32_t, (uint32_t)(messages->length - start)));
    }
    return sizes->length == count ? SYM_OK : SYM_MALFORMED;
}
