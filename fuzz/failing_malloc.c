/* Link with -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free to fail one allocation. */
#include <stdatomic.h>
#include <stddef.h>

#pragma GCC visibility push(default)
atomic_long allocations_until_failure; /* the allocation that takes this to 0 fails */
atomic_long live_allocations;
#pragma GCC visibility pop

void *__real_malloc(size_t), *__real_calloc(size_t, size_t), *__real_realloc(void *, size_t);
void __real_free(void *);

static void *counted(void *memory)
{
    live_allocations += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t size)
{
    return --allocations_until_failure ? counted(__real_malloc(size)) : NULL;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return --allocations_until_failure ? counted(__real_calloc(count, size)) : NULL;
}

void *__wrap_realloc(void *memory, size_t size)
{
    if (!memory)
        return __wrap_malloc(size);
    return --allocations_until_failure ? __real_realloc(memory, size) : NULL;
}

void __wrap_free(void *memory)
{
    live_allocations -= memory != NULL;
    __real_free(memory);
}
