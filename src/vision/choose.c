// Which plan a photo runs on.
#include "base/shape.h"
#include "vision/predictor.h"

#include <string.h>

bz_size bz_size_of(brazen_shape shape) {
    return (bz_size){(int)shape.dims[shape.rank - 1], (int)shape.dims[shape.rank - 2]};
}

static bool same_size(bz_size a, bz_size b) { return a.width == b.width && a.height == b.height; }

// Whether the recipe can fill a tensor of this shape, at some size and batch.
static bool can_fill(const bz_recipe *recipe, brazen_shape shape) {
    if (shape.rank < 4) return false;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 1 || shape.dims[axis] > BZ_MAX_SIDE) return false;
    bz_photo_ports ports;
    bz_ports_for_size(recipe, bz_size_of(shape), shape.dims[0], &ports);
    return bz_same_shape(ports.inputs[0].shape, shape);
}

// Among the engine's stored plans, the input that distorts a photo wanted at `size` least, and then
// is nearest in area. With a `device`, only plans that run on it count.
static const brazen_tensor *nearest_stored(const brazen_predictor *predictor, bz_size size,
                                           const bz_device *device) {
    const brazen_engine *engine = predictor->context->engine;
    const brazen_tensor *best = NULL;
    double least = INFINITY;
    for (int i = 0; i < engine->plan_count; i++) {
        const bz_plan *plan = &engine->plans[i].head;
        const brazen_tensor *input =
            bz_find_port(plan->inputs, plan->input_count, predictor->recipe.input);
        if (!input || !can_fill(&predictor->recipe, input->shape)) continue;
        if (device && !bz_plan_runs_on(plan, device)) continue;
        const bz_size stored = bz_size_of(input->shape);
        const double across = log((double)stored.width / size.width);
        const double down = log((double)stored.height / size.height);
        const double cost =
            fabs(across - down) + fabs(across + down) / 100 + (double)input->shape.dims[0] / 1e9;
        if (cost < least) best = input, least = cost;
    }
    return best;
}

// An engine that was built only for sizes other than its family's default was meant to run at them.
// A token count, though, is a choice of its own.
static bool keeps_to_stored_sizes(const brazen_predictor *predictor) {
    if (predictor->forced.width || predictor->recipe.rule == BZ_TOKENS) return false;
    const json_t *shapes = bz_engine_annotation(predictor->context->engine, "default_shapes");
    const json_t *dims = json_object_get(shapes, predictor->recipe.input);
    const size_t rank = json_array_size(dims);
    if (rank < 2) return true;
    const bz_size usual = {(int)json_integer_value(json_array_get(dims, rank - 1)),
                           (int)json_integer_value(json_array_get(dims, rank - 2))};
    const brazen_tensor *nearest = nearest_stored(predictor, usual, NULL);
    return nearest && !same_size(bz_size_of(nearest->shape), usual);
}

static brazen_status wanted_shape(const brazen_predictor *predictor, bz_size photo,
                                  brazen_shape *out, brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    const brazen_engine *engine = predictor->context->engine;
    bz_size size = predictor->forced;
    if (!size.width) BZ_TRY(bz_input_size(recipe, photo, &size, err));
    bz_photo_ports ports;
    bz_ports_for_size(recipe, size, 1, &ports);
    *out = ports.inputs[0].shape;
    const brazen_tensor *declared =
        bz_find_port(engine->inputs, engine->input_count, recipe->input);
    if (declared && declared->shape.rank == out->rank && declared->shape.dims[0] > 1 &&
        recipe->layout != BZ_TCHW_IN)
        out->dims[0] = declared->shape.dims[0];
    return BRAZEN_OK;
}

static brazen_status choose_shape(brazen_predictor *predictor, brazen_shape shape,
                                  brazen_error *err) {
    const brazen_engine *engine = predictor->context->engine;
    bz_photo_ports ports;
    bz_ports_for_size(&predictor->recipe, bz_size_of(shape), shape.dims[0], &ports);
    // Leaving a type open lets an engine with FP16 ports answer.
    if (bz_find_port(engine->inputs, engine->input_count, ports.inputs[0].name))
        ports.inputs[0].dtype = 0;
    const bz_plan_request request = {
        ports.inputs, ports.input_count, {ports.outputs, ports.output_count}};
    return bz_context_choose(predictor->context, &request, err);
}

static brazen_status check_ports(const brazen_predictor *predictor, brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    const bz_plan *plan = bz_context_plan(predictor->context);
    const brazen_tensor *pixels = bz_find_port(plan->inputs, plan->input_count, recipe->input);
    const brazen_tensor *ratio =
        bz_find_port(plan->inputs, plan->input_count, recipe->aspect_ratio);
    if (!pixels || plan->input_count != 1 + (ratio != NULL) ||
        (ratio && bz_elements(ratio->shape) != 1))
        return bz_fail(err, BRAZEN_UNSUPPORTED,
                       "these outputs need more than a photo; give tensors (`inputs`)");
    if (!can_fill(recipe, pixels->shape) ||
        (pixels->dtype != BRAZEN_F32 && pixels->dtype != BRAZEN_F16))
        return bz_fail(err, BRAZEN_UNSUPPORTED, "a photo cannot become the %s %s input '%s'",
                       brazen_dtype_name(pixels->dtype), bz_shape_text(pixels->shape).text,
                       pixels->name);
    return BRAZEN_OK;
}

brazen_status bz_choose_photo_plan(brazen_predictor *predictor, bz_size photo, brazen_error *err) {
    brazen_context *context = predictor->context;
    brazen_shape shape;
    BZ_TRY(wanted_shape(predictor, photo, &shape, err));
    const bz_size wanted = bz_size_of(shape);
    const brazen_tensor *stored =
        keeps_to_stored_sizes(predictor) ? nearest_stored(predictor, wanted, NULL) : NULL;
    brazen_status status = choose_shape(predictor, stored ? stored->shape : shape, err);
    if (status == BRAZEN_NO_PLAN) {
        stored = nearest_stored(predictor, wanted, &context->device);
        if (stored && (!predictor->forced.width || same_size(bz_size_of(stored->shape), wanted)))
            status = choose_shape(predictor, stored->shape, err);
    }
    BZ_TRY(status);
    const bz_size used = stored ? bz_size_of(stored->shape) : wanted;
    if (!same_size(used, wanted) && !same_size(used, predictor->noted)) {
        bz_note(&context->reporter,
                "running at %dx%d, which the engine was built for; the model's authors would use "
                "%dx%d here",
                used.width, used.height, wanted.width, wanted.height);
        predictor->noted = used;
    }
    return check_ports(predictor, err);
}
