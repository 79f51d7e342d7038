#include "api/shapes.h"

#include "base/image_layout.h"
#include "base/number.h"
#include "runtime/context.h"

#include <string.h>

bz_interface bz_engine_interface(const brazen_engine *engine) {
    bz_interface model = {engine->inputs, engine->input_count,
                          json_object_get(engine->manifest, "annotations")};
    for (int i = engine->plan_count - 1; i >= 0; i--)
        if (!engine->plans[i].is_cut) model.usual = &engine->plans[i];
    return model;
}

bool bz_graph_interface(const brazen_graph *graph, brazen_dtype io_type, bz_arena *arena,
                        bz_interface *out) {
    brazen_tensor *inputs = BZ_NEW(arena, brazen_tensor, graph->inputs.count);
    for (int i = 0; inputs && i < graph->inputs.count; i++) {
        inputs[i] = graph->inputs.items[i]->tensor;
        inputs[i].name = graph->inputs.items[i]->name;
        if (io_type && bz_is_float(inputs[i].dtype)) inputs[i].dtype = io_type;
    }
    *out = (bz_interface){inputs, graph->inputs.count, graph->annotations};
    return inputs;
}

static const json_t *annotation_of(const bz_interface *model, const char *key, const char *member) {
    return json_object_get(json_object_get(model->annotations, key), member);
}

static brazen_status set_default(const bz_interface *model, bz_arena *arena, brazen_tensor *input,
                                 brazen_error *err) {
    const bz_plan *plan = model->usual;
    const brazen_tensor *usual =
        plan ? bz_find_port(plan->inputs, plan->input_count, input->name) : NULL;
    brazen_shape shape;
    shape.rank = bz_parse_integers(annotation_of(model, "default_shapes", input->name), shape.dims,
                                   BRAZEN_MAX_RANK);
    if (usual) input->shape = usual->shape;
    else if (shape.rank >= 0) input->shape = shape;

    const json_t *value = annotation_of(model, "default_values", input->name);
    if (usual && usual->data) {
        input->dtype = usual->dtype;
        input->data = usual->data;
    } else if (json_is_number(value) && bz_elements(input->shape) == 1) {
        input->data = BZ_NEW(arena, double, 1);
        if (!input->data) return bz_out_of_memory(err);
        bz_store_float(input->dtype, input->data, 0, json_number_value(value));
    }
    return BRAZEN_OK;
}

// An integer scalar has no sizes, so "num_tokens:1800" gives its value, as it does to trtexec.
static bool gives_value(const brazen_tensor *given, const brazen_tensor *declared) {
    return !given->data && given->shape.rank == 1 && declared->shape.rank == 0 &&
           !bz_is_float(declared->dtype);
}

static brazen_status set_given(const bz_interface *model, const brazen_shapes *shapes,
                               bz_arena *arena, brazen_tensor *inputs, brazen_error *err) {
    if (shapes->input_count < 0 || (shapes->input_count && !shapes->inputs))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the list of inputs is NULL or its count negative");
    for (int i = 0; i < shapes->input_count; i++) {
        const brazen_tensor *given = &shapes->inputs[i];
        if (!given->name && i >= model->input_count)
            return bz_check_tensors("input", model->inputs, model->input_count, shapes->inputs,
                                    shapes->input_count, err);
        const char *name = given->name ? given->name : inputs[i].name;
        const brazen_tensor *port = bz_find_port(inputs, model->input_count, name);
        if (!port)
            return bz_fail_unknown_port("input", model->inputs, model->input_count, name, err);
        const int index = (int)(port - inputs);
        if (bz_tensor_for_port(inputs, index, shapes->inputs, i))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "input '%s' is given twice", name);
        if (bz_check_shape(given->shape, err) != BRAZEN_OK)
            return bz_prefix(err, BRAZEN_BAD_ARGUMENT, "input '%s'", name);
        if (given->dtype && given->dtype != model->inputs[index].dtype)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "input '%s' has type %s, expected %s", name,
                           brazen_dtype_name(given->dtype),
                           brazen_dtype_name(model->inputs[index].dtype));
        if (gives_value(given, &model->inputs[index])) {
            inputs[index].data = BZ_NEW(arena, int64_t, 1);
            if (!inputs[index].data) return bz_out_of_memory(err);
            bz_store_int(port->dtype, inputs[index].data, 0, given->shape.dims[0]);
        } else if (given->data || !bz_same_shape(given->shape, port->shape))
            inputs[index] = (brazen_tensor){port->name, model->inputs[index].dtype, given->shape,
                                            given->data, given->memory};
    }
    return BRAZEN_OK;
}

// The one that the model names, or else its only input of four or more axes.
static brazen_tensor *image_input(const bz_interface *model, brazen_tensor *inputs) {
    const char *name = json_string_value(annotation_of(model, "image_axes", "input"));
    brazen_tensor *found = NULL;
    for (int i = 0; i < model->input_count; i++) {
        if (inputs[i].shape.rank < 4 || (name && strcmp(name, inputs[i].name) != 0)) continue;
        if (found) return NULL;
        found = &inputs[i];
    }
    return found;
}

static brazen_status set_size(const bz_interface *model, const brazen_shapes *shapes,
                              const brazen_reporter *reporter, brazen_tensor *image,
                              brazen_error *err) {
    if (!image)
        return bz_fail(
            err, BRAZEN_BAD_ARGUMENT,
            "`width, height` needs a model with one image input; give each input's sizes with "
            "`shapes=NAME:1x3x224x224`");
    int64_t *dims = image->shape.dims;
    const int rank = image->shape.rank;
    const int64_t multiple =
        bz_min(bz_max(json_integer_value(annotation_of(model, "image_axes", "multiple")), 1), 1024);
    const int64_t width = bz_round_up(shapes->width, multiple);
    const int64_t height = bz_round_up(shapes->height, multiple);
    if (width != shapes->width || height != shapes->height)
        bz_note(reporter, "the model's sides are multiples of %d, so %dx%d becomes %lldx%lld",
                (int)multiple, shapes->width, shapes->height, (long long)width, (long long)height);
    const brazen_shape declared =
        bz_find_port(model->inputs, model->input_count, image->name)->shape;
    const char *layout = bz_image_layout(declared.rank == rank ? declared : image->shape);
    if (width) dims[layout ? bz_image_axis(layout, 'w') : rank - 1] = width;
    if (height) dims[layout ? bz_image_axis(layout, 'h') : rank - 2] = height;
    if (dims[0] < 0) dims[0] = 1;
    image->data = NULL;
    return BRAZEN_OK;
}

static void set_first_size(brazen_tensor *input, int size) {
    if (input->shape.dims[0] != size) input->data = NULL;
    input->shape.dims[0] = size;
}

// Every input whose first size may vary takes the batch. With none such, the first input is given
// it, so that the message names the size that the model has baked in.
static void set_batch(const bz_interface *model, int batch, brazen_tensor *inputs) {
    bool any = false;
    for (int i = 0; i < model->input_count; i++) {
        if (inputs[i].shape.rank < 1 || model->inputs[i].shape.dims[0] >= 0) continue;
        set_first_size(&inputs[i], batch);
        any = true;
    }
    if (!any && model->input_count && inputs->shape.rank) set_first_size(inputs, batch);
}

static brazen_status check_known(const brazen_tensor *input, brazen_error *err) {
    const bz_shape_string shape = bz_shape_text(input->shape);
    if (!strchr(shape.text, '?')) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_NEEDS_SHAPES,
                   "input '%s' has the dynamic shape %s; give its sizes with `shapes=%s:%s`, "
                   "putting a number for each ?%s",
                   input->name, shape.text, input->name, shape.text,
                   input->shape.rank >= 4 ? ", or with `width, height` and `batch=N`" : "");
}

// Whether the tensor's value could decide shapes.
static bool has_small_value(const brazen_tensor *tensor) {
    return tensor->data && tensor->dtype && tensor->memory == BRAZEN_HOST &&
           bz_elements(tensor->shape) <= BZ_MOST_DECIDING_ELEMENTS;
}

brazen_status bz_resolve_shapes(const bz_interface *model, const brazen_shapes *shapes,
                                const brazen_reporter *reporter, bz_arena *arena,
                                bz_plan_request *out, brazen_error *err) {
    if (shapes->width < 0 || shapes->height < 0 || shapes->batch < 0)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "a width, height or batch is negative");
    brazen_tensor *inputs = BZ_NEW(arena, brazen_tensor, model->input_count);
    if (!inputs) return bz_out_of_memory(err);
    for (int i = 0; i < model->input_count; i++) {
        inputs[i] = model->inputs[i];
        BZ_TRY(set_default(model, arena, &inputs[i], err));
    }
    BZ_TRY(set_given(model, shapes, arena, inputs, err));
    if (shapes->width || shapes->height)
        BZ_TRY(set_size(model, shapes, reporter, image_input(model, inputs), err));
    if (shapes->batch) set_batch(model, shapes->batch, inputs);
    for (int i = 0; i < model->input_count; i++) {
        BZ_TRY(check_known(&inputs[i], err));
        if (bz_check_shape(inputs[i].shape, err) != BRAZEN_OK)
            return bz_prefix(err, BRAZEN_BAD_ARGUMENT, "input '%s'", inputs[i].name);
        if (!has_small_value(&inputs[i])) inputs[i].data = NULL;
    }
    *out = (bz_plan_request){inputs, model->input_count};
    return BRAZEN_OK;
}

brazen_status brazen_context_prepare_shapes(brazen_context *context, const brazen_shapes *shapes,
                                            brazen_error *err) {
    if (!shapes || !(shapes->input_count || shapes->width || shapes->height || shapes->batch))
        return brazen_context_prepare(context, NULL, 0, err);
    const bz_interface model = bz_engine_interface(context->engine);
    bz_arena arena = {0};
    bz_plan_request request;
    brazen_status status = bz_resolve_shapes(&model, shapes, NULL, &arena, &request, err);
    if (status == BRAZEN_OK)
        status = brazen_context_prepare(context, request.inputs, request.input_count, err);
    bz_arena_free(&arena);
    return status;
}

bz_hash bz_hash_inputs(bz_hash so_far, const brazen_tensor *inputs, int count) {
    for (int i = 0; i < count; i++) {
        const brazen_tensor *input = &inputs[i];
        const char *name = input->name ? input->name : "";
        const bz_shape_string shape = bz_shape_text(input->shape);
        so_far = bz_hash_more(so_far, name, strlen(name) + 1);
        so_far = bz_hash_more(so_far, shape.text, strlen(shape.text) + 1);
        so_far = bz_hash_more(so_far, &input->dtype, sizeof input->dtype);
        if (has_small_value(input))
            so_far = bz_hash_more(so_far, input->data, brazen_tensor_bytes(input));
    }
    return so_far;
}
