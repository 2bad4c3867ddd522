#include "_answers.h"

#include "_cursor.h"

/* Reading */

static bool is_space(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* Each hex digit's value plus one. */
static const uint8_t DIGITS[256] = {
    ['0'] = 1,  2,  3,  4,  5,  6, 7, 8, 9, 10,
    ['A'] = 11, 12, 13, 14, 15, 16,
    ['a'] = 11, 12, 13, 14, 15, 16,
};

SYM_INLINE uint8_t peek(sym_cursor c)
{
    return sym_u8(&c);
}

/* False if there is no digit, or the number needs more than 64 bits. */
SYM_INLINE bool read_hex(sym_cursor *c, uint64_t *number)
{
    sym_cursor ahead = *c;
    if (sym_u8(&ahead) == '0' && (sym_u8(&ahead) | 0x20) == 'x')
        *c = ahead;
    size_t start = c->position;
    uint64_t value = 0, lost = 0;
    for (uint8_t digit; (digit = DIGITS[peek(*c)]); sym_skip(c, 1)) {
        lost |= value >> 60;
        value = value << 4 | (uint8_t)(digit - 1);
    }
    *number = lost ? UINT64_MAX : value;
    return c->position > start && !lost;
}

sym_error sym_parse_addresses(const uint8_t *text, size_t size, bool lenient, sym_vec *addresses,
                              size_t *bad)
{
    sym_cursor c = sym_cursor_over(text, size, false);
    while (sym_left(&c)) {
        while (is_space(peek(c)) && !(lenient && peek(c) == '\n'))
            sym_skip(&c, 1);
        if (!lenient && !sym_left(&c))
            break;
        uint64_t address;
        *bad = c.position;
        bool is_number = read_hex(&c, &address);
        if (lenient)
            while (sym_left(&c) && sym_u8(&c) != '\n')
                continue;
        else if (!is_number || (sym_left(&c) && !is_space(peek(c))))
            return SYM_MALFORMED;
        SYM_TRY(SYM_PUSH(addresses, uint64_t, address));
    }
    return SYM_OK;
}

/* Writing. Room for a whole frame is made first, so the pieces need no checks. */

enum { FRAME_OVERHEAD = 128, AHEAD = 8 };

#define PUT(out, literal) put(out, (sym_section){(const uint8_t *)literal, sizeof literal - 1})

SYM_INLINE char *put(char *out, sym_section text)
{
    memcpy(out, text.data, text.size);
    return out + text.size;
}

SYM_INLINE char *put_or_unknown(char *out, sym_section text)
{
    return text.size ? put(out, text) : PUT(out, "??");
}

SYM_INLINE char *put_decimal(char *out, uint32_t number)
{
    unsigned digits = 1 + (number > 9) + (number > 99) + (number > 999);
    for (uint32_t rest = number / 10000; rest; rest /= 10)
        digits++;
    for (unsigned i = digits; i--; number /= 10)
        out[i] = (char)('0' + number % 10);
    return out + digits;
}

SYM_INLINE char *put_address(char *out, uint64_t address, unsigned digits)
{
    digits = SYM_MAX(SYM_MIN(digits, 16), (67 - (unsigned)__builtin_clzll(address | 1)) / 4);
    out = PUT(out, "0x");
    for (unsigned i = digits; i--; address >>= 4)
        out[i] = "0123456789abcdef"[address & 15];
    return out + digits;
}

SYM_INLINE sym_section text_of(const sym_texts *texts, uint32_t id)
{
    sym_cursor c = sym_cursor_over(texts->blob, texts->blob_size, false);
    if (id >= texts->count)
        return (sym_section){c.data, 0};
    sym_seek(&c, texts->edges[id]);
    sym_cursor text = sym_slice(&c, (uint64_t)texts->edges[id + 1] - texts->edges[id]);
    return (sym_section){text.data, text.size};
}

SYM_INLINE sym_section base_name(sym_section path)
{
    size_t start = path.size;
    while (start && path.data[start - 1] != '/')
        start--;
    return (sym_section){path.data + start, path.size - start};
}

typedef struct {
    uint64_t address;
    sym_section name, file;
    uint32_t line, discriminator;
    bool is_found, is_first, is_inlined;
} answer;

SYM_INLINE char *put_place(char *out, const answer *a)
{
    out = PUT(put_or_unknown(out, a->file), ":");
    return a->line ? put_decimal(out, a->line) : PUT(out, "?");
}

SYM_INLINE char *put_columns(char *out, const sym_answer_style *style, const answer *a)
{
    out = put_or_unknown(PUT(put_address(out, a->address, 1), "\t"), a->name);
    if (style->lines)
        out = put_place(PUT(out, "\t"), a);
    return a->is_inlined ? PUT(out, "\tinlined\n") : PUT(out, "\n");
}

SYM_INLINE char *put_as_addr2line(char *out, const sym_answer_style *style, const answer *a)
{
    if (a->is_first && style->addresses) {
        out = put_address(out, a->address, style->address_digits);
        out = style->pretty ? PUT(out, ": ") : PUT(out, "\n");
    }
    if (!a->is_first && style->pretty)
        out = PUT(out, " (inlined by) ");
    if (style->functions) {
        out = put_or_unknown(out, a->name);
        out = !style->pretty ? PUT(out, "\n") : a->is_found ? PUT(out, " at ") : PUT(out, " ");
    }
    out = a->is_found ? put_place(out, a) : PUT(out, "??:0");
    if (a->line && a->discriminator) /* addr2line repeats it on the callers' lines */
        out = PUT(put_decimal(PUT(out, " (discriminator "), a->discriminator), ")");
    return PUT(out, "\n");
}

SYM_INLINE const sym_frame *frame_at(const sym_answer_style *style, uint32_t row)
{
    return &style->frames[row < style->frame_count ? row : 0];
}

/* Addresses come in no order, so each frame and name would miss the cache. */
SYM_INLINE void prefetch(const sym_answer_style *style, const uint32_t *rows)
{
    __builtin_prefetch(frame_at(style, rows[3 * AHEAD]));
    const sym_frame *far = frame_at(style, rows[2 * AHEAD]), *near = frame_at(style, rows[AHEAD]);
    __builtin_prefetch(frame_at(style, far->caller));
    __builtin_prefetch(&style->names.edges[SYM_MIN(far->name, style->names.count)]);
    __builtin_prefetch(text_of(&style->names, near->name).data);
}

sym_error sym_format_answers(const sym_answer_style *style, const uint64_t *addresses,
                             const uint32_t *rows, const uint32_t *discriminators, size_t count,
                             size_t enough, sym_vec *text, size_t *done)
{
    size_t i = text->length = 0;
    for (; i < count && text->length < enough; i++) {
        if (i + 3 * AHEAD < count)
            prefetch(style, rows + i);
        answer a = {.address = addresses[i], .is_found = rows[i], .is_first = true,
                    .discriminator = discriminators ? discriminators[i] : 0};
        for (size_t row = rows[i], limit = style->frame_count;; a.is_first = false) {
            if (row >= limit)
                return SYM_MALFORMED;
            sym_frame frame = style->frames[row];
            a.name = text_of(&style->names, frame.name);
            a.file = text_of(&style->files, frame.file);
            if (style->base_names)
                a.file = base_name(a.file);
            a.line = frame.line;
            a.is_inlined = frame.caller;
            char *out = sym_vec_extend(text, a.name.size + a.file.size + FRAME_OVERHEAD, 1);
            if (!out)
                return SYM_NO_MEMORY;
            out = style->columns ? put_columns(out, style, &a) : put_as_addr2line(out, style, &a);
            text->length = (size_t)(out - (char *)text->data);
            if (!frame.caller || !style->inlines)
                break;
            limit = row;
            row = frame.caller;
        }
    }
    *done = i;
    return SYM_OK;
}
