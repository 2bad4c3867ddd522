/* One pass over a unit's entries finds its functions, inlined calls, and what encloses them. */
#include "core/dwarf/unit.h"

enum { DEEPEST_ENTRY = 2048 };

/* Where ranges overlap the later entry holds, but a function with no children yields to all others:
 * in strict DWARF 2, gcc lays one over the cold part of another and the calls inlined there. */
#define OUTRANKS_BARE_FUNCTIONS (1u << 30)

/* An entry whose children are being read. */
typedef struct {
    uint32_t scope, container; /* the innermost of each, or SYM_NONE */
    uint16_t inline_depth;
    bool is_container, holds_function;
} level;

/* The entry that names a scope. Inlined copies of one function all lead to the same. */
typedef struct {
    dw_unit *unit;
    uint64_t offset;
} origin;

typedef struct {
    dw_unit *unit;
    sym_vec *containers;
    dw_lines *lines;
    sym_decoded *code;    /* or NULL, to find the containers alone */
    sym_interner origins; /* until they are named, scopes hold numbers from here */
    sym_vec spans, text;
} walker;

static bool is_container(uint16_t tag)
{
    return tag == DW_TAG_subprogram || tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
           tag == DW_TAG_namespace || tag == DW_TAG_union_type || tag == DW_TAG_module ||
           tag == DW_TAG_enumeration_type;
}

/* Makes a scope of a function or inlined call, and sets `inner` for its children. */
static sym_error add_scope(walker *w, uint64_t offset, const dw_entry *entry, bool has_children,
                           level *inner)
{
    sym_decoded *code = w->code;
    sym_scope scope = {.file = SYM_NONE, .caller = inner->scope};
    size_t span_count = w->spans.length;
    bool is_bare = entry->tag == DW_TAG_subprogram && !has_children;
    uint64_t rank = code->scopes.length | (is_bare ? 0 : OUTRANKS_BARE_FUNCTIONS);
    SYM_TRY(dw_ranges(w->unit, entry, rank, &w->spans));
    if (entry->tag == DW_TAG_subprogram && w->spans.length == span_count)
        return SYM_OK;
    if (++inner->inline_depth > SYM_DEEPEST_INLINE || code->scopes.length > SYM_MOST_STEPS / 4)
        return SYM_TOO_LARGE;
    if (HAS_SLOT(entry, SLOT_CALL_FILE))
        SYM_TRY(dw_file_path(w->lines, entry->values[SLOT_CALL_FILE].number, code, &scope.file));
    if (HAS_SLOT(entry, SLOT_CALL_LINE))
        scope.line = (uint32_t)entry->values[SLOT_CALL_LINE].number;
    if (HAS_SLOT(entry, SLOT_CALL_COLUMN))
        scope.column = (uint32_t)entry->values[SLOT_CALL_COLUMN].number;
    if (HAS_SLOT(entry, SLOT_DECL_LINE))
        scope.start_line = (uint32_t)entry->values[SLOT_DECL_LINE].number;
    origin from = {w->unit, offset};
    bool has_name = HAS_SLOT(entry, SLOT_NAME) || HAS_SLOT(entry, SLOT_LINKAGE_NAME);
    if (HAS_SLOT(entry, SLOT_ORIGIN) && !has_name)
        from.unit = dw_follow_reference(w->unit, entry->values[SLOT_ORIGIN], &from.offset);
    uint64_t key[] = {(uintptr_t)from.unit, from.offset};
    SYM_TRY(sym_intern(&w->origins, key, sizeof key, &scope.name));
    inner->scope = (uint32_t)code->scopes.length;
    return sym_vec_append(&code->scopes, &scope, 1, sizeof scope);
}

SYM_INLINE void skip_attributes(const dw_unit *unit, const dw_table *table,
                                const dw_abbreviation *a, sym_cursor *c)
{
    if (a->is_fixed) {
        sym_skip(c, a->fixed_size);
        return;
    }
    const dw_attribute *attribute = SYM_ITEMS(table->attributes, dw_attribute) + a->first_attribute;
    size_t pending = 0;
    for (const dw_attribute *end = attribute + a->attribute_count; attribute < end; attribute++) {
        if (attribute->size != VARIABLE_SIZE) {
            pending += attribute->size;
            continue;
        }
        sym_cursor copy = *c; /* so that the caller's cursor can stay in registers */
        sym_skip(&copy, pending);
        dw_read_value(&copy, attribute->form, unit->encoding);
        *c = copy;
        pending = 0;
    }
    sym_skip(c, pending);
}

/* Only the containers that have a function somewhere inside are kept. */
SYM_INLINE void leave_level(walker *w, const level *inner, level *outer, uint64_t end)
{
    outer->holds_function |= inner->holds_function;
    if (inner->is_container && inner->holds_function)
        SYM_ITEMS(*w->containers, dw_container)[inner->container].end = end;
    else if (inner->is_container)
        w->containers->length = inner->container;
}

static sym_error walk(walker *w)
{
    const dw_unit *unit = w->unit;
    level levels[DEEPEST_ENTRY], *top = levels;
    *top = (level){.scope = SYM_NONE, .container = SYM_NONE};
    const dw_table *table;
    SYM_TRY(dw_table_of(unit, &table));
    sym_cursor c = dw_cursor(unit->file, dw_unit_section(unit), unit->root, UINT64_MAX);
    while (sym_left(&c)) {
        uint64_t offset = c.position, number = sym_uleb(&c);
        if (!number) {
            if (top > levels) {
                leave_level(w, top, top - 1, offset);
                top--;
            }
            continue;
        }
        const dw_abbreviation *a = dw_abbreviation_of(table, number);
        if (!a)
            return SYM_MALFORMED;
        level inner = {top->scope, top->container, top->inline_depth, false, false};
        bool is_scope = a->tag == DW_TAG_inlined_subroutine && top->scope != SYM_NONE;
        if (a->tag == DW_TAG_subprogram) {
            top->holds_function = true;
            inner.scope = SYM_NONE;
            inner.inline_depth = 0;
            is_scope = w->code && (HAS_SLOT(a, SLOT_LOW_PC) || HAS_SLOT(a, SLOT_RANGES));
        }
        if (is_scope) {
            dw_entry entry;
            sym_cursor copy = c;
            dw_read_attributes(unit, table, a, &copy, &entry);
            c = copy;
            if (c.failed)
                return SYM_MALFORMED;
            SYM_TRY(add_scope(w, offset, &entry, a->has_children, &inner));
        } else {
            skip_attributes(unit, table, a, &c);
        }
        if (!a->has_children)
            continue;
        if (top == &levels[DEEPEST_ENTRY - 1] || w->containers->length > SYM_MOST_STEPS / 4)
            return SYM_TOO_LARGE;
        if ((inner.is_container = is_container(a->tag))) {
            inner.container = (uint32_t)w->containers->length;
            SYM_TRY(SYM_PUSH(w->containers, dw_container, offset, unit->end, top->container));
        }
        *++top = inner;
    }
    return c.failed ? SYM_MALFORMED : SYM_OK;
}

/* Even the containers of a bad unit are kept, so that no unit is walked again and again. */
static sym_error walk_and_publish(walker *w)
{
    if (!(w->containers = SYM_ARRAY(sym_vec, 1)))
        return SYM_NO_MEMORY;
    sym_error error = walk(w);
    sym_vec *none = NULL;
    if (error == SYM_NO_MEMORY ||
        !__atomic_compare_exchange_n(&w->unit->containers, &none, w->containers, false,
                                     __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
        sym_vec_free(w->containers);
        free(w->containers);
    }
    return error;
}

sym_error dw_containers(dw_unit *unit, const sym_vec **containers)
{
    if (!__atomic_load_n(&unit->containers, __ATOMIC_ACQUIRE) &&
        walk_and_publish(&(walker){.unit = unit}) == SYM_NO_MEMORY)
        return SYM_NO_MEMORY;
    *containers = __atomic_load_n(&unit->containers, __ATOMIC_ACQUIRE);
    return SYM_OK;
}

typedef struct {
    uint32_t name, start_line;
} function;

static sym_error name_origins(walker *w, function *functions)
{
    const uint64_t *keys = w->origins.bytes.data;
    for (size_t i = 0; i < w->origins.ends.length; i++) {
        origin from = {(dw_unit *)(uintptr_t)keys[2 * i], keys[2 * i + 1]};
        functions[i].name = SYM_NONE;
        w->text.length = 0;
        if (from.unit)
            SYM_TRY(dw_function_name(from.unit, from.offset, &w->text, &functions[i].start_line));
        SYM_TRY(sym_spend(&w->unit->file->dwarf->text_left, w->text.length));
        if (w->text.length && w->text.length <= SYM_LONGEST_NAME)
            SYM_TRY(sym_intern(&w->code->strings, w->text.data, w->text.length,
                               &functions[i].name));
    }
    sym_scope *scopes = w->code->scopes.data;
    for (size_t i = 0; i < w->code->scopes.length; i++) {
        function own = functions[scopes[i].name];
        scopes[i].name = own.name;
        if (!scopes[i].start_line)
            scopes[i].start_line = own.start_line;
    }
    return SYM_OK;
}

sym_error dw_read_scopes(dw_unit *unit, dw_lines *lines, sym_decoded *code)
{
    walker w = {.unit = unit, .lines = lines, .code = code};
    sym_error error = walk_and_publish(&w);
    function *functions = SYM_ARRAY(function, w.origins.ends.length);
    if (!error)
        error = functions ? name_origins(&w, functions) : SYM_NO_MEMORY;
    if (!error)
        error = sym_spans_to_steps(&w.spans, &code->scope_steps);
    sym_step *steps = code->scope_steps.data;
    for (size_t i = 0; i < code->scope_steps.length; i++)
        if (steps[i].value != SYM_NONE)
            steps[i].value &= ~OUTRANKS_BARE_FUNCTIONS;
    free(functions);
    sym_interner_free(&w.origins);
    sym_vec_free(&w.spans);
    sym_vec_free(&w.text);
    return error;
}
