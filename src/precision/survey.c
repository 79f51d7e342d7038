#include "precision/survey.h"

#include "base/image_layout.h"
#include "measure/trace.h"
#include "passes/rules.h"
#include "passes/tools/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- Before the plan is made ----

static bool sample_filters(bz_arena *arena, const bz_node *product, bz_matrix weights,
                           bz_observed *observed) {
    enum { MOST_FILTERS = 48 };
    const int64_t filters = weights.view.shape.dims[0], depth = weights.columns;
    const int64_t taps = weights.rows / filters, count = bz_min(filters, MOST_FILTERS);
    bz_filter_sample *sample = BZ_PUSH(arena, &observed->filters);
    if (!sample) return false;
    *sample = (bz_filter_sample){BZ_NEW(arena, float, count *depth), BZ_NEW(arena, int64_t, count),
                                 count, depth, (double)(filters * taps) / (double)count};
    if (!sample->peaks || !sample->first_channels) return false;
    for (int64_t i = 0; i < count; i++) {
        const int64_t filter = i * filters / count;
        const float *numbers = weights.data + filter * taps * depth;
        float *peaks = sample->peaks + i * depth;
        sample->first_channels[i] = bz_first_channel_of(product, filter);
        for (int64_t k = 0; k < taps * depth; k++)
            peaks[k % depth] = fmaxf(peaks[k % depth], fabsf(numbers[k]));
    }
    return true;
}

static bool study_weights(bz_survey *survey, bz_graph *graph, const bz_node *product,
                          bz_observed *observed) {
    const bz_matrix weights = bz_load_matrix(graph, product->in[1]);
    if (!weights.data) return false;
    const int64_t taps = weights.rows / weights.view.shape.dims[0];
    for (int64_t row = 0; row < weights.rows; row++) {
        float *squares = observed->weight_squares + bz_first_channel_of(product, row / taps);
        const float *numbers = weights.data + row * weights.columns;
#pragma omp simd
        for (int64_t c = 0; c < weights.columns; c++) squares[c] += numbers[c] * numbers[c];
    }
    const bool has_room = sample_filters(&survey->arena, product, weights, observed);
    bz_drop_if_unused(graph, weights.view.value);
    return has_room;
}

// A few rows, as in a classifier's head or an excitation, or a few outputs or terms.
static bool is_small(const bz_node *product, int64_t batch, double all_flops) {
    enum { FEW_ROWS = 4, FEW_FILTERS = 4, FEW_TERMS = 8 };
    const brazen_shape weights = product->in[1].shape;
    const int64_t rows = bz_elements(product->shape) / weights.dims[0];
    return bz_node_flops(product) < all_flops / 20 &&
           (rows <= FEW_ROWS * batch || weights.dims[0] <= FEW_FILTERS ||
            bz_elements_between(weights, 1, weights.rank) <= FEW_TERMS);
}

static void clear_extremes(bz_extremes extremes, int64_t channels) {
    for (int64_t c = 0; c < channels; c++) {
        extremes.least[c] = INFINITY;
        extremes.most[c] = -INFINITY;
    }
}

static bool make_extremes(bz_arena *arena, int64_t channels, bz_extremes *out) {
    *out = (bz_extremes){BZ_NEW(arena, float, channels), BZ_NEW(arena, float, channels)};
    if (out->least && out->most) clear_extremes(*out, channels);
    return out->least && out->most;
}

static bool add_observed(bz_survey *survey, bz_graph *graph, const bz_activation *activation) {
    bz_arena *arena = &survey->arena;
    const int64_t channels = activation->channels;
    bz_observed *observed = BZ_PUSH(arena, &survey->activations);
    if (!observed) return false;
    *observed = (bz_observed){.facts = *activation,
                              .input = -1,
                              .elements = activation->value->elements,
                              .is_small = activation->products.count > 0,
                              .sums = BZ_NEW(arena, double, channels),
                              .squares = BZ_NEW(arena, double, channels),
                              .weight_squares = BZ_NEW(arena, float, channels),
                              .bins = BZ_NEW(arena, double, 2 * BZ_BINS_OF_A_SIGN)};
    observed->facts.key = bz_strdup(arena, activation->key);
    observed->facts.module = bz_strdup(arena, activation->module);
    observed->facts.value = NULL;
    observed->facts.products.items = NULL;
    if (!observed->facts.key || !observed->facts.module || !observed->sums || !observed->squares ||
        !observed->weight_squares || !observed->bins ||
        !make_extremes(arena, channels, &observed->extremes) ||
        !make_extremes(arena, channels, &observed->runners_up) ||
        !make_extremes(arena, channels, &observed->latest))
        return false;
    for (int i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i].view.value == activation->value) observed->input = i;
    const brazen_shape first = graph->inputs.items[0].view.shape;
    for (int i = 0; i < activation->products.count; i++) {
        const bz_node *product = activation->products.items[i];
        observed->is_small &= is_small(product, first.rank >= 4 ? first.dims[0] : 1, survey->flops);
        if (channels > 1 && !study_weights(survey, graph, product, observed)) return false;
    }
    return true;
}

// Integers are a signal only as pixels, and a few numbers are settings, of any size.
static bool is_signal(bz_view x) {
    enum { FEWEST_ELEMENTS = 16 };
    return bz_elements(x.shape) >= FEWEST_ELEMENTS &&
           (bz_holds_floats(x) || (bz_type_of(x) == BRAZEN_U8 && bz_looks_like_pictures(x.shape)));
}

static bool add_input(bz_survey *survey, bz_graph *graph, const char *name, int input, bz_view x) {
    bz_observed_input *observed = BZ_PUSH(&survey->arena, &survey->inputs);
    const char *output = bz_format(&graph->arena, "swings of %s", name);
    if (!observed || !output) return false;
    *observed = (bz_observed_input){bz_strdup(&survey->arena, name), input,
                                    is_signal(x) ? graph->outputs.count : -1};
    if (is_signal(x)) bz_add_output(graph, output, BRAZEN_F32, bz_swings_of(graph, x));
    return observed->name;
}

static bool add_inputs(bz_survey *survey, bz_graph *graph) {
    const char *inner = survey->photo_input;
    for (int i = 0; i < graph->inputs.count; i++) {
        const bz_port *port = &graph->inputs.items[i];
        if (inner && strcmp(port->name, inner) == 0) inner = NULL;
        if (!bz_is_constant(port->view) && !add_input(survey, graph, port->name, i, port->view))
            return false;
    }
    for (int i = 0; inner && i < graph->marks.count; i++) {
        const bz_mark *mark = &graph->marks.items[i];
        if (strcmp(mark->name, inner) == 0 && mark->view.value &&
            (mark->view.value->producer || mark->view.value->is_input))
            return add_input(survey, graph, inner, -1, mark->view);
    }
    return true;
}

// What a product reads is stored anyway. A result might be fused away, unless it is an output.
static void instrument(void *user, bz_graph *graph, const bz_activations *all) {
    bz_survey *survey = user;
    survey->output_count = graph->outputs.count;
    for (const bz_node *node = graph->first; node; node = node->next)
        if (node->op->factors) survey->flops += bz_node_flops(node);
    for (const bz_activation *one = all->items; one < all->items + all->count; one++) {
        if (!add_observed(survey, graph, one)) {
            bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
            return;
        }
        bz_add_mark(graph, one->key, one->module, bz_activation_view(one));
        if (one->role == BZ_FIRST_RESULT)
            bz_add_output(graph, one->key, BRAZEN_F32, bz_activation_view(one));
    }
    if (!add_inputs(survey, graph)) bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
}

brazen_status bz_open_survey(const brazen_graph *source, const bz_specialization *request,
                             const bz_backend_options *backend, const bz_device *device,
                             bz_survey *out, brazen_error *err) {
    const json_t *recipe = json_object_get(source->annotations, "recipe");
    *out = (bz_survey){.photo_input = json_string_value(json_object_get(recipe, "input"))};
    BZ_TRY(
        bz_probe_instrumented(source, request, backend, instrument, out, device, &out->probe, err));
    bz_dict marks = {0};
    if (!bz_index_marks(out->probe.plan, &out->arena, &marks)) return bz_out_of_memory(err);
    for (int i = 0; i < out->activations.count; i++)
        out->activations.items[i].mark = bz_dict_get(&marks, out->activations.items[i].facts.key);
    return BRAZEN_OK;
}

void bz_close_survey(bz_survey *survey) {
    bz_close_probe(&survey->probe);
    bz_arena_free(&survey->arena);
}

// ---- Running ----

enum { STRIP = 256 };

// `width` is a multiple of the channels. The sums of so few rows stay accurate in FP32.
static void add_rows(bz_observed *observed, const float *numbers, int64_t rows, int64_t width) {
    for (int64_t left = 0; left < width; left += STRIP) {
        const int64_t count = bz_min(STRIP, width - left);
        float least[STRIP], most[STRIP], sums[STRIP] = {0}, squares[STRIP] = {0};
        clear_extremes((bz_extremes){least, most}, count);
        for (int64_t row = 0; row < rows; row++) {
            const float *x = numbers + row * width + left;
#pragma omp simd
            for (int64_t i = 0; i < count; i++) {
                least[i] = x[i] < least[i] ? x[i] : least[i];
                most[i] = x[i] > most[i] ? x[i] : most[i];
                sums[i] += x[i];
                squares[i] += x[i] * x[i];
            }
        }
        const bz_extremes latest = observed->latest;
        for (int64_t i = 0, c = left; i < count; i++, c++) {
            if (c == observed->facts.channels) c = 0;
            latest.least[c] = least[i] < latest.least[c] ? least[i] : latest.least[c];
            latest.most[c] = most[i] > latest.most[c] ? most[i] : latest.most[c];
            observed->sums[c] += sums[i];
            observed->squares[c] += squares[i];
        }
    }
}

static void rank_extremes(const bz_observed *observed) {
    const bz_extremes first = observed->extremes, second = observed->runners_up;
    for (int64_t c = 0; c < observed->facts.channels; c++) {
        const float least = observed->latest.least[c], most = observed->latest.most[c];
        second.least[c] = fminf(second.least[c], fmaxf(first.least[c], least));
        second.most[c] = fmaxf(second.most[c], fminf(first.most[c], most));
        first.least[c] = fminf(first.least[c], least);
        first.most[c] = fmaxf(first.most[c], most);
    }
    clear_extremes(observed->latest, observed->facts.channels);
}

static bool add_numbers(bz_observed *observed, const float *numbers) {
    enum { ROWS_AT_ONCE = 64, MOST_COUNTED = 1 << 15 };
    const int64_t channels = observed->facts.channels, rows = observed->elements / channels;
    // Short rows are taken several at a time, to fill the vectors.
    const int64_t joined = bz_max(STRIP / channels, 1), lines = rows / joined;
    const int64_t width = joined * channels;
    for (int64_t line = 0; line < lines; line += ROWS_AT_ONCE)
        add_rows(observed, numbers + line * width, bz_min(ROWS_AT_ONCE, lines - line), width);
    add_rows(observed, numbers + lines * width, 1, rows % joined * channels);
    observed->rows += (double)rows;
    rank_extremes(observed);
    const int64_t step = bz_sampling_step(observed->elements, MOST_COUNTED);
    for (int64_t i = 0; i < observed->elements; i += step) {
        uint32_t bits;
        memcpy(&bits, numbers + i, sizeof bits);
        observed->bins[bits >> BZ_BIN_SHIFT]++;
    }
    bool is_finite = true;
    for (int64_t c = 0; c < channels; c++) is_finite &= isfinite(observed->squares[c]);
    return is_finite;
}

static brazen_status observe_mark(bz_probe *probe, bz_observed *observed, bool *is_finite,
                                  brazen_error *err) {
    const bz_plan_mark *mark = observed->mark;
    if (mark->dtype == BRAZEN_F32 && bz_is_identity(&mark->layout)) {
        const void *buffer;
        BZ_TRY(bz_read_marked_buffer(probe, mark, &buffer, err));
        *is_finite &= add_numbers(observed, buffer);
        return BRAZEN_OK;
    }
    float *numbers;
    BZ_TRY(bz_read_marked_floats(probe, mark, &numbers, err));
    *is_finite &= add_numbers(observed, numbers);
    free(numbers);
    return BRAZEN_OK;
}

static bool observe_input(bz_survey *survey, bz_observed_input *observed) {
    const bz_probe *probe = &survey->probe;
    if (observed->input >= 0)
        bz_add_tensor_to_moments(&observed->numbers, &probe->inputs[observed->input]);
    if (observed->output < 0) return true;
    const brazen_tensor *swings = &probe->outputs[observed->output];
    for (int64_t i = 0; i < bz_elements(swings->shape); i++) {
        const float swing = ((const float *)swings->data)[i];
        if (!isfinite(swing)) continue; // as of a mask, which the guard lets through too
        float *slot = BZ_PUSH(&survey->arena, &observed->swings);
        if (!slot) return false;
        *slot = swing;
    }
    return true;
}

brazen_status bz_observe(bz_survey *survey, const brazen_tensor *inputs, bool *is_finite,
                         brazen_error *err) {
    bz_probe *probe = &survey->probe;
    bz_observed *first = survey->activations.items, *end = first + survey->activations.count;
    *is_finite = true;
    bz_start_probe(probe, inputs);
    for (bz_observed *one = first; one < end; one++)
        if (one->input >= 0) *is_finite &= add_numbers(one, probe->inputs[one->input].data);
    for (int step = 0; step < probe->plan->step_count; step++) {
        BZ_TRY(bz_step_probe(probe, err));
        for (bz_observed *one = first; one < end; one++)
            if (one->mark && one->mark->step == step)
                BZ_TRY(observe_mark(probe, one, is_finite, err));
    }
    for (int i = 0; i < survey->inputs.count; i++)
        if (!observe_input(survey, &survey->inputs.items[i])) return bz_out_of_memory(err);
    return BRAZEN_OK;
}
