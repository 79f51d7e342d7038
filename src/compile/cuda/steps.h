// A prepared graph as the kernels that will run it. A step stands for one node, for several or for
// part of one. The graph stays as it is, so it still says what each step must compute.
#pragma once

#include "base/target.h"
#include "compile/cuda/overflow.h"
#include "compile/joins.h"

#define BZ_MAX_MEMBERS 4
#define BZ_NEW_VALUE (-1)

typedef struct bz_fusion bz_fusion; // fusion.h

typedef struct {
    bz_node node;                           // as the kernel sees it; it is in no graph
    const bz_node *members[BZ_MAX_MEMBERS]; // the graph's nodes, in order
    int member_count;
    // A node that is in no graph either, and runs first as a step of its own; or NULL.
    bz_node *helper;
    // The kernel's arguments: the numbers of the epilogue, then from `first_extra` on the op's own.
    // Steps that differ only in these share a kernel.
    BZ_LIST(uint64_t) scalars;
    int first_extra;
    bz_overflow_test overflow_test;
    bool leaves_sums;                     // in its second output: see group_norm/sums.h
    bool leaves_row_sums, reads_row_sums; // see hopper/row_sums.h
    const bz_fusion *fusion; // NULL unless it is one. Fusions come after all other steps
} bz_kernel_step;

typedef struct {
    bz_kernel_step *items;
    int count;
    int value_count; // their values have ids below this
} bz_kernel_steps;

// Changes the step of `node`, which so far is just that node. It may take in the nodes before it,
// get constants in another form, or get a helper. New values have the id BZ_NEW_VALUE, until the
// list gives them one.
typedef brazen_status bz_step_rewrite(const bz_node *node, const bz_target *gpu, bz_graph *graph,
                                      bz_kernel_step *step, brazen_error *err);

// The steps live as long as the graph. `precision` is the plan's.
brazen_status bz_list_kernel_steps(bz_graph *graph, const bz_target *gpu, brazen_dtype precision,
                                   bz_kernel_steps *out, brazen_error *err);
// Lists them anew. False when memory runs out.
bool bz_list_scalars(bz_kernel_step *step, bz_arena *arena);
bool bz_step_can_fault(const bz_kernel_step *step);
// A constant for steps alone, whose bytes the caller writes. NULL when memory runs out.
bz_value *bz_new_step_constant(bz_arena *arena, brazen_dtype dtype, int64_t elements);

// Gives the step a helper of `op`, with the step's parameters and first operand. Its result becomes
// the step's last main operand.
brazen_status bz_give_helper(bz_kernel_step *step, const bz_op *op, brazen_dtype dtype,
                             brazen_shape shape, bz_arena *arena, brazen_error *err);
// Gives a step's node a last operand that no term of its epilogue fetches. The kernel gets the
// address of element `start`.
brazen_status bz_add_step_operand(bz_node *node, bz_value *value, int64_t start, bz_arena *arena,
                                  brazen_error *err);
// For a helper's op: the shape and the type that it was given.
brazen_status bz_infer_helper(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                              brazen_error *err);

// A copy of the node whose element i is the old `order(i)`, with `in` as its list of operands. It
// is for ops whose first operand has the result's shape. False when no layouts can express it.
bool bz_reorder_node(const bz_node *node, const bz_layout *order, bz_view *in, bz_node *out);

static inline size_t bz_value_bytes(const bz_value *value) {
    return (size_t)value->elements * brazen_dtype_size(value->dtype);
}

// What a launch passes: `addresses`, where each buffer's value starts, moved on to where the kernel
// expects them, then `faults` and the scalars. NULL when memory runs out.
uint64_t *bz_launch_words(const bz_kernel_step *step, const uint64_t *addresses, uint64_t faults,
                          bz_arena *arena);
