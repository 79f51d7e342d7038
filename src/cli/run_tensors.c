#include "cli/run_tensors.h"

#include "base/npy.h"
#include "base/shape.h"
#include "base/true_shape.h"
#include "cli/run_files.h"
#include "cli/run_finite.h"

#include <stdlib.h>
#include <string.h>

const char **bz_tensor_file_names(bz_arena *arena, const brazen_tensor *tensors, int count) {
    const char **names = BZ_NEW(arena, const char *, count);
    bz_dict taken = {0};
    // Names that need no change come first, so that they are never the ones to get a number.
    for (int pass = 0; names && pass < 2; pass++) {
        for (int i = 0; i < count; i++) {
            const char *safe = bz_safe_file_name(arena, tensors[i].name);
            if (!safe) return NULL;
            if (names[i] || (pass == 0 && strcmp(safe, tensors[i].name) != 0)) continue;
            names[i] = bz_claim_name(arena, &taken, safe, false);
            if (!names[i]) return NULL;
        }
    }
    return names;
}

static brazen_status report(const bz_cli *cli, const brazen_context *context,
                            const brazen_tensor *outputs, const char *const *paths, int count,
                            brazen_error *err) {
    bz_end_progress();
    for (int i = 0; !cli->json && i < count; i++) {
        bz_print_text(stdout, paths[i]);
        printf("  %s %s\n", brazen_dtype_name(outputs[i].dtype),
               bz_shape_text(outputs[i].shape).text);
    }
    if (!cli->json) return BRAZEN_OK;
    json_t *files = json_object();
    for (int i = 0; i < count; i++) {
        if (json_object_set_new(files, outputs[i].name, bz_json_text(paths[i])) == 0) continue;
        json_decref(files);
        return bz_out_of_memory(err);
    }
    return bz_print_json(json_pack("{s:s, s:s, s:o}", "device", brazen_context_device(context),
                                   "precision", brazen_context_precision(context), "files", files),
                         err);
}

static bool is_an_input_file(bz_cli *cli, const char *path) {
    bz_file_set output = {0};
    bool found = false;
    if (!bz_add_file(&cli->arena, &output, path)) return false;
    for (int i = 0; i < cli->input_files.count; i++) {
        const char *word = cli->input_files.items[i], *equals = strchr(word, '=');
        found |= bz_has_file(&output, word) || (equals && bz_has_file(&output, equals + 1));
    }
    return found;
}

static brazen_status run_and_save(bz_cli *cli, brazen_context *context, const brazen_tensor *inputs,
                                  const char *folder, brazen_error *err) {
    BZ_TRY(brazen_context_prepare(context, inputs, cli->input_files.count, err));
    int count = brazen_context_output_count(context);
    brazen_tensor *outputs = BZ_NEW(&cli->arena, brazen_tensor, count);
    if (!outputs) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        outputs[i] = *brazen_context_output(context, i);
        outputs[i].data = bz_alloc(&cli->arena, brazen_tensor_bytes(&outputs[i]), 1);
        if (!outputs[i].data) return bz_out_of_memory(err);
    }
    const char **paths = bz_tensor_file_names(&cli->arena, outputs, count);
    if (!paths) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        paths[i] = bz_format(&cli->arena, "%s/%s.npy", folder, paths[i]);
        if (!paths[i]) return bz_out_of_memory(err);
        if (is_an_input_file(cli, paths[i]))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "a result would overwrite the input '%s'; choose another folder with -o",
                           paths[i]);
    }
    BZ_TRY(bz_progress(&cli->build.reporter, "running", 0, 0, err));
    BZ_TRY(brazen_context_run(context, inputs, cli->input_files.count, outputs, count, NULL, err));
    count = bz_trim_outputs(outputs, count);
    BZ_TRY(bz_make_folders(folder, err));
    bool has_warned = false;
    for (int i = 0; i < count; i++) {
        const int64_t bad = has_warned ? 0 : bz_count_non_finite(&outputs[i], NULL);
        const bz_run_setting setting = {brazen_context_device(context),
                                        brazen_context_precision(context)};
        if (bad) bz_warn_of_non_finite(cli, setting, outputs[i].name, bad, NULL);
        has_warned |= bad != 0;
        BZ_TRY(bz_write_npy(paths[i], &outputs[i], err));
    }
    return report(cli, context, outputs, paths, count, err);
}

brazen_status bz_run_tensors(bz_cli *cli, const char *folder, brazen_error *err) {
    if (cli->labels || cli->save || cli->mean || cli->std || cli->recipe || cli->bgr ||
        cli->stretch || cli->fov_x != 0 || cli->score || cli->iou)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "--input runs tensors as they are, so it does not go with --labels, --save, "
                       "--mean, --std, --bgr, --stretch, --recipe, --fov-x, --score or --iou");
    brazen_tensor *inputs = NULL;
    BZ_TRY(bz_read_input_files(cli, &inputs, err));
    BZ_TRY(bz_use_shapes_of(cli, inputs, cli->input_files.count, err));
    bz_session session = {0};
    brazen_status status = bz_open_session(cli, &session, err);
    if (status == BRAZEN_OK) status = run_and_save(cli, session.context, inputs, folder, err);
    bz_close_session(&session);
    return status;
}
