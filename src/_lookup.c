#include "_lookup.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* Building */

typedef struct {
    uint64_t first, last;
    uint32_t index;
} interval;

static int outer_first(const void *left, const void *right)
{
    const interval *a = left, *b = right;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    if (a->last != b->last)
        return a->last > b->last ? -1 : 1;
    return a->index < b->index ? -1 : a->index > b->index;
}

static sym_error begin_segment(sym_vec *starts, sym_vec *owners, uint64_t start, uint32_t owner)
{
    if (starts->length && SYM_ITEMS(*starts, uint64_t)[starts->length - 1] == start) {
        SYM_ITEMS(*owners, uint32_t)[owners->length - 1] = owner;
        return SYM_OK;
    }
    SYM_TRY(SYM_PUSH(starts, uint64_t, start));
    return SYM_PUSH(owners, uint32_t, owner);
}

/* `open` is the path from the root to the innermost interval; its ends never rise inwards. An
 * interval that a later one outlasts leaves the path, because it can never be innermost again. */
static sym_error sweep(const interval *sorted, size_t count, const interval **open,
                       sym_vec *starts, sym_vec *owners)
{
    size_t depth = 0;
    SYM_TRY(begin_segment(starts, owners, 0, SYM_NONE));
    for (size_t i = 0;; i++) {
        uint64_t next = i < count ? sorted[i].first : UINT64_MAX;
        while (depth && open[depth - 1]->last < next) {
            uint64_t end = open[--depth]->last + 1;
            SYM_TRY(begin_segment(starts, owners, end, depth ? open[depth - 1]->index : SYM_NONE));
        }
        if (i == count)
            return SYM_OK;
        while (depth && open[depth - 1]->last < sorted[i].last)
            depth--;
        open[depth++] = &sorted[i];
        SYM_TRY(begin_segment(starts, owners, next, sorted[i].index));
    }
}

sym_error sym_tree_flatten(const uint64_t *firsts, const uint64_t *lasts, size_t count,
                           sym_vec *starts, sym_vec *owners)
{
    if (count >= SYM_NONE / 4)
        return SYM_TOO_LARGE;
    interval *sorted = SYM_ARRAY(interval, count);
    const interval **open = SYM_ARRAY(const interval *, count);
    sym_error error = sorted && open ? SYM_OK : SYM_NO_MEMORY;
    bool in_order = true;
    for (size_t i = 0; !error && i < count; i++) {
        sorted[i] = (interval){firsts[i], lasts[i], (uint32_t)i};
        in_order &= i == 0 || outer_first(&sorted[i - 1], &sorted[i]) < 0;
        if (lasts[i] < firsts[i])
            error = SYM_MALFORMED;
    }
    if (!error && !in_order)
        qsort(sorted, count, sizeof *sorted, outer_first);
    if (!error)
        error = sweep(sorted, count, open, starts, owners);
    free(sorted);
    free(open);
    return error;
}

/* A bucket's starts lie 1 to 2^shift bytes past its base, and a low is that distance less one.
 * Its top bit is flipped, as vector units compare signed bytes. */
enum { LOW_SIGN = 0x80 };

void sym_tree_index(sym_tree *tree, uint32_t *buckets, uint8_t *lows)
{
    uint32_t last = tree->count - 1;
    tree->base = last ? tree->starts[1] - 1 : 0;
    uint64_t span = tree->starts[last] - tree->base;
    tree->shift = 0;
    while (tree->shift < 63 && span >> tree->shift >= tree->bucket_count)
        tree->shift++;
    uint32_t segment = 0;
    buckets[0] = 0;
    for (uint64_t b = 1; b < tree->bucket_count; b++) {
        if (b > span >> tree->shift)
            segment = last;
        while (segment < last && tree->starts[segment + 1] - tree->base <= b << tree->shift)
            segment++;
        buckets[b] = segment;
    }
    buckets[tree->bucket_count] = last;
    tree->buckets = buckets;
    uint64_t mask = ((uint64_t)1 << tree->shift) - 1;
    for (uint32_t i = 0; lows && i <= last; i++)
        lows[i] = (uint8_t)((tree->starts[i] - tree->base - 1) & mask) ^ LOW_SIGN;
    tree->lows = lows;
}

/* Searching. Addresses go through each step in blocks, so that the cache misses of one step
 * overlap, and no step branches on an address. */

enum { BLOCK = 64, ADDRESSES_PER_SHARE = 16384 };

/* Counts the starts in a window that are at most `key`. */
typedef unsigned (*window_ranker)(const uint64_t *window, uint64_t key);

/* Counts those of the first `count` lows, at most a window of them, that are below `place`. */
typedef unsigned (*low_ranker)(const uint8_t *lows, uint32_t count, uint8_t place);

typedef struct {
    window_ranker wide;
    low_ranker narrow; /* or NULL */
} rankers;

SYM_INLINE unsigned rank_portable(const uint64_t *window, uint64_t key)
{
    unsigned rank = (window[3] <= key) * 4;
    rank += (window[rank + 1] <= key) * 2;
    rank += window[rank] <= key;
    return rank + (window[rank] <= key);
}

SYM_INLINE bool is_narrow(const sym_tree *tree)
{
    return tree->lows && tree->shift <= SYM_LOW_BITS;
}

SYM_INLINE const uint32_t *bucket_of(const sym_tree *tree, uint64_t key)
{
    uint64_t bucket = (SYM_MAX(key, tree->base) - tree->base) >> (tree->shift & 63);
    return tree->buckets + SYM_MIN(bucket, tree->bucket_count - 1);
}

/* As find_segments, in trees that are all narrow. A bucket has at most 8 windows of starts. */
SYM_INLINE void find_by_lows(const sym_tree *const *trees, size_t stride, const uint64_t *keys,
                             size_t count, low_ranker rank, uint32_t *low)
{
    uint32_t width[BLOCK];
    uint8_t place[BLOCK];
    for (size_t i = 0; i < count; i++) {
        const sym_tree *tree = trees[i * stride];
        uint64_t most = ((uint64_t)tree->bucket_count << tree->shift) - 1;
        uint64_t offset = SYM_MIN(SYM_MAX(keys[i], tree->base) - tree->base, most);
        const uint32_t *bucket = tree->buckets + (offset >> tree->shift);
        uint32_t high = SYM_MIN(bucket[1], tree->count - 1), first = SYM_MIN(bucket[0], high);
        low[i] = first;
        width[i] = high - first;
        place[i] = (uint8_t)(offset & ((1u << tree->shift) - 1)) ^ LOW_SIGN;
    }
    for (size_t i = 0; i < count; i++) {
        const uint8_t *lows = trees[i * stride]->lows + low[i] + 1;
        uint32_t left = width[i], passed = 0;
        if (__builtin_expect(left > SYM_LOW_WINDOW, 0)) {
            left = SYM_MIN(left, 1 << SYM_LOW_BITS);
            for (; left > SYM_LOW_WINDOW; left -= SYM_LOW_WINDOW, lows += SYM_LOW_WINDOW)
                passed += rank(lows, SYM_LOW_WINDOW, place[i]);
        }
        low[i] += passed + rank(lows, left, place[i]);
    }
}

/* Finds the segment of each key. Key i is sought in trees[i * stride]. */
SYM_INLINE void find_segments(const sym_tree *const *trees, size_t stride, const uint64_t *keys,
                              size_t count, window_ranker rank, uint32_t *low)
{
    uint32_t width[BLOCK];
    uint64_t crowded = 0; /* a bit for each key: a list would make each store wait for a load */
    for (size_t i = 0; i < count; i++) {
        const sym_tree *tree = trees[i * stride];
        const uint32_t *bucket = bucket_of(tree, keys[i]);
        uint32_t high = SYM_MIN(bucket[1], tree->count - 1), first = SYM_MIN(bucket[0], high);
        low[i] = first;
        width[i] = high - first;
        crowded |= (uint64_t)(high - first > SYM_WINDOW) << i;
        __builtin_prefetch(tree->starts + first + 1);
        __builtin_prefetch(tree->starts + first + SYM_WINDOW);
        __builtin_prefetch(tree->values + first);
    }
    /* Clustered starts share a bucket. Halving those in step keeps every lookup O(log n). */
    while (crowded) {
        uint64_t kept = 0;
        for (; crowded; crowded &= crowded - 1) {
            size_t i = (size_t)__builtin_ctzll(crowded);
            uint32_t half = (width[i] + 1) / 2;
            low[i] += half & -(uint32_t)(trees[i * stride]->starts[low[i] + half] <= keys[i]);
            width[i] -= half;
            kept |= (uint64_t)(width[i] > SYM_WINDOW) << i;
        }
        crowded = kept;
    }
    for (size_t i = 0; i < count; i++) {
        const sym_tree *tree = trees[i * stride];
        uint32_t segment = low[i] + rank(tree->starts + low[i] + 1, keys[i]);
        low[i] = SYM_MIN(segment, tree->count - 1);
    }
}

uint32_t sym_tree_segment(const sym_tree *tree, uint64_t address)
{
    uint32_t segment;
    find_segments(&tree, 0, &address, 1, rank_portable, &segment);
    return segment;
}

typedef struct {
    const sym_tree *tree; /* or NULL, with routes */
    uint64_t bias;
    const sym_route *routes;
    const uint32_t *route_ids;
    const uint64_t *addresses;
    size_t count, taken;
    uint32_t *out;
} batch;

SYM_INLINE void lookup_block(const batch *job, size_t at, size_t count, rankers rank)
{
    const sym_tree copy = *job->tree, *tree = &copy; /* a local copy stays in registers */
    uint64_t keys[BLOCK];
    uint32_t segments[BLOCK];
    for (size_t i = 0; i < count; i++)
        keys[i] = job->addresses[at + i] - job->bias;
    if (rank.narrow && is_narrow(tree))
        find_by_lows(&tree, 0, keys, count, rank.narrow, segments);
    else
        find_segments(&tree, 0, keys, count, rank.wide, segments);
    for (size_t i = 0; i < count; i++)
        job->out[at + i] = tree->values[segments[i]];
}

SYM_INLINE void route_block(const batch *job, size_t at, size_t count, rankers rank)
{
    const sym_tree *trees[BLOCK];
    bool all_narrow = rank.narrow;
    uint64_t keys[BLOCK];
    uint32_t segments[BLOCK];
    for (size_t i = 0; i < count; i++) {
        const sym_route *route = &job->routes[job->route_ids[at + i]];
        trees[i] = route->tree;
        keys[i] = job->addresses[at + i] - route->bias;
        all_narrow &= is_narrow(trees[i]);
        __builtin_prefetch(bucket_of(trees[i], keys[i]));
    }
    if (all_narrow)
        find_by_lows(trees, 1, keys, count, rank.narrow, segments);
    else
        find_segments(trees, 1, keys, count, rank.wide, segments);
    for (size_t i = 0; i < count; i++) {
        const sym_route *route = &job->routes[job->route_ids[at + i]];
        uint32_t inside = keys[i] - route->first <= route->last - route->first;
        job->out[at + i] = route->base + (trees[i]->values[segments[i]] & -inside);
    }
}

/* Workers take shares as they go, so a thread that starts late holds nobody up. */
SYM_INLINE void work(batch *job, rankers rank)
{
    size_t at;
    while ((at = __atomic_fetch_add(&job->taken, ADDRESSES_PER_SHARE, __ATOMIC_RELAXED)) <
           job->count) {
        for (size_t end = SYM_MIN(job->count, at + ADDRESSES_PER_SHARE); at < end; at += BLOCK) {
            if (job->tree)
                lookup_block(job, at, SYM_MIN(BLOCK, end - at), rank);
            else
                route_block(job, at, SYM_MIN(BLOCK, end - at), rank);
        }
    }
}

static void work_portable(void *job, unsigned worker)
{
    (void)worker;
    work(job, (rankers){rank_portable, NULL});
}

#if defined(__x86_64__)
#define AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))

AVX2 SYM_INLINE unsigned rank_avx2(const uint64_t *window, uint64_t key)
{
    /* AVX2 compares signed numbers only; flipping the top bit gives unsigned order. */
    const __m256i top = _mm256_set1_epi64x(INT64_MIN);
    __m256i keys = _mm256_xor_si256(_mm256_set1_epi64x((int64_t)key), top);
    __m256i a = _mm256_xor_si256(_mm256_loadu_si256((const void *)window), top);
    __m256i b = _mm256_xor_si256(_mm256_loadu_si256((const void *)(window + 4)), top);
    enum { ODD_LANES = 0xaa };
    __m256i a_above = _mm256_cmpgt_epi64(a, keys), b_above = _mm256_cmpgt_epi64(b, keys);
    __m256 above = _mm256_castsi256_ps(_mm256_blend_epi32(a_above, b_above, ODD_LANES));
    return SYM_WINDOW - (unsigned)__builtin_popcount(_mm256_movemask_ps(above));
}

AVX2 SYM_INLINE unsigned rank_lows_avx2(const uint8_t *lows, uint32_t count, uint8_t place)
{
    __m256i window = _mm256_loadu_si256((const void *)lows);
    __m256i below = _mm256_cmpgt_epi8(_mm256_set1_epi8((char)place), window);
    return (unsigned)__builtin_popcount(_bzhi_u32((uint32_t)_mm256_movemask_epi8(below), count));
}

AVX2 static void work_vector(void *job, unsigned worker)
{
    (void)worker;
    work(job, (rankers){rank_avx2, rank_lows_avx2});
}

static bool has_vector_path(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}
#elif defined(__aarch64__)
/* NEON has no mask of bits to count. A lane that compares true is -1, so lanes are added up. */
SYM_INLINE unsigned rank_neon(const uint64_t *window, uint64_t key)
{
    uint64x2_t keys = vdupq_n_u64(key), rank = vdupq_n_u64(0);
#pragma GCC unroll 4
    for (int i = 0; i < SYM_WINDOW; i += 2)
        rank = vsubq_u64(rank, vcleq_u64(vld1q_u64(window + i), keys));
    return (unsigned)vaddvq_u64(rank);
}

SYM_INLINE unsigned rank_lows_neon(const uint8_t *lows, uint32_t count, uint8_t place)
{
    enum { LANES = 16 };
    uint8x16_t lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, rank = vdupq_n_u8(0);
#pragma GCC unroll 2
    for (int i = 0; i < SYM_LOW_WINDOW; i += LANES) {
        int8x16_t window = vreinterpretq_s8_u8(vld1q_u8(lows + i));
        uint8x16_t below = vcltq_s8(window, vdupq_n_s8((int8_t)place));
        uint8x16_t counts = vcltq_u8(vaddq_u8(lane, vdupq_n_u8(i)), vdupq_n_u8(count));
        rank = vsubq_u8(rank, vandq_u8(below, counts));
    }
    return vaddvq_u8(rank);
}

static void work_vector(void *job, unsigned worker)
{
    (void)worker;
    work(job, (rankers){rank_neon, rank_lows_neon});
}

static bool has_vector_path(void)
{
    return true; /* Linux's ABI for aarch64 requires NEON */
}
#else
#define work_vector work_portable

static bool has_vector_path(void)
{
    return false;
}
#endif

static void run(batch job, unsigned threads, bool vector)
{
    sym_parallel(threads, vector && has_vector_path() ? work_vector : work_portable, &job);
}

void sym_tree_lookup(const sym_tree *tree, const uint64_t *addresses, size_t count, uint64_t bias,
                     unsigned threads, bool vector, uint32_t *out)
{
    run((batch){.tree = tree, .bias = bias, .addresses = addresses, .count = count, .out = out},
        threads, vector);
}

void sym_tree_route(const sym_route *routes, const uint32_t *route_ids, const uint64_t *addresses,
                    size_t count, unsigned threads, bool vector, uint32_t *out)
{
    run((batch){.routes = routes, .route_ids = route_ids, .addresses = addresses, .count = count,
                .out = out},
        threads, vector);
}
