// Top, by heapsort stopped after `count` places.
#include "runtime/cpu/ops/combine.h"

static bool check(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "RN -> RK") && step->shape.dims[1] <= step->in[0].width &&
           (step->params.combine == BZ_COMBINE_MAX || step->params.combine == BZ_COMBINE_MIN);
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_want_array(step, 0, bz_cpu_kind(step, step->in[0].dtype));
    bz_cpu_reserve(&step->thread_floats, 2 * step->in[0].width);
    return true;
}

typedef struct {
    const void *x;
    brazen_dtype kind;
    bool is_float, wants_larger;
    int64_t *places, count;
} heap;

static bool comes_first(const heap *order, int64_t i, int64_t j) {
    const bz_scalar_value a = bz_cpu_load_number(order->kind, order->x, i);
    const bz_scalar_value b = bz_cpu_load_number(order->kind, order->x, j);
    return i < j ? !bz_cpu_beats(order->wants_larger, order->is_float, b, a)
                 : bz_cpu_beats(order->wants_larger, order->is_float, a, b);
}

static void sift_down(const heap *order, int64_t at, int64_t place) {
    int64_t *places = order->places;
    for (int64_t child; (child = 2 * at + 1) < order->count; at = child) {
        child += child + 1 < order->count && comes_first(order, places[child + 1], places[child]);
        if (!comes_first(order, places[child], place)) break;
        places[at] = places[child];
    }
    places[at] = place;
}

static void run_row(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job, int64_t row) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const bz_cpu_view *view = &step->in[0];
    const bz_cpu_matrix x = {bz_cpu_kind(step, view->dtype), (void *)bz_cpu_array(call, 0),
                             view->strides[0], 1};
    heap order = {bz_cpu_shifted(x, row, 0).data, x.dtype,
                  x.dtype != BRAZEN_I64,          step->params.combine == BZ_COMBINE_MAX,
                  (int64_t *)thread->scratch,     view->width};
    for (int64_t i = order.count - 1; i >= 0; i--) sift_down(&order, i, i);
    for (int64_t first = 0; first < step->width; first += BZ_CPU_BLOCK) {
        const bz_cpu_block block = {row, 1, first, bz_min(BZ_CPU_BLOCK, step->width - first)};
        const bz_cpu_matrix result = bz_cpu_tile_for(thread, BRAZEN_I64, block);
        for (int64_t i = 0; i < block.columns; i++) {
            ((int64_t *)result.data)[i] = order.places[0];
            order.count--;
            sift_down(&order, 0, order.places[order.count]);
        }
        bz_cpu_finish(call, thread, block, result);
    }
}

static void run(const bz_cpu_call *call) {
    bz_cpu_parallel(call, call->step->shape.dims[0], run_row, NULL);
}

const bz_cpu_op bz_cpu_top = {.name = "Top",
                              .operands = 1,
                              .check = check,
                              .takes_doubles = true,
                              .prepare = prepare,
                              .run = run};
