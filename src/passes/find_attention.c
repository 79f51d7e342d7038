// MatMul(Softmax(MatMul(q, k)), v) -> Attention, with any scales, biases and masks on the way.
#include "base/key_pattern.h"
#include "passes/rules.h"
#include "passes/tools/site.h"

#include <math.h>

#define MAX_ADDENDS 4
#define MAX_STEPS 8

// Adds `factor` times `view` or, for a mask, `factor` itself where `view` equals `hides_when`.
typedef struct {
    bz_view view;
    double factor;
    bool is_mask, hides_when;
} addend;

// scale * gain * product + addends
typedef struct {
    const bz_node *product;
    double scale;
    bz_view gain; // a temperature for each head, as in cosine attention; or the null view
    addend addends[MAX_ADDENDS];
    int count;
} scores;

static bool match_scores(const bz_site *site, double factor, int steps, scores *found);

static bool match_beside(const bz_site *site, double factor, int steps, addend other,
                         scores *found) {
    if (!other.view.value || found->count == MAX_ADDENDS) return false;
    found->addends[found->count++] = other;
    if (match_scores(site, factor, steps, found)) return true;
    found->count--;
    return false;
}

// Whether it is the same for all keys, so that it can scale the queries instead.
static bool is_gain(bz_view factors, const bz_node *product) {
    factors.shape = product->shape;
    return bz_holds_floats(factors) && bz_repeats_along(factors, 2);
}

static bool match_scores(const bz_site *site, double factor, int steps, scores *found) {
    found->product = bz_dense_producer(site->view, &bz_op_matmul);
    found->scale = factor;
    if (found->product || steps-- == 0) return found->product;
    bz_site rest;
    if (bz_peel_factor(site, &rest, &factor)) return match_scores(&rest, factor, steps, found);

    const bz_scalar function = bz_function_of(site);
    for (int side = 0; side < 2; side++) {
        const bz_site inner = bz_argument(site, side), other = bz_argument(site, 1 - side);
        if (function == BZ_MUL && other.view.value && bz_is_constant(other.view)) {
            found->product = bz_dense_producer(inner.view, &bz_op_matmul);
            if (found->product && is_gain(other.view, found->product)) {
                found->gain = other.view;
                return true;
            }
        }
        addend extra = {other.view, function == BZ_SUB ? -factor : factor};
        double fill;
        if (function == BZ_SELECT && bz_is_literal(&other, &fill) &&
            (float)(fill * factor) <= BZ_MASKING_BIAS)
            extra = (addend){bz_argument(site, 2).view, fill * factor, true, side == 1};
        else if (function != BZ_ADD && (function != BZ_SUB || side == 1)) continue;
        if (match_beside(&inner, factor, steps, extra, found)) return true;
    }
    return false;
}

// Exporters write where(isnan(p), 0, p) for rows that are all masked, as Attention defines them.
static bz_view skip_nan_guard(bz_view view) {
    const bz_site site = bz_site_of(view);
    if (bz_function_of(&site) != BZ_SELECT) return site.view;
    const bz_site zero = bz_argument(&site, 0), kept = bz_argument(&site, 1);
    const bz_site test = bz_argument(&site, 2);
    const bz_site a = bz_argument(&test, 0), b = bz_argument(&test, 1);
    const bool is_guard = bz_equals_literal(&zero, 0) && bz_function_of(&test) == BZ_NOT_EQUAL &&
                          bz_same_site(&a, &kept) && bz_same_site(&b, &kept);
    return is_guard ? kept.view : site.view;
}

static bool is_usable_scale(double scale) { return scale > 1e-20 && scale < 1e20; }

static bz_view take_scale(bz_view view, double *scale) {
    bz_site site = bz_site_of(view), rest;
    for (double factor = *scale; bz_peel_factor(&site, &rest, &factor); site = rest) {
        if (!rest.view.value || !is_usable_scale(factor)) break;
        view = rest.view;
        *scale = factor;
    }
    return view;
}

// A MatMul has one batch axis. Heads are its fastest part, if they lie within q's rows.
static int64_t count_heads(bz_view q, int64_t queries, int64_t width) {
    bz_layout batches, within;
    if (!bz_layout_split(&q.layout, queries * width, &batches, &within) || batches.digits == 0)
        return 1;
    return batches.sizes[batches.digits - 1];
}

// How often all addends repeat along the batch, as the masks of windows do for each image.
static int64_t count_repeats(const scores *found, int64_t batch) {
    int64_t repeats = batch;
    for (int i = 0; i < found->count; i++) {
        const bz_layout *layout = &found->addends[i].view.layout;
        int64_t own = layout->digits && layout->strides[0] == 0 ? layout->sizes[0] : 1;
        while (own) { // their greatest common divisor
            const int64_t rest = repeats % own;
            repeats = own;
            own = rest;
        }
    }
    return repeats;
}

// Such as a table for each head and a mask for each of many windows. Both have every axis.
static bool are_better_apart(bz_view a, bz_view b) {
    enum { LARGE = 1 << 20 };
    int64_t whole = 1;
    for (int axis = 0; axis < a.shape.rank; axis++)
        whole *= bz_max(a.shape.dims[axis], b.shape.dims[axis]);
    return whole >= LARGE && whole >= 2 * (bz_elements(a.shape) + bz_elements(b.shape));
}

// From the product outwards, since a mask also hides what was added before it. Without one,
// inwards: the outer addends are mostly alike, and sum to no more than one of them. Returns
// how many terms of the bias it made.
static int sum_addends(bz_graph *graph, const scores *found, brazen_shape whole, bz_view *terms) {
    const int64_t *dims = whole.dims, repeats = count_repeats(found, dims[0]);
    const brazen_shape shape = BZ_SHAPE(repeats, dims[0] / repeats, dims[1], dims[2], dims[3]);
    bz_view sum = {0};
    int count = 0;
    bool has_mask = false;
    for (int i = 0; i < found->count; i++) has_mask |= found->addends[i].is_mask;
    for (int i = 0; i < found->count; i++) {
        const addend *extra = &found->addends[has_mask ? found->count - 1 - i : i];
        const bz_view factor = bz_float_constant(graph, extra->factor);
        bz_view term = bz_reshape(graph, extra->view, shape);
        // Axes that only repeat are left out, so that the sum stays small.
        for (int axis = 0; axis < shape.rank; axis++)
            if (bz_repeats_along(term, axis)) term = bz_slice(graph, term, axis, 0, 1, 1);
        if (extra->is_mask) {
            const bz_view shown = sum.value ? sum : bz_float_constant(graph, 0);
            sum = extra->hides_when ? bz_select(graph, term, factor, shown)
                                    : bz_select(graph, term, shown, factor);
            continue;
        }
        if (extra->factor != 1) term = bz_binary(graph, BZ_MUL, term, factor);
        if (!has_mask && i + 1 == found->count && sum.value && are_better_apart(term, sum))
            terms[count++] = term;
        else sum = sum.value ? bz_binary(graph, BZ_ADD, term, sum) : term;
    }
    terms[count++] = sum;
    for (int i = 0; i < count; i++)
        terms[i] = bz_reshape(graph, bz_broadcast(graph, terms[i], shape), whole);
    return count;
}

bool bz_find_attention(bz_graph *graph, bz_node *mix, const bz_pass_options *options) {
    (void)options;
    const bz_node *softmax = bz_dense_producer(skip_nan_guard(mix->in[0]), &bz_op_softmax);
    const int64_t batches = mix->shape.dims[0], queries = mix->shape.dims[1];
    const int64_t keys = mix->in[0].shape.dims[2];
    if (!softmax || softmax->shape.dims[1] != keys || !bz_is_plain(mix) ||
        !bz_only_feeds(graph, softmax->out[0].value, mix))
        return false;
    const bz_site site = bz_site_of(softmax->in[0]);
    scores found = {0};
    if (!match_scores(&site, 1, MAX_STEPS, &found) || !is_usable_scale(found.scale) ||
        !bz_same_shape(found.product->shape, BZ_SHAPE(batches, queries, keys)) ||
        !bz_is_float(found.product->out[0].value->dtype) ||
        !bz_only_feeds(graph, found.product->out[0].value, softmax))
        return false;

    bz_op_params params = {.scale = found.scale};
    for (int i = 0; i < found.count; i++) params.bias_masks |= found.addends[i].is_mask;
    const int64_t width = found.product->in[0].shape.dims[2];
    bz_view q = take_scale(found.product->in[0], &params.scale);
    const bz_view k = take_scale(found.product->in[1], &params.scale);
    const bz_view v = bz_transpose(graph, mix->in[1], (int[]){0, 2, 1});
    const int64_t heads = count_heads(q, queries, width), batch = batches / heads;
    if (found.gain.value) {
        const bz_view gains = bz_reshape(graph, found.gain, found.product->shape);
        q = bz_binary(graph, BZ_MUL, bz_reshape(graph, q, found.product->in[0].shape),
                      bz_slice(graph, gains, 2, 0, 1, 1));
    }
    bz_view in[BZ_FIRST_BIAS + BZ_MOST_BIAS_TERMS] = {
        bz_reshape(graph, q, BZ_SHAPE(batch, heads, queries, width)),
        bz_reshape(graph, k, BZ_SHAPE(batch, heads, keys, width)),
        bz_reshape(graph, v, BZ_SHAPE(batch, heads, keys, mix->shape.dims[2]))};
    const brazen_shape whole = BZ_SHAPE(batch, heads, queries, keys);
    const int terms = found.count ? sum_addends(graph, &found, whole, in + BZ_FIRST_BIAS) : 0;
    const bz_view result = bz_emit(graph, &bz_op_attention, &params, in, BZ_FIRST_BIAS + terms);
    bz_inherit_modules(graph, result, found.product);
    bz_replace_result(graph, mix, bz_transpose(graph, result, (int[]){0, 2, 1, 3}));
    return true;
}

static bool has_strides(const bz_view *view, brazen_shape shape) {
    int64_t strides[BRAZEN_MAX_RANK];
    return bz_layout_strides(&view->layout, shape, strides);
}

// Some models give Attention their images and heads as one axis. Taken apart again, q, k and v can
// be read where they lie, and the result is stored as its reader expects.
bool bz_find_heads(bz_graph *graph, bz_node *attention, const bz_pass_options *options) {
    (void)options;
    const int64_t *q = attention->in[0].shape.dims;
    if (bz_elements(attention->in[0].shape) == 0 || !bz_is_plain(attention)) return false;
    const int64_t heads = count_heads(attention->in[0], q[2], q[3]), batch = q[0] * q[1] / heads;
    if (has_strides(&attention->in[0], attention->in[0].shape) ||
        !has_strides(&attention->in[0], BZ_SHAPE(batch, heads, q[2], q[3])))
        return false;
    bz_view in[BZ_FIRST_BIAS + BZ_MOST_BIAS_TERMS];
    for (int i = 0; i < attention->main_count; i++) {
        const int64_t *dims = attention->in[i].shape.dims;
        in[i] = bz_reshape(graph, attention->in[i], BZ_SHAPE(batch, heads, dims[2], dims[3]));
    }
    const int swap[] = {0, 2, 1, 3};
    bz_view result = bz_emit(graph, attention->op, &attention->params, in, attention->main_count);
    bz_inherit_modules(graph, result, attention);
    result = bz_reshape(graph, bz_transpose(graph, result, swap),
                        BZ_SHAPE(q[0], q[1], q[2], attention->shape.dims[3]));
    bz_replace_result(graph, attention, bz_transpose(graph, result, swap));
    return true;
}
