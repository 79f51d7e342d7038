// Squeeze-and-excite as one kernel.
#pragma once

#include "compile/cuda/tactic.h"

// A step's op, whose members are a mean, two Linears and a Map.
// x[B,P,C], w1[S,C], b1[S], w2[C,S], b2[C] -> [B,P,C]: at every pixel, the gates that the Linears
// and their epilogues make of x's mean. The step's own epilogue applies them.
extern const bz_op bz_op_excite;
enum { BZ_EXCITE_MEAN, BZ_EXCITE_INNER, BZ_EXCITE_OUTER, BZ_EXCITE_MAP };
enum { BZ_EXCITE_CLUSTER = 8 }; // the most blocks that share an image

bz_step_rewrite bz_fuse_excitation;
extern const bz_tactic bz_excite_tactic;
