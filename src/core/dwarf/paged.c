#include "core/dwarf/paged.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MAP_NORESERVE
#define MAP_NORESERVE 0
#endif

enum { PAGE_BYTES = 4096, LONGEST_READ = 1 << 30 };

struct sym_paged {
    int descriptor, failure;
    uint64_t file_offset;
    uint8_t *data;
    size_t size, loaded_size;
    pthread_mutex_t reading;
    bool is_loaded[]; /* for each page */
};

static size_t pages_in(size_t size)
{
    return (size + PAGE_BYTES - 1) / PAGE_BYTES;
}

sym_paged *sym_paged_open(int descriptor, uint64_t file_offset, size_t size)
{
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    sym_paged *paged = calloc(1, sizeof *paged + pages_in(size));
    if (!paged) {
        munmap(data, size);
        return NULL;
    }
#ifdef MADV_NOHUGEPAGE
    madvise(data, size, MADV_NOHUGEPAGE); /* or a few bytes could take 2 MiB */
#endif
    *paged = (sym_paged){.descriptor = descriptor, .file_offset = file_offset, .data = data,
                         .size = size, .reading = PTHREAD_MUTEX_INITIALIZER};
    return paged;
}

void sym_paged_close(sym_paged *paged)
{
    if (paged)
        munmap(paged->data, paged->size);
    free(paged);
}

const uint8_t *sym_paged_data(const sym_paged *paged)
{
    return paged->data;
}

int sym_paged_failure(const sym_paged *paged)
{
    return paged->failure;
}

static void read_pages(sym_paged *paged, size_t first, size_t end)
{
    size_t at = first * PAGE_BYTES, stop = SYM_MIN(end * PAGE_BYTES, paged->size);
#ifdef MADV_POPULATE_WRITE
    madvise(paged->data + at, stop - at, MADV_POPULATE_WRITE); /* spares a fault for each page */
#endif
    while (at < stop && !paged->failure) {
        ssize_t count = pread(paged->descriptor, paged->data + at, SYM_MIN(stop - at, LONGEST_READ),
                              (off_t)(paged->file_offset + at));
        if (count > 0)
            at += (size_t)count;
        else if (count == 0 || errno != EINTR)
            paged->failure = count ? errno : SYM_FILE_ENDED;
    }
    for (size_t page = first; page < end && !paged->failure; page++)
        __atomic_store_n(&paged->is_loaded[page], true, __ATOMIC_RELEASE);
    paged->loaded_size += (end - first) * PAGE_BYTES;
}

/* The first page from `page` up to `end` that is not in this state, or `end`. */
static size_t end_of_run(const sym_paged *paged, size_t page, size_t end, bool is_loaded)
{
    while (page < end && __atomic_load_n(&paged->is_loaded[page], __ATOMIC_ACQUIRE) == is_loaded)
        page++;
    return page;
}

bool sym_paged_load(sym_paged *paged, const uint8_t *bytes, size_t size)
{
    size_t offset = (size_t)(bytes - paged->data), end = pages_in(offset + size);
    size_t page = end_of_run(paged, offset / PAGE_BYTES, end, true);
    if (page == end)
        return true;
    pthread_mutex_lock(&paged->reading);
    while (!paged->failure && (page = end_of_run(paged, page, end, true)) < end)
        read_pages(paged, page, end_of_run(paged, page, end, false));
    pthread_mutex_unlock(&paged->reading);
    return page == end;
}

void sym_paged_trim(sym_paged *paged, size_t most)
{
    if (paged->loaded_size <= most)
        return;
    madvise(paged->data, paged->size, MADV_DONTNEED);
    memset(paged->is_loaded, false, pages_in(paged->size));
    paged->loaded_size = 0;
}
