/* Lines, words and numbers of text, on top of the cursor. A cursor's text is what is left of it. */
#ifndef SYM_WORDS_H
#define SYM_WORDS_H

#include "core/base/cursor.h"
#include "core/base/intern.h"

/* How many digits a 64-bit number may have. */
enum { SYM_MOST_DECIMAL_DIGITS = 20, SYM_MOST_HEX_DIGITS = 16 };

/* The byte `index` places on, or 0 past the end. */
SYM_INLINE uint8_t sym_peek(sym_cursor c, size_t index)
{
    sym_skip(&c, index);
    return sym_u8(&c);
}

SYM_INLINE uint8_t sym_last(sym_cursor c)
{
    return sym_peek(c, sym_left(&c) - 1);
}

SYM_INLINE sym_cursor sym_first_bytes(sym_cursor c, size_t count)
{
    return sym_slice(&c, count);
}

SYM_INLINE sym_cursor sym_after(sym_cursor c, size_t count)
{
    sym_skip(&c, count);
    return c;
}

SYM_INLINE bool sym_is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r';
}

SYM_INLINE size_t sym_skip_spaces(sym_cursor *c)
{
    size_t count = 0;
    for (sym_cursor rest = *c; sym_is_space(sym_u8(&rest));)
        count++;
    sym_skip(c, count);
    return count;
}

SYM_INLINE sym_cursor sym_trim_end(sym_cursor c)
{
    while (sym_is_space(sym_last(c)))
        c = sym_first_bytes(c, sym_left(&c) - 1);
    return c;
}

/* Steps past the next line, and returns it without the spaces at its end. */
SYM_INLINE sym_cursor sym_line(sym_cursor *c)
{
    sym_cursor rest = *c, line = sym_until(c, '\n');
    return sym_trim_end(c->failed ? rest : line);
}

/* Steps past spaces and a word, and returns the word. */
SYM_INLINE sym_cursor sym_word(sym_cursor *c)
{
    sym_skip_spaces(c);
    size_t size = 0;
    while (size < sym_left(c) && !sym_is_space(sym_peek(*c, size)))
        size++;
    return sym_slice(c, size);
}

/* Steps over `text` if it comes next. */
SYM_INLINE bool sym_take(sym_cursor *c, const char *text)
{
    sym_cursor rest = *c;
    const uint8_t *bytes = sym_bytes(&rest, strlen(text));
    if (!bytes || memcmp(bytes, text, strlen(text)))
        return false;
    *c = rest;
    return true;
}

SYM_INLINE bool sym_starts_with(sym_cursor c, const char *text)
{
    return sym_take(&c, text);
}

SYM_INLINE bool sym_ends_with(sym_cursor c, const char *text)
{
    return sym_starts_with(sym_after(c, sym_left(&c) - strlen(text)), text);
}

SYM_INLINE bool sym_equals(sym_cursor c, const char *text)
{
    return sym_take(&c, text) && !sym_left(&c);
}

/* How far on `text` first stands; the size of the cursor's text if it does not. */
static inline size_t sym_find(sym_cursor c, const char *text)
{
    sym_cursor rest = c;
    do
        sym_until(&rest, (uint8_t)text[0]);
    while (!rest.failed && !sym_starts_with(rest, text + 1));
    return rest.failed ? sym_left(&c) : rest.position - c.position - 1;
}

/* Steps over digits of base 10 or 16. Returns how many there were; 0 also for too many. */
SYM_INLINE size_t sym_digits(sym_cursor *c, unsigned base, uint64_t *value)
{
    size_t count = 0;
    uint64_t number = 0;
    for (sym_cursor rest = *c;; count++) {
        /* No branch tells digits from letters, as that one could not be predicted. */
        unsigned byte = sym_u8(&rest);
        uint64_t digits = base == 10 ? 0x3ff : 0x007e0000007e03ff; /* a bit each, from '0' on */
        if (byte - '0' > 63 || !(digits >> (byte - '0') & 1))
            break;
        number = number * base + (byte & 15) + 9 * (byte >> 6);
    }
    *value = number;
    sym_skip(c, count);
    return count <= (base == 10 ? SYM_MOST_DECIMAL_DIGITS : SYM_MOST_HEX_DIGITS) ? count : 0;
}

/* Steps over `0x` or `0X` if it comes next. */
SYM_INLINE bool sym_take_hex_prefix(sym_cursor *c)
{
    return sym_take(c, "0x") || sym_take(c, "0X");
}

/* Steps over hex digits, of which any number may be leading zeros. False if there is none, which
 * gives 0, or if they need more than 64 bits, which gives UINT64_MAX. */
SYM_INLINE bool sym_take_hex(sym_cursor *c, uint64_t *value)
{
    sym_cursor digits = *c;
    sym_digits(c, 16, value);
    while (c->position - digits.position > SYM_MOST_HEX_DIGITS) {
        if (sym_u8(&digits) != '0') {
            *value = UINT64_MAX;
            return false;
        }
    }
    return c->position > digits.position;
}

SYM_INLINE bool sym_is_number(sym_cursor word, unsigned base, uint64_t *value)
{
    return sym_digits(&word, base, value) && !sym_left(&word);
}

/* Steps over a pid, tid or cpu, which may be -1. */
SYM_INLINE bool sym_take_id(sym_cursor *c, int32_t *id)
{
    uint64_t value = UINT32_MAX;
    if (!sym_take(c, "-1") && (!sym_digits(c, 10, &value) || value > INT32_MAX))
        return false;
    *id = (int32_t)value;
    return true;
}

/* How far on `byte` last stands; the size of the cursor's text if it does not. */
static inline size_t sym_last_place(sym_cursor c, uint8_t byte)
{
    for (size_t place = sym_left(&c); place--;)
        if (sym_peek(c, place) == byte)
            return place;
    return sym_left(&c);
}

/* How far on the last word starts, in a text that does not end in a space. */
static inline size_t sym_last_word_place(sym_cursor c)
{
    size_t place = sym_left(&c);
    while (place && !sym_is_space(sym_peek(c, place - 1)))
        place--;
    return place;
}

SYM_INLINE sym_error sym_intern_text(sym_interner *interner, sym_cursor c, uint32_t *id)
{
    size_t size = sym_left(&c);
    return sym_intern(interner, sym_bytes(&c, size), size, id);
}

/* Whether the text is the interner's string `id`, which exists. */
SYM_INLINE bool sym_is_interned_as(const sym_interner *interner, sym_cursor c, uint32_t id)
{
    const uint64_t *ends = interner->ends.data;
    size_t start = id ? ends[id - 1] : 0, size = sym_left(&c);
    return ends[id] - start == size &&
           !memcmp(SYM_ITEMS(interner->bytes, uint8_t) + start, sym_bytes(&c, size), size);
}

#endif
