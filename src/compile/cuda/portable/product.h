// The ways in which portable_product.cu can run a node.
#pragma once

#include "compile/cuda/portable/portable.h"

typedef struct {
    double estimate; // microseconds; infinite if the GPU cannot run it
    int bm, bn, wm, wn;
    int row_bytes;     // of each operand at a step
    int teams, splits; // the parts of a sum: within a block, and among blocks
    bool is_persistent;
    // The rest follows from those.
    int stages, fewest_stages; // on the target itself, and on any GPU that runs its code
    int resident;              // blocks on a multiprocessor
    int64_t tiles, steps;
} bz_portable_tiling;

enum { BZ_MOST_PORTABLE_TILINGS = 8 };

// The most promising first. Returns how many.
int bz_list_portable_tilings(const bz_node *node, const bz_target *gpu,
                             bz_portable_tiling out[BZ_MOST_PORTABLE_TILINGS]);

static inline int bz_tiling_warps(const bz_portable_tiling *t) {
    return t->bm / t->wm * (t->bn / t->wn) * t->teams;
}
int bz_tiling_shared_bytes(const bz_node *node, const bz_portable_tiling *t, int stages);
size_t bz_tiling_partial_bytes(const bz_portable_tiling *t); // that its blocks exchange
