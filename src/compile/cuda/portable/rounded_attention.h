// Attention whose scores or probabilities are quantised, as in a file with every op in QDQ. It is
// two MatMuls and a Softmax in the graph, each with its roundings in its epilogue, and one step.
#pragma once

#include "compile/cuda/tactic.h"

// Operands and result as Attention's, with one head. The terms of its bias are the operands of the
// epilogue of the scores, which are the step's first member. The second is the Softmax.
extern const bz_op bz_op_rounded_attention;
extern const bz_tactic bz_portable_rounded_attention;

bz_step_rewrite bz_take_rounded_attention;
// Whether the MatMul will be a member of such a step, which reads its operands where they lie.
bool bz_is_in_rounded_attention(const bz_node *matmul, const bz_target *gpu);
