#include "passes/tools/activations.h"

#include "base/hash.h"
#include "passes/rules.h"
#include "passes/tools/levels.h"
#include "passes/tools/weights.h"

#include <string.h>

#define MOST_MAPS 4 // to look through

bz_view bz_activation_view(const bz_activation *activation) {
    const int64_t count = activation->value->elements, channels = activation->channels;
    return (bz_view){activation->value, BZ_SHAPE(count / channels, channels),
                     bz_layout_dense(count)};
}

bool bz_needs_own_step(const bz_activation *activation, const bz_target *target) {
    return target->has_costly_steps && activation->is_input;
}

const bz_level_rule *bz_find_level_rule(const bz_activation *activation,
                                        const bz_pass_options *options) {
    if (activation->is_pinned && activation->role != BZ_FIRST_RESULT) return NULL;
    for (int i = 0; i < options->level_rule_count; i++) {
        const bz_level_rule *rule = &options->level_rules[i];
        if (!rule->key) return activation->role == BZ_PRODUCT_INPUT ? rule : NULL;
        if (strcmp(rule->key, activation->key) != 0) continue;
        if (bz_needs_own_step(activation, bz_target_of(options))) return NULL;
        const bool fits =
            rule->channels == activation->channels && (activation->has_only_rows || !rule->by_rows);
        return fits || !rule->factors ? rule : NULL;
    }
    return NULL;
}

bool bz_rows_are_cheap(const bz_activation *activation, const bz_target *target) {
    return !target->has_costly_steps || (activation->is_norm && !activation->has_other_readers);
}

int64_t bz_first_channel_of(const bz_node *product, int64_t filter) {
    const brazen_shape weights = product->in[1].shape;
    const int64_t groups = bz_max(product->params.groups, 1);
    return filter / (weights.dims[0] / groups) * bz_channels(weights);
}

// Levels are made of a whole value, which is not worth it for a reader of a small part.
static bool could_take_levels(const bz_node *node) {
    if (!bz_has_weights(node) || bz_multiplies_levels(node) || node->params.in_double ||
        !bz_is_plain(node) || bz_is_constant(node->in[0]) || !bz_is_constant(node->in[1]) ||
        !bz_is_constant(node->in[2]))
        return false;
    const brazen_shape weights = node->in[1].shape;
    return bz_elements_between(weights, 1, weights.rank) <= BZ_MOST_LEVEL_TERMS &&
           4 * bz_count_positions(&node->in[0].layout) >= node->in[0].value->elements;
}

// The computed operand that a Map mostly passes on, or NULL.
static bz_value *main_source(const bz_node *map) {
    for (int i = 0; i < map->in_count; i++)
        if (!bz_is_constant(map->in[i]) && map->in[i].value->elements >= bz_elements(map->shape))
            return map->in[i].value;
    return NULL;
}

static const bz_value *before_maps(const bz_value *value) {
    for (int i = 0; i < MOST_MAPS && value->producer && value->producer->op == &bz_op_map; i++) {
        const bz_value *source = main_source(value->producer);
        if (source) value = source;
    }
    return value;
}

static bool is_made_by(const bz_value *value, const bz_op *op) {
    return value->producer && value->producer->op == op;
}

static bool follows_selection(const bz_graph *graph, const bz_value *value) {
    for (int at = value->last_mark; at; at = graph->marks.items[at - 1].previous)
        if (graph->marks.items[at - 1].follows_selection) return true;
    return false;
}

static bool is_pinned(const bz_graph *graph, const bz_value *value,
                      const bz_pass_options *options) {
    return bz_widened_type(graph, value, options) || follows_selection(graph, value);
}

static void add_product(bz_graph *graph, bz_activation *activation, bz_node *product,
                        const bz_pass_options *options) {
    bz_node **slot = BZ_PUSH(&graph->arena, &activation->products);
    if (!slot) {
        bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
        return;
    }
    *slot = product;
    const int64_t channels = bz_channels(product->in[0].shape);
    bz_layout rows;
    if (activation->products.count == 1) activation->channels = channels;
    if (activation->channels != channels || activation->value->elements % channels ||
        !bz_whole_rows(&product->in[0].layout, channels, &rows))
        activation->channels = 1;
    activation->flops += bz_node_flops(product);
    activation->is_padded |= bz_pads_with_constant(product);
    activation->has_only_rows &=
        product->op == &bz_op_linear && activation->channels > 1 && bz_is_dense(product->in[0]);
    activation->is_pinned |=
        bz_ruled_type(product, options) || follows_selection(graph, product->out[0].value);
}

static bool could_read_levels(const bz_node *node) {
    return node->op == &bz_op_map && !node->params.in_double;
}

static void study_readers(bz_graph *graph, bz_activation *activation,
                          const bz_pass_options *options) {
    bool only_maps = !bz_is_output(graph, activation->value);
    activation->has_other_readers = !only_maps;
    activation->has_only_rows = true;
    for (bz_use use = bz_first_use(graph, activation->value); use.node; bz_next_use(&use)) {
        if (use.operand == 0 && could_take_levels(use.node)) {
            add_product(graph, activation, use.node, options);
        } else {
            activation->has_other_readers = true;
            only_maps &= could_read_levels(use.node);
        }
    }
    activation->has_skips = activation->has_other_readers && only_maps &&
                            !activation->follows_norm && activation->value->producer;
}

typedef struct {
    bz_graph *graph;
    const bz_pass_options *options;
    BZ_LIST(bz_activation) list;
    bz_dict keys;
    bool *is_listed; // by value, as a product's input
} listing;

// A merged product is known by the set of the source's products that it covers.
static const char *new_key(listing *l, const bz_node *product, bz_activation_role role) {
    bz_arena *arena = &l->graph->arena;
    uint64_t names = 0;
    for (int i = 0; i < product->products.count; i++)
        names += bz_hash_bytes(product->products.items[i], strlen(product->products.items[i])).low;
    const bool reads_norm = is_made_by(product->in[0].value, &bz_op_norm);
    for (int repeat = 0;; repeat++) {
        char *key =
            bz_format(arena, "%016llx.%lld.%d%d.%d", (unsigned long long)names,
                      (long long)bz_channels(product->in[1].shape), role, reads_norm, repeat);
        if (!key) return NULL;
        if (!bz_dict_get(&l->keys, key)) return bz_dict_set(arena, &l->keys, key, key) ? key : NULL;
    }
}

static void add_activation(listing *l, const bz_node *product, bz_value *value,
                           bz_activation_role role) {
    bz_graph *graph = l->graph;
    const char *key = new_key(l, product, role);
    bz_activation *activation = key ? BZ_PUSH(&graph->arena, &l->list) : NULL;
    if (!activation) {
        bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
        return;
    }
    const bz_name_list *names = product->modules.count ? &product->modules : &product->products;
    *activation = (bz_activation){.key = key,
                                  .module = names->count ? names->items[0] : "",
                                  .role = role,
                                  .value = value,
                                  .channels = 1,
                                  .is_input = value->is_input,
                                  .is_joined = is_made_by(value, &bz_op_concat),
                                  .has_skips = role == BZ_WAITING_BRANCH,
                                  .is_norm = is_made_by(value, &bz_op_norm),
                                  .follows_norm = is_made_by(before_maps(value), &bz_op_norm),
                                  .is_pinned = is_pinned(graph, value, l->options)};
    if (role == BZ_PRODUCT_INPUT) study_readers(graph, activation, l->options);
}

// As the shortcut of a residual block that changes its width.
static bool waits_for_later_product(const bz_graph *graph, const bz_node *product) {
    const bz_value *result = product->out[0].value;
    const bz_node *sum = bz_first_use(graph, result).node;
    if (result->uses != 1 || !sum || !could_read_levels(sum) || sum->in_count != 2 ||
        sum->epilogue.terms[sum->epilogue.outputs[0]].function != BZ_ADD)
        return false;
    const bz_value *other = sum->in[sum->in[0].value == result].value;
    if (!other->producer || !bz_has_weights(other->producer) || other->uses != 1 ||
        other->elements != result->elements)
        return false;
    const bz_node *later = product->next;
    while (later != sum && later != other->producer) later = later->next;
    return later != sum;
}

bz_activations bz_list_activations(bz_graph *graph, const bz_pass_options *options) {
    listing l = {graph, options, .is_listed = BZ_NEW(&graph->arena, bool, graph->value_count + 1)};
    if (!l.is_listed) bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    for (bz_node *node = graph->first; node && graph->status == BRAZEN_OK; node = node->next) {
        if (!could_take_levels(node)) continue;
        bz_value *x = node->in[0].value;
        if (!l.is_listed[x->id]) add_activation(&l, node, x, BZ_PRODUCT_INPUT);
        l.is_listed[x->id] = true;
        if (before_maps(x)->is_input) add_activation(&l, node, node->out[0].value, BZ_FIRST_RESULT);
        else if (waits_for_later_product(graph, node))
            add_activation(&l, node, node->out[0].value, BZ_WAITING_BRANCH);
    }
    return (bz_activations){l.list.items, graph->status == BRAZEN_OK ? l.list.count : 0};
}
