#include "precision/repair.h"

#include "base/words.h"
#include "precision/logits.h"

#include <math.h>
#include <string.h>

// The scratch memory of one round's repairs.
typedef struct {
    const bz_repair *repair;
    bz_precision_table *table;
    bz_arena arena;
    // By value id: the last walk that passed it, and the most stages that were then left.
    int *last_walk, *stages_left;
    int walk_count;
    unsigned char *uses; // by layer: how the source graph uses it
} repairer;
enum { IS_ADDEND = 1, IS_FACTOR = 2 };

static const bz_layer *layer_of(const repairer *r, const brazen_value *value) {
    return value ? bz_dict_get(&r->repair->layers->by_name, value->name) : NULL;
}

static const brazen_value *value_of(const repairer *r, const bz_layer *layer) {
    return bz_dict_get(&r->table->source->names, layer->mark->name);
}

static bool is_product(const bz_source_node *node) {
    return bz_has_word("MatMul Gemm Conv ConvTranspose", node->op);
}

static bool begin(const bz_repair *repair, repairer *r) {
    *r = (repairer){repair, repair->table};
    const brazen_graph *source = r->table->source;
    r->last_walk = BZ_NEW(&r->arena, int, source->values.count);
    r->stages_left = BZ_NEW(&r->arena, int, source->values.count);
    r->uses = BZ_NEW(&r->arena, unsigned char, repair->layers->count);
    if (!r->last_walk || !r->stages_left || !r->uses) {
        r->table->is_out_of_memory = true;
        return false;
    }
    for (int n = 0; n < source->nodes.count; n++) {
        const bz_source_node *node = source->nodes.items[n];
        const int use = bz_has_word("Add Sub", node->op) * IS_ADDEND | is_product(node) * IS_FACTOR;
        for (int i = 0; use && i < node->in_count; i++) {
            const bz_layer *layer = layer_of(r, node->in[i]);
            if (layer) r->uses[layer - repair->layers->items] |= use;
        }
    }
    return true;
}

static bool end(repairer *r, bool widened) {
    bz_arena_free(&r->arena);
    return widened;
}

// A large mean makes any error look small, until a norm takes the mean away. Once such a value is
// FP32, what counts is its error beside its standard deviation, which is then not its own
// rounding's.
static double error_of(const bz_layer *layer) {
    const bz_measure *m = &layer->measure;
    const double deviation = sqrt(fmax(m->rms * m->rms - m->mean * m->mean, 0));
    const bool is_offset =
        !bz_is_narrow_float(layer->mark->dtype) && deviation > 0 && m->rms > 8 * deviation;
    return bz_worst_error(m) * (is_offset ? m->rms / deviation : 1);
}

// Giving up digits for range keeps a product on the tensor cores. Anywhere else, more of both costs
// only bytes.
static bool give_range(const repairer *r, const bz_layer *layer, bz_reason reason) {
    const bool is_factor = r->uses[layer - r->repair->layers->items] == IS_FACTOR;
    const bz_need need = is_factor ? BZ_MORE_RANGE : BZ_MORE_RANGE | BZ_MORE_DIGITS;
    const brazen_dtype dtype = bz_rung_above(layer->mark->dtype, need);
    return bz_widen(r->table, (bz_wide_value){value_of(r, layer), dtype, reason});
}

// ---- Walking back from a value ----

// What a walk widens. A stage ends at a stored value that was measured, or at an input of the plan.
typedef enum { NOTHING, STORED_VALUES, ALL_VALUES } reach;

typedef struct {
    const brazen_value *value;
    int stages;
    bool feeds_product; // on the way to where the walk began
} visit;

typedef struct {
    repairer *repairer;
    reach reach;
    bz_reason reason;
    double inherited; // the worst error among the measured values that it met
    bool widened;
    BZ_LIST(visit) queue; // as a graph may be too deep for recursion
} walk;

static void plan_visit(walk *w, visit next) {
    repairer *r = w->repairer;
    if (!next.value || bz_is_source_constant(next.value)) return;
    const int id = next.value->id;
    if (r->last_walk[id] == r->walk_count && r->stages_left[id] >= next.stages) return;
    r->last_walk[id] = r->walk_count;
    r->stages_left[id] = next.stages;
    visit *slot = BZ_PUSH(&r->arena, &w->queue);
    if (slot) *slot = next;
    else r->table->is_out_of_memory = true;
}

static void plan_operand_visits(walk *w, visit from) {
    const bz_source_node *node = from.value->producer;
    if (!node || bz_has_word("Shape Size", node->op)) return;
    const bool feeds_product = from.feeds_product || is_product(node);
    for (int i = 0; i < node->in_count; i++)
        plan_visit(w, (visit){node->in[i], from.stages, feeds_product});
    for (int i = 0; i < node->attr_count; i++) {
        const brazen_graph *branch = node->attrs[i].graph;
        for (int k = 0; branch && k < branch->outputs.count; k++)
            plan_visit(w, (visit){branch->outputs.items[k].value, from.stages, feeds_product});
    }
}

static void make_visit(walk *w, visit at) {
    const repairer *r = w->repairer;
    const bz_plan *plan = r->repair->plan;
    const bz_layer *layer = layer_of(r, at.value);
    const bool is_input = bz_find_port(plan->inputs, plan->input_count, at.value->name);
    // Other products that read an operand of the kernel at fault need not leave the tensor cores.
    const bool is_storage_only = w->reach == STORED_VALUES && !at.feeds_product;
    if (w->reach >= (layer || is_input ? STORED_VALUES : ALL_VALUES))
        w->widened |= bz_climb(r->table, at.value, w->reason, is_storage_only);
    if (layer && layer->partner) {
        w->inherited = fmax(w->inherited, error_of(layer));
        at.stages--;
    }
    if (!is_input && at.stages > 0) plan_operand_visits(w, at);
}

// Where the value is computed, which is before any view or slice of it.
static const brazen_value *origin_of(const repairer *r, const brazen_value *value) {
    const bz_layer *own = layer_of(r, value);
    while (own && value->producer->in_count) {
        const bz_layer *whole = layer_of(r, value->producer->in[0]);
        if (!whole || whole->mark->buffer != own->mark->buffer) break;
        value = value->producer->in[0];
    }
    return value;
}

static walk walk_back(repairer *r, const brazen_value *value, int stages, reach what,
                      bz_reason reason) {
    walk w = {r, what, reason};
    r->walk_count++;
    plan_operand_visits(&w, (visit){origin_of(r, value), stages});
    for (int i = 0; i < w.queue.count; i++) make_visit(&w, w.queue.items[i]);
    return w;
}

// Each attempt reaches further: the stored operands, then all that the kernel computes from them,
// then the same for twice as many kernels back.
static bool widen_before(repairer *r, const brazen_value *value) {
    enum { LAST_ATTEMPT = 12 };
    for (int *next = &r->repair->attempts[value->id]; *next <= LAST_ATTEMPT;) {
        const int attempt = (*next)++;
        const int stages = attempt ? 1 << (attempt - 1) : 1;
        if (walk_back(r, value, stages, attempt ? ALL_VALUES : STORED_VALUES, BZ_AMPLIFIED).widened)
            return true;
    }
    return false;
}

// ---- Range ----

// q and k must be computed with more digits as well as stored with them.
static bool widen_logit_factors(repairer *r) {
    const brazen_graph *source = r->table->source;
    bool widened = false;
    for (int n = 0; n < source->nodes.count; n++) {
        const bz_layer *stored[2];
        if (!bz_find_logit_factors(source->nodes.items[n], r->repair->layers, stored)) continue;
        const double logit = stored[0]->measure.peak * stored[1]->measure.peak;
        if (logit <= bz_safe_peak(r->table->precision)) continue;
        for (int i = 0; i < 2; i++) {
            const brazen_value *value = value_of(r, stored[i]);
            if (!bz_climb(r->table, value, BZ_LARGE_LOGITS, false)) continue;
            walk_back(r, value, 1, ALL_VALUES, BZ_LARGE_LOGITS);
            widened = true;
        }
    }
    return widened;
}

// A value with no partner shows only its own range, which says nothing once others have overflowed.
static bool widen_large_values(repairer *r) {
    const bz_layers *layers = r->repair->layers;
    bool widened = false, has_overflowed = false;
    for (const bz_layer *layer = layers->items; layer < layers->items + layers->count; layer++) {
        const bz_plan_mark *mark = layer->mark;
        const bool is_output = r->repair->plan->buffers[mark->buffer].home == BZ_IN_OUTPUT;
        const bool is_large =
            bz_has_short_range(mark->dtype) && layer->measure.peak > bz_safe_peak(mark->dtype);
        if (is_large && !is_output && (layer->partner || !has_overflowed))
            widened |= give_range(r, layer, BZ_TOO_LARGE);
        has_overflowed |= layer->measure.non_finite > 0;
    }
    return widened;
}

bool bz_widen_large_values(const bz_repair *repair) {
    repairer r;
    return end(&r, begin(repair, &r) && (widen_large_values(&r) || widen_logit_factors(&r)));
}

// ---- Places: the measured layers, and then the results ----

typedef struct {
    const brazen_value *value; // NULL where there is nothing to judge
    const bz_layer *layer;     // NULL for a result
    double error;
} place;

static int count_places(const repairer *r) {
    return r->repair->layers->count + r->repair->result_count;
}

static place place_at(const repairer *r, int index) {
    const bz_layers *layers = r->repair->layers;
    if (index < layers->count) {
        const bz_layer *layer = &layers->items[index];
        return (place){layer->partner ? value_of(r, layer) : NULL, layer, error_of(layer)};
    }
    const bz_result *result = &r->repair->results[index - layers->count];
    const brazen_value *value = bz_find_source_value(r->table->source, result->name);
    const bz_layer *layer = layer_of(r, value);
    return (place){layer && layer->partner ? NULL : value, NULL, result->error};
}

static bool widen_at(repairer *r, place p) {
    const bool vanishes = p.layer && bz_has_short_range(p.layer->mark->dtype) &&
                          p.layer->measure.rms < bz_least_safe_rms(p.layer->mark->dtype);
    return (vanishes && give_range(r, p.layer, BZ_TOO_SMALL)) || widen_before(r, p.value);
}

// What only passes on an error that is already too large is not at fault.
static bool widen_before_jumps(repairer *r, double ratio) {
    const double tolerance = r->repair->tolerance;
    bool widened = false;
    for (int i = 0; i < count_places(r); i++) {
        const place p = place_at(r, i);
        if (!p.value || p.error <= tolerance / 4) continue;
        const double inherited = walk_back(r, p.value, 1, NOTHING, BZ_AMPLIFIED).inherited;
        if (p.error > ratio * inherited && inherited < tolerance) widened |= widen_at(r, p);
    }
    return widened;
}

bool bz_widen_before_jumps(const bz_repair *repair, double ratio) {
    repairer r;
    return end(&r, begin(repair, &r) && widen_before_jumps(&r, ratio));
}

// ---- Drift ----

// Roundings add up along residual sums, which are cheap to keep wide while their readers stay
// narrow.
static bool widen_sums(const repairer *r) {
    const bz_layers *layers = r->repair->layers;
    bool widened = false;
    for (int i = 0; i < layers->count; i++) {
        const brazen_value *value = value_of(r, &layers->items[i]);
        const bz_source_node *node = value ? value->producer : NULL;
        if (!node || strcmp(node->op, "Add") != 0) continue;
        const bool adds_computed = node->in[0]->producer && node->in[1]->producer;
        if (adds_computed && (layer_of(r, node->in[0]) || layer_of(r, node->in[1])))
            widened |= bz_climb(r->table, value, BZ_AMPLIFIED, true);
    }
    return widened;
}

// Each round lets the error grow twice as far, so that a long drift takes few rounds.
static bool widen_before_first_large_error(repairer *r, int round) {
    double largest = 0;
    for (int i = 0; i < count_places(r); i++) largest = fmax(largest, place_at(r, i).error);
    const double least = r->repair->tolerance / 2;
    const double limit = fmax(least, fmin(ldexp(least, round), 0.75 * largest));
    for (int i = 0; i < count_places(r); i++) {
        const place p = place_at(r, i);
        if (!p.value || p.error <= limit) continue;
        const bool widened = p.layer && bz_climb(r->table, p.value, BZ_AMPLIFIED, false);
        if (walk_back(r, p.value, INT_MAX, ALL_VALUES, BZ_AMPLIFIED).widened || widened)
            return true;
    }
    return false;
}

bool bz_widen_against_drift(const bz_repair *repair, int *rounds) {
    if (bz_restore_digits(repair->table)) return true;
    repairer r;
    return end(&r, begin(repair, &r) &&
                       (widen_sums(&r) || widen_before_first_large_error(&r, (*rounds)++)));
}
