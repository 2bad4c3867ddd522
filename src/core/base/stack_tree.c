#include "core/base/stack_tree.h"

/* The slot that holds this child, or else the empty one for it. */
SYM_INLINE uint32_t *find_slot(const sym_stack_builder *builder, sym_stack_node child)
{
    const sym_stack_node *nodes = builder->nodes.data;
    for (size_t at = child.hash;; at++) {
        uint32_t *slot = &builder->slots[at & (builder->slot_count - 1)];
        if (!*slot || (nodes[*slot].parent == child.parent && nodes[*slot].site == child.site))
            return slot;
    }
}

static sym_error grow_slots(sym_stack_builder *builder)
{
    size_t count = builder->slot_count ? 4 * builder->slot_count : 256;
    uint32_t *slots = sym_empty_slots(count, sizeof *slots);
    if (!slots)
        return SYM_NO_MEMORY;
    const sym_stack_node *nodes = builder->nodes.data;
    for (uint32_t node = 1; node < builder->nodes.length; node++) {
        if (nodes[nodes[node].parent].first_child == node)
            continue;
        size_t at = nodes[node].hash;
        while (slots[at &= count - 1])
            at++;
        slots[at] = node;
    }
    free(builder->slots);
    builder->slots = slots;
    builder->slot_count = count;
    return SYM_OK;
}

/* Makes sure of the root, and of room for one more node. */
static sym_error make_room(sym_stack_builder *builder)
{
    if (builder->nodes.length >= SYM_NONE / 8)
        return SYM_TOO_LARGE;
    if (!sym_vec_grow(&builder->nodes, 2, sizeof(sym_stack_node)))
        return SYM_NO_MEMORY;
    return builder->nodes.length ? SYM_OK
                                 : SYM_PUSH(&builder->nodes, sym_stack_node, .site = SYM_NONE);
}

/* Most nodes have one child, which was added right after them. So the first child is found
 * through its parent, and only the others need the hash table. */
SYM_INLINE sym_error descend(sym_stack_builder *builder, uint32_t *node, uint32_t site)
{
    if (builder->nodes.length == builder->nodes.capacity)
        SYM_TRY(make_room(builder));
    if (*node >= builder->nodes.length)
        return SYM_MALFORMED;
    sym_stack_node *nodes = builder->nodes.data;
    sym_stack_node child = {*node, site, .hash = sym_hash_of_child(nodes[*node].hash, site)};
    uint32_t *link = &nodes[*node].first_child;
    if (*link && nodes[*link].site != site) {
        if (2 * builder->slots_used >= builder->slot_count)
            SYM_TRY(grow_slots(builder));
        link = find_slot(builder, child);
        builder->slots_used += !*link;
    }
    if (!*link) {
        *link = (uint32_t)builder->nodes.length++;
        nodes[*link] = child;
    }
    *node = *link;
    return SYM_OK;
}

sym_error sym_stacks_descend(sym_stack_builder *builder, uint32_t *node, uint32_t site)
{
    return descend(builder, node, site);
}

/* The parents take over the memory of the nodes, as fresh pages cost more than the copying. */
sym_error sym_stacks_finish(sym_stack_builder *builder, sym_vec *parents, sym_vec *sites)
{
    if (!builder->nodes.length)
        SYM_TRY(make_room(builder));
    sym_vec nodes = builder->nodes;
    builder->nodes = (sym_vec){0};
    sym_stack_builder_free(builder);
    *parents = (sym_vec){nodes.data, nodes.length, nodes.length};
    uint32_t *site = sym_vec_extend(sites, nodes.length, sizeof *site);
    if (!site)
        return SYM_NO_MEMORY;
    for (size_t i = 0; i < nodes.length; i++) {
        sym_stack_node node = SYM_ITEMS(nodes, sym_stack_node)[i];
        SYM_ITEMS(*parents, uint32_t)[i] = node.parent;
        site[i] = node.site;
    }
    void *shrunk = realloc(parents->data, nodes.length * sizeof(uint32_t));
    parents->data = shrunk ? shrunk : parents->data;
    return SYM_OK;
}

void sym_stack_builder_free(sym_stack_builder *builder)
{
    sym_vec_free(&builder->nodes);
    free(builder->slots);
    *builder = (sym_stack_builder){0};
}

/* The last copy that was made of a node. */
typedef struct {
    uint32_t base; /* the node that it was to be called from, plus one; 0 before the first copy */
    uint32_t node;
} node_copy;

SYM_INLINE sym_error descend_row(sym_stack_builder *builder, uint32_t *node,
                                 const sym_ragged *by_site, uint32_t site)
{
    if (!by_site)
        return descend(builder, node, site);
    if (site >= by_site->rows)
        return SYM_MALFORMED;
    for (uint64_t i = by_site->starts[site + 1]; i > by_site->starts[site]; i--)
        SYM_TRY(descend(builder, node, by_site->items[i - 1]));
    return SYM_OK;
}

/* Climbs to the first node that has a copy already, and copies those beneath it. */
SYM_INLINE sym_error copy_stack(sym_stack_builder *builder, const sym_stack_tree *from,
                                const sym_ragged *by_site, node_copy *copies, uint32_t *path,
                                uint32_t node, uint32_t *end)
{
    uint32_t base = *end + 1;
    size_t depth = 0;
    for (; node; node = from->parents[node]) {
        if (node >= from->count || depth == from->count)
            return SYM_MALFORMED;
        if (copies[node].base == base) {
            *end = copies[node].node;
            break;
        }
        path[depth++] = node;
    }
    while (depth--) {
        SYM_TRY(descend_row(builder, end, by_site, from->sites[path[depth]]));
        copies[path[depth]] = (node_copy){base, *end};
    }
    return SYM_OK;
}

sym_error sym_stacks_copy(sym_stack_builder *builder, const sym_stack_tree *from,
                          const sym_ragged *by_site, const uint32_t *picks, size_t count,
                          uint32_t *ends)
{
    node_copy *copies = SYM_ARRAY(node_copy, from->count);
    uint32_t *path = SYM_ARRAY(uint32_t, from->count);
    sym_error error = copies && path ? SYM_OK : SYM_NO_MEMORY;
    for (size_t i = 0; !error && i < count; i++)
        error = copy_stack(builder, from, by_site, copies, path, picks[i], &ends[i]);
    free(copies);
    free(path);
    return error;
}

sym_error sym_stacks_list(const sym_stack_tree *tree, const uint32_t *picks, size_t count,
                          bool root_first, const uint64_t *starts, uint32_t *items)
{
    for (size_t row = 0; row < count; row++) {
        uint32_t node = picks[row], *out = items + starts[row];
        for (uint64_t i = 0, length = starts[row + 1] - starts[row]; i < length; i++) {
            if (node >= tree->count)
                return SYM_MALFORMED;
            out[root_first ? length - 1 - i : i] = tree->sites[node];
            node = tree->parents[node];
        }
    }
    return SYM_OK;
}

sym_error sym_stacks_accumulate(const sym_stack_tree *tree, bool of_ancestors, bool maximum,
                                uint64_t *values)
{
    const uint32_t *parents = tree->parents;
    for (size_t step = 1, count = tree->count; step < count; step++) {
        size_t node = of_ancestors ? step : count - step, parent = parents[node];
        if (parent >= node)
            return SYM_MALFORMED;
        uint64_t own = values[node], parents_value = values[parent];
        values[of_ancestors ? node : parent] =
            maximum ? SYM_MAX(own, parents_value) : own + parents_value;
    }
    return SYM_OK;
}

typedef struct {
    uint32_t first_child, next_sibling;
} node_links;

/* Walks depth first, and counts in `on_path` how often each site is among the ancestors. */
static sym_error find_callers(const sym_stack_tree *tree, const uint32_t *sought, size_t site_count,
                              node_links *links, uint32_t *on_path, bool *found)
{
    const uint32_t *parents = tree->parents, *sites = tree->sites;
    for (uint32_t node = (uint32_t)tree->count - 1; node; node--) {
        if (parents[node] >= node || sites[node] >= site_count || sought[node] >= site_count)
            return SYM_MALFORMED;
        links[node].next_sibling = links[parents[node]].first_child;
        links[parents[node]].first_child = node;
    }
    for (uint32_t node = links[0].first_child; node;) {
        found[node] = on_path[sought[node]] != 0;
        if (links[node].first_child) {
            on_path[sites[node]]++;
            node = links[node].first_child;
            continue;
        }
        while (!links[node].next_sibling && (node = parents[node]))
            on_path[sites[node]]--;
        node = links[node].next_sibling;
    }
    return SYM_OK;
}

sym_error sym_stacks_find_callers(const sym_stack_tree *tree, const uint32_t *sought,
                                  size_t site_count, bool *found)
{
    node_links *links = SYM_ARRAY(node_links, tree->count);
    uint32_t *on_path = SYM_ARRAY(uint32_t, site_count);
    sym_error error = links && on_path ? SYM_OK : SYM_NO_MEMORY;
    if (!error && tree->count)
        error = find_callers(tree, sought, site_count, links, on_path, found);
    free(links);
    free(on_path);
    return error;
}
