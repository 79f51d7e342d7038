// brazen run: a model on photos, videos or raw tensors.
#include "base/option_names.h"
#include "cli/run_finite.h"
#include "cli/run_recipe.h"
#include "cli/run_report.h"
#include "cli/run_tensors.h"
#include "cli/run_text.h"
#include "cli/run_video.h"

#include <string.h>

typedef struct {
    bz_cli *cli;
    bz_run_inputs inputs;
    bz_words labels;
    bz_session session;
    brazen_predictor *predictor;
    bz_save_options saving;
    bool is_hopeless; // the last error would come back for every input

    // The input in hand.
    const char *path;
    bz_frames frames;
    bool has_warned;
} runner;

// ---- One prediction ----

static void warn_unless_finite(runner *run, const bz_prediction *prediction) {
    const bool is_masked = run->saving.kind == BRAZEN_RESULT_GEOMETRY;
    for (int i = 0; i < prediction->count && !run->has_warned; i++) {
        const brazen_tensor *result = &prediction->results[i];
        const int64_t count =
            bz_count_non_finite(result, is_masked ? bz_result_named(prediction, "mask") : NULL);
        if (count)
            bz_warn_of_non_finite(run->cli, run->session.context, result->name, count, run->path);
        run->has_warned = count;
    }
}

static brazen_status predict(runner *run, const brazen_tensor *frames, int count,
                             bz_prediction *out, brazen_error *err) {
    const brazen_status status = brazen_predict(run->predictor, frames, count, err);
    if (status == BRAZEN_BAD_MODEL && err && strstr(err->message, "not finite"))
        bz_suggest_compare(run->cli, run->session.context, "the output is not finite", run->path);
    BZ_TRY(status);
    out->photo = frames;
    out->results = brazen_predictor_result(run->predictor, 0);
    out->count = brazen_predictor_result_count(run->predictor);
    warn_unless_finite(run, out);
    run->is_hopeless = run->labels.count && out->results->shape.dims[0] != run->labels.count;
    if (!run->is_hopeless) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_FILE, "the model has %lld classes, but '%s' names %d",
                   (long long)out->results->shape.dims[0], run->cli->labels, run->labels.count);
}

// Adds `members` to `report` and takes over both. NULL means that memory ran out.
static json_t *extend(json_t *report, json_t *members) {
    if (json_object_update_new(report, members) == 0) return report;
    json_decref(report);
    return NULL;
}

static json_t *start_report(const runner *run) {
    const brazen_context *context = run->session.context;
    return json_pack("{s:o, s:s, s:s}", "input", bz_json_text(run->path), "device",
                     brazen_context_device(context), "precision",
                     brazen_context_precision(context));
}

// What the last prediction has to say without a file.
static json_t *findings(const runner *run) {
    const int top = run->cli->top > 0 ? run->cli->top : 5;
    if (run->saving.kind == BRAZEN_RESULT_CLASSES)
        return json_pack("{s:o}", "top", bz_top_classes(run->predictor, run->labels, top));
    if (run->saving.kind != BRAZEN_RESULT_GEOMETRY) return json_object();
    const brazen_tensor *intrinsics = brazen_predictor_find(run->predictor, "intrinsics");
    return json_pack("{s:f, s:f}", "fov_x", bz_field_of_view(intrinsics, 0), "fov_y",
                     bz_field_of_view(intrinsics, 1));
}

// ---- One input ----

static brazen_status run_frame(void *user, int64_t index, bz_prediction *prediction,
                               brazen_error *err) {
    runner *run = user;
    const int64_t length = run->frames.info.length;
    BZ_TRY(predict(run, prediction->photo, 1, prediction, err));
    BZ_TRY(bz_progress(&run->cli->build.reporter, "running frames", index + 1,
                       index < length ? length : 0, err));
    if (run->saving.kind != BRAZEN_RESULT_CLASSES) return BRAZEN_OK;
    json_t *frame =
        json_pack("{s:I, s:f}", "frame", (json_int_t)index, "seconds", prediction->seconds);
    return bz_print_report(run->cli, extend(extend(start_report(run), frame), findings(run)), err);
}

static brazen_status run_once(runner *run, bz_saver *saver, brazen_error *err) {
    const int count = brazen_predictor_frame_count(run->predictor);
    // Among several inputs, the progress shown is that through the files.
    const brazen_reporter *reporter = run->inputs.count == 1 ? &run->cli->build.reporter : NULL;
    brazen_tensor *clip = NULL;
    BZ_TRY(bz_read_clip(&run->frames, run->predictor, reporter, &clip, err));
    BZ_TRY(bz_progress(reporter, "running", 0, 0, err));
    bz_prediction prediction = {0};
    BZ_TRY(predict(run, clip, count, &prediction, err));
    return bz_save_prediction(saver, &prediction, err);
}

static brazen_status report_input(runner *run, const bz_saver *saver, brazen_error *err) {
    const brazen_reporter *reporter = &run->cli->build.reporter;
    if (saver->too_far)
        bz_note(reporter,
                "%s: %lld pixels lie past the 65.535 m that a 16-bit picture holds, and are 0 in "
                "it; --save exr keeps them",
                run->path, (long long)saver->too_far);
    if (saver->empty_meshes)
        bz_note(reporter, "%s: the model found no surface, so there is no mesh", run->path);
    if (saver->video && !saver->files.count && run->saving.kind == BRAZEN_RESULT_CLASSES)
        return BRAZEN_OK;
    json_t *files = json_object();
    for (int i = 0; i < saver->files.count; i++) {
        const bz_saved *file = &saver->files.items[i];
        files = extend(files, json_pack("{s:o}", file->name, bz_json_text(file->path)));
    }
    json_t *found =
        saver->video ? json_pack("{s:I}", "frames", (json_int_t)saver->frame_count) : findings(run);
    return bz_print_report(
        run->cli, extend(extend(start_report(run), found), json_pack("{s:o}", "files", files)),
        err);
}

static brazen_status run_input(runner *run, const bz_run_input *input, brazen_error *err) {
    run->path = input->path;
    run->has_warned = false;
    bz_saver saver = {&run->saving, input->stem};
    brazen_status status = bz_open_frames(input->path, &run->frames, err);
    if (run->frames.is_video && brazen_predictor_frame_count(run->predictor) == 1)
        saver.video = &run->frames.info;
    if (status == BRAZEN_OK)
        status = saver.video ? bz_run_video(&run->frames, run_frame, run, &saver, err)
                             : run_once(run, &saver, err);
    if (status == BRAZEN_OK) status = bz_finish_saving(&saver, err);
    if (status == BRAZEN_OK) status = report_input(run, &saver, err);
    bz_close_saver(&saver);
    bz_close_frames(&run->frames);
    return status;
}

// ---- All of them ----

static brazen_status run_inputs(runner *run, brazen_error *err) {
    const int count = run->inputs.count;
    int failures = 0;
    for (int i = 0; i < count; i++) {
        const bz_run_input *input = &run->inputs.items[i];
        if (count > 1)
            BZ_TRY(bz_progress(&run->cli->build.reporter, "running files", i, count, err));
        const brazen_status status = run_input(run, input, err);
        if (status == BRAZEN_OK) continue;
        if (run->is_hopeless || status == BRAZEN_CANCELLED) return status;
        if (run->cli->json)
            BZ_TRY(bz_print_report(
                run->cli,
                json_pack("{s:o, s:o}", "input", bz_json_text(input->path), "error",
                          bz_json_text(bz_respell_options(err->message, BZ_FOR_COMMAND).message)),
                err));
        bz_write_error_prefix(err, "'%s'", input->path);
        if (count == 1 || bz_exit_status(status) != 2 || status == BRAZEN_UNSUPPORTED)
            return status;
        bz_end_progress();
        bz_print_error(err->message);
        failures++;
    }
    if (!failures) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_FILE, "%d of %d files failed", failures, count);
}

static bz_depth_style depth_style(const brazen_predictor *predictor) {
    return (bz_depth_style){
        .is_metric = brazen_predictor_is_metric(predictor),
        .is_inferno = strcmp(brazen_predictor_colours(predictor), "inferno") == 0,
        .by_quantile = brazen_predictor_kind(predictor) == BRAZEN_RESULT_GEOMETRY};
}

static brazen_status run_photos(runner *run, brazen_error *err) {
    bz_cli *cli = run->cli;
    brazen_predictor_options options;
    BZ_TRY(bz_read_predictor_options(cli, &options, err));
    if (cli->labels) BZ_TRY(bz_read_labels(cli->labels, &cli->arena, &run->labels, err));
    BZ_TRY(bz_list_inputs(cli, run->saving.folder, &run->inputs, err));
    for (int i = 0; i < run->inputs.count; i++)
        if (!bz_add_file(&cli->arena, &run->saving.inputs, run->inputs.items[i].path))
            return bz_out_of_memory(err);
    BZ_TRY(bz_open_session(cli, &run->session, err));
    BZ_TRY(brazen_predictor_create(run->session.context, &options, &run->predictor, err));
    run->saving.kind = brazen_predictor_kind(run->predictor);
    const bool classifies = run->saving.kind == BRAZEN_RESULT_CLASSES;
    if (cli->labels && !classifies)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "--labels is for a classifier, which this is not");
    if (classifies && !cli->labels && !brazen_predictor_label(run->predictor, 0))
        bz_note(&cli->build.reporter, "the model has no class names; give them with --labels FILE");
    run->saving.style = depth_style(run->predictor);
    BZ_TRY(bz_choose_formats(cli->save, cli->output, &run->saving, err));
    if (run->saving.formats) BZ_TRY(bz_make_folders(run->saving.folder, err));
    return run_inputs(run, err);
}

brazen_status bz_run_command(bz_cli *cli, brazen_error *err) {
    const char *folder = cli->output ? cli->output : "out";
    if (!cli->paths.count == !cli->input_files.count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "give either photos, videos and folders, or tensors (--input FILE.npy)");
    if (!*folder) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "-o is empty, expected a folder");
    BZ_TRY(bz_read_samples(cli, &cli->build.samples, &cli->build.sample_count, err));
    if (!cli->paths.count) return bz_run_tensors(cli, folder, err);
    runner run = {cli, .saving.folder = folder};
    const brazen_status status = run_photos(&run, err);
    brazen_predictor_destroy(run.predictor);
    bz_close_session(&run.session);
    return status;
}
