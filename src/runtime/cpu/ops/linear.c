#include "runtime/cpu/ops/product_sparse.h"

typedef struct {
    bz_cpu_product product;
    int64_t normalized_at; // in shared memory
} linear;

static bool check(const bz_cpu_step *step) { return bz_cpu_shapes_match(step, "MK NK N -> MN"); }

// Other ops would lose more by working on a task's few rows than the cache saves.
static bool wants_feeder(const bz_cpu_step *step, const bz_cpu_step *feeder) {
    return !feeder->op->pack && !step->has_scales && !step->params.normalize_input &&
           step->shape.dims[0] > BZ_TILE_ROWS;
}

static void fetch_rows(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t group, int64_t first,
                       int64_t count, void *to) {
    (void)group;
    const linear *self = call->step->details;
    const int64_t k_size = call->step->in[0].width;
    bz_cpu_fetch(call, thread, (bz_cpu_block){first, count, 0, k_size},
                 (bz_cpu_matrix){self->product.in_bf16 ? BRAZEN_BF16 : BRAZEN_F32, to, k_size, 1});
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    linear *self = step->details;
    const int64_t rows = step->shape.dims[0], k_size = step->in[0].width;
    const bool in_bf16 = !step->params.normalize_input && bz_cpu_takes_pairs(step, 0, k_size);
    if (step->params.normalize_input)
        self->normalized_at = bz_cpu_reserve(&step->shared_floats, rows * k_size);
    else if (!step->feeder) bz_cpu_want_array(step, 0, in_bf16 ? BRAZEN_BF16 : BRAZEN_F32);
    const int64_t stride =
        step->params.normalize_input ? k_size : step->in[0].strides[0] >> in_bf16;
    self->product = (bz_cpu_product){.groups = 1,
                                     .rows = rows,
                                     .columns = step->width,
                                     .a_rows = bz_layout_strided(1, &rows, &stride, 0),
                                     .gather = step->feeder ? fetch_rows : NULL,
                                     .segments = 1,
                                     .k_size = k_size >> in_bf16,
                                     .in_bf16 = in_bf16};
    bz_cpu_prepare_product(step, &self->product);
    return true;
}

static void pack(const bz_cpu_call *call) {
    bz_cpu_pack_product(call, &((const linear *)call->step->details)->product);
}

#define NORM_ROWS 16

static void normalize_rows(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                           int64_t index) {
    (void)thread;
    const linear *self = job;
    const bz_cpu_step *step = call->step;
    const int64_t k_size = self->product.k_size, first = index * NORM_ROWS;
    const bz_cpu_block block = {first, bz_min(NORM_ROWS, self->product.rows - first), 0, k_size};
    float *const to = call->shared + self->normalized_at + first * k_size;
    const bz_cpu_matrix x = bz_cpu_read_floats(call, &step->in[0], block, to);
    for (int64_t row = 0; row < block.rows; row++)
        step->kernels->norm(to + row * k_size, bz_cpu_shifted(x, row, 0).data, k_size,
                            !step->params.keeps_mean, (float)step->params.epsilon);
}

static void begin(const bz_cpu_call *call) {
    const linear *self = call->step->details;
    if (call->step->params.normalize_input)
        bz_cpu_parallel(call, bz_ceil_div(self->product.rows, NORM_ROWS), normalize_rows, self);
}

static const float *left_side(const bz_cpu_call *call) {
    const linear *self = call->step->details;
    return call->step->params.normalize_input ? call->shared + self->normalized_at
                                              : bz_cpu_array(call, 0);
}

static void run(const bz_cpu_call *call) {
    bz_cpu_run_product(call, &((const linear *)call->step->details)->product, left_side(call));
}

static void feed(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block) {
    const linear *self = call->step->details;
    bz_cpu_feed_product(call, &self->product, left_side(call), thread, block);
}

// Only whole tasks skip zeros. On a long sum, that saves more than the cache would.
static bool declines_to_feed(const bz_cpu_call *call) {
    enum { LONG_SUM = 128 };
    const linear *self = call->step->details;
    return self->product.k_size >= LONG_SUM && bz_cpu_goes_sparse(call, &self->product);
}

const bz_cpu_op bz_cpu_linear = {.name = "Linear",
                                 .operands = 3,
                                 .details_size = sizeof(linear),
                                 .check = check,
                                 .prepare = prepare,
                                 .pack = pack,
                                 .begin = begin,
                                 .run = run,
                                 .feed = feed,
                                 .declines_to_feed = declines_to_feed,
                                 .wants_feeder = wants_feeder};
