/* Protocol buffers as columns: one pass over many messages fills a column for each field. */
#ifndef SYM_PROTOBUF_H
#define SYM_PROTOBUF_H

#include "core/output/text.h"

/* cffi: begin */
#define SYM_LONGEST_VARINT 10

typedef enum {
    SYM_PROTO_UNREAD,
    SYM_PROTO_NUMBER,         /* `cells` gets each message's last varint */
    SYM_PROTO_NUMBERS,        /* `values` gets every varint, packed or not */
    SYM_PROTO_PACKED_NUMBERS, /* the same, but they must be packed */
    SYM_PROTO_FIXED_NUMBERS,  /* `values` gets every fixed64, packed or not */
    SYM_PROTO_CONTENTS        /* `values` and `sizes` get where each string or inner message lies */
} sym_proto_kind;

typedef struct {
    sym_proto_kind kind;
    size_t most;     /* more values than this give SYM_TOO_LARGE */
    uint64_t *cells; /* zeroed, one for each message: its number, or how many values it has */
    sym_vec values;  /* uint64 */
    sym_vec sizes;   /* uint32 */
} sym_proto_column;

/* Reads field n of each message into columns[n]. No field has the number 0: if columns[0] is
 * SYM_PROTO_CONTENTS, it gets each field that is not read otherwise, with its tag. */
sym_error sym_proto_read(const sym_strings *messages, sym_proto_column *columns, size_t count);

/* How many of these bytes are whole fields. */
size_t sym_proto_whole(const uint8_t *data, size_t size);

/* Writes each value as a varint, one after the other. Unless `tag` is 0, it comes before each. */
void sym_proto_varints(const uint64_t *values, size_t count, uint8_t tag, uint8_t *out,
                       uint32_t *sizes);
/* cffi: end */

#endif
