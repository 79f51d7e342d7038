// Image inputs: a family's photo becomes one picture, and its batch or clip one for each frame.
#include "export/translate.h"

#include "vision/recipe.h"

#include <string.h>

static bz_out_op *per_channel(bz_out_model *m, const float *numbers) {
    void *data;
    const bz_view view = bz_new_constant(m->graph, BRAZEN_F32, BZ_SHAPE(1, 3, 1, 1), &data);
    if (data) memcpy(data, numbers, 3 * sizeof *numbers);
    return bz_out_constant(m, view, NULL);
}

bz_out_op *bz_out_images(bz_out_translation *t, const bz_port *port) {
    bz_out_model *m = t->m;
    const json_t *annotations = t->request->source->annotations;
    const brazen_shape shape = port->view.shape;
    if (!json_object_get(annotations, "family") || shape.rank < 4 || shape.dims[1] != 3)
        return NULL;
    if (json_object_get(annotations, "recipe_refusal")) return NULL; // its scaling is not known
    // A model that prepares its own pixels takes them from 0 to 1.
    bz_recipe recipe;
    const json_t *json = json_object_get(annotations, "recipe");
    const bool normalizes = json && bz_parse_recipe(json, &recipe, NULL) == BRAZEN_OK &&
                            strcmp(recipe.input, port->name) == 0;
    const int64_t height = shape.dims[shape.rank - 2], width = shape.dims[shape.rank - 1];
    const int count = (int)(bz_elements(shape) / (3 * height * width));
    bz_out_op **images = bz_out_checked(m, BZ_NEW(&m->graph->arena, bz_out_op *, count));
    if (!images) return NULL;
    for (int i = 0; i < count; i++) {
        const char *name =
            count == 1 ? port->name : bz_format(&m->graph->arena, "%s_%d", port->name, i);
        images[i] = bz_out_input(m, bz_out_checked(m, (void *)name), BRAZEN_F32,
                                 BZ_SHAPE(1, 3, height, width));
        images[i]->is_image = true;
    }
    const bz_out_op all = {BZ_OUT_CONCAT, BZ_SHAPE(count, 3, height, width)};
    bz_out_op *x = count == 1 ? images[0] : bz_out_add(m, all, images, count);
    if (normalizes && recipe.bgr) x = bz_out_slice(m, x, 1, 2, 3, -1);
    float scales[3], shifts[3];
    for (int i = 0; i < 3; i++) {
        scales[i] = (float)(1 / (255 * (normalizes ? recipe.std[i] : 1)));
        shifts[i] = normalizes ? (float)(-recipe.mean[i] / recipe.std[i]) : 0;
    }
    x = bz_out_map(m, BZ_MUL, x, per_channel(m, scales), NULL);
    x->runs_wide = true;
    if (normalizes) x = bz_out_map(m, BZ_ADD, x, per_channel(m, shifts), NULL);
    x->runs_wide = true;
    if (shape.rank == 4) return x;
    x = bz_out_reshape(m, x, BZ_SHAPE(shape.dims[0], shape.dims[2], 3, height, width));
    return bz_out_transpose(m, x, (int[]){0, 2, 1, 3, 4});
}
