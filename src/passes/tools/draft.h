// A draft is an epilogue being written, with its operands and outputs. The graph does not change
// until it is committed, so a rule may give up at any point.
#pragma once

#include "passes/tools/views.h"

// Keeps fused kernels within their registers and parameters.
#define BZ_MAX_EPILOGUE_OPERANDS 12

typedef struct {
    bz_expr expr;
    bz_view operands[BZ_MAX_TERMS];
    int operand_count;
    bz_view out[BZ_MAX_OUTPUTS];
    int out_count;
    bool failed; // something did not fit
} bz_draft;

// These return terms, or -1 when the draft is full.
int bz_draft_operand(bz_draft *draft, bz_view view);
int bz_draft_floats(bz_draft *draft, bz_view levels); // an 8-bit operand, read as floats
// Copies a term of the node's epilogue. `operands` has a term for each of its epilogue's operands,
// or is NULL to keep them.
int bz_draft_copy(bz_draft *draft, const bz_node *node, int term, const int *operands);
// An operand that a Map computes, with that Map's work copied in.
int bz_draft_inlined(bz_draft *draft, bz_view operand);
void bz_draft_output(bz_draft *draft, bz_view view, int term);
// Drops the terms and operands that no output needs. Returns whether the draft can be committed.
bool bz_finish_draft(bz_draft *draft);
// Adds, at the cursor, a node like `model` with this epilogue. It takes the outputs over from
// their producers. NULL on failure.
bz_node *bz_commit_draft(bz_graph *graph, const bz_node *model, const bz_draft *draft);
// Gives the node another program over the same operands.
void bz_replace_epilogue(bz_graph *graph, const bz_node *node, const bz_expr *expr);
// A new dense value, computed when the plan runs even if `view` is constant.
bz_view bz_add_copy(bz_graph *graph, bz_view view, brazen_dtype dtype);

// Whether reading the output back gives its term, but for the rounding of floats.
bool bz_stores_unchanged(const bz_node *node, int output);
// Whether the program may run anywhere, also on numbers whose results nobody reads: it raises no
// fault of its own, and does not ask where it is.
bool bz_is_plain_arithmetic(const bz_expr *expr);
// Whether their first outputs are the same function of the result and the operands.
bool bz_same_epilogue(const bz_expr *a, const bz_expr *b);
