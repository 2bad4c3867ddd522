/* The codes are the Itanium ABI's. They are sought wherever they might stand, within identifiers
 * too, so the answers hold however a demangler parses a name. */
#include "core/symbols/mangled.h"

#include "core/base/words.h"

enum {
    LONGEST_NAME = 768, /* a name nests no deeper than it is long */
    /* How long it may be with all that it refers to written out. A byte prints at most 20. */
    MOST_EXPANDED = 1 << 20,
};

static const char SEQUENCE_ID[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";

static bool is_one_of(uint8_t byte, const char *choices)
{
    return byte && strchr(choices, byte);
}

/* Steps past the next `text`, if there is one. */
static bool pass(sym_cursor *c, const char *text)
{
    sym_skip(c, sym_find(*c, text));
    return sym_take(c, text);
}

static bool has(sym_cursor name, const char *text)
{
    return pass(&name, text);
}

/* Steps past the next `letter` that has any number of `digits` and an underscore after it. */
static bool pass_reference(sym_cursor *c, const char *letter, const char *digits)
{
    while (pass(c, letter)) {
        while (is_one_of(sym_peek(*c, 0), digits))
            sym_skip(c, 1);
        if (sym_take(c, "_"))
            return true;
    }
    return false;
}

static bool pass_template_parameter(sym_cursor *c)
{
    return pass_reference(c, "T", "0123456789L");
}

static bool has_template_parameter(sym_cursor name)
{
    return pass_template_parameter(&name);
}

static bool is_lower(uint8_t byte)
{
    return byte >= 'a' && byte <= 'z';
}

/* A fold's code is followed by that of its operator. */
static bool starts_with_pack_expansion(sym_cursor c)
{
    return sym_starts_with(c, "Dp") || sym_starts_with(c, "sp") || sym_starts_with(c, "sZ") ||
           (sym_take(&c, "f") && is_one_of(sym_u8(&c), "lrLR") && is_lower(sym_u8(&c)));
}

/* A back-reference stands for a part of what came before it, so it at most doubles the name.
 * The expansion of a pack repeats a part for each element, and no pack is longer than the name.
 * It reaches the pack, which starts with a J, only through a template parameter. */
static bool is_cheap(sym_cursor name)
{
    uint64_t size = sym_left(&name), expanded = size;
    sym_cursor after_conversion = name;
    if (size > LONGEST_NAME)
        return false;
    if (pass(&after_conversion, "cv") && has_template_parameter(after_conversion))
        return false; /* it may refer forwards */
    if (has(name, "JE") && has(name, "A"))
        return false; /* LLVM can crash on an array of an empty pack */
    if (has(name, "J") && has_template_parameter(name))
        for (sym_cursor c = name; sym_left(&c) && expanded <= MOST_EXPANDED; sym_skip(&c, 1))
            expanded *= starts_with_pack_expansion(c) ? size : 1;
    bool may_be_reference = false;
    while (sym_left(&name) && expanded <= MOST_EXPANDED) {
        uint8_t byte = sym_u8(&name);
        bool is_digit = (byte >= '0' && byte <= '9') | (byte >= 'A' && byte <= 'Z');
        expanded <<= may_be_reference & (byte == '_');
        may_be_reference = (byte == 'S') | (byte == 'T') | (may_be_reference & is_digit);
    }
    return expanded <= MOST_EXPANDED;
}

static bool has_local_name(sym_cursor name)
{
    for (sym_skip(&name, strlen("_Z")); pass(&name, "Z");) {
        uint8_t next = sym_peek(name, 0);
        if (is_one_of(next, "NSZL0123456789") || (is_lower(next) && sym_peek(name, 2) == 'I'))
            return true;
    }
    return false;
}

/* Whether a name may hold two function templates, and repeat a parameter by a substitution. That
 * stands for the parameter of the template in which it is used, but LLVM takes the other's. */
static bool may_mislead(sym_cursor name)
{
    return has_local_name(name) && pass_template_parameter(&name) &&
           pass_reference(&name, "S", SEQUENCE_ID);
}

/* Rust's older names are C++ names that end with a hash. */
static bool has_rust_hash(sym_cursor name)
{
    for (uint64_t hash; pass(&name, "17h");) {
        sym_cursor digits = sym_first_bytes(name, SYM_MOST_HEX_DIGITS);
        if (sym_is_number(digits, 16, &hash) && sym_peek(name, SYM_MOST_HEX_DIGITS) == 'E')
            return true;
    }
    return false;
}

static bool suits_llvm(sym_cursor name)
{
    return sym_starts_with(name, "_Z") && is_cheap(name) && !may_mislead(name) &&
           !has(name, "@") && !has(name, "|") && !has_rust_hash(name);
}

bool sym_suits_llvm(const char *name, size_t size)
{
    return suits_llvm(sym_cursor_over(name, size, false));
}

void sym_which_suit_llvm(const sym_strings *names, bool *suits)
{
    for (size_t i = 0; i < names->count; i++)
        suits[i] = suits_llvm(sym_string_at(names, i));
}
