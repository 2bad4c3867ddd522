/* Text whose parts are found from its end. */
#ifndef SYM_BACKWARDS_H
#define SYM_BACKWARDS_H

#include "core/base/words.h"

/* How far on `byte` last stands; the size of the cursor's text if it does not. */
static inline size_t sym_last_place(sym_cursor c, uint8_t byte)
{
    for (size_t place = sym_left(&c); place--;)
        if (sym_peek(c, place) == byte)
            return place;
    return sym_left(&c);
}

/* How far on the last word starts, in a text that does not end in a space. */
static inline size_t sym_last_word_place(sym_cursor c)
{
    size_t place = sym_left(&c);
    while (place && !sym_is_space(sym_peek(c, place - 1)))
        place--;
    return place;
}

#endif
