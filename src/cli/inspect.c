// brazen inspect: what an engine holds.
#include "cli/describe.h"
#include "cli/run_tensors.h"

brazen_status bz_inspect_command(bz_cli *cli, brazen_error *err) {
    BZ_TRY(bz_read_build_files(cli, NULL, err));
    brazen_engine *engine;
    BZ_TRY(brazen_open(cli->model, &cli->model_options, &cli->build, &engine, err));
    json_t *json = NULL;
    const brazen_status status = bz_describe_engine(engine, &json, err);
    brazen_engine_destroy(engine);
    BZ_TRY(status);
    json_object_set_new(json, "path", bz_json_text(cli->model));
    return bz_report_engine(cli, json, err);
}
