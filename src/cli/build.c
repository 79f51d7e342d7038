// brazen build: a model becomes an engine file, or an engine gains plans.
#include "base/image_layout.h"
#include "base/model_options.h"
#include "cli/describe.h"
#include "cli/run_files.h"

#include <errno.h>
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

static brazen_status report(bz_cli *cli, const char *path, bool needs_name, brazen_error *err) {
    brazen_engine *engine;
    BZ_TRY(brazen_engine_open(path, &engine, err));
    json_t *json = NULL;
    brazen_status status = bz_describe_engine(engine, &json, err);
    brazen_engine_destroy(engine);
    BZ_TRY(status);
    if (cli->samples.count && !json_object_size(json_object_get(json, "checks")))
        bz_note(&cli->build.reporter,
                "warning: no plan was checked, so --samples is not used, now or for a later plan; "
                "it is for FP16 and BF16 plans, such as that of --target sm_90");
    const char *name = needs_name ? usual_name(cli, json) : path;
    if (!name || json_object_set_new(json, "path", bz_json_text(name)) != 0)
        status = bz_out_of_memory(err);
    else if (needs_name && rename(path, name) != 0)
        status = bz_fail(err, BRAZEN_BAD_FILE, "cannot write '%s': %s", name, strerror(errno));
    if (status == BRAZEN_OK) return bz_report_engine(cli, json, err);
    json_decref(json);
    return status;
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
    BZ_TRY(say_which_device(cli, err));
    brazen_engine *old = NULL;
    brazen_engine_open(cli->model, &old, NULL); // a damaged one is reported when read as a model
    if (old) bz_note_unused_options(cli->model, &cli->model_options);
    // The usual name holds the size, which is known only once the engine is built.
    const bool needs_name = !cli->output && !old;
    const char *path = needs_name    ? bz_format(&cli->arena, "brazen-%d.brz", (int)getpid())
                       : cli->output ? cli->output
                                     : cli->model;
    if (!path) return bz_out_of_memory(err);
    brazen_status status =
        old ? brazen_engine_extend(old, &cli->build, path, err) : build_model(cli, path, err);
    brazen_engine_destroy(old);
    BZ_TRY(status);
    status = report(cli, path, needs_name, err);
    if (needs_name) unlink(path);
    return status;
}
