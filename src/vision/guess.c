// A recipe for a model that has none, such as an ONNX file.
#include "base/shape.h"
#include "vision/predictor.h"

enum { USUAL_SIDE = 224, USUAL_RESIZED_SIDE = 256 };

static brazen_status check_image_input(const brazen_engine *engine, brazen_error *err) {
    if (engine->input_count != 1)
        return bz_fail(err, BRAZEN_UNSUPPORTED,
                       "the model has %d inputs, so a photo alone cannot run it; give each as a "
                       "tensor (`inputs`)",
                       engine->input_count);
    const brazen_tensor *input = engine->inputs;
    const brazen_shape shape = input->shape;
    if (bz_is_float(input->dtype) && shape.rank == 4 && (shape.dims[1] == 3 || shape.dims[1] < 0) &&
        bz_elements(shape) != 0 && bz_max(shape.dims[2], shape.dims[3]) <= BZ_MAX_SIDE)
        return BRAZEN_OK;
    return bz_fail(err, BRAZEN_UNSUPPORTED,
                   "photos need a float input of shape Nx3xHxW, and '%s' is %s %s; give it as a "
                   "tensor (`inputs`)",
                   input->name, brazen_dtype_name(input->dtype), bz_shape_text(shape).text);
}

// The size asked for, else the model's own, else one that the engine was built for, else 224.
static brazen_shape input_shape(const brazen_engine *engine,
                                const brazen_predictor_options *options) {
    brazen_shape shape = engine->inputs->shape, usual = BZ_SHAPE(1, 3, USUAL_SIDE, USUAL_SIDE);
    for (int i = engine->plan_count - 1; i >= 0; i--) {
        const bz_plan *plan = &engine->plans[i].head;
        if (plan->input_count != 1 || plan->inputs->shape.rank != 4) continue;
        usual = plan->inputs->shape;
        if (usual.dims[2] == options->height && usual.dims[3] == options->width) break;
    }
    for (int axis = 0; axis < 4; axis++)
        if (shape.dims[axis] < 0) shape.dims[axis] = usual.dims[axis];
    if (options->width) shape = BZ_SHAPE(shape.dims[0], 3, options->height, options->width);
    return shape;
}

// Whether the last two axes are a picture of the input: the same shape, at a scale of 1/32 to 8.
static bool is_image_shaped(brazen_shape shape, bz_size input) {
    if (shape.rank != 3 && shape.rank != 4) return false;
    const double across = (double)shape.dims[shape.rank - 1] / input.width;
    const double down = (double)shape.dims[shape.rank - 2] / input.height;
    return across >= 1.0 / 32 && across <= 8 && fabs(across - down) <= 0.1 * across;
}

static json_t *guess_result(const bz_plan *plan, int64_t batch, bz_size input) {
    const brazen_tensor *output = plan->outputs;
    if (plan->output_count == 1 && bz_is_float(output->dtype) && output->shape.rank >= 2 &&
        output->shape.dims[0] == batch) {
        const brazen_shape shape = output->shape;
        if (shape.dims[1] > 1 && bz_elements_between(shape, 2, shape.rank) == 1)
            return json_pack("{s:s, s:s}", "kind", "classes", "output", output->name);
        if (is_image_shaped(shape, input) && bz_elements_between(shape, 1, shape.rank - 2) == 1)
            return json_pack("{s:s, s:s}", "kind", "depth", "output", output->name);
    }
    return json_pack("{s:s}", "kind", "tensors");
}

brazen_status bz_guess_recipe(brazen_context *context, const brazen_predictor_options *options,
                              json_t **out, brazen_error *err) {
    const brazen_engine *engine = context->engine;
    BZ_TRY(check_image_input(engine, err));
    const brazen_tensor input = {engine->inputs->name, .shape = input_shape(engine, options)};
    BZ_TRY(bz_context_choose(context, &(bz_plan_request){&input, 1}, err));
    const bz_plan *plan = bz_context_plan(context);
    const bz_size size = bz_size_of(input.shape);

    // A crop would leave part of the photo out of a result that is itself a picture.
    bool crops = true;
    for (int i = 0; i < plan->output_count; i++)
        if (is_image_shaped(plan->outputs[i].shape, size)) crops = false;
    crops = crops && size.width == size.height;
    json_t *resize = crops ? json_pack("{s:s, s:i}", "rule", "short_side", "size",
                                       size.width * USUAL_RESIZED_SIDE / USUAL_SIDE)
                           : json_pack("{s:s, s:i, s:i}", "rule", "exact", "width", size.width,
                                       "height", size.height);
    json_t *crop = crops ? json_pack("{s:i, s:i, s:s}", "width", size.width, "height", size.height,
                                     "rounding", "even")
                         : json_null();
    *out = json_pack("{s:s, s:o, s:o, s:[fff], s:[fff], s:o}", "input", input.name, "resize",
                     resize, "crop", crop, "mean", 0.485, 0.456, 0.406, "std", 0.229, 0.224, 0.225,
                     "result", guess_result(plan, input.shape.dims[0], size));
    if (!*out || json_object_set_new(resize, "antialias", json_true()) ||
        json_object_set_new(resize, "uint8", json_true()))
        return bz_out_of_memory(err);
    return BRAZEN_OK;
}
