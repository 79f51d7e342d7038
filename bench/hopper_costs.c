// The timings behind the cost model of Hopper's product kernel, and its fit.
//     hopper_costs time > bench/hopper_timings.txt   on an H100, after a change to the kernel
//     hopper_costs fit < bench/hopper_timings.txt    prints constants for product_costs.def
#include "compile/cuda/hopper/product.h"
#include "compile/cuda/scratch.h"
#include "compile/cuda/selection.h"
#include "support/kernel_cases.h"
#include "support/test.h"

#include <cminpack.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// A convolution of a square picture, which with a window of 1 is a Linear.
typedef struct {
    int images, side, channels, columns, window, stride;
    brazen_dtype type;                             // of its operands; 0 is FP16
    enum { RELU, NORMED, NORMED_GELU, SKIP } kind; // the last three are a transformer's
} problem;

// clang-format off
static const problem problems[] = {
    // ResNet-50's, at batches of 1 and 64
    {1, 56, 64, 64, 3, 1}, {1, 56, 64, 256, 1, 1}, {1, 28, 128, 128, 3, 1}, {1, 28, 512, 128, 1, 1},
    {1, 14, 256, 256, 3, 1}, {1, 14, 1024, 256, 1, 1}, {1, 7, 512, 512, 3, 1}, {1, 7, 512, 2048, 1, 1},
    {64, 56, 64, 64, 3, 1}, {64, 56, 64, 256, 1, 1}, {64, 56, 128, 128, 3, 2}, {64, 28, 512, 128, 1, 1},
    {64, 14, 256, 256, 3, 1}, {64, 14, 256, 1024, 1, 1}, {64, 7, 512, 512, 3, 1},
    // those of ViT-S, B and L, and of their heads
    {1, 37, 384, 1152, 1, 1}, {1, 37, 1536, 384, 1, 1}, {1, 37, 768, 3072, 1, 1}, {1, 37, 768, 768, 1, 1},
    {1, 37, 1024, 3072, 1, 1}, {1, 37, 4096, 1024, 1, 1}, {1, 148, 256, 256, 3, 1}, {1, 296, 64, 32, 3, 1},
    {1, 37, 3072, 768, 1, 1}, {1, 37, 384, 384, 1, 1}, {1, 37, 1024, 4096, 1, 1}, {1, 144, 128, 128, 3, 1},
    {1, 518, 32, 32, 3, 1}, {8, 37, 768, 3072, 1, 1}, {32, 112, 24, 144, 1, 1},
    // in 8 bits
    {128, 56, 64, 64, 3, 1, BRAZEN_I8}, {128, 28, 128, 512, 1, 1, BRAZEN_I8}, {128, 14, 256, 256, 3, 1, BRAZEN_I8},
    {1, 37, 1024, 3072, 1, 1, BRAZEN_F8}, {1, 37, 4096, 1024, 1, 1, BRAZEN_F8},
    // in FP32
    {1, 56, 64, 64, 3, 1, BRAZEN_F32}, {1, 14, 256, 256, 3, 1, BRAZEN_F32}, {1, 14, 1024, 256, 1, 1, BRAZEN_F32},
    {64, 56, 64, 256, 1, 1, BRAZEN_F32}, {64, 28, 128, 128, 3, 1, BRAZEN_F32}, {64, 14, 1024, 256, 1, 1, BRAZEN_F32},
    {1, 37, 384, 1536, 1, 1, BRAZEN_F32}, {1, 37, 1536, 384, 1, 1, BRAZEN_F32},
    // with a transformer's norms and epilogues
    {1, 37, 384, 1152, 1, 1, .kind = NORMED}, {1, 37, 384, 1536, 1, 1, .kind = NORMED_GELU},
    {1, 37, 768, 2304, 1, 1, .kind = NORMED}, {1, 37, 1024, 4096, 1, 1, .kind = NORMED_GELU},
    {1, 14, 768, 3072, 1, 1, .kind = NORMED_GELU}, {1, 14, 3072, 768, 1, 1, .kind = SKIP},
    {64, 14, 768, 2304, 1, 1, .kind = NORMED}, {64, 14, 768, 3072, 1, 1, .kind = NORMED_GELU},
    {64, 14, 3072, 768, 1, 1, .kind = SKIP}, {64, 14, 768, 768, 1, 1, .kind = SKIP},
    {64, 56, 96, 384, 1, 1, .kind = NORMED_GELU}, {64, 14, 384, 1536, 1, 1, .kind = NORMED_GELU},
    {32, 16, 1152, 4304, 1, 1, .kind = NORMED_GELU}, {64, 28, 768, 192, 1, 1, .kind = SKIP},
    // of detectors, segmenters and upscalers
    {1, 80, 128, 128, 3, 1}, {1, 40, 256, 512, 3, 2}, {1, 20, 768, 512, 1, 1}, {32, 80, 192, 128, 1, 1},
    {8, 128, 160, 32, 3, 1}, {8, 128, 256, 256, 3, 1}, {2, 16, 1280, 1280, 3, 1}, {128, 14, 672, 112, 1, 1},
    {16, 40, 256, 256, 3, 1}, {8, 50, 256, 256, 3, 1}, {16, 80, 256, 256, 3, 1}, {8, 65, 512, 2048, 1, 1},
    {128, 56, 24, 72, 1, 1}, {16, 160, 64, 128, 3, 2}, {8, 100, 256, 80, 3, 1}, {32, 16, 1024, 1024, 1, 1},
};
// clang-format on

enum {
    COSTS = sizeof(bz_product_costs) / sizeof(double),
    MOST = 64 * BZ_COUNT(problems) // timings of several runs may be joined
};

typedef struct {
    prepared_case prepared;
    int step; // of the product
    bz_product product;
} subject;

static void write_transformer_layer(const problem *p, char *text, size_t size) {
    const int rows = p->images * p->side * p->side;
    snprintf(text, size,
             "x = input f32[1,%d,%d]\n skip = input f32[1,%d,%d]\n w = random f32[%d,%d]\n"
             "gain = random f32[%d]\n m = MatMul(%s, w)\n y = Softmax(%s)\n output y",
             rows, p->channels, rows, p->columns, p->channels, p->columns, p->channels,
             p->kind == SKIP ? "Tanh(x)" : "LayerNormalization(Tanh(x), gain)",
             p->kind == SKIP     ? "Add(m, Softmax(skip))"
             : p->kind == NORMED ? "m"
                                 : "Gelu(m)");
}

static void write_convolution(const problem *p, char *text, size_t size) {
    const int pad = p->window / 2;
    snprintf(text, size,
             "x = input f32[%d,%d,%d,%d]\n w = random f32[%d,%d,%d,%d]\n"
             "c = Relu(Conv(Tanh(x), w, pads=[%d,%d,%d,%d], strides=[%d,%d]))\n"
             "y = MaxPool(c, kernel_shape=[4,4], strides=[4,4])\n output y",
             p->images, p->channels, p->side, p->side, p->columns, p->channels, p->window,
             p->window, pad, pad, pad, pad, p->stride, p->stride);
}

// Between two other nodes, so that its operand and its result lie as they do inside a model.
static subject prepare(const problem *p) {
    char text[512];
    const bool has_levels = bz_is_level_type(p->type);
    (p->kind == RELU ? write_convolution : write_transformer_layer)(p, text, sizeof text);
    subject s = {prepare_kernel_case(&(kernel_case){
        .text = text, .precision = has_levels ? 0 : p->type, .levels = has_levels ? p->type : 0})};
    while (!s.prepared.steps.items[s.step].node.op->factors) s.step++;
    bz_tensor_map map;
    REQUIRE(bz_describe_product(&s.prepared.steps.items[s.step].node, &s.product, &map));
    return s;
}

// ---- Timing ----

static void time_problem(int number, const bz_cuda_gpu *gpu, void *stream) {
    subject s = prepare(&problems[number]);
    bz_tiling tilings[BZ_MAX_TILINGS];
    bz_cuda_unit units[BZ_MAX_TILINGS];
    bz_candidates candidates;
    bz_scratch scratch;
    // The product alone, with its operands made noise like inputs.
    bz_kernel_steps steps = s.prepared.steps;
    steps.items += s.step, steps.count = 1;
    for (int i = 0; i < steps.items->node.in_count; i++)
        steps.items->node.in[i].value->producer = NULL;
    const int count = bz_choose_tilings(&s.product, &s.prepared.gpu, tilings);
    EXPECT_OK(bz_cuda_list_candidates(steps.items, &s.prepared.gpu, &candidates, err));
    const bz_candidate *list = candidates.list.items; // Hopper's come first, in the same order
    for (int i = 0; i < count; i++) units[i] = (bz_cuda_unit){list[i].name, list[i].source};
    EXPECT_OK(bz_cuda_compile(units, count, &(bz_nvrtc_options){&s.prepared.gpu}, err));
    EXPECT_OK(bz_make_scratch(&steps, stream, &s.prepared.arena, &scratch, err));
    for (int i = 0; i < count; i++) {
        const bz_tiling *t = &tilings[i];
        bz_kernel kernel;
        bz_launch launch;
        double microseconds;
        REQUIRE(list[i].estimate == t->estimate);
        EXPECT_OK(bz_load_kernel(gpu, units[i].code, &kernel, err));
        EXPECT_OK(bz_candidate_launch(&list[i], &kernel, true, scratch.words[0], &launch, err));
        EXPECT_OK(bz_time_launch(&launch, t->estimate, INFINITY, stream, &microseconds, err));
        printf("%d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %.2f\n", number, t->groups, t->blocks,
               t->bn, t->teams, t->splits, t->paired, t->patched, t->tile_w, t->tile_h,
               (int)t->row_tiles, t->warpgroups.occupancy, t->direct, t->skew, t->resident,
               microseconds);
        bz_unload_kernel(&kernel);
    }
    bz_free_scratch(&scratch);
    bz_cuda_free_code(units, count);
    bz_free_candidates(&candidates);
    free_prepared_case(&s.prepared);
}

static void time_problems(int first, int end) {
    const bz_cuda_gpu *gpu;
    void *stream;
    EXPECT_OK(bz_cuda_find(0, &gpu, err));
    EXPECT_OK(bz_cuda_enter(gpu, err));
    EXPECT_OK(BZ_CUDA(err, cuStreamCreate, &stream, BZ_STREAM_NON_BLOCKING));
    printf("# %s: problem groups blocks bn teams splits paired patched tile_w tile_h row_tiles "
           "occupancy direct skew resident microseconds\n",
           gpu->name);
    for (int i = first; i < bz_min(end, BZ_COUNT(problems)); i++) time_problem(i, gpu, stream);
    bz_cuda_leave();
}

// ---- Fitting ----

typedef struct {
    int problem;
    bz_tiling tiling;
    double microseconds, weight;
} timing;

static bz_target h100;
static bz_product products[BZ_COUNT(problems)];
static timing timings[MOST];
static int timing_count;

static void read_timings(void) {
    char line[256];
    while (timing_count < MOST && fgets(line, sizeof line, stdin)) {
        if (line[0] == '#') continue;
        int n[15];
        char *rest = line;
        for (int i = 0; i < BZ_COUNT(n); i++) n[i] = (int)strtol(rest, &rest, 10);
        REQUIRE(n[0] >= 0 && n[0] < BZ_COUNT(problems));
        timing *t = &timings[timing_count];
        *t = (timing){n[0],
                      {n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8], n[9], n[12], n[13], n[14],
                       .row_tiles = n[10]},
                      strtod(rest, NULL)};
        timing_count += bz_complete_tiling(&products[t->problem], &h100, n[11], &t->tiling);
    }
    for (timing *t = timings; t < timings + timing_count; t++) {
        double best = t->microseconds;
        for (const timing *other = timings; other < timings + timing_count; other++)
            if (other->problem == t->problem) best = fmin(best, other->microseconds);
        t->weight = best / t->microseconds;
    }
}

// Each constant is its present value times e to the power of its parameter.
static bz_product_costs costs_at(const double *parameters) {
    bz_product_costs costs = bz_h100_costs;
#define COST(name, value) costs.name *= exp(*parameters++);
#include "compile/cuda/hopper/product_costs.def"
#undef COST
    return costs;
}

static double estimate(const timing *t, const bz_product_costs *costs) {
    return bz_estimate_tiling(&products[t->problem], &h100, &t->tiling, costs);
}

// The order within a problem matters most, and above all among its fastest tilings. A pull towards
// the present values holds those that the timings say little about.
static int residuals(void *unused, int count, int parameter_count, const double *parameters,
                     double *out, int flag) {
    (void)unused, (void)count, (void)flag;
    const bz_product_costs costs = costs_at(parameters);
    double sums[BZ_COUNT(problems)] = {0}, weights[BZ_COUNT(problems)] = {0};
    for (int i = 0; i < timing_count; i++) {
        out[i] = log(estimate(&timings[i], &costs) / timings[i].microseconds);
        sums[timings[i].problem] += out[i] * timings[i].weight;
        weights[timings[i].problem] += timings[i].weight;
    }
    for (int i = 0; i < timing_count; i++) {
        const int own = timings[i].problem;
        out[i] = (out[i] - 0.75 * sums[own] / weights[own]) * timings[i].weight;
    }
    for (int i = 0; i < parameter_count; i++) out[timing_count + i] = 0.08 * parameters[i];
    return 0;
}

// What matters is how much slower than the best timed tiling the model's own choice is.
static void print_quality(const char *title, const bz_product_costs *costs) {
    double squares = 0, loss = 0;
    for (int number = 0; number < BZ_COUNT(problems); number++) {
        double best = INFINITY, chosen = INFINITY, lowest = INFINITY;
        for (const timing *t = timings; t < timings + timing_count; t++) {
            if (t->problem != number) continue;
            const double own = estimate(t, costs);
            squares += pow(log(own / t->microseconds), 2);
            best = fmin(best, t->microseconds);
            if (own < lowest) chosen = t->microseconds;
            lowest = fmin(lowest, own);
        }
        loss += chosen / best - 1;
    }
    printf("%s: estimates are %.1f%% off, and first choices %.1f%% slower than the best\n", title,
           100 * sqrt(squares / timing_count), 100 * loss / BZ_COUNT(problems));
}

static void fit(void) {
    h100 = bz_cuda_target(90);
    for (int i = 0; i < BZ_COUNT(problems); i++) {
        subject s = prepare(&problems[i]);
        products[i] = s.product;
        free_prepared_case(&s.prepared);
    }
    read_timings();
    static double parameters[COSTS], errors[MOST + COSTS], work[(MOST + COSTS + 6) * (COSTS + 1)];
    int pivots[COSTS];
    REQUIRE(lmdif1(residuals, NULL, timing_count + COSTS, COSTS, parameters, errors, 1e-6, pivots,
                   work, BZ_COUNT(work)) > 0);
    const bz_product_costs fitted = costs_at(parameters);
#define COST(name, value)                                                                          \
    printf("%-24s %10.3g, now %.3g\n", #name, fitted.name, bz_h100_costs.name);
#include "compile/cuda/hopper/product_costs.def"
#undef COST
    print_quality("Now", &bz_h100_costs);
    print_quality("Fitted", &fitted);
}

int main(int argc, char **argv) {
    const bool times = argc >= 2 && strcmp(argv[1], "time") == 0;
    if (times && argc == 2) time_problems(0, BZ_COUNT(problems));
    else if (times && argc == 4)
        time_problems((int)strtol(argv[2], NULL, 10), (int)strtol(argv[3], NULL, 10));
    else if (argc == 2 && strcmp(argv[1], "fit") == 0) fit();
    else return fputs("usage: hopper_costs time [FIRST END] | fit\n", stderr), 2;
    return 0;
}
