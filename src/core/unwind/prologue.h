/* What a function's instructions say of its frame, where no call frame information does.
 *
 * The frame pointer register may hold anything in a function that keeps no frame pointer, and its
 * caller's in one that has yet to set it. Following it then would invent or skip a frame. */
#ifndef SYM_PROLOGUE_H
#define SYM_PROLOGUE_H

#include "core/unwind/capture.h"
#include "core/base/cursor.h"

typedef enum {
    SYM_PROLOGUE_ABSENT,
    SYM_PROLOGUE_DONE,   /* an earlier instruction sets the frame pointer */
    SYM_PROLOGUE_OUTSIDE /* about to make the frame, or to return: as at a function's entry */
} sym_prologue;

/* `code` starts no later than the function, and stands at the frame's address. */
sym_prologue sym_prologue_at(sym_machine machine, sym_cursor code, bool is_return);

#endif
