/* The productions of <type>, and of templates' parameters and arguments. */
#include "core/mangled/cxx_walk.h"

#define BUILTIN_TYPES "vibcmljdfhstxyawnoegz"

/* Template parameters */

static cxx_cost forward_reference(cxx_walk *w, uint32_t index)
{
    if (w->forward_count == CXX_MOST_FORWARD)
        return refuse(w, SYM_TOO_LARGE);
    w->forwards[w->forward_count] = (cxx_forward){index, false};
    return w->forward_costs[w->forward_count++];
}

/* It prints as its argument, or else as a word: `auto`, an invented name, or its own code. */
cxx_cost cxx_parameter(cxx_walk *w)
{
    expect(w, "T");
    bool is_inner = take(w, "L");
    if (is_inner) {
        number(w);
        expect(w, "_");
    }
    uint32_t index = peek(w, 0) == '_' ? 0 : number(w) + 1;
    expect(w, "_");
    if (is_inner || w->in_constraint)
        return printed(CXX_WORD);
    if (w->refers_forward)
        return forward_reference(w, index);
    if (index >= w->argument_end - w->first_argument)
        return printed(CXX_WORD);
    cxx_cost cost = w->arguments[w->first_argument + index];
    cost.size = SYM_MAX(cost.size, CXX_WORD);
    return cost;
}

static cxx_cost concept_name(cxx_walk *w)
{
    bool before = w->in_constraint;
    w->in_constraint = true;
    cxx_cost cost = cxx_name(w, false);
    w->in_constraint = before;
    return cost;
}

static cxx_cost parameter_declaration(cxx_walk *w)
{
    cxx_cost cost = printed(2 * CXX_WORD);
    if (take(w, "Tk"))
        add(&cost, concept_name(w));
    else if (take(w, "Tn"))
        add(&cost, cxx_type(w));
    else if (take(w, "Tp"))
        add(&cost, cxx_parameter_declaration(w));
    else if (take(w, "Tt"))
        while (goes_on(w, "E"))
            add(&cost, take(w, "Q") ? cxx_constraint(w) : cxx_parameter_declaration(w));
    else
        expect(w, "Ty");
    return cost;
}

cxx_cost cxx_parameter_declaration(cxx_walk *w)
{
    return descend(w, parameter_declaration);
}

/* Template arguments */

/* Returns the cost of the whole pack. A parameter that refers to it prints one `element`. */
static cxx_cost argument_pack(cxx_walk *w, cxx_cost *element)
{
    cxx_cost whole = printed(0);
    uint16_t count = 0;
    uint32_t largest = 0;
    for (; goes_on(w, "E"); count++) {
        cxx_cost one = cxx_argument(w);
        add(&whole, one);
        largest = SYM_MAX(largest, one.size);
    }
    w->has_empty_pack |= !count;
    *element = deeper((cxx_cost){largest, whole.depth, SYM_MAX(whole.pack, count)});
    return whole;
}

static bool take_pack_start(cxx_walk *w)
{
    if (!w->reworded || peek(w, 0) != 'I')
        return take(w, "J");
    cxx_edit(w, w->text.position, 1, "J"); /* from before gcc's ABI version 6 */
    return take(w, "I");
}

static cxx_cost argument(cxx_walk *w)
{
    cxx_cost cost, element;
    if (take_pack_start(w))
        return argument_pack(w, &element);
    if (at_parameter_declaration(w)) {
        cxx_parameter_declaration(w); /* which is not printed */
        if (!take_pack_start(w))
            return cxx_argument(w);
        cost = argument_pack(w, &element);
        cost.pack = element.pack; /* a parameter for it may print either the whole or an element */
        return cost;
    }
    if (take(w, "X"))
        cost = cxx_expression(w);
    else if (take(w, "LZ"))
        cost = cxx_encoding(w);
    else
        return peek(w, 0) == 'L' ? cxx_expression(w) : cxx_type(w);
    expect(w, "E");
    return cost;
}

cxx_cost cxx_argument(cxx_walk *w)
{
    return descend(w, argument);
}

/* One that later parameters can refer to, even those among the same arguments. */
static cxx_cost outermost_argument(cxx_walk *w)
{
    cxx_cost cost, as_parameter;
    if (take_pack_start(w))
        cost = argument_pack(w, &as_parameter);
    else
        cost = as_parameter = cxx_argument(w);
    if (w->argument_end == w->capacity)
        return refuse(w, SYM_MALFORMED);
    w->arguments[w->argument_end++] = as_parameter;
    return cost;
}

cxx_cost cxx_arguments(cxx_walk *w, bool is_outermost)
{
    expect(w, "I");
    cxx_conversion before = w->conversion;
    if (w->conversion == CXX_AMBIGUOUS)
        w->conversion = CXX_UNAMBIGUOUS;
    if (is_outermost)
        w->argument_end = w->first_argument;
    cxx_cost cost = printed(0);
    while (goes_on(w, "E")) {
        if (take(w, "Q"))
            cxx_constraint(w); /* which is not printed */
        else
            add(&cost, is_outermost ? outermost_argument(w) : cxx_argument(w));
    }
    w->conversion = before;
    return cost;
}

/* Types */

cxx_cost cxx_decltype(cxx_walk *w)
{
    if (!take(w, "Dt"))
        expect(w, "DT");
    cxx_cost cost = with_text(CXX_WORD, cxx_expression(w));
    expect(w, "E");
    return cost;
}

static bool at_function_type(const cxx_walk *w)
{
    sym_cursor rest = w->text;
    sym_take(&rest, "r");
    sym_take(&rest, "V");
    sym_take(&rest, "K");
    uint8_t first = sym_u8(&rest);
    return first == 'F' || (first == 'D' && is_among(sym_u8(&rest), "oOwx"));
}

static cxx_cost function_type(cxx_walk *w)
{
    cxx_cost cost = printed(CXX_PHRASE);
    skip_qualifiers(w);
    if (take(w, "DO")) {
        add(&cost, cxx_expression(w));
        expect(w, "E");
    } else if (take(w, "Dw")) {
        add(&cost, list_until(w, "E", cxx_type));
    } else {
        take(w, "Do");
    }
    take(w, "Dx");
    expect(w, "F");
    take(w, "Y");
    do
        add(&cost, cxx_type(w));
    while (!take(w, "RE") && !take(w, "OE") && goes_on(w, "E"));
    return cost;
}

/* All the qualifiers of a type make one substitution. */
static cxx_cost qualified_type(cxx_walk *w)
{
    if (take(w, "U")) {
        cxx_cost cost = identifier(w);
        if (peek(w, 0) == 'I')
            add(&cost, cxx_arguments(w, false));
        add(&cost, descend(w, qualified_type));
        return cost;
    }
    size_t start = w->text.position;
    skip_qualifiers(w);
    size_t qualifiers = strlen(" volatile") * (w->text.position - start);
    return with_text(qualifiers, cxx_type(w));
}

/* Of an array, a vector or a `_BitInt`. */
static cxx_cost dimension(cxx_walk *w)
{
    cxx_cost cost = is_digit(peek(w, 0)) || peek(w, 0) == '_' ? digits(w) : cxx_expression(w);
    expect(w, "_");
    return with_text(CXX_WORD, cost);
}

/* Whether the template that was just named by reference has arguments here. If LLVM would miss
 * them, the reworded name has it as a nested name, which opens at `start`. */
static bool has_arguments(cxx_walk *w, size_t start)
{
    if (peek(w, 0) != 'I' || w->conversion == CXX_NO_CONVERSION)
        return peek(w, 0) == 'I';
    if (!w->reworded || w->conversion == CXX_AMBIGUOUS)
        return false;
    cxx_edit(w, start, 0, "N");
    return true;
}

static cxx_cost with_arguments(cxx_walk *w, cxx_cost cost)
{
    add(&cost, cxx_arguments(w, false));
    if (w->conversion != CXX_NO_CONVERSION)
        cxx_edit(w, w->text.position, 0, "E");
    return deeper(cost);
}

static cxx_cost type_by_parameter(cxx_walk *w)
{
    size_t start = w->text.position;
    cxx_cost cost = remember(w, cxx_parameter(w));
    return has_arguments(w, start) ? remember(w, with_arguments(w, cost)) : cost;
}

static cxx_cost type_by_substitution(cxx_walk *w)
{
    size_t start = w->text.position;
    bool is_substitution;
    cxx_cost cost = cxx_unscoped_name(w, false, &is_substitution);
    if (is_substitution)
        return has_arguments(w, start) ? remember(w, with_arguments(w, cost)) : cost;
    remember(w, deeper(cost)); /* a name in a module */
    if (peek(w, 0) != 'I')
        return cost;
    add(&cost, cxx_arguments(w, false));
    return remember(w, deeper(cost));
}

/* Those that start with `D` and are no substitution. */
static cxx_cost extended_builtin_type(cxx_walk *w)
{
    cxx_cost cost = printed(2 * CXX_WORD);
    if (take(w, "Dk") || take(w, "DK")) {
        add(&cost, cxx_name(w, false));
    } else if (take(w, "DF")) {
        add(&cost, digits(w));
        if (!take(w, "b"))
            expect(w, "_");
    } else {
        take(w, "DS");
        expect(w, "D");
        sym_skip(&w->text, is_among(peek(w, 0), "AR") ? 2 : 1);
    }
    return cost;
}

static cxx_cost compound_type(cxx_walk *w)
{
    cxx_cost cost = printed(0);
    if (take(w, "P") || take(w, "R") || take(w, "O"))
        return with_text(CXX_LINK + 1, cxx_type(w));
    if (at_function_type(w))
        return function_type(w);
    if (is_among(peek(w, 0), "rVKU"))
        return qualified_type(w);
    if (at_decltype(w))
        return cxx_decltype(w);
    if (take(w, "Dp"))
        return expanded(cxx_type(w));
    if (take(w, "DB") || take(w, "DU"))
        return dimension(w);
    if (take(w, "C") || take(w, "G"))
        return with_text(CXX_WORD, cxx_type(w));
    if (take(w, "Ts") || take(w, "Tu") || take(w, "Te"))
        return with_text(CXX_WORD, cxx_name(w, false));
    if (take(w, "A")) {
        w->has_array = true;
        add(&cost, dimension(w));
        add(&cost, cxx_type(w));
    } else if (take(w, "Dv")) {
        add(&cost, dimension(w));
        add(&cost, take(w, "p") ? printed(0) : cxx_type(w));
    } else if (take(w, "M")) {
        add(&cost, cxx_type(w));
        add(&cost, cxx_type(w));
    } else if (take(w, "Dy")) {
        add(&cost, expanded(cxx_type(w)));
        add(&cost, cxx_expression(w));
    } else if (take(w, "u")) {
        add(&cost, identifier(w));
        if (take(w, "I"))
            add(&cost, list_until(w, "E", cxx_type));
    } else {
        return cxx_name(w, false);
    }
    return cost;
}

static cxx_cost type(cxx_walk *w)
{
    uint8_t first = peek(w, 0), second = peek(w, 1);
    if (first >= 'a' && is_among(first, BUILTIN_TYPES)) {
        sym_skip(&w->text, 1);
        return printed(CXX_WORD);
    }
    if (first == 'N' || is_digit(first) || (first == 'S' && second == 't'))
        return remember(w, cxx_name(w, false));
    if (first == 'S')
        return type_by_substitution(w);
    if (first == 'T' && !is_among(second, "sue"))
        return type_by_parameter(w);
    if (first == 'D' && is_among(second, "acdefhinsuFARSkK"))
        return extended_builtin_type(w);
    return remember(w, deeper(compound_type(w)));
}

cxx_cost cxx_type(cxx_walk *w)
{
    return descend(w, type);
}

cxx_cost cxx_converted_type(cxx_walk *w, cxx_conversion conversion)
{
    cxx_conversion before = w->conversion;
    w->conversion = conversion;
    cxx_cost cost = cxx_type(w);
    w->conversion = before;
    return cost;
}
