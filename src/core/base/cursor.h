/* The bounds-checked cursor through which all untrusted bytes are read.
 *
 * A read past the end gives zero, moves to the end and sets `failed`, which sticks: a loop checks
 * once per record. Other files may read the fields, but only this one sets them. */
#ifndef SYM_CURSOR_H
#define SYM_CURSOR_H

#include "core/base/base.h"

typedef struct {
    const uint8_t *data;
    size_t size, position;
    bool big_endian, failed;
} sym_cursor;

#define SYM_HOST_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

SYM_INLINE sym_cursor sym_cursor_over(const void *data, size_t size, bool big_endian)
{
    return (sym_cursor){data ? data : "", data ? size : 0, .big_endian = big_endian};
}

SYM_INLINE size_t sym_left(const sym_cursor *c)
{
    return c->size - c->position;
}

SYM_INLINE void sym_fail(sym_cursor *c)
{
    c->failed = true;
    c->position = c->size;
}

/* Steps over `count` bytes and returns them, or NULL if they are not all there. */
SYM_INLINE const uint8_t *sym_bytes(sym_cursor *c, uint64_t count)
{
    if (__builtin_expect(count > sym_left(c), 0)) {
        sym_fail(c);
        return NULL;
    }
    c->position += count;
    return c->data + c->position - count;
}

SYM_INLINE void sym_skip(sym_cursor *c, uint64_t count)
{
    (void)sym_bytes(c, count);
}

SYM_INLINE void sym_skip_array(sym_cursor *c, uint64_t count, uint64_t element_size)
{
    uint64_t total;
    sym_skip(c, __builtin_mul_overflow(count, element_size, &total) ? UINT64_MAX : total);
}

SYM_INLINE void sym_seek(sym_cursor *c, uint64_t position)
{
    if (position > c->size || c->failed)
        sym_fail(c);
    else
        c->position = position;
}

/* Makes the cursor end `count` bytes on, or fail if they are not all there. */
SYM_INLINE void sym_narrow(sym_cursor *c, uint64_t count)
{
    if (count > sym_left(c))
        sym_fail(c);
    else
        c->size = c->position + count;
}

/* Steps over `count` bytes and returns a cursor narrowed to them, with the same positions. */
SYM_INLINE sym_cursor sym_part(sym_cursor *c, uint64_t count)
{
    sym_cursor part = *c;
    sym_narrow(&part, count);
    sym_skip(c, count);
    return part;
}

/* Steps over `count` bytes and returns a cursor over them alone, whose positions count from 0. */
SYM_INLINE sym_cursor sym_slice(sym_cursor *c, uint64_t count)
{
    sym_cursor part = sym_cursor_over(sym_bytes(c, count), count, c->big_endian);
    part.failed = c->failed;
    return part;
}

SYM_INLINE uint8_t sym_u8(sym_cursor *c)
{
    const uint8_t *byte = sym_bytes(c, 1);
    return byte ? *byte : 0;
}

#define SYM_DEFINE_READ(bits)                                                           \
    SYM_INLINE uint##bits##_t sym_u##bits(sym_cursor *c)                                \
    {                                                                                   \
        uint##bits##_t value = 0;                                                       \
        const uint8_t *bytes = sym_bytes(c, sizeof value);                              \
        if (bytes)                                                                      \
            memcpy(&value, bytes, sizeof value);                                        \
        return c->big_endian == SYM_HOST_BIG_ENDIAN ? value : __builtin_bswap##bits(value); \
    }
SYM_DEFINE_READ(16)
SYM_DEFINE_READ(32)
SYM_DEFINE_READ(64)

/* An unsigned integer of 1 to 8 bytes. Any other width fails. */
static inline uint64_t sym_uint(sym_cursor *c, unsigned width)
{
    if (width == 8)
        return sym_u64(c);
    if (width == 4)
        return sym_u32(c);
    const uint8_t *bytes = sym_bytes(c, width - 1 < 8 ? width : UINT64_MAX);
    uint64_t value = 0;
    for (unsigned i = 0; bytes && i < width; i++)
        value = value << 8 | bytes[c->big_endian ? i : width - 1 - i];
    return value;
}

/* LEB128. Padded encodings are valid; bits past the 64th are dropped. */
SYM_INLINE uint64_t sym_leb(sym_cursor *c, bool is_signed)
{
    uint64_t value = 0;
    unsigned shift = 0;
    uint8_t byte;
    do {
        byte = sym_u8(c);
        if (shift < 64) {
            value |= (uint64_t)(byte & 0x7f) << shift;
            shift += 7;
        }
    } while (byte & 0x80);
    if (is_signed && shift < 64 && (byte & 0x40))
        value |= UINT64_MAX << shift;
    return value;
}

SYM_INLINE uint64_t sym_uleb(sym_cursor *c)
{
    if (__builtin_expect(sym_left(c) && c->data[c->position] < 0x80, 1))
        return c->data[c->position++];
    return sym_leb(c, false);
}

SYM_INLINE int64_t sym_sleb(sym_cursor *c)
{
    return (int64_t)sym_leb(c, true);
}

/* Steps past the next `delimiter` and returns a cursor over what came before it. With no
 * delimiter left, both cursors fail. */
static inline sym_cursor sym_until(sym_cursor *c, uint8_t delimiter)
{
    const uint8_t *here = c->data + c->position;
    const uint8_t *found = memchr(here, delimiter, sym_left(c));
    sym_cursor part = sym_slice(c, found ? (uint64_t)(found - here) : UINT64_MAX);
    sym_skip(c, 1);
    return part;
}

#endif
