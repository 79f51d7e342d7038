#include "compile/cuda/hopper/split_heads.h"

#include "compile/cuda/candidate.h"
#include "compile/cuda/tensor_cores.h"

#include <string.h>

bz_split_heads bz_split_heads_of(brazen_shape q, brazen_shape v) {
    const int64_t heads = q.dims[0] * q.dims[1];
    bz_split_heads parts = {bz_round_up(q.dims[3], 32), bz_round_up(v.dims[2], 8)};
    parts.starts[1] = heads * q.dims[2] * 2 * parts.head_size;
    parts.starts[2] = parts.starts[1] + heads * v.dims[2] * 2 * parts.head_size;
    parts.starts[3] = parts.starts[2] + heads * 2 * v.dims[3] * parts.keys;
    return parts;
}

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    (void)err;
    *shape = node->shape;
    *dtype = BRAZEN_U32;
    return BRAZEN_OK;
}

static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)params;
    const bz_split_heads parts = bz_split_heads_of(in[0].shape, in[2].shape);
    for (int part = 0; part < count; part++) {
        const int64_t rows = in[part].shape.dims[2], size = in[part].shape.dims[3];
        for (int64_t i = 0; i < bz_elements(in[part].shape); i++) {
            int64_t at = i / size * 2 * parts.head_size + i % size, plane = parts.head_size;
            if (part == 2) {
                const int64_t key = i / size % rows,
                              place = key / 8 * 8 + key % 8 / 2 + key % 2 * 4;
                plane = size * parts.keys;
                at = i / size / rows * 2 * plane + i % size * parts.keys + place;
            }
            const bz_split_float words = bz_split((float)in[part].elements[i].number, part == 0);
            result->elements[parts.starts[part] + at].integer = words.high;
            result->elements[parts.starts[part] + at + plane].integer = words.correction;
        }
    }
}

const bz_op bz_op_split_heads = {.name = "SplitHeads", .infer = infer, .reference = reference};

brazen_status bz_add_split_heads(bz_kernel_step *step, bz_arena *arena, brazen_error *err) {
    bz_node *attention = &step->node, *helper = BZ_NEW(arena, bz_node, 1);
    bz_value *value = BZ_NEW(arena, bz_value, 1);
    if (!helper || !value) return bz_out_of_memory(err);
    const int64_t words =
        bz_split_heads_of(attention->in[0].shape, attention->in[2].shape).starts[3];
    *value = (bz_value){BZ_NEW_VALUE, BRAZEN_U32, words, helper};
    *helper = (bz_node){&bz_op_split_heads,
                        {0},
                        BZ_SHAPE(words),
                        attention->in,
                        3,
                        3,
                        .out = {{value, BZ_SHAPE(words), bz_layout_dense(words)}},
                        .out_count = 1,
                        .modules = attention->modules};
    helper->epilogue.outputs[0] = bz_expr_leaf(&helper->epilogue, BZ_RESULT, false, 0);
    if (!bz_own_operands(attention, arena)) return bz_out_of_memory(err);
    bz_view *in = attention->in;
    for (int i = 0; i < 3; i++)
        in[i] = (bz_view){value, in[i].shape, bz_layout_dense(bz_elements(in[i].shape))};
    step->helper = helper;
    return BRAZEN_OK;
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    (void)gpu;
    enum { THREADS = 256 };
    const bz_split_heads parts = bz_split_heads_of(node->in[0].shape, node->in[2].shape);
    const int64_t *v = node->in[2].shape.dims, *starts = parts.starts;
    const int64_t workers = starts[2] / 8 + (starts[3] - starts[2]) / 16;
    bz_kernel_writer kernel;
    if (!bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(workers, THREADS), THREADS, 1,
                         "hopper.split_heads"))
        return;
    BZ_DEFINE(kernel.source, {"HEAD_SIZE", node->in[0].shape.dims[3]},
              {"PADDED_HEAD_SIZE", parts.head_size}, {"KEYS", v[2]}, {"PADDED_KEYS", parts.keys},
              {"VALUE_SIZE", v[3]}, {"K_AT", starts[1]}, {"V_AT", starts[2]}, {"WORKERS", workers});
    for (int i = 0; i < 3; i++)
        bz_cuda_write_reader(kernel.source, node, i, node->in[i].shape.dims[3], i < 2 ? 4 : 1);
    bz_end_kernel(&kernel, "split.cuh split_heads.cu", bz_memory_estimate(node));
}

const bz_tactic bz_split_heads_tactic = {&bz_op_split_heads, false, offer};
