// brazen run: a model on photos, videos, live sources or raw tensors.
#include "base/lock.h"
#include "base/option_names.h"
#include "base/shape.h"
#include "cli/run_embeddings.h"
#include "cli/run_finite.h"
#include "cli/run_recipe.h"
#include "cli/run_report.h"
#include "cli/run_save.h"
#include "cli/run_tensors.h"
#include "cli/run_text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { POLL_MILLISECONDS = 100, USUAL_TOP = 5 };

typedef struct {
    bz_cli *cli;
    bz_run_inputs inputs;
    bz_session session;
    bz_pipeline *pipeline;
    bz_save_options saving;
    bz_embeddings embeddings;
    bool has_live_input;
    int added, ended, failures; // inputs

    // The first prediction shows whether the run can work at all.
    bz_lock lock; // guards these three
    bool is_checked;
    brazen_status verdict;
    brazen_error objection;
} runner;

// An input that is under way. The pipeline's threads have it until its last item is taken.
typedef struct {
    bz_saver saver;
    bool has_found_non_finite;
    bool has_files; // which are whole and have their names
} input_job;

// ---- On the pipeline's threads ----

static brazen_status check_labels(const runner *run, const bz_item *item, brazen_error *err) {
    const int count = brazen_prediction_class_count(item->prediction);
    if (!run->saving.labels.count || !count || count == run->saving.labels.count) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_FILE, "the model has %d classes, but '%s' names %d", count,
                   run->cli->labels, run->saving.labels.count);
}

static brazen_status check_run_once(runner *run, const bz_item *item, brazen_error *err) {
    bz_lock_for_work(&run->lock);
    if (!run->is_checked) {
        const brazen_predictor *predictor = bz_pipeline_predictor(run->pipeline);
        const bool takes_clips =
            brazen_predictor_frame_count(predictor) > 1 && !brazen_predictor_takes_pairs(predictor);
        run->verdict = check_labels(run, item, &run->objection);
        if (run->verdict == BRAZEN_OK)
            run->verdict = bz_check_all_results(&run->saving, &run->inputs, item, takes_clips,
                                                &run->objection);
        run->is_checked = true;
    }
    *err = run->objection;
    const brazen_status verdict = run->verdict;
    bz_unlock(&run->lock);
    return verdict;
}

// The first result of an input that is not finite, as [name, how many].
static json_t *find_non_finite(const runner *run, input_job *job, const bz_item *item) {
    const bool is_masked = run->saving.kind == BRAZEN_RESULT_GEOMETRY;
    const brazen_tensor *mask = is_masked ? brazen_prediction_find(item->prediction, "mask") : NULL;
    int count = 0;
    const brazen_tensor *results = brazen_prediction_results(item->prediction, &count);
    for (int i = 0; i < count && !job->has_found_non_finite; i++) {
        const json_int_t found = bz_count_non_finite(&results[i], mask);
        job->has_found_non_finite = found;
        if (found) return json_pack("[o, I]", bz_json_text(results[i].name), found);
    }
    return json_null();
}

static brazen_status finish_item(void *user, bz_item *item, brazen_error *err) {
    runner *run = user;
    input_job *job = item->input->tag;
    if (item->status == BRAZEN_OK && item->prediction) {
        BZ_TRY(check_run_once(run, item, err));
        const int top = run->cli->top > 0 ? run->cli->top : USUAL_TOP;
        item->attachment =
            json_pack("{s:o, s:o}", "findings",
                      bz_findings(item->prediction, run->saving.kind, run->saving.labels, top),
                      "non_finite", find_non_finite(run, job, item));
        if (!item->attachment) return bz_out_of_memory(err);
        BZ_TRY(bz_save_item(&job->saver, item, err));
    }
    // What came from a live source cannot be had again, so it is kept however that ends.
    const bool is_kept = item->input->is_live && job->saver.frame_count;
    if (!item->is_last || (item->status != BRAZEN_OK && !is_kept)) return BRAZEN_OK;
    const brazen_status status =
        bz_finish_saving(&job->saver, item->status == BRAZEN_OK ? err : NULL);
    job->has_files = status == BRAZEN_OK;
    return item->status == BRAZEN_OK ? status : BRAZEN_OK;
}

static void discard_attachment(void *json) { json_decref(json); }

// ---- Reporting, in the order of the inputs ----

// Adds `members` to `report` and takes over both. NULL means that memory ran out.
static json_t *extend(json_t *report, json_t *members) {
    if (json_object_update_new(report, members) == 0) return report;
    json_decref(report);
    return NULL;
}

static bz_run_setting setting_of(const runner *run, const bz_item *item) {
    return (bz_run_setting){brazen_context_device(run->session.context), item->precision};
}

static json_t *start_report(const runner *run, const bz_item *item) {
    const input_job *job = item->input->tag;
    const bz_run_setting setting = setting_of(run, item);
    json_t *report = json_pack("{s:o, s:s, s:s}", "input", bz_json_text(job->saver.input->name),
                               "device", setting.device, "precision", setting.precision);
    if (job->saver.input->second)
        report = bz_json_set(report, "second", bz_json_text(job->saver.input->second));
    json_t *findings = json_object_get(item->attachment, "findings");
    if (item->input->is_video && item->prediction)
        report = extend(report, json_pack("{s:I, s:f}", "frame", (json_int_t)item->index, "seconds",
                                          item->seconds));
    return findings ? extend(report, json_incref(findings)) : report;
}

static void note_oddities(const runner *run, const bz_item *item, const bz_saver *saver) {
    const brazen_reporter *reporter = &run->cli->build.reporter;
    const char *name = saver->input->name;
    if (saver->unfit_pixels)
        bz_note(reporter,
                "%s: %lld pixels lie outside the 65.535 m that a 16-bit picture holds, and are 0 "
                "in it, so OpenEXR is written too",
                name, (long long)saver->unfit_pixels);
    if (saver->empty_meshes)
        bz_note(reporter, "%s: the model found no surface, so there is no mesh", name);
    if (item->dropped)
        bz_note(reporter, "warning: %s: dropped %lld frames that came too late, and ran %lld", name,
                (long long)item->dropped, (long long)saver->frame_count);
}

static brazen_status report_input(const runner *run, const bz_item *item, const bz_saver *saver,
                                  brazen_error *err) {
    const bz_input *input = item->input;
    note_oddities(run, item, saver);
    if (input->is_video && run->saving.saves_nothing && !input->info.is_real_time) return BRAZEN_OK;
    json_t *files = json_object(), *report = start_report(run, item);
    for (int i = 0; i < saver->files.count; i++)
        files = bz_json_set(files, saver->files.items[i].key,
                            bz_json_text(saver->files.items[i].output.path));
    if (run->embeddings.names && run->cli->json) {
        files = bz_json_set(files, run->embeddings.matrix.name,
                            bz_json_text(run->embeddings.matrix.path));
        files =
            bz_json_set(files, run->embeddings.list.name, bz_json_text(run->embeddings.list.path));
    }
    if (input->is_video) report = bz_json_set(report, "frames", json_integer(saver->frame_count));
    if (input->info.is_real_time)
        report = bz_json_set(report, "dropped", json_integer(item->dropped));
    return bz_print_report(run->cli, bz_json_set(report, "files", files), err);
}

// Fails only where the other inputs would fail too.
static brazen_status report_failure(runner *run, const bz_item *item, const bz_run_input *input,
                                    brazen_error *err) {
    const brazen_status status = item->status;
    bz_lock_for_work(&run->lock);
    const brazen_status verdict = run->verdict;
    *err = verdict == BRAZEN_OK ? item->error : run->objection;
    bz_unlock(&run->lock);
    BZ_TRY(verdict);
    if (status == BRAZEN_CANCELLED) return status;
    if (run->cli->json) {
        const brazen_error shown = bz_respell_options(item->error.message, BZ_FOR_COMMAND);
        BZ_TRY(bz_print_json(json_pack("{s:o, s:o}", "input", bz_json_text(input->name), "error",
                                       bz_json_text(shown.message)),
                             err));
    }
    bz_write_error_prefix(err, "'%s'", input->name);
    if (run->inputs.count == 1 || bz_exit_status(status) != 2 || status == BRAZEN_UNSUPPORTED)
        return status;
    bz_end_progress();
    bz_print_error(err->message);
    run->failures++;
    return BRAZEN_OK;
}

static brazen_status report_item(runner *run, const bz_item *item, brazen_error *err) {
    const input_job *job = item->input->tag;
    const bz_run_input *input = job->saver.input;
    const json_t *non_finite = json_object_get(item->attachment, "non_finite");
    if (json_is_array(non_finite))
        bz_warn_of_non_finite(run->cli, setting_of(run, item),
                              json_string_value(json_array_get(non_finite, 0)),
                              json_integer_value(json_array_get(non_finite, 1)),
                              input->is_live ? "FRAME.png" : input->path);
    if (!item->is_last) {
        if (!input->is_live && !bz_has_classes(run->saving.kind)) return BRAZEN_OK;
        return bz_print_report(run->cli, start_report(run, item), err);
    }
    if (job->has_files) BZ_TRY(report_input(run, item, &job->saver, err));
    return item->status == BRAZEN_OK ? BRAZEN_OK : report_failure(run, item, input, err);
}

// ---- All of them ----

static brazen_status add_inputs(runner *run, brazen_error *err) {
    for (; run->added < run->inputs.count && bz_wants_input(run->pipeline); run->added++) {
        input_job *job = calloc(1, sizeof *job);
        if (!job) return bz_out_of_memory(err);
        job->saver = (bz_saver){&run->saving, &run->inputs.items[run->added]};
        const brazen_status status =
            bz_add_path(run->pipeline, job->saver.input->path, job->saver.input->second, job, err);
        if (status != BRAZEN_OK) free(job);
        BZ_TRY(status);
    }
    if (run->added == run->inputs.count) bz_close_pipeline(run->pipeline);
    return BRAZEN_OK;
}

static brazen_status show_progress(const runner *run, const bz_item *item, brazen_error *err) {
    const brazen_reporter *reporter = &run->cli->build.reporter;
    if (!item) return bz_check_interrupt(err); // a lane may be showing how its plan is coming on
    if (item->is_last)
        return bz_progress(reporter, "running files", run->ended + 1, run->inputs.count, err);
    const int64_t length = item->input->info.length;
    return bz_progress(reporter, "running frames", item->index + 1,
                       item->index < length ? length : 0, err);
}

// After a failure or Ctrl-C, which `status` says, what is already whole is still reported.
static brazen_status take_item(runner *run, brazen_status status, brazen_error *err) {
    const bz_item *item = bz_take_item(run->pipeline, POLL_MILLISECONDS);
    if (!item) return status == BRAZEN_OK ? show_progress(run, NULL, err) : status;
    input_job *job = item->input->tag;
    const bool has_files = item->is_last && job->has_files;
    const brazen_status added = bz_add_embedding(&run->embeddings, item, job->saver.input->name,
                                                 has_files, status == BRAZEN_OK ? err : NULL);
    if (status == BRAZEN_OK) status = added;
    if (status == BRAZEN_OK) status = report_item(run, item, err);
    else if (has_files) report_input(run, item, &job->saver, NULL);
    if (status == BRAZEN_OK) status = show_progress(run, item, err);
    if (item->is_last) {
        run->has_live_input |= item->input->is_live;
        bz_close_saver(&job->saver);
        free(job);
        run->ended++;
    }
    return status;
}

static brazen_status finish_embeddings(runner *run, brazen_error *err) {
    BZ_TRY(bz_commit_embeddings(&run->embeddings, err));
    if (run->cli->json || !run->embeddings.rows) return BRAZEN_OK;
    bz_end_progress();
    bz_print_text(stdout, run->embeddings.matrix.path);
    printf("  f32 %s\n", bz_shape_text(run->embeddings.matrix.layout.shape).text);
    bz_print_text(stdout, run->embeddings.list.path);
    putchar('\n');
    return BRAZEN_OK;
}

static brazen_status run_inputs(runner *run, brazen_error *err) {
    brazen_status status = bz_progress(&run->cli->build.reporter, "running", 0, 0, err);
    while (!bz_is_drained(run->pipeline)) {
        if (status == BRAZEN_OK) status = add_inputs(run, err);
        if (status != BRAZEN_OK) {
            run->saving.is_interrupted = true;
            bz_stop_pipeline(run->pipeline);
        }
        status = take_item(run, status, err);
    }
    if (status == BRAZEN_OK || run->has_live_input) BZ_TRY(finish_embeddings(run, err));
    if (status != BRAZEN_OK || !run->failures) return status;
    return bz_fail(err, BRAZEN_BAD_FILE, "%d of %d files failed", run->failures, run->inputs.count);
}

static brazen_status set_up_saving(runner *run, brazen_error *err) {
    bz_cli *cli = run->cli;
    bz_save_options *saving = &run->saving;
    const brazen_predictor *predictor = bz_pipeline_predictor(run->pipeline);
    saving->kind = brazen_predictor_kind(predictor);
    saving->style =
        (bz_depth_style){.is_metric = brazen_predictor_is_metric(predictor),
                         .is_inferno = strcmp(brazen_predictor_colours(predictor), "inferno") == 0,
                         .by_quantile = saving->kind == BRAZEN_RESULT_GEOMETRY};
    const bool has_classes = bz_has_classes(saving->kind);
    if (cli->labels && !has_classes)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "--labels is for a model with classes, which this is not");
    if (has_classes && !cli->labels && !brazen_predictor_label(predictor, 0))
        bz_note(&cli->build.reporter, "the model has no class names; give them with --labels FILE");
    BZ_TRY(bz_choose_formats(cli->save, cli->output, saving, err));
    if (saving->saves_nothing) return BRAZEN_OK;
    for (int i = 0; i < run->inputs.count; i++)
        if (!bz_add_file(&cli->arena, &saving->folder.inputs, run->inputs.items[i].path))
            return bz_out_of_memory(err);
    saving->folder.is_new = access(saving->folder.path, F_OK) != 0;
    BZ_TRY(bz_make_folders(saving->folder.path, err));
    if (saving->kind != BRAZEN_RESULT_EMBEDDING) return BRAZEN_OK;
    return bz_open_embeddings(cli, &saving->folder, &run->inputs, &run->embeddings, err);
}

static brazen_status run_photos(runner *run, brazen_error *err) {
    bz_cli *cli = run->cli;
    bz_output_folder *folder = &run->saving.folder;
    bz_pipeline_options options = {
        .finish = finish_item, .discard = discard_attachment, .user = run};
    BZ_TRY(bz_read_predictor_options(cli, &options.predictor, err));
    if (cli->labels) BZ_TRY(bz_read_labels(cli->labels, &cli->arena, &run->saving.labels, err));
    BZ_TRY(bz_open_provenance(folder->path, &folder->provenance, err));
    BZ_TRY(bz_list_inputs(cli, &folder->provenance, &run->inputs, err));
    BZ_TRY(bz_open_session(cli, &run->session, err));
    options.engine = run->session.engine;
    options.context =
        (brazen_context_options){brazen_context_device(run->session.context), cli->build.threads,
                                 cli->build.reporter, cli->build.workspace};
    BZ_TRY(bz_create_pipeline(&options, &run->pipeline, err));
    BZ_TRY(set_up_saving(run, err));
    if (brazen_predictor_takes_pairs(bz_pipeline_predictor(run->pipeline)))
        bz_pair_inputs(&run->inputs);
    return run_inputs(run, err);
}

brazen_status bz_run_command(bz_cli *cli, brazen_error *err) {
    const char *folder = cli->output ? cli->output : "out";
    if (!cli->paths.count == !cli->input_files.count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "give either photos, videos and folders, or tensors (--input FILE.npy)");
    if (!*folder) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "-o is empty, expected a folder");
    BZ_TRY(bz_read_samples(cli, err));
    if (!cli->paths.count) return bz_run_tensors(cli, folder, err);
    runner run = {cli, .saving.folder = {folder, cli->overwrite}};
    const brazen_status status = run_photos(&run, err);
    bz_destroy_pipeline(run.pipeline);
    bz_close_embeddings(&run.embeddings);
    bz_close_session(&run.session);
    bz_close_provenance(&run.saving.folder.provenance);
    return status;
}
