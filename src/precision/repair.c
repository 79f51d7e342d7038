#include "precision/repair.h"

#include "base/number.h"
#include "precision/logits.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define JUMP_RATIO 3.0
#define FP16_SMALL_RMS 2e-4 // below this, most elements are subnormal and have lost bits

static bool is_one_of(const char *op, const char *const *ops, int count) {
    for (int i = 0; i < count; i++)
        if (strcmp(op, ops[i]) == 0) return true;
    return false;
}
#define IS_ONE_OF(op, ...)                                                                         \
    is_one_of(op, BRAZEN_LIST(const char *, __VA_ARGS__), BRAZEN_LENGTH(char *, __VA_ARGS__))

static const bz_layer *layer_of(const bz_repair *r, const brazen_value *value) {
    return value ? bz_table_get(&r->layers->by_name, value->name) : NULL;
}

static const brazen_value *value_of(const bz_repair *r, const bz_layer *layer) {
    return bz_table_get(&r->table->source->names, layer->mark->name);
}

// A large mean makes any error look small, until a norm takes the mean away. Once such a value is
// FP32, what counts is its error beside its spread, which is then not its own rounding's.
static double error_of(const bz_layer *layer) {
    const bz_measure *m = &layer->measure;
    const double spread = sqrt(fmax(m->rms * m->rms - m->mean * m->mean, 0));
    const bool is_offset = layer->mark->dtype == BRAZEN_F32 && spread > 0 && m->rms > 8 * spread;
    return bz_worst_error(m) * (is_offset ? m->rms / spread : 1);
}

// BF16 keeps a product on the tensor cores. Anywhere else FP32 costs only its bytes.
static brazen_dtype type_with_range(const bz_repair *r, const bz_layer *layer) {
    const brazen_graph *source = r->table->source;
    bool is_factor = false;
    for (int n = 0; n < source->nodes.count; n++) {
        const bz_source_node *node = source->nodes.items[n];
        for (int i = 0; i < node->in_count; i++) {
            if (layer_of(r, node->in[i]) != layer) continue;
            if (IS_ONE_OF(node->op, "Add", "Sub")) return BRAZEN_F32;
            is_factor |= IS_ONE_OF(node->op, "MatMul", "Gemm", "Conv", "ConvTranspose");
        }
    }
    return is_factor ? BRAZEN_BF16 : BRAZEN_F32;
}

// ---- Walking back from a value ----

typedef struct {
    const bz_repair *repair;
    int *stages_left; // by value id: the most with which the walk has passed it
    bz_reason reason;
    bool widens_stored, widens_between;
    double inherited; // the worst error among the measured values at which it stopped
    bool widened;
} walk;

// What another jump has widened in this round has not been tried yet, so it counts for this one
// too.
static bool is_untried(const bz_repair *r, const brazen_value *value) {
    for (int i = r->known_count; i < r->table->values.count; i++)
        if (r->table->values.items[i].value == value) return true;
    return false;
}

static void walk_to(walk *w, const brazen_value *value, int stages);

static void walk_operands(walk *w, const brazen_value *value, int stages) {
    const bz_source_node *node = value->producer;
    if (!node || IS_ONE_OF(node->op, "Shape", "Size")) return;
    for (int i = 0; i < node->in_count; i++) walk_to(w, node->in[i], stages);
    for (int i = 0; i < node->attr_count; i++)
        for (int k = 0; node->attrs[i].graph && k < node->attrs[i].graph->outputs.count; k++)
            walk_to(w, node->attrs[i].graph->outputs.items[k].value, stages);
}

// A stage ends at a stored value that was measured, or at an input of the plan.
static void walk_to(walk *w, const brazen_value *value, int stages) {
    if (!value || bz_is_source_constant(value) || w->stages_left[value->id] >= stages) return;
    w->stages_left[value->id] = stages;
    const bz_plan *plan = w->repair->subject->plan;
    const bz_layer *layer = layer_of(w->repair, value);
    const bool is_input = bz_find_port(plan->inputs, plan->input_count, value->name);
    if (layer || is_input ? w->widens_stored : w->widens_between)
        w->widened |= bz_widen(w->repair->table, value, BRAZEN_F32, w->reason) ||
                      is_untried(w->repair, value);
    const bool is_measured = layer && layer->partner;
    if (is_measured) w->inherited = fmax(w->inherited, error_of(layer));
    if (!is_input && stages > is_measured) walk_operands(w, value, stages - is_measured);
}

// Starts where the value is computed, which is before any view or slice of it.
static walk walk_back(const bz_repair *r, const brazen_value *value, int stages, bz_reason reason,
                      bool widens_stored, bool widens_between) {
    walk w = {r, calloc((size_t)r->table->source->values.count, sizeof(int)), reason, widens_stored,
              widens_between};
    const bz_layer *own = layer_of(r, value);
    while (own && value->producer->in_count) {
        const bz_layer *whole = layer_of(r, value->producer->in[0]);
        if (!whole || whole->mark->buffer != own->mark->buffer) break;
        value = value->producer->in[0];
    }
    if (w.stages_left) walk_operands(&w, value, stages);
    else r->table->is_out_of_memory = true;
    free(w.stages_left);
    return w;
}

// Each attempt reaches further: the stored operands, then all that the kernel computes from them,
// then the same for twice as many kernels back.
static bool widen_before(const bz_repair *r, const brazen_value *value) {
    enum { LAST_ATTEMPT = 12 };
    for (int *attempt = &r->attempts[value->id]; *attempt <= LAST_ATTEMPT;) {
        const int now = (*attempt)++;
        if (walk_back(r, value, now ? 1 << (now - 1) : 1, BZ_AMPLIFIED, true, now > 0).widened)
            return true;
    }
    return false;
}

// ---- Range ----

// q and k must be computed in FP32 as well as stored in it.
static bool widen_logit_factors(const bz_repair *r) {
    const brazen_graph *source = r->table->source;
    bool widened = false;
    for (int n = 0; n < source->nodes.count; n++) {
        const bz_layer *stored[2];
        if (!bz_find_logit_factors(source->nodes.items[n], r->layers, stored) ||
            stored[0]->measure.peak * stored[1]->measure.peak <= BZ_FP16_SAFE_PEAK)
            continue;
        for (int i = 0; i < 2; i++) {
            const brazen_value *value = value_of(r, stored[i]);
            if (!bz_widen(r->table, value, BRAZEN_F32, BZ_LARGE_LOGITS)) continue;
            walk_back(r, value, 1, BZ_LARGE_LOGITS, true, true);
            widened = true;
        }
    }
    return widened;
}

// A value with no partner shows only its own range, which says nothing once others have overflowed.
bool bz_widen_large_values(const bz_repair *r) {
    bool widened = false, is_flooded = false;
    for (int i = 0; i < r->layers->count; i++) {
        const bz_layer *layer = &r->layers->items[i];
        const bool is_output = r->subject->plan->buffers[layer->mark->buffer].home == BZ_IN_OUTPUT;
        if (layer->mark->dtype == BRAZEN_F16 && !is_output &&
            layer->measure.peak > BZ_FP16_SAFE_PEAK && (layer->partner || !is_flooded))
            widened |=
                bz_widen(r->table, value_of(r, layer), type_with_range(r, layer), BZ_TOO_LARGE);
        is_flooded |= layer->measure.non_finite > 0;
    }
    return widened || widen_logit_factors(r);
}

// ---- Places: the measured layers, and then the outputs ----

typedef struct {
    const brazen_value *value; // NULL where there is nothing to judge
    const bz_layer *layer;     // NULL for an output
    double error, inherited;
} place;

static int count_places(const bz_repair *r) {
    return r->layers->count + r->subject->plan->output_count;
}

static const brazen_value *output_value(const brazen_graph *source, const char *name) {
    for (int i = 0; i < source->outputs.count; i++)
        if (strcmp(source->outputs.items[i].name, name) == 0) return source->outputs.items[i].value;
    return bz_table_get(&source->names, name);
}

static place place_at(const bz_repair *r, int index) {
    place p = {0};
    if (index < r->layers->count) {
        p.layer = &r->layers->items[index];
        p.value = p.layer->partner ? value_of(r, p.layer) : NULL;
        p.error = error_of(p.layer);
    } else {
        index -= r->layers->count;
        p.value = output_value(r->table->source, r->subject->outputs[index].name);
        p.error = bz_worst_error(&r->outputs[index]);
        const bz_layer *layer = layer_of(r, p.value);
        if (layer && layer->partner) p.value = NULL;
    }
    if (p.value) p.inherited = walk_back(r, p.value, 1, BZ_AMPLIFIED, false, false).inherited;
    return p;
}

static bool widen_at(const bz_repair *r, place p) {
    const bool vanishes =
        p.layer && p.layer->mark->dtype == BRAZEN_F16 && p.layer->measure.rms < FP16_SMALL_RMS;
    return (vanishes && bz_widen(r->table, p.value, type_with_range(r, p.layer), BZ_TOO_SMALL)) ||
           widen_before(r, p.value);
}

// What only passes on an error that is already too large is not at fault.
bool bz_widen_before_jumps(const bz_repair *r) {
    bool widened = false;
    for (int i = 0; i < count_places(r); i++) {
        const place p = place_at(r, i);
        if (p.value && p.error > r->tolerance / 4 && p.error > JUMP_RATIO * p.inherited &&
            p.inherited < r->tolerance)
            widened |= widen_at(r, p);
    }
    return widened;
}

// Roundings add up along residual sums, which are cheap to keep wide.
static bool widen_sums(const bz_repair *r) {
    bool widened = false;
    for (int i = 0; i < r->layers->count; i++) {
        const brazen_value *value = value_of(r, &r->layers->items[i]);
        const bz_source_node *node = value ? value->producer : NULL;
        if (node && IS_ONE_OF(node->op, "Add") && node->in[0]->producer && node->in[1]->producer &&
            (layer_of(r, node->in[0]) || layer_of(r, node->in[1])))
            widened |= bz_widen(r->table, value, BRAZEN_F32, BZ_AMPLIFIED);
    }
    return widened;
}

// With no jump to blame, this ends by widening ever more before the first large error.
bool bz_widen_against_drift(const bz_repair *r) {
    if (bz_widen_bf16_values(r->table) || widen_sums(r)) return true;
    for (int i = 0; i < count_places(r); i++) {
        const place p = place_at(r, i);
        if (!p.value || p.error <= r->tolerance / 2) continue;
        const bool widened = p.layer && bz_widen(r->table, p.value, BRAZEN_F32, BZ_AMPLIFIED);
        if (walk_back(r, p.value, INT_MAX, BZ_AMPLIFIED, true, true).widened || widened)
            return true;
    }
    return false;
}
