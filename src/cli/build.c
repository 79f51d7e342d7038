// brazen build: a model becomes an engine file, or an engine gains plans.
#include "base/file.h"
#include "base/image_layout.h"
#include "cli/describe.h"
#include "cli/run_files.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static brazen_status build_model(bz_cli *cli, const char *path, brazen_error *err) {
    bz_file_set model = {0};
    if (!bz_add_file(&cli->arena, &model, cli->model)) return bz_out_of_memory(err);
    if (bz_has_file(&model, path))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the engine would overwrite the model '%s'; choose another name with -o",
                       path);
    brazen_graph *graph;
    BZ_TRY(brazen_model_open(cli->model, &cli->model_options, &graph, err));
    const brazen_status status = brazen_build(graph, &cli->build, path, err);
    brazen_graph_destroy(graph);
    return status;
}

// NAME_WxH.brz, or NAME.brz for a model with no image input.
static const char *usual_name(bz_cli *cli, const json_t *engine) {
    const char *name = bz_text_in(json_object_get(engine, "annotations"), "name");
    if (!*name) {
        char *path = bz_strdup(&cli->arena, cli->model);
        if (!path) return NULL;
        char *base = basename(path), *dot = strrchr(base, '.');
        struct stat info;
        if (dot && dot != base && stat(cli->model, &info) == 0 && S_ISREG(info.st_mode)) *dot = 0;
        name = base;
    }
    name = bz_safe_file_name(&cli->arena, name);
    if (!name) return NULL;
    const json_t *inputs =
        json_object_get(json_array_get(json_object_get(engine, "plans"), 0), "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const brazen_shape shape =
            bz_shape_from_json(json_object_get(json_array_get(inputs, i), "shape"));
        const char *layout = shape.rank >= 4 ? bz_image_layout(shape) : NULL;
        if (layout)
            return bz_format(&cli->arena, "%s_%lldx%lld.brz", name,
                             (long long)bz_image_size(layout, shape, 'w'),
                             (long long)bz_image_size(layout, shape, 'h'));
    }
    return bz_format(&cli->arena, "%s.brz", name);
}

// Stripping in place would lose what may be the only copy of a graph.
static brazen_status check_graph_survives(const bz_cli *cli, const char *path, brazen_error *err) {
    brazen_engine *old = NULL;
    if (!cli->build.strip || cli->output || brazen_engine_open(path, &old, NULL) != BRAZEN_OK)
        return BRAZEN_OK;
    json_t *json = NULL;
    const brazen_status status = bz_describe_engine(old, &json, err);
    const bool is_stripped = json_is_true(json_object_get(json, "stripped"));
    json_decref(json);
    brazen_engine_destroy(old);
    if (status != BRAZEN_OK || is_stripped) return status;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "--strip would drop the graph that '%s' holds, for good; name the stripped "
                   "engine with -o, which may name that file too",
                   path);
}

// Saving, unlike renaming, keeps an old file's permissions and follows a link.
static brazen_status give_name(const bz_cli *cli, const brazen_engine *engine, const char *path,
                               const char *name, brazen_error *err) {
    struct stat old;
    if (lstat(name, &old) != 0)
        return rename(path, name) == 0 ? BRAZEN_OK : bz_fail_on_file(err, "write", name);
    BZ_TRY(check_graph_survives(cli, name, err));
    return brazen_engine_save(engine, name, err);
}

static brazen_status report(bz_cli *cli, const char *path, bool needs_name, brazen_error *err) {
    brazen_engine *engine;
    BZ_TRY(brazen_engine_open(path, &engine, err));
    json_t *json = NULL;
    brazen_status status = bz_describe_engine(engine, &json, err);
    const char *name = needs_name && json ? usual_name(cli, json) : path;
    if (status == BRAZEN_OK && (!name || json_object_set_new(json, "path", bz_json_text(name))))
        status = bz_out_of_memory(err);
    if (status == BRAZEN_OK && needs_name) status = give_name(cli, engine, path, name, err);
    brazen_engine_destroy(engine);
    if (status != BRAZEN_OK) {
        json_decref(json);
        return status;
    }
    if (cli->samples.count && !json_object_size(json_object_get(json, "checks")) &&
        !json_object_get(json, "calibration"))
        bz_note(&cli->build.reporter,
                "warning: no plan was checked, so --samples is not used, now or for a later plan; "
                "it is for FP16 and BF16 plans, such as that of --target sm_90");
    return bz_report_engine(cli, json, err);
}

static brazen_status say_which_device(const bz_cli *cli, brazen_error *err) {
    const char *request = cli->build.device;
    if (cli->targets.count || (request && strcmp(request, "auto") != 0)) return BRAZEN_OK;
    brazen_device device;
    BZ_TRY(brazen_device_find(request, &device, err));
    bz_note(&cli->build.reporter, "using %s (%s)", device.id, device.name);
    return BRAZEN_OK;
}

brazen_status bz_build_command(bz_cli *cli, brazen_error *err) {
    BZ_TRY(bz_read_build_files(cli, NULL, err));
    BZ_TRY(check_graph_survives(cli, cli->model, err));
    BZ_TRY(say_which_device(cli, err));
    brazen_engine *old = NULL;
    brazen_engine_open(cli->model, &old, NULL); // a damaged one is reported when read as a model
    const brazen_model_options *reading = &cli->model_options;
    if (old && (reading->family || reading->weight_set || reading->num_tokens ||
                reading->resolution_level || reading->onnx_compatible))
        bz_note(&cli->build.reporter,
                "warning: options for checkpoints do not change the engine '%s'", cli->model);
    // The usual name holds the size, which is known only once the engine is built.
    const bool needs_name = !cli->output && !old;
    char unnamed[BZ_PARTIAL_PATH_SIZE];
    const char *path = cli->output ? cli->output : cli->model;
    if (needs_name) {
        bz_name_partial("engine", unnamed);
        path = unnamed;
    }
    brazen_status status =
        old ? brazen_engine_extend(old, &cli->build, path, err) : build_model(cli, path, err);
    brazen_engine_destroy(old);
    BZ_TRY(status);
    status = report(cli, path, needs_name, err);
    if (needs_name) unlink(path);
    return status;
}
