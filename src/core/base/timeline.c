/* Each space is a segment tree over the pieces into which its writes cut the addresses. A node
 * lists, in time order, the writes that cover all of it; a query takes the newest on the path
 * from a piece to the root. That is O(log^2 n) however often an address is reused. */
#include "core/base/timeline.h"

typedef struct {
    size_t first_cut; /* its nodes are numbered from 2 * first_cut, with the root at 1 */
    size_t pieces;
} space_tree;

/* From one inheriting write to an earlier one that answers for every address outside `first` to
 * `last`, as the spaces in between wrote nothing else. Their lengths are those of a skew-binary
 * list, so a chain of n forks takes O(log n) of them. */
typedef struct {
    uint64_t first, last;
    uint32_t to, length; /* the length is 0 where there is no shortcut */
} shortcut;

struct sym_timeline {
    const sym_write *writes;
    uint32_t count, space_count;
    space_tree *spaces;
    uint64_t *cuts;       /* where each piece starts */
    size_t *lists;        /* node n's entries are lists[n] to lists[n + 1] */
    uint32_t *entries;    /* indexes of writes */
    uint32_t *next_other; /* for each entry, its node's next write of another value */
    shortcut *shortcuts;  /* for each write, or NULL if none inherits */
};

static int ascending(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return a < b ? -1 : a > b;
}

static void cut_spaces(sym_timeline *t)
{
    for (uint32_t i = 0; i < t->count; i++)
        t->spaces[t->writes[i].space].pieces += 2;
    size_t total = 0;
    for (uint32_t s = 0; s < t->space_count; s++) {
        size_t room = t->spaces[s].pieces + 1;
        t->spaces[s] = (space_tree){total, 1}; /* the cut at 0 */
        total += room;
    }
    for (uint32_t i = 0; i < t->count; i++) {
        space_tree *space = &t->spaces[t->writes[i].space];
        t->cuts[space->first_cut + space->pieces++] = t->writes[i].first;
        t->cuts[space->first_cut + space->pieces++] = t->writes[i].last + 1;
    }
    for (uint32_t s = 0; s < t->space_count; s++) {
        uint64_t *cuts = t->cuts + t->spaces[s].first_cut;
        size_t kept = 1;
        qsort(cuts, t->spaces[s].pieces, sizeof *cuts, ascending);
        for (size_t i = 1; i < t->spaces[s].pieces; i++)
            if (cuts[i] != cuts[kept - 1])
                cuts[kept++] = cuts[i];
        t->spaces[s].pieces = kept;
    }
}

static size_t leaf_of(const sym_timeline *t, const space_tree *space, uint64_t address)
{
    const uint64_t *cuts = t->cuts + space->first_cut;
    size_t low = 0;
    for (size_t width = space->pieces; width > 1; width -= width / 2)
        low += cuts[low + width / 2] <= address ? width / 2 : 0;
    return space->pieces + low;
}

/* With no entries yet, counts each node's writes. Then, with `lists` at the ends, files them. */
static void visit_nodes(sym_timeline *t)
{
    for (uint32_t i = t->count; i-- > 0;) {
        const space_tree *space = &t->spaces[t->writes[i].space];
        size_t *lists = t->lists + 2 * space->first_cut;
        size_t low = leaf_of(t, space, t->writes[i].first);
        size_t high = leaf_of(t, space, t->writes[i].last) + 1;
        for (; low < high; low = (low + 1) / 2, high /= 2) {
            size_t edges[2] = {low & 1 ? low : 0, high & 1 ? high - 1 : 0};
            for (int side = 0; side < 2; side++) {
                if (edges[side] && t->entries)
                    t->entries[--lists[edges[side]]] = i;
                else if (edges[side])
                    lists[edges[side]]++;
            }
        }
    }
}

static void link_runs(sym_timeline *t, size_t nodes)
{
    for (size_t node = 0; node < nodes; node++) {
        uint32_t other = SYM_NONE;
        for (size_t e = t->lists[node + 1]; e-- > t->lists[node];) {
            t->next_other[e] = other;
            if (e > t->lists[node] &&
                t->writes[t->entries[e - 1]].value != t->writes[t->entries[e]].value)
                other = t->entries[e];
        }
    }
}

static void widen(shortcut *way, uint64_t first, uint64_t last)
{
    way->first = SYM_MIN(way->first, first);
    way->last = SYM_MAX(way->last, last);
}

/* Takes in the next two shortcuts, if they are of one length. */
static shortcut extended(const shortcut *all, shortcut way)
{
    shortcut next = all[way.to];
    if (!next.length || all[next.to].length != next.length)
        return way;
    shortcut after = all[next.to];
    widen(&way, next.first, next.last);
    widen(&way, after.first, after.last);
    return (shortcut){way.first, way.last, after.to, 1 + 2 * next.length};
}

static sym_error find_shortcuts(sym_timeline *t)
{
    /* For each space, the way to its latest inheriting write. */
    shortcut *latest = SYM_ARRAY(shortcut, t->space_count);
    t->shortcuts = SYM_ARRAY(shortcut, t->count);
    for (uint32_t i = 0; latest && t->shortcuts && i < t->count; i++) {
        const sym_write *write = &t->writes[i];
        uint32_t parent = write->value & ~SYM_INHERIT;
        if (!(write->value & SYM_INHERIT)) {
            widen(&latest[write->space], write->first, write->last);
            continue;
        }
        if (parent < t->space_count && latest[parent].length) {
            const sym_write *earlier = &t->writes[latest[parent].to];
            if (earlier->first <= write->first && earlier->last >= write->last)
                t->shortcuts[i] = extended(t->shortcuts, latest[parent]);
        }
        latest[write->space] = (shortcut){UINT64_MAX, 0, i, 1};
    }
    sym_error error = latest && t->shortcuts ? SYM_OK : SYM_NO_MEMORY;
    free(latest);
    return error;
}

static sym_error build(sym_timeline *t)
{
    size_t cuts = 2 * (size_t)t->count + t->space_count, nodes = 2 * cuts;
    t->spaces = SYM_ARRAY(space_tree, t->space_count);
    t->cuts = SYM_ARRAY(uint64_t, cuts);
    t->lists = calloc(nodes + 1, sizeof *t->lists);
    if (!t->spaces || !t->cuts || !t->lists)
        return SYM_NO_MEMORY;
    cut_spaces(t);
    visit_nodes(t);
    for (size_t node = 1; node <= nodes; node++)
        t->lists[node] += t->lists[node - 1];
    t->entries = SYM_ARRAY(uint32_t, t->lists[nodes]);
    t->next_other = SYM_ARRAY(uint32_t, t->lists[nodes]);
    if (!t->entries || !t->next_other)
        return SYM_NO_MEMORY;
    visit_nodes(t);
    link_runs(t, nodes);
    for (uint32_t i = 0; i < t->count; i++)
        if (t->writes[i].value & SYM_INHERIT)
            return find_shortcuts(t);
    return SYM_OK;
}

sym_error sym_timeline_build(const sym_write *writes, size_t count, uint32_t space_count,
                             sym_timeline **out)
{
    if (count >= SYM_NONE / 8)
        return SYM_TOO_LARGE;
    for (size_t i = 0; i < count; i++)
        if (writes[i].space >= space_count || writes[i].last < writes[i].first ||
            (i && writes[i].time < writes[i - 1].time))
            return SYM_MALFORMED;
    sym_timeline *t = calloc(1, sizeof *t);
    if (!t)
        return SYM_NO_MEMORY;
    *t = (sym_timeline){.writes = writes, .count = (uint32_t)count, .space_count = space_count};
    sym_error error = build(t);
    if (error)
        sym_timeline_free(t);
    else
        *out = t;
    return error;
}

void sym_timeline_free(sym_timeline *t)
{
    free(t->spaces);
    free(t->cuts);
    free(t->lists);
    free(t->entries);
    free(t->next_other);
    free(t->shortcuts);
    free(t);
}

static uint32_t writes_up_to(const sym_timeline *t, uint64_t time)
{
    uint32_t low = 0, high = t->count;
    if (high && t->writes[high - 1].time <= time)
        return high;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (t->writes[middle].time <= time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The first entry of a node that is not among the first `known` writes. */
static size_t first_unknown(const sym_timeline *t, const size_t *list, uint32_t known)
{
    size_t low = list[0], high = list[1];
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (t->entries[middle] < known)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static uint32_t newest_write(const sym_timeline *t, const space_tree *space, size_t leaf,
                             uint32_t known)
{
    uint32_t after = 0;
    for (size_t node = leaf; node; node /= 2) {
        const size_t *list = t->lists + 2 * space->first_cut + node;
        size_t e = first_unknown(t, list, known);
        if (e > list[0])
            after = SYM_MAX(after, t->entries[e - 1] + 1);
    }
    return after - 1;
}

/* The first write past the `known` ones that gives a leaf another value than write `current`. */
static uint32_t next_change(const sym_timeline *t, const space_tree *space, size_t leaf,
                            uint32_t known, uint32_t current)
{
    uint32_t change = SYM_NONE;
    bool can_repeat = current != SYM_NONE && !(t->writes[current].value & SYM_INHERIT);
    for (size_t node = leaf; node; node /= 2) {
        const size_t *list = t->lists + 2 * space->first_cut + node;
        size_t e = first_unknown(t, list, known);
        if (e == list[1])
            continue;
        bool repeats = can_repeat && t->writes[t->entries[e]].value == t->writes[current].value;
        uint32_t next = repeats ? t->next_other[e] : t->entries[e];
        change = SYM_MIN(change, next);
    }
    return change;
}

static uint32_t follow_inheritance(const sym_timeline *t, uint32_t write, uint64_t address)
{
    while (write != SYM_NONE && t->writes[write].value & SYM_INHERIT) {
        const shortcut *way = &t->shortcuts[write];
        if (way->length && (address < way->first || address > way->last)) {
            write = way->to;
            continue;
        }
        uint32_t parent = t->writes[write].value & ~SYM_INHERIT;
        if (parent >= t->space_count)
            return SYM_NONE;
        const space_tree *space = &t->spaces[parent];
        write = newest_write(t, space, leaf_of(t, space, address), write);
    }
    return write;
}

/* The write that holds an address at a time, or SYM_NONE. */
static uint32_t write_at(const sym_timeline *t, uint32_t space_number, uint64_t address,
                         uint64_t time, uint64_t *steady_until)
{
    if (space_number >= t->space_count)
        return SYM_NONE;
    const space_tree *space = &t->spaces[space_number];
    size_t leaf = leaf_of(t, space, address);
    uint32_t known = writes_up_to(t, time), write = newest_write(t, space, leaf, known);
    uint32_t change = steady_until ? next_change(t, space, leaf, known, write) : SYM_NONE;
    if (change != SYM_NONE)
        *steady_until = t->writes[change].time - 1;
    return follow_inheritance(t, write, address);
}

sym_error sym_timeline_latest(const sym_timeline *t, uint32_t space_number, sym_vec *starts,
                              sym_vec *owners)
{
    if (space_number >= t->space_count)
        return SYM_MALFORMED;
    const space_tree *space = &t->spaces[space_number];
    for (size_t piece = 0; piece < space->pieces; piece++) {
        SYM_TRY(SYM_PUSH(starts, uint64_t, t->cuts[space->first_cut + piece]));
        SYM_TRY(SYM_PUSH(owners, uint32_t, newest_write(t, space, space->pieces + piece, t->count)));
    }
    return SYM_OK;
}

static uint32_t space_of(const sym_history *history, int32_t pid)
{
    size_t low = 0;
    for (size_t width = history->pid_count; width > 1; width -= width / 2)
        low += history->pids[low + width / 2] <= pid ? width / 2 : 0;
    return history->pid_count && history->pids[low] == pid ? (uint32_t)low : SYM_NONE;
}

void sym_history_query(const sym_history *history, const int32_t *pids, const uint64_t *addresses,
                       const uint64_t *times, size_t count, uint32_t *values,
                       uint64_t *steady_until)
{
    for (size_t i = 0; i < count; i++) {
        /* A run of one thread's samples asks the same again and again. */
        bool asks_again = i && addresses[i] == addresses[i - 1] && pids && pids[i] == pids[i - 1];
        if (asks_again && times && steady_until && times[i - 1] <= times[i] &&
            times[i] <= steady_until[i - 1]) {
            values[i] = values[i - 1];
            steady_until[i] = steady_until[i - 1];
            continue;
        }
        uint32_t space = history->pids ? space_of(history, pids[i]) : 0;
        uint64_t time = times ? times[i] : UINT64_MAX, until = UINT64_MAX;
        const sym_write *newest = NULL;
        for (size_t level = 0; level < history->level_count; level++) {
            const sym_timeline *t = history->levels[level];
            uint32_t write = write_at(t, space, addresses[i], time, steady_until ? &until : NULL);
            if (write != SYM_NONE && (!newest || t->writes[write].time >= newest->time))
                newest = &t->writes[write];
        }
        values[i] = newest ? newest->value : 0;
        /* One level may repeat a value that another has covered in between. */
        if (steady_until)
            steady_until[i] = history->level_count > 1 ? time : until;
    }
}
