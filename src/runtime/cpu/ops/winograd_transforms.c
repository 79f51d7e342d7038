// Walks the tiles of Winograd's method, from the image to points and from points to the result.
#include "runtime/cpu/ops/winograd.h"

#define STRIP_PIXELS 40 // across the tiles that go to the epilogue together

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
    const bz_winograd *self = step->details;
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
static void fetch_next_tile(const bz_winograd *self, const bz_cpu_winograd_input *tile,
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
    const bz_winograd *self = step->details;
    const bz_cpu_winograd_axis *axes = self->tiling.axes;
    const int64_t *x = step->in[0].shape.dims, *strides = step->in[0].strides;
    const int64_t size = self->in_bf16 ? 2 : 4;
    const int64_t part = piece / self->planes;
    const int64_t parts[2] = {part / axes[1].parts, part % axes[1].parts};
    const char *pixels[BZ_MOST_POINTS], *inner_pixels[BZ_MOST_POINTS];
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
                        axes[i].dilation * parts[i] * bz_winograd_part_taps(&axes[i]);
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

void bz_winograd_transform_inputs(const bz_cpu_call *call, float *to, int64_t point_stride,
                                  bz_cpu_range tiles, int64_t group) {
    const bz_winograd *self = call->step->details;
    const place at = place_of(self->tiling.axes, tiles.first);
    for (int64_t piece = 0; piece < self->tiling.parts * self->planes; piece++)
        transform_piece(call, to, point_stride, at, tiles.end - tiles.first, group, piece);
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
static void set_steps(const bz_winograd *self, int64_t steps[2], int64_t row_stride,
                      int64_t pixel_stride) {
    const bool turns = self->tiling.axes[1].span == 1;
    steps[turns] = row_stride;
    steps[!turns] = pixel_stride;
}

// Returns whether all was finite, as do the two below.
static bool transform_output(const bz_cpu_step *step, bz_cpu_winograd_output *tile, place at) {
    const bz_cpu_winograd_axis *axes = ((const bz_winograd *)step->details)->tiling.axes;
    const bool turns = axes[1].span == 1;
    for (int i = 0; i < 2; i++) tile->kept[i ^ turns] = outputs_kept(&axes[i], at.first[i]);
    const bool is_finite = step->kernels->winograd_output(tile);
    tile->from += tile->channels;
    return is_finite;
}

// `output` and `addend` have a row for each pixel.
static bool store_tiles(const bz_cpu_step *step, bz_cpu_winograd_output tile, place at,
                        int64_t tiles, bz_cpu_matrix output, bz_cpu_matrix addend) {
    const bz_winograd *self = step->details;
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
    const bz_winograd *self = call->step->details;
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

bool bz_winograd_transform_outputs(const bz_cpu_call *call, bz_cpu_thread *thread,
                                   const float *sums, int64_t point_stride, bz_cpu_range range,
                                   int64_t filter) {
    const bz_cpu_step *step = call->step;
    const bz_winograd *self = step->details;
    const bz_cpu_short_epilogue *epilogue = &step->short_epilogue;
    const int64_t width = bz_winograd_panel_width(self, filter), tiles = range.end - range.first;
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
