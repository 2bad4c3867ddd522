/* Takes the input as a message, and each of its fields as one too, and writes those out again. */
#include "core/scan/protobuf.h"

static void take_apart(const sym_strings *messages, uint64_t fields, unsigned depth);

static void write_again(const sym_strings *words)
{
    uint64_t starts[2] = {0, 1};
    uint32_t *zeros = SYM_ARRAY(uint32_t, words->count);
    sym_records records = {*words, *words, *words, &(sym_ragged){starts, zeros, 1}, zeros, 0, 0, 0};
    uint8_t out[61];
    for (size_t written; zeros && records.record < words->count && records.record < 8;)
        if (sym_text_records(&records, out, sizeof out, &written) != SYM_OK)
            abort();
    free(zeros);
}

static void go_within(const sym_strings *outer, const sym_vec *pairs, unsigned depth)
{
    size_t count = pairs->length / 2;
    uint64_t *starts = SYM_ARRAY(uint64_t, count);
    uint32_t *sizes = SYM_ARRAY(uint32_t, count);
    if (starts && sizes) {
        for (size_t i = 0; i < count; i++) {
            starts[i] = SYM_ITEMS(*pairs, uint64_t)[2 * i];
            sizes[i] = (uint32_t)SYM_ITEMS(*pairs, uint64_t)[2 * i + 1];
        }
        sym_strings inner = {outer->blob, outer->blob_size, starts, sizes, count};
        write_again(&inner);
        for (unsigned field = 1; depth && field <= 4; field++)
            take_apart(&inner, 1u << field, depth - 1);
    }
    free(starts);
    free(sizes);
}

static void take_apart(const sym_strings *messages, uint64_t fields, unsigned depth)
{
    uint32_t *counts = SYM_ARRAY(uint32_t, messages->count);
    for (sym_proto_part part = SYM_PROTO_NUMBERS; counts && part <= SYM_PROTO_OTHERS; part++) {
        sym_vec out = {0};
        sym_error error = sym_proto_collect(messages, fields, part, 1000, counts, &out);
        if (error == SYM_OK && part != SYM_PROTO_NUMBERS)
            go_within(messages, &out, part == SYM_PROTO_CONTENTS ? depth : 0);
        sym_vec_free(&out);
    }
    free(counts);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t start = 0;
    uint32_t whole = (uint32_t)sym_proto_whole(data, size);
    for (unsigned field = 2; field <= 6; field += 2)
        take_apart(&(sym_strings){data, size, &start, &whole, 1}, 1u << field, 1);
    return 0;
}
