// The tactic for Resize: resize.cuh for each result, resize_strips.cu or resize_staged.cu.
#include "compile/cuda/general/resize.h"

#include "compile/cuda/general/each.h"

enum { MOST_STRIP_TAPS = 6 };   // of a bilinear one with a 3x3 convolution in it (before_resize.c)
enum { MOST_STAGED_TAPS = 48 }; // of all the results that a thread makes of a row
enum { SECTOR_BYTES = 32 };

static void write_resize(FILE *source, const bz_node *node, int part) {
    bz_cuda_write_reader(source, node, 0, node->shape.dims[3], part);
    bz_define_window(source, node);
    BZ_DEFINE(source, {"CHANNELS", node->shape.dims[3]}, {"ROW_TAPS", node->in[1].shape.dims[1]},
              {"COLUMN_TAPS", node->in[3].shape.dims[1]});
}

bz_layout bz_plane_by_plane(brazen_shape shape) {
    const int64_t pixels = shape.dims[1] * shape.dims[2], channels = shape.dims[3];
    return bz_layout_strided(3, (int64_t[]){shape.dims[0], channels, pixels},
                             (int64_t[]){pixels * channels, 1, channels}, 0);
}

static brazen_shape as_planes(brazen_shape shape) {
    return BZ_SHAPE(shape.dims[0] * shape.dims[3], shape.dims[1], shape.dims[2], 1);
}

// The same Resize of single channels, if the result is stored so, as a model's output is.
static bool split_into_planes(const bz_node *node, bz_reordered *out) {
    const bz_layout results = bz_plane_by_plane(node->shape),
                    x = bz_plane_by_plane(node->in[0].shape);
    if (bz_cuda_run_length(&node->out[0], 2) > 1 || !bz_reorder_results(node, &results, out) ||
        !bz_layout_compose(&node->in[0].layout, &x, &out->in[0].layout))
        return false;
    const bz_layout *stored = &out->node.out[0].layout;
    out->in[0].shape = as_planes(node->in[0].shape);
    out->node.shape = as_planes(node->shape);
    return stored->digits > 0 && stored->strides[stored->digits - 1] == 1;
}

// The most neighbours of the input that any `width` neighbouring results of one channel read.
static int64_t measure_window(const bz_node *node, int width) {
    const bz_view places = node->in[3];
    const int64_t taps = width * places.shape.dims[1];
    int64_t most = 0;
    for (int64_t first = 0; first < bz_elements(places.shape); first += taps) {
        int64_t lowest = INT64_MAX, highest = 0;
        for (int64_t i = first; i < first + taps; i++) {
            const int64_t place = bz_load_int(places.value->dtype, places.value->data, i);
            lowest = bz_min(lowest, place);
            highest = bz_max(highest, place);
        }
        most = bz_max(most, highest - lowest + 1);
    }
    return most;
}

// How many rows of results there are for each that needs a new row of the input at its first tap,
// rounded down. 0 where they hardly outnumber those.
static int64_t measure_growth(const bz_node *node) {
    const bz_view places = node->in[1];
    const int64_t rows = places.shape.dims[0], taps = places.shape.dims[1];
    int64_t changes = 1;
    for (int64_t at = taps; at < rows * taps; at += taps)
        changes += bz_load_int(places.value->dtype, places.value->data, at) !=
                   bz_load_int(places.value->dtype, places.value->data, at - taps);
    return 8 * rows > 9 * changes ? rows / changes : 0;
}

static int64_t row_bytes(const bz_node *node) {
    return bz_elements_between(node->shape, 2, 4) *
           (int64_t)brazen_dtype_size(bz_type_of(node->out[0]));
}

static void offer_strips(const bz_node *node, const bz_target *gpu, int64_t most_rows,
                         int64_t mingled, bz_candidates *candidates) {
    enum { THREADS = 128, MOST_HELD_TAPS = 16, MOST_HELD_WEIGHTS = 48 };
    const int64_t *out = node->shape.dims, column_taps = node->in[3].shape.dims[1];
    const int part = bz_width_dividing(out[3], bz_full_width(node));
    const int most_parts = MOST_HELD_TAPS / bz_power_reaching(column_taps, 2, 4);
    const int width =
        bz_width_dividing(out[2] * out[3], (int)bz_min(bz_full_width(node), part * most_parts));
    const int64_t together = mingled > 1 ? 8 : 1;
    const int64_t phases =
        row_bytes(node) % SECTOR_BYTES == SECTOR_BYTES / 2 && most_rows >= 32 ? 2 : 1;
    const int64_t runs = out[0] * bz_round_up(phases * out[2] * out[3] / width, together);
    const int64_t filling = runs * out[1] / (768 * (int64_t)gpu->multiprocessors);
    const int64_t rows = bz_min(phases * most_rows, filling) / phases * phases;
    bz_kernel_writer kernel;
    if (rows < 2 || !bz_begin_kernel(&kernel, candidates, node,
                                     bz_ceil_div(runs * bz_ceil_div(out[1], rows), THREADS),
                                     THREADS, 1, "general.resize %d strip%d", width, (int)rows))
        return;
    BZ_DEFINE(kernel.source, {"IMAGES", out[0]}, {"ROWS", rows}, {"WIDTH", width}, {"PART", part},
              {"PHASES", phases}, {"TOGETHER", together}, {"MINGLED", mingled});
    const int64_t window = out[3] == 1 ? measure_window(node, width) : MOST_HELD_WEIGHTS;
    if (window * width <= MOST_HELD_WEIGHTS && window < width * column_taps)
        fprintf(kernel.source, "#define WINDOW %d\n", (int)window);
    write_resize(kernel.source, node, part);
    bz_cuda_write_epilogue(kernel.source, node, out[2] * out[3], width);
    // The other kernel keeps up with memory only where it reads few pixels, in wide loads.
    const bool is_needed = part < 4 || column_taps > 2 || (column_taps > 1 && rows >= 8);
    bz_end_kernel(&kernel, "resize.cuh resize_lines.cuh resize_strips.cu",
                  bz_memory_estimate(node) + (is_needed ? -0.1 : 0.1));
}

// For the flat result, which is taken to end with a whole run.
static void write_flat_epilogue(FILE *source, const char *name, bz_node node, int width) {
    const int64_t elements = bz_elements(node.shape);
    node.out[0].layout = bz_layout_dense(bz_round_up(elements, width));
    fprintf(source, "namespace %s {\n", name);
    bz_cuda_write_epilogue(source, &node, elements, width);
    fputs("}\n", source);
}

static void offer_staged(const bz_node *node, const bz_target *gpu, int64_t most_rows,
                         bz_candidates *candidates) {
    enum { MOST_THREADS = 512, STAGED_NUMBERS = 4200, LEAST_COLUMNS = 96 };
    const int64_t *out = node->shape.dims, columns = out[2] * out[3];
    const int64_t most_pieces = bz_min(MOST_STAGED_TAPS / node->in[3].shape.dims[1], 8);
    const int64_t segments = bz_ceil_div(columns, MOST_THREADS * most_pieces),
                  segment = bz_ceil_div(columns, segments);
    const int64_t pieces = bz_min(segment > 1024 ? 8 : 6, most_pieces),
                  threads = bz_round_up(bz_ceil_div(segment, pieces), 32);
    const int64_t batch = segments > 1 ? 1 : bz_min(STAGED_NUMBERS / segment, 8);
    const int64_t filling =
        out[0] * out[1] * segments * threads / (512 * (int64_t)gpu->multiprocessors);
    const int64_t rows = bz_round_up(bz_min(most_rows, filling), batch);
    const int wide = bz_full_width(node);
    bz_kernel_writer kernel;
    if (columns < LEAST_COLUMNS || filling < 2 || wide < 4 || node->out_count > 1 ||
        !bz_is_dense(node->out[0]) ||
        !bz_begin_kernel(&kernel, candidates, node, out[0] * bz_ceil_div(out[1], rows) * segments,
                         (int)threads, 1, "general.resize staged strip%d", (int)rows))
        return;
    BZ_DEFINE(kernel.source, {"ROWS", rows}, {"BATCH", batch}, {"SEGMENT", segment}, {"WIDTH", 1},
              {"PART", 1}, {"WIDE", wide});
    write_resize(kernel.source, node, 1);
    write_flat_epilogue(kernel.source, "wide", *node, wide);
    write_flat_epilogue(kernel.source, "single", *node, 1);
    bz_end_kernel(&kernel, "resize.cuh resize_lines.cuh resize_staged.cu",
                  bz_memory_estimate(node) - 0.2);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    bz_reordered planes;
    int64_t mingled = 1;
    if (split_into_planes(node, &planes)) {
        const bz_layout *x = &node->in[0].layout;
        // Where rows grow more than this, a warp's pixels lie in few cache lines anyway.
        const bool reads_widely = node->shape.dims[2] < 8 * node->in[0].shape.dims[2];
        if (reads_widely && x->digits > 0 && x->strides[x->digits - 1] == 1)
            mingled = node->shape.dims[3];
        node = &planes.node;
    }
    const int64_t row_taps = node->in[1].shape.dims[1], column_taps = node->in[3].shape.dims[1];
    const int part = bz_width_dividing(node->shape.dims[3], bz_full_width(node));
    const bool is_light = row_taps * column_taps <= 4;
    bz_each_op op = {"general.resize", "resize.cuh each.cu", part, 1,
                     is_light ? 4 : 1, write_resize};
    bz_offer_each(node, gpu, &op, candidates);
    // With few channels, a thread may also take neighbouring pixels, and store them at once.
    if (is_light && part < 4) {
        op.most_parts = 4 / part;
        op.most_pieces = 1;
        bz_offer_each(node, gpu, &op, candidates);
    }
    // After bz_split_resize. A thread keeps the taps of its columns for many rows.
    if (row_taps == 1 && column_taps > 2 && column_taps <= MOST_STAGED_TAPS && part < 4 &&
        measure_growth(node) == 0)
        offer_staged(node, gpu, 32, candidates);
    if (bz_max(row_taps, column_taps) > MOST_STRIP_TAPS || row_taps * column_taps == 0) return;
    // A strip starts by resizing rows that the one above has resized too.
    const int64_t growth = measure_growth(node);
    if (growth == 0) return;
    offer_strips(node, gpu, 8 * bz_min(growth + row_taps / 6, 8), mingled, candidates);
    offer_strips(node, gpu, 4 * bz_min(growth + row_taps / 6, 8), mingled, candidates);
    // Strips cope with rows of an odd number of half sectors.
    if (row_taps * column_taps <= 16 && row_bytes(node) % (SECTOR_BYTES / 2) != 0)
        offer_staged(node, gpu, 8 * bz_min(growth, 8), candidates);
}

const bz_tactic bz_general_resize = {&bz_op_resize, true, offer};
