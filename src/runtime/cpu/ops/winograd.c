// Convolutions with fewer multiplications. A tile's inputs are transformed to points, each of which
// is a product over the channels, and those are transformed to the tile's outputs.
#include "runtime/cpu/ops/winograd.h"

#include "runtime/cpu/ops/redo_conv.h"
#include "runtime/cpu/ops/window.h"

#define MOST_TILES 54 // in a task

// The widest panel that straddles no two groups, or else one vector.
static int64_t panel_for(const bz_cpu_step *step) {
    const int64_t filters = step->shape.dims[3] / step->params.groups, lanes = step->kernels->lanes;
    int64_t panel = lanes * step->kernels->tile_vectors;
    while (step->params.groups > 1 && panel > lanes && filters % panel) panel -= lanes;
    return panel;
}

// A group has whole vectors of filters, and more than one.
static bool suits(const bz_cpu_step *step) {
    const int64_t filters = step->shape.dims[3] / step->params.groups, lanes = step->kernels->lanes;
    const bool fills_vectors =
        step->params.groups == 1 || (filters % lanes == 0 && filters > lanes);
    return step->in[1].shape.dims[3] >= 16 && filters >= 8 && fills_vectors &&
           step->in[1].constant && step->in[2].constant && bz_cpu_tile_for_winograd(step).points;
}

// Small weights stay in the level 2 cache beside a few tiles. Larger ones stream through it, and
// then a task takes many tiles so that they do so seldom.
static int64_t tiles_in_task(const bz_cpu_step *step, const bz_winograd *self) {
    const int64_t points = self->tiling.points;
    const int64_t weights = points * self->k_size * self->padded_filters;
    const int64_t tile = points * (self->padded_k_size + bz_min(self->panel, self->padded_filters));
    const int64_t fitting = (step->cache_floats * 13 / 16 - weights) / tile;
    const int64_t most = fitting >= 2 * BZ_TILE_ROWS ? bz_min(fitting, 24) : MOST_TILES;
    return bz_cpu_even_part(self->tiling.tiles, most, BZ_TILE_ROWS);
}

static bool find_planes(bz_cpu_view *x, bz_winograd *self) {
    const int64_t *size = x->shape.dims;
    int64_t strides[4];
    bz_layout within;
    if (x->constant ||
        !bz_layout_split(&x->layout, size[1] * size[2] * size[3], &self->images, &within))
        return false;
    self->plane_channels = bz_gcd(within.sizes[within.digits - 1], size[3]);
    self->planes = size[3] / self->plane_channels;
    const brazen_shape shape = BZ_SHAPE(size[1], size[2], self->planes, self->plane_channels);
    if (self->plane_channels < 8 || !bz_layout_strides(&within, shape, strides) || strides[3] != 1)
        return false;
    x->strides[1] = strides[0];
    x->strides[2] = strides[1];
    self->plane_stride = strides[2];
    self->images.offset = 0;
    return true;
}

static void lay_out_input(bz_cpu_step *step, bz_winograd *self) {
    bz_cpu_view *x = &step->in[0];
    const bool lies_in_planes = step->params.groups == 1 && find_planes(x, self);
    self->in_bf16 =
        x->dtype == BRAZEN_BF16 &&
        (lies_in_planes ? self->plane_channels : self->channels) % step->kernels->lanes == 0;
    if (lies_in_planes && (self->in_bf16 || x->dtype == BRAZEN_F32)) return;
    bz_cpu_want_array(step, 0, self->in_bf16 ? BRAZEN_BF16 : BRAZEN_F32);
    self->planes = 1;
    self->plane_channels = self->channels;
    self->images = bz_layout_strided(1, x->shape.dims, x->strides, 0);
}

static bz_winograd_room reserve_points(int64_t *floats, int64_t points, int64_t each) {
    // An odd number of cache lines between points keeps them from sharing cache sets.
    const int64_t stride = bz_round_up(each, 32) + 16;
    return (bz_winograd_room){bz_cpu_reserve(floats, points * stride), stride};
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_winograd *self = step->details;
    const int64_t filters = step->shape.dims[3], lanes = step->kernels->lanes;
    self->tiling = bz_cpu_tile_for_winograd(step);
    const int points = self->tiling.points;
    self->packed_points = (int)bz_min(points, BZ_COMMON_POINTS);
    self->channels = step->in[1].shape.dims[3];
    lay_out_input(step, self);
    self->k_size = self->tiling.parts * self->channels;
    self->padded_k_size =
        self->k_size - self->plane_channels + bz_round_up(self->plane_channels, lanes);
    self->padded_filters = bz_round_up(filters, lanes);
    self->panel = panel_for(step);
    self->panels = bz_ceil_div(filters, self->panel);
    self->task_tiles = tiles_in_task(step, self);
    bz_cpu_set_width(&step->in[1], bz_elements_between(step->in[1].shape, 1, 4));

    step->packing = points == BZ_COMMON_POINTS ? 4 : self->tiling.side;
    bz_cpu_reserve(&step->packed_floats,
                   self->padded_filters * (1 + self->packed_points * self->k_size));
    step->extension_floats = self->padded_filters * (points - self->packed_points) * self->k_size;
    self->zeros_at = bz_cpu_reserve(&step->packed_floats, self->channels);
    const int64_t width = bz_min(self->panel, self->padded_filters), tiles = self->tiling.tiles;
    self->inputs =
        reserve_points(&step->thread_floats, points, self->task_tiles * self->padded_k_size);
    self->sums = reserve_points(&step->thread_floats, points, self->task_tiles * width);
    // The weights must outweigh the points that stages pass from core to core.
    if (step->params.groups == 1 && tiles * (self->k_size + filters) <= self->k_size * filters) {
        self->all_inputs =
            reserve_points(&step->shared_floats, points, tiles * self->padded_k_size);
        self->all_sums = reserve_points(&step->shared_floats, self->panels * points, tiles * width);
    }
    step->thread_floats =
        bz_max(step->thread_floats, bz_round_up(step->in[1].width * width, BZ_MAX_LANES));
    self->marks_at = bz_cpu_prepare_redo(step);
    return true;
}

// ---- By tiles ----

static bz_cpu_span point_span(const bz_cpu_call *call, int64_t filter, int index) {
    const bz_winograd *self = call->step->details;
    const int64_t width = bz_winograd_panel_width(self, filter);
    return (bz_cpu_span){(uintptr_t)bz_winograd_weights(call, filter, width, index),
                         self->k_size * width * (int64_t)sizeof(float)};
}

// One panel at the `index`th stored point.
typedef struct {
    const float *inputs;
    float *sums;
    int64_t input_stride, sum_stride, tiles, filter;
} point_product;

static void multiply_point(const bz_cpu_call *call, const bz_cpu_thread *thread,
                           const point_product *product, int index, bz_cpu_span next) {
    const bz_winograd *self = call->step->details;
    const int point =
        self->tiling.points == BZ_MOST_POINTS ? bz_winograd_stored_points[index] : index;
    const int64_t width = bz_winograd_panel_width(self, product->filter);
    bz_cpu_tile tile = {.k_size = self->k_size,
                        .b = bz_winograd_weights(call, product->filter, width, index),
                        .c = product->sums + point * product->sum_stride,
                        .c_stride = width};
    bz_cpu_note_weights(call, thread, tile.b, self->k_size * width);
    bz_cpu_fetch_during(&tile, next, bz_ceil_div(product->tiles, BZ_TILE_ROWS) * self->k_size,
                        false);
    bz_cpu_multiply_rows(call->step->kernels, tile, product->inputs + point * product->input_stride,
                         self->padded_k_size, product->tiles);
}

typedef struct {
    int64_t blocks, unit; // the tiles are cut into so many, in whole `unit`s
    atomic_bool *met_non_finite;
} winograd_job;

static bz_cpu_range tiles_of(const bz_winograd *self, const winograd_job *job, int64_t block) {
    return bz_cpu_part_of(self->tiling.tiles, job->unit, job->blocks, block);
}

// A task is one panel for a block of tiles. A thread keeps the transformed inputs of its group.
static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *opaque,
                     int64_t index) {
    const bz_winograd *self = call->step->details;
    const winograd_job *job = opaque;
    const bz_cpu_range tiles = tiles_of(self, job, index / self->panels);
    const int64_t filter = index % self->panels * self->panel;
    const int64_t groups = call->step->params.groups,
                  group = filter * groups / self->padded_filters;
    float *const inputs = thread->scratch + self->inputs.at;
    if (thread->holds != tiles.first * groups + group)
        bz_winograd_transform_inputs(call, inputs, self->inputs.stride, tiles, group);
    thread->holds = tiles.first * groups + group;
    const point_product product = {inputs,
                                   thread->scratch + self->sums.at,
                                   self->inputs.stride,
                                   self->sums.stride,
                                   tiles.end - tiles.first,
                                   filter};
    const int last = self->tiling.points - 1;
    for (int i = 0; i < last; i++)
        multiply_point(call, thread, &product, i, point_span(call, filter, i + 1));
    multiply_point(call, thread, &product, last,
                   thread->is_at_last_task
                       ? bz_cpu_next_weights(call, thread)
                       : point_span(call, (index + 1) % self->panels * self->panel, 0));
    if (!bz_winograd_transform_outputs(call, thread, product.sums, product.sum_stride, tiles,
                                       filter))
        *job->met_non_finite = true;
}

// Cuts further, until all threads have as many tasks.
static void run_by_tiles(const bz_cpu_call *call, winograd_job job) {
    enum { PLENTY_EACH = 8 };
    const bz_winograd *self = call->step->details;
    const int64_t tiles = self->tiling.tiles, threads = call->thread_count;
    job.blocks = bz_ceil_div(tiles, self->task_tiles);
    if (job.blocks * self->panels < PLENTY_EACH * threads) {
        const int64_t even = bz_round_up(job.blocks, threads / bz_gcd(threads, self->panels));
        job.blocks = bz_max(job.blocks, bz_min(even, tiles / BZ_TILE_ROWS));
    }
    job.unit = job.blocks < PLENTY_EACH * threads && threads > 1 ? 1 : BZ_TILE_ROWS;
    bz_cpu_parallel(call, job.blocks * self->panels, run_task, &job);
}

// ---- By stages ----
//
// Where many threads have few tiles, each would read much of the weights for little use. They then
// share out the points instead, between transforms of all the inputs and of all the outputs.

static float *panel_sums(const bz_cpu_call *call, int64_t panel) {
    const bz_winograd *self = call->step->details;
    return call->shared + self->all_sums.at + panel * self->tiling.points * self->all_sums.stride;
}

static void input_stage(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                        int64_t index) {
    (void)thread;
    const bz_winograd *self = call->step->details;
    const bz_cpu_range tiles = tiles_of(self, job, index);
    bz_winograd_transform_inputs(
        call, call->shared + self->all_inputs.at + tiles.first * self->padded_k_size,
        self->all_inputs.stride, tiles, 0);
}

static void product_stage(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                          int64_t index) {
    (void)job;
    const bz_winograd *self = call->step->details;
    const int64_t panel = index % self->panels, next = index + 1;
    const point_product product = {call->shared + self->all_inputs.at,
                                   panel_sums(call, panel),
                                   self->all_inputs.stride,
                                   self->all_sums.stride,
                                   self->tiling.tiles,
                                   panel * self->panel};
    multiply_point(call, thread, &product, (int)(index / self->panels),
                   thread->is_at_last_task ? bz_cpu_next_weights(call, thread)
                                           : point_span(call, next % self->panels * self->panel,
                                                        (int)(next / self->panels)));
}

static void output_stage(const bz_cpu_call *call, bz_cpu_thread *thread, const void *opaque,
                         int64_t index) {
    const bz_winograd *self = call->step->details;
    const winograd_job *job = opaque;
    const bz_cpu_range tiles = tiles_of(self, job, index / self->panels);
    const int64_t panel = index % self->panels, filter = panel * self->panel;
    const float *sums =
        panel_sums(call, panel) + tiles.first * bz_winograd_panel_width(self, filter);
    if (!bz_winograd_transform_outputs(call, thread, sums, self->all_sums.stride, tiles, filter))
        *job->met_non_finite = true;
}

static bool goes_by_stages(const bz_cpu_call *call) {
    enum { AMPLE_TILES = 24, AMPLE_FILTERS = 64 }; // for one thread
    const bz_winograd *self = call->step->details;
    return self->all_sums.stride && bz_ceil_div(self->tiling.tiles, AMPLE_TILES) *
                                            bz_ceil_div(self->padded_filters, AMPLE_FILTERS) <
                                        call->thread_count;
}

static void run_by_stages(const bz_cpu_call *call, winograd_job job) {
    const bz_winograd *self = call->step->details;
    job.blocks = bz_min(self->tiling.tiles, call->thread_count);
    job.unit = 1;
    bz_cpu_parallel(call, job.blocks, input_stage, &job);
    bz_cpu_parallel(call, self->tiling.points * self->panels, product_stage, &job);
    bz_cpu_parallel(call, job.blocks * self->panels, output_stage, &job);
}

// How far beyond an output's own window its tile reads.
static int tile_margin(const bz_cpu_winograd_axis *axis, int taps) {
    const int64_t zero_taps = axis->parts * bz_winograd_part_taps(axis) - taps;
    return (int)bz_min((axis->side - 1 + zero_taps) * axis->dilation, INT32_MAX);
}

static void run(const bz_cpu_call *call) {
    const bz_winograd *self = call->step->details;
    const bz_cpu_winograd_axis *axes = self->tiling.axes;
    const int *size = call->step->params.window.size;
    atomic_bool met_non_finite = false;
    const winograd_job job = {.met_non_finite = &met_non_finite};
    if (goes_by_stages(call)) run_by_stages(call, job);
    else run_by_tiles(call, job);
    if (met_non_finite)
        bz_cpu_redo_near_non_finite(
            call, self->marks_at,
            (int)bz_max(tile_margin(&axes[0], size[0]), tile_margin(&axes[1], size[1])));
}

const bz_cpu_op bz_cpu_winograd = {.name = "Conv",
                                   .operands = 3,
                                   .details_size = sizeof(bz_winograd),
                                   .check = bz_cpu_check_conv,
                                   .suits = suits,
                                   .prepare = prepare,
                                   .pack = bz_winograd_pack,
                                   .pack_extension = bz_winograd_pack_extension,
                                   .run = run};
