/* What an x86-64 instruction does to the stack, for the forms that compilers use in a frame. */
#ifndef SYM_INSTRUCTION_H
#define SYM_INSTRUCTION_H

#include "core/base/cursor.h"

typedef enum {
    SYM_EFFECT_NONE,
    SYM_EFFECT_MOVES_STACK, /* it sets the stack pointer, and the next instruction follows */
    SYM_EFFECT_CALL,
    SYM_EFFECT_RETURN
} sym_effect;

/* Steps over the instruction at the cursor, if it is a call or moves the stack. */
sym_effect sym_effect_on_stack(sym_cursor *code);

#endif
