#define _GNU_SOURCE
#include "core/base/base.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>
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

/* Linux 5.7 can hand whole pages over, which spares a fault for each page of `to`. */
sym_error sym_move_bytes(uint8_t *to, uint8_t *from, size_t size)
{
#ifdef MREMAP_DONTUNMAP
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    if (size >= 4 * page_size) {
        /* The ends are copied. The head is long enough to make room for aligning the middle. */
        size_t head = 2 * page_size - (uintptr_t)to % page_size;
        size_t tail = (size - head) % page_size, middle = size - head - tail;
        memcpy(to, from, head);
        memcpy(to + size - tail, from + size - tail, tail);
        from = memmove(from + head - (uintptr_t)(from + head) % page_size, from + head, middle);
        to += head;
        size = middle;
        /* In two steps, since a move to a fixed place that is refused may leave a hole there. */
        void *taken = mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
        if (taken != MAP_FAILED) {
            if (mremap(taken, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED)
                return SYM_OK;
            munmap(taken, size);
            return SYM_NO_MEMORY;
        }
    }
#endif
    memcpy(to, from, size);
    return SYM_OK;
}

/* Asks for huge pages under a large block, and returns it. They spare faults and TLB misses. */
static void *advise_huge_pages(void *memory, size_t size)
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

/* A slot is read before it is written. On a fresh page that would take two faults, and the second
 * interrupts every core that runs another of our threads. So each page is written first. */
void *sym_empty_slots(size_t count, size_t slot_size)
{
    void *slots = advise_huge_pages(calloc(count, slot_size), count * slot_size);
    for (size_t at = 0; slots && at < count * slot_size; at += SMALL_PAGE_SIZE)
        ((volatile uint8_t *)slots)[at] = 0;
    return slots;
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
    vec->data = advise_huge_pages(data, capacity * element_size);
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
#ifdef __GLIBC__
    cpu_set_t cores; /* those that its maker may use */
#endif
} job;

static void *run_job(void *argument)
{
    job *mine = argument;
#ifdef __GLIBC__
    sched_setaffinity(0, sizeof mine->cores, &mine->cores);
#endif
    mine->work(mine->context, mine->worker);
    return NULL;
}

/* Linux often queues a new thread behind its maker, above all in a virtual machine, and moves it
 * only after longer than most of these threads live. So it starts elsewhere, and is then freed. */
static bool start(job *mine)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes))
        return false;
#ifdef __GLIBC__
    int own_core = sched_getcpu();
    if (own_core >= 0 && !sched_getaffinity(0, sizeof mine->cores, &mine->cores)) {
        cpu_set_t others = mine->cores;
        CPU_CLR(own_core, &others);
        if (CPU_COUNT(&others))
            pthread_attr_setaffinity_np(&attributes, sizeof others, &others);
    }
#endif
    bool started = pthread_create(&mine->thread, &attributes, run_job, mine) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

void sym_parallel(unsigned workers, void (*work)(void *, unsigned), void *context)
{
    job jobs[SYM_MAX_THREADS];
    workers = SYM_MIN(workers, SYM_MAX_THREADS);
    for (unsigned i = 1; i < workers; i++) {
        jobs[i] = (job){.work = work, .context = context, .worker = i};
        jobs[i].started = start(&jobs[i]);
    }
    work(context, 0);
    for (unsigned i = 1; i < workers; i++) {
        if (jobs[i].started)
            pthread_join(jobs[i].thread, NULL);
        else
            work(context, i);
    }
}
