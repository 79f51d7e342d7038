#include "precision/calibrator.h"

#include "base/image_layout.h"
#include "measure/selection.h"
#include "precision/size_class.h"
#include "precision/stand_in.h"

#define MOST_HELD_OUT 128
#define FEW_SAMPLES 32

// ---- What is run ----

static brazen_tensor *list_inputs(bz_arena *arena, const bz_graph *graph, bool one_item) {
    brazen_tensor *inputs = BZ_NEW(arena, brazen_tensor, graph->inputs.count);
    for (int i = 0; inputs && i < graph->inputs.count; i++) {
        const bz_port *port = &graph->inputs.items[i];
        inputs[i] = (brazen_tensor){bz_strdup(arena, port->name), port->dtype, port->view.shape};
        if (port->decides_shapes)
            inputs[i].data =
                bz_copy(arena, port->view.value->data, brazen_tensor_bytes(&inputs[i]));
        else if (bz_is_narrow_float(port->dtype)) inputs[i].dtype = BRAZEN_F32;
        if (one_item && !port->decides_shapes) inputs[i].shape.dims[0] = 1;
        if (!inputs[i].name || (port->decides_shapes && !inputs[i].data)) return NULL;
    }
    return inputs;
}

// A model whose batch is built in takes a batch of different samples.
static brazen_status try_one_item(bz_calibrator *c, const bz_graph *graph, brazen_error *err) {
    bz_specialization single = c->request;
    if (bz_count_items(single.inputs, single.input_count) == 1) return BRAZEN_OK;
    single.inputs = list_inputs(&c->arena, graph, true);
    if (!single.inputs) return bz_out_of_memory(err);
    bz_graph *smaller;
    const brazen_status status = bz_specialize(c->job->source, &single, &smaller, err);
    if (status != BRAZEN_OK)
        return status == BRAZEN_CANCELLED || status == BRAZEN_OUT_OF_MEMORY ? status : BRAZEN_OK;
    bz_graph_destroy(smaller);
    c->request = single;
    return BRAZEN_OK;
}

static brazen_status choose_requests(bz_calibrator *c, const bz_graph *graph, brazen_error *err) {
    c->out->merging.input_elements = bz_count_input_elements(graph);
    c->out->size_class = bz_find_size_class(graph);
    c->request = *c->job->check.request;
    c->request.inputs = list_inputs(&c->arena, graph, false);
    c->request.input_count = graph->inputs.count;
    c->request.io_type = BRAZEN_F32;
    if (!c->request.inputs) return bz_out_of_memory(err);
    BZ_TRY(try_one_item(c, graph, err));
    c->before_selection = c->request;
    if (graph->has_selection && graph->before_selection.count &&
        !bz_end_before_selection(graph, &c->arena, &c->before_selection))
        return bz_out_of_memory(err);
    return BRAZEN_OK;
}

static brazen_status open_plan(bz_calibrator *c, brazen_error *err) {
    const bz_check_options *check = &c->job->check;
    BZ_TRY(bz_open_survey(c->job->source, &c->request, &c->fp32, check->device, &c->survey, err));
    bz_plan ports = *c->survey.probe.plan;
    ports.output_count = c->survey.output_count;
    return bz_open_task(check->samples.recipe, &ports, &c->task, err);
}

// As a predictor would pick them. A recipe that spreads them over a whole video gets a short one.
static brazen_status ask_for_clips(const bz_calibrator *c, brazen_error *err) {
    const double usual_rate = 30, short_video_seconds = 10;
    const brazen_sample_reader *reader = c->job->samples;
    const bz_recipe *recipe = &c->task.settled.recipe;
    const bz_plan *plan = c->survey.probe.plan;
    int64_t frames = recipe->second_input ? 2 : 1;
    for (const brazen_tensor *input = plan->inputs; input < plan->inputs + plan->input_count;
         input++)
        if (bz_takes_photos(input))
            frames =
                bz_max(frames, bz_image_size(bz_image_layout(input->shape), input->shape, 't'));
    if (frames < 2 || !reader->take_clips) return BRAZEN_OK;
    const double seconds = recipe->second_input ? 0
                           : recipe->frame_step
                               ? (double)(frames * recipe->frame_step - 1) / usual_rate
                               : short_video_seconds;
    return reader->take_clips(reader->user, (int)frames, seconds, err);
}

static brazen_status begin(bz_calibrator *c, brazen_error *err) {
    const bz_check_options *check = &c->job->check;
    bz_graph *graph;
    BZ_TRY(bz_specialize(c->job->source, check->request, &graph, err));
    const brazen_status status = choose_requests(c, graph, err);
    bz_graph_destroy(graph);
    BZ_TRY(status);
    c->fp32_passes = *check->backend->passes;
    c->fp32_passes.precision = BRAZEN_F32;
    c->fp32_passes.target = &check->device->target;
    c->fp32_passes.merging = &c->out->merging;
    c->fp32_passes.input_range_count = 0;
    c->fp32 = (bz_backend_options){.target = check->backend->target,
                                   .threads = check->backend->threads,
                                   .passes = &c->fp32_passes,
                                   .reporter = bz_reporter_of(c)};
    BZ_TRY(open_plan(c, err));
    // Only boxes can be matched up again after a selection has put them in another order.
    if (c->before_selection.outputs != c->request.outputs && c->task.metric != BZ_MATCHED_BOXES) {
        bz_close_survey(&c->survey);
        bz_close_task(&c->task);
        c->task = (bz_task){0};
        c->request = c->before_selection;
        BZ_TRY(open_plan(c, err));
    }
    BZ_TRY(ask_for_clips(c, err));
    const bz_plan *plan = c->survey.probe.plan;
    return bz_open_stream(c->job->samples, &check->samples, plan->inputs, plan->input_count,
                          &c->stream, err);
}

// ---- The samples ----

static brazen_status hold_out(bz_calibrator *c, bz_item_place place, brazen_error *err) {
    const int count = c->held_out.count;
    bz_held_out_batch *batch = count ? &c->held_out.items[count - 1] : NULL;
    if (!batch || batch->count == c->stream.batch) {
        batch = BZ_PUSH(&c->arena, &c->held_out);
        if (!batch || !(batch->places = BZ_NEW(&c->arena, bz_item_place, c->stream.batch)))
            return bz_out_of_memory(err);
    }
    batch->places[batch->count++] = place;
    c->out->held_out_count++;
    return BRAZEN_OK;
}

static brazen_status learn_leads(bz_calibrator *c, int count, brazen_error *err) {
    const bz_batch_outputs outputs = {c->survey.probe.outputs, c->survey.output_count,
                                      c->stream.batch, count};
    return bz_learn_leads(&c->task, outputs) ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status observe_batch(bz_calibrator *c, int count, brazen_error *err) {
    if (c->stream.drawn_input)
        return bz_fail(
            err, BRAZEN_BAD_ARGUMENT,
            "the samples lack the input '%s', so no range can be calibrated for it: give "
            "`samples` that have a tensor for each input, such as .npz files",
            c->stream.drawn_input);
    bool is_finite;
    BZ_TRY(bz_observe(&c->survey, c->stream.inputs, &is_finite, err));
    c->out->calibrated_count += count;
    if (is_finite) return learn_leads(c, count, err);
    return bz_fail(
        err, BRAZEN_BAD_ARGUMENT,
        "the model reaches NaN or infinity in FP32 on the sample '%s'%s, so no range can "
        "be calibrated on it; leave it out of `samples`",
        c->stream.sample.name, count > 1 ? " or one shortly before it" : "");
}

// One item in four is held out, or fewer of very many, beginning with the second.
static brazen_status observe_samples(bz_calibrator *c, brazen_error *err) {
    const int count = c->job->samples->count;
    int filled = 0;
    int64_t seen = 0, next_held_out = c->job->skips_check ? -1 : 1;
    for (bz_item_place place = {0}; place.sample < count; place.sample++) {
        int parts;
        BZ_TRY(bz_count_parts(&c->stream, place.sample, &parts, err));
        for (place.part = 0; place.part < parts; place.part++) {
            BZ_TRY(bz_progress(bz_reporter_of(c), "calibrating",
                               (int64_t)place.sample * parts + place.part, (int64_t)count * parts,
                               err));
            if (seen++ == next_held_out && c->out->held_out_count < MOST_HELD_OUT) {
                next_held_out += bz_max(4, (int64_t)count * parts / MOST_HELD_OUT);
                BZ_TRY(hold_out(c, place, err));
                continue;
            }
            BZ_TRY(bz_put_item(&c->stream, place, filled++, err));
            if (filled < c->stream.batch) continue;
            BZ_TRY(observe_batch(c, filled, err));
            filled = 0;
        }
    }
    return filled ? observe_batch(c, filled, err) : BRAZEN_OK;
}

brazen_status bz_load_batch(bz_calibrator *c, const bz_held_out_batch *batch, brazen_error *err) {
    for (int i = 0; i < batch->count; i++)
        BZ_TRY(bz_put_item(&c->stream, batch->places[i], i, err));
    return BRAZEN_OK;
}

static brazen_status run_held_out(bz_calibrator *c, brazen_error *err) {
    bz_probe *probe = &c->survey.probe;
    for (int i = 0; i < c->held_out.count; i++) {
        bz_held_out_batch *batch = &c->held_out.items[i];
        BZ_TRY(bz_progress(bz_reporter_of(c), "running held-out samples in FP32", i,
                           c->held_out.count, err));
        BZ_TRY(bz_load_batch(c, batch, err));
        bz_start_probe(probe, c->stream.inputs);
        BZ_TRY(bz_finish_probe(probe, err));
        batch->expected = bz_copy_tensors(&c->arena, probe->outputs, c->survey.output_count);
        if (!batch->expected) return bz_out_of_memory(err);
        BZ_TRY(learn_leads(c, batch->count, err));
    }
    return BRAZEN_OK;
}

static brazen_status run_stand_in(bz_calibrator *c, brazen_error *err) {
    bz_probe *probe = &c->survey.probe;
    BZ_TRY(bz_draw_stand_in(c->out, c->job->check.samples.recipe, probe->plan, &c->arena,
                            &c->stand_in, err));
    bz_start_probe(probe, c->stand_in);
    BZ_TRY(bz_finish_probe(probe, err));
    c->stand_in_outputs = bz_copy_tensors(&c->arena, probe->outputs, c->survey.output_count);
    return c->stand_in_outputs ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status record_input(bz_calibration *out, bz_observed_input *input,
                                  brazen_error *err) {
    const char *name = bz_strdup(&out->arena, input->name);
    if (!name) return bz_out_of_memory(err);
    if (input->numbers.count > 0) {
        bz_input_habit *habit = BZ_PUSH(&out->arena, &out->habits);
        if (!habit) return bz_out_of_memory(err);
        *habit = (bz_input_habit){name, bz_mean_of(input->numbers), bz_spread_of(input->numbers)};
    }
    bz_input_range range = {name};
    if (!bz_choose_swing_range(input->swings.items, input->swings.count, &range)) return BRAZEN_OK;
    bz_input_range *slot = BZ_PUSH(&out->arena, &out->swing_ranges);
    if (slot) *slot = range;
    return slot ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status calibrate(bz_calibrator *c, brazen_error *err) {
    BZ_TRY(begin(c, err));
    BZ_TRY(observe_samples(c, err));
    const int count = c->out->calibrated_count + c->out->held_out_count;
    const char *name = bz_levels_name(c->job->levels);
    if (!c->job->skips_check && !c->held_out.count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "%s is checked on samples that it was not calibrated on, so one is too few: "
                       "give a hundred or more as `samples`",
                       name);
    if (count < FEW_SAMPLES)
        bz_note(
            bz_reporter_of(c),
            "warning: %d sample%s show%s little of the model's ranges and errors; give a hundred "
            "or more for %s",
            count, count == 1 ? "" : "s", count == 1 ? "s" : "", name);
    if (c->stream.has_seen_photos && !c->task.settled.json)
        bz_note(bz_reporter_of(c),
                "warning: the model does not say how it takes photos, so the samples were prepared "
                "as for ImageNet; `recipe` says otherwise");
    for (int i = 0; i < c->survey.inputs.count; i++)
        BZ_TRY(record_input(c->out, &c->survey.inputs.items[i], err));
    BZ_TRY(run_held_out(c, err));
    if (!c->job->skips_check) BZ_TRY(run_stand_in(c, err));
    bz_close_probe(&c->survey.probe);
    return bz_choose_layers(c, err);
}

brazen_status bz_calibrate(const bz_calibration_job *job, bz_calibration *out, brazen_error *err) {
    const bz_pass_options *passes = job->check.backend->passes;
    *out = (bz_calibration){job->levels,
                            {bz_target_named(bz_target_of(passes)->name), passes->precision}};
    bz_calibrator calibrator = {job, out};
    const brazen_status status = calibrate(&calibrator, err);
    bz_close_stream(&calibrator.stream);
    bz_close_survey(&calibrator.survey);
    bz_close_task(&calibrator.task);
    bz_arena_free(&calibrator.arena);
    return status;
}
