// Writes how a kernel reads the bias of an Attention.
#pragma once

#include "base/key_pattern.h"
#include "graph/core/ops.h"

// With no bias it gives 0. Rows count through all heads.
//     INLINE float bias_of(const Buffers &, index row, index key);
void bz_write_bias_reader(FILE *source, const bz_node *node);

// For kernels on tensor cores: tiles of `keys`, of which a lane takes `key_run` neighbours at a
// time.
typedef struct {
    int keys, key_run;
} bz_bias_tiling;

// What kernels/bias.cuh needs, apart from KEYS.
void bz_define_bias(FILE *source, const bz_node *node, bz_bias_tiling tiling);
// The registers that a lane needs for its two rows.
int bz_bias_registers(const bz_node *node, bz_bias_tiling tiling);
