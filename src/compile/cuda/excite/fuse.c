// Finds Map(..., Linear(Linear(mean(x)))) where the Map broadcasts the gates over x's pixels.
#include "compile/cuda/excite/excite.h"

#include "base/number.h"
#include "compile/cuda/fusion.h"

const bz_op bz_op_excite = {.name = "Excite"};

// The node of this op that stores all of `view`'s value, for no other reader.
static const bz_node *sole_source(bz_view view, const bz_op *op) {
    const bz_node *node = view.value->producer;
    const bool is_sole = node && node->op == op && node->out_count == 1 && view.value->uses == 1;
    return is_sole && !node->params.in_double && bz_is_dense(node->out[0]) ? node : NULL;
}

// Whether it is a Linear whose epilogue is a function of its result alone.
static bool is_simple_layer(const bz_node *linear) {
    return linear && linear->in_count == 3 && !linear->params.normalize_input &&
           bz_is_dense(linear->in[0]) && bz_is_constant(linear->in[1]) &&
           bz_is_constant(linear->in[2]) && bz_is_float(linear->out[0].value->dtype) &&
           !bz_uses_function(&linear->epilogue, BZ_INDEX);
}

// A block's share must be quick to read, and its weights fit in registers. Each block takes a whole
// multiprocessor, so with more images than fit at once the separate kernels are faster.
static bool suits_one_cluster(const int64_t *x, int64_t hidden, const bz_target *gpu) {
    const int64_t share = 8 * bz_ceil_div(x[2] / 8, BZ_EXCITE_CLUSTER);
    return x[2] % 8 == 0 && x[1] > 0 && share * x[1] <= 32768 && hidden <= bz_min(x[2], 256) &&
           share <= 256 && share * hidden <= 30000 &&
           x[0] * BZ_EXCITE_CLUSTER <= gpu->multiprocessors;
}

// The Map's program, with the step's result in the place of its operand `gate`.
static bool read_gates_as_result(const bz_node *map, int gate, bz_expr *out) {
    int operands[BZ_MAX_TERMS];
    for (int i = 0; i < map->in_count; i++)
        operands[i] =
            i == gate ? bz_expr_leaf(out, BZ_RESULT, true, 0)
                      : bz_expr_leaf(out, BZ_OPERAND, bz_holds_floats(map->in[i]), i - (i > gate));
    for (int i = 0; i < map->out_count; i++) {
        out->outputs[i] =
            bz_expr_inline(out, &map->epilogue, map->epilogue.outputs[i], -1, operands);
        if (out->outputs[i] < 0) return false;
    }
    return true;
}

static brazen_status make_step(const bz_node *const *members, int gate, bz_arena *arena,
                               bz_kernel_step *step, brazen_error *err) {
    const bz_node *map = members[BZ_EXCITE_MAP];
    const bz_view x = members[BZ_EXCITE_MEAN]->in[0];
    bz_node node = {.op = &bz_op_excite, .shape = x.shape, .out_count = map->out_count};
    if (!read_gates_as_result(map, gate, &node.epilogue)) return BRAZEN_OK;
    node.in = BZ_NEW(arena, bz_view, 4 + map->in_count);
    if (!node.in) return bz_out_of_memory(err);
    node.in[node.in_count++] = x;
    for (int layer = BZ_EXCITE_INNER; layer <= BZ_EXCITE_OUTER; layer++) {
        node.in[node.in_count++] = members[layer]->in[1];
        node.in[node.in_count++] = members[layer]->in[2];
    }
    node.main_count = node.in_count;
    for (int i = 0; i < map->in_count; i++)
        if (i != gate) node.in[node.in_count++] = map->in[i];
    for (int i = 0; i < map->out_count; i++)
        node.out[i] = (bz_view){map->out[i].value, node.shape, map->out[i].layout};
    *step = (bz_kernel_step){node, .member_count = BZ_EXCITE_MAP + 1};
    for (int i = 0; i < step->member_count; i++) {
        step->members[i] = members[i];
        if (!bz_add_modules(&step->node.modules, members[i], arena)) return bz_out_of_memory(err);
    }
    return BRAZEN_OK;
}

brazen_status bz_fuse_excitation(const bz_node *map, const bz_target *gpu, bz_arena *arena,
                                 bz_kernel_step *step, brazen_error *err) {
    if (map->op != &bz_op_map || !gpu->has_clusters || map->params.in_double ||
        map->in_count > BZ_MAX_TERMS)
        return BRAZEN_OK;
    for (int gate = 0; gate < map->in_count; gate++) {
        const bz_node *outer = sole_source(map->in[gate], &bz_op_linear);
        const bz_node *inner = outer ? sole_source(outer->in[0], &bz_op_linear) : NULL;
        const bz_node *mean = inner ? sole_source(inner->in[0], &bz_op_reduce) : NULL;
        if (!mean || !bz_is_plain(mean) || mean->params.combine != BZ_COMBINE_MEAN) continue;
        const int64_t *x = mean->in[0].shape.dims;
        const bz_layout at_every_pixel = bz_layout_strided(3, x, (int64_t[]){x[2], 0, 1}, 0);
        if (is_simple_layer(inner) && is_simple_layer(outer) &&
            bz_same_layout(&map->in[gate].layout, &at_every_pixel) &&
            bz_same_shape(inner->in[0].shape, mean->shape) &&
            bz_same_shape(outer->in[0].shape, inner->shape) &&
            bz_same_shape(outer->shape, mean->shape) &&
            suits_one_cluster(x, inner->shape.dims[1], gpu))
            return make_step((const bz_node *[]){mean, inner, outer, map}, gate, arena, step, err);
    }
    return BRAZEN_OK;
}
