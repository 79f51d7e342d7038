// Which plan a photo runs on.
#include "base/image_layout.h"
#include "base/shape.h"
#include "vision/predictor.h"

#include <stdlib.h>
#include <string.h>

// ---- Before there is a recipe ----

static bool are_alike(const brazen_tensor *a, const brazen_tensor *b) {
    return a->dtype == b->dtype && bz_same_shape(a->shape, b->shape);
}

static brazen_status find_image_input(const brazen_engine *engine, const char *name,
                                      const brazen_tensor **out, brazen_error *err) {
    const bool is_pair = engine->input_count == 2 &&
                         are_alike(&engine->inputs[0], &engine->inputs[1]) &&
                         bz_takes_photos(engine->inputs);
    if (engine->input_count != 1 && !is_pair)
        return bz_fail(err, BRAZEN_UNSUPPORTED,
                       "the model has %d inputs, so a photo alone cannot run it; give each as a "
                       "tensor (`inputs`)",
                       engine->input_count);
    const brazen_tensor *input = *out = engine->inputs;
    if (name && strcmp(name, input->name) != 0)
        return bz_fail_unknown_port("input", engine->inputs, engine->input_count, name, err);
    if (bz_takes_photos(input)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_UNSUPPORTED,
                   "photos need a float or uint8 input such as Nx3xHxW or NxHxWx3, and '%s' is %s "
                   "%s; give it as a tensor (`inputs`)",
                   input->name, brazen_dtype_name(input->dtype), bz_shape_text(input->shape).text);
}

// Its rank is negative where the model has none.
static brazen_shape default_shape(const brazen_engine *engine, const char *input) {
    const json_t *dims = json_object_get(bz_engine_annotation(engine, "default_shapes"), input);
    brazen_shape shape;
    shape.rank = bz_parse_integers(dims, shape.dims, BRAZEN_MAX_RANK);
    return shape;
}

// The size asked for, else the model's own, else one that the engine was built for, else the
// model's default, else `usual`.
static brazen_shape shape_to_try(const brazen_predictor *predictor, bz_size usual) {
    const brazen_engine *engine = predictor->context->engine;
    brazen_shape shape = engine->inputs->shape;
    const bz_recipe plain = {.layout = bz_image_layout(shape), .frame_count = 1};
    bz_photo_ports ports;
    bz_ports_for_size(&plain, usual, 1, &ports);
    brazen_shape known = default_shape(engine, engine->inputs->name);
    if (known.rank != shape.rank) known = ports.inputs[0].shape;
    for (int i = engine->plan_count - 1; i >= 0; i--) {
        const bz_plan *plan = &engine->plans[i];
        if (plan->input_count != engine->input_count || plan->inputs->shape.rank != shape.rank)
            continue;
        known = plan->inputs->shape;
        if (bz_same_size(bz_size_in(&plain, known), predictor->forced)) break;
    }
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0) shape.dims[axis] = known.dims[axis];
    if (!predictor->forced.width) return shape;
    shape.dims[bz_image_axis(plain.layout, 'w')] = predictor->forced.width;
    shape.dims[bz_image_axis(plain.layout, 'h')] = predictor->forced.height;
    return shape;
}

brazen_status bz_find_model_ports(void *user, const char *input, bz_size usual, bz_model_ports *out,
                                  brazen_error *err) {
    const brazen_predictor *predictor = user;
    const brazen_tensor *declared = NULL;
    BZ_TRY(find_image_input(predictor->context->engine, input, &declared, err));
    if (!out) return BRAZEN_OK;
    const int count = predictor->context->engine->input_count;
    const char *second = count == 2 ? declared[1].name : NULL;
    const brazen_shape shape = shape_to_try(predictor, usual);
    const brazen_tensor wanted[] = {{declared->name, .shape = shape}, {second, .shape = shape}};
    BZ_TRY(bz_context_choose(predictor->context, &(bz_plan_request){wanted, count}, err));
    const bz_plan *plan = bz_context_plan(predictor->context);
    const char *layout = bz_image_layout(declared->shape);
    const bool is_open = bz_image_size(layout, declared->shape, 'w') < 0 &&
                         bz_image_size(layout, declared->shape, 'h') < 0;
    *out = (bz_model_ports){
        *plan->inputs,      layout, is_open && !predictor->forced.width, plan->outputs,
        plan->output_count, second};
    return BRAZEN_OK;
}

// ---- With one ----

static int64_t batch_in(const bz_recipe *recipe, brazen_shape shape) {
    return bz_image_size(recipe->layout, shape, 'n');
}

// Whether the recipe can fill a tensor of this shape, at some size and batch.
static bool can_fill(const bz_recipe *recipe, brazen_shape shape) {
    if (shape.rank != (int)strlen(recipe->layout)) return false;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 1 || shape.dims[axis] > BZ_MAX_SIDE) return false;
    bz_photo_ports ports;
    bz_ports_for_size(recipe, bz_size_in(recipe, shape), batch_in(recipe, shape), &ports);
    return bz_same_shape(ports.inputs[0].shape, shape);
}

// NULL unless photos can fill it, and it runs on `device` where there is one.
static const brazen_tensor *stored_input(const brazen_predictor *predictor, int plan_index,
                                         const bz_device *device) {
    const bz_plan *plan = &predictor->context->engine->plans[plan_index];
    const brazen_tensor *input =
        bz_find_port(plan->inputs, plan->input_count, predictor->recipe.input);
    const bool fits = input && can_fill(&predictor->recipe, input->shape) &&
                      (!device || bz_plan_runs_on(plan, device));
    return fits ? input : NULL;
}

// Among the engine's stored plans, the input that distorts a photo wanted at `size` least, and then
// is nearest in area and then in batch. With a `device`, only plans that run on it count.
static const brazen_tensor *nearest_stored(const brazen_predictor *predictor, bz_size size,
                                           int batch, const bz_device *device) {
    const brazen_engine *engine = predictor->context->engine;
    const brazen_tensor *best = NULL;
    double least = INFINITY;
    for (int i = 0; i < engine->plan_count; i++) {
        const brazen_tensor *input = stored_input(predictor, i, device);
        if (!input) continue;
        const bz_size stored = bz_size_in(&predictor->recipe, input->shape);
        const double across = log((double)stored.width / size.width);
        const double down = log((double)stored.height / size.height);
        const int64_t batch_gap = llabs(batch_in(&predictor->recipe, input->shape) - batch);
        const double cost =
            fabs(across - down) + fabs(across + down) / 100 + (double)batch_gap / 1e9;
        if (cost >= least) continue;
        best = input;
        least = cost;
    }
    return best;
}

// An engine that was built only for sizes other than its family's default was meant to run at them.
// A token count, though, is a choice of its own.
static bool keeps_to_stored_sizes(const brazen_predictor *predictor) {
    const bz_recipe *recipe = &predictor->recipe;
    if (predictor->forced.width || recipe->rule == BZ_TOKENS) return false;
    const brazen_shape shape = default_shape(predictor->context->engine, recipe->input);
    // A model that takes photos at their own size has no size that is meant.
    if (shape.rank != (int)strlen(recipe->layout)) return recipe->rule != BZ_NATIVE;
    const bz_size usual = bz_size_in(recipe, shape);
    const brazen_tensor *nearest = nearest_stored(predictor, usual, 1, NULL);
    return nearest && !bz_same_size(bz_size_in(recipe, nearest->shape), usual);
}

// What the model has baked in: its batch, and its size where the recipe's would follow the photo.
static brazen_shape shape_for(const brazen_predictor *predictor, bz_size size) {
    const bz_recipe *recipe = &predictor->recipe;
    const brazen_engine *engine = predictor->context->engine;
    const brazen_tensor *declared =
        bz_find_port(engine->inputs, engine->input_count, recipe->input);
    int64_t batch = 1;
    if (declared && declared->shape.rank == (int)strlen(recipe->layout)) {
        batch = bz_max(batch_in(recipe, declared->shape), 1);
        const bz_size fixed = bz_size_in(recipe, declared->shape);
        const bool follows_photo =
            !predictor->forced.width && !recipe->crop.width && recipe->rule != BZ_EXACT;
        if (follows_photo && fixed.width > 0 && fixed.height > 0) size = fixed;
    }
    bz_photo_ports ports;
    bz_ports_for_size(recipe, size, batch, &ports);
    return ports.inputs[0].shape;
}

static brazen_status choose_shape(brazen_predictor *predictor, brazen_shape shape,
                                  brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    const brazen_engine *engine = predictor->context->engine;
    bz_photo_ports ports;
    bz_ports_for_size(recipe, bz_size_in(recipe, shape), batch_in(recipe, shape), &ports);
    // Leaving the type open lets a model with ports of any type answer.
    if (bz_find_port(engine->inputs, engine->input_count, ports.inputs[0].name))
        ports.inputs[0].dtype = 0;
    if (recipe->second_input) ports.inputs[1].dtype = ports.inputs[0].dtype;
    const bz_plan_request request = {
        ports.inputs, ports.input_count, {ports.outputs, ports.output_count}};
    return bz_context_choose(predictor->context, &request, err);
}

static bool scales_pixels(const bz_recipe *recipe) {
    for (int i = 0; i < 3; i++)
        if (recipe->mean[i] != 0 || recipe->std[i] != 1) return true;
    return false;
}

static brazen_status check_ports(const brazen_predictor *predictor, brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    const bz_plan *plan = bz_context_plan(predictor->context);
    const brazen_tensor *pixels = bz_find_port(plan->inputs, plan->input_count, recipe->input);
    const brazen_tensor *ratio =
        bz_find_port(plan->inputs, plan->input_count, recipe->aspect_ratio);
    const brazen_tensor *second =
        bz_find_port(plan->inputs, plan->input_count, recipe->second_input);
    if (!pixels || plan->input_count != 1 + (ratio || second) ||
        (second && !are_alike(pixels, second)) || (ratio && bz_elements(ratio->shape) != 1))
        return bz_fail(err, BRAZEN_UNSUPPORTED,
                       "these outputs need more than a photo; give tensors (`inputs`)");
    if (!can_fill(recipe, pixels->shape) || bz_pixel_type(pixels->dtype) < 0)
        return bz_fail(err, BRAZEN_UNSUPPORTED, "a photo cannot become the %s %s input '%s'",
                       brazen_dtype_name(pixels->dtype), bz_shape_text(pixels->shape).text,
                       pixels->name);
    if (!bz_is_float(pixels->dtype) && scales_pixels(recipe))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the input '%s' holds integers, so it takes pixels from 0 to 255 as they "
                       "are; leave out the mean and the std",
                       pixels->name);
    return BRAZEN_OK;
}

brazen_status bz_wanted_size(const brazen_predictor *predictor, bz_size photo, bz_size *out,
                             brazen_error *err) {
    *out = predictor->forced;
    return out->width ? BRAZEN_OK : bz_input_size(&predictor->recipe, photo, out, err);
}

int64_t bz_fixed_batch(const brazen_predictor *predictor) {
    const bz_recipe *recipe = &predictor->recipe;
    const brazen_engine *engine = predictor->context->engine;
    const brazen_tensor *declared =
        bz_find_port(engine->inputs, engine->input_count, recipe->input);
    if (!strchr(recipe->layout, 'n')) return 1;
    if (!declared || declared->shape.rank != (int)strlen(recipe->layout)) return 0;
    return bz_max(batch_in(recipe, declared->shape), 0);
}

int64_t bz_largest_stored_batch(const brazen_predictor *predictor) {
    const brazen_engine *engine = predictor->context->engine;
    int64_t largest = 0;
    for (int i = 0; i < engine->plan_count; i++) {
        const brazen_tensor *input = stored_input(predictor, i, &predictor->context->device);
        if (input) largest = bz_max(largest, batch_in(&predictor->recipe, input->shape));
    }
    return largest;
}

static brazen_status choose_plan(brazen_predictor *predictor, bz_size photo, int batch,
                                 bool insists_on_batch, brazen_error *err) {
    brazen_context *context = predictor->context;
    const bz_recipe *recipe = &predictor->recipe;
    bz_size wanted;
    BZ_TRY(bz_wanted_size(predictor, photo, &wanted, err));
    brazen_shape shape = shape_for(predictor, wanted);
    const brazen_tensor *stored =
        keeps_to_stored_sizes(predictor) ? nearest_stored(predictor, wanted, batch, NULL) : NULL;
    if (stored) shape = stored->shape;
    if (insists_on_batch) shape.dims[bz_image_axis(recipe->layout, 'n')] = batch;
    brazen_status status = choose_shape(predictor, shape, err);
    if (status == BRAZEN_NO_PLAN) {
        stored = nearest_stored(predictor, wanted, batch, &context->device);
        if (stored &&
            (!predictor->forced.width || bz_same_size(bz_size_in(recipe, stored->shape), wanted))) {
            shape = stored->shape;
            status = choose_shape(predictor, shape, err);
        }
    }
    BZ_TRY(status);
    const bz_size used = bz_size_in(recipe, shape);
    if (!bz_same_size(used, wanted) && !bz_same_size(used, predictor->noted)) {
        bz_note(&context->reporter,
                "running at %dx%d, which the engine was built for; the model's authors would use "
                "%dx%d here",
                used.width, used.height, wanted.width, wanted.height);
        predictor->noted = used;
    }
    return check_ports(predictor, err);
}

// A batch's plan may fail where one photo's does not: many exports have a batch of 1 baked into a
// reshape, and it needs more memory.
brazen_status bz_choose_photo_plan(brazen_predictor *predictor, bz_size photo, int batch,
                                   brazen_error *err) {
    if (batch == 1 || bz_fixed_batch(predictor) || predictor->lacks_batch_plan)
        return choose_plan(predictor, photo, batch, false, err);
    brazen_error reason = {""};
    const brazen_status status = choose_plan(predictor, photo, batch, true, &reason);
    if (status == BRAZEN_OK) return status;
    if (status == BRAZEN_CANCELLED) return bz_fail(err, status, "%s", reason.message);
    BZ_TRY(choose_plan(predictor, photo, batch, false, err));
    predictor->lacks_batch_plan = true;
    if (predictor->was_batch_asked)
        bz_note(&predictor->context->reporter, "running no batches of %d: %s", batch,
                reason.message);
    return BRAZEN_OK;
}
