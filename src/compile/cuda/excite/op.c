// The op and its tactic.
#include "compile/cuda/draft.h"
#include "compile/cuda/excite/excite.h"

#include <math.h>

static double relu(double x) { return fmax(x, 0); }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
static double clamp(double x) { return fmin(fmax(x, 0), 1); }
static double hard_sigmoid(double x) { return clamp(x / 6 + 0.5); }

const bz_curve bz_curves[] = {{relu, "larger(x, 0.f)"},
                              {sigmoid, "1 / (1 + expf(-x))"},
                              {silu, "x / (1 + expf(-x))"},
                              {clamp, "smaller(larger(x, 0.f), 1.f)"},
                              {hard_sigmoid, "smaller(larger(x / 6 + 0.5f, 0.f), 1.f)"}};

static brazen_status infer(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err) {
    (void)err;
    *shape = node->in[0].shape;
    *dtype = BRAZEN_F32;
    return BRAZEN_OK;
}

// to = curve(weights from + bias).
static void apply_layer(const bz_array *weights, const bz_array *bias, const bz_curve *curve,
                        const bz_scalar_value *from, bz_scalar_value *to) {
    const int64_t inputs = weights->shape.dims[1];
    for (int64_t row = 0; row < weights->shape.dims[0]; row++) {
        double sum = bias->elements[row].number;
        for (int64_t i = 0; i < inputs; i++)
            sum += weights->elements[row * inputs + i].number * from[i].number;
        to[row].number = curve->at(sum);
    }
}

// An image's first row of results holds its means, and its first row of x the hidden layer.
static void reference(const bz_op_params *params, const bz_array *in, int count, bz_array *result) {
    (void)count;
    const int64_t pixels = result->shape.dims[1], channels = result->shape.dims[2];
    for (int64_t image = 0; image < result->shape.dims[0]; image++) {
        bz_scalar_value *x = in->elements + image * pixels * channels;
        bz_scalar_value *out = result->elements + image * pixels * channels;
        for (int64_t i = 0; i < pixels * channels; i++)
            out[i % channels].number += x[i].number / (double)pixels;
        apply_layer(&in[1], &in[2], &bz_curves[params->count / BZ_CURVE_COUNT], out, x);
        apply_layer(&in[3], &in[4], &bz_curves[params->count % BZ_CURVE_COUNT], x, out);
        for (int64_t i = channels; i < pixels * channels; i++) out[i] = out[i - channels];
    }
}

const bz_op bz_op_excite = {.name = "Excite", .infer = infer, .reference = reference};

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    (void)gpu;
    const int64_t *x = node->shape.dims, hidden = node->in[1].shape.dims[0];
    const int64_t runs = bz_ceil_div(x[2] / 8, BZ_EXCITE_BLOCKS);
    bz_kernel_draft draft;
    if (!bz_begin_draft(&draft, candidates, node, x[0], 512, (int)bz_ceil_div(x[2] / 8, runs),
                        "general.excite"))
        return;
    BZ_DEFINE(draft.source, {"PIXELS", x[1]}, {"CHANNELS", x[2]}, {"HIDDEN", hidden},
              {"RUNS", runs});
    fprintf(draft.source,
            "INLINE float inner(float x) { return %s; }\n"
            "INLINE float outer(float x) { return %s; }\n",
            bz_curves[node->params.count / BZ_CURVE_COUNT].source,
            bz_curves[node->params.count % BZ_CURVE_COUNT].source);
    for (int i = 0; i < 5; i++)
        bz_cuda_write_reader(draft.source, node, i, i == 2 || i == 3 ? hidden : x[2],
                             i < 2 ? 8 : 1);
    bz_cuda_write_epilogue(draft.source, node, x[2], 8);
    bz_end_draft(&draft, "cluster.cuh excite.cu", 2 + bz_memory_estimate(node));
}

const bz_tactic bz_excite_tactic = {&bz_op_excite, false, offer};
