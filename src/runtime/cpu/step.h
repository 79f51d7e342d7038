// A step of a CPU plan as it is loaded, and what the ops in ops/ are written with.
//
// Every tensor is handled as a matrix, of its elements in row-major order cut into rows of some
// width. An op computes blocks of its result as floats (or int64_t) and hands each, while it is in
// cache, to bz_cpu_finish, which runs the epilogue and stores the outputs.
#pragma once

#include "base/number.h"
#include "base/op_params.h"
#include "runtime/cpu/kernels.h"
#include "runtime/fault.h"
#include "runtime/plan.h"

#include <stdatomic.h>

#define BZ_CPU_PLAN_VERSION 1

typedef struct {
    int buffer;
    const void *constant; // the buffer's data, if it is a blob; only for loading
    brazen_dtype dtype;
    brazen_shape shape;
    bz_layout layout;

    int64_t width;
    bool splits; // then an element lies at rows(row) + within(column)
    bz_layout rows, within;

    // Set by bz_cpu_want_array.
    int64_t strides[BRAZEN_MAX_RANK];
    brazen_dtype staged_as; // 0 when it is used where it lies
    int64_t staged_at;
} bz_cpu_view;

// An epilogue with one output, of activation(result + addend). Either part may be NULL.
typedef struct {
    bool holds;
    bz_cpu_function *activation;
    const bz_cpu_view *addend;
} bz_cpu_short_epilogue;

typedef struct bz_cpu_chain bz_cpu_chain;
typedef struct bz_cpu_op bz_cpu_op;
typedef struct bz_cpu_step bz_cpu_step;

struct bz_cpu_step {
    const bz_cpu_op *op;
    bz_op_params params;
    brazen_shape shape;
    bz_cpu_view *in, *out;
    int in_count, main_count, out_count;
    bz_expr epilogue;
    bool has_scales; // a product of 8-bit levels, whose operand 3 they are
    bool may_feed;   // only the next step reads its output, and its operands last through that step

    const bz_cpu_kernels *kernels;
    bz_cpu_short_epilogue short_epilogue;
    bz_cpu_chain *chain;    // or NULL
    bool reads_noted_range; // see noted_range.h
    // The op's result is I32 sums, which the epilogue takes through bz_cpu_scales.
    bool gives_sums;
    int64_t scales_at; // in `packed`
    int64_t cache_floats;
    int64_t width; // of the result; its last axis unless `prepare` says otherwise
    // The memory that the step needs, in floats: for good, during a run, and for each thread.
    int64_t packed_floats, shared_floats, thread_floats;
    float *packed; // NULL when the weights are not constants, and so are packed in every run
    int packing;   // tells apart the op's ways to pack the same weights
    // Further packed weights that only some sizes need, so that all sizes can share `packed`. An op
    // asks for them only if its weights are constants.
    int64_t extension_floats;
    float *extension;
    void *details; // the op's own

    // The step before, if it runs inside this one: see bz_cpu_fetch.
    const bz_cpu_step *feeder;
    int64_t feeder_shared_at, feeder_scratch_at;
};

// Memory that is worth fetching ahead. It is never read through this, so it may be out of date.
typedef struct {
    uintptr_t start;
    int64_t bytes;
} bz_cpu_span;

// The weights with which one thread began each step, when it last ran that step.
typedef struct {
    int latest_step, step_count;
    bz_cpu_span first_weights[];
} bz_cpu_habits;

typedef struct {
    _Alignas(64) atomic_int_fast64_t next_task;
    _Alignas(64) bz_cpu_habits *habits;
    bool is_at_last_task; // of its share of the work
    float *scratch;       // the step's `thread_floats`
    float *tile;          // BZ_CPU_TILE_FLOATS
    float *terms;         // BZ_CPU_TERM_FLOATS, for the epilogue
    int64_t holds;        // what a task left in `scratch` for the next; -1 before the first
} bz_cpu_thread;

#define BZ_CPU_BLOCK 8192 // the most elements in a block of bz_cpu_each_block
#define BZ_CPU_TILE_FLOATS (2 * BZ_CPU_BLOCK)
#define BZ_CPU_CHUNK 1024 // the most elements that an epilogue takes at once
#define BZ_CPU_TERM_FLOATS ((BZ_MAX_TERMS + 1) * 2 * BZ_CPU_CHUNK)

typedef struct bz_cpu_team bz_cpu_team;

typedef struct {
    int64_t row, rows, column, columns;
} bz_cpu_block;

// A matrix in memory. The strides count elements.
typedef struct {
    brazen_dtype dtype;
    void *data;
    int64_t row_stride, column_stride;
} bz_cpu_matrix;

// As bz_cpu_range_bits, of all that the latest step that notes its range has stored.
typedef struct {
    atomic_int above, below;
} bz_cpu_noted_range;

// One run of one step.
typedef struct bz_cpu_call bz_cpu_call;
struct bz_cpu_call {
    const bz_cpu_step *step;
    int step_index;
    void *const *buffers;
    float *packed, *shared;
    bz_cpu_thread *threads;
    int thread_count;
    bz_cpu_team *team;
    atomic_int *fault; // the step's bz_fault_kind in this run
    bz_cpu_noted_range *range;
    // Set by a step that has read weights, which it otherwise has packed, from the engine's file.
    bool *has_read_file;
    bool notes_overflow;       // as it writes a view
    const bz_cpu_call *feeder; // NULL also when it declines, or the steps are run one by one
    // A feeder's output goes to `diversion`, which starts at this block's corner.
    bz_cpu_block diverted;
    bz_cpu_matrix diversion;
};

// Any thread may call this. The step then goes on, within its buffers. Of several kinds the highest
// is kept, so that the result does not depend on the threads.
void bz_cpu_note_fault(const bz_cpu_call *call, bz_fault_kind kind);

struct bz_cpu_op {
    const char *name;
    int operands; // the main ones; BZ_CPU_ANY where `check` decides
    size_t details_size;
    bool takes_doubles; // it can run a step that is `in_double`
    // Whether the shapes and parameters agree, so that nothing is read out of bounds.
    bool (*check)(const bz_cpu_step *step);
    // For a faster way to run the op of this name in the next row: whether it suits the step.
    bool (*suits)(const bz_cpu_step *step);
    // Finds what the step needs from outside the plan.
    brazen_status (*link)(bz_cpu_step *step, brazen_error *err);
    bool (*prepare)(bz_cpu_step *step, bz_arena *arena); // false when memory runs out
    // Fills `packed` from all operands but the first. Plans share the result, so it may depend on
    // nothing else but the kernels, the first operand's type, `params.groups` and `packing`.
    void (*pack)(const bz_cpu_call *call);
    void (*pack_extension)(const bz_cpu_call *call); // likewise
    void (*begin)(const bz_cpu_call *call); // any work that must be whole before `run` or `feed`
    void (*run)(const bz_cpu_call *call);

    // For an op that can be a feeder: computes one block of the result, on this thread. A product's
    // block starts at a whole panel, which is no wider than BZ_CPU_FEED_COLUMNS.
    void (*feed)(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block);
    // Or NULL: whether, on this run's input, such an op gains more by making its result whole.
    bool (*declines_to_feed)(const bz_cpu_call *call);
    // For an op that can have one: whether that would pay. It is asked before `prepare`.
    bool (*wants_feeder)(const bz_cpu_step *step, const bz_cpu_step *feeder);
};
#define BZ_CPU_ANY (-1)
#define BZ_CPU_FEED_COLUMNS 64

// Fills in and validates all of the step down to `epilogue`. Its `kernels` must be set.
brazen_status bz_cpu_parse_step(const bz_plan *plan, const json_t *body, bz_arena *arena,
                                bz_cpu_step *step, brazen_error *err);
// Whether the first operands and the result have the shapes that `pattern` gives with one letter
// for each size, as in "MK NK N -> MN".
bool bz_cpu_shapes_match(const bz_cpu_step *step, const char *pattern);

// Adds room to one of a step's sizes, and gives its offset, which is on a cache line.
static inline int64_t bz_cpu_reserve(int64_t *floats, int64_t more) {
    const int64_t offset = *floats;
    *floats += bz_round_up(more, BZ_MAX_LANES);
    return offset;
}

// ---- Threads ----

typedef void bz_cpu_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                         int64_t index);
typedef void bz_cpu_block_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                               bz_cpu_block block);

// Calls `lead` on this thread, while the rest of a team stands by for its bz_cpu_parallel.
void bz_cpu_lead_team(bz_cpu_thread *threads, int size, void (*lead)(bz_cpu_team *, void *),
                      void *argument);
// Each thread takes a range of the tasks in order, and then helps the others.
void bz_cpu_parallel(const bz_cpu_call *call, int64_t count, bz_cpu_task *task, const void *job);
// Covers a matrix with blocks of at most `widest` columns and BZ_CPU_BLOCK elements.
void bz_cpu_each_block(const bz_cpu_call *call, int64_t rows, int64_t columns, int64_t widest,
                       bz_cpu_block_task *task, const void *job);

// A task says which weights it starts with. Later runs then fetch each thread's first weights of a
// step during its last task of the step before.
static inline void bz_cpu_note_weights(const bz_cpu_call *call, const bz_cpu_thread *thread,
                                       const float *weights, int64_t floats) {
    bz_cpu_habits *habits = thread->habits;
    if (habits->latest_step == call->step_index) return;
    habits->latest_step = call->step_index;
    habits->first_weights[call->step_index] =
        (bz_cpu_span){(uintptr_t)weights, floats * (int64_t)sizeof(float)};
}
bz_cpu_span bz_cpu_next_weights(const bz_cpu_call *call, const bz_cpu_thread *thread);

// ---- Reading and writing views ----

static inline bz_cpu_matrix bz_cpu_float_rows(const float *data, int64_t stride) {
    return (bz_cpu_matrix){BRAZEN_F32, (float *)data, stride, 1};
}
// What the step computes the numbers of a type as.
static inline brazen_dtype bz_cpu_kind(const bz_cpu_step *step, brazen_dtype dtype) {
    return !bz_is_float(dtype) ? BRAZEN_I64 : step->params.in_double ? BRAZEN_F64 : BRAZEN_F32;
}
// The same for an op that only moves its first operand's numbers: bytes may stay bytes.
static inline brazen_dtype bz_cpu_moved_kind(const bz_cpu_step *step) {
    const brazen_dtype dtype = step->in[0].dtype;
    const bool only_stores = step->out_count == 1 && step->out[0].dtype == dtype &&
                             step->epilogue.terms[step->epilogue.outputs[0]].function == BZ_RESULT;
    return only_stores && bz_is_level_type(dtype) ? dtype : bz_cpu_kind(step, dtype);
}
static inline bz_cpu_matrix bz_cpu_shifted(bz_cpu_matrix matrix, int64_t rows, int64_t columns) {
    const int64_t size = matrix.dtype == BRAZEN_F32 ? 4 : (int64_t)brazen_dtype_size(matrix.dtype);
    matrix.data =
        (char *)matrix.data + (rows * matrix.row_stride + columns * matrix.column_stride) * size;
    return matrix;
}

// Elements that lie at one stride.
typedef struct {
    int64_t position, stride, count;
} bz_cpu_run;

static inline bz_cpu_run bz_cpu_run_at(const bz_layout *layout, int64_t index, int64_t most) {
    const int last = layout->digits - 1;
    if (last < 0) return (bz_cpu_run){layout->offset, 1, most};
    const int64_t size = layout->sizes[last], stride = layout->strides[last];
    if (last == 0) return (bz_cpu_run){layout->offset + index * stride, stride, most};
    return (bz_cpu_run){bz_layout_at(layout, index), stride, bz_min(most, size - index % size)};
}

// Returns whether a finite number became infinite in a 16-bit type.
bool bz_cpu_copy(const bz_cpu_kernels *kernels, bz_cpu_matrix to, bz_cpu_matrix from, int64_t rows,
                 int64_t columns);
// As the kernels' move_levels, on matrices whose columns touch.
static inline void bz_cpu_move_levels(const bz_cpu_call *call, bz_cpu_matrix to, bz_cpu_matrix from,
                                      int64_t rows, int64_t columns) {
    call->step->kernels->move_levels(&(bz_cpu_level_move){
        to.dtype, from.dtype, to.data, from.data, to.row_stride, from.row_stride, rows, columns});
}
void bz_cpu_set_width(bz_cpu_view *view, int64_t width); // at first it is the last axis
void bz_cpu_read(const bz_cpu_call *call, const bz_cpu_view *view, bz_cpu_block block,
                 bz_cpu_matrix to);
void bz_cpu_write(const bz_cpu_call *call, const bz_cpu_view *view, bz_cpu_block block,
                  bz_cpu_matrix from);
// The block where it lies, if that is as an aligned matrix; else `data` is NULL.
bz_cpu_matrix bz_cpu_as_matrix(const bz_cpu_call *call, const bz_cpu_view *view,
                               bz_cpu_block block);
// The block where it lies, if that is as aligned rows of floats; else `data` is NULL.
bz_cpu_matrix bz_cpu_in_place(const bz_cpu_call *call, const bz_cpu_view *view, bz_cpu_block block);
// The block where it lies if that will do, and else a dense copy in `room`.
bz_cpu_matrix bz_cpu_read_floats(const bz_cpu_call *call, const bz_cpu_view *view,
                                 bz_cpu_block block, float *room);

// Asks for a main operand as an array of `kind` with `strides`, of which
// the last is 1, and for BF16 the others even. Unless it already is one, it is copied to shared
// memory before each run.
void bz_cpu_want_array(bz_cpu_step *step, int operand, brazen_dtype kind);
void bz_cpu_stage_arrays(const bz_cpu_call *call);
const void *bz_cpu_array(const bz_cpu_call *call, int operand);

// ---- Feeders ----

// Makes `before`, which is prepared, the step's feeder, if both can and want that.
void bz_cpu_offer_feeder(bz_cpu_step *step, bz_cpu_step *before);
// Gives a block of the first operand as rows of F32, or of BF16 if it is that. A feeder computes it
// there and then, so the operand as a whole never leaves the cache. It overwrites the thread's
// tile.
void bz_cpu_fetch(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                  bz_cpu_matrix to);

// ---- Epilogues ----

// The thread's tile, as dense rows for a block of `kind`.
static inline bz_cpu_matrix bz_cpu_tile_for(const bz_cpu_thread *thread, brazen_dtype kind,
                                            bz_cpu_block block) {
    return (bz_cpu_matrix){kind, thread->tile, block.columns, 1};
}
// Runs `task` on blocks that cover the result.
void bz_cpu_each_result_block(const bz_cpu_call *call, bz_cpu_block_task *task);

// One number for each column of a step that `gives_sums`.
static inline float *bz_cpu_scales(const bz_cpu_call *call) {
    return call->packed + call->step->scales_at;
}
static inline float *bz_cpu_scaled_bias(const bz_cpu_call *call) {
    return bz_cpu_scales(call) + call->step->width;
}

// `result` holds the block in rows of F32, F64 or I64, of sums, or of bz_cpu_moved_kind. It may be
// overwritten. A Map passes a zeroed one.
void bz_cpu_finish(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                   bz_cpu_matrix result);

// The same for a step that is `in_double`, on at most BZ_CPU_CHUNK elements.
void bz_cpu_finish_in_double(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                             bz_cpu_matrix result);

bz_cpu_short_epilogue bz_cpu_match_short_epilogue(const bz_cpu_step *step);
// If the short epilogue's activation only keeps numbers between 0 and a ceiling, that; else 0.
float bz_cpu_ceiling(const bz_cpu_step *step);
// Where to compute a block of `kind`: in the output itself if the epilogue is at most an
// activation, and else in the thread's tile. bz_cpu_finish_room then does what is left.
bz_cpu_matrix bz_cpu_room_for(const bz_cpu_call *call, const bz_cpu_thread *thread,
                              brazen_dtype kind, bz_cpu_block block);
void bz_cpu_finish_room(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                        bz_cpu_matrix room);
