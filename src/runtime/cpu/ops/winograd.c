// Convolutions with fewer multiplications. A tile's inputs are transformed to points, each of which
// is a product over the channels, and those are transformed to the tile's outputs.
//
// The packed weights are the bias and then panels, each of them [points][parts][channels][width].
// They have at most the 16 points of F(2x2, 3x3), which are among the 36 of F(4x4, 3x3). The other
// 20 are in the extension, so that plans for small and large images share what they can.
#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/redo_conv.h"
#include "runtime/cpu/ops/window.h"
#include "runtime/cpu/ops/winograd_tiles.h"

#include <math.h>
#include <string.h>

#define MOST_TILES 54   // in a task
#define STRIP_PIXELS 40 // across the tiles that go to the epilogue together

enum { COMMON_POINTS = 16, MOST_POINTS = 36 };

// The points in the order of their weights, as 6 * row + column.
static const int stored_points[MOST_POINTS] = {0,  1,  2,  5,  6,  7,  8,  11, 12, 13, 14, 17,
                                               30, 31, 32, 35, 3,  4,  9,  10, 15, 16, 18, 19,
                                               20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 33, 34};

// Room for some tiles' points, as [points][tiles][K or a panel's width].
typedef struct {
    int64_t at, stride; // the latter is between points
} point_room;

typedef struct {
    bz_cpu_winograd_tiling tiling;
    int packed_points;
    bool in_bf16; // the input
    // A pixel's channels lie in `planes` runs, as where a 3-D convolution's depth is among them.
    int64_t planes, plane_channels, plane_stride;
    bz_layout images;
    int64_t channels, k_size, padded_k_size, padded_filters, panel, panels, task_tiles;
    int64_t zeros_at;        // in `packed`: a pixel of padding
    point_room inputs, sums; // in a thread's scratch
    point_room all_inputs,
        all_sums;     // in shared memory, where it may go by stages; the latter for each panel
    int64_t marks_at; // in shared memory, for bz_cpu_redo_near_non_finite
} winograd;

// The widest panel that straddles no two groups, or else one vector.
static int64_t panel_for(const bz_cpu_step *step) {
    const int64_t filters = step->shape.dims[3] / step->params.groups, lanes = step->kernels->lanes;
    int64_t panel = lanes * step->kernels->tile_vectors;
    while (step->params.groups > 1 && panel > lanes && filters % panel) panel -= lanes;
    return panel;
}

static bool suits(const bz_cpu_step *step) {
    return step->in[1].shape.dims[3] >= 16 && step->shape.dims[3] >= 8 &&
           panel_for(step) > step->kernels->lanes && step->in[1].constant && step->in[2].constant &&
           bz_cpu_tile_for_winograd(step).points;
}

// Small weights stay in the level 2 cache beside a few tiles. Larger ones stream through it, and
// then a task takes many tiles so that they do so seldom.
static int64_t tiles_in_task(const bz_cpu_step *step, const winograd *self) {
    const int64_t points = self->tiling.points;
    const int64_t weights = points * self->k_size * self->padded_filters;
    const int64_t tile = points * (self->padded_k_size + bz_min(self->panel, self->padded_filters));
    const int64_t fitting = (step->cache_floats * 13 / 16 - weights) / tile;
    const int64_t most = fitting >= 2 * BZ_TILE_ROWS ? bz_min(fitting, 24) : MOST_TILES;
    return bz_cpu_even_part(self->tiling.tiles, most, BZ_TILE_ROWS);
}

static bool find_planes(bz_cpu_view *x, winograd *self) {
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

static void lay_out_input(bz_cpu_step *step, winograd *self) {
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

static point_room reserve_points(int64_t *floats, int64_t points, int64_t each) {
    // An odd number of cache lines between points keeps them from sharing cache sets.
    const int64_t stride = bz_round_up(each, 32) + 16;
    return (point_room){bz_cpu_reserve(floats, points * stride), stride};
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    winograd *self = step->details;
    const int64_t filters = step->shape.dims[3], lanes = step->kernels->lanes;
    self->tiling = bz_cpu_tile_for_winograd(step);
    const int points = self->tiling.points;
    self->packed_points = (int)bz_min(points, COMMON_POINTS);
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

    step->packing = points == COMMON_POINTS ? 4 : self->tiling.side;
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

// ---- Weights ----

static int64_t panel_width(const winograd *self, int64_t filter) {
    return bz_min(self->panel, self->padded_filters - filter);
}

// The weights of the `index`th stored point, in the panel of `width` that starts at `filter`.
static float *point_weights(const bz_cpu_call *call, int64_t filter, int64_t width, int index) {
    const winograd *self = call->step->details;
    if (index < COMMON_POINTS)
        return call->packed + self->padded_filters +
               (filter * self->packed_points + index * width) * self->k_size;
    return call->step->extension +
           (filter * (MOST_POINTS - COMMON_POINTS) + (index - COMMON_POINTS) * width) *
               self->k_size;
}

static int taps_in_part(const bz_cpu_winograd_axis *axis) { return axis->span - axis->side + 1; }

// What a part's tap counts for at one of an axis's six points.
static double tap_factor(const bz_cpu_winograd_axis *axis, int point, int tap) {
    static const double places[] = {0, 1, -1, 2, -2};
    static const double scales[] = {1. / 4, -1. / 6, -1. / 6, 1. / 24, 1. / 24};
    if (axis->span == 1 || point == 5) return tap == taps_in_part(axis) - 1;
    return scales[point] * pow(places[point], tap);
}

// `weights` are [taps][floats].
static void transform_weights(const bz_cpu_step *step, float *to, const float *weights,
                              int64_t floats, int index, int part) {
    const bz_cpu_winograd_tiling *tiling = &((const winograd *)step->details)->tiling;
    const bz_cpu_winograd_axis *down = &tiling->axes[0], *across = &tiling->axes[1];
    const int *size = step->params.window.size;
    const int point = tiling->points == 6 ? 7 * index : stored_points[index];
    const int top = part / across->parts * taps_in_part(down);
    const int left = part % across->parts * taps_in_part(across);
    int32_t taps[MOST_POINTS];
    float factors[MOST_POINTS];
    int count = 0;
    for (int i = 0; i < taps_in_part(down) && top + i < size[0]; i++) {
        for (int j = 0; j < taps_in_part(across) && left + j < size[1]; j++, count++) {
            taps[count] = (top + i) * size[1] + left + j;
            factors[count] =
                (float)(tap_factor(down, point / 6, i) * tap_factor(across, point % 6, j));
        }
    }
    step->kernels->blend(to, weights, floats, taps, factors, count, 1, floats);
}

typedef struct {
    int first, end;
} point_range;

static void pack_panel(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                       int64_t index) {
    const winograd *self = call->step->details;
    const point_range *points = job;
    const int64_t filter = index * self->panel, width = panel_width(self, filter);
    const int64_t floats = self->channels * width;
    // Other plans may be reading the packed bias while the extension is made.
    float *bias = points->first ? thread->terms : call->packed + filter;
    bz_cpu_pack_panel(call, thread, filter, bz_min(width, call->step->width - filter), bias,
                      thread->scratch, false);
    for (int i = points->first; i < points->end; i++)
        for (int part = 0; part < self->tiling.parts; part++)
            transform_weights(call->step, point_weights(call, filter, width, i) + part * floats,
                              thread->scratch, floats, i, part);
}

static void pack(const bz_cpu_call *call) {
    const winograd *self = call->step->details;
    memset(call->packed + self->zeros_at, 0, (size_t)self->channels * sizeof(float));
    bz_cpu_parallel(call, self->panels, pack_panel, &(point_range){0, self->packed_points});
}

static void pack_extension(const bz_cpu_call *call) {
    const winograd *self = call->step->details;
    bz_cpu_parallel(call, self->panels, pack_panel, &(point_range){COMMON_POINTS, MOST_POINTS});
}

// ---- Tiles ----

typedef struct {
    int64_t image, tiles[2];
    int64_t first[2]; // the row and the column of its first output
} place;

static place place_of(const bz_cpu_winograd_axis axes[2], int64_t tile) {
    const int64_t line = tile / axes[1].tiles;
    place at = {line / axes[0].tiles, {line % axes[0].tiles, tile % axes[1].tiles}};
    for (int i = 0; i < 2; i++) at.first[i] = bz_cpu_first_output(&axes[i], at.tiles[i]);
    return at;
}

static void advance(const bz_cpu_winograd_axis axes[2], place *at) {
    if (++at->tiles[1] == axes[1].tiles) at->tiles[1] = 0, at->tiles[0]++;
    if (at->tiles[0] == axes[0].tiles) at->tiles[0] = 0, at->image++;
    for (int i = 0; i < 2; i++) at->first[i] = bz_cpu_first_output(&axes[i], at->tiles[i]);
}

// `corner` is the input's row and column for the first point, in the image at `start`.
static void find_pixels(const bz_cpu_call *call, int64_t start, const int64_t corner[2],
                        const char **pixels) {
    const bz_cpu_step *step = call->step;
    const winograd *self = step->details;
    const bz_cpu_winograd_axis *axes = self->tiling.axes;
    const int64_t *strides = step->in[0].strides, size = self->in_bf16 ? 2 : 4;
    const char *const x = (const char *)bz_cpu_array(call, 0) + start * size;
    const char *const zeros = (const char *)(call->packed + self->zeros_at);
    int64_t offsets[2][6];
    bool is_zero[2][6];
    for (int axis = 0; axis < 2; axis++) {
        for (int i = 0; i < axes[axis].span; i++) {
            const int64_t at = corner[axis] + i * axes[axis].dilation;
            const int64_t inside = bz_max(0, bz_min(at, step->in[0].shape.dims[1 + axis] - 1));
            offsets[axis][i] = inside * strides[1 + axis] * size;
            is_zero[axis][i] = inside != at && step->params.pad_mode != BZ_PAD_EDGE;
        }
    }
    for (int i = 0; i < axes[0].span; i++)
        for (int j = 0; j < axes[1].span; j++)
            *pixels++ = is_zero[0][i] || is_zero[1][j] ? zeros : x + offsets[0][i] + offsets[1][j];
}

// The transform jumps between pixels, which hides from the processor what comes next.
static void fetch_next_tile(const winograd *self, const bz_cpu_winograd_input *tile,
                            int64_t pixel_bytes) {
    const bz_cpu_winograd_axis *axes = self->tiling.axes;
    const int64_t bytes = self->plane_channels * (self->in_bf16 ? 2 : 4);
    for (int i = 1; i <= axes[0].span; i++) {
        const char *pixel = tile->pixels[i * axes[1].span - 1] + tile->shift;
        for (int j = 0; j < axes[1].side; j++) {
            pixel += pixel_bytes;
            for (int64_t byte = 0; byte < bytes; byte += 64) __builtin_prefetch(pixel + byte, 0, 2);
        }
    }
}

// One piece of K: a plane, for a part of the window.
static void transform_piece(const bz_cpu_call *call, float *to, int64_t point_stride, place at,
                            int64_t tiles, int64_t group, int64_t piece) {
    const bz_cpu_step *step = call->step;
    const winograd *self = step->details;
    const bz_cpu_winograd_axis *axes = self->tiling.axes;
    const int64_t *x = step->in[0].shape.dims, *strides = step->in[0].strides;
    const int64_t size = self->in_bf16 ? 2 : 4;
    const int64_t part = piece / self->planes;
    const int64_t parts[2] = {part / axes[1].parts, part % axes[1].parts};
    const char *pixels[MOST_POINTS], *inner_pixels[MOST_POINTS];
    int64_t inner_at = 0; // where the first of `inner_pixels` is, once they are found
    bool has_inner = false;
    bz_cpu_winograd_input tile = {.to = to + piece * self->plane_channels,
                                  .point_stride = point_stride,
                                  .channels = self->plane_channels,
                                  .points = self->tiling.points,
                                  .with_relu = step->params.relu_input,
                                  .in_bf16 = self->in_bf16};
    int64_t image = -1, start = 0;
    for (; tiles; tiles--, advance(axes, &at), tile.to += self->padded_k_size) {
        if (image != at.image)
            start = bz_layout_at(&self->images, image = at.image) + group * self->channels +
                    piece % self->planes * self->plane_stride;
        int64_t corner[2], room[2]; // the latter is how many pixels lie beyond the tile
        for (int i = 0; i < 2; i++) {
            corner[i] = at.first[i] - step->params.window.pad_before[i] +
                        axes[i].dilation * parts[i] * taps_in_part(&axes[i]);
            room[i] = x[1 + i] - 1 - corner[i] - (axes[i].span - 1) * axes[i].dilation;
        }
        if ((corner[0] | corner[1] | room[0] | room[1]) < 0) {
            find_pixels(call, start, corner, pixels);
            tile.pixels = pixels;
            tile.shift = 0;
        } else { // all tiles that touch no padding differ only by a shift
            const int64_t first = start + corner[0] * strides[1] + corner[1] * strides[2];
            if (!has_inner) find_pixels(call, start, corner, inner_pixels), inner_at = first;
            has_inner = true;
            tile.pixels = inner_pixels;
            tile.shift = (first - inner_at) * size;
            if (room[1] >= axes[1].side) fetch_next_tile(self, &tile, strides[2] * size);
        }
        step->kernels->winograd_input(&tile);
    }
}

static void transform_inputs(const bz_cpu_call *call, float *to, int64_t point_stride,
                             bz_cpu_range tiles, int64_t group) {
    const winograd *self = call->step->details;
    const place at = place_of(self->tiling.axes, tiles.first);
    for (int64_t piece = 0; piece < self->tiling.parts * self->planes; piece++)
        transform_piece(call, to, point_stride, at, tiles.end - tiles.first, group, piece);
}

static bz_cpu_span point_span(const bz_cpu_call *call, int64_t filter, int index) {
    const winograd *self = call->step->details;
    const int64_t width = panel_width(self, filter);
    return (bz_cpu_span){(uintptr_t)point_weights(call, filter, width, index),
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
    const winograd *self = call->step->details;
    const int point = self->tiling.points == MOST_POINTS ? stored_points[index] : index;
    const int64_t width = panel_width(self, product->filter);
    bz_cpu_tile tile = {.k_size = self->k_size,
                        .b = point_weights(call, product->filter, width, index),
                        .c = product->sums + point * product->sum_stride,
                        .c_stride = width};
    bz_cpu_note_weights(call, thread, tile.b, self->k_size * width);
    bz_cpu_fetch_during(&tile, next, bz_ceil_div(product->tiles, BZ_TILE_ROWS) * self->k_size,
                        false);
    bz_cpu_multiply_rows(call->step->kernels, tile, product->inputs + point * product->input_stride,
                         self->padded_k_size, product->tiles);
}

static int64_t first_pixel(const bz_cpu_step *step, place at) {
    return (at.image * step->shape.dims[1] + at.first[0]) * step->shape.dims[2] + at.first[1];
}

static int outputs_kept(const bz_cpu_winograd_axis *axis, int64_t first) {
    const int64_t left = axis->outputs - first;
    return left >= axis->side * axis->dilation ? axis->side
                                               : (int)bz_ceil_div(left, axis->dilation);
}

// Points the tile at an image whose rows lie `row_stride` floats apart, and its pixels
// `pixel_stride`. A line of points that runs down the image is a row to the kernel.
static void set_steps(const winograd *self, int64_t steps[2], int64_t row_stride,
                      int64_t pixel_stride) {
    const bool turns = self->tiling.axes[1].span == 1;
    steps[turns] = row_stride;
    steps[!turns] = pixel_stride;
}

// Returns whether all was finite, as do the two below.
static bool transform_output(const bz_cpu_step *step, bz_cpu_winograd_output *tile, place at) {
    const bz_cpu_winograd_axis *axes = ((const winograd *)step->details)->tiling.axes;
    const bool turns = axes[1].span == 1;
    for (int i = 0; i < 2; i++) tile->kept[i ^ turns] = outputs_kept(&axes[i], at.first[i]);
    const bool is_finite = step->kernels->winograd_output(tile);
    tile->from += tile->channels;
    return is_finite;
}

// `output` and `addend` have a row for each pixel.
static bool store_tiles(const bz_cpu_step *step, bz_cpu_winograd_output tile, place at,
                        int64_t tiles, bz_cpu_matrix output, bz_cpu_matrix addend) {
    const winograd *self = step->details;
    const bz_cpu_winograd_axis *axes = self->tiling.axes;
    const int64_t down = axes[0].dilation * axes[1].outputs, across = axes[1].dilation;
    set_steps(self, tile.y_steps, down * output.row_stride, across * output.row_stride);
    set_steps(self, tile.addend_steps, down * addend.row_stride, across * addend.row_stride);
    tile.with_relu = step->short_epilogue.activation != NULL;
    bool is_finite = true;
    for (; tiles; tiles--, advance(axes, &at)) {
        tile.y = bz_cpu_shifted(output, first_pixel(step, at), 0).data;
        if (addend.data) tile.addend = bz_cpu_shifted(addend, first_pixel(step, at), 0).data;
        is_finite &= transform_output(step, &tile, at);
    }
    return is_finite;
}

// Tiles that touch go to the epilogue together, a row at a time. Dilated ones go pixel by pixel.
static bool finish_tiles(const bz_cpu_call *call, bz_cpu_thread *thread,
                         bz_cpu_winograd_output tile, place at, int64_t tiles,
                         bz_cpu_block filters) {
    const winograd *self = call->step->details;
    const bz_cpu_winograd_axis *down = &self->tiling.axes[0], *across = &self->tiling.axes[1];
    const int64_t width = tile.channels, row_stride = STRIP_PIXELS * width;
    const bool touch = across->dilation == 1;
    set_steps(self, tile.y_steps, row_stride, width);
    bool is_finite = true;
    while (tiles) {
        const place first = at;
        int64_t pixels = 0;
        do {
            tile.y = thread->tile + pixels * width;
            is_finite &= transform_output(call->step, &tile, at);
            pixels += outputs_kept(across, at.first[1]);
            advance(self->tiling.axes, &at);
        } while (--tiles && touch && at.tiles[1] && pixels + across->side <= STRIP_PIXELS);
        filters.rows = touch ? pixels : 1;
        for (int64_t i = 0; i < outputs_kept(down, first.first[0]); i++) {
            for (int64_t j = 0; j < pixels; j += filters.rows) {
                filters.row = first_pixel(call->step, first) +
                              i * down->dilation * across->outputs + j * across->dilation;
                bz_cpu_finish(call, thread, filters,
                              bz_cpu_float_rows(thread->tile + i * row_stride + j * width, width));
            }
        }
    }
    return is_finite;
}

static bool transform_outputs(const bz_cpu_call *call, bz_cpu_thread *thread, const float *sums,
                              int64_t point_stride, bz_cpu_range range, int64_t filter) {
    const bz_cpu_step *step = call->step;
    const winograd *self = step->details;
    const bz_cpu_short_epilogue *epilogue = &step->short_epilogue;
    const int64_t width = panel_width(self, filter), tiles = range.end - range.first;
    const place at = place_of(self->tiling.axes, range.first);
    const bz_cpu_winograd_output tile = {.from = sums,
                                         .bias = call->packed + filter,
                                         .point_stride = point_stride,
                                         .channels = width,
                                         .points = self->tiling.points,
                                         .side = self->tiling.side};
    const bz_cpu_block filters = {0, bz_elements_between(step->shape, 0, 3), filter,
                                  bz_min(width, step->width - filter)};
    if (epilogue->holds && filters.columns == width &&
        (!epilogue->activation || epilogue->activation == step->kernels->functions[BZ_RELU])) {
        const bz_cpu_matrix output = bz_cpu_in_place(call, &step->out[0], filters);
        const bz_cpu_matrix addend = epilogue->addend
                                         ? bz_cpu_in_place(call, epilogue->addend, filters)
                                         : (bz_cpu_matrix){0};
        if (output.data && (addend.data || !epilogue->addend))
            return store_tiles(step, tile, at, tiles, output, addend);
    }
    return finish_tiles(call, thread, tile, at, tiles, filters);
}

typedef struct {
    int64_t blocks, unit; // the tiles are cut into so many, in whole `unit`s
    atomic_bool *met_non_finite;
} winograd_job;

static bz_cpu_range tiles_of(const winograd *self, const winograd_job *job, int64_t block) {
    return bz_cpu_part_of(self->tiling.tiles, job->unit, job->blocks, block);
}

// A task is one panel for a block of tiles. A thread keeps the transformed inputs of its group.
static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *opaque,
                     int64_t index) {
    const winograd *self = call->step->details;
    const winograd_job *job = opaque;
    const bz_cpu_range tiles = tiles_of(self, job, index / self->panels);
    const int64_t filter = index % self->panels * self->panel;
    const int64_t groups = call->step->params.groups,
                  group = filter * groups / self->padded_filters;
    float *const inputs = thread->scratch + self->inputs.at;
    if (thread->holds != tiles.first * groups + group)
        transform_inputs(call, inputs, self->inputs.stride, tiles, group);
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
    if (!transform_outputs(call, thread, product.sums, product.sum_stride, tiles, filter))
        *job->met_non_finite = true;
}

// Cuts further, until all threads have as many tasks.
static void run_by_tiles(const bz_cpu_call *call, winograd_job job) {
    enum { PLENTY_EACH = 8 };
    const winograd *self = call->step->details;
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
    const winograd *self = call->step->details;
    return call->shared + self->all_sums.at + panel * self->tiling.points * self->all_sums.stride;
}

static void input_stage(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                        int64_t index) {
    (void)thread;
    const winograd *self = call->step->details;
    const bz_cpu_range tiles = tiles_of(self, job, index);
    transform_inputs(call, call->shared + self->all_inputs.at + tiles.first * self->padded_k_size,
                     self->all_inputs.stride, tiles, 0);
}

static void product_stage(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                          int64_t index) {
    (void)job;
    const winograd *self = call->step->details;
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
    const winograd *self = call->step->details;
    const winograd_job *job = opaque;
    const bz_cpu_range tiles = tiles_of(self, job, index / self->panels);
    const int64_t panel = index % self->panels, filter = panel * self->panel;
    const float *sums = panel_sums(call, panel) + tiles.first * panel_width(self, filter);
    if (!transform_outputs(call, thread, sums, self->all_sums.stride, tiles, filter))
        *job->met_non_finite = true;
}

static bool goes_by_stages(const bz_cpu_call *call) {
    enum { AMPLE_TILES = 24, AMPLE_FILTERS = 64 }; // for one thread
    const winograd *self = call->step->details;
    return self->all_sums.stride && bz_ceil_div(self->tiling.tiles, AMPLE_TILES) *
                                            bz_ceil_div(self->padded_filters, AMPLE_FILTERS) <
                                        call->thread_count;
}

static void run_by_stages(const bz_cpu_call *call, winograd_job job) {
    const winograd *self = call->step->details;
    job.blocks = bz_min(self->tiling.tiles, call->thread_count);
    job.unit = 1;
    bz_cpu_parallel(call, job.blocks, input_stage, &job);
    bz_cpu_parallel(call, self->tiling.points * self->panels, product_stage, &job);
    bz_cpu_parallel(call, job.blocks * self->panels, output_stage, &job);
}

// How far beyond an output's own window its tile reads.
static int tile_margin(const bz_cpu_winograd_axis *axis, int taps) {
    const int64_t zero_taps = axis->parts * taps_in_part(axis) - taps;
    return (int)bz_min((axis->side - 1 + zero_taps) * axis->dilation, INT32_MAX);
}

static void run(const bz_cpu_call *call) {
    const winograd *self = call->step->details;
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
                                   .details_size = sizeof(winograd),
                                   .check = bz_cpu_check_conv,
                                   .suits = suits,
                                   .prepare = prepare,
                                   .pack = pack,
                                   .pack_extension = pack_extension,
                                   .run = run};
