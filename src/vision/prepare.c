#include "vision/prepare.h"

#include "base/image_layout.h"
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/settle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const brazen_tensor *input;
    bool has_no_recipe;
} sample_model;

static brazen_status find_ports(void *user, const char *name, bz_size usual, bz_model_ports *out,
                                brazen_error *err) {
    (void)name, (void)usual, (void)err;
    sample_model *model = user;
    model->has_no_recipe = !out;
    if (out) *out = (bz_model_ports){*model->input, bz_image_layout(model->input->shape)};
    return BRAZEN_OK;
}

static brazen_status settle(const json_t *own, const char *changes, const brazen_tensor *input,
                            bz_settled_recipe *out, brazen_error *err) {
    sample_model model = {input};
    bz_recipe_sources sources = {own, .changes = changes, .find_ports = find_ports, .user = &model};
    brazen_error cause;
    const brazen_status status = bz_settle_recipe(&sources, out, &cause);
    if (status == BRAZEN_OK) return status;
    if (!model.has_no_recipe) return bz_fail(err, status, "%s", cause.message);
    sources.changes = "imagenet";
    return bz_settle_recipe(&sources, out, err);
}

// The picture that lies `share` of the way through a clip. A photo is its own clip.
static brazen_tensor picture_at(const brazen_tensor *clip, double share) {
    if (clip->shape.rank == 3) return *clip;
    const int64_t *dims = clip->shape.dims;
    brazen_tensor picture = {NULL, BRAZEN_U8, BZ_SHAPE(dims[1], dims[2], dims[3])};
    const size_t index = (size_t)lrint(share * (double)(dims[0] - 1));
    picture.data = (char *)clip->data + index * brazen_tensor_bytes(&picture);
    return picture;
}

static bool is_second_input(const bz_recipe *recipe, const char *name) {
    return recipe->second_input && strcmp(recipe->second_input, name) == 0;
}

static brazen_status feed(const bz_recipe *recipe, const brazen_tensor *photo,
                          const brazen_tensor *input, brazen_error *err) {
    brazen_frame *frames = calloc((size_t)recipe->frame_count, sizeof *frames);
    if (!frames) return bz_out_of_memory(err);
    for (int i = 0; i < recipe->frame_count; i++) {
        const brazen_tensor picture = picture_at(photo, i / fmax(recipe->frame_count - 1, 1));
        frames[i] = bz_rgb_frame(&picture);
    }
    bz_worker worker = {.threads = 1};
    bz_mirror memory[BZ_MEMORY_COUNT] = {0};
    const bz_feeder feeder = {recipe, &worker, memory};
    const bz_placement placement = bz_place_photo(recipe, bz_photo_size(frames),
                                                  bz_size_in(recipe, input->shape), BZ_MIDDLE_CROP);
    const brazen_status status = bz_feed_frames(&feeder, input, frames, placement, 0, true, err);
    if (status == BRAZEN_OK)
        memcpy(input->data, memory[BZ_INPUT_MEMORY].host, brazen_tensor_bytes(input));
    for (int i = 0; i < BZ_MEMORY_COUNT; i++) bz_release(&worker, &memory[i], NULL);
    free(frames);
    return status;
}

brazen_status bz_prepare_photo(const json_t *own, const char *changes, const brazen_tensor *photo,
                               const brazen_tensor *input, brazen_error *err) {
    brazen_tensor named = *input;
    if (!named.name) named.name = "input";
    bz_settled_recipe settled;
    brazen_status status = settle(own, changes, &named, &settled, err);
    if (status == BRAZEN_OK) {
        bz_recipe recipe = settled.recipe;
        brazen_tensor pictures = *photo;
        if (recipe.second_input) { // each input gets its photo by itself
            const bool is_second = is_second_input(&recipe, named.name);
            pictures = picture_at(photo, is_second);
            if (is_second) recipe.input = named.name;
            recipe.second_input = NULL;
            recipe.frame_count = 1;
        }
        if (strcmp(recipe.input, named.name) != 0)
            recipe = (bz_recipe){.std = {1, 1, 1}, .filter.antialias = true};
        bz_fit_recipe_to_input(&recipe, &named, bz_image_layout(named.shape));
        status = feed(&recipe, &pictures, input, err);
    }
    json_decref(settled.json);
    return status;
}

bool bz_takes_second_photo(const json_t *own, const char *changes, const brazen_tensor *input) {
    bz_settled_recipe settled;
    const bool is_second = settle(own, changes, input, &settled, NULL) == BRAZEN_OK &&
                           is_second_input(&settled.recipe, input->name);
    json_decref(settled.json);
    return is_second;
}
