// Stores the activations that the policy names as 8-bit levels, and makes their products multiply
// those. Each gets one quantising Map, which fusion then moves into its producer.
#include "base/threads.h"
#include "passes/rules.h"
#include "passes/tools/activations.h"
#include "passes/tools/draft.h"
#include "passes/tools/levels.h"
#include "passes/tools/weights.h"

#include <math.h>

static bz_view whole_of(bz_value *value) {
    return (bz_view){value, BZ_SHAPE(value->elements), bz_layout_dense(value->elements)};
}

static void put_cursor_after(bz_graph *graph, const bz_value *value) {
    graph->cursor = value->producer ? value->producer->next : graph->first;
}

// ---- Making the levels ----

static bool ends_in_relu(const bz_node *node) {
    return node && node->epilogue.terms[node->epilogue.outputs[0]].function == BZ_RELU;
}

// Whether the node gives the same levels when its operands are quantised in its place.
static bool commutes_with_quantizing(const bz_node *node) {
    if (!node || !bz_is_plain(node) || node->params.in_double) return false;
    if (node->op == &bz_op_pool) // a number that loses the maximum must not meet the guard
        return node->params.combine == BZ_COMBINE_MAX && node->in[0].value->uses == 1 &&
               ends_in_relu(node->in[0].value->producer);
    bool moves = node->op == &bz_op_concat && node->main_count <= BZ_MAX_TERMS;
    for (int i = 0; moves && i < node->main_count; i++)
        moves = node->in[i].value->producer &&
                bz_count_positions(&node->in[i].layout) == node->in[i].value->elements;
    return moves;
}

// Does to the levels `in` what the value's producer does to its operands.
static bz_value *move_levels(bz_graph *graph, const bz_value *value, const bz_view *in,
                             brazen_dtype dtype) {
    const bz_node *producer = graph->cursor = value->producer;
    bz_value *levels =
        bz_emit(graph, producer->op, &producer->params, in, producer->main_count).value;
    if (levels) levels->dtype = dtype;
    return levels;
}

// With `is_only_form`, nothing else will read the floats.
static bz_value *levels_of(bz_graph *graph, bz_value *value, bz_coding coding, bool is_only_form) {
    const bz_node *producer = value->producer;
    if (!is_only_form || !commutes_with_quantizing(producer)) {
        put_cursor_after(graph, value);
        bz_value *levels = bz_quantize(graph, whole_of(value), (bz_view){0}, coding).value;
        if (levels && levels->producer) levels->producer->modules = (bz_name_list){0};
        return levels;
    }
    bz_view in[BZ_MAX_TERMS];
    for (int i = 0; i < producer->main_count; i++) {
        in[i] = producer->in[i];
        in[i].value = levels_of(graph, in[i].value, coding, in[i].value->uses == 1);
    }
    return move_levels(graph, value, in, coding.dtype);
}

// [rows, channels + BZ_EXPONENT_COLUMNS]. A Norm that nothing else reads is done on the way.
static bz_value *make_row_levels(bz_graph *graph, const bz_activation *activation,
                                 const bz_level_rule *rule) {
    const brazen_shape row = BZ_SHAPE(activation->channels);
    const bz_matrix means = bz_new_matrix(graph, row), factors = bz_new_matrix(graph, row);
    if (!means.data || !factors.data) return NULL;
    for (int64_t c = 0; c < activation->channels; c++) {
        means.data[c] = rule->is_centred ? rule->means[c] : 0;
        factors.data[c] = (float)((rule->factors ? rule->factors[c] : 1) / rule->input.scale);
    }
    bz_view in[] = {bz_activation_view(activation), means.view, factors.view};
    const bz_node *norm = bz_dense_producer(in[0], &bz_op_norm);
    bz_op_params params = {0};
    put_cursor_after(graph, activation->value);
    if (norm && !activation->has_other_readers && bz_same_shape(norm->shape, in[0].shape)) {
        params = norm->params;
        params.normalize_input = true;
        in[0] = norm->in[0];
    }
    const bz_view scaled = bz_emit(graph, &bz_op_scale_rows, &params, in, BZ_COUNT(in));
    bz_inherit_modules(graph, scaled, params.normalize_input ? norm : NULL);
    return bz_quantize(graph, scaled, (bz_view){0}, (bz_coding){BRAZEN_I8, 1, .limit = 128}).value;
}

// Of the levels that make_row_levels gives.
static bz_view row_columns(bz_value *levels, int64_t channels, int64_t first, int64_t count) {
    const int64_t width = channels + BZ_EXPONENT_COLUMNS;
    const brazen_shape shape = BZ_SHAPE(levels->elements / width, count);
    return (bz_view){levels, shape, bz_layout_strided(2, shape.dims, (int64_t[]){width, 1}, first)};
}

static bool goes_by_rows(const bz_activation *activation, const bz_level_rule *rule) {
    return rule->by_rows && activation->has_only_rows;
}

static bz_value *smooth_levels_of(bz_graph *graph, bz_value *value, const bz_level_rule *rule) {
    put_cursor_after(graph, value);
    const brazen_shape row = BZ_SHAPE(rule->channels);
    bz_view x = bz_activation_view(&(bz_activation){.value = value, .channels = rule->channels});
    if (rule->is_centred)
        x = bz_binary(graph, BZ_SUB, x, bz_borrow_constant(graph, BRAZEN_F32, row, rule->means));
    const bz_view factors = bz_borrow_constant(graph, BRAZEN_F32, row, rule->factors);
    return bz_quantize(graph, x, factors, rule->input).value;
}

static bz_value *make_levels(bz_graph *graph, const bz_activation *activation,
                             const bz_level_rule *rule) {
    if (goes_by_rows(activation, rule)) return make_row_levels(graph, activation, rule);
    if (!rule->factors) {
        const bool keeps_floats =
            activation->has_other_readers && !(activation->has_skips && rule->serves_skips);
        return levels_of(graph, activation->value, rule->input, !keeps_floats);
    }
    const bz_node *pool = bz_dense_producer(bz_activation_view(activation), &bz_op_pool);
    if (activation->has_other_readers || !commutes_with_quantizing(pool) ||
        !bz_is_dense(pool->in[0]) || bz_channels(pool->shape) != rule->channels)
        return smooth_levels_of(graph, activation->value, rule);
    bz_view x = pool->in[0];
    x.value = smooth_levels_of(graph, x.value, rule);
    return move_levels(graph, activation->value, &x, rule->input.dtype);
}

// ---- Their readers ----

static void read_levels_in_map(bz_graph *graph, bz_node *map, const bz_value *floats,
                               bz_value *levels, bz_coding coding) {
    bz_draft draft = {0};
    int terms[BZ_MAX_TERMS];
    for (int i = 0; i < map->in_count; i++) {
        bz_view operand = map->in[i];
        if (operand.value == floats) operand.value = levels;
        terms[i] = operand.value == levels
                       ? bz_dequantized_term(&draft.expr, bz_draft_floats(&draft, operand), coding)
                       : bz_draft_operand(&draft, operand);
    }
    for (int i = 0; i < map->out_count; i++)
        bz_draft_output(&draft, map->out[i],
                        bz_draft_copy(&draft, map, map->epilogue.outputs[i], terms));
    graph->cursor = map;
    if (bz_finish_draft(&draft)) bz_commit_draft(graph, map, &draft);
}

static void serve_skips(bz_graph *graph, const bz_value *floats, bz_value *levels,
                        bz_coding coding) {
    for (bz_use use = bz_first_use(graph, floats); use.node; bz_next_use(&use)) {
        const bool is_alive = use.node->out[0].value->producer == use.node;
        if (use.node->op == &bz_op_map && is_alive && !bz_holds_levels(use.node->out[0]))
            read_levels_in_map(graph, use.node, floats, levels, coding);
    }
}

static void quantize_activation(bz_graph *graph, const bz_activation *activation,
                                const bz_level_rule *rule) {
    const bool serves_skips = activation->has_skips && rule->serves_skips && !rule->factors;
    if (!activation->products.count && !serves_skips) return;
    bz_value *levels = make_levels(graph, activation, rule);
    if (!levels) return;
    for (int i = 0; i < activation->products.count; i++) {
        bz_node *product = activation->products.items[i];
        bz_set_operand(graph, product, 0,
                       goes_by_rows(activation, rule)
                           ? row_columns(levels, activation->channels, 0, activation->channels)
                           : (bz_view){levels, product->in[0].shape, product->in[0].layout});
    }
    if (serves_skips) serve_skips(graph, activation->value, levels, rule->input);
    if (!rule->factors && !rule->by_rows && (serves_skips || !activation->has_other_readers))
        bz_move_marks_to_levels(graph, activation->value, levels, rule->input);
}

// ---- The products ----

typedef struct {
    const bz_node *product;
    const bz_level_rule *rule;
    bz_matrix weights, bias;
    bz_level_weights rounded;
} weighing;

static void smooth_filter(void *job, int64_t filter) {
    const weighing *w = job;
    const int64_t depth = w->weights.columns, taps = w->weights.rows / w->bias.columns;
    const int64_t first = bz_first_channel_of(w->product, filter);
    const float *factors = w->rule->factors + first, *means = w->rule->means + first;
    float *numbers = w->weights.data + filter * taps * depth, shift = 0;
    for (int64_t tap = 0; tap < taps; tap++, numbers += depth) {
#pragma omp simd reduction(+ : shift)
        for (int64_t c = 0; c < depth; c++) {
            shift += numbers[c] * means[c];
            numbers[c] /= factors[c];
        }
    }
    if (w->rule->is_centred) w->bias.data[filter] += shift;
}

// Rounded weights shift a result by their errors times the input's means, which the bias undoes.
static void correct_bias(void *job, int64_t filter) {
    const weighing *w = job;
    const int64_t depth = w->weights.columns, taps = w->weights.rows / w->bias.columns;
    const int64_t first = bz_first_channel_of(w->product, filter);
    const float *factors = w->rule->factors, *means = w->rule->means;
    const float scale = ((const float *)w->rounded.scales.value->data)[filter];
    const uint8_t *levels = w->rounded.levels.value->data;
    const bool is_float = bz_holds_floats(w->rounded.levels);
    float shift = 0;
    for (int64_t tap = 0, i = filter * taps * depth; tap < taps; tap++) {
        for (int64_t c = first; c < first + depth; c++, i++) {
            const float level = is_float ? bz_f8_to_float(levels[i]) : (float)(int8_t)levels[i];
            shift += (w->weights.data[i] - level * scale) * means[c] * (factors ? factors[c] : 1);
        }
    }
    w->bias.data[filter] += shift;
}

// `sums` lack their rows' scales, and so their bias.
static bz_view scale_by_rows(bz_graph *graph, bz_view sums, bz_view x, bz_view bias) {
    const bz_view exponents = row_columns(x.value, x.shape.dims[1], x.shape.dims[1], 1);
    bz_expr expr = {0};
    const int logarithm = bz_expr_call(&expr, BZ_MUL, bz_expr_leaf(&expr, BZ_OPERAND, true, 0),
                                       bz_expr_float(&expr, M_LN2 / BZ_EXPONENT_STEPS), 0);
    expr.outputs[0] = bz_expr_call(&expr, BZ_EXP, logarithm, 0, 0);
    bz_node *after = graph->cursor;
    graph->cursor = sums.value ? sums.value->producer : after;
    const bz_view scales = bz_map(graph, &expr, &exponents, 1, BRAZEN_F32);
    graph->cursor = after;
    return bz_binary(graph, BZ_ADD, bz_binary(graph, BZ_MUL, sums, scales), bias);
}

static void multiply_levels(bz_graph *graph, bz_node *product, const bz_activation *activation,
                            const bz_level_rule *rule, const bz_target *target) {
    graph->cursor = product;
    weighing w = {product, rule, bz_load_matrix(graph, product->in[1]),
                  bz_load_matrix(graph, product->in[2])};
    if (graph->status != BRAZEN_OK) return;
    const int threads = bz_threads_if(bz_elements(w.weights.view.shape) > 1 << 18);
    if (rule->factors) bz_parallel_for(threads, w.bias.columns, smooth_filter, &w);
    w.rounded = bz_quantize_weights(graph, w.weights.view, rule->input.dtype);
    if (graph->status != BRAZEN_OK) return;
    if (rule->means && rule->channels == activation->channels && !rule->is_centred)
        bz_parallel_for(threads, w.bias.columns, correct_bias, &w);
    const bool by_rows = goes_by_rows(activation, rule);
    bz_set_operand(graph, product, 2,
                   by_rows ? bz_new_matrix(graph, w.bias.view.shape).view : w.bias.view);
    const bz_view x = product->in[0];
    const bz_view result = bz_multiply_levels(graph, product, x, rule->input, w.rounded, target);
    bz_replace_result(graph, product,
                      by_rows ? scale_by_rows(graph, result, x, w.bias.view) : result);
    graph->cursor = NULL;
    bz_remove_dead_near(graph, product);
}

// ---- The first guard ----

static bool is_soon_quantized(const bz_graph *graph, const bz_value *value) {
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        if (use.node->op != &bz_op_map) continue;
        if (bz_holds_levels(use.node->out[0]) ||
            (ends_in_relu(use.node) && is_soon_quantized(graph, use.node->out[0].value)))
            return true;
    }
    return false;
}

// A norm would hide the size of the model's input from every later guard.
static void watch_first_result(bz_graph *graph, bz_value *value, const bz_level_rule *rule) {
    const bz_node *product = value->producer;
    if (!product || bz_holds_levels(product->in[0]) || is_soon_quantized(graph, value)) return;
    put_cursor_after(graph, value);
    const bz_view limit = bz_float_constant(graph, (float)(rule->input.limit * rule->input.scale));
    bz_replace_value(graph, value, bz_binary(graph, BZ_LIMIT, whole_of(value), limit));
}

// Hopper's kernels add a waiting branch in the product that it waits for, and never store it.
static bool is_stored_as_levels(const bz_activation *activation, const bz_target *target) {
    return activation->role == BZ_PRODUCT_INPUT ||
           (activation->role == BZ_WAITING_BRANCH && !target->has_warpgroups);
}

void bz_quantize_products(bz_graph *graph, const bz_pass_options *options) {
    if (!options->level_rule_count && !options->instrument) return;
    const bz_activations all = bz_list_activations(graph, options);
    if (options->instrument) options->instrument(options->user, graph, &all);
    const bz_activation *end = all.items + all.count;
    const bz_level_rule *rule;
    // Products are replaced last, since their results are among the activations.
    for (const bz_activation *one = all.items; one < end; one++)
        if (is_stored_as_levels(one, bz_target_of(options)) &&
            (rule = bz_find_level_rule(one, options)))
            quantize_activation(graph, one, rule);
    graph->cursor = NULL;
    bz_remove_dead(graph);
    for (const bz_activation *one = all.items; one < end; one++)
        if (one->role == BZ_FIRST_RESULT && (rule = bz_find_level_rule(one, options)))
            watch_first_result(graph, one->value, rule);
    for (const bz_activation *one = all.items; one < end; one++)
        for (int i = 0; (rule = bz_find_level_rule(one, options)) && i < one->products.count; i++)
            multiply_levels(graph, one->products.items[i], one, rule, bz_target_of(options));
    graph->cursor = NULL;
}
