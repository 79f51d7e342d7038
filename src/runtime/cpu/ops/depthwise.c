// Convolutions with as many filters as channels, in groups no wider than a vector. Floats are read
// where they lie. Any other input, and a feeder's, passes through a ring of lines in the thread's
// cache.
//
// A task is a band of rows, in a strip of columns, of a block of channels. The packed weights are,
// for each vector of channels, their bias and then their taps.
#include "runtime/cpu/ops/product.h"
#include "runtime/cpu/ops/window.h"

#include <string.h>

#define MOST_COLUMNS 112 // of the input, in a strip
#define MOST_ROWS 14     // in a band

typedef struct {
    int64_t rows, columns, channels; // of the output, in one task
    int64_t across, taps;
    bool lies_ready; // the input needs no ring, unless a feeder makes it
    int64_t ring_lines;
    int64_t line_floats, ring_at, lines_at;
} depthwise;

static int64_t group_size(const bz_cpu_step *step) { return step->in[1].shape.dims[3]; }

static bool suits(const bz_cpu_step *step) {
    const bool fits_in_vector = group_size(step) && step->kernels->lanes % group_size(step) == 0;
    return step->params.groups > 1 && step->shape.dims[3] == step->in[0].width &&
           (group_size(step) == 1 || (fits_in_vector && !step->has_scales)) &&
           !step->params.skips_zero_weights && bz_elements(step->in[0].shape);
}

// Lines that two threads both need are computed twice, so a tall window would waste too much.
static bool wants_feeder(const bz_cpu_step *step, const bz_cpu_step *feeder) {
    return feeder->params.groups <= 1 && bz_cpu_window_span(&step->params.window, 0, 1) <= 9;
}

// A feeder computes whole panels.
static int64_t channel_unit(const bz_cpu_step *step) {
    return step->kernels->lanes * step->kernels->tile_vectors;
}

static void choose_blocks(const bz_cpu_step *step, depthwise *self) {
    const bz_window *window = &step->params.window;
    const int64_t *out = step->shape.dims, room = step->cache_floats / 3;
    self->columns = bz_cpu_even_part(out[2], MOST_COLUMNS / window->stride[1], 1);
    const int64_t line = bz_cpu_window_span(window, 1, self->columns);
    const int64_t fitting = bz_min(room / (line * bz_cpu_window_span(window, 0, 2)),
                                   BZ_CPU_TILE_FLOATS / self->columns);
    // A small image has few tasks, unless its channels give more.
    const int64_t ample = bz_min(fitting, 256 / group_size(step));
    const int64_t most = out[1] > MOST_ROWS ? ample : step->feeder ? 64 : bz_max(64, ample);
    self->channels = bz_cpu_even_part(out[3], most, channel_unit(step));
    self->line_floats = line * bz_min(self->channels, bz_round_up(out[3], step->kernels->lanes));
    const int64_t spare_lines = room / self->line_floats - bz_cpu_window_span(window, 0, 1);
    self->rows =
        bz_cpu_even_part(out[1], bz_min(MOST_ROWS, 1 + spare_lines / window->stride[0]), 1);
    self->across = bz_ceil_div(out[2], self->columns);
}

// The level that padding reads. It is taken off the input, so that the kernel can pad with zeros.
static float zero_point(const bz_cpu_step *step) {
    return step->has_scales ? (float)step->params.fill : 0;
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    depthwise *self = step->details;
    const bz_window *window = &step->params.window;
    choose_blocks(step, self);
    self->lies_ready = !step->params.relu_input && bz_cpu_lies_as_floats(&step->in[0]);
    if (step->feeder || !self->lies_ready)
        self->ring_lines = bz_cpu_window_span(window, 0, self->rows);
    self->ring_at = bz_cpu_reserve(&step->thread_floats, self->ring_lines * self->line_floats);
    self->lines_at = bz_cpu_reserve(&step->thread_floats,
                                    2 * (int64_t)window->size[0]); // pointers
    self->taps = bz_elements_between(step->in[1].shape, 1, 4);
    step->packing = (int)zero_point(step);
    bz_cpu_set_width(&step->in[1], self->taps);
    bz_cpu_reserve(&step->packed_floats,
                   bz_round_up(step->width, step->kernels->lanes) * (self->taps + 1));
    return true;
}

static void pack(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    const depthwise *self = step->details;
    memset(call->packed, 0, (size_t)step->packed_floats * sizeof(float));
    const int64_t width = step->kernels->lanes;
    for (int64_t first = 0; first < step->width; first += width) {
        const int64_t channels = bz_min(width, step->width - first);
        float *const bias = call->packed + first * (self->taps + 1);
        bz_cpu_read(call, &step->in[2], (bz_cpu_block){0, 1, first, channels},
                    bz_cpu_float_rows(bias, 0));
        bz_cpu_read(call, &step->in[1], (bz_cpu_block){first, channels, 0, self->taps},
                    (bz_cpu_matrix){BRAZEN_F32, bias + width, 1, width});
        bz_cpu_round_weights(step, bias + width, self->taps * width);
        bz_cpu_scale_weights(call, first, channels, bias + width, self->taps, width);
        for (int64_t c = 0; c < channels && zero_point(step) != 0; c++) {
            double sum = 0;
            for (int64_t tap = 1; tap <= self->taps; tap++) sum += bias[tap * width + c];
            bias[c] = (float)(bias[c] + sum * zero_point(step));
        }
    }
}

// The input's rows (axis 0) or columns that some outputs read. Windows that lie wholly in the
// padding get the nearest.
static bz_cpu_range inputs_of(const bz_cpu_step *step, int axis, bz_cpu_range outputs) {
    const bz_window *window = &step->params.window;
    const int64_t size = step->in[0].shape.dims[1 + axis];
    const int64_t first = outputs.first * window->stride[axis] - window->pad_before[axis];
    const int64_t end = first + bz_cpu_window_span(window, axis, outputs.end - outputs.first);
    return (bz_cpu_range){bz_max(0, bz_min(first, size - 1)), bz_max(1, bz_min(end, size))};
}

typedef struct {
    int64_t image, channel, channels;
    bz_cpu_range rows, columns, in_columns;
    // The input's row y starts at x + y * y_stride, with y taken round the ring if there is one.
    const float *x;
    int64_t y_stride, x_stride, ring_lines;
} band;

static void fetch_levels(const bz_cpu_call *call, bz_cpu_block block, float *to, int64_t stride) {
    const bz_cpu_step *step = call->step;
    const bz_cpu_matrix from = bz_cpu_as_matrix(call, &step->in[0], block);
    if (from.column_stride == 1) {
        step->kernels->widen_bytes(&(bz_cpu_level_move){BRAZEN_F32, from.dtype, to, from.data,
                                                        stride, from.row_stride, block.rows,
                                                        block.columns},
                                   zero_point(step));
        return;
    }
    bz_cpu_read(call, &step->in[0], block, bz_cpu_float_rows(to, stride));
    for (int64_t i = 0; i < block.rows; i++)
        for (int64_t j = 0; j < block.columns; j++) to[i * stride + j] -= zero_point(step);
}

static void fill_ring(const bz_cpu_call *call, bz_cpu_thread *thread, const band *at,
                      bz_cpu_range lines) {
    const bz_cpu_step *step = call->step;
    const depthwise *self = step->details;
    const int64_t *x = step->in[0].shape.dims, pixels = at->in_columns.end - at->in_columns.first;
    for (int64_t y = lines.first, count; y < lines.end; y += count) {
        const int64_t slot = y % self->ring_lines;
        count = pixels < x[2] ? 1 : bz_min(lines.end - y, self->ring_lines - slot);
        const bz_cpu_block block = {(at->image * x[1] + y) * x[2] + at->in_columns.first,
                                    count * pixels, at->channel, at->channels};
        float *const to = thread->scratch + self->ring_at + slot * at->y_stride;
        if (step->has_scales) fetch_levels(call, block, to, at->x_stride);
        else bz_cpu_fetch(call, thread, block, bz_cpu_float_rows(to, at->x_stride));
        const bz_cpu_floats fetched = {to, at->x_stride};
        if (step->params.relu_input)
            step->kernels->functions[BZ_RELU](to, at->x_stride, fetched, fetched, block.rows,
                                              block.columns);
    }
}

// Finds the lines of one output row's windows, and returns which rows of the window they are.
static bz_cpu_range find_lines(const bz_cpu_step *step, const band *at, int64_t row,
                               const float **lines) {
    const bz_window *window = &step->params.window;
    bz_cpu_range taps = {0, 0};
    for (int64_t i = 0; i < window->size[0]; i++) {
        const int64_t y = row * window->stride[0] - window->pad_before[0] + i * window->dilation[0];
        const int64_t inside = bz_max(0, bz_min(y, step->in[0].shape.dims[1] - 1));
        if (y != inside && step->params.pad_mode != BZ_PAD_EDGE) continue;
        if (taps.end == 0) taps.first = i;
        taps.end = i + 1;
        *lines++ = at->x + (at->ring_lines ? inside % at->ring_lines : inside) * at->y_stride;
    }
    return taps;
}

static void convolve_row(const bz_cpu_call *call, bz_cpu_thread *thread, const band *at, int64_t y,
                         bz_cpu_matrix room, float ceiling) {
    const bz_cpu_step *step = call->step;
    const depthwise *self = step->details;
    const bz_window *window = &step->params.window;
    const float **const lines = (const float **)(thread->scratch + self->lines_at);
    const bz_cpu_range taps = find_lines(step, at, y, lines);
    const int64_t lanes = step->kernels->lanes;
    const float *const bias = call->packed + at->channel * (self->taps + 1);
    const bz_cpu_depthwise_row row = {
        .lines = lines,
        .weights = bias + (1 + taps.first * window->size[1] * group_size(step)) * lanes,
        .bias = bias,
        .vector_floats = (self->taps + 1) * lanes,
        .y = room.data,
        .channels = at->channels,
        .pixels = at->columns.end - at->columns.first,
        .y_stride = room.row_stride,
        .line_pixels = at->in_columns.end - at->in_columns.first,
        .x_stride = at->x_stride,
        .left =
            window->pad_before[1] + at->in_columns.first - at->columns.first * window->stride[1],
        .height = (int)(taps.end - taps.first),
        .width = window->size[1],
        .stride = window->stride[1],
        .dilation = window->dilation[1],
        .group_size = (int)group_size(step),
        .repeats_edge = step->params.pad_mode == BZ_PAD_EDGE,
        .ceiling = ceiling};
    step->kernels->depthwise(&row);
}

// Short lines go to the epilogue together.
static void convolve_band(const bz_cpu_call *call, bz_cpu_thread *thread, const band *at) {
    enum { AMPLE_FLOATS = 4096 };
    const int64_t *out = call->step->shape.dims, pixels = at->columns.end - at->columns.first;
    const int64_t most = pixels < out[2] ? 1 : bz_max(1, AMPLE_FLOATS / (pixels * at->channels));
    for (int64_t y = at->rows.first; y < at->rows.end; y += most) {
        const int64_t lines = bz_min(most, at->rows.end - y);
        const bz_cpu_block block = {(at->image * out[1] + y) * out[2] + at->columns.first,
                                    lines * pixels, at->channel, at->channels};
        const bz_cpu_matrix room = bz_cpu_room_for(call, thread, BRAZEN_F32, block);
        const float ceiling = room.data == thread->tile ? 0 : bz_cpu_ceiling(call->step);
        for (int64_t i = 0; i < lines; i++)
            convolve_row(call, thread, at, y + i, bz_cpu_shifted(room, i * pixels, 0), ceiling);
        if (ceiling == 0) bz_cpu_finish_room(call, thread, block, room);
    }
}

// Each strip is cut into shares of its rows, those into blocks of channels, and those into bands.
typedef struct {
    int64_t shares, blocks, bands;
} task_counts;

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    const bz_cpu_step *step = call->step;
    const depthwise *self = step->details;
    const task_counts *tasks = job;
    const int64_t *out = step->shape.dims, *strides = step->in[0].strides;
    const int64_t block = index / tasks->bands, share = block / tasks->blocks,
                  strip = share / tasks->shares, left = strip % self->across * self->columns;
    const bz_cpu_range channels =
        bz_cpu_part_of(out[3], channel_unit(step), tasks->blocks, block % tasks->blocks);
    band at = {.image = strip / self->across,
               .channel = channels.first,
               .channels = channels.end - channels.first,
               .rows = bz_cpu_part_of(out[1], 1, tasks->shares * tasks->bands,
                                      share % tasks->shares * tasks->bands + index % tasks->bands),
               .columns = {left, bz_min(left + self->columns, out[2])}};
    if (at.rows.first == at.rows.end) { // no lines are left for the band below
        thread->holds = -1;
        return;
    }
    const int64_t top = at.rows.first;
    at.in_columns = inputs_of(step, 1, at.columns);
    if (call->feeder || !self->lies_ready) {
        at.ring_lines = self->ring_lines;
        at.x = thread->scratch + self->ring_at;
        at.x_stride = bz_round_up(at.channels, step->kernels->lanes);
        at.y_stride = (at.in_columns.end - at.in_columns.first) * at.x_stride;
        bz_cpu_range lines = inputs_of(step, 0, at.rows);
        if (index % tasks->bands && thread->holds == index - 1)
            lines.first = bz_max(lines.first, inputs_of(step, 0, (bz_cpu_range){top - 1, top}).end);
        fill_ring(call, thread, &at, lines);
        thread->holds = index;
    } else {
        at.x = (const float *)bz_cpu_array(call, 0) + at.image * strides[0] +
               at.in_columns.first * strides[2] + at.channel;
        at.y_stride = strides[1];
        at.x_stride = strides[2];
    }
    convolve_band(call, thread, &at);
}

// Threads share out the rows, as in the products around, so that little passes between their
// caches. But each reads all the weights, and fetches again the lines where two shares meet.
static int64_t fewest_rows_in_share(const bz_cpu_step *step) {
    const bz_window *window = &step->params.window;
    const int64_t overlap = bz_max(0, bz_cpu_window_span(window, 0, 1) - window->stride[0]);
    const int64_t for_lines = (step->feeder ? 3 : 1) * overlap / window->stride[0];
    const int64_t weights = step->in[1].width + (step->feeder ? step->feeder->in[1].width / 2 : 0);
    return bz_max(1, bz_max(for_lines, weights / step->shape.dims[2]));
}

static void run(const bz_cpu_call *call) {
    enum { FEWEST_ROWS = 6, TASKS_EACH = 4 };
    const bz_cpu_step *step = call->step;
    const depthwise *self = step->details;
    const int64_t *out = step->shape.dims, strips = out[0] * self->across,
                  threads = call->thread_count;
    const int64_t sharers = strips < TASKS_EACH * threads ? threads / bz_gcd(threads, strips) : 1;
    const int64_t most_blocks = bz_ceil_div(out[3], channel_unit(step));
    task_counts tasks = {sharers, bz_ceil_div(out[3], self->channels)};
    // The threads that rows do not suffice for share out the channels, while there are enough.
    const int64_t most_shares = out[1] / fewest_rows_in_share(step);
    for (int64_t together = 2; together <= bz_min(sharers, most_blocks); together++)
        if (tasks.shares > most_shares && sharers % together == 0)
            tasks.shares = sharers / together;
    tasks.blocks = bz_min(most_blocks, bz_round_up(tasks.blocks, sharers / tasks.shares));
    tasks.shares = bz_min(tasks.shares, out[1]);
    // Long shares are cut further, so that others can help a thread that is held up.
    const int64_t rows = bz_ceil_div(out[1], tasks.shares),
                  blocks = strips * tasks.shares * tasks.blocks;
    const int64_t wanted = threads > 1 ? bz_ceil_div(TASKS_EACH * threads, blocks) : 1;
    tasks.bands = bz_max(bz_ceil_div(rows, self->rows), bz_min(wanted, rows / FEWEST_ROWS));
    bz_cpu_parallel(call, blocks * tasks.bands, run_task, &tasks);
}

const bz_cpu_op bz_cpu_depthwise = {.name = "Conv",
                                    .operands = 3,
                                    .details_size = sizeof(depthwise),
                                    .check = bz_cpu_check_conv,
                                    .suits = suits,
                                    .prepare = prepare,
                                    .pack = pack,
                                    .run = run,
                                    .wants_feeder = wants_feeder};
