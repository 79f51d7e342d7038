// A spelled-out LayerNorm is found in two steps: the division by the root mean square, which alone
// is RMSNorm, and then the mean that was taken from its operand.
#include "passes/rules.h"
#include "passes/tools/site.h"

#include <math.h>

#define MOST_UNROLLED 4 // a shorter sum ends up in an epilogue, which is better still

// sqrt(v) -> v. With `inverse`, 1 / sqrt(v) -> v.
static bool peel_root(const bz_site *site, bool inverse, bz_site *radicand) {
    const bz_scalar function = bz_function_of(site);
    const bz_site a = bz_argument(site, 0), b = bz_argument(site, 1);
    if (function == BZ_DIV)
        return inverse && bz_equals_literal(&a, 1) && peel_root(&b, false, radicand);
    *radicand = a;
    if (function == BZ_POW) return bz_equals_literal(&b, inverse ? -0.5 : 0.5);
    return function == BZ_SQRT && !inverse;
}

// max(length, least) -> length, as in `normalize`. Lengths of FP16 are 0 or far above such a bound,
// so it may as well be added to their squares.
static bz_site peel_least_length(const bz_site *site, double *least) {
    const bz_site bound = bz_argument(site, 1);
    if (bz_function_of(site) == BZ_MAX && bz_is_literal(&bound, least) && *least > 1e-15 &&
        *least <= 1e-10)
        return bz_argument(site, 0);
    *least = 0;
    return *site;
}

static bool match_quotient(const bz_site *site, bz_site *x, bz_site *radicand, double *least) {
    const bz_scalar function = bz_function_of(site);
    if (function != BZ_MUL && function != BZ_DIV) return false;
    for (int side = 0; side < (function == BZ_MUL ? 2 : 1); side++) {
        bz_site other = bz_argument(site, 1 - side);
        if (function == BZ_DIV) other = peel_least_length(&other, least);
        *x = bz_argument(site, side);
        if (x->view.value && peel_root(&other, function == BZ_MUL, radicand)) return true;
    }
    return false;
}

static bz_site peel_epsilon(const bz_site *site, double *epsilon) {
    for (int side = 0; side < 2 && bz_function_of(site) == BZ_ADD; side++) {
        const bz_site other = bz_argument(site, 1 - side);
        if (bz_is_literal(&other, epsilon)) return bz_argument(site, side);
    }
    *epsilon = 0;
    return *site;
}

static const bz_node *mean_producer(bz_view view) {
    const bz_node *reduce = bz_plain_producer(view, &bz_op_reduce);
    return reduce && reduce->params.combine == BZ_COMBINE_MEAN ? reduce : NULL;
}

// Whether each element of `x` meets, in `mean`, the mean of its own group of `reduced`, which is
// the same data as an [A,N,C] operand of that Reduce. Gives the way from those indices to x's.
static bool meets_own_mean(bz_view x, bz_view mean, bz_view reduced, brazen_shape shape,
                           bz_layout *to_x) {
    const bz_layout own = bz_layout_strided(3, shape.dims, (int64_t[]){shape.dims[2], 0, 1}, 0);
    bz_layout met;
    return x.value == reduced.value && bz_relate_layouts(&x.layout, &reduced.layout, to_x) &&
           bz_layout_compose(&mean.layout, to_x, &met) && bz_same_layout(&met, &own);
}

// From the indices of rows [A*C,N] to those of [A,N,C].
static bz_layout rows_to_groups(brazen_shape shape) {
    const int64_t n = shape.dims[1], c = shape.dims[2];
    return bz_layout_strided(3, (int64_t[]){shape.dims[0], c, n}, (int64_t[]){n * c, 1, c}, 0);
}

// x / sqrt(mean(x * x) + epsilon) -> Norm(x). With a sum, it is that times a factor.
bool bz_find_norm(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    const bz_site root = bz_site_of(bz_result_view(map));
    bz_site x, radicand;
    double least = 0;
    if (root.map != map || !match_quotient(&root, &x, &radicand, &least)) return false;
    const bool is_fp16 = options->precision == BRAZEN_F16 && x.view.value->producer &&
                         !bz_widened_type(graph, x.view.value, options);
    if (least && (!is_fp16 || graph->is_for_export)) return false;
    bz_op_params params = {0};
    const bz_site variance = peel_epsilon(&radicand, &params.epsilon);
    const bz_node *reduce = bz_plain_producer(variance.view, &bz_op_reduce);
    if (!reduce) return false;
    const bool is_sum = reduce->params.combine == BZ_COMBINE_SUM && !graph->is_for_export &&
                        reduce->in[0].shape.dims[1] > MOST_UNROLLED;
    if ((!is_sum && !mean_producer(variance.view)) || !(params.epsilon >= 0) ||
        isinf(params.epsilon))
        return false;
    const bz_site square = bz_site_of(reduce->in[0]);
    const bz_site a = bz_argument(&square, 0), b = bz_argument(&square, 1);
    if (bz_function_of(&square) != BZ_MUL || !bz_same_site(&a, &b)) return false;

    const brazen_shape shape = reduce->in[0].shape;
    const bz_layout to_groups = rows_to_groups(shape);
    bz_layout to_map, rows_to_map, to_rows;
    bz_view rows;
    if (!meets_own_mean(x.view, variance.view, a.view, shape, &to_map) ||
        !bz_layout_compose(&to_map, &to_groups, &rows_to_map) ||
        !bz_layout_invert(&rows_to_map, &to_rows) ||
        !bz_reindex(x.view, &rows_to_map, BZ_SHAPE(shape.dims[0] * shape.dims[2], shape.dims[1]),
                    &rows))
        return false;
    const double count = is_sum ? (double)shape.dims[1] : 1;
    params.epsilon = (params.epsilon + least * least) / count;
    bz_view result = bz_emit(graph, &bz_op_norm, &params, &rows, 1);
    if (is_sum)
        result = bz_binary(graph, BZ_MUL, result, bz_float_constant(graph, 1 / sqrt(count)));
    bz_replace_result(graph, map, bz_restride(graph, result, map->shape, &to_rows));
    return true;
}

// Norm(x - mean(x)) -> a centred Norm(x).
bool bz_find_centring(bz_graph *graph, bz_node *norm, const bz_pass_options *options) {
    (void)options;
    const bz_site difference = bz_site_of(norm->in[0]);
    if (bz_function_of(&difference) != BZ_SUB || !bz_is_plain(norm)) return false;
    const bz_site x = bz_argument(&difference, 0), mean = bz_argument(&difference, 1);
    const bz_node *reduce = mean_producer(mean.view);
    if (!reduce || !x.view.value) return false;

    const brazen_shape shape = reduce->in[0].shape;
    const int64_t columns = norm->shape.dims[1];
    bz_layout to_norm, rows, within;
    if (shape.dims[1] != columns ||
        !meets_own_mean(x.view, mean.view, bz_site_of(reduce->in[0]).view, shape, &to_norm) ||
        !bz_layout_split(&mean.view.layout, columns, &rows, &within) || !bz_is_broadcast(&within))
        return false;
    bz_op_params params = norm->params;
    params.centred = true;
    const bz_view operand = {x.view.value, norm->shape, x.view.layout};
    bz_replace_result(graph, norm, bz_emit(graph, &bz_op_norm, &params, &operand, 1));
    return true;
}
