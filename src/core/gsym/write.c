#include "core/gsym/gsym.h"

/* The changes of line that one byte can give, together with a change of address. */
enum { LEAST_LINE_STEP = -4, MOST_LINE_STEP = 10 };
enum { LINE_RANGE = MOST_LINE_STEP - LEAST_LINE_STEP + 1 };

/* The function or one of its inlined calls. Links are numbers of calls or ranges, or 0 for none. */
typedef struct {
    uint32_t name, caller_row;
    uint32_t first_range, last_range, range_count;
    uint32_t first_child, last_child, next_sibling;
} call;

typedef struct {
    uint64_t first, end;
    uint32_t next;
} range;

typedef struct {
    const sym_gsym_input *input;
    sym_gsym_functions *out;
    sym_error error; /* it sticks, so that a record is checked once */
    /* Of the function at hand: */
    uint64_t start, end;
    uint32_t symbol;
    bool has_lines;
    sym_vec lines; /* sym_step */
    sym_vec calls, ranges;
    sym_interner call_keys;
    uint32_t open[SYM_DEEPEST_INLINE]; /* the calls around the last address, outermost first */
    unsigned open_count;
} writer;

static void put(writer *w, const void *bytes, size_t size)
{
    if (!w->error)
        w->error = sym_vec_append(&w->out->records, bytes, size, 1);
}

static void put_u8(writer *w, uint8_t value)
{
    put(w, &value, sizeof value);
}

static void put_u32(writer *w, uint32_t value)
{
    put(w, &value, sizeof value);
}

static void put_uleb(writer *w, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        put_u8(w, (uint8_t)(value | 0x80));
    put_u8(w, (uint8_t)value);
}

static void put_sleb(writer *w, int64_t value)
{
    for (; value < -0x40 || value >= 0x40; value >>= 7)
        put_u8(w, (uint8_t)(value | 0x80));
    put_u8(w, value & 0x7f);
}

static void put_line_table(writer *w)
{
    const sym_step *steps = w->lines.data;
    sym_step last = {w->start, 0, steps[0].line};
    put_sleb(w, LEAST_LINE_STEP);
    put_sleb(w, MOST_LINE_STEP);
    put_uleb(w, last.line);
    for (size_t i = 0; i < w->lines.length; last = steps[i++]) {
        if (steps[i].value != last.value) {
            put_u8(w, GSYM_SET_FILE);
            put_uleb(w, steps[i].value + 1);
        }
        int64_t lines = (int64_t)steps[i].line - last.line;
        uint64_t bytes = steps[i].start - last.start;
        if (lines < LEAST_LINE_STEP || lines > MOST_LINE_STEP) {
            put_u8(w, GSYM_ADVANCE_LINE);
            put_sleb(w, lines);
            lines = 0;
        }
        uint64_t special = GSYM_FIRST_SPECIAL + (lines - LEAST_LINE_STEP) + bytes * LINE_RANGE;
        if (special <= UINT8_MAX) {
            put_u8(w, (uint8_t)special);
            continue;
        }
        if (lines) {
            put_u8(w, GSYM_ADVANCE_LINE);
            put_sleb(w, lines);
        }
        put_u8(w, GSYM_ADVANCE_PC);
        put_uleb(w, bytes);
    }
    put_u8(w, GSYM_END_SEQUENCE);
}

static void put_call(writer *w, uint32_t id, uint64_t base)
{
    const call *calls = w->calls.data, *own = &calls[id];
    const range *ranges = w->ranges.data;
    put_uleb(w, own->range_count);
    for (uint32_t i = 0, at = own->first_range; i < own->range_count; i++, at = ranges[at].next) {
        put_uleb(w, ranges[at].first - base);
        put_uleb(w, ranges[at].end - ranges[at].first);
    }
    put_u8(w, own->first_child != 0);
    put_u32(w, w->input->name_offsets[own->name]);
    sym_frame site = w->input->frames[own->caller_row];
    put_uleb(w, own->caller_row ? site.file + 1 : 0);
    put_uleb(w, site.line);
    for (uint32_t child = own->first_child; child; child = calls[child].next_sibling)
        put_call(w, child, ranges[own->first_range].first);
    if (own->first_child)
        put_uleb(w, 0);
}

/* A part of a record starts with its type and its size. */
static void put_part(writer *w, uint32_t type)
{
    put_u32(w, type);
    put_u32(w, 0);
    size_t start = w->out->records.length;
    if (type == GSYM_LINE_TABLE)
        put_line_table(w);
    else if (type == GSYM_INLINE_INFO)
        put_call(w, 0, w->start);
    uint32_t size = (uint32_t)(w->out->records.length - start);
    if (!w->error)
        memcpy(SYM_ITEMS(w->out->records, uint8_t) + start - sizeof size, &size, sizeof size);
}

static sym_error finish_function(writer *w)
{
    if (!w->calls.length)
        return SYM_OK;
    SYM_TRY(SYM_PUSH(&w->out->starts, uint64_t, w->start));
    SYM_TRY(SYM_PUSH(&w->out->offsets, uint64_t, w->out->records.length));
    put_u32(w, (uint32_t)(w->end - w->start));
    put_u32(w, w->input->name_offsets[SYM_ITEMS(w->calls, call)->name]);
    if (w->has_lines || w->calls.length > 1)
        put_part(w, GSYM_LINE_TABLE);
    if (w->calls.length > 1)
        put_part(w, GSYM_INLINE_INFO);
    put_part(w, GSYM_END_OF_LIST);
    put(w, "\0\0\0", -w->out->records.length % sizeof(uint32_t));
    w->calls.length = w->ranges.length = w->lines.length = w->open_count = 0;
    w->has_lines = false;
    sym_interner_clear(&w->call_keys);
    return w->error;
}

/* Makes `frame` the open call at this depth, from address `first` on. */
static sym_error open_call(writer *w, unsigned depth, const sym_frame *frame, uint64_t first)
{
    uint32_t id, key[] = {frame->name, frame->caller}, at = (uint32_t)w->ranges.length;
    SYM_TRY(sym_intern(&w->call_keys, key, sizeof key, &id));
    SYM_TRY(SYM_PUSH(&w->ranges, range, .first = first));
    bool is_new = id == w->calls.length;
    if (is_new)
        SYM_TRY(SYM_PUSH(&w->calls, call, frame->name, frame->caller, .first_range = at));
    call *calls = w->calls.data;
    if (!is_new) {
        SYM_ITEMS(w->ranges, range)[calls[id].last_range].next = at;
    } else if (depth) {
        call *parent = &calls[w->open[depth - 1]];
        if (parent->last_child)
            calls[parent->last_child].next_sibling = id;
        else
            parent->first_child = id;
        parent->last_child = id;
    }
    calls[id].last_range = at;
    calls[id].range_count++;
    w->open[depth] = id;
    w->open_count = depth + 1;
    return SYM_OK;
}

/* Adds addresses that all have one symbol and one row. Those without a name are left out. */
static sym_error add_stretch(writer *w, uint64_t first, uint64_t end, uint32_t symbol, uint32_t row)
{
    const sym_frame *chain[SYM_DEEPEST_INLINE];
    unsigned count = 0;
    for (size_t limit = w->input->frame_count; row; limit = row, row = chain[count++]->caller) {
        if (row >= limit || count == SYM_DEEPEST_INLINE ||
            w->input->frames[row].name >= w->input->name_count)
            return SYM_MALFORMED;
        chain[count] = &w->input->frames[row];
    }
    uint32_t name = count ? chain[count - 1]->name : 0;
    if (w->calls.length && (symbol != w->symbol || name != SYM_ITEMS(w->calls, call)->name))
        SYM_TRY(finish_function(w));
    if (!name)
        return SYM_OK;
    if (!w->calls.length)
        w->start = first;
    if (end - w->start > UINT32_MAX)
        return SYM_TOO_LARGE;
    w->end = end;
    w->symbol = symbol;
    for (unsigned depth = 0; depth < count; depth++) {
        const sym_frame *frame = chain[count - 1 - depth];
        const call *calls = w->calls.data;
        if (depth >= w->open_count || calls[w->open[depth]].name != frame->name ||
            calls[w->open[depth]].caller_row != frame->caller)
            SYM_TRY(open_call(w, depth, frame, first));
        SYM_ITEMS(w->ranges, range)[SYM_ITEMS(w->calls, call)[w->open[depth]].last_range].end = end;
    }
    w->open_count = count;
    w->has_lines |= chain[0]->file != 0;
    return sym_step_to(&w->lines, first, chain[0]->file, chain[0]->line);
}

static sym_error add_all(writer *w)
{
    const sym_tree *rows = w->input->rows, *symbols = w->input->symbols;
    uint64_t first = 0;
    for (size_t row = 0, symbol = 0; row < rows->count && symbol < symbols->count;) {
        uint64_t end = SYM_MIN(rows->starts[row + 1], symbols->starts[symbol + 1]);
        SYM_TRY(add_stretch(w, first, end, symbols->values[symbol], rows->values[row]));
        row += rows->starts[row + 1] == end;
        symbol += symbols->starts[symbol + 1] == end;
        first = end;
    }
    return finish_function(w);
}

sym_error sym_gsym_encode(const sym_gsym_input *input, sym_gsym_functions *out)
{
    writer w = {.input = input, .out = out};
    sym_error error = add_all(&w);
    sym_vec_free(&w.lines);
    sym_vec_free(&w.calls);
    sym_vec_free(&w.ranges);
    sym_interner_free(&w.call_keys);
    return error;
}
