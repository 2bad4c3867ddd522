/* Addresses in hex; and the same bytes as a table of frames, such as a forged index could hold. */
#include "core/output/addr2line.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t words = size / 4;
    uint32_t *table = SYM_ARRAY(uint32_t, words), *rows = SYM_ARRAY(uint32_t, size + 1);
    uint64_t *starts = SYM_ARRAY(uint64_t, words);
    sym_vec addresses = {0}, others = {0}, items = {0};
    sym_answers answers = {0};
    sym_parse_addresses(data, size, size & 1, &addresses, &others);
    for (size_t i = 0; i < others.length; i++) {
        sym_other_question other = SYM_ITEMS(others, sym_other_question)[i];
        if (other.index > addresses.length || other.start + other.size > size)
            abort();
    }
    if (table && starts && rows && words) {
        for (size_t i = 0; i < words; i++)
            table[i] = data[4 * i] == '!' ? UINT32_MAX - data[4 * i + 1] : data[4 * i] % 16;
        for (size_t i = 0; i < addresses.length; i++)
            rows[i] = SYM_ITEMS(addresses, uint64_t)[i] % 16;
        for (size_t i = 0; i < words; i++)
            starts[i] = table[words - 1 - i];
        sym_strings texts = {data, size, starts, table, words};
        sym_answer_style style = {(const sym_frame *)table, size / sizeof(sym_frame), texts, texts,
                                  size & 2, size & 4, size & 8, size & 16, true, size & 32,
                                  size & 64, size % 20};
        sym_format_answers(&style, addresses.data, rows, rows, addresses.length, 1 << 12, &answers);
        sym_inlines_expand(style.frames, style.frame_count, rows, SYM_MIN(words, addresses.length),
                           rows + size - words, &items);
    }
    free(table);
    free(starts);
    free(rows);
    sym_vec_free(&addresses);
    sym_vec_free(&others);
    sym_vec_free(&items);
    sym_vec_free(&answers.text);
    return 0;
}
