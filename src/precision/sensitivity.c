#include "precision/sensitivity.h"

#include "measure/measure.h"
#include "passes/tools/levels.h"
#include "passes/tools/views.h"

#include <math.h>
#include <string.h>

#define GAINS "gains of the roundings"

static bz_view with_number(bz_graph *graph, bz_scalar function, bz_view x, double number) {
    return bz_binary(graph, function, x, bz_float_constant(graph, number));
}

// What rounding x[rows, channels] by the rule adds to it.
static bz_view rounding_error(bz_graph *graph, bz_view x, const bz_level_rule *rule) {
    const brazen_shape row = BZ_SHAPE(rule->channels);
    bz_view factors = bz_float_constant(graph, 1 / rule->input.scale);
    if (rule->is_centred)
        x = bz_binary(graph, BZ_SUB, x, bz_borrow_constant(graph, BRAZEN_F32, row, rule->means));
    if (rule->factors)
        factors = bz_binary(graph, BZ_MUL, factors,
                            bz_borrow_constant(graph, BRAZEN_F32, row, rule->factors));
    bz_view scaled = bz_binary(graph, BZ_MUL, x, factors);
    if (rule->by_rows) {
        const bz_view peaks = bz_reduce(graph, bz_unary(graph, BZ_ABS, scaled), 2, BZ_COMBINE_MAX);
        const bz_view steps =
            with_number(graph, BZ_DIV, with_number(graph, BZ_MAX, peaks, 1e-20), 127);
        scaled = bz_binary(graph, BZ_DIV, scaled, steps);
        factors = bz_binary(graph, BZ_DIV, factors, steps);
    }
    scaled = with_number(graph, BZ_ADD, scaled, rule->input.zero_point);
    const bz_view levels = with_number(graph, bz_quantizer_of(rule->input.dtype), scaled, INFINITY);
    return bz_binary(graph, BZ_DIV, bz_binary(graph, BZ_SUB, levels, scaled), factors);
}

static bz_value *disturb(bz_graph *graph, bz_view x, bz_view error, bz_view gains, int index) {
    const bz_view noise = bz_binary(graph, BZ_MUL, error, bz_slice(graph, gains, 0, index, 1, 1));
    return bz_materialize(graph, bz_binary(graph, BZ_ADD, x, noise), BRAZEN_F32).value;
}

static void read_instead(bz_graph *graph, bz_node *node, int operand, bz_value *value) {
    const bz_view old = node->in[operand];
    bz_set_operand(graph, node, operand, (bz_view){value, old.shape, old.layout});
}

static void add_noise(bz_graph *graph, const bz_activation *activation, const bz_level_rule *rule,
                      bz_view gains, int index) {
    const bz_view x = bz_activation_view(activation);
    bz_node *first_reader = x.value->producer ? x.value->producer->next : graph->first;
    graph->cursor = first_reader;
    const bz_view error = rounding_error(graph, x, rule);
    bz_value *noisy = disturb(graph, x, error, gains, index);
    for (int i = 0; i < activation->products.count; i++)
        read_instead(graph, activation->products.items[i], 0, noisy);
    if (!rule->serves_skips) return;
    noisy = disturb(graph, x, error, gains, (int)gains.shape.dims[0] - 1);
    for (bz_node *node = first_reader; node; node = node->next)
        for (int i = 0; node->op == &bz_op_map && i < node->in_count; i++)
            if (node->in[i].value == x.value) read_instead(graph, node, i, noisy);
}

static void instrument(void *user, bz_graph *graph, const bz_activations *all) {
    const bz_noise_probe *probe = user;
    const bz_view gains = bz_add_input(graph, GAINS, BRAZEN_F32, BZ_SHAPE(probe->count + 1));
    for (const bz_activation *one = all->items; one < all->items + all->count; one++) {
        for (int i = 0; i < probe->count && one->role != BZ_FIRST_RESULT; i++) {
            const bz_level_rule *rule = &probe->choices[i].rule;
            if (strcmp(rule->key, one->key) == 0 && rule->channels == one->channels)
                add_noise(graph, one, rule, gains, i);
        }
    }
    graph->cursor = NULL;
}

brazen_status bz_open_noise_probe(const brazen_graph *source, const bz_specialization *request,
                                  const bz_backend_options *backend, const bz_device *device,
                                  const bz_choice_of_levels *choices, int count,
                                  bz_noise_probe *out, brazen_error *err) {
    *out = (bz_noise_probe){choices, count};
    BZ_TRY(
        bz_probe_instrumented(source, request, backend, instrument, out, device, &out->probe, err));
    const bz_plan *plan = out->probe.plan;
    out->inputs = bz_copy_tensors(&out->arena, plan->inputs, plan->input_count);
    out->clean = bz_copy_tensors(&out->arena, plan->outputs, plan->output_count);
    return out->inputs && out->clean ? BRAZEN_OK : bz_out_of_memory(err);
}

void bz_close_noise_probe(bz_noise_probe *probe) {
    bz_close_probe(&probe->probe);
    bz_arena_free(&probe->arena);
}

static brazen_status run_with_gain(bz_noise_probe *probe, int index, double gain,
                                   brazen_error *err) {
    float *gains = probe->inputs[probe->probe.plan->input_count - 1].data;
    gains[index] = (float)gain;
    bz_start_probe(&probe->probe, probe->inputs);
    gains[index] = 0;
    return bz_finish_probe(&probe->probe, err);
}

brazen_status bz_set_noise_sample(bz_noise_probe *probe, const brazen_tensor *inputs,
                                  brazen_error *err) {
    const bz_plan *plan = probe->probe.plan;
    for (int i = 0; i < plan->input_count - 1; i++) probe->inputs[i] = inputs[i];
    BZ_TRY(run_with_gain(probe, 0, 0, err));
    for (int i = 0; i < plan->output_count; i++)
        memcpy(probe->clean[i].data, probe->probe.outputs[i].data,
               brazen_tensor_bytes(&probe->clean[i]));
    return BRAZEN_OK;
}

brazen_status bz_measure_noise(bz_noise_probe *probe, int index, double noise_ratio, double *out,
                               brazen_error *err) {
    BZ_TRY(run_with_gain(probe, index, sqrt(noise_ratio), err));
    *out = 0;
    for (int i = 0; i < probe->probe.plan->output_count; i++) {
        bz_measure measure;
        if (!bz_measure_tensors(&probe->probe.outputs[i], &probe->clean[i], true, &measure))
            return bz_out_of_memory(err);
        *out += fmin(measure.error * measure.error, 1);
    }
    return BRAZEN_OK;
}
