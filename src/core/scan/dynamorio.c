/* The layouts are those that `output_trace` and `pcprofile_results` print in DynamoRIO's core. */
#include "core/scan/dynamorio.h"

#include "core/base/words.h"
#include "core/scan/trace_match.h"

typedef enum { OUTSIDE, HEADER, ORIGINALS, BODY, STUBS } section;

typedef struct {
    section section;
    bool is_damaged;
    bool starts_block; /* the next instruction need not follow the last */
    sym_vec originals, body;
    size_t entry; /* where in the body the code begins that follows the entry prefix */
    sym_trace_matcher *matcher;
    sym_vec *translations;
    sym_trace_counts *counts;
} dump;

/* Steps over `0x` and a number. Returns how many digits it had, or 0. */
static size_t take_address(sym_cursor *c, uint64_t *address)
{
    return sym_take_hex_prefix(c) ? sym_digits(c, 16, address) : 0;
}

/* Steps over the words that are one byte each, and adds them to an instruction. */
static void take_bytes(dump *d, sym_cursor *line, sym_instruction *instruction)
{
    for (;;) {
        uint64_t byte;
        sym_skip_spaces(line);
        sym_cursor rest = *line;
        if (sym_digits(&rest, 16, &byte) != 2 || (sym_left(&rest) && !sym_skip_spaces(&rest)))
            return;
        if (instruction->size == SYM_LONGEST_INSTRUCTION)
            d->is_damaged = true;
        else
            instruction->bytes[instruction->size++] = (uint8_t)byte;
        *line = rest;
    }
}

/* The disassembly says two things that the bytes do not, both in angle brackets. */
static void read_remarks(sym_cursor text, sym_instruction *instruction)
{
    sym_until(&text, '<');
    if (sym_take(&text, "rel>")) {
        sym_skip(&text, sym_find(text, "0x"));
        take_address(&text, &instruction->relative_target);
    } else if (sym_left(&text)) {
        instruction->leads_to_lookup =
            sym_find(text, "_ibl_") < sym_left(&text) || sym_find(text, "_cmp_") < sym_left(&text);
    }
}

/* A line is an instruction, more bytes of the last one, or a note that says nothing to us. */
static sym_error read_listing(dump *d, sym_cursor line, sym_vec *listing)
{
    sym_instruction *last =
        listing->length ? &SYM_ITEMS(*listing, sym_instruction)[listing->length - 1] : NULL;
    sym_instruction instruction = {0};
    if (!take_address(&line, &instruction.address)) {
        if (last)
            take_bytes(d, &line, last);
        return SYM_OK;
    }
    take_bytes(d, &line, &instruction);
    if (!instruction.size) {
        uint64_t word;
        size_t digits = sym_digits(&line, 16, &word);
        d->counts->is_foreign |= digits == 4 || digits == 8;
        d->is_damaged = true;
    }
    read_remarks(line, &instruction);
    if (last && !d->starts_block && last->address + last->size != instruction.address)
        d->is_damaged = true;
    d->starts_block = false;
    return sym_vec_append(listing, &instruction, 1, sizeof instruction);
}

static sym_error add_translation(sym_vec *translations, const sym_instruction *copy)
{
    sym_translation own = {copy->address, copy->address + copy->size - 1, copy->origin};
    if (!own.origin || own.last < own.first)
        return SYM_OK;
    if (translations->length) {
        sym_translation *last = (sym_translation *)translations->data + translations->length - 1;
        if (last->origin == own.origin && last->last < own.first && last->last + 1 == own.first) {
            last->last = own.last;
            return SYM_OK;
        }
    }
    return sym_vec_append(translations, &own, 1, sizeof own);
}

static sym_error end_trace(dump *d)
{
    sym_instruction *originals = d->originals.data, *body = d->body.data;
    if (d->is_damaged || !d->body.length) {
        d->counts->damaged++;
        return SYM_OK;
    }
    if (!d->originals.length) {
        d->counts->without_origins++;
        return SYM_OK;
    }
    d->counts->whole++;
    for (size_t i = 0; i < d->entry; i++)
        body[i].origin = originals[0].address;
    sym_match_trace(d->matcher, originals, d->originals.length, body + d->entry,
                    d->body.length - d->entry);
    for (size_t i = 0; i < d->body.length; i++)
        SYM_TRY(add_translation(d->translations, &body[i]));
    return SYM_OK;
}

static sym_error read_line(dump *d, sym_cursor line)
{
    sym_skip_spaces(&line);
    if (sym_starts_with(line, "TRACE #")) {
        d->counts->damaged += d->section != OUTSIDE;
        d->section = HEADER;
        d->is_damaged = false;
        d->originals.length = d->body.length = d->entry = 0;
    } else if (sym_starts_with(line, "END TRACE")) {
        d->is_damaged |= d->section < BODY;
        d->section = OUTSIDE;
        return end_trace(d);
    } else if (d->section == HEADER) {
        if (sym_starts_with(line, "ORIGINAL CODE"))
            d->section = ORIGINALS;
        else if (sym_starts_with(line, "Body"))
            d->section = BODY;
    } else if (d->section == ORIGINALS) {
        if (sym_take(&line, "basic block")) {
            d->starts_block = true;
            sym_until(&line, ':');
            sym_skip_spaces(&line);
        }
        if (sym_starts_with(line, "END ORIGINAL"))
            d->section = HEADER;
        else
            return read_listing(d, line, &d->originals);
    } else if (d->section == BODY) {
        /* Exit stubs run once, until the exit is linked, and the dump misplaces those that were. */
        if (sym_starts_with(line, "-------- exit stub"))
            d->section = STUBS;
        else if (sym_starts_with(line, "-------- normal entry"))
            d->entry = d->body.length;
        else
            return read_listing(d, line, &d->body);
    }
    return SYM_OK;
}

sym_error sym_trace_dump_scan(const uint8_t *text, size_t size, sym_vec *translations,
                              sym_trace_counts *counts)
{
    dump d = {.matcher = SYM_ARRAY(sym_trace_matcher, 1), .translations = translations,
              .counts = counts};
    sym_error error = d.matcher ? SYM_OK : SYM_NO_MEMORY;
    for (sym_cursor c = sym_cursor_over(text, size, false); !error && sym_left(&c);)
        error = read_line(&d, sym_line(&c));
    counts->damaged += d.section != OUTSIDE;
    sym_vec_free(&d.originals);
    sym_vec_free(&d.body);
    free(d.matcher);
    return error;
}

/* The rest of "pc=0x... #=30 in trace @0x... w/ offs 0x...". All three numbers have one width. */
static bool read_place(sym_cursor line, size_t width, sym_cache_sample *sample)
{
    sym_until(&line, '@');
    if (take_address(&line, &sample->tag) != width)
        return false;
    sym_word(&line); /* w/ */
    sym_word(&line); /* offs */
    sym_skip_spaces(&line);
    return take_address(&line, &sample->offset) == width && sample->offset <= UINT16_MAX &&
           sample->offset <= sample->address;
}

sym_error sym_pc_samples_scan(const uint8_t *text, size_t size, sym_vec *samples, size_t *damaged)
{
    for (sym_cursor c = sym_cursor_over(text, size, false); sym_left(&c);) {
        sym_cursor line = sym_line(&c);
        sym_skip_spaces(&line);
        if (!sym_take(&line, "pc="))
            continue;
        sym_cache_sample sample = {0};
        size_t width = take_address(&line, &sample.address);
        sym_word(&line); /* the count */
        bool is_whole = sym_equals(sym_word(&line), "in") && width;
        sym_cursor where = sym_word(&line);
        sample.is_trace = sym_equals(where, "trace");
        if (is_whole && !sample.is_trace && !sym_equals(where, "fragment"))
            continue;
        if (is_whole && read_place(line, width, &sample))
            SYM_TRY(sym_vec_append(samples, &sample, 1, sizeof sample));
        else
            ++*damaged;
    }
    return SYM_OK;
}
