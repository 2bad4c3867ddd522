#include "core/dwarf/decoded.h"

void sym_decoded_free(sym_decoded *code)
{
    sym_interner_free(&code->strings);
    sym_vec_free(&code->scopes);
    sym_vec_free(&code->scope_steps);
    sym_vec_free(&code->line_steps);
    sym_vec_free(&code->column_steps);
    sym_vec_free(&code->discriminator_steps);
    free(code->memo);
    code->memo = NULL;
}

void sym_start_lines_from_entries(sym_decoded *code)
{
    sym_scope *scopes = code->scopes.data;
    uint32_t previous = SYM_NONE;
    for (size_t i = 0; i < code->scope_steps.length; i++) {
        sym_step step = SYM_ITEMS(code->scope_steps, sym_step)[i];
        uint32_t function = step.value;
        while (function != SYM_NONE && scopes[function].caller != SYM_NONE)
            function = scopes[function].caller;
        bool is_entry = function != SYM_NONE && function != previous && function == step.value;
        if (is_entry && !scopes[function].start_line) {
            size_t passed = sym_steps_passed(&code->line_steps, step.start);
            scopes[function].start_line = sym_step_after(&code->line_steps, passed).line;
        }
        previous = function;
    }
}

static void sort_by_insertion(sym_span *spans, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        sym_span span = spans[i];
        size_t at = i;
        for (; at && spans[at - 1].first > span.first; at--)
            spans[at] = spans[at - 1];
        spans[at] = span;
    }
}

/* A merge sort, several times as quick as qsort on the nearly sorted ranges of a unit. */
static void sort_by_first(sym_span *spans, size_t count, sym_span *scratch)
{
    if (count <= 32) {
        sort_by_insertion(spans, count);
        return;
    }
    size_t half = count / 2;
    sort_by_first(spans, half, scratch);
    sort_by_first(spans + half, count - half, scratch);
    if (spans[half - 1].first <= spans[half].first)
        return;
    memcpy(scratch, spans, half * sizeof *spans);
    for (size_t left = 0, right = half, at = 0; left < half; at++) {
        bool is_right = right < count && spans[right].first < scratch[left].first;
        spans[at] = is_right ? spans[right++] : scratch[left++];
    }
}

/* The open spans form a heap with the highest value on top. It grows over spans already read. */
static void heap_push(sym_span *heap, size_t at, sym_span span)
{
    for (; at && heap[(at - 1) / 2].value < span.value; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = span;
}

static void heap_pop(sym_span *heap, size_t remaining)
{
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < remaining; at = child) {
        child += child + 1 < remaining && heap[child + 1].value > heap[child].value;
        if (heap[child].value <= heap[remaining].value)
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[remaining];
}

sym_error sym_spans_to_steps(sym_vec *spans, sym_vec *steps)
{
    sym_span *all = spans->data;
    size_t count = spans->length, next = 0, open = 0;
    sym_span *scratch = SYM_ARRAY(sym_span, count / 2);
    if (!scratch)
        return SYM_NO_MEMORY;
    sort_by_first(all, count, scratch);
    free(scratch);
    while (next < count || open) {
        uint64_t at = SYM_MIN(next < count ? all[next].first : UINT64_MAX,
                              open ? all[0].end : UINT64_MAX);
        while (next < count && all[next].first == at)
            heap_push(all, open++, all[next++]);
        while (open && all[0].end <= at)
            heap_pop(all, --open);
        SYM_TRY(sym_step_to(steps, at, open ? (uint32_t)all[0].value : SYM_NONE, 0));
    }
    return SYM_OK;
}
