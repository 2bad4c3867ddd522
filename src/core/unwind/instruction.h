/* What a function's instructions say of its frame, for the forms that compilers use. */
#ifndef SYM_INSTRUCTION_H
#define SYM_INSTRUCTION_H

#include "core/base/cursor.h"
#include "core/unwind/capture.h"

typedef enum {
    SYM_EFFECT_NONE,
    SYM_EFFECT_MOVES_STACK, /* it sets the stack pointer, and the next instruction follows */
    SYM_EFFECT_CALL,
    SYM_EFFECT_RETURN
} sym_effect;

/* Steps over the x86-64 instruction at the cursor, if it is a call or moves the stack. */
sym_effect sym_effect_on_stack(sym_cursor *code);

typedef enum {
    SYM_PROLOGUE_ABSENT,
    SYM_PROLOGUE_DONE,   /* an earlier instruction sets the frame pointer */
    SYM_PROLOGUE_OUTSIDE /* about to make the frame, or to return: as at a function's entry */
} sym_prologue;

/* The frame pointer register may hold anything in a function that keeps no frame pointer, and its
 * caller's in one that has yet to set it. Following it then would invent or skip a frame.
 *
 * `code` starts no later than the function, and stands at the frame's address. */
sym_prologue sym_prologue_at(sym_machine machine, sym_cursor code, bool is_return);

#endif
