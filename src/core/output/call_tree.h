/* Call trees: stacks merged by their common beginnings. */
#ifndef SYM_CALL_TREE_H
#define SYM_CALL_TREE_H

#include "core/base/intern.h"
#include "core/base/ragged.h"

/* cffi: begin */
/* Adds each path to a tree, and gives the node at which it ends. The tree's strings are its nodes,
 * each a uint32 parent and label. Node 0 is the root, and a parent comes before its children. */
sym_error sym_calls_add(sym_interner *tree, const sym_ragged *paths, uint32_t *ends);

/* Adds to each node's value those of all its descendants or, with `downwards`, its ancestors. */
sym_error sym_calls_accumulate(const uint32_t *parents, size_t count, bool downwards,
                               uint64_t *values);
/* cffi: end */

#endif
