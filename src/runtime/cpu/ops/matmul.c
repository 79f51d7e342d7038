#include "runtime/cpu/ops/product.h"

static bool check(const bz_cpu_step *step) { return bz_cpu_shapes_match(step, "BMK BNK -> BMN"); }

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    const bz_cpu_view *a = &step->in[0];
    bz_cpu_product *product = step->details;
    bz_cpu_want_array(step, 0, BRAZEN_F32);
    *product =
        (bz_cpu_product){.groups = a->shape.dims[0],
                         .rows = a->shape.dims[1],
                         .columns = step->width,
                         .groups_stack = true,
                         .a_rows = bz_layout_strided(1, a->shape.dims + 1, a->strides + 1, 0),
                         .a_group_stride = a->strides[0],
                         .segments = 1,
                         .depth = a->width};
    bz_cpu_prepare_product(step, product);
    return true;
}

static void pack(const bz_cpu_call *call) { bz_cpu_pack_product(call, call->step->details); }

static void run(const bz_cpu_call *call) {
    bz_cpu_run_product(call, call->step->details, bz_cpu_array(call, 0));
}

const bz_cpu_op bz_cpu_matmul = {.name = "MatMul",
                                 .operands = 2,
                                 .details_size = sizeof(bz_cpu_product),
                                 .check = check,
                                 .prepare = prepare,
                                 .pack = pack,
                                 .run = run};

static bool has_integers(const bz_cpu_step *step) { return !bz_is_float(step->in[0].dtype); }

static bool prepare_integers(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_want_array(step, 0, BRAZEN_I64);
    bz_cpu_want_array(step, 1, BRAZEN_I64);
    return true;
}

static void multiply_integers(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                              bz_cpu_block block) {
    (void)job;
    const bz_cpu_view *in = call->step->in;
    const uint64_t *const a = bz_cpu_array(call, 0), *const b = bz_cpu_array(call, 1);
    const bz_cpu_matrix result = bz_cpu_tile_for(thread, BRAZEN_I64, block);
    uint64_t *to = result.data;
    for (int64_t row = block.row; row < block.row + block.rows; row++) {
        const int64_t batch = row / in[0].shape.dims[1], m = row % in[0].shape.dims[1];
        const uint64_t *x = a + batch * in[0].strides[0] + m * in[0].strides[1];
        for (int64_t n = block.column; n < block.column + block.columns; n++, to++) {
            const uint64_t *y = b + batch * in[1].strides[0] + n * in[1].strides[1];
            *to = 0;
            for (int64_t k = 0; k < in[0].width; k++) *to += x[k] * y[k];
        }
    }
    bz_cpu_finish(call, thread, block, result);
}

static void run_integers(const bz_cpu_call *call) {
    bz_cpu_each_result_block(call, multiply_integers);
}

const bz_cpu_op bz_cpu_integer_matmul = {.name = "MatMul",
                                         .operands = 2,
                                         .check = check,
                                         .suits = has_integers,
                                         .prepare = prepare_integers,
                                         .run = run_integers};
