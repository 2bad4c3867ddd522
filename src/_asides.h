/* The rare records or lines that a scan leaves to Python, with their place among the samples. */
#ifndef SYM_ASIDES_H
#define SYM_ASIDES_H

#include "_cursor.h"
#include "_recorder.h"

/* cffi: begin */
typedef struct {
    uint64_t time, samples_before;
    uint64_t end; /* in `bytes` */
} sym_aside;

/* Valid when zeroed. */
typedef struct {
    sym_vec rows;  /* sym_aside */
    sym_vec bytes; /* uint8 */
} sym_asides;
/* cffi: end */

/* Keeps what is left of `content`. */
static inline sym_error sym_set_aside(sym_asides *asides, const sym_recorder *recorder,
                                      uint64_t time, sym_cursor content)
{
    size_t size = sym_left(&content);
    SYM_TRY(sym_vec_append(&asides->bytes, sym_bytes(&content, size), size, 1));
    return SYM_PUSH(&asides->rows, sym_aside, time, recorder->samples.length, asides->bytes.length);
}

static inline void sym_asides_free(sym_asides *asides)
{
    sym_vec_free(&asides->rows);
    sym_vec_free(&asides->bytes);
}

#endif
