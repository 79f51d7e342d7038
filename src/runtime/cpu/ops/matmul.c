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
                         .k_size = a->width};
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

// ---- On 64-bit numbers: integers, or FP64 ----

static brazen_dtype kind_of(const bz_cpu_step *step) {
    return bz_cpu_kind(step, step->in[0].dtype);
}

static bool is_wide(const bz_cpu_step *step) { return kind_of(step) != BRAZEN_F32; }

static bool prepare_wide(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_want_array(step, 0, kind_of(step));
    bz_cpu_want_array(step, 1, kind_of(step));
    return true;
}

static bz_scalar_value wide_dot(bool is_float, const bz_scalar_value *x, const bz_scalar_value *y,
                                int64_t count) {
    double number = 0;
    uint64_t integer = 0;
    for (int64_t k = 0; is_float && k < count; k++) number += x[k].number * y[k].number;
    for (int64_t k = 0; !is_float && k < count; k++)
        integer += (uint64_t)x[k].integer * (uint64_t)y[k].integer;
    return is_float ? (bz_scalar_value){.number = number}
                    : (bz_scalar_value){.integer = (int64_t)integer};
}

static void multiply_wide(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                          bz_cpu_block block) {
    (void)job;
    const bz_cpu_view *in = call->step->in;
    const bz_scalar_value *const a = bz_cpu_array(call, 0), *const b = bz_cpu_array(call, 1);
    const bz_cpu_matrix result = bz_cpu_tile_for(thread, kind_of(call->step), block);
    bz_scalar_value *to = result.data;
    for (int64_t row = block.row; row < block.row + block.rows; row++) {
        const int64_t batch = row / in[0].shape.dims[1], m = row % in[0].shape.dims[1];
        const bz_scalar_value *x = a + batch * in[0].strides[0] + m * in[0].strides[1];
        for (int64_t n = block.column; n < block.column + block.columns; n++)
            *to++ = wide_dot(result.dtype == BRAZEN_F64, x,
                             b + batch * in[1].strides[0] + n * in[1].strides[1], in[0].width);
    }
    bz_cpu_finish(call, thread, block, result);
}

static void run_wide(const bz_cpu_call *call) { bz_cpu_each_result_block(call, multiply_wide); }

const bz_cpu_op bz_cpu_wide_matmul = {.name = "MatMul",
                                      .operands = 2,
                                      .takes_doubles = true,
                                      .check = check,
                                      .suits = is_wide,
                                      .prepare = prepare_wide,
                                      .run = run_wide};
