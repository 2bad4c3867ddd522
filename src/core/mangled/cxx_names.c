/* The productions of <encoding> and <name>. */
#include "core/mangled/cxx_walk.h"

static void add_abi_tags(cxx_walk *w, cxx_cost *name)
{
    while (take(w, "B"))
        chain(name, with_text(strlen("[abi:]"), identifier(w)));
}

cxx_substitution cxx_back_reference(cxx_walk *w)
{
    expect(w, "S");
    if (peek(w, 0) >= 'a') { /* an abbreviation, such as that of `std::allocator` */
        sym_skip(&w->text, 1);
        cxx_cost cost = printed(CXX_WORD);
        if (peek(w, 0) == 'B') {
            add_abi_tags(w, &cost);
            remember(w, cost);
        }
        return (cxx_substitution){cost, false};
    }
    size_t index = 0;
    if (!take(w, "_")) {
        while (index < w->substitution_count && goes_on(w, "_")) {
            uint8_t digit = sym_u8(&w->text);
            if (!is_digit(digit) && (digit < 'A' || digit > 'Z'))
                refuse(w, SYM_MALFORMED);
            index = 36 * index + (is_digit(digit) ? digit - '0' : digit - 'A' + 10);
        }
        index++;
    }
    if (index >= w->substitution_count)
        return (cxx_substitution){refuse(w, SYM_MALFORMED), false};
    return w->substitutions[index];
}

static void add_module_names(cxx_walk *w, cxx_cost *module)
{
    while (take(w, "W")) {
        take(w, "P");
        chain(module, identifier(w));
        remember(w, *module);
        w->substitutions[w->substitution_count - 1].is_module = true;
    }
}

cxx_cost cxx_unnamed_type(cxx_walk *w)
{
    cxx_cost cost = printed(CXX_WORD);
    if (!take(w, "Ut") && !take(w, "Ub")) {
        expect(w, "Ul");
        while (at_parameter_declaration(w))
            add(&cost, cxx_parameter_declaration(w));
        while (goes_on(w, "E"))
            add(&cost, take(w, "Q") ? cxx_constraint(w) : cxx_type(w));
    }
    add(&cost, digits(w));
    expect(w, "_");
    return cost;
}

cxx_cost cxx_operator_name(cxx_walk *w, bool is_outermost)
{
    if (take(w, "cv")) {
        bool before = w->refers_forward;
        w->refers_forward |= is_outermost;
        cxx_cost type = cxx_converted_type(w, CXX_AMBIGUOUS);
        w->refers_forward = before;
        return with_text(CXX_WORD, type);
    }
    bool has_identifier = sym_starts_with(w->text, "li") || peek(w, 0) == 'v';
    if (peek(w, 0) < 'a' || !sym_bytes(&w->text, 2))
        return refuse(w, SYM_MALFORMED);
    return with_text(CXX_WORD, has_identifier ? identifier(w) : printed(0));
}

/* It repeats its class's identifier, and spells out an abbreviated class. */
static cxx_cost constructor_or_destructor(cxx_walk *w, bool is_outermost)
{
    bool is_inherited = take(w, "CI");
    sym_skip(&w->text, !is_inherited);
    if (!is_digit(sym_u8(&w->text)))
        return refuse(w, SYM_MALFORMED);
    if (is_inherited) /* the base class is not printed */
        cxx_name(w, is_outermost);
    return printed(CXX_PHRASE + w->longest_identifier);
}

/* `cost` is that of the module that it was said to be in, if any. */
static cxx_cost unqualified_name(cxx_walk *w, cxx_cost cost, bool is_outermost)
{
    add_module_names(w, &cost);
    if (take(w, "F"))
        cost = with_text(strlen("friend "), cost);
    take(w, "L");
    if (is_digit(peek(w, 0)))
        add(&cost, identifier(w));
    else if (peek(w, 0) == 'U')
        add(&cost, cxx_unnamed_type(w));
    else if (take(w, "DC")) /* a structured binding */
        add(&cost, list_until(w, "E", identifier));
    else if (peek(w, 0) == 'C' || peek(w, 0) == 'D')
        add(&cost, constructor_or_destructor(w, is_outermost));
    else
        add(&cost, cxx_operator_name(w, is_outermost));
    add_abi_tags(w, &cost);
    return cost;
}

cxx_cost cxx_unscoped_name(cxx_walk *w, bool is_outermost, bool *is_substitution)
{
    size_t scope = take(w, "St") ? strlen("std::") : 0;
    cxx_substitution first = peek(w, 0) == 'S' ? cxx_back_reference(w)
                                               : (cxx_substitution){printed(0), .is_module = true};
    *is_substitution = !first.is_module;
    return with_text(scope, *is_substitution ? first.cost
                                             : unqualified_name(w, first.cost, is_outermost));
}

/* Each prefix is a substitution, but the whole is not. */
static cxx_cost nested_name(cxx_walk *w, bool is_outermost)
{
    size_t start = w->text.position;
    if (!take(w, "H")) {
        skip_qualifiers(w);
        if (!take(w, "O"))
            take(w, "R");
    }
    size_t qualifiers = strlen(" volatile") * (w->text.position - start);
    cxx_cost cost = printed(0);
    while (goes_on(w, "E")) {
        if (take(w, "St")) {
            add(&cost, printed(strlen("std")));
            continue;
        }
        if (peek(w, 0) == 'S') {
            cxx_substitution prefix = cxx_back_reference(w);
            if (!prefix.is_module) {
                add(&cost, prefix.cost);
                continue;
            }
            chain(&cost, unqualified_name(w, prefix.cost, is_outermost));
        } else if (peek(w, 0) == 'I') {
            chain(&cost, cxx_arguments(w, is_outermost));
        } else if (peek(w, 0) == 'T') {
            chain(&cost, cxx_parameter(w));
        } else if (at_decltype(w)) {
            chain(&cost, cxx_decltype(w));
        } else {
            chain(&cost, unqualified_name(w, printed(0), is_outermost));
        }
        remember(w, cost);
        take(w, "M");
    }
    if (!w->substitution_count)
        return refuse(w, SYM_MALFORMED);
    w->substitution_count--;
    return with_text(qualifiers, cost);
}

/* Starts an empty list of arguments for `T_`, and returns what ends it. */
static size_t open_argument_scope(cxx_walk *w)
{
    size_t outer_first = w->first_argument;
    w->first_argument = w->argument_end;
    return outer_first;
}

static void close_argument_scope(cxx_walk *w, size_t outer_first)
{
    w->argument_end = w->first_argument;
    w->first_argument = outer_first;
}

static void skip_discriminator(cxx_walk *w)
{
    sym_cursor rest = w->text;
    uint64_t value;
    bool is_long = sym_take(&rest, "__");
    if (!is_long && sym_take(&rest, "_")) {
        sym_skip(&w->text, is_digit(sym_u8(&rest)) ? 2 : 0);
        return;
    }
    sym_digits(&rest, 10, &value);
    if (is_long ? sym_take(&rest, "_") : !sym_left(&rest))
        w->text = rest;
}

static cxx_cost local_name(cxx_walk *w, bool is_outermost)
{
    cxx_cost cost = cxx_encoding(w);
    expect(w, "E");
    bool is_default_argument = take(w, "d");
    if (is_default_argument) {
        signed_digits(w);
        expect(w, "_");
    }
    size_t scope = open_argument_scope(w);
    bool is_string = !is_default_argument && take(w, "s");
    add(&cost, is_string ? printed(CXX_WORD) : cxx_name(w, is_outermost));
    close_argument_scope(w, scope);
    if (!is_default_argument)
        skip_discriminator(w);
    return cost;
}

static cxx_cost any_name(cxx_walk *w, bool is_outermost)
{
    if (take(w, "N"))
        return nested_name(w, is_outermost);
    if (take(w, "Z"))
        return local_name(w, is_outermost);
    bool is_substitution;
    cxx_cost cost = cxx_unscoped_name(w, is_outermost, &is_substitution);
    if (peek(w, 0) == 'I') {
        if (!is_substitution)
            remember(w, cost);
        add(&cost, cxx_arguments(w, is_outermost));
    }
    return cost;
}

static cxx_cost outermost_name(cxx_walk *w)
{
    return any_name(w, true);
}

static cxx_cost inner_name(cxx_walk *w)
{
    return any_name(w, false);
}

cxx_cost cxx_name(cxx_walk *w, bool is_outermost)
{
    return descend(w, is_outermost ? outermost_name : inner_name);
}

static void skip_call_offset(cxx_walk *w)
{
    for (int offsets = sym_u8(&w->text) == 'v' ? 2 : 1; offsets; offsets--) {
        signed_digits(w);
        expect(w, "_");
    }
}

/* Tables, thunks, guards and the like. */
static cxx_cost special_name(cxx_walk *w)
{
    cxx_cost cost = printed(CXX_PHRASE);
    if (take(w, "TV") || take(w, "TT") || take(w, "TI") || take(w, "TS")) {
        add(&cost, cxx_type(w));
    } else if (take(w, "TW") || take(w, "TH") || take(w, "GV")) {
        add(&cost, cxx_name(w, false));
    } else if (take(w, "TA")) {
        add(&cost, cxx_argument(w));
    } else if (take(w, "TC")) {
        add(&cost, cxx_type(w));
        signed_digits(w);
        expect(w, "_");
        add(&cost, cxx_type(w));
    } else if (take(w, "GR")) {
        add(&cost, cxx_name(w, false));
        while (is_digit(peek(w, 0)) || (peek(w, 0) >= 'A' && peek(w, 0) <= 'Z'))
            sym_skip(&w->text, 1);
        take(w, "_");
    } else if (take(w, "GI")) {
        add_module_names(w, &cost);
    } else {
        expect(w, "T");
        if (take(w, "c"))
            skip_call_offset(w);
        skip_call_offset(w);
        add(&cost, cxx_encoding(w));
    }
    return cost;
}

static void resolve_forward_references(cxx_walk *w, size_t first)
{
    for (size_t i = first; i < w->forward_count; i++) {
        size_t argument = w->first_argument + w->forwards[i].index;
        if (w->forwards[i].is_resolved)
            continue;
        if (argument >= w->argument_end) {
            refuse(w, SYM_MALFORMED);
            return;
        }
        cxx_cost cost = deeper(w->arguments[argument]);
        w->forward_cost_changed |= memcmp(&w->forward_costs[i], &cost, sizeof cost) != 0;
        w->forward_costs[i] = cost;
        w->forwards[i].is_resolved = true;
    }
}

/* A name and, for a function, its types. */
static cxx_cost entity(cxx_walk *w)
{
    size_t first_forward = w->forward_count;
    cxx_cost cost = cxx_name(w, true);
    resolve_forward_references(w, first_forward);
    if (take(w, "Ua9enable_ifI"))
        add(&cost, with_text(CXX_WORD, list_until(w, "E", cxx_argument)));
    while (sym_left(&w->text) && peek(w, 0) != 'E' && peek(w, 0) != '.')
        add(&cost, take(w, "Q") ? cxx_constraint(w) : cxx_type(w));
    return cost;
}

cxx_cost cxx_encoding(cxx_walk *w)
{
    size_t scope = open_argument_scope(w);
    cxx_cost cost = descend(w, peek(w, 0) == 'T' || peek(w, 0) == 'G' ? special_name : entity);
    close_argument_scope(w, scope);
    return cost;
}
