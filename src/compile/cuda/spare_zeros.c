#include "compile/cuda/spare_zeros.h"

#include "compile/cuda/hopper/product.h"
#include "passes/tools/weights.h"

static bool joins_zeros(const bz_node *node) {
    double number;
    return node->op == &bz_op_concat && node->in_count == 2 && bz_is_plain(node) &&
           node->shape.dims[2] == 1 && node->in[1].shape.dims[1] < 8 &&
           bz_is_uniform(node->in[1], &number) && number == 0;
}

// Its slow path would read them from memory.
static bool can_do_without(const bz_node *reader, int operand, int64_t width,
                           const bz_target *gpu) {
    bz_layout rows;
    return operand == 0 && bz_has_weights(reader) && !reader->params.normalize_input &&
           !reader->params.skips_zero_weights && bz_channels(reader->in[0].shape) == width &&
           bz_whole_rows(&reader->in[0].layout, width, &rows) &&
           bz_is_narrow_float(bz_type_of(reader->in[0])) && bz_hopper_takes_product(reader, gpu);
}

static void skip_zeros(bz_kernel_steps *steps, int joining, const bz_target *gpu) {
    bz_node *concat = &steps->items[joining].node;
    const int64_t width = concat->shape.dims[1], real = concat->in[0].shape.dims[1];
    for (int changes = 0; changes < 2; changes++)
        for (int s = joining + 1; s < steps->count; s++) {
            bz_node *reader = &steps->items[s].node;
            for (int i = 0; i < reader->in_count; i++) {
                if (reader->in[i].value != concat->out[0].value) continue;
                if (changes) reader->params.count = real;
                else if (!can_do_without(reader, i, width, gpu)) return;
            }
        }
    concat->in_count = concat->main_count = 1;
    concat->shape = concat->out[0].shape = concat->in[0].shape;
    concat->out[0].layout = bz_layout_strided(2, concat->shape.dims, (int64_t[]){width, 1}, 0);
}

void bz_skip_spare_zeros(bz_kernel_steps *steps, const bz_graph *graph, const bz_target *gpu) {
    for (int s = 0; s < steps->count && gpu->has_warpgroups; s++) {
        const bz_node *node = &steps->items[s].node;
        if (joins_zeros(node) && !bz_is_output(graph, node->out[0].value))
            skip_zeros(steps, s, gpu);
    }
}
