/* Stacks as a prefix tree. A node is a site and a parent, which is the stack of its callers.
 * Node 0 is the empty stack. A site or node that is out of range gives SYM_MALFORMED. */
#ifndef SYM_STACK_TREE_H
#define SYM_STACK_TREE_H

#include "core/base/intern.h"
#include "core/base/ragged.h"

typedef struct {
    uint32_t parent, site;
    uint32_t first_child; /* or 0 */
    uint32_t hash;        /* of all the sites of its stack; 0 for the root */
} sym_stack_node;

/* cffi: begin */
typedef struct {
    const uint32_t *parents, *sites;
    size_t count;
} sym_stack_tree;

/* A growing tree, in which equal stacks are one node and a parent comes before its children.
 * Valid when zeroed. */
typedef struct {
    sym_vec nodes;   /* sym_stack_node */
    uint32_t *slots; /* a hash table of the nodes that are not their parent's first child */
    size_t slot_count, slots_used;
} sym_stack_builder;

/* Adds the stacks `picks` of `from`, and gives their nodes in `ends`. On entry, `ends` has the
 * node of `builder` that each is to be called from. Unless `by_site` is NULL, each site is
 * replaced by its row there, innermost first. The nodes of `from` may be in any order. */
sym_error sym_stacks_copy(sym_stack_builder *builder, const sym_stack_tree *from,
                          const sym_ragged *by_site, const uint32_t *picks, size_t count,
                          uint32_t *ends);
/* Empties the builder into two vectors of uint32, which hold at least the root. */
sym_error sym_stacks_finish(sym_stack_builder *builder, sym_vec *parents, sym_vec *sites);
void sym_stack_builder_free(sym_stack_builder *builder);

/* Writes the sites of stack picks[i] from items[starts[i]] up to items[starts[i + 1]]. */
sym_error sym_stacks_list(const sym_stack_tree *tree, const uint32_t *picks, size_t count,
                          bool root_first, const uint64_t *starts, uint32_t *items);

/* Makes each node's value the sum, or the maximum, of its own and those of all its descendants
 * or, with `of_ancestors`, its ancestors. */
sym_error sym_stacks_accumulate(const sym_stack_tree *tree, bool of_ancestors, bool maximum,
                                uint64_t *values);

/* For each node, whether an ancestor other than node 0 has the site sought[node]. */
sym_error sym_stacks_find_callers(const sym_stack_tree *tree, const uint32_t *sought,
                                  size_t site_count, bool *found);
/* cffi: end */

/* Moves `node` to its child with this site, which is added if it is new. */
sym_error sym_stacks_descend(sym_stack_builder *builder, uint32_t *node, uint32_t site);

/* A node's hash follows from its sites alone, so its slot is known before its parent is found. */
SYM_INLINE uint32_t sym_hash_of_child(uint32_t parent_hash, uint32_t site)
{
    return (uint32_t)(sym_hash_word(1, (uint64_t)parent_hash << 32 | site) >> 32);
}

/* Starts to load a node that will be sought soon, and the slot of one that will be sought later. */
SYM_INLINE void sym_stacks_prefetch(const sym_stack_builder *builder, uint32_t soon_hash,
                                    uint32_t later_hash)
{
    if (!builder->slots)
        return;
    size_t mask = builder->slot_count - 1;
    __builtin_prefetch(&builder->slots[later_hash & mask]);
    __builtin_prefetch(&SYM_ITEMS(builder->nodes, sym_stack_node)[builder->slots[soon_hash & mask]]);
}

#endif
