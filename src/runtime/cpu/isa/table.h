// Compiles the kernels for the instruction set that includes this. KERNELS fills in its table, but
// for the name and the products.
#pragma once

#include "runtime/cpu/isa/chain.h"
#include "runtime/cpu/isa/convert.h"
#include "runtime/cpu/isa/functions.h"
#include "runtime/cpu/isa/level_drain.h"
#include "runtime/cpu/isa/level_winograd.h"
#include "runtime/cpu/isa/multiply.h"
#include "runtime/cpu/isa/pixels.h"
#include "runtime/cpu/isa/rows.h"
#include "runtime/cpu/isa/winograd.h"

#define LIST_FUNCTION(id, formula) [BZ_##id] = matrix_##id,

#ifdef SPARSE_STRETCH
#include "runtime/cpu/isa/sparse.h"
#define SPARSE_UNIT &sparse_unit
#else
#define SPARSE_UNIT NULL
#endif

#define KERNELS                                                                                    \
    .sparse_unit = SPARSE_UNIT, .lanes = LANES, .tile_vectors = TILE_VECTORS,                      \
    .depthwise = depthwise, .winograd_input = winograd_input, .winograd_output = winograd_output,  \
    .copy = matrix_TO_FLOAT, .silu = matrix_SILU, .hard_swish = matrix_HARD_SWISH,                 \
    .relu6 = matrix_RELU6,                                                                         \
    .functions = {[BZ_GELU] = matrix_GELU,                                                         \
                  [BZ_GELU_TANH] = matrix_GELU_TANH,                                               \
                  VECTOR_FUNCTIONS(LIST_FUNCTION)},                                                \
    .widen = widen, .narrow = narrow, .transpose = transpose, .norm = norm, .moments = moments,    \
    .softmax = softmax, .weigh_scores = weigh_scores, .pair_rows = pair_rows, .blend = blend,      \
    .pool = pool, .pool_bytes = pool_bytes, .move_levels = move_levels, .run_chain = run_chain,    \
    .drain_levels = drain_levels, .widen_bytes = widen_bytes, .narrow_to_bytes = narrow_to_bytes,  \
    .level_winograd_input = level_winograd_input, .level_winograd_output = level_winograd_output
