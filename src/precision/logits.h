// Attention's logits are never stored, but they matter: once they reach the thousands, rounding q
// and k to FP16 moves them by whole units, and near ties flip. A few samples may have no such tie.
#pragma once

#include "measure/trace.h"

// If `node` turns logits into weights, gives the layers that its q and k are read from.
bool bz_find_logit_factors(const bz_source_node *node, const bz_layers *layers,
                           const bz_layer *stored[2]);
