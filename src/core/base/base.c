#include "core/base/base.h"

#include <pthread.h>
#include <sys/mman.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

enum { SMALL_PAGE_SIZE = 4096, LARGE_BLOCK_SIZE = 4 << 20 };

void sym_free(void *memory)
{
    free(memory);
}

void sym_trim_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void sym_keep_heap_small(void)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK_SIZE);
    mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BLOCK_SIZE);
#endif
}

void *sym_advise_huge_pages(void *memory, size_t size)
{
#ifdef MADV_HUGEPAGE
    /* Whole pages, so that the block stays one mapping, which realloc can move without a copy. */
    size_t skew = (uintptr_t)memory % SMALL_PAGE_SIZE;
    if (memory && size >= LARGE_BLOCK_SIZE)
        madvise((void *)((uintptr_t)memory - skew), size + skew, MADV_HUGEPAGE);
#else
    (void)size;
#endif
    return memory;
}

bool sym_vec_grow(sym_vec *vec, size_t more, size_t element_size)
{
    size_t most = SIZE_MAX / 4 / element_size;
    if (more > most || vec->length > most - more)
        return false;
    size_t capacity = SYM_MAX(vec->length + more, vec->capacity + vec->capacity / 2 + 16);
    void *data = realloc(vec->data, capacity * element_size);
    if (!data)
        return false;
    vec->data = sym_advise_huge_pages(data, capacity * element_size);
    vec->capacity = capacity;
    return true;
}

void sym_vec_free(sym_vec *vec)
{
    free(vec->data);
    *vec = (sym_vec){0};
}

typedef struct {
    void (*work)(void *, unsigned);
    void *context;
    unsigned worker;
    bool started;
    pthread_t thread;
} job;

static void *run_job(void *argument)
{
    job *mine = argument;
    mine->work(mine->context, mine->worker);
    return NULL;
}

void sym_parallel(unsigned workers, void (*work)(void *, unsigned), void *context)
{
    job jobs[SYM_MAX_THREADS];
    workers = SYM_MIN(workers, SYM_MAX_THREADS);
    for (unsigned i = 1; i < workers; i++) {
        jobs[i] = (job){.work = work, .context = context, .worker = i};
        jobs[i].started = pthread_create(&jobs[i].thread, NULL, run_job, &jobs[i]) == 0;
    }
    work(context, 0);
    for (unsigned i = 1; i < workers; i++) {
        if (jobs[i].started)
            pthread_join(jobs[i].thread, NULL);
        else
            work(context, i);
    }
}
