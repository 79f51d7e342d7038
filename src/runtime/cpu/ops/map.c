// Map: an epilogue alone. Its elements may be cut into rows of any width, so it takes the widest
// at which each operand and output is a plain strided matrix.
#include "runtime/cpu/step.h"

#include <stdlib.h>

typedef struct {
    int64_t widest_block;
} map;

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    map *self = step->details;
    self->widest_block = BZ_CPU_BLOCK;
    step->width = bz_elements(step->shape);
    for (int i = 0; i < step->in_count + step->out_count; i++) {
        const bz_layout *layout = &step->in[i].layout;
        const int last = layout->digits - 1;
        if (last < 0) continue;
        step->width = bz_gcd(step->width, layout->sizes[last]);
        // A transposition wants blocks that are whole cache lines both ways.
        if (last > 0 && llabs(layout->strides[last]) >= 8) self->widest_block = 64;
    }
    return true;
}

static void run_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                      bz_cpu_block block) {
    (void)job;
    bz_cpu_finish(call, thread, block, (bz_cpu_matrix){0});
}

static void run(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    bz_cpu_each_block(call, bz_elements(step->shape) / step->width, step->width,
                      ((const map *)step->details)->widest_block, run_block, NULL);
}

static void feed(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block) {
    run_block(call, thread, NULL, block);
}

const bz_cpu_op bz_cpu_map = {.name = "Map",
                              .details_size = sizeof(map),
                              .takes_doubles = true,
                              .prepare = prepare,
                              .run = run,
                              .feed = feed};
