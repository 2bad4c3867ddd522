#include "core/output/addr2line.h"

#include <arpa/inet.h>

#include "core/base/words.h"

/* Reading */

static bool is_white_space(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* Whether a number that was just read is the whole address, unlike the `add` of `add + 4`. A line
 * may go on with a remark, as in a disassembly. */
static bool ends_address(sym_cursor rest, bool by_line)
{
    uint8_t next = sym_peek(rest, 0);
    if (!sym_left(&rest) || next == '\n')
        return true;
    if (!by_line)
        return is_white_space(next);
    sym_skip_spaces(&rest);
    return is_white_space(next) ? sym_peek(rest, 0) != '+' : next && strchr(",:;)]", next);
}

sym_error sym_parse_addresses(const uint8_t *text, size_t size, bool by_line, sym_vec *addresses,
                              sym_vec *others)
{
    sym_cursor c = sym_cursor_over(text, size, false);
    while (sym_left(&c)) {
        while (is_white_space(sym_peek(c, 0)) && !(by_line && sym_peek(c, 0) == '\n'))
            sym_skip(&c, 1);
        if (!by_line && !sym_left(&c))
            break;
        uint64_t address;
        size_t start = c.position;
        sym_take_hex_prefix(&c);
        bool is_address = sym_take_hex(&c, &address) && ends_address(c, by_line);
        while (sym_left(&c) && !(by_line ? sym_peek(c, 0) == '\n' : is_white_space(sym_peek(c, 0))))
            sym_skip(&c, 1);
        if (!is_address)
            SYM_TRY(SYM_PUSH(others, sym_other_question, addresses->length, start,
                             c.position - start));
        SYM_TRY(SYM_PUSH(addresses, uint64_t, is_address ? address : 0));
        sym_take(&c, "\n");
    }
    return SYM_OK;
}

/* Writing. Room for a whole frame is made first, so the pieces need no checks. */

enum { STRIDE = 96, FRAME_OVERHEAD = 128 + STRIDE, LANES = 16, FRAMES_AHEAD = 12 * LANES };

/* A string, and how many bytes may be read from its start. */
typedef struct {
    const uint8_t *data;
    size_t size, readable;
} padded_string;

#define PUT(out, literal) ((char *)memcpy(out, literal, sizeof literal - 1) + sizeof literal - 1)

/* Copying too much, but always as much, spares a branch on the size that cannot be predicted. */
SYM_INLINE char *put_or_unknown(char *out, padded_string text)
{
    if (!text.size)
        return PUT(out, "??");
    if (text.size <= STRIDE && text.readable >= STRIDE)
        memcpy(out, text.data, STRIDE);
    else
        memcpy(out, text.data, text.size);
    return out + text.size;
}

/* The two digits of a number below 100, a byte each. */
SYM_INLINE uint32_t two_digits(uint32_t number)
{
    return number + number / 10 * (256 - 10);
}

/* Writes a number below 10,000, again without a branch. */
SYM_INLINE char *put_four_digits(char *out, uint32_t number, bool is_padded)
{
    uint32_t digits = two_digits(number / 100) << 16 | two_digits(number % 100);
    unsigned zeros = is_padded ? 0 : (unsigned)__builtin_clz(digits | 1) / 8;
    uint32_t text = htonl((digits + 0x01010101 * '0') << 8 * zeros);
    memcpy(out, &text, sizeof text);
    return out + sizeof text - zeros;
}

static char *put_long_decimal(char *out, uint32_t number)
{
    if (number <= 9999)
        return put_four_digits(out, number, false);
    return put_four_digits(put_long_decimal(out, number / 10000), number % 10000, true);
}

SYM_INLINE char *put_decimal(char *out, uint32_t number)
{
    return number <= 9999 ? put_four_digits(out, number, false) : put_long_decimal(out, number);
}

/* An address is spelled once, though each of its frames may repeat it. */
typedef struct {
    char text[24];
    size_t size;
} spelled_address;

SYM_INLINE void spell_address(uint64_t address, unsigned digits, spelled_address *spelled)
{
    unsigned bits = 64 - (unsigned)__builtin_clzll(address | 1);
    digits = SYM_MAX(SYM_MIN(digits, SYM_MOST_HEX_DIGITS), (bits + 3) / 4);
    char *out = PUT(spelled->text, "0x");
    for (unsigned place = digits; place--; address >>= 4)
        out[place] = "0123456789abcdef"[address % 16];
    spelled->size = strlen("0x") + digits;
}

SYM_INLINE char *put_address(char *out, const spelled_address *address)
{
    return (char *)memcpy(out, address->text, sizeof address->text) + address->size;
}

SYM_INLINE padded_string text_of(const sym_strings *texts, uint32_t id)
{
    if (id >= texts->count)
        return (padded_string){texts->blob, 0, 0};
    size_t start = SYM_MIN(texts->starts[id], texts->blob_size), left = texts->blob_size - start;
    return (padded_string){texts->blob + start, SYM_MIN(texts->sizes[id], left), left};
}

SYM_INLINE padded_string base_name(padded_string path)
{
    size_t start = path.size;
    while (start && path.data[start - 1] != '/')
        start--;
    return (padded_string){path.data + start, path.size - start, path.readable - start};
}

typedef struct {
    const spelled_address *address;
    padded_string name, file;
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
    out = put_or_unknown(PUT(put_address(out, a->address), "\t"), a->name);
    if (style->lines)
        out = put_place(PUT(out, "\t"), a);
    return a->is_inlined ? PUT(out, "\tinlined\n") : PUT(out, "\n");
}

SYM_INLINE char *put_as_addr2line(char *out, const sym_answer_style *style, const answer *a)
{
    if (a->is_first && style->addresses) {
        out = put_address(out, a->address);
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

/* Addresses come in no order, so each frame and name would miss the cache. A few lanes take turns
 * to follow the chains that come next, so that those misses pass while text is being written. */
typedef struct {
    uint32_t row[LANES], name[LANES]; /* what each lane asked for in its last turn */
    size_t turn, next_address;
} prefetcher;

SYM_INLINE void prefetch_frame(prefetcher *p, const sym_answer_style *style, const uint32_t *rows,
                               size_t count)
{
    const sym_strings *names = &style->names;
    size_t lane = p->turn++ % LANES;
    if (p->name[lane] < names->count) {
        uintptr_t text = (uintptr_t)names->blob + names->starts[p->name[lane]];
        __builtin_prefetch((const void *)text);
        __builtin_prefetch((const void *)(text + STRIDE / 2));
        __builtin_prefetch((const void *)(text + STRIDE));
    }
    sym_frame frame = style->frames[p->row[lane]];
    p->name[lane] = frame.name;
    __builtin_prefetch(&names->starts[SYM_MIN(frame.name, names->count)]);
    __builtin_prefetch(&names->sizes[SYM_MIN(frame.name, names->count)]);

    /* No branch tells whether the chain has ended, as that one could not be predicted. */
    bool has_ended = !frame.caller | !style->inlines;
    uint32_t choices[] = {frame.caller, rows[SYM_MIN(p->next_address, count - 1)]};
    p->next_address += has_ended;
    p->row[lane] = choices[has_ended] < style->frame_count ? choices[has_ended] : 0;
    __builtin_prefetch(&style->frames[p->row[lane]]);
}

sym_error sym_format_answers(const sym_answer_style *given, const uint64_t *addresses,
                             const uint32_t *rows, const uint32_t *discriminators, size_t count,
                             size_t enough, sym_answers *answers)
{
    const sym_answer_style copy = *given, *style = &copy; /* which no write of text can change */
    sym_vec *text = &answers->text;
    size_t i = text->length = 0, unnamed = 0;
    spelled_address address = {0};
    prefetcher ahead = {0};
    while (count && style->frame_count && ahead.turn < FRAMES_AHEAD)
        prefetch_frame(&ahead, style, rows, count);
    for (; i < count && text->length < enough; i++) {
        spell_address(addresses[i], style->columns ? 1 : style->address_digits, &address);
        answer a = {.address = &address, .is_found = rows[i], .is_first = true,
                    .discriminator = discriminators ? discriminators[i] : 0};
        for (size_t row = rows[i], limit = style->frame_count;; a.is_first = false) {
            if (row >= limit)
                return SYM_MALFORMED;
            prefetch_frame(&ahead, style, rows, count);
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
        unnamed += !a.name.size;
    }
    answers->count = i;
    answers->unnamed = unnamed;
    return SYM_OK;
}
