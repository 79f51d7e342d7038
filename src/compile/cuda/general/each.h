// each.cu, the kernel of ops whose results are independent of each other.
#pragma once

#include "compile/cuda/general/general.h"

typedef struct {
    const char *name, *files;
    int part; // neighbours that are computed together
    int most_parts, most_pieces;
    void (*write)(FILE *source, const bz_node *node, int part);
    void (*write_members)(FILE *source, const bz_kernel_step *step); // after that; may be NULL
} bz_each_op;

// Offers it for each order in which threads might well take the results.
void bz_offer_each(const bz_node *node, const bz_target *gpu, const bz_each_op *op,
                   bz_candidates *candidates);

// A node that visits its results in another order, in which result i is the old `order(i)`. Its
// main operands stay as they are.
typedef struct {
    bz_node node;
    bz_layout order;
    bz_view in[2 * BZ_MAX_TERMS];
} bz_reordered;

bool bz_reorder_results(const bz_node *node, const bz_layout *order, bz_reordered *out);
