/* Walks from a captured frame to its callers, by call frame information or frame pointers. */
#ifndef SYM_UNWIND_H
#define SYM_UNWIND_H

#include "core/unwind/capture.h"
#include "core/unwind/cfi.h"
#include "_lookup.h"
#include "core/scan/recorder.h"
#include "core/base/timeline.h"

/* cffi: begin */
/* Twice what the largest copy that perf can make could hold. */
#define SYM_MOST_UNWOUND 16384

/* Why a stack ends early: the values of `Cut` in model/profile.py. */
typedef enum {
    SYM_CUT_NONE,
    SYM_CUT_SHORT_COPY,
    SYM_CUT_NO_COPY,
    SYM_CUT_MISSING_FILE,
    SYM_CUT_NO_RULES,
    SYM_CUT_BAD_FRAME,
    SYM_CUT_UNSUPPORTED,
    SYM_CUT_TOO_DEEP,
    SYM_CUT_UNMAPPED
} sym_cut;

typedef enum {
    SYM_CODE_UNOPENED,
    SYM_CODE_NONE,      /* no code can lie there */
    SYM_CODE_UNMAPPED,  /* nothing is known to lie there, but mappings may be missing */
    SYM_CODE_MISSING,   /* a file that is not at hand */
    SYM_CODE_GENERATED, /* no file; outside its pieces, only frame pointers lead through it */
    SYM_CODE_FILE
} sym_code_kind;

/* Link-time addresses `first` to `last` lie at run-time address link + bias. */
typedef struct {
    uint64_t bias, first, last;
    sym_cfi *cfi;
    const uint8_t *text; /* the instructions from `first` on, where the code `has_text` */
    size_t text_size;
} sym_piece;

/* What one mapping holds. The pieces of generated code ascend, and do not overlap. */
typedef struct {
    sym_code_kind kind;
    const sym_piece *pieces;
    size_t piece_count;
    const sym_tree *symbols; /* a file's: its segments say where functions start */
    bool has_text;           /* needed only where there are no rules, and for precise samples */
} sym_code;

#define SYM_MOST_LAYERS 3

/* Unwinds captures through the layers of some address spaces. */
typedef struct {
    sym_recorder *recorder;
    sym_history layers[SYM_MOST_LAYERS];
    uint64_t highest; /* the highest address that a process is known to have, or 0 */

    /* These have a row for each sample. The last three are filled. */
    size_t sample_count;
    const int32_t *pids;
    const uint64_t *clocks;
    uint32_t *stacks; /* SYM_NONE, or a place in `stack_nodes`; in the end, that node */
    uint8_t *cuts;
    uint32_t *link_callers; /* for a capture that `is_for_chain`, the site of a caller */

    /* The values that the layers hold at an address decide what code lies there. */
    sym_interner value_sets; /* of SYM_MOST_LAYERS uint32 each */
    sym_vec codes;           /* sym_code, one for each of those; the caller opens them */
    uint32_t wanted, wanted_values[SYM_MOST_LAYERS];
    uint64_t last_pc; /* the address at which the last stack ended */
    sym_vec places;   /* what is known of each of the recorder's sites */

    /* What is kept between precise samples. */
    sym_interner leaf_frames;
    sym_vec leaf_callers, inferences;
} sym_unwinder;

/* Records the stack of each capture, and sets `done` to how many it finished. It stops early at
 * one that needs code to be opened, or to have its text: `wanted` is its place in `codes`. */
sym_error sym_unwind_captures(sym_unwinder *unwinder, const sym_capture *captures, size_t count,
                              size_t *done);
/* After the last capture. Counts the precise samples whose caller was `inferred`. */
sym_error sym_unwinder_finish(sym_unwinder *unwinder, size_t *inferred);
void sym_unwinder_free(sym_unwinder *unwinder);
/* cffi: end */

#endif
