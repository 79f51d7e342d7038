// Nms. A task is one class of one image.
#include "base/boxes.h"
#include "runtime/cpu/step.h"

typedef struct {
    int64_t boxes_at, scores_at, order_at, kept_at; // in a thread's scratch
} nms;

static bool check(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "BNF BCN L -> BCK") && step->in[0].width == 4 &&
           step->in[2].width == 2 && step->shape.dims[2] <= step->in[1].width;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    nms *self = step->details;
    const int64_t count = step->in[1].width;
    self->boxes_at = bz_cpu_reserve(&step->thread_floats, 4 * count);
    self->scores_at = bz_cpu_reserve(&step->thread_floats, count);
    self->order_at = bz_cpu_reserve(&step->thread_floats, 2 * count);
    self->kept_at = bz_cpu_reserve(&step->thread_floats, 2 * step->width);
    return true;
}

static void run_row(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job, int64_t row) {
    const nms *self = job;
    const bz_cpu_step *step = call->step;
    const int64_t count = step->in[1].width, image = row / step->shape.dims[1];
    float *const boxes = thread->scratch + self->boxes_at, *const scores =
                                                               thread->scratch + self->scores_at;
    float limits[2];
    if (thread->holds != image)
        bz_cpu_read(call, &step->in[0], (bz_cpu_block){image * count, count, 0, 4},
                    bz_cpu_float_rows(boxes, 4));
    thread->holds = image;
    bz_cpu_read(call, &step->in[1], (bz_cpu_block){row, 1, 0, count},
                bz_cpu_float_rows(scores, count));
    bz_cpu_read(call, &step->in[2], (bz_cpu_block){0, 1, 0, 2}, bz_cpu_float_rows(limits, 2));
    const bz_candidate_boxes candidates = {boxes, scores, count, limits[0], limits[1]};
    int64_t *const order = (int64_t *)(thread->scratch + self->order_at);
    int64_t *const kept = (int64_t *)(thread->scratch + self->kept_at);
    for (int64_t i = bz_suppress_boxes(&candidates, order, kept, step->width); i < step->width; i++)
        kept[i] = -1;
    bz_cpu_finish(call, thread, (bz_cpu_block){row, 1, 0, step->width},
                  (bz_cpu_matrix){BRAZEN_I64, kept, step->width, 1});
}

static void run(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    bz_cpu_parallel(call, step->shape.dims[0] * step->shape.dims[1], run_row, step->details);
}

const bz_cpu_op bz_cpu_nms = {.name = "Nms",
                              .operands = 3,
                              .details_size = sizeof(nms),
                              .check = check,
                              .prepare = prepare,
                              .run = run};
