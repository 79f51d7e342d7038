#include "measure/reference.h"

#include "base/number.h"
#include "measure/scores.h"

#include <math.h>
#include <string.h>

#define ORDER_ALLOWANCE 10.0

// ---- Opening ----

static bool ask_for_scores(const brazen_graph *source, bz_reference *reference,
                           bz_specialization *request) {
    const bz_choices *choices = &reference->choices;
    const int own_count = request->output_count ? request->output_count : source->outputs.count;
    const char **names = BZ_NEW(&reference->arena, const char *, own_count + choices->count);
    if (!names) return false;
    int count = 0;
    for (; count < own_count; count++)
        names[count] =
            request->output_count ? request->outputs[count] : source->outputs.items[count].name;
    for (int i = 0; i < choices->count; i++)
        if (!choices->items[i].reads_input) names[count++] = choices->items[i].scores.name;
    request->outputs = names;
    request->output_count = count;
    return true;
}

brazen_status bz_open_reference(const brazen_graph *source, const bz_specialization *request,
                                bool unfused, const bz_device *device, int threads,
                                bz_reference *out, brazen_error *err) {
    *out = (bz_reference){.source = source};
    BZ_TRY(bz_find_choices(source, request, threads, &out->arena, &out->choices, err));
    out->inputs = BZ_NEW(&out->arena, brazen_tensor, request->input_count + 2 * out->choices.count);
    if (!out->inputs) return bz_out_of_memory(err);
    out->input_count = out->sample_input_count = request->input_count;
    for (int i = 0; i < request->input_count; i++) out->inputs[i] = request->inputs[i];
    for (int i = 0; i < out->choices.count; i++) {
        const bz_choice *choice = &out->choices.items[i];
        out->inputs[out->input_count++] = choice->places;
        if (choice->values.name) out->inputs[out->input_count++] = choice->values;
    }
    bz_specialization cut = *request;
    cut.inputs = out->inputs;
    cut.input_count = out->input_count;
    if (out->choices.count && !ask_for_scores(source, out, &cut)) return bz_out_of_memory(err);
    return bz_probe_reference(source, &cut, unfused, device, threads, request->reporter,
                              &out->probe, err);
}

void bz_close_reference(bz_reference *reference) {
    bz_close_probe(&reference->probe);
    bz_close_probe(&reference->tail);
    bz_close_choices(&reference->choices);
    bz_arena_free(&reference->arena);
    *reference = (bz_reference){0};
}

const brazen_tensor *bz_reference_output(const bz_reference *reference, const char *name) {
    const bz_probe *probe = bz_last_part(reference);
    return bz_find_port(probe->outputs, probe->plan->output_count, name);
}

// ---- Running ----

static void start(bz_reference *reference, const brazen_tensor *sample) {
    for (int i = 0; i < reference->sample_input_count; i++) reference->inputs[i] = sample[i];
    bz_start_probe(&reference->probe, reference->inputs);
}

static const brazen_tensor *own_scores(const bz_reference *reference, const bz_choice *choice) {
    const char *name = choice->scores.name;
    return choice->reads_input
               ? bz_find_port(reference->inputs, reference->input_count, name)
               : bz_find_port(reference->probe.outputs, reference->probe.plan->output_count, name);
}

typedef struct {
    const brazen_tensor *tensors;
    int count;
    double tolerance;
} known_places;

static brazen_status choose_again(const brazen_tensor *sample, const brazen_tensor *scores,
                                  known_places known, bz_choice *choice, bool *changed,
                                  brazen_error *err) {
    const brazen_tensor *best;
    BZ_TRY(bz_choose(choice, sample, scores, &best, err));
    const brazen_tensor *taken = best;
    double least = known.tolerance;
    for (const brazen_tensor *other = known.tensors; other < known.tensors + known.count; other++) {
        const double regret = bz_regret(choice, scores, other, best, choice->is_sorted);
        if (!(regret <= least)) continue;
        least = regret;
        taken = other;
    }
    int64_t *places = choice->places.data;
    for (int64_t i = 0, count = bz_elements(choice->places.shape); i < count; i++) {
        const int64_t place = bz_load_int(taken->dtype, taken->data, i);
        *changed |= places[i] != place;
        places[i] = place;
    }
    return BRAZEN_OK;
}

static brazen_status run_tail(bz_reference *reference, const brazen_tensor *sample,
                              brazen_error *err) {
    if (!reference->tail.plan) return BRAZEN_OK;
    for (int i = 0; i < reference->sample_input_count; i++) reference->tail_inputs[i] = sample[i];
    for (int i = 0; i < reference->choices.count; i++) {
        const bz_choice *choice = &reference->choices.items[i];
        if (choice->is_selection && !choice->subject_mark)
            memcpy(choice->scores.data, own_scores(reference, choice)->data,
                   brazen_tensor_bytes(&choice->scores));
    }
    bz_start_probe(&reference->tail, reference->tail_inputs);
    return bz_finish_probe(&reference->tail, err);
}

// A choice's scores may depend on earlier choices, so each run settles at least one more.
static brazen_status run_until_settled(bz_reference *reference, const brazen_tensor *sample,
                                       known_places known, brazen_error *err) {
    bool changed = true;
    for (int run = 0; changed && run <= reference->choices.count; run++) {
        start(reference, sample);
        BZ_TRY(bz_finish_probe(&reference->probe, err));
        changed = false;
        for (int i = 0; i < reference->choices.count; i++) {
            bz_choice *choice = &reference->choices.items[i];
            const brazen_tensor *scores = own_scores(reference, choice);
            if (!choice->subject_mark && !choice->is_selection)
                BZ_TRY(choose_again(sample, scores, known, choice, &changed, err));
            if (choice->values.name) changed |= bz_take_values(choice, scores);
        }
    }
    return run_tail(reference, sample, err);
}

brazen_status bz_run_reference(bz_reference *reference, const brazen_tensor *sample,
                               const brazen_tensor *known, int known_count, double tolerance,
                               brazen_error *err) {
    for (int i = 0; i < reference->choices.count; i++)
        reference->choices.items[i].subject_mark = NULL;
    return run_until_settled(reference, sample, (known_places){known, known_count, tolerance}, err);
}

// ---- Following a subject ----

// Kernels rarely store their places as they are, but the scores that they read are always stored.
// Choosing from those anew also shows a kernel that chooses wrongly.
static brazen_status take_choice(bz_probe *subject, const brazen_tensor *sample, bz_choice *choice,
                                 brazen_error *err) {
    const bz_plan_mark *mark = choice->subject_mark;
    const void *buffer;
    BZ_TRY(bz_read_marked_buffer(subject, mark, &buffer, err));
    bz_layout_read(choice->scores.dtype, choice->scores.data, mark->dtype, buffer, &mark->layout, 0,
                   bz_elements(mark->shape));
    if (choice->is_selection) return BRAZEN_OK;
    bool changed = false;
    return choose_again(sample, &choice->scores, (known_places){0}, choice, &changed, err);
}

static const bz_plan_mark *find_mark(const bz_plan *plan, const brazen_tensor *value) {
    for (const bz_plan_mark *mark = plan->marks; mark < plan->marks + plan->mark_count; mark++)
        if (strcmp(mark->name, value->name) == 0 && bz_same_shape(mark->shape, value->shape))
            return mark;
    return NULL;
}

static brazen_status run_subject(bz_choices *choices, bz_probe *subject,
                                 const brazen_tensor *sample, brazen_error *err) {
    for (int i = 0; i < choices->count; i++)
        choices->items[i].subject_mark = find_mark(subject->plan, &choices->items[i].scores);
    bz_start_probe(subject, sample);
    for (int step = 0; choices->count && step < subject->plan->step_count; step++) {
        BZ_TRY(bz_step_probe(subject, err));
        for (bz_choice *choice = choices->items; choice < choices->items + choices->count; choice++)
            if (choice->subject_mark && choice->subject_mark->step == step)
                BZ_TRY(take_choice(subject, sample, choice, err));
    }
    return bz_finish_probe(subject, err);
}

static brazen_status measure_choice(const bz_reference *reference, const brazen_tensor *sample,
                                    bz_choice *choice, brazen_error *err) {
    choice->measure = (bz_measure){0};
    if (!choice->subject_mark) return BRAZEN_OK;
    const brazen_tensor *scores = own_scores(reference, choice), *best;
    if (!bz_measure_result(reference->source, &choice->scores, scores, true, &choice->measure))
        return bz_out_of_memory(err);
    if (choice->is_selection) return BRAZEN_OK;
    BZ_TRY(bz_choose(choice, sample, scores, &best, err));
    // Neighbours swap at the least rounding, so only an order that is largely lost counts.
    const double of_set = bz_regret(choice, scores, &choice->places, best, false);
    const double of_order = bz_regret(choice, scores, &choice->places, best, choice->is_sorted);
    choice->measure.error = fmax(choice->measure.error, fmax(of_set, of_order / ORDER_ALLOWANCE));
    return BRAZEN_OK;
}

brazen_status bz_follow_subject(bz_reference *reference, bz_probe *subject,
                                const brazen_tensor *sample, brazen_error *err) {
    BZ_TRY(run_subject(&reference->choices, subject, sample, err));
    BZ_TRY(run_until_settled(reference, sample, (known_places){0}, err));
    for (int i = 0; i < reference->choices.count; i++)
        BZ_TRY(measure_choice(reference, sample, &reference->choices.items[i], err));
    return BRAZEN_OK;
}

brazen_status bz_start_together(bz_reference *reference, bz_probe *subject,
                                const brazen_tensor *sample, brazen_error *err) {
    if (reference->choices.count) BZ_TRY(bz_follow_subject(reference, subject, sample, err));
    bz_start_probe(subject, sample);
    start(reference, sample);
    return BRAZEN_OK;
}
