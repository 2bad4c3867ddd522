/* The productions of <expression>. */
#include "core/mangled/cxx_walk.h"

/* Operators' codes, by their operands. */
#define UNARY "ad aw az co da de dl ng nt nx ps sz te tw"
#define BINARY                                                                                    \
    "aN aS aa an cm dV ds dt dv eO eo eq ge gt ix lS le ls lt mI mL mi ml ne oR oo or pL pl pm " \
    "pt rM rS rm rs ss"
#define OF_TYPE "at st ti"
#define NAMED_CASTS "cc dc rc sc"

/* Steps over a code of two letters if it is one of `codes`, which spaces part. */
static bool take_code(cxx_walk *w, const char *codes)
{
    for (size_t at = 0, size = strlen(codes); at < size; at += 3)
        if (peek(w, 0) == codes[at] && peek(w, 1) == codes[at + 1])
            return sym_bytes(&w->text, 2);
    return false;
}

static cxx_cost operands(cxx_walk *w, unsigned count)
{
    cxx_cost cost = printed(0);
    while (count--)
        add(&cost, cxx_expression(w));
    return cost;
}

static cxx_cost with_any_arguments(cxx_walk *w, cxx_cost cost)
{
    if (peek(w, 0) == 'I')
        chain(&cost, cxx_arguments(w, false));
    return cost;
}

static cxx_cost simple_id(cxx_walk *w)
{
    return with_any_arguments(w, identifier(w));
}

static cxx_cost unresolved_type(cxx_walk *w)
{
    if (peek(w, 0) == 'S')
        return cxx_back_reference(w).cost;
    return remember(w, peek(w, 0) == 'T' ? cxx_parameter(w) : cxx_decltype(w));
}

static cxx_cost base_unresolved_name(cxx_walk *w)
{
    bool is_destructor = take(w, "dn");
    if (is_digit(peek(w, 0)))
        return simple_id(w);
    if (is_destructor)
        return unresolved_type(w);
    take(w, "on");
    return with_any_arguments(w, cxx_operator_name(w, false));
}

/* gcc writes a scope as it does any type, with the substitutions that a type makes. The only such
 * expression that LLVM knows is `type{}`, so `type::name` is reworded as `type{\1}.name`. */
static cxx_cost gcc_scope(cxx_walk *w)
{
    cxx_edit(w, w->text.position - strlen("sr"), strlen("sr"), "dttl");
    cxx_cost cost = cxx_type(w);
    cxx_edit(w, w->text.position, 0, "1\1E");
    return cost;
}

static cxx_cost scope(cxx_walk *w)
{
    bool is_nested = take(w, "N"), starts_with_type = is_nested || !is_digit(peek(w, 0));
    cxx_cost cost = starts_with_type ? with_any_arguments(w, unresolved_type(w)) : printed(0);
    if (is_nested || !starts_with_type)
        while (goes_on(w, "E"))
            chain(&cost, simple_id(w));
    return cost;
}

static cxx_cost unresolved_name(cxx_walk *w)
{
    cxx_cost cost = printed(0);
    if (take(w, "sr"))
        add(&cost, w->gcc_scopes ? gcc_scope(w) : scope(w));
    add(&cost, base_unresolved_name(w));
    return cost;
}

static cxx_cost literal(cxx_walk *w)
{
    cxx_cost cost = printed(0);
    if (take(w, "_Z")) {
        add(&cost, cxx_encoding(w));
    } else if (take(w, "f") || take(w, "d") || take(w, "e")) {
        while (is_among(peek(w, 0), "0123456789abcdef"))
            sym_skip(&w->text, 1);
        add(&cost, printed(CXX_PHRASE));
    } else {
        add(&cost, peek(w, 0) == 'U' ? cxx_unnamed_type(w) : cxx_type(w));
        add(&cost, signed_digits(w));
    }
    expect(w, "E");
    return cost;
}

static cxx_cost function_parameter(cxx_walk *w)
{
    if (take(w, "fpT"))
        return printed(CXX_WORD);
    expect(w, "f");
    if (take(w, "L"))
        digits(w);
    expect(w, "p");
    skip_qualifiers(w);
    cxx_cost cost = digits(w);
    expect(w, "_");
    return cost;
}

static cxx_cost pack_name(cxx_walk *w)
{
    return expanded(peek(w, 0) == 'T' ? cxx_parameter(w) : function_parameter(w));
}

/* Only one operand is expanded, so the packs of the other are left to an outer expansion. */
static cxx_cost fold(cxx_walk *w, unsigned operand_count)
{
    sym_skip(&w->text, 2); /* the operator */
    cxx_cost both = operands(w, operand_count), cost = expanded(both);
    cost.pack = both.pack;
    return cost;
}

static cxx_cost initializer(cxx_walk *w)
{
    cxx_cost cost = printed(CXX_WORD);
    if (take(w, "di"))
        add(&cost, identifier(w));
    else if (take(w, "dx"))
        add(&cost, operands(w, 1));
    else if (take(w, "dX"))
        add(&cost, operands(w, 2));
    else
        return cxx_expression(w);
    add(&cost, descend(w, initializer));
    return cost;
}

static cxx_cost requirement(cxx_walk *w)
{
    if (take(w, "T"))
        return with_text(CXX_WORD, cxx_type(w));
    bool is_nested = take(w, "Q");
    if (!is_nested)
        expect(w, "X");
    cxx_cost cost = with_text(CXX_WORD, cxx_expression(w));
    if (!is_nested) {
        take(w, "N");
        if (take(w, "R"))
            add(&cost, cxx_name(w, false));
    }
    return cost;
}

/* A subobject, or a converted pointer to a member. */
static cxx_cost at_offset(cxx_walk *w)
{
    cxx_cost cost = cxx_type(w);
    add(&cost, cxx_expression(w));
    add(&cost, signed_digits(w));
    while (take(w, "_"))
        digits(w);
    take(w, "p");
    expect(w, "E");
    return cost;
}

static cxx_cost vendor_expression(cxx_walk *w)
{
    if (take(w, "8__uuidoft"))
        return cxx_type(w);
    if (take(w, "8__uuidofz"))
        return cxx_expression(w);
    cxx_cost cost = identifier(w);
    add(&cost, list_until(w, "E", cxx_argument));
    return cost;
}

/* Those whose parts are of several kinds. */
static cxx_cost mixed_expression(cxx_walk *w)
{
    cxx_cost cost;
    if (take_code(w, NAMED_CASTS)) {
        cost = cxx_type(w);
        add(&cost, cxx_expression(w));
    } else if (take(w, "cv")) {
        cost = cxx_converted_type(w, CXX_UNAMBIGUOUS);
        add(&cost, take(w, "_") ? list_until(w, "E", cxx_expression) : cxx_expression(w));
    } else if (take(w, "tl")) {
        cost = cxx_type(w);
        add(&cost, list_until(w, "E", initializer));
    } else if (take_code(w, "nw na")) {
        cost = list_until(w, "_", cxx_expression);
        add(&cost, cxx_type(w));
        take(w, "pi");
        add(&cost, list_until(w, "E", cxx_expression));
    } else if (take(w, "rQ")) {
        cost = list_until(w, "_", cxx_type);
        add(&cost, list_until(w, "E", requirement));
    } else if (take(w, "sy")) {
        cost = pack_name(w);
        add(&cost, cxx_expression(w));
    } else {
        cost = unresolved_name(w);
    }
    return cost;
}

static cxx_cost expression(cxx_walk *w)
{
    take(w, "gs");
    if (take(w, "L"))
        return literal(w);
    if (peek(w, 0) == 'T')
        return cxx_parameter(w);
    if (is_digit(peek(w, 0)) || sym_starts_with(w->text, "sr"))
        return unresolved_name(w);
    if (sym_starts_with(w->text, "fp") || (sym_starts_with(w->text, "fL") && is_digit(peek(w, 2))))
        return function_parameter(w);
    if (take_code(w, BINARY))
        return operands(w, 2);
    if (take_code(w, UNARY) || take(w, "pp_") || take(w, "mm_") || take_code(w, "pp mm"))
        return operands(w, 1);
    if (take(w, "qu"))
        return operands(w, 3);
    if (take(w, "tr"))
        return operands(w, 0);
    if (take_code(w, OF_TYPE))
        return cxx_type(w);
    if (take_code(w, "cl cp"))
        return list_until(w, "E", cxx_expression);
    if (take(w, "il"))
        return list_until(w, "E", initializer);
    if (take(w, "rq"))
        return list_until(w, "E", requirement);
    if (take(w, "sP"))
        return list_until(w, "E", cxx_argument);
    if (take(w, "sp"))
        return expanded(cxx_expression(w));
    if (take(w, "sZ"))
        return pack_name(w);
    if (take_code(w, "fl fr"))
        return fold(w, 1);
    if (take_code(w, "fL fR"))
        return fold(w, 2);
    if (take_code(w, "so mc"))
        return at_offset(w);
    return take(w, "u") ? vendor_expression(w) : mixed_expression(w);
}

cxx_cost cxx_expression(cxx_walk *w)
{
    return with_text(CXX_WORD, descend(w, expression));
}

/* In a constraint, LLVM prints a template parameter as its code. */
cxx_cost cxx_constraint(cxx_walk *w)
{
    bool before = w->in_constraint;
    w->in_constraint = true;
    cxx_cost cost = with_text(CXX_WORD, cxx_expression(w));
    w->in_constraint = before;
    return cost;
}
