#include "core/mangled/cxx.h"

#include "core/mangled/cxx_walk.h"

enum { LONGEST_NAME = 1 << 16, MOST_WALKS = 8 };

/* A reworded name is a type in a lambda's signature. There LLVM prints `auto` for a template
 * parameter that it has lost, as it does those of a local class's member template. */
#define REWORDED_START "_ZUlZ"
#define REWORDED_END "E1\1E_"

static void append(cxx_walk *w, const void *bytes, size_t size)
{
    if (sym_vec_append(w->reworded, bytes, size, 1))
        refuse(w, SYM_NO_MEMORY);
}

void cxx_edit(cxx_walk *w, size_t position, size_t size, const char *replacement)
{
    if (!w->reworded || w->error)
        return;
    sym_cursor kept = sym_cursor_over(w->text.data, position, false);
    sym_seek(&kept, w->copied);
    size_t kept_size = sym_left(&kept);
    append(w, sym_bytes(&kept, kept_size), kept_size);
    append(w, replacement, strlen(replacement));
    w->copied = position + size;
}

static cxx_cost mangled_name(cxx_walk *w)
{
    expect(w, "_Z");
    cxx_edit(w, 0, strlen("_Z"), REWORDED_START);
    cxx_cost cost = cxx_encoding(w);
    cxx_edit(w, w->text.position, 0, REWORDED_END);
    if (sym_left(&w->text) && peek(w, 0) != '.')
        return refuse(w, SYM_MALFORMED);
    add(&cost, printed(sym_left(&w->text))); /* a suffix, such as `.cold` */
    cxx_edit(w, w->text.size, 0, "");
    return cost;
}

/* What a forward reference costs is known only after a walk, so the name is walked until that
 * settles. It never does for a reference that leads back to itself. */
static sym_error walk(cxx_walk *w, cxx_cost *cost)
{
    if (w->text.size > LONGEST_NAME)
        return SYM_TOO_LARGE;
    cxx_forward forwards[CXX_MOST_FORWARD];
    cxx_cost forward_costs[CXX_MOST_FORWARD] = {0};
    w->forwards = forwards;
    w->forward_costs = forward_costs;
    w->capacity = w->text.size;
    w->arguments = malloc(w->capacity * (sizeof *w->arguments + sizeof *w->substitutions) + 1);
    if (!w->arguments)
        return SYM_NO_MEMORY;
    w->substitutions = (cxx_substitution *)(w->arguments + w->capacity);
    const cxx_walk start = *w;
    *cost = mangled_name(w);
    for (unsigned walks = 1; w->forward_cost_changed && !w->error && !w->reworded; walks++) {
        *w = start;
        *cost = walks < MOST_WALKS ? mangled_name(w) : refuse(w, SYM_TOO_LARGE);
    }
    free(w->arguments);
    return w->error;
}

uint64_t sym_cxx_bound(const char *name)
{
    const sym_cursor text = sym_cursor_over(name, strlen(name), false);
    cxx_walk w = {.text = text};
    cxx_cost cost;
    sym_error error = walk(&w, &cost);
    if (error == SYM_MALFORMED)
        return SYM_CXX_UNREADABLE;
    if (error || cost.depth > CXX_DEEPEST || cost.size == UINT32_MAX)
        return SYM_CXX_UNBOUNDED;
    /* LLVM crashes if the first thing that it prints is an array of an empty pack. */
    if (w.has_array && w.has_empty_pack && !sym_starts_with(text, REWORDED_START))
        return SYM_CXX_UNREADABLE;
    return cost.size;
}

sym_error sym_cxx_reword(const char *name, size_t size, bool gcc_scopes, sym_vec *reworded)
{
    cxx_walk w = {
        .text = sym_cursor_over(name, size, false), .reworded = reworded, .gcc_scopes = gcc_scopes};
    cxx_cost cost;
    return walk(&w, &cost);
}
