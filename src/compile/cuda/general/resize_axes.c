#include "compile/cuda/general/resize.h"

enum { MOST_JOINT_TAPS = 16, LEAST_WIDE_CHANNELS = 4 };

static int64_t last_stride(const bz_layout *layout) {
    return layout->digits > 0 ? layout->strides[layout->digits - 1] : 0;
}

// The places and the weights of an axis that stays as it is. False when memory runs out.
static bool make_identity(bz_arena *arena, int64_t size, bz_view tables[2]) {
    bz_value *places = bz_new_step_constant(arena, BRAZEN_I32, size);
    bz_value *weights = bz_new_step_constant(arena, BRAZEN_F32, size);
    if (!places || !weights) return false;
    for (int64_t i = 0; i < size; i++) {
        ((int32_t *)places->data)[i] = (int32_t)i;
        ((float *)weights->data)[i] = 1;
    }
    tables[0] = (bz_view){places, BZ_SHAPE(size, 1), bz_layout_dense(size)};
    tables[1] = (bz_view){weights, BZ_SHAPE(size, 1), bz_layout_dense(size)};
    return true;
}

brazen_status bz_split_resize(const bz_node *node, const bz_target *gpu, bz_graph *graph,
                              bz_kernel_step *step, brazen_error *err) {
    (void)gpu;
    if (node->op != &bz_op_resize || node->params.in_double) return BRAZEN_OK;
    const bz_view x = node->in[0];
    const int64_t *dims = x.shape.dims, rows = node->shape.dims[1];
    const int64_t row_taps = node->in[1].shape.dims[1], column_taps = node->in[3].shape.dims[1];
    if (rows >= dims[1] || column_taps < 2 || row_taps * column_taps <= MOST_JOINT_TAPS ||
        bz_elements(node->shape) == 0)
        return BRAZEN_OK;
    const bz_layout order = bz_plane_by_plane(x.shape);
    bz_layout planes;
    const bool is_planar =
        bz_layout_compose(&x.layout, &order, &planes) && last_stride(&planes) == 1;
    if (!is_planar && dims[3] % LEAST_WIDE_CHANNELS == 0) return BRAZEN_OK;

    // To the helper, a row is one pixel with many channels.
    const int64_t images = is_planar ? dims[0] * dims[3] : dims[0];
    const int64_t row = is_planar ? dims[2] : dims[2] * dims[3];
    bz_arena *arena = &graph->arena;
    bz_node *own = &step->node;
    BZ_TRY(bz_give_helper(step, &bz_op_resize, BRAZEN_F32, BZ_SHAPE(images, rows, 1, row), arena,
                          err));
    bz_node *down = step->helper;
    down->in = BZ_NEW(arena, bz_view, node->main_count);
    if (!down->in || !make_identity(arena, 1, down->in + 3)) return bz_out_of_memory(err);
    down->in[0] =
        (bz_view){x.value, BZ_SHAPE(images, dims[1], 1, row), is_planar ? planes : x.layout};
    down->in[1] = node->in[1];
    down->in[2] = node->in[2];
    down->in_count = down->main_count = node->main_count;

    own->in_count = node->in_count;
    own->main_count = node->main_count;
    for (int i = 1; i < node->in_count; i++) own->in[i] = node->in[i];
    own->in[0] = down->out[0];
    own->in[0].shape = BZ_SHAPE(dims[0], rows, dims[2], dims[3]);
    if (is_planar)
        own->in[0].layout = bz_layout_strided(3, (int64_t[]){dims[0], rows * row, dims[3]},
                                              (int64_t[]){dims[3] * rows * row, 1, rows * row}, 0);
    return make_identity(arena, rows, own->in + 1) ? BRAZEN_OK : bz_out_of_memory(err);
}
