#include "precision/size_class.h"

#include "graph/core/ops.h"

#include <math.h>
#include <string.h>

enum {
    LONGEST_SAFE_SOFTMAX = 1 << 14, // the mean weight of a longer one is subnormal in FP16
    LARGEST_PLAIN_CONSTANT = 16,    // position tables stay below it, and coordinates do not
    MOST_ELEMENTS_READ = 4096,      // of a constant
    MOST_MAPS_AFTER_SOFTMAX = 4,
    LARGEST_LOCAL_WINDOW = 64, // in pixels; a larger one may be a whole picture's statistic
};

static void add_magnitude(bz_hash *hash, double number) {
    int exponent = 0;
    if (isfinite(number)) frexp(number, &exponent);
    *hash = bz_hash_more(*hash, &exponent, sizeof exponent);
}

static double estimate_peak(const bz_value *constant) {
    const int64_t step = 1 + constant->elements / MOST_ELEMENTS_READ;
    double peak = 0;
    for (int64_t i = constant->elements - 1; i >= 0; i -= step)
        peak = fmax(peak, fabs(bz_load_float(constant->dtype, constant->data, i)));
    return peak;
}

static void add_constants(bz_hash *hash, const bz_node *node) {
    for (int i = 0; i < node->epilogue.count; i++) {
        const bz_term *term = &node->epilogue.terms[i];
        if (term->function == BZ_LITERAL && term->is_float) add_magnitude(hash, term->number);
    }
    for (int i = node->main_count; i < node->in_count; i++) {
        if (!bz_is_constant(node->in[i]) || !bz_holds_floats(node->in[i])) continue;
        const double peak = estimate_peak(node->in[i].value);
        if (peak > LARGEST_PLAIN_CONSTANT || node->in[i].value->elements == 1)
            add_magnitude(hash, peak);
    }
}

// A product with these is a weighted mean. Guards against NaN and copies may lie between.
static bool holds_probabilities(const bz_value *value, int maps) {
    const bz_node *node = value->producer;
    if (!node || node->op == &bz_op_softmax) return node;
    for (int i = 0; node->op == &bz_op_map && maps > 0 && i < node->in_count; i++)
        if (holds_probabilities(node->in[i].value, maps - 1)) return true;
    return false;
}

// How many terms it adds or multiplies without normalising them, or 0.
static int64_t count_terms(const bz_node *node) {
    if (node->op == &bz_op_reduce || node->op == &bz_op_scan) {
        const bz_combine combine = node->params.combine;
        const bool grows = combine == BZ_COMBINE_SUM || combine == BZ_COMBINE_PRODUCT;
        return grows ? node->in[0].shape.dims[1] : 0;
    }
    if (node->op == &bz_op_scatter)
        return node->params.combine == BZ_COMBINE_SUM ? node->in[1].shape.dims[1] : 0;
    if (node->op != &bz_op_linear && node->op != &bz_op_matmul) return 0;
    for (int i = 0; i < 2; i++)
        if (holds_probabilities(node->in[i].value, MOST_MAPS_AFTER_SOFTMAX)) return 0;
    return node->in[0].shape.dims[node->in[0].shape.rank - 1];
}

// Over a pale picture, much of a variance is the borders', whose share goes with the side.
static void add_statistic(bz_hash *hash, int64_t pixels) {
    add_magnitude(hash, sqrt((double)pixels));
}

// The only value that it reads besides constants. NULL for none, or with `*has_several` for more.
static const bz_value *sole_variable(const bz_node *node, bool *has_several) {
    const bz_value *found = NULL;
    *has_several = false;
    for (int i = 0; i < node->in_count; i++) {
        if (bz_is_constant(node->in[i])) continue;
        *has_several |= found && found != node->in[i].value;
        found = node->in[i].value;
    }
    return *has_several ? NULL : found;
}

// Adds each reduction that an operand is a function of alone, looking through one concatenation.
// NOLINTNEXTLINE(misc-no-recursion): once
static void add_reductions_behind(bz_hash *hash, const bz_node *node) {
    for (int i = 0; i < node->in_count; i++) {
        bool has_several;
        for (const bz_value *value = node->in[i].value; value && value->producer;
             value = sole_variable(value->producer, &has_several)) {
            const bz_node *producer = value->producer;
            if (producer->op == &bz_op_reduce) add_statistic(hash, producer->in[0].shape.dims[1]);
            if (producer->op != &bz_op_concat) continue;
            if (node->op != &bz_op_concat) add_reductions_behind(hash, producer);
            break;
        }
    }
}

// A norm may be spelled out in any way, so every reduction counts whose result meets another
// variable. A classifier's pooling, which only layers with weights read, does not.
static void add_statistics(bz_hash *hash, const bz_node *node) {
    bool has_several;
    sole_variable(node, &has_several);
    if (has_several && node->op != &bz_op_concat) add_reductions_behind(hash, node);
    if (node->op == &bz_op_norm) add_statistic(hash, node->shape.dims[1]);
    const int *window = node->params.window.size;
    const int64_t pixels = node->op == &bz_op_pool ? (int64_t)window[0] * window[1]
                           : node->op == &bz_op_resize
                               ? node->in[1].shape.dims[1] * node->in[3].shape.dims[1]
                               : 0;
    if (pixels > LARGEST_LOCAL_WINDOW) add_statistic(hash, pixels);
}

static void add_node(bz_hash *hash, const bz_node *node) {
    const int64_t terms = count_terms(node);
    if (terms) add_magnitude(hash, (double)terms);
    if (node->op == &bz_op_softmax)
        add_magnitude(hash, (double)bz_max(node->shape.dims[1], LONGEST_SAFE_SOFTMAX));
    add_statistics(hash, node);
    add_constants(hash, node);
}

bz_hash bz_find_size_class(const bz_graph *graph) {
    bz_hash hash = {0};
    for (const bz_node *node = graph->first; node; node = node->next)
        if (bz_holds_floats(node->out[0])) add_node(&hash, node);
    for (int i = 0; i < graph->outputs.count; i++) {
        const char *name = graph->outputs.items[i].name;
        hash = bz_hash_more(hash, name, strlen(name) + 1);
    }
    return hash;
}
