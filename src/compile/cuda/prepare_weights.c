#include "compile/cuda/prepare_weights.h"

#include "base/number.h"
#include "base/threads.h"
#include "compile/cuda/hopper/hopper.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

bz_weight_order bz_plain_weight_order(brazen_shape shape) {
    return (bz_weight_order){
        .shape = shape,
        .planes = 1,
        .rows_together = 1,
        .strides = {bz_elements_between(shape, 2, shape.rank), 0, shape.dims[shape.rank - 1]}};
}

// A normalised input sums to zero, so this changes no result. It lets a kernel multiply the input
// before it knows the mean.
static void centre(float *weights, int64_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += weights[i];
    const float mean = (float)(sum / (double)count);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) weights[i] -= mean;
}

// One output's weights. `scratch` has room for them in FP32.
static void store_output(const bz_node *node, int64_t output, const bz_weight_order *order,
                         float *scratch, brazen_dtype dtype, char *to) {
    const bz_view w = node->in[1];
    const int64_t k_size = bz_elements(w.shape) / w.shape.dims[0];
    const int64_t channels = w.shape.dims[w.shape.rank - 1] / order->planes;
    const int64_t width = w.shape.rank == 4 ? w.shape.dims[2] : 1;
    bz_layout_read(BRAZEN_F32, scratch, w.value->dtype, w.value->data, &w.layout, output * k_size,
                   k_size);
    if (node->params.normalize_input && !node->params.keeps_mean) centre(scratch, k_size);
    for (int64_t run = 0; run < k_size / channels; run++) {
        const int64_t tap = run / order->planes, y = tap / width;
        const int64_t at = y / order->rows_together * order->strides[0] +
                           y % order->rows_together * order->strides[1] +
                           tap % width * order->strides[2] +
                           run % order->planes * order->strides[3];
        bz_convert(dtype, to + at * (int64_t)brazen_dtype_size(dtype), BRAZEN_F32,
                   scratch + run * channels, channels);
    }
}

typedef struct {
    const bz_node *node;
    const bz_weight_order *order;
    bz_view to;
    char *data;
    atomic_bool out_of_memory;
} reordering;

static void reorder_output(void *job, int64_t output) {
    reordering *r = job;
    const brazen_dtype dtype = r->to.value->dtype;
    const int64_t k_size = bz_elements(r->order->shape) / r->order->shape.dims[0];
    const int64_t at = bz_layout_at(&r->to.layout, output * k_size);
    float *scratch = malloc((size_t)k_size * sizeof *scratch);
    if (!scratch) r->out_of_memory = true;
    else
        store_output(r->node, output, r->order, scratch, dtype,
                     r->data + at * (int64_t)brazen_dtype_size(dtype));
    free(scratch);
}

static bz_view reordered(bz_graph *graph, const bz_node *node, brazen_dtype dtype,
                         const bz_weight_order *order) {
    const int64_t outputs = order->shape.dims[0], k_size = bz_elements(order->shape) / outputs;
    void *data;
    bz_view w = bz_new_constant(graph, dtype, order->shape, &data);
    if (!data) return w;
    if (order->for_hopper) w.layout = bz_hopper_weight_layout(node, k_size);
    reordering job = {node, order, w, data};
    bz_parallel_for(bz_threads_if(outputs * k_size > 1 << 16), outputs, reorder_output, &job);
    return job.out_of_memory ? bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory") : w;
}

static bz_view dense_as(bz_graph *graph, bz_view view, brazen_dtype dtype) {
    return view.value->dtype == dtype && bz_is_dense(view) ? view
                                                           : bz_materialize(graph, view, dtype);
}

void bz_prepare_weights(bz_graph *graph, bz_node *node, brazen_dtype dtype,
                        const bz_weight_order *order) {
    const bz_view w = node->in[1];
    if (graph->status != BRAZEN_OK) return;
    const bool is_ready = w.value->dtype == dtype && bz_is_dense(w) && !order->for_hopper &&
                          !node->params.normalize_input && order->rows_together == 1 &&
                          order->planes == 1 && bz_same_shape(w.shape, order->shape);
    const bool must_reorder = !is_ready && bz_is_constant(w) && bz_elements(w.shape) > 0;
    bz_set_operand(graph, node, 1,
                   must_reorder ? reordered(graph, node, dtype, order) : dense_as(graph, w, dtype));
    for (int i = 2; i < node->main_count; i++)
        bz_set_operand(graph, node, i, dense_as(graph, node->in[i], BRAZEN_F32));
}
