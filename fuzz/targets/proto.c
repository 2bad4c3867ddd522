/* Takes the input as a message, and each of its fields as one too, and writes those out again. */
#include "core/scan/protobuf.h"

enum { COLUMNS = 7, KINDS = SYM_PROTO_CONTENTS + 1 };
/* In base KINDS, these are 1111110 and 1010101. */
enum { ALL_BUT_FIRST = 55986, EVERY_OTHER = 47989 };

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

/* `kinds` has a digit for each column. */
static void take_apart(const sym_strings *messages, unsigned kinds, unsigned depth)
{
    sym_proto_column columns[COLUMNS];
    uint64_t *cells = SYM_ARRAY(uint64_t, COLUMNS * messages->count);
    if (!cells)
        return;
    for (unsigned n = 0; n < COLUMNS; n++, kinds /= KINDS)
        columns[n] = (sym_proto_column){
            .kind = kinds % KINDS, .most = 1000, .cells = cells + n * messages->count};
    sym_error error = sym_proto_read(messages, columns, COLUMNS);
    for (unsigned n = 0; n < COLUMNS; n++) {
        sym_vec *starts = &columns[n].values, *sizes = &columns[n].sizes;
        sym_strings inner = {messages->blob, messages->blob_size, starts->data, sizes->data,
                             sizes->length};
        if (error == SYM_OK)
            write_again(&inner);
        for (unsigned kind = 0; error == SYM_OK && depth && kind < KINDS; kind++)
            take_apart(&inner, kind * ALL_BUT_FIRST + SYM_PROTO_CONTENTS, depth - 1);
        sym_vec_free(starts);
        sym_vec_free(sizes);
    }
    free(cells);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t start = 0;
    uint32_t whole = (uint32_t)sym_proto_whole(data, size);
    take_apart(&(sym_strings){data, size, &start, &whole, 1}, EVERY_OTHER * SYM_PROTO_CONTENTS, 1);
    return 0;
}
