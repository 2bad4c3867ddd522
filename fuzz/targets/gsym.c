/* A GSYM function's record, whose bytes also serve as the files and strings. What it decodes to is
 * joined and encoded again, and that must decode. */
#include "core/gsym/gsym.h"

enum { START = 0x1000, MIDDLE = 0x1010, END = 0x2000 };

static const uint64_t STARTS[] = {0, START, END, [3 ... 10] = UINT64_MAX};
static const uint32_t VALUES[] = {0, 1, 0}, BUCKETS[] = {0, 2};
static const sym_tree SYMBOLS = {STARTS, VALUES, BUCKETS, 0, 3, 1, 63};

static void encode(sym_inlines *chains)
{
    static const uint8_t ZEROS[1 << 20];
    size_t name_count = chains->names.ends.length;
    if (name_count > sizeof ZEROS / 4 || chains->files.ends.length >= sizeof ZEROS / 8 ||
        SYM_PUSH(&chains->rows.starts, uint64_t, UINT64_MAX))
        return;
    sym_tree rows = {chains->rows.starts.data, chains->rows.values.data,
                     .count = (uint32_t)chains->rows.values.length};
    uint32_t *name_offsets = SYM_ARRAY(uint32_t, name_count);
    sym_gsym_input input = {&rows, &SYMBOLS, chains->frames.data, chains->frames.length,
                            name_offsets, name_count};
    sym_gsym_functions out = {0};
    sym_decoded again = {0};
    sym_error error = name_offsets ? sym_gsym_encode(&input, &out) : SYM_NO_MEMORY;
    if (!error) {
        sym_section zeros = {ZEROS, sizeof ZEROS};
        sym_gsym gsym = {{out.records.data, out.records.length}, zeros, zeros, SYM_HOST_BIG_ENDIAN};
        error = sym_gsym_decode(&gsym, &(sym_gsym_part){START, START, END, 0}, 1, &again);
    }
    if (error == SYM_MALFORMED)
        abort();
    free(name_offsets);
    sym_decoded_free(&again);
    sym_vec_free(&out.starts);
    sym_vec_free(&out.offsets);
    sym_vec_free(&out.records);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_section all = {data, size};
    sym_gsym gsym = {all, all, all, size && data[0] == 0xff};
    sym_gsym_part parts[] = {{START, START, MIDDLE, 64}, {START, MIDDLE, END, 64}};
    sym_strings names = {(const uint8_t *)"f", 1, (uint64_t[]){0}, (uint32_t[]){1}, 1};
    sym_symbols symbols = {&SYMBOLS, names};
    sym_pieces pieces = {(uint64_t[]){0, UINT64_MAX}, (uint32_t[]){0}, 1};
    sym_decoded code = {0};
    sym_inlines chains = {0};
    if (!sym_gsym_decode(&gsym, parts, 2, &code) &&
        !sym_inlines_add(&chains, &symbols, &code, &pieces, (uint32_t[]){0}, 1) &&
        !sym_inlines_finish(&chains, &pieces))
        encode(&chains);
    sym_inlines_free(&chains);
    sym_decoded_free(&code);
    return 0;
}
