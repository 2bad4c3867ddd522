/* The scans of hex lines and of jitdump records. */
#include "core/scan/jit_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_vec found = {0}, others = {0};
    sym_hex_lines(data, size, 1 + size % SYM_MOST_NUMBERS, &found, &others);
    const sym_hex_line *lines = found.data;
    for (size_t i = 0; i < found.length; i++)
        if (lines[i].rest_start + lines[i].rest_size > size)
            abort();
    sym_vec_free(&found);
    sym_vec_free(&others);

    size_t end, damaged = 0;
    sym_jitdump_scan(data, size, 40, size && data[0] == 'J', &found, &others, &end, &damaged);
    const sym_jit_code *codes = found.data;
    for (size_t i = 0; i < found.length; i++)
        if (codes[i].name_start + codes[i].name_size > size ||
            codes[i].rules_start + codes[i].rules_size > size ||
            (codes[i].rules_size && codes[i].text_start + codes[i].size > size))
            abort();
    sym_vec_free(&found);
    sym_vec_free(&others);
    return 0;
}
