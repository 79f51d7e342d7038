// Comparing every value that the plan's kernels store, on the worst sample.
#include "base/number.h"
#include "compare/comparison.h"
#include "compare/pairing.h"
#include "precision/calibration.h"

#include <math.h>

// Returns through `any` whether the file has an inner value of the plan.
static brazen_status pair_stored_layers(bz_comparison *c, bz_layers *layers, bz_findings *findings,
                                        bool *any, brazen_error *err) {
    const int count = c->file.tensors.count;
    bool *is_paired = BZ_NEW(&c->arena, bool, count);
    if (!is_paired || !bz_pair_with_tensors(layers, c->source, c->file.tensors.items, count,
                                            is_paired, &c->arena))
        return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        if (c->is_used[i]) continue;
        *any |= is_paired[i];
        if (is_paired[i]) continue;
        const char **slot = BZ_PUSH(&c->arena, &findings->unmatched);
        if (!slot) return bz_out_of_memory(err);
        *slot = c->file.tensors.items[i].name;
    }
    return BRAZEN_OK;
}

static brazen_status trace_layers(bz_comparison *c, bz_layers *layers, bz_findings *findings,
                                  brazen_error *err) {
    bool has_stored_layers = false;
    findings->has_stored_reference = c->file.tensors.count;
    if (findings->has_stored_reference)
        BZ_TRY(pair_stored_layers(c, layers, findings, &has_stored_layers, err));
    bz_probe *reference = c->other.plan ? &c->other : NULL;
    if (!has_stored_layers && !reference && c->source) {
        for (int i = 0; i < layers->count; i++) layers->items[i].expected = NULL;
        findings->layers_use_own_graph = findings->has_stored_reference;
        BZ_TRY(bz_open_own_graph(c, err));
        reference = &c->own.probe;
    }
    const brazen_graph *graph = c->options.other ? c->options.other : c->source;
    if (reference && !bz_pair_with_plan(layers, c->source, reference->plan, graph, &c->arena))
        return bz_out_of_memory(err);
    BZ_TRY(reference == &c->own.probe
               ? bz_start_together(&c->own, &c->subject, c->worst->inputs, err)
               : bz_start_comparison(c, c->worst, err));
    return bz_trace(&c->subject, reference, layers, false, &c->context->reporter, err);
}

static bz_layer_finding describe_layer(const bz_plan *plan, const bz_layer *layer) {
    const bz_plan_mark *mark = layer->mark;
    // Merged products, such as q, k and v, each store a part of the kernel's result.
    const int64_t bytes = bz_elements(mark->shape) * (int64_t)brazen_dtype_size(mark->dtype);
    const bool is_part = bytes < plan->buffers[mark->buffer].bytes;
    return (bz_layer_finding){layer->expected ? layer->expected->name : mark->name,
                              is_part && *mark->module ? mark->module
                                                       : plan->steps[mark->step].modules,
                              mark, layer->measure};
}

static const bz_layer_finding *find_first_jump(const bz_findings *findings) {
    // A sound layer may have the error of one rounding, or in FP32 that of a long sum.
    const char *precision = findings->plan->precision;
    const int digits =
        bz_type_row(bz_levels_named(precision) ? BRAZEN_F8 : bz_digits_of_precision(precision))
            ->digits;
    double before = fmax(ldexp(1, -digits), 1e-5);
    for (int i = 0; i < findings->layers.count; i++) {
        const double error = bz_worst_error(&findings->layers.items[i].measure);
        if (error > (error > findings->tolerance ? 3 : 10) * before)
            return &findings->layers.items[i];
        before = fmax(before, error);
    }
    return NULL;
}

brazen_status bz_compare_layers(bz_comparison *c, bz_findings *findings, brazen_error *err) {
    bz_layers layers;
    if (!bz_list_layers(c->subject.plan, &c->arena, &layers)) return bz_out_of_memory(err);
    BZ_TRY(trace_layers(c, &layers, findings, err));
    findings->layers_sample = c->worst->name;
    for (const bz_layer *layer = layers.items; layer < layers.items + layers.count; layer++) {
        if (!bz_is_paired(layer)) continue;
        bz_layer_finding *slot = BZ_PUSH(&c->arena, &findings->layers);
        if (!slot) return bz_out_of_memory(err);
        *slot = describe_layer(c->subject.plan, layer);
    }
    findings->first_jump = find_first_jump(findings);
    return BRAZEN_OK;
}
