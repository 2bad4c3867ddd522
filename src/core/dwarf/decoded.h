/* What one compilation unit says of its code, whichever format it was read from. */
#ifndef SYM_DECODED_H
#define SYM_DECODED_H

#include "core/base/cursor.h"
#include "core/base/intern.h"

/* cffi: begin */
typedef struct {
    const uint8_t *data;
    size_t size;
} sym_section;

/* Link-time addresses `first` up to, but not including, `end`. */
typedef struct {
    uint64_t first, end, value;
} sym_span;

/* Valid when zeroed. Each list of steps ascends, and says nothing before its first step. */
typedef struct {
    sym_interner strings;        /* function names and file paths */
    sym_vec scopes;              /* sym_scope, each after its caller */
    sym_vec scope_steps;         /* sym_step: the innermost scope */
    sym_vec line_steps;          /* sym_step: a file among `strings`, and a line */
    sym_vec column_steps;        /* sym_step */
    sym_vec discriminator_steps; /* sym_step */
    uint32_t *memo;              /* kept by sym_inlines_add */
} sym_decoded;

void sym_decoded_free(sym_decoded *code);
/* cffi: end */

#define SYM_DEEPEST_INLINE 512
#define SYM_LONGEST_NAME 65536
#define SYM_MOST_STEPS (1 << 26)

SYM_INLINE sym_cursor sym_section_at(sym_section section, uint64_t offset, bool big_endian)
{
    sym_cursor c = sym_cursor_over(section.data, section.size, big_endian);
    sym_seek(&c, offset);
    return c;
}

/* Takes `amount` from a budget, which threads may share, and fails once that is used up. */
SYM_INLINE sym_error sym_spend(int64_t *left, uint64_t amount)
{
    return __atomic_sub_fetch(left, (int64_t)amount, __ATOMIC_RELAXED) < 0 ? SYM_TOO_LARGE : SYM_OK;
}

/* How many of these records, which ascend by the uint64 that starts each, are at most `key`. */
SYM_INLINE size_t sym_count_up_to(const void *records, size_t count, size_t size, uint64_t key)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (*(const uint64_t *)((const char *)records + middle * size) <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A function, or a copy of one that was inlined into `caller` at a file, line and column. */
typedef struct {
    uint32_t name, file, line, caller; /* all but the line may be SYM_NONE */
    uint32_t column, start_line;       /* the latter is where the function's definition starts */
} sym_scope;

/* Holds from `start` up to the next step. The value SYM_NONE marks a gap. */
typedef struct {
    uint64_t start;
    uint32_t value, line;
} sym_step;

/* Appends a step, unless it changes nothing. It replaces a step with the same start. */
SYM_INLINE sym_error sym_step_to(sym_vec *steps, uint64_t start, uint32_t value, uint32_t line)
{
    const sym_step *all = steps->data;
    if (steps->length && all[steps->length - 1].start == start)
        steps->length--;
    sym_step last = steps->length ? all[steps->length - 1] : (sym_step){.value = SYM_NONE};
    if (last.value == value && last.line == line)
        return SYM_OK;
    return SYM_PUSH(steps, sym_step, start, value, line);
}

/* How many steps start at or before `address`. */
SYM_INLINE size_t sym_steps_passed(const sym_vec *steps, uint64_t address)
{
    return sym_count_up_to(steps->data, steps->length, sizeof(sym_step), address);
}

/* The step that holds after `passed` steps. */
SYM_INLINE sym_step sym_step_after(const sym_vec *steps, size_t passed)
{
    return passed ? SYM_ITEMS(*steps, sym_step)[passed - 1] : (sym_step){.value = SYM_NONE};
}

/* The step that holds at `address`. Lowers `end` to where the next one starts. */
SYM_INLINE sym_step sym_steps_advance(const sym_vec *steps, size_t *passed, uint64_t address,
                                      uint64_t *end)
{
    const sym_step *all = steps->data;
    while (*passed < steps->length && all[*passed].start <= address)
        ++*passed;
    if (*passed < steps->length)
        *end = SYM_MIN(*end, all[*passed].start);
    return sym_step_after(steps, *passed);
}

/* Appends steps that give each address the highest value among the spans that hold it. Debug data
 * ranks its ranges by their order in the file, not by how they nest. Reorders `spans`. */
sym_error sym_spans_to_steps(sym_vec *spans, sym_vec *steps);

/* Go before 1.20 states no start lines, but as a rule it gives a function's first instruction the
 * line of its `func`. This sets them so, for functions that have none and start with own code. */
void sym_start_lines_from_entries(sym_decoded *code);

#endif
