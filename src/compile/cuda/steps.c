#include "compile/cuda/steps.h"

#include "compile/cuda/codegen.h"
#include "compile/cuda/general/resize.h"
#include "compile/cuda/general/sample.h"
#include "compile/cuda/group_norm/group_norm.h"
#include "compile/cuda/hopper/hopper.h"
#include "compile/cuda/joined_rows.h"
#include "compile/cuda/lookups.h"
#include "compile/cuda/pairs.h"
#include "compile/cuda/portable/rounded_attention.h"
#include "compile/cuda/reduce/reduce.h"
#include "compile/cuda/select/select.h"
#include "compile/cuda/volumes.h"

#include <math.h>

static bz_step_rewrite *const rewrites[] = {
    bz_hopper_split_weights, bz_hopper_split_attention, bz_split_group_norm,
    bz_split_long_lines,     bz_take_map_into_reduce,   bz_split_long_rows,
    bz_read_volume,          bz_take_map_of_pairs,      bz_take_rounded_attention,
    bz_take_join_into_norm,  bz_take_maps_into_sample,  bz_split_resize};

static bool add_scalar(bz_kernel_step *step, uint64_t bits, bz_arena *arena) {
    uint64_t *slot = BZ_PUSH(arena, &step->scalars);
    if (slot) *slot = bits;
    return slot;
}

static bool add_scalars_of(bz_kernel_step *step, const bz_expr *expr, bz_arena *arena) {
    bool added = true;
    for (int t = 0; t < expr->count && added; t++)
        if (bz_cuda_is_scalar(expr, t))
            added = add_scalar(
                step, bz_cuda_literal_bits(&expr->terms[t], step->node.params.in_double), arena);
    return added;
}

bool bz_list_scalars(bz_kernel_step *step, bz_arena *arena) {
    step->scalars.count = 0;
    const bz_node *node = &step->node;
    bool added = add_scalars_of(step, &node->epilogue, arena);
    step->first_extra = step->scalars.count;
    for (int i = 0; i + 1 < step->member_count && added; i++)
        added = add_scalars_of(step, &step->members[i]->epilogue, arena);
    if (node->op != &bz_op_attention) return added;
    return added && add_scalar(step, bz_float_bits(node->params.scale), arena) &&
           add_scalar(step, bz_float_bits(node->params.scale * M_LOG2E), arena);
}

static void number_new_operands(const bz_node *node, bz_kernel_steps *steps) {
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i].value->id == BZ_NEW_VALUE) node->in[i].value->id = steps->value_count++;
}

brazen_status bz_list_kernel_steps(bz_graph *graph, const bz_target *gpu, brazen_dtype precision,
                                   bz_kernel_steps *out, brazen_error *err) {
    bz_arena *arena = &graph->arena;
    *out = (bz_kernel_steps){.value_count = graph->value_count};
    bool *is_taken = BZ_NEW(arena, bool, graph->value_count); // by a node's first output
    const bz_overflow_test *tests = bz_choose_overflow_tests(graph, arena);
    if (!is_taken || !tests) return bz_out_of_memory(err);
    for (const bz_node *node = graph->last; node; node = node->previous) {
        if (is_taken[node->out[0].value->id]) continue;
        bz_kernel_step *step = BZ_PUSH(arena, out);
        if (!step) return bz_out_of_memory(err);
        *step = (bz_kernel_step){*node, {node}, 1};
        for (int i = 0; i < BZ_COUNT(rewrites) && step->member_count == 1; i++)
            BZ_TRY(rewrites[i](node, gpu, graph, step, err));
        BZ_TRY(bz_look_up_levels(step, arena, err));
        number_new_operands(&step->node, out);
        for (int i = 0; i < step->member_count; i++)
            is_taken[step->members[i]->out[0].value->id] = true;
        for (int i = 0; i < node->out_count && bz_is_narrow_float(precision); i++)
            step->overflow_test = bz_max(step->overflow_test, tests[node->out[i].value->id]);
        if (!bz_list_scalars(step, arena)) return bz_out_of_memory(err);
        const bz_node *helper = step->helper;
        if (!helper) continue;
        number_new_operands(helper, out);
        step = BZ_PUSH(arena, out);
        if (!step) return bz_out_of_memory(err);
        *step = (bz_kernel_step){*helper, {helper}, 1};
    }
    for (int first = 0, last = out->count - 1; first < last; first++, last--) {
        const bz_kernel_step later = out->items[first];
        out->items[first] = out->items[last];
        out->items[last] = later;
    }
    return BRAZEN_OK;
}

bz_value *bz_new_step_constant(bz_arena *arena, brazen_dtype dtype, int64_t elements) {
    bz_value *value = BZ_NEW(arena, bz_value, 1);
    const void *data = bz_alloc(arena, (size_t)elements, brazen_dtype_size(dtype));
    if (!value || !data) return NULL;
    *value = (bz_value){BZ_NEW_VALUE, dtype, elements, .data = data};
    return value;
}

brazen_status bz_give_helper(bz_kernel_step *step, const bz_op *op, brazen_dtype dtype,
                             brazen_shape shape, bz_arena *arena, brazen_error *err) {
    bz_node *node = &step->node, *helper = BZ_NEW(arena, bz_node, 1);
    bz_value *value = BZ_NEW(arena, bz_value, 1);
    bz_view *in = BZ_NEW(arena, bz_view, node->in_count + 1);
    if (!helper || !value || !in) return bz_out_of_memory(err);
    *value = (bz_value){BZ_NEW_VALUE, dtype, bz_elements(shape), helper};
    *helper = (bz_node){op,
                        node->params,
                        shape,
                        in,
                        1,
                        1,
                        .out = {{value, shape, bz_layout_dense(value->elements)}},
                        .out_count = 1,
                        .modules = node->modules};
    helper->epilogue.outputs[0] = bz_expr_leaf(&helper->epilogue, BZ_RESULT, bz_is_float(dtype), 0);
    for (int i = 0; i < node->in_count; i++) in[i + (i >= node->main_count)] = node->in[i];
    in[node->main_count++] = helper->out[0];
    node->in = in;
    node->in_count++;
    step->helper = helper;
    return BRAZEN_OK;
}

brazen_status bz_add_step_operand(bz_node *node, bz_value *value, int64_t start, bz_arena *arena,
                                  brazen_error *err) {
    const int64_t elements = bz_elements(node->shape);
    bz_view *in = BZ_NEW(arena, bz_view, node->in_count + 1);
    if (!in) return bz_out_of_memory(err);
    for (int i = 0; i < node->in_count; i++) in[i] = node->in[i];
    in[node->in_count++] =
        (bz_view){value, node->shape, bz_layout_strided(1, &elements, (int64_t[]){0}, start)};
    node->in = in;
    return BRAZEN_OK;
}

brazen_status bz_infer_helper(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                              brazen_error *err) {
    (void)err;
    *shape = node->shape;
    *dtype = node->out[0].value->dtype;
    return BRAZEN_OK;
}

bool bz_reorder_node(const bz_node *node, const bz_layout *order, bz_view *in, bz_node *out) {
    bool possible = !bz_uses_function(&node->epilogue, BZ_INDEX);
    *out = *node;
    out->in = in;
    for (int i = 0; possible && i < node->in_count; i++) {
        in[i] = node->in[i];
        possible = bz_layout_compose(&node->in[i].layout, order, &in[i].layout);
    }
    for (int i = 0; possible && i < node->out_count; i++)
        possible = bz_layout_compose(&node->out[i].layout, order, &out->out[i].layout);
    return possible;
}

bool bz_step_can_fault(const bz_kernel_step *step) {
    bool can = step->overflow_test != BZ_NO_OVERFLOW_TEST || step->node.params.ranges.rounding;
    for (int i = 0; i < step->member_count; i++) {
        const bz_expr *expr = &step->members[i]->epilogue;
        for (const bz_term *term = expr->terms; term < expr->terms + expr->count; term++)
            can |= term->function == BZ_GUARD || term->function == BZ_LIMIT ||
                   bz_is_quantizer(term->function);
    }
    return can;
}

uint64_t *bz_launch_words(const bz_kernel_step *step, const uint64_t *addresses, uint64_t faults,
                          bz_arena *arena) {
    const int count = bz_buffer_count(&step->node);
    uint64_t *words = BZ_NEW(arena, uint64_t, count + 1 + step->scalars.count);
    if (!words) return NULL;
    for (int i = 0; i < count; i++)
        words[i] = addresses[i] + (uint64_t)bz_cuda_buffer_start(&step->node, i);
    words[count] = faults;
    for (int i = 0; i < step->scalars.count; i++) words[count + 1 + i] = step->scalars.items[i];
    return words;
}
