// brazen_export: the shapes and the precision are chosen as for a build, and then a format writes.
#include "export/export.h"

#include "api/build_samples.h"
#include "api/eight_bits.h"
#include "api/planner.h"
#include "api/shapes.h"
#include "base/json.h"
#include "measure/measure.h"
#include "measure/samples.h"
#include "precision/check.h"
#include "precision/stand_in.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_OPSET = 17, OLDEST_IOS = 17, NEWEST_IOS = 18 };

typedef struct {
    brazen_build_options *build; // a copy, with its samples settled
    const char *path;
    bz_arena arena;
    bz_settings settings;
    bz_export_request request;
    bz_precision_table table;
    bz_device device;
    bz_probe exact, rounded;
    bz_calibration calibration;
    bz_pass_options with_levels;
    json_t *report;
} job;

static bool ends_with(const char *text, const char *ending) {
    const size_t length = strlen(text), size = strlen(ending);
    return length > size && strcasecmp(text + length - size, ending) == 0;
}

static brazen_status choose_format(job *j, const char *path, const brazen_export_options *options,
                                   brazen_error *err) {
    char *bare = bz_strdup(&j->arena, path);
    if (!bare) return bz_out_of_memory(err);
    while (ends_with(bare, "/")) bare[strlen(bare) - 1] = '\0';
    j->path = bare;
    j->request.is_coreml = ends_with(bare, ".mlpackage");
    j->request.quantizes = options->quantize;
    j->request.version = j->request.is_coreml ? options->ios : options->opset;
    if (!j->request.version) j->request.version = j->request.is_coreml ? OLDEST_IOS : DEFAULT_OPSET;
    const int version = j->request.version;
    if (!j->request.is_coreml && !ends_with(bare, ".onnx"))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "'%s' must end in .onnx or .mlpackage, which chooses the format", path);
    if (options->quantize && strcmp(options->quantize, "int8") != 0)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "`quantize` is '%s', expected int8",
                       options->quantize);
    if (j->request.is_coreml ? options->opset : options->ios || options->quantize)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "`opset` is for ONNX files, and `ios` and `quantize` for Core ML packages");
    if (j->request.is_coreml && (version < OLDEST_IOS || version > NEWEST_IOS))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "`ios` is %d, expected 17 or 18; later releases run those too", version);
    if (!j->request.is_coreml &&
        (version < BZ_OLDEST_EXPORTED_OPSET || version > BZ_NEWEST_EXPORTED_OPSET))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "`opset` is %d, expected %d to %d", version,
                       BZ_OLDEST_EXPORTED_OPSET, BZ_NEWEST_EXPORTED_OPSET);
    return BRAZEN_OK;
}

// An app has no `brazen run` to work the depth out of a model's points.
static brazen_status add_depth_output(job *j, brazen_error *err) {
    const brazen_graph *source = j->request.source;
    const json_t *result =
        json_object_get(json_object_get(source->annotations, "recipe"), "result");
    if (!j->request.is_coreml || j->settings.outputs.count || !json_object_get(result, "points") ||
        !bz_dict_get(&source->names, "depth"))
        return BRAZEN_OK;
    const char **names = BZ_NEW(&j->arena, const char *, source->outputs.count + 1);
    if (!names) return bz_out_of_memory(err);
    int count = 0;
    for (int i = 0; i < source->outputs.count; i++) {
        names[count++] = source->outputs.items[i].name;
        if (strcmp(names[count - 1], "points") == 0) names[count++] = "depth";
    }
    j->settings.outputs = (bz_names){names, count};
    return BRAZEN_OK;
}

static brazen_status choose_shapes(job *j, brazen_error *err) {
    const brazen_build_options *build = j->build;
    const brazen_graph *source = j->request.source;
    bz_settings inherited;
    BZ_TRY(bz_parse_settings(json_object_get(source->annotations, "engine_options"), &j->arena,
                             &inherited, err));
    j->settings = (bz_settings){.outputs = inherited.outputs, .keep_fp32 = inherited.keep_fp32};
    if (!j->request.is_coreml) j->settings.levels = inherited.levels;
    if (j->settings.levels) j->settings.recipe = inherited.recipe; // as it was calibrated
    BZ_TRY(bz_apply_options(&j->settings, build, err));
    BZ_TRY(bz_settle_samples(j->build, j->settings.levels, &j->arena, err));
    BZ_TRY(add_depth_output(j, err));
    if (build->shapes_count < 0 || build->shapes_count > 1 ||
        (build->shapes_count && !build->shapes))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "an export has one size and batch");
    if (!j->settings.outputs.count) BZ_TRY(bz_check_ops(source, err));
    bz_interface model;
    if (!bz_graph_interface(source, j->settings.io_type, &j->arena, &model))
        return bz_out_of_memory(err);
    bz_plan_request plan;
    BZ_TRY(bz_resolve_shapes(&model, build->shapes_count ? build->shapes : &(brazen_shapes){0},
                             &build->reporter, &j->arena, &plan, err));
    j->request.shapes = (bz_specialization){
        plan.inputs,         plan.input_count, j->settings.outputs.items, j->settings.outputs.count,
        j->settings.io_type, &build->reporter};
    return BRAZEN_OK;
}

static brazen_status probe_export(const job *j, const bz_export_request *request,
                                  const bz_backend_options *backend, bz_probe *out,
                                  brazen_error *err) {
    bz_rehearsal rehearsal;
    brazen_status status = bz_rehearse_export(request, &rehearsal, err);
    if (status == BRAZEN_OK)
        status = bz_probe_graph(rehearsal.graph, backend, &j->device, out, err);
    bz_close_rehearsal(&rehearsal);
    return status;
}

// What int8 costs is measured apart, since no widening mends it.
static brazen_status make_subject(void *user, const bz_backend_options *backend, bz_probe *out,
                                  brazen_error *err) {
    const job *j = user;
    bz_export_request request = j->request;
    request.widened = backend->passes->widened;
    request.widened_count = backend->passes->widened_count;
    request.quantizes = false;
    return probe_export(j, &request, backend, out, err);
}

static brazen_status check_precision(job *j, brazen_error *err) {
    const brazen_reporter *reporter = &j->build->reporter;
    const bz_pass_options passes = {.precision = BRAZEN_F16, .reporter = reporter};
    const bz_backend_options backend = {.target = &j->device.target,
                                        .threads = j->build->threads,
                                        .passes = &passes,
                                        .reporter = reporter};
    const double tolerance =
        j->settings.tolerance > 0 ? j->settings.tolerance : bz_default_tolerance(BRAZEN_F16);
    const bz_check_options options = {.request = &j->request.shapes,
                                      .backend = &backend,
                                      .device = &j->device,
                                      .tolerance = tolerance,
                                      .samples =
                                          bz_samples_for(j->request.source, &j->settings, j->build),
                                      .make_subject = make_subject,
                                      .user = j};
    bz_check_record record;
    bz_probe plan = {0};
    const brazen_status status = bz_check_precision(&j->table, &options, &record, &plan, err);
    bz_close_probe(&plan);
    BZ_TRY(status);
    if (!record.is_met) j->request.precision = BRAZEN_F32;
    if (record.lacks_samples) {
        bz_note(reporter, "warning: no ordinary sample can judge fp16, so the export is FP32; give "
                          "real inputs with `samples`");
    } else if (!record.is_met) {
        bz_note(reporter,
                "warning: the tolerance of %g cannot be met short of FP32, so the export is FP32; "
                "`tolerance` and `samples` change the check, and `no_check` skips it",
                tolerance);
    }
    return json_object_set_new(j->report, "check", bz_check_record_json(&record)) == 0
               ? BRAZEN_OK
               : bz_out_of_memory(err);
}

static brazen_status choose_precision(job *j, brazen_error *err) {
    BZ_TRY(bz_pin_layers(&j->table, j->settings.keep_fp32, err));
    j->table.precision = j->request.precision;
    bz_widen_as_before(&j->table);
    if (j->request.precision == BRAZEN_F16 && !j->settings.no_check)
        BZ_TRY(check_precision(j, err));
    bz_pass_options passes = {0};
    BZ_TRY(bz_use_table(&j->table, &passes, err));
    j->request.widened = passes.widened;
    j->request.widened_count = passes.widened_count;
    return BRAZEN_OK;
}

// ---- What quantising costs ----

static brazen_status run_probe(bz_probe *probe, const bz_sample *sample, brazen_error *err) {
    bz_start_probe(probe, sample->inputs);
    return bz_finish_probe(probe, err);
}

static brazen_status measure_quantization(job *j, brazen_error *err) {
    const brazen_build_options *build = j->build;
    const brazen_graph *source = j->request.source;
    bz_export_request in_fp32 = j->request;
    in_fp32.precision = BRAZEN_F32;
    const bz_backend_options backend = {.target = &j->device.target, .threads = build->threads};
    BZ_TRY(bz_probe_reference(source, &j->request.shapes, false, &j->device, build->threads,
                              &build->reporter, &j->exact, err));
    BZ_TRY(probe_export(j, &in_fp32, &backend, &j->rounded, err));
    const bz_plan *plan = j->exact.plan;
    bz_samples samples;
    const bz_sample_sources sources = bz_samples_for(source, &j->settings, build);
    BZ_TRY(bz_make_samples(plan, &sources, &j->arena, &samples, err));
    double *worst = BZ_NEW(&j->arena, double, plan->output_count);
    if (!worst) return bz_out_of_memory(err);
    for (int i = 0; i < samples.count; i++) {
        if (samples.items[i].is_extreme) continue;
        BZ_TRY(bz_progress(&build->reporter, "measuring what int8 costs", i, samples.count, err));
        BZ_TRY(run_probe(&j->exact, &samples.items[i], err));
        BZ_TRY(run_probe(&j->rounded, &samples.items[i], err));
        for (int k = 0; k < plan->output_count; k++) {
            bz_measure measure;
            if (!bz_measure_tensors(&j->rounded.outputs[k], &j->exact.outputs[k], true, &measure))
                return bz_out_of_memory(err);
            worst[k] = fmax(worst[k], measure.error);
        }
    }
    json_t *list = json_array();
    for (int k = 0; k < plan->output_count; k++)
        list =
            bz_json_append(list, json_pack("{so so}", "name", bz_json_text(plan->outputs[k].name),
                                           "error", bz_json_number(worst[k])));
    return json_object_set_new(j->report, "quantization", list) == 0 ? BRAZEN_OK
                                                                     : bz_out_of_memory(err);
}

// ---- Q and DQ nodes ----

static brazen_status calibrate(job *j, brazen_error *err) {
    const brazen_build_options *build = j->build;
    BZ_TRY(bz_find_device("cpu", &j->device, err));
    const bz_backend_options backend = {.target = &j->device.target,
                                        .threads = build->threads,
                                        .passes = &j->with_levels,
                                        .reporter = &build->reporter};
    const bz_check_options check = {.request = &j->request.shapes,
                                    .backend = &backend,
                                    .device = &j->device,
                                    .tolerance = j->settings.tolerance,
                                    .samples =
                                        bz_samples_for(j->request.source, &j->settings, build)};
    const bz_calibration_job work = {j->request.source, check, build->sample_reader,
                                     j->settings.levels, j->settings.no_check};
    return bz_calibrate(&work, &j->calibration, err);
}

// The file is run as it will be written, since an engine's scales may come from another size.
static brazen_status check_scales(job *j, const bz_pass_options *floats, brazen_error *err) {
    bz_twins twins = {j->request.source, &j->request.shapes, .wide = &j->exact};
    BZ_TRY(bz_find_device("cpu", &j->device, err));
    bz_backend_options backend = {.target = &j->device.target,
                                  .threads = j->build->threads,
                                  .passes = floats,
                                  .reporter = &j->build->reporter};
    BZ_TRY(bz_probe_source(twins.source, twins.request, &backend, &j->device, twins.wide, err));
    BZ_TRY(bz_draw_stand_in(&j->calibration,
                            bz_samples_for(twins.source, &j->settings, j->build).recipe,
                            twins.wide->plan, &j->arena, &twins.inputs, err));
    backend.passes = NULL;
    // Where real samples have just judged the scales, only their spelling is in question.
    const double slack = j->build->sample_count ? 2 : 1;
    bool suit = false;
    double error;
    brazen_status status = probe_export(j, &j->request, &backend, &twins.narrow, err);
    if (status == BRAZEN_OK)
        status = bz_judge_scales(&j->calibration, &twins, slack, &suit, &error, err);
    bz_close_probe(&twins.narrow);
    if (status != BRAZEN_OK || suit) return status;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "the %s scales fail their check in this export; calibrate it on `samples` at "
                   "these shapes, or lower `tolerance`",
                   bz_levels_name(j->settings.levels));
}

static brazen_status choose_levels(job *j, const brazen_export_options *options,
                                   brazen_error *err) {
    enum { OPSET_OF_FP8 = 21 }; // ONNX Runtime moves its levels through ops that took none before
    const brazen_dtype levels = j->settings.levels;
    const int least = levels == BRAZEN_F8 ? OPSET_OF_FP8 : DEFAULT_OPSET;
    if (j->request.is_coreml || j->request.precision != BRAZEN_F32)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "Q and DQ nodes go in an FP32 ONNX file; for Core ML, `quantize=int8` "
                       "stores 8-bit weights");
    if (!options->opset) j->request.version = least;
    if (j->request.version < least)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%s needs `opset=%d` or later",
                       bz_levels_name(levels), least);
    j->with_levels = (bz_pass_options){.precision = BRAZEN_F32, .reporter = &j->build->reporter};
    BZ_TRY(bz_use_table(&j->table, &j->with_levels, err));
    if (j->build->sample_count) {
        j->with_levels.skipped =
            "transposed,merge,upsampling"; // the file has the source's products
        BZ_TRY(calibrate(j, err));
    } else {
        const bz_settings as_built = {.levels = levels,
                                      .tolerance = j->settings.tolerance,
                                      .no_check = j->settings.tolerance == 0};
        BZ_TRY(bz_inherit_calibration(j->request.source, &as_built, &j->calibration, err));
        if (!j->calibration.levels) return bz_ask_for_samples(levels, err);
    }
    const bz_pass_options floats = j->with_levels;
    bz_use_calibration(&j->calibration, &j->with_levels);
    j->request.levels = &j->with_levels;
    if (!j->settings.no_check && j->calibration.metric && j->calibration.rules.count)
        BZ_TRY(check_scales(j, &floats, err));
    return json_object_set_new(j->report, "calibration", bz_calibration_summary(&j->calibration)) ==
                   0
               ? BRAZEN_OK
               : bz_out_of_memory(err);
}

// ---- The whole ----

static brazen_status write_model(job *j, const char *path, brazen_error *err) {
    return (j->request.is_coreml ? bz_export_coreml : bz_export_onnx)(&j->request, path, j->report,
                                                                      err);
}

static brazen_status run_job(job *j, const char *path, const brazen_export_options *options,
                             brazen_error *err) {
    BZ_TRY(brazen_graph_status(j->request.source, err));
    BZ_TRY(choose_format(j, path, options, err));
    BZ_TRY(choose_shapes(j, err));
    j->request.precision = j->settings.precision  ? j->settings.precision
                           : j->request.is_coreml ? BRAZEN_F16
                                                  : BRAZEN_F32;
    if (j->request.precision == BRAZEN_BF16 || j->settings.rounds_to_tf32)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "an export's `precision` is fp32 or fp16");
    if (!j->settings.no_check && (j->request.precision == BRAZEN_F16 || j->request.quantizes)) {
        BZ_TRY(write_model(j, NULL, err)); // a refusal should not wait for the checks
        BZ_TRY(bz_find_device("cpu", &j->device, err));
    }
    BZ_TRY(choose_precision(j, err));
    if (j->request.quantizes && !j->settings.no_check) BZ_TRY(measure_quantization(j, err));
    if (j->settings.levels) BZ_TRY(choose_levels(j, options, err));
    BZ_TRY(write_model(j, j->path, err));
    const bool has_levels = json_object_get(j->report, "eight_bit_products");
    json_t *members = json_pack(
        "{so ss si ss}", "path", bz_json_text(j->path), "format",
        j->request.is_coreml ? "coreml" : "onnx", j->request.is_coreml ? "ios" : "opset",
        j->request.version, "precision",
        has_levels ? bz_levels_name(j->settings.levels) : bz_precision_name(j->request.precision));
    if (!j->request.is_coreml)
        members = bz_json_set(
            members, "suits_tensorrt",
            json_boolean(!has_levels && j->request.version <= BZ_NEWEST_TENSORRT_OPSET));
    return json_object_update_new(j->report, members) == 0 ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status brazen_export(const brazen_graph *graph, const brazen_build_options *build,
                            const brazen_export_options *options, const char *path, char **report,
                            brazen_error *err) {
    if (report) *report = NULL;
    if (!graph || !path) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the model or the path is NULL");
    brazen_build_options own = build ? *build : (brazen_build_options){0};
    job j = {
        .build = &own, .request.source = graph, .table.source = graph, .report = json_object()};
    brazen_status status =
        j.report ? run_job(&j, path, options ? options : &(brazen_export_options){0}, err)
                 : bz_out_of_memory(err);
    if (status == BRAZEN_OK && report && !(*report = bz_json_dump(j.report, JSON_COMPACT)))
        status = bz_out_of_memory(err);
    bz_close_probe(&j.exact);
    bz_close_probe(&j.rounded);
    json_decref(j.report);
    bz_arena_free(&j.table.arena);
    bz_arena_free(&j.calibration.arena);
    bz_arena_free(&j.arena);
    return status;
}
