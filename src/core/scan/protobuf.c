#include "core/scan/protobuf.h"

/* Wire types, which are the low bits of a tag. */
enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum { WIRE_TYPE_BITS = 3 };

typedef struct {
    uint64_t number;
    unsigned type;
    sym_cursor content;
} field;

SYM_INLINE field read_field(sym_cursor *c)
{
    uint64_t tag = sym_uleb(c), size = UINT64_MAX;
    field found = {.number = tag >> WIRE_TYPE_BITS, .type = tag % (1 << WIRE_TYPE_BITS)};
    if (found.type == VARINT) {
        sym_cursor ahead = *c;
        sym_uleb(&ahead);
        size = ahead.failed ? size : ahead.position - c->position;
    } else if (found.type == DELIMITED) {
        size = sym_uleb(c);
    } else if (found.type == FIXED64 || found.type == FIXED32) {
        size = found.type == FIXED64 ? 8 : 4;
    }
    found.content = sym_slice(c, found.number ? size : UINT64_MAX);
    return found;
}

static sym_error add_numbers(field found, size_t most, sym_vec *out)
{
    if (found.type != VARINT && found.type != DELIMITED)
        return SYM_MALFORMED;
    while (sym_left(&found.content)) {
        if (out->length >= most)
            return SYM_TOO_LARGE;
        SYM_TRY(SYM_PUSH(out, uint64_t, sym_uleb(&found.content)));
    }
    return found.content.failed ? SYM_MALFORMED : SYM_OK;
}

static sym_error add_slice(uint64_t start, uint64_t size, size_t most, sym_vec *out)
{
    if (out->length / 2 >= most)
        return SYM_TOO_LARGE;
    return sym_vec_append(out, (uint64_t[]){start, size}, 2, sizeof(uint64_t));
}

sym_error sym_proto_collect(const sym_strings *messages, uint64_t fields, sym_proto_part part,
                            size_t most, uint32_t *counts, sym_vec *out)
{
    for (size_t i = 0; i < messages->count; i++) {
        size_t before = out->length;
        sym_cursor c = sym_string_at(messages, i);
        while (sym_left(&c)) {
            size_t start = c.position;
            field found = read_field(&c);
            bool chosen = found.number < 64 && fields >> found.number & 1;
            if (c.failed || chosen == (part == SYM_PROTO_OTHERS))
                continue;
            if (part == SYM_PROTO_NUMBERS) {
                SYM_TRY(add_numbers(found, most, out));
                continue;
            }
            if (part == SYM_PROTO_CONTENTS) {
                if (found.type != DELIMITED)
                    return SYM_MALFORMED;
                start = c.position - found.content.size;
            }
            SYM_TRY(add_slice(messages->starts[i] + start, c.position - start, most, out));
        }
        if (c.failed)
            return SYM_MALFORMED;
        counts[i] = (uint32_t)((out->length - before) / (part == SYM_PROTO_NUMBERS ? 1 : 2));
    }
    return SYM_OK;
}

size_t sym_proto_whole(const uint8_t *data, size_t size)
{
    size_t whole = 0;
    for (sym_cursor c = sym_cursor_over(data, size, false); !c.failed; read_field(&c))
        whole = c.position;
    return whole;
}

void sym_proto_varints(const uint64_t *values, size_t count, uint8_t *out, uint32_t *sizes)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t value = values[i];
        for (sizes[i] = 1; value > 0x7f; value >>= 7, sizes[i]++)
            *out++ = (uint8_t)(value | 0x80);
        *out++ = (uint8_t)value;
    }
}
