#include "api/build.h"

#include "api/build_samples.h"
#include "api/eight_bits.h"
#include "api/planner.h"
#include "api/shapes.h"
#include "api/stored_source.h"
#include "graph/probabilities.h"
#include "vision/recipe.h"

#include <string.h>

typedef struct {
    bz_destination destination;
    bz_plan_request request;
    const bz_plan *kept; // a plan of the old engine that will do as it is, or NULL
} wanted_plan;

typedef struct {
    const brazen_graph *source;
    const brazen_engine *old;      // may be NULL
    brazen_build_options *options; // a copy, with its samples settled
    bool is_for_cache;             // then only the plans that the options ask for are wanted
    bz_arena arena;
    bz_settings settings, old_settings;
    bz_interface model;
    bz_device device; // has no id until it is needed
    BZ_LIST(wanted_plan) plans;
    bz_engine_writer writer;
    bz_check_records checks;
    bz_calibration calibration;
} build;

// ---- Which plans ----

// `name` is NULL for the device's own target.
static brazen_status find_destination(build *b, const char *name, bz_destination *out,
                                      brazen_error *err) {
    *out = (bz_destination){name ? bz_target_named(name) : bz_cpu_target};
    if (out->target.kind == BZ_UNKNOWN_TARGET)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "unknown target '%s': expected cpu, or sm_75 or later, such as sm_90", name);
    if (name && !bz_is_gpu(&out->target)) return BRAZEN_OK;
    if (!*b->device.id) BZ_TRY(bz_find_device(b->options->device, &b->device, err));
    if (!name) bz_note_unused_gpu(b->options->device, &b->device, &b->options->reporter);
    const bz_target *present = &b->device.target, *wanted = name ? &out->target : present;
    if (bz_is_gpu(wanted) && bz_code_runs_on(wanted, present))
        *out = (bz_destination){bz_target_on(wanted, present), &b->device, true};
    return BRAZEN_OK;
}

static bool same_request(const bz_plan_request *a, const bz_plan_request *b) {
    const bz_plan plan = {.inputs = a->inputs, .input_count = a->input_count};
    return bz_same_names(a->outputs, b->outputs) &&
           bz_inputs_suit_plan(&plan, b->inputs, b->input_count);
}

static brazen_status want(build *b, wanted_plan plan, brazen_error *err) {
    for (int i = 0; i < b->plans.count; i++) {
        wanted_plan *known = &b->plans.items[i];
        if (!bz_same_target(&known->destination.target, &plan.destination.target) ||
            !same_request(&known->request, &plan.request))
            continue;
        if (plan.destination.tunes) *known = plan;
        return BRAZEN_OK;
    }
    wanted_plan *slot = BZ_PUSH(&b->arena, &b->plans);
    if (!slot) return bz_out_of_memory(err);
    *slot = plan;
    return BRAZEN_OK;
}

// Some models run photos through a plan that starts and ends inside them.
static brazen_status want_with_photo_plan(build *b, bz_destination destination,
                                          bz_plan_request request, brazen_error *err) {
    BZ_TRY(want(b, (wanted_plan){destination, request}, err));
    bz_photo_ports *ports = BZ_NEW(&b->arena, bz_photo_ports, 1);
    if (!ports) return bz_out_of_memory(err);
    if (request.input_count != 1 || b->settings.outputs.count ||
        !bz_photo_ports_for(json_object_get(b->source->annotations, "recipe"),
                            request.inputs->shape, ports))
        return BRAZEN_OK;
    request =
        (bz_plan_request){ports->inputs, ports->input_count, {ports->outputs, ports->output_count}};
    return want(b, (wanted_plan){destination, request}, err);
}

static brazen_status request_of(build *b, const bz_plan *plan, bz_plan_request *out,
                                brazen_error *err) {
    brazen_tensor *inputs = BZ_NEW(&b->arena, brazen_tensor, plan->input_count);
    if (!inputs) return bz_out_of_memory(err);
    for (int i = 0; i < plan->input_count; i++) {
        inputs[i] = plan->inputs[i];
        const brazen_tensor *now =
            bz_find_port(b->model.inputs, b->model.input_count, inputs[i].name);
        if (now && !inputs[i].data) inputs[i].dtype = now->dtype;
    }
    *out = (bz_plan_request){inputs, plan->input_count};
    if (plan->is_cut) out->outputs = plan->selection;
    return BRAZEN_OK;
}

static brazen_status want_old_plans(build *b, brazen_error *err) {
    for (int i = 0; i < b->old->plan_count; i++) {
        const bz_plan *stored = &b->old->plans[i];
        const bz_target *target = &stored->target;
        wanted_plan plan = {.destination.target = *target};
        BZ_TRY(request_of(b, stored, &plan.request, err));
        if (bz_same_settings(&b->settings, &b->old_settings, target) && !b->options->sample_count &&
            !b->options->dump && stored->version == bz_backend_for(target)->plan_version)
            plan.kept = stored;
        else BZ_TRY(find_destination(b, target->name, &plan.destination, err));
        BZ_TRY(want(b, plan, err));
    }
    return BRAZEN_OK;
}

static brazen_status want_for_target(build *b, const char *name, brazen_error *err) {
    const brazen_build_options *options = b->options;
    bz_destination destination;
    BZ_TRY(find_destination(b, name, &destination, err));
    bz_plan_request request;
    const bool repeats_old = !options->shapes_count && b->old && b->model.usual;
    for (int i = 0; repeats_old && i < b->old->plan_count; i++) {
        BZ_TRY(request_of(b, &b->old->plans[i], &request, err));
        BZ_TRY(want(b, (wanted_plan){destination, request}, err));
    }
    for (int i = 0; !repeats_old && i < (options->shapes_count ? options->shapes_count : 1); i++) {
        const brazen_shapes shapes =
            options->shapes_count ? options->shapes[i] : (brazen_shapes){0};
        BZ_TRY(bz_resolve_shapes(&b->model, &shapes, &options->reporter, &b->arena, &request, err));
        BZ_TRY(want_with_photo_plan(b, destination, request, err));
    }
    return BRAZEN_OK;
}

static brazen_status choose_plans(build *b, brazen_error *err) {
    const brazen_build_options *options = b->options;
    if (options->shapes_count < 0 || options->target_count < 0 ||
        (options->shapes_count && !options->shapes) || (options->target_count && !options->targets))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "a list is NULL or its count negative");
    if (b->old && !b->is_for_cache) BZ_TRY(want_old_plans(b, err));
    const bool only_strips = options->strip && b->plans.count && !options->device &&
                             !options->target_count && !options->shapes_count;
    const bool waits = options->on_demand && !b->model.usual && !options->strip &&
                       !options->shapes_count && !options->sample_count;
    if (only_strips || waits) return BRAZEN_OK;
    for (int i = 0; i < options->target_count; i++)
        BZ_TRY(want_for_target(b, options->targets[i], err));
    return options->target_count ? BRAZEN_OK : want_for_target(b, NULL, err);
}

// ---- Writing ----

// An old check holds for as long as its plans do.
static brazen_status keep_old_checks(build *b, brazen_error *err) {
    for (const wanted_plan *plan = b->plans.items; plan < b->plans.items + b->plans.count; plan++) {
        const brazen_dtype precision = bz_precision_on(&b->settings, &plan->destination.target);
        if (plan->kept && !bz_read_check_record(b->old->manifest, precision, &b->checks))
            return bz_out_of_memory(err);
    }
    return BRAZEN_OK;
}

static brazen_status write_plans(build *b, brazen_error *err) {
    BZ_TRY(keep_old_checks(b, err));
    const bz_planner planner = {b->source,  b->settings,     b->options,     &b->writer,
                                &b->checks, BZ_ALWAYS_CHECK, &b->calibration};
    for (wanted_plan *plan = b->plans.items; plan < b->plans.items + b->plans.count; plan++) {
        bz_destination *to = &plan->destination;
        for (const wanted_plan *earlier = b->plans.items; earlier < plan; earlier++)
            to->has_earlier_plan |= bz_same_target(&earlier->destination.target, &to->target);
        json_t *copy;
        BZ_TRY(plan->kept ? bz_copy_plan(&b->writer, b->old, plan->kept, &copy, err)
                          : bz_add_plan(&planner, to, &plan->request, err));
    }
    BZ_TRY(bz_store_calibration(&b->writer, &b->calibration, !b->options->strip, err));
    return bz_write_check_records(&b->checks, b->writer.manifest) ? BRAZEN_OK
                                                                  : bz_out_of_memory(err);
}

static brazen_status describe_model(build *b, brazen_error *err) {
    json_t *inputs = json_array(), *annotations = json_deep_copy(b->source->annotations);
    for (int i = 0; i < b->model.input_count; i++)
        inputs = bz_json_append(inputs, bz_json_port(&b->model.inputs[i]));
    json_object_del(annotations, "files"); // paths on the machine that built it
    json_object_del(annotations, "engine_options");
    json_object_del(annotations, "calibration");
    const bz_names selected = b->settings.outputs;
    annotations = bz_json_set(annotations, "probabilities",
                              bz_probability_outputs(b->source, selected.items, selected.count));
    json_t *members = json_pack("{so so so}", "inputs", inputs, "annotations", annotations,
                                "options", bz_settings_json(&b->settings));
    return json_object_update_new(b->writer.manifest, members) == 0 ? BRAZEN_OK
                                                                    : bz_out_of_memory(err);
}

// The type that most of the weights have, or with no weights, the inputs.
static brazen_dtype own_precision(const brazen_graph *graph) {
    double weight[BZ_DTYPE_END] = {0};
    for (int i = 0; i < graph->values.count; i++) {
        const brazen_tensor *tensor = &graph->values.items[i]->tensor;
        if (bz_type_row(tensor->dtype)->precision)
            weight[tensor->dtype] += tensor->data ? (double)bz_elements(tensor->shape) : 0.5;
    }
    const brazen_dtype narrow = weight[BRAZEN_BF16] > weight[BRAZEN_F16] ? BRAZEN_BF16 : BRAZEN_F16;
    return weight[narrow] > weight[BRAZEN_F32] ? narrow : BRAZEN_F32;
}

static brazen_status settle_calibration(build *b, brazen_error *err) {
    const brazen_dtype levels = b->settings.levels;
    BZ_TRY(bz_settle_samples(b->options, levels, &b->arena, err));
    if (!levels || b->options->sample_count) return BRAZEN_OK;
    BZ_TRY(bz_inherit_calibration(b->source, &b->settings, &b->calibration, err));
    if (b->calibration.levels) return BRAZEN_OK;
    if (!bz_is_quantized(b->source)) return bz_ask_for_samples(levels, err);
    bz_note(&b->options->reporter, "the model is quantised already, and keeps its own scales");
    b->settings.levels = 0;
    return BRAZEN_OK;
}

static brazen_status run_build(build *b, const char *path, brazen_engine **out, brazen_error *err) {
    const brazen_build_options *options = b->options;
    BZ_TRY(bz_unless_source_changed(b->source, brazen_graph_status(b->source, err), err));
    if (b->old) BZ_TRY(bz_engine_settings(b->old, &b->arena, &b->old_settings, err));
    b->settings = b->old_settings;
    BZ_TRY(bz_apply_options(&b->settings, options, err));
    if (bz_asks_for_own_precision(options)) b->settings.precision = own_precision(b->source);
    if (!bz_graph_interface(b->source, b->settings.io_type, &b->arena, &b->model))
        return bz_out_of_memory(err);
    if (b->old) b->model.usual = bz_engine_interface(b->old).usual;
    // Before any word about shapes: no choice of those would help.
    if (!b->settings.outputs.count) BZ_TRY(bz_check_ops(b->source, err));
    BZ_TRY(settle_calibration(b, err));
    BZ_TRY(choose_plans(b, err));

    BZ_TRY(bz_begin_engine(&b->writer, path, NULL, err));
    b->writer.source = b->source;
    BZ_TRY(describe_model(b, err));
    BZ_TRY(bz_progress(&options->reporter, "storing the weights", 0, 0, err));
    if (!options->strip) BZ_TRY(bz_store_source(&b->writer, b->source, err));
    BZ_TRY(write_plans(b, err));
    BZ_TRY(bz_progress(&options->reporter, "writing the engine", 0, 0, err));
    return bz_finish_engine(&b->writer, out, err);
}

brazen_status bz_build_engine(const brazen_graph *source, const brazen_engine *old,
                              const brazen_build_options *options, const char *path,
                              brazen_engine **out, brazen_error *err) {
    if ((!path && !out) || (!source && !old))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the model or the engine's path is NULL");
    brazen_graph *stored = NULL;
    if (!source) BZ_TRY(bz_load_source(old, NULL, &stored, err));
    brazen_build_options own = options ? *options : (brazen_build_options){0};
    build b = {source ? source : stored, old, &own, out != NULL};
    brazen_status status = run_build(&b, path, out, err);
    if (status != BRAZEN_OK) status = bz_unless_source_changed(b.source, status, err);
    bz_discard_engine(&b.writer);
    bz_arena_free(&b.checks.arena);
    bz_arena_free(&b.calibration.arena);
    bz_arena_free(&b.arena);
    brazen_graph_destroy(stored);
    return status;
}

brazen_status brazen_build(const brazen_graph *graph, const brazen_build_options *options,
                           const char *path, brazen_error *err) {
    return bz_build_engine(graph, NULL, options, path, NULL, err);
}

brazen_status brazen_engine_extend(const brazen_engine *engine, const brazen_build_options *options,
                                   const char *path, brazen_error *err) {
    return bz_build_engine(NULL, engine, options, path, NULL, err);
}
