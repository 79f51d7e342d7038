// brazen inspect: what an engine holds.
#include "cli/describe.h"

// A model with no shapes of its own has no plan to show, but its inputs are what one needs to know.
static brazen_status open_model(bz_cli *cli, brazen_engine **out, brazen_error *err) {
    const brazen_status status =
        brazen_open(cli->model, &cli->model_options, &cli->build, out, err);
    if (cli->build.shapes_count || status != BRAZEN_NEEDS_SHAPES) return status;
    bz_note(&cli->build.reporter, "there is no plan: %s", err->message);
    cli->build.on_demand = true;
    return brazen_open(cli->model, &cli->model_options, &cli->build, out, err);
}

brazen_status bz_inspect_command(bz_cli *cli, brazen_error *err) {
    BZ_TRY(bz_read_build_files(cli, NULL, err));
    brazen_engine *engine;
    BZ_TRY(open_model(cli, &engine, err));
    json_t *json = NULL;
    const brazen_status status = bz_describe_engine(engine, &json, err);
    brazen_engine_destroy(engine);
    BZ_TRY(status);
    json_object_set_new(json, "path", bz_json_text(cli->model));
    return bz_report_engine(cli, json, err);
}
