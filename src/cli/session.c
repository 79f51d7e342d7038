#include "base/npy.h"
#include "cli/run_recipe.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_integer(const char *text, int64_t *out) {
    char *end;
    errno = 0;
    *out = strtoll(text, &end, 10);
    return end != text && !*end && !errno;
}

// A path may hold '=' too, so the whole word is tried as one first.
static brazen_status read_input(bz_cli *cli, const char *word, brazen_tensor *out,
                                brazen_error *err) {
    const char *equals = access(word, F_OK) == 0 ? NULL : strchr(word, '=');
    const char *path = equals ? equals + 1 : word;
    int64_t integer;
    if (equals && access(path, F_OK) != 0 && is_integer(path, &integer))
        *out = (brazen_tensor){.dtype = BRAZEN_I64,
                               .data = bz_copy(&cli->arena, &integer, sizeof integer)};
    else BZ_TRY(bz_read_npy(path, &cli->arena, out, err));
    if (equals) out->name = bz_copy(&cli->arena, word, (size_t)(equals - word));
    return out->data && (out->name || !equals) ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status bz_read_input_files(bz_cli *cli, brazen_tensor **out, brazen_error *err) {
    *out = BZ_NEW(&cli->arena, brazen_tensor, cli->input_files.count);
    if (!*out) return bz_out_of_memory(err);
    for (int i = 0; i < cli->input_files.count; i++)
        BZ_TRY(read_input(cli, cli->input_files.items[i], &(*out)[i], err));
    return BRAZEN_OK;
}

brazen_status bz_read_build_files(bz_cli *cli, brazen_tensor **inputs, brazen_error *err) {
    brazen_tensor *tensors;
    BZ_TRY(bz_read_input_files(cli, &tensors, err));
    if (inputs) *inputs = tensors;
    BZ_TRY(bz_read_build_recipe(cli, err));
    BZ_TRY(bz_read_samples(cli, err));
    return bz_choose_shapes(cli, tensors, cli->input_files.count, err);
}

brazen_status bz_open_session(bz_cli *cli, bz_session *out, brazen_error *err) {
    *out = (bz_session){0};
    const brazen_build_options *build = &cli->build;
    BZ_TRY(brazen_open(cli->model, &cli->model_options, build, &out->engine, err));
    const brazen_context_options options = {build->device, build->threads, build->reporter,
                                            build->workspace};
    BZ_TRY(brazen_context_create(out->engine, &options, &out->context, err));
    if (!build->device || strcmp(build->device, "auto") == 0)
        bz_note(&build->reporter, "using %s (%s)", brazen_context_device(out->context),
                brazen_context_device_name(out->context));
    return BRAZEN_OK;
}

void bz_close_session(bz_session *session) {
    brazen_context_destroy(session->context);
    brazen_engine_destroy(session->engine);
    *session = (bz_session){0};
}
