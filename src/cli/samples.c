// --samples: photos, videos and files of tensors, or folders of them.
#include "cli/describe.h"

#include <string.h>

#define MOST_FROM_A_FOLDER 16

static brazen_status add_paths(const bz_cli *cli, bz_sample_files *files, brazen_error *err) {
    files->reporter = &cli->build.reporter;
    for (int i = 0; i < cli->samples.count; i++)
        BZ_TRY(bz_add_sample_files(files, cli->samples.items[i], err));
    return bz_list_sample_places(files, err);
}

static brazen_status read_all(bz_cli *cli, bz_sample_files *files, brazen_error *err) {
    brazen_sample *list = BZ_NEW(&cli->arena, brazen_sample, files->places.count);
    if (!list) return bz_out_of_memory(err);
    cli->build.samples = list;
    cli->build.sample_count = files->places.count;
    for (int i = 0; i < files->places.count; i++)
        BZ_TRY(bz_read_sample_file(files, i, &cli->arena, &list[i], err));
    return BRAZEN_OK;
}

// A video gives its first frame.
brazen_status bz_list_samples(bz_cli *cli, brazen_error *err) {
    cli->few_samples.most_files = MOST_FROM_A_FOLDER;
    BZ_TRY(add_paths(cli, &cli->few_samples, err));
    return read_all(cli, &cli->few_samples, err);
}

static bool is_calibrated_engine(const char *path) {
    brazen_engine *engine = NULL;
    json_t *json = NULL;
    if (brazen_engine_open(path, &engine, NULL) == BRAZEN_OK)
        bz_describe_engine(engine, &json, NULL);
    const bool is_calibrated = json_object_get(json, "calibration");
    json_decref(json);
    brazen_engine_destroy(engine);
    return is_calibrated;
}

static bool asks_for_eight_bits(const char *precision) {
    return (strncmp(precision, "int8", 4) == 0 || strncmp(precision, "fp8", 3) == 0);
}

brazen_status bz_read_samples(bz_cli *cli, brazen_error *err) {
    const char *precision = cli->build.precision;
    if (!cli->samples.count) return BRAZEN_OK;
    if (precision ? !asks_for_eight_bits(precision) : !is_calibrated_engine(cli->model))
        return bz_list_samples(cli, err);
    cli->all_samples.most_frames = BZ_CALIBRATION_FRAMES;
    cli->build.sample_reader = &cli->all_samples.reader;
    return add_paths(cli, &cli->all_samples, err);
}
