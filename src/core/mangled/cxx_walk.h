/* The state of a walk through one mangled name, its arithmetic, and the grammar's tokens. */
#ifndef SYM_CXX_WALK_H
#define SYM_CXX_WALK_H

#include "core/base/words.h"

enum { CXX_DEEPEST = 512, CXX_MOST_FORWARD = 32 };

/* The most bytes that a production prints of its own: what parts it from a neighbour, such as a
 * comma and brackets; a built-in type or an operator; a run of keywords. */
enum { CXX_LINK = 4, CXX_WORD = 20, CXX_PHRASE = 72 };

/* What it takes to print a part of a name, at most. Each field stops at its type's limit. */
typedef struct {
    uint32_t size;  /* bytes */
    uint16_t depth; /* levels of recursion */
    uint16_t pack;  /* elements of the longest parameter pack in it that is yet to be expanded */
} cxx_cost;

typedef struct {
    cxx_cost cost;
    bool is_module;
} cxx_substitution;

/* A template parameter in a conversion operator's type, whose argument comes later. */
typedef struct {
    uint32_t index;
    bool is_resolved;
} cxx_forward;

/* Within the type after `cv`, LLVM leaves the arguments that follow a back-reference to the
 * operator. That is so even where they cannot be the operator's. */
typedef enum { CXX_NO_CONVERSION, CXX_AMBIGUOUS, CXX_UNAMBIGUOUS } cxx_conversion;

typedef struct {
    sym_cursor text;
    sym_error error;
    unsigned nesting;

    /* Each of these two tables has room for `capacity` entries. */
    size_t capacity;
    cxx_substitution *substitutions;
    size_t substitution_count;
    cxx_cost *arguments; /* a stack, with those that `T_` now refers to from `first_argument` on */
    size_t first_argument, argument_end;

    cxx_forward *forwards;
    cxx_cost *forward_costs; /* as the walk before this one found them */
    size_t forward_count;
    bool forward_cost_changed;

    cxx_conversion conversion;
    bool refers_forward, in_constraint, has_array, has_empty_pack;
    uint32_t longest_identifier;

    sym_vec *reworded; /* NULL, or the text up to `copied` with its edits */
    size_t copied;
    bool gcc_scopes;
} cxx_walk;

/* The productions. `is_outermost` marks the name of an encoding, whose arguments `T_` refers to. */
cxx_cost cxx_encoding(cxx_walk *w);
cxx_cost cxx_name(cxx_walk *w, bool is_outermost);
cxx_cost cxx_unscoped_name(cxx_walk *w, bool is_outermost, bool *is_substitution);
cxx_cost cxx_unnamed_type(cxx_walk *w);
cxx_cost cxx_operator_name(cxx_walk *w, bool is_outermost);
cxx_substitution cxx_back_reference(cxx_walk *w);
cxx_cost cxx_type(cxx_walk *w);
cxx_cost cxx_converted_type(cxx_walk *w, cxx_conversion conversion);
cxx_cost cxx_decltype(cxx_walk *w);
cxx_cost cxx_parameter(cxx_walk *w);
cxx_cost cxx_parameter_declaration(cxx_walk *w);
cxx_cost cxx_argument(cxx_walk *w);
cxx_cost cxx_arguments(cxx_walk *w, bool is_outermost);
cxx_cost cxx_expression(cxx_walk *w);
cxx_cost cxx_constraint(cxx_walk *w);

/* Replaces `size` bytes at `position`, which is past all earlier edits, in the reworded name. */
void cxx_edit(cxx_walk *w, size_t position, size_t size, const char *replacement);

/* Arithmetic */

SYM_INLINE cxx_cost printed(uint64_t size)
{
    return (cxx_cost){(uint32_t)SYM_MIN(size, UINT32_MAX), 0, 0};
}

/* Adds an item of a list. */
SYM_INLINE void add(cxx_cost *sum, cxx_cost part)
{
    sum->size = printed((uint64_t)sum->size + part.size + CXX_LINK).size;
    sum->depth = SYM_MAX(sum->depth, part.depth);
    sum->pack = SYM_MAX(sum->pack, part.pack);
}

SYM_INLINE cxx_cost deeper(cxx_cost cost)
{
    cost.depth += cost.depth < UINT16_MAX;
    return cost;
}

/* Adds a part that LLVM prints after recursing into all that came before, as in `a::b::c`. */
SYM_INLINE void chain(cxx_cost *sum, cxx_cost part)
{
    add(sum, part);
    *sum = deeper(*sum);
}

SYM_INLINE cxx_cost with_text(uint64_t size, cxx_cost cost)
{
    cost.size = printed(size + cost.size).size;
    return cost;
}

/* A pattern is printed for each element of its pack, and once even for an empty one. */
SYM_INLINE cxx_cost expanded(cxx_cost pattern)
{
    uint64_t size = ((uint64_t)pattern.size + CXX_LINK) * SYM_MAX(pattern.pack, 1);
    return (cxx_cost){printed(size).size, pattern.depth, 0};
}

/* Tokens. After a failure nothing is left to read, so every loop ends. */

SYM_INLINE cxx_cost refuse(cxx_walk *w, sym_error error)
{
    w->error = w->error ? w->error : error;
    sym_fail(&w->text);
    return printed(0);
}

SYM_INLINE uint8_t peek(const cxx_walk *w, size_t index)
{
    return sym_peek(w->text, index);
}

SYM_INLINE bool take(cxx_walk *w, const char *text)
{
    return sym_take(&w->text, text);
}

SYM_INLINE void expect(cxx_walk *w, const char *text)
{
    if (!take(w, text))
        refuse(w, SYM_MALFORMED);
}

/* Whether a list goes on; if not, its `end` is taken. */
SYM_INLINE bool goes_on(cxx_walk *w, const char *end)
{
    return !take(w, end) && !w->error;
}

SYM_INLINE bool is_among(uint8_t byte, const char *letters)
{
    return byte && strchr(letters, byte);
}

SYM_INLINE bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

SYM_INLINE bool at_parameter_declaration(const cxx_walk *w)
{
    return peek(w, 0) == 'T' && is_among(peek(w, 1), "yktnp");
}

SYM_INLINE bool at_decltype(const cxx_walk *w)
{
    return peek(w, 0) == 'D' && (peek(w, 1) == 't' || peek(w, 1) == 'T');
}

SYM_INLINE void skip_qualifiers(cxx_walk *w)
{
    take(w, "r");
    take(w, "V");
    take(w, "K");
}

/* Digits that are printed as they are. There may be none. */
SYM_INLINE cxx_cost digits(cxx_walk *w)
{
    uint64_t value;
    size_t start = w->text.position;
    sym_digits(&w->text, 10, &value);
    return printed(w->text.position - start);
}

SYM_INLINE cxx_cost signed_digits(cxx_walk *w)
{
    take(w, "n");
    return with_text(1, digits(w));
}

/* A length or an index. LLVM would let a huge one wrap around. */
SYM_INLINE uint32_t number(cxx_walk *w)
{
    uint64_t value;
    size_t count = sym_digits(&w->text, 10, &value);
    if (!count || count > 5)
        refuse(w, SYM_MALFORMED);
    return (uint32_t)value;
}

static inline cxx_cost identifier(cxx_walk *w)
{
    uint32_t size = peek(w, 0) == '0' ? 0 : number(w);
    bool is_anonymous = sym_starts_with(w->text, "_GLOBAL__N");
    if (!size || !sym_bytes(&w->text, size))
        return refuse(w, SYM_MALFORMED);
    w->longest_identifier = SYM_MAX(w->longest_identifier, size);
    return printed(is_anonymous ? size + CXX_WORD : size);
}

/* Makes a part one that `S_` can refer to. */
SYM_INLINE cxx_cost remember(cxx_walk *w, cxx_cost cost)
{
    if (w->substitution_count == w->capacity)
        return refuse(w, SYM_MALFORMED);
    w->substitutions[w->substitution_count++] = (cxx_substitution){cost, false};
    return cost;
}

/* Walks a production one level down. Every cycle of the grammar passes through here. */
SYM_INLINE cxx_cost descend(cxx_walk *w, cxx_cost (*production)(cxx_walk *))
{
    if (w->nesting == CXX_DEEPEST)
        return refuse(w, SYM_TOO_LARGE);
    w->nesting++;
    cxx_cost cost = production(w);
    w->nesting--;
    return deeper(cost);
}

SYM_INLINE cxx_cost list_until(cxx_walk *w, const char *end, cxx_cost (*item)(cxx_walk *))
{
    cxx_cost sum = printed(CXX_LINK);
    while (goes_on(w, end))
        add(&sum, item(w));
    return sum;
}

#endif
