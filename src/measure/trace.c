#include "measure/trace.h"

#include <stdlib.h>

bool bz_index_marks(const bz_plan *plan, bz_arena *arena, bz_dict *out) {
    for (int i = 0; i < plan->mark_count; i++)
        if (!bz_dict_set(arena, out, plan->marks[i].name, (void *)&plan->marks[i])) return false;
    return true;
}

// Within a step, marks keep the source's order.
static int earliest_first(const void *a, const void *b) {
    const bz_plan_mark *left = ((const bz_layer *)a)->mark, *right = ((const bz_layer *)b)->mark;
    return left->step != right->step ? left->step - right->step : (left > right) - (left < right);
}

static bool is_same_value(const bz_plan_mark *a, const bz_plan_mark *b) {
    return a->buffer == b->buffer && a->layout.offset == b->layout.offset &&
           bz_elements(a->shape) == bz_elements(b->shape);
}

bool bz_list_layers(const bz_plan *plan, bz_arena *arena, bz_layers *out) {
    bz_layer *items = BZ_NEW(arena, bz_layer, plan->mark_count);
    *out = (bz_layers){items};
    if (!items || !bz_index_marks(plan, arena, &out->own_mark)) return false;
    for (int i = 0; i < plan->mark_count; i++) items[i].mark = &plan->marks[i];
    qsort(items, (size_t)plan->mark_count, sizeof *items, earliest_first);
    for (int i = 0; i < plan->mark_count; i++) {
        const bz_plan_mark *mark = items[i].mark;
        int at = out->count;
        for (int k = out->count - 1; k >= 0 && items[k].mark->step == mark->step; k--)
            if (is_same_value(items[k].mark, mark)) at = k;
        if (at == out->count) items[out->count++].mark = mark;
        if (!bz_dict_set(arena, &out->by_name, mark->name, &items[at])) return false;
    }
    return true;
}

void bz_pair_layer(bz_layers *layers, const char *name, const bz_plan_mark *partner) {
    bz_layer *layer = bz_dict_get(&layers->by_name, name);
    const bz_plan_mark *mark = bz_dict_get(&layers->own_mark, name);
    if (!layer || !partner || bz_is_paired(layer) || !bz_same_shape(mark->shape, partner->shape))
        return;
    layer->mark = mark;
    layer->partner = partner;
}

static brazen_status advance_reference(bz_probe *reference, int last_step, bz_layers *layers,
                                       brazen_error *err) {
    while (reference->steps_done <= last_step) {
        const int step = reference->steps_done;
        BZ_TRY(bz_step_probe(reference, err));
        for (bz_layer *layer = layers->items; layer < layers->items + layers->count; layer++)
            if (layer->partner && layer->partner->step == step)
                BZ_TRY(bz_read_marked_floats(reference, layer->partner, &layer->held, err));
    }
    return BRAZEN_OK;
}

static brazen_status measure_layer(bz_probe *subject, bz_layer *layer, bool excuses_reference,
                                   brazen_error *err) {
    while (subject->steps_done <= layer->mark->step) BZ_TRY(bz_step_probe(subject, err));
    float *own;
    BZ_TRY(bz_read_marked_floats(subject, layer->mark, &own, err));
    const brazen_shape shape = layer->mark->shape;
    const bool done = layer->expected
                          ? bz_measure_tensors(&(brazen_tensor){NULL, BRAZEN_F32, shape, own},
                                               layer->expected, excuses_reference, &layer->measure)
                          : bz_measure_floats(own, layer->held ? layer->held : own, shape,
                                              excuses_reference, &layer->measure);
    free(own);
    free(layer->held);
    layer->held = NULL;
    return done ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status walk(bz_probe *subject, bz_probe *reference, bz_layers *layers,
                          bool excuses_reference, const brazen_reporter *reporter,
                          brazen_error *err) {
    for (int i = 0; i < layers->count; i++) {
        bz_layer *layer = &layers->items[i];
        BZ_TRY(bz_progress(reporter, "comparing layers", i, layers->count, err));
        if (layer->partner) BZ_TRY(advance_reference(reference, layer->partner->step, layers, err));
        BZ_TRY(measure_layer(subject, layer, excuses_reference, err));
    }
    BZ_TRY(bz_finish_probe(subject, err));
    return reference ? bz_finish_probe(reference, err) : BRAZEN_OK;
}

brazen_status bz_trace(bz_probe *subject, bz_probe *reference, bz_layers *layers,
                       bool excuses_reference, const brazen_reporter *reporter, brazen_error *err) {
    const brazen_status status = walk(subject, reference, layers, excuses_reference, reporter, err);
    for (int i = 0; i < layers->count; i++) {
        free(layers->items[i].held);
        layers->items[i].held = NULL;
    }
    return status;
}
