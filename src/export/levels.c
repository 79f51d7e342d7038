#include "export/levels.h"

#include "base/words.h"
#include "passes/tools/activations.h"
#include "passes/tools/levels.h"
#include "passes/tools/weights.h"

#include <string.h>

// ---- Rules are for merged products, and an export has the source's ----

typedef struct {
    const bz_level_rule *rule;
    bool is_of_norm; // the rule is for a LayerNorm's result before its scale and shift
} product_rule;

typedef struct {
    bz_out_model *m;
    const bz_export_request *request;
} matching;

static bool has_name(const bz_graph *graph, const bz_value *value, const char *name) {
    for (int at = value->last_mark; at; at = graph->marks.items[at - 1].previous)
        if (strcmp(graph->marks.items[at - 1].name, name) == 0) return true;
    for (int i = 0; i < graph->inputs.count; i++)
        if (strcmp(graph->inputs.items[i].name, name) == 0)
            return graph->inputs.items[i].view.value == value;
    return false;
}

static void match_product(const matching *job, const bz_graph *graph,
                          const bz_activation *activation, const bz_level_rule *rule,
                          const char *name) {
    const brazen_value *result = bz_dict_get(&job->request->source->names, name);
    const bz_source_node *node = result ? result->producer : NULL;
    if (!node || bz_word_index("Conv Gemm MatMul", node->op) < 0) return;
    const product_rule found = {rule, !has_name(graph, activation->value, node->in[0]->name)};
    if (found.is_of_norm && !activation->is_norm) return;
    bz_arena *arena = &job->m->graph->arena;
    product_rule *copy = bz_copy(arena, &found, sizeof found);
    if (!copy || !bz_dict_set(arena, &job->m->level_rules, result->name, copy))
        bz_out_checked(job->m, NULL);
}

static void match_rules(void *user, bz_graph *graph, const bz_activations *all) {
    const matching *job = user;
    const bz_pass_options *policy = job->request->levels;
    for (const bz_activation *one = all->items; one < all->items + all->count; one++) {
        const bz_level_rule *rule = bz_find_level_rule(one, policy);
        for (int i = 0; rule && i < one->products.count; i++) {
            const bz_name_list *names = &one->products.items[i]->products;
            for (int k = 0; k < names->count; k++)
                match_product(job, graph, one, rule, names->items[k]);
        }
    }
}

static brazen_status find_rules(bz_out_model *m, const bz_export_request *request,
                                brazen_error *err) {
    matching job = {m, request};
    bz_pass_options passes = *request->levels;
    passes.level_rule_count = 0;
    passes.instrument = match_rules;
    passes.user = &job;
    bz_graph *graph;
    BZ_TRY(bz_specialize(request->source, &request->shapes, &graph, err));
    const brazen_status status = bz_optimize(graph, &passes, err);
    bz_graph_destroy(graph);
    return status;
}

// ---- One product ----

// Copies, which take in what its input loses.
typedef struct {
    bz_matrix weights, bias;
} rewriting;

static bz_out_op *constant_like(bz_out_model *m, bz_matrix numbers, const bz_out_op *old) {
    return bz_out_constant(m, numbers.view, old->uses == 1 ? old->name : NULL);
}

// Makes the product one of z, where it was one of z * scales + shifts.
static void absorb_affine(const bz_out_op *product, const rewriting *r, const float *scales,
                          const float *shifts) {
    const int64_t filters = r->bias.columns, depth = product->in[1]->shape.dims[1];
    const int64_t taps = bz_elements(product->in[1]->shape) / filters / depth;
    const int64_t group_size = filters / bz_max(product->params.groups, 1);
    float *weight = r->weights.data;
    for (int64_t n = 0; n < filters; n++) {
        for (int64_t i = 0; i < depth * taps; i++, weight++) {
            const int64_t channel = n / group_size * depth + i / taps;
            r->bias.data[n] += *weight * shifts[channel];
            *weight *= scales[channel];
        }
    }
}

// The norm before its scale and shift, which move into the product; or NULL.
static bz_out_op *bare_norm(bz_out_model *m, const bz_out_op *product, const rewriting *r) {
    bz_out_op *norm = product->in[0];
    while (norm->kind == BZ_OUT_RESHAPE) norm = norm->in[0];
    const brazen_shape row = BZ_SHAPE(product->in[1]->shape.dims[1]);
    if (product->kind != BZ_OUT_LINEAR || norm->kind != BZ_OUT_LAYER_NORM ||
        !bz_same_shape(norm->in[1]->shape, row))
        return NULL;
    const bz_matrix scales = bz_load_matrix(m->graph, norm->in[1]->constant);
    const bz_matrix shifts = bz_load_matrix(m->graph, norm->in[2]->constant);
    if (!scales.data || !shifts.data) return NULL;
    absorb_affine(product, r, scales.data, shifts.data);
    if (!norm->bare) {
        const bz_out_op prototype = {BZ_OUT_LAYER_NORM, norm->shape, .params = norm->params,
                                     .axis = norm->axis};
        norm->bare = bz_out_add(m, prototype,
                                BZ_OUT_OPERANDS(norm->in[0], bz_out_filled(m, BRAZEN_F32, row, 1),
                                                bz_out_filled(m, BRAZEN_F32, row, 0)));
    }
    return bz_out_reshape(m, norm->bare, product->in[0]->shape);
}

static bz_out_op *smooth(bz_out_model *m, const bz_out_op *product, const bz_level_rule *rule,
                         const rewriting *r, bz_out_op *x) {
    const int64_t channels = rule->channels;
    const bz_matrix inverses = bz_new_matrix(m->graph, BZ_SHAPE(channels));
    const bz_matrix centres = bz_new_matrix(m->graph, BZ_SHAPE(channels));
    if (!inverses.data || !centres.data) return x;
    for (int64_t c = 0; c < channels; c++) {
        inverses.data[c] = 1 / rule->factors[c];
        centres.data[c] = rule->is_centred ? rule->means[c] : 0;
    }
    absorb_affine(product, r, inverses.data, centres.data);
    if (x->smoothed) return x->smoothed;
    const brazen_shape shape =
        product->kind == BZ_OUT_CONV ? BZ_SHAPE(channels, 1, 1) : BZ_SHAPE(channels);
    bz_out_op *y = x;
    if (rule->is_centred)
        y = bz_out_map(m, BZ_SUB, y,
                       bz_out_constant(m, bz_reshape(m->graph, centres.view, shape), NULL), NULL);
    const bz_view factors = bz_borrow_constant(m->graph, BRAZEN_F32, shape, rule->factors);
    return x->smoothed = bz_out_map(m, BZ_MUL, y, bz_out_constant(m, factors, NULL), NULL);
}

// Rounded weights shift a result by their errors times the input's means, which the bias undoes.
static void correct_bias(bz_graph *graph, const bz_out_op *product, const bz_level_rule *rule,
                         const rewriting *r) {
    const bz_level_weights rounded = bz_quantize_weights(graph, r->weights.view, rule->input.dtype);
    if (graph->status != BRAZEN_OK) return;
    const bz_matrix errors = bz_load_matrix(graph, rounded.levels);
    const bz_matrix means = bz_new_matrix(graph, BZ_SHAPE(rule->channels));
    if (!errors.data || !means.data) return;
    bz_scale_outputs(&errors, rounded.scales.value->data);
    for (int64_t i = 0; i < errors.rows * errors.columns; i++)
        errors.data[i] = r->weights.data[i] - errors.data[i];
    for (int64_t c = 0; c < rule->channels; c++)
        means.data[c] = rule->means[c] * (rule->factors ? rule->factors[c] : 1);
    absorb_affine(product, &(rewriting){errors, r->bias}, means.data, means.data);
    bz_drop_if_unused(graph, errors.view.value);
    bz_drop_if_unused(graph, rounded.levels.value);
}

static bz_out_op *multiply_by_rows(bz_out_model *m, bz_out_op prototype, bz_out_op **in) {
    static const bz_coding whole_numbers = {BRAZEN_I8, 1};
    const int rank = in[0]->shape.rank;
    bz_out_op *steps = bz_out_map(m, BZ_ABS, in[0], NULL, NULL), *bias = in[2];
    steps = bz_out_reduce(m, steps, rank - 1, rank, BZ_COMBINE_MAX);
    steps = bz_out_with_number(m, BZ_DIV, bz_out_with_number(m, BZ_MAX, steps, 1e-20), 127);
    in[0] = bz_out_map(m, BZ_DIV, in[0], steps, NULL);
    in[2] = bz_out_filled(m, BRAZEN_F32, bias->shape, 0);
    prototype.levels = &whole_numbers;
    prototype.name = NULL;
    bz_out_op *sums = bz_out_map(m, BZ_MUL, bz_out_add(m, prototype, in, 3), steps, NULL);
    return bz_out_map(m, BZ_ADD, sums, bias, NULL);
}

static bz_out_op *add_levels(bz_out_model *m, bz_out_op *op) {
    const bool is_conv = op->kind == BZ_OUT_CONV;
    if ((!is_conv && op->kind != BZ_OUT_LINEAR) || !op->node || !op->node->out[0] ||
        op->in[1]->kind != BZ_OUT_CONSTANT || op->in[2]->kind != BZ_OUT_CONSTANT)
        return op;
    const product_rule *found = bz_dict_get(&m->level_rules, op->node->out[0]->name);
    if (!found) return op;
    const bz_level_rule *rule = found->rule;
    bz_out_op *x = op->in[0];
    const bool has_channels = rule->channels == x->shape.dims[is_conv ? 1 : x->shape.rank - 1];
    if (rule->factors && !has_channels) return op;
    const rewriting r = {bz_load_matrix(m->graph, op->in[1]->constant),
                         bz_load_matrix(m->graph, op->in[2]->constant)};
    if (bz_out_failed(m) || (found->is_of_norm && !(x = bare_norm(m, op, &r)))) return op;
    if (rule->factors) x = smooth(m, op, rule, &r, x);
    if (rule->means && has_channels && !rule->is_centred) correct_bias(m->graph, op, rule, &r);
    bz_out_op *in[] = {x, constant_like(m, r.weights, op->in[1]),
                       constant_like(m, r.bias, op->in[2])};
    bz_out_op prototype = *op;
    prototype.uses = 0;
    prototype.levels = &rule->input;
    return rule->by_rows && !is_conv ? multiply_by_rows(m, prototype, in)
                                     : bz_out_add(m, prototype, in, 3);
}

brazen_status bz_out_add_levels(bz_out_model *m, const bz_export_request *request,
                                brazen_error *err) {
    BZ_TRY(find_rules(m, request, err));
    bz_out_rewrite(m, add_levels);
    return bz_graph_status(m->graph, err);
}
