/* Error codes, growing arrays and worker threads: what every loop of the C core shares.
 *
 * The core takes buffers and fills arrays. It calls no Python and keeps no global state.
 * The part of a header between the two `cffi` marks is what Python sees. */
#ifndef SYM_BASE_H
#define SYM_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* cffi: begin */
typedef enum {
    SYM_OK,
    SYM_NO_MEMORY,
    SYM_MALFORMED, /* the input contradicts its format */
    SYM_TOO_LARGE  /* the input is past a stated limit */
} sym_error;

/* A growing array, valid when zeroed. `length` and `capacity` count elements. */
typedef struct {
    void *data;
    size_t length, capacity;
} sym_vec;

void sym_free(void *memory);
/* Gives the system back the freed memory that glibc keeps, in an arena for each thread. */
void sym_trim_heap(void);
/* Trimming misses the free end of a thread's arena, which glibc lets grow to 64 MiB. This has the
 * whole process keep only a few MiB there from now on. */
void sym_keep_heap_small(void);
/* As memcpy into a private anonymous mapping, but `from` is left with any content. */
sym_error sym_move_bytes(uint8_t *to, uint8_t *from, size_t size);
/* cffi: end */

#define SYM_NONE UINT32_MAX
#define SYM_MAX_THREADS 16
#define SYM_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SYM_MAX(a, b) ((a) > (b) ? (a) : (b))
#define SYM_INLINE static inline __attribute__((always_inline))
/* For the seldom needed part of a hot function, which would slow the rest if it were inlined. */
#define SYM_RARE static __attribute__((noinline))

/* Returns from the calling function if `call` fails. */
#define SYM_TRY(call)                   \
    do {                                \
        sym_error tried_ = (call);      \
        if (tried_ != SYM_OK)           \
            return tried_;              \
    } while (0)

/* A zeroed array that is non-NULL even when empty, so that NULL always means no memory. */
#define SYM_ARRAY(type, count) ((type *)calloc((count) != 0 ? (count) : 1, sizeof(type)))

/* As calloc, for a hash table. */
void *sym_empty_slots(size_t count, size_t slot_size);

bool sym_vec_grow(sym_vec *vec, size_t more, size_t element_size);
void sym_vec_free(sym_vec *vec);

/* Appends `count` unset elements and returns the first, or NULL without memory. */
SYM_INLINE void *sym_vec_extend(sym_vec *vec, size_t count, size_t element_size)
{
    if ((count > vec->capacity - vec->length || !vec->data) &&
        !sym_vec_grow(vec, count, element_size))
        return NULL;
    vec->length += count;
    return (char *)vec->data + (vec->length - count) * element_size;
}

SYM_INLINE sym_error sym_vec_append(sym_vec *vec, const void *elements, size_t count,
                                    size_t element_size)
{
    void *place = sym_vec_extend(vec, count, element_size);
    if (!place)
        return SYM_NO_MEMORY;
    if (count)
        memcpy(place, elements, count * element_size);
    return SYM_OK;
}

/* Unlike a copy of its bytes, an assignment lets the element's fields stay in registers. */
#define SYM_PUSH(vec, type, ...)                                  \
    ({                                                            \
        type element_ = {__VA_ARGS__};                            \
        type *place_ = sym_vec_extend((vec), 1, sizeof element_); \
        if (place_)                                               \
            *place_ = element_;                                   \
        place_ ? SYM_OK : SYM_NO_MEMORY;                          \
    })
#define SYM_ITEMS(vec, type) ((type *)(vec).data)

/* Runs `work` once for each worker number below `workers` (at most SYM_MAX_THREADS) and waits.
 * No thread outlives the call, so the process may fork at any other time. */
void sym_parallel(unsigned workers, void (*work)(void *context, unsigned worker), void *context);

#endif
