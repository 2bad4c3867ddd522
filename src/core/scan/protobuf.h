/* Protocol buffers a column at a time: one field of many messages in each call. */
#ifndef SYM_PROTOBUF_H
#define SYM_PROTOBUF_H

#include "core/output/text.h"

/* cffi: begin */
#define SYM_LONGEST_VARINT 10

typedef enum {
    SYM_PROTO_NUMBERS,  /* a uint64 for each varint, packed or not */
    SYM_PROTO_CONTENTS, /* a uint64 start and size for each string or inner message */
    SYM_PROTO_OTHERS    /* the same for each field that is not among `fields`, with its tag */
} sym_proto_part;

/* Appends to `out` a part of the fields whose numbers are bits of `fields`, and sets counts[i] to
 * how many message i has. More than `most` in all give SYM_TOO_LARGE. */
sym_error sym_proto_collect(const sym_strings *messages, uint64_t fields, sym_proto_part part,
                            size_t most, uint32_t *counts, sym_vec *out);

/* How many of these bytes are whole fields. */
size_t sym_proto_whole(const uint8_t *data, size_t size);

/* Writes each value as a varint, one after the other. */
void sym_proto_varints(const uint64_t *values, size_t count, uint8_t *out, uint32_t *sizes);
/* cffi: end */

#endif
