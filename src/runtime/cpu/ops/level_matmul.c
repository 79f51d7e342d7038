// MatMul on 8-bit integers, as in a quantised file's attention. Both sides are widened to 16 bits.
// The right one loses its zero point as it is packed, and the sums start from what undoes the
// left's.
#include "runtime/cpu/ops/levels.h"

#include <string.h>

enum { ZERO_POINTS = 4 };

// The rows of MatMul that follow this one check their own operands.
static bool check(const bz_cpu_step *step) {
    if (!step->has_scales) return true;
    return bz_cpu_shapes_match(step, "BMK BNK N N Z -> BMN") && step->in[ZERO_POINTS].width == 2;
}

static void gather(const bz_cpu_call *call, bz_cpu_thread *thread, int64_t group, int64_t first,
                   int64_t count, void *rows) {
    (void)thread;
    const bz_cpu_product *product = call->step->details;
    const bz_cpu_view *a = &call->step->in[0];
    char *const from =
        (char *)bz_cpu_array(call, 0) + group * a->strides[0] + first * a->strides[1];
    bz_cpu_move_levels(call, (bz_cpu_matrix){BRAZEN_I16, rows, 2 * product->k_size, 1},
                       (bz_cpu_matrix){a->dtype, from, a->strides[1], 1}, count, a->width);
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    const bz_cpu_view *a = &step->in[0];
    bz_cpu_product *product = step->details;
    bz_cpu_want_array(step, 0, a->dtype);
    *product = (bz_cpu_product){.groups = a->shape.dims[0],
                                .rows = a->shape.dims[1],
                                .columns = step->width,
                                .groups_stack = true,
                                .segments = 1,
                                .k_size = bz_ceil_div(a->width, 2),
                                .gather = gather,
                                .level_unit = bz_cpu_short_unit(step->kernels)};
    bz_cpu_prepare_product(step, product);
    bz_cpu_set_width(&step->in[1], a->width);
    bz_cpu_prepare_scales(step);
    const int64_t panel = bz_cpu_panel_width(step->kernels);
    step->thread_floats = bz_max(step->thread_floats, 2 * panel * product->k_size);
    return true;
}

// For a right side whose numbers touch along N, as attention's values do.
static void pair_rows(const bz_cpu_call *call, bz_cpu_matrix from, bz_cpu_panel panel) {
    const int64_t k_size = call->step->in[1].width;
    const uint8_t flip = from.dtype == BRAZEN_I8 ? 128 : 0;
    for (int64_t k = 0; k < k_size; k += 2) {
        const uint8_t *const first = (const uint8_t *)from.data + k * from.column_stride;
        const uint8_t *const second = k + 1 < k_size ? first + from.column_stride : first;
        int16_t *const to = (int16_t *)panel.weights + k * panel.width;
#pragma omp simd
        for (int64_t j = 0; j < panel.columns; j++) {
            to[2 * j] = (int16_t)((first[j] ^ flip) - flip);
            to[2 * j + 1] = (int16_t)((second[j] ^ flip) - flip);
        }
    }
}

static void transpose_pairs(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                            bz_cpu_panel panel) {
    const int64_t words = bz_ceil_div(block.columns, 2);
    const bz_cpu_view *b = &call->step->in[1];
    const bz_cpu_matrix bytes = {b->dtype, thread->scratch + block.rows * words, block.columns, 1};
    bz_cpu_read(call, b, block, bytes);
    bz_cpu_move_levels(call, (bz_cpu_matrix){BRAZEN_I16, thread->scratch, 2 * words, 1}, bytes,
                       block.rows, block.columns);
    bz_cpu_copy(call->step->kernels, (bz_cpu_matrix){BRAZEN_F32, panel.weights, 1, panel.width},
                bz_cpu_float_rows(thread->scratch, words), block.rows, words);
}

// Takes the right side's zero point off the panel, and fills its starts.
static void centre(const bz_cpu_call *call, bz_cpu_panel panel) {
    enum { STRETCH = 128 }; // of words, whose sums fit 16 bits
    const int64_t k_size = call->step->in[1].width, words = bz_ceil_div(k_size, 2),
                  count = 2 * panel.width;
    float given[2];
    bz_cpu_read(call, &call->step->in[ZERO_POINTS], (bz_cpu_block){0, 1, 0, 2},
                bz_cpu_float_rows(given, 0));
    const int16_t left = (int16_t)bz_nearest_level(given[0], -128, 255),
                  right = (int16_t)bz_nearest_level(given[1], -128, 255);
    int16_t *const shorts = (int16_t *)panel.weights;
    for (int64_t j = 1; k_size % 2 && j < count; j += 2) shorts[(words - 1) * count + j] = right;
    uint32_t *const starts = memset(panel.bias, 0, (size_t)panel.width * sizeof *starts);
    for (int64_t first = 0; first < words; first += STRETCH) {
        int16_t sums[2 * BZ_CPU_FEED_COLUMNS] = {0}; // no panel is wider
        for (int64_t word = first; word < bz_min(words, first + STRETCH); word++) {
            int16_t *const row = shorts + word * count;
#pragma omp simd
            for (int64_t j = 0; j < count; j++) {
                row[j] = (int16_t)(row[j] - right);
                sums[j] = (int16_t)(sums[j] + row[j]);
            }
        }
        for (int64_t j = 0; j < panel.width; j++)
            starts[j] -= (uint32_t)(left * (sums[2 * j] + sums[2 * j + 1]));
    }
}

static void pack_panel(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_panel panel) {
    const bz_cpu_view *b = &call->step->in[1];
    const bz_cpu_block block = {panel.filter, panel.columns, 0, b->width};
    const bz_cpu_matrix there = bz_cpu_as_matrix(call, b, block);
    if (there.data && there.row_stride == 1) pair_rows(call, there, panel);
    else transpose_pairs(call, thread, block, panel);
    centre(call, panel);
}

static void pack(const bz_cpu_call *call) {
    bz_cpu_pack_scales(call);
    bz_cpu_each_panel(call, call->step->details, pack_panel);
}

static void run(const bz_cpu_call *call) { bz_cpu_run_product(call, call->step->details, NULL); }

const bz_cpu_op bz_cpu_level_matmul = {.name = "MatMul",
                                       .operands = BZ_CPU_ANY,
                                       .details_size = sizeof(bz_cpu_product),
                                       .check = check,
                                       .suits = bz_cpu_multiplies_integers,
                                       .prepare = prepare,
                                       .pack = pack,
                                       .run = run};
