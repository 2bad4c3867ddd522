#include "core/scan/protobuf.h"

/* Wire types, which are the low bits of a tag. */
enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum { WIRE_TYPE_BITS = 3 };

typedef struct {
    uint64_t number;
    unsigned type;
    uint64_t value;     /* of a VARINT */
    sym_cursor content; /* of any other type, with the positions of its message */
} field;

SYM_INLINE field read_field(sym_cursor *c)
{
    uint64_t tag = sym_uleb(c), size = 0;
    field found = {.number = tag >> WIRE_TYPE_BITS, .type = tag % (1 << WIRE_TYPE_BITS)};
    if (found.type == VARINT)
        found.value = sym_uleb(c);
    else if (found.type == DELIMITED)
        size = sym_uleb(c);
    else if (found.type == FIXED64 || found.type == FIXED32)
        size = found.type == FIXED64 ? 8 : 4;
    else
        sym_fail(c);
    if (!found.number)
        sym_fail(c);
    found.content = sym_part(c, size);
    return found;
}

SYM_INLINE sym_error add_value(sym_proto_column *column, size_t message, uint64_t value)
{
    if (column->kind == SYM_PROTO_NUMBER) {
        column->cells[message] = value;
        return SYM_OK;
    }
    if (column->values.length >= column->most)
        return SYM_TOO_LARGE;
    column->cells[message]++;
    return SYM_PUSH(&column->values, uint64_t, value);
}

SYM_INLINE sym_error add_slice(sym_proto_column *column, size_t message, uint64_t start, size_t size)
{
    SYM_TRY(add_value(column, message, start));
    return SYM_PUSH(&column->sizes, uint32_t, (uint32_t)size);
}

/* Ids of one byte and of two are mixed in a stack, so a branch between them would often miss. */
SYM_INLINE uint64_t read_id(sym_cursor *c)
{
    sym_cursor ahead = *c;
    unsigned low = sym_u8(&ahead), high = sym_u8(&ahead), has_high = low >> 7;
    if (ahead.failed || low & high & 0x80)
        return sym_uleb(c);
    sym_skip(c, 1 + has_high);
    return (low & 0x7f) | (high << 7) * has_high;
}

/* The stacks are most of a profile, so this loop stores nothing but their numbers. */
SYM_INLINE sym_error add_packed(sym_proto_column *column, size_t message, sym_cursor c)
{
    bool is_fixed = column->kind == SYM_PROTO_FIXED_NUMBERS;
    size_t room = SYM_MIN(sym_left(&c), column->most - column->values.length), count = 0;
    uint64_t *values = sym_vec_extend(&column->values, room, sizeof *values);
    if (!values)
        return SYM_NO_MEMORY;
    while (sym_left(&c) && count < room)
        values[count++] = is_fixed ? sym_u64(&c) : read_id(&c);
    column->values.length -= room - count;
    column->cells[message] += count;
    return c.failed ? SYM_MALFORMED : sym_left(&c) ? SYM_TOO_LARGE : SYM_OK;
}

SYM_INLINE sym_error add_field(sym_proto_column *column, size_t message, uint64_t base, field found)
{
    sym_cursor *content = &found.content;
    bool is_fixed = column->kind == SYM_PROTO_FIXED_NUMBERS;
    bool takes_varint = column->kind == SYM_PROTO_NUMBER || column->kind == SYM_PROTO_NUMBERS;
    if (found.type == VARINT && takes_varint)
        return add_value(column, message, found.value);
    if (found.type == FIXED64 && is_fixed)
        return add_value(column, message, sym_u64(content));
    if (found.type != DELIMITED || column->kind == SYM_PROTO_NUMBER)
        return SYM_MALFORMED;
    if (column->kind == SYM_PROTO_CONTENTS)
        return add_slice(column, message, base + content->position, sym_left(content));
    return add_packed(column, message, *content);
}

sym_error sym_proto_read(const sym_strings *messages, sym_proto_column *columns, size_t count)
{
    for (size_t i = 0; i < messages->count; i++) {
        sym_cursor c = sym_string_at(messages, i);
        uint64_t base = messages->starts[i];
        while (sym_left(&c)) {
            size_t start = c.position;
            field found = read_field(&c);
            if (c.failed)
                break;
            if (found.number < count && columns[found.number].kind != SYM_PROTO_UNREAD)
                SYM_TRY(add_field(&columns[found.number], i, base, found));
            else if (columns[0].kind == SYM_PROTO_CONTENTS)
                SYM_TRY(add_slice(&columns[0], i, base + start, c.position - start));
        }
        if (c.failed)
            return SYM_MALFORMED;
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

void sym_proto_varints(const uint64_t *values, size_t count, uint8_t tag, uint8_t *out,
                       uint32_t *sizes)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t value = values[i];
        if (tag)
            *out++ = tag;
        for (sizes[i] = tag ? 2 : 1; value > 0x7f; value >>= 7, sizes[i]++)
            *out++ = (uint8_t)(value | 0x80);
        *out++ = (uint8_t)value;
    }
}
