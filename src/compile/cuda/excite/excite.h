// Squeeze-and-excite as one kernel. The op exists only between bz_cuda_prepare and the plan.
#pragma once

#include "compile/cuda/tactic.h"

// x[B,P,C], w1[S,C], b1[S], w2[C,S], b2[C] -> [B,P,C]: at every pixel, the gates
// outer(w2 inner(w1 mean(x) + b1) + b2). The epilogue applies them. `count` is
// inner * BZ_CURVE_COUNT + outer.
extern const bz_op bz_op_excite;
extern const bz_tactic bz_excite_tactic;

enum { BZ_CURVE_COUNT = 5, BZ_EXCITE_BLOCKS = 8 };
typedef struct {
    double (*at)(double x);
    const char *source; // of `x`
} bz_curve;
extern const bz_curve bz_curves[BZ_CURVE_COUNT];

// If `map` applies such gates and one cluster can make them quickly, it becomes that op.
void bz_fuse_excitation(bz_graph *graph, bz_node *map, const bz_target *gpu);
