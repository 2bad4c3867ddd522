/* The rare records or lines that a scan leaves to Python, with their place among the samples. */
#ifndef SYM_SIDE_RECORDS_H
#define SYM_SIDE_RECORDS_H

#include "core/base/cursor.h"
#include "core/scan/recorder.h"

/* cffi: begin */
typedef struct {
    uint64_t time, samples_before;
    uint64_t end; /* in `bytes` */
} sym_side_record;

/* Valid when zeroed. */
typedef struct {
    sym_vec rows;  /* sym_side_record */
    sym_vec bytes; /* uint8 */
} sym_side_records;
/* cffi: end */

/* Keeps what is left of `content`. */
static inline sym_error sym_keep_side_record(sym_side_records *side_records,
                                             const sym_recorder *recorder, uint64_t time,
                                             sym_cursor content)
{
    size_t size = sym_left(&content);
    SYM_TRY(sym_vec_append(&side_records->bytes, sym_bytes(&content, size), size, 1));
    return SYM_PUSH(&side_records->rows, sym_side_record, time, recorder->samples.length,
                    side_records->bytes.length);
}

static inline void sym_side_records_free(sym_side_records *side_records)
{
    sym_vec_free(&side_records->rows);
    sym_vec_free(&side_records->bytes);
}

#endif
