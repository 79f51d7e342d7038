#include "cli/run_recipe.h"

#include "base/image_layout.h"
#include "base/json.h"
#include "base/number.h"
#include "cli/run_text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// One number, or one for each channel.
static brazen_status set_channels(json_t *recipe, const char *member, const char *text,
                                  brazen_error *err) {
    if (!text) return BRAZEN_OK;
    double numbers[3];
    int count = 0;
    bool is_whole = false;
    for (const char *at = text; count < 3; at++) {
        char *end = (char *)at;
        numbers[count] = strtod(at, &end);
        if (end == at || !isfinite(numbers[count++])) break;
        at = end;
        is_whole = !*at;
        if (*at != ',') break;
    }
    if (!is_whole || count == 2)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "--%s is '%s', expected one number or three, such as 0.5,0.5,0.5", member,
                       text);
    if (count == 1) numbers[2] = numbers[1] = numbers[0];
    if (fmax(numbers[0], fmax(numbers[1], numbers[2])) > 2)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "--%s is '%s', but pixels go from 0 to 1 here; divide both the mean and the "
                       "std by 255",
                       member, text);
    json_t *list = json_pack("[fff]", numbers[0], numbers[1], numbers[2]);
    return json_object_set_new(recipe, member, list) ? bz_out_of_memory(err) : BRAZEN_OK;
}

static brazen_status fill_recipe(bz_cli *cli, json_t *recipe, const char **out, brazen_error *err) {
    if (!json_is_object(recipe))
        return bz_fail(err, BRAZEN_BAD_FILE, "the recipe '%s' is not a JSON object", cli->recipe);
    BZ_TRY(set_channels(recipe, "mean", cli->mean, err));
    BZ_TRY(set_channels(recipe, "std", cli->std, err));
    if (cli->bgr && json_object_set_new(recipe, "channels", json_string("bgr")))
        return bz_out_of_memory(err);
    char *text = bz_json_dump(recipe, 0);
    *out = text ? bz_strdup(&cli->arena, text) : NULL;
    free(text);
    return *out ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status load_recipe(bz_cli *cli, json_t **out, brazen_error *err) {
    const char *given = cli->recipe;
    struct stat info;
    // A folder may well be called "imagenet" or "yolo".
    if (!given || (!strpbrk(given, "./") && (stat(given, &info) != 0 || S_ISDIR(info.st_mode)))) {
        *out = given ? json_pack("{s:o}", "base", bz_json_text(given)) : json_object();
        return *out ? BRAZEN_OK : bz_out_of_memory(err);
    }
    char *text = NULL;
    BZ_TRY(bz_read_text(given, &cli->arena, &text, err));
    const brazen_status status = bz_json_parse(text, strlen(text), 0, BRAZEN_BAD_FILE, out, err);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the recipe '%s'", given);
}

static brazen_status read_recipe(bz_cli *cli, const char **out, brazen_error *err) {
    json_t *recipe = NULL;
    BZ_TRY(load_recipe(cli, &recipe, err));
    const brazen_status status = fill_recipe(cli, recipe, out, err);
    json_decref(recipe);
    return status;
}

brazen_status bz_read_build_recipe(bz_cli *cli, brazen_error *err) {
    const bool is_given = cli->recipe || cli->mean || cli->std || cli->bgr;
    return is_given ? read_recipe(cli, &cli->build.recipe, err) : BRAZEN_OK;
}

static brazen_status read_threshold(bz_cli *cli, const char *option, const char *text,
                                    const double **out, brazen_error *err) {
    if (!text) return BRAZEN_OK;
    char *end = NULL;
    const double number = strtod(text, &end);
    if (end == text || *end)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%s is '%s', expected a number such as 0.5",
                       option, text);
    *out = bz_copy(&cli->arena, &number, sizeof number);
    return *out ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status bz_read_predictor_options(bz_cli *cli, brazen_predictor_options *out,
                                        brazen_error *err) {
    *out = (brazen_predictor_options){.stretch = cli->stretch, .fov_x = cli->fov_x};
    BZ_TRY(read_threshold(cli, "--score", cli->score, &out->score, err));
    BZ_TRY(read_threshold(cli, "--iou", cli->iou, &out->iou, err));
    const brazen_shapes *shapes = cli->build.shapes;
    if (cli->build.shapes_count > 1)
        return bz_fail(
            err, BRAZEN_BAD_ARGUMENT,
            "photos run at one size and in batches of one size: give --size and --batch once");
    if (cli->build.shapes_count) {
        out->width = shapes->width;
        out->height = shapes->height;
        out->batch = shapes->batch;
    }
    const char *layout = cli->build.shapes_count && shapes->input_count
                             ? bz_image_layout(shapes->inputs->shape)
                             : NULL;
    if (layout) {
        out->width = (int)bz_min(bz_image_size(layout, shapes->inputs->shape, 'w'), INT32_MAX);
        out->height = (int)bz_min(bz_image_size(layout, shapes->inputs->shape, 'h'), INT32_MAX);
    }
    cli->build.shapes_count = 0;
    cli->build.on_demand = true;
    BZ_TRY(read_recipe(cli, &out->recipe, err));
    return bz_read_build_recipe(cli, err);
}
