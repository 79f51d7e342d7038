// Concats along the channels that only products read. Their weights can take the channels in any
// order, and with others between them.
#pragma once

#include "graph/core/ops.h"

#define BZ_MOST_JOINED_PARTS 32

// A Linear or a Conv whose every result may depend on every channel.
bool bz_mixes_channels(const bz_node *node);
// A plain Concat of [rows, channels, 1].
bool bz_joins_channels(const bz_node *node);
// Whether, besides, only such products read it, and each of them whole rows.
bool bz_is_joined_for_products(const bz_graph *graph, const bz_node *node);

typedef struct {
    bz_view parts[BZ_MOST_JOINED_PARTS];
    int count;
    // Where each of the old Concat's parts starts in the new one.
    int64_t starts[BZ_MOST_JOINED_PARTS];
    int64_t first, channels; // what the products read of that; they ignore all but the old parts
} bz_new_join;

// Gives the readers of such a Concat the new one, which it returns. NULL on failure.
bz_node *bz_rejoin(bz_graph *graph, bz_node *concat, const bz_new_join *join);
