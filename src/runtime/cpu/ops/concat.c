// Concat. With one row for each `a`, the operands lie side by side in the result.
#include "runtime/cpu/step.h"

static bool check(const bz_cpu_step *step) {
    const int64_t *out = step->shape.dims;
    if (step->shape.rank != 3) return false;
    int64_t left = out[1];
    for (int i = 0; i < step->main_count; i++) {
        const brazen_shape *shape = &step->in[i].shape;
        left -= shape->dims[1];
        if (shape->rank != 3 || shape->dims[0] != out[0] || shape->dims[2] != out[2] || left < 0)
            return false;
    }
    return left == 0;
}

typedef struct {
    bool goes_by_parts; // each is wide enough to go to the epilogue alone, from where it lies
} concat;

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    concat *self = step->details;
    step->width = bz_elements_between(step->shape, 1, 3);
    self->goes_by_parts = bz_cpu_moved_kind(step) == BRAZEN_F32;
    for (int i = 0; i < step->main_count; i++) {
        bz_cpu_set_width(&step->in[i], bz_elements_between(step->in[i].shape, 1, 3));
        self->goes_by_parts &= step->in[i].width >= BZ_MAX_LANES;
    }
    return true;
}

// The columns of the block that a part has, in the part's own terms. It starts at `start`.
static bz_cpu_block share_of(const bz_cpu_view *part, int64_t start, bz_cpu_block block) {
    const int64_t first = bz_max(start, block.column);
    const int64_t end = bz_min(start + part->width, block.column + block.columns);
    return (bz_cpu_block){block.row, block.rows, first - start, end - first};
}

static void gather_parts(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block) {
    const bz_cpu_matrix result =
        bz_cpu_room_for(call, thread, bz_cpu_moved_kind(call->step), block);
    const bz_cpu_view *part = call->step->in;
    for (int64_t start = 0; start < block.column + block.columns; start += part++->width) {
        const bz_cpu_block share = share_of(part, start, block);
        if (share.columns > 0)
            bz_cpu_read(call, part, share,
                        bz_cpu_shifted(result, 0, start + share.column - block.column));
    }
    bz_cpu_finish_room(call, thread, block, result);
}

static void gather_in_pieces(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block) {
    const int64_t columns = bz_min(block.columns, BZ_CPU_BLOCK), rows = BZ_CPU_BLOCK / columns;
    for (int64_t i = 0; i < block.rows; i += rows)
        for (int64_t j = 0; j < block.columns; j += columns)
            gather_parts(call, thread,
                         (bz_cpu_block){block.row + i, bz_min(rows, block.rows - i),
                                        block.column + j, bz_min(columns, block.columns - j)});
}

static void join(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block) {
    if (!((const concat *)call->step->details)->goes_by_parts) {
        gather_in_pieces(call, thread, block);
        return;
    }
    const bz_cpu_view *part = call->step->in;
    for (int64_t start = 0; start < block.column + block.columns; start += part++->width) {
        bz_cpu_block share = share_of(part, start, block);
        if (share.columns <= 0) continue;
        const bz_cpu_matrix x = bz_cpu_in_place(call, part, share);
        share.column += start;
        if (x.data) bz_cpu_finish(call, thread, share, x);
        else gather_in_pieces(call, thread, share);
    }
}

static void run_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                      bz_cpu_block block) {
    (void)job;
    join(call, thread, block);
}

static void run(const bz_cpu_call *call) { bz_cpu_each_result_block(call, run_block); }

const bz_cpu_op bz_cpu_concat = {.name = "Concat",
                                 .operands = BZ_CPU_ANY,
                                 .details_size = sizeof(concat),
                                 .check = check,
                                 .takes_doubles = true,
                                 .prepare = prepare,
                                 .run = run,
                                 .feed = join};
