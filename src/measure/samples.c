#include "measure/samples.h"

#include "base/number.h"
#include "measure/probe.h"
#include "vision/prepare.h"

#include <math.h>
#include <string.h>

#define MOST_SAMPLES_FROM_ONE_TENSOR 16

typedef struct {
    const bz_plan *plan;
    bz_sample_sources sources;
    bz_arena *arena;
    bz_samples *samples;
} sampler;

// ---- Built-in samples ----

// It starts as a copy of `inputs`. NULL when memory runs out.
static bz_sample *add_sample(const sampler *s, bz_pattern pattern, const brazen_tensor *inputs) {
    brazen_tensor *copies = bz_copy_tensors(s->arena, inputs, s->plan->input_count);
    bz_sample *sample = copies ? BZ_PUSH(s->arena, s->samples) : NULL;
    if (!sample) return NULL;
    *sample = (bz_sample){bz_pattern_names[pattern], copies, pattern != BZ_PHOTO_LIKE,
                          pattern >= BZ_PALE};
    return sample;
}

// Inputs that decide shapes keep the plan's values. Beside a low-contrast picture, other inputs are
// ordinary.
static brazen_status add_pattern(const sampler *s, bz_pattern pattern, brazen_error *err) {
    const bz_sample *sample = add_sample(s, pattern, s->plan->inputs);
    if (!sample) return bz_out_of_memory(err);
    for (int i = 0; i < s->plan->input_count; i++) {
        const brazen_tensor *input = &sample->inputs[i];
        const bool is_ordinary =
            sample->is_low_contrast && !bz_takes_pictures(s->sources.recipe, input);
        if (!s->plan->inputs[i].data)
            BZ_TRY(bz_draw_pattern(is_ordinary ? BZ_PHOTO_LIKE : pattern, s->sources.recipe, input,
                                   err));
    }
    return BRAZEN_OK;
}

static bool same_inputs(const brazen_tensor *a, const brazen_tensor *b, int count) {
    for (int i = 0; i < count; i++)
        if (memcmp(a[i].data, b[i].data, brazen_tensor_bytes(&a[i])) != 0) return false;
    return true;
}

static void drop_last_if_repeated(const sampler *s) {
    const bz_sample *last = &s->samples->items[s->samples->count - 1];
    bool repeats = false;
    for (const bz_sample *other = s->samples->items; other < last; other++)
        repeats |= same_inputs(other->inputs, last->inputs, s->plan->input_count);
    s->samples->count -= repeats;
}

static brazen_status add_built_in(const sampler *s, brazen_error *err) {
    for (int pattern = 0; pattern < BZ_PATTERN_COUNT; pattern++) {
        BZ_TRY(add_pattern(s, (bz_pattern)pattern, err));
        drop_last_if_repeated(s);
    }
    return BRAZEN_OK;
}

// Black and white become the least and the greatest of the numbers that `input` holds.
static brazen_status draw_in_own_range(bz_pattern pattern, const brazen_tensor *input,
                                       brazen_error *err) {
    const int64_t count = bz_elements(input->shape);
    double least = INFINITY, greatest = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        const double number = bz_load_float(input->dtype, input->data, i);
        least = fmin(least, number);
        greatest = fmax(greatest, number);
    }
    const bz_recipe_in_use from_0_to_1 = {.changes = "{\"mean\": [0, 0, 0], \"std\": [1, 1, 1]}"};
    BZ_TRY(bz_draw_pattern(pattern, from_0_to_1, input, err));
    for (int64_t i = 0; bz_is_float(input->dtype) && i < count; i++) {
        // The true levels are unknown, and ours might by chance be numbers that need no rounding.
        const double dither = pattern == BZ_PALE ? fmod((double)i * M_SQRT2, 1) / 255 : 0;
        const double shade = bz_load_float(input->dtype, input->data, i) + dither;
        bz_store_float(input->dtype, input->data, i, least + shade * (greatest - least));
    }
    return BRAZEN_OK;
}

brazen_status bz_add_low_contrast_samples(const bz_plan *plan, bz_recipe_in_use recipe,
                                          bz_arena *arena, bz_samples *samples, brazen_error *err) {
    const sampler s = {plan, {recipe}, arena, samples};
    for (bz_pattern pattern = BZ_PALE; pattern <= BZ_NEARLY_FLAT; pattern++) {
        const bz_sample *sample = add_sample(&s, pattern, samples->items[0].inputs);
        if (!sample) return bz_out_of_memory(err);
        for (int i = 0; i < plan->input_count; i++)
            if (!plan->inputs[i].data && bz_takes_pictures(recipe, &sample->inputs[i]))
                BZ_TRY(draw_in_own_range(pattern, &sample->inputs[i], err));
        drop_last_if_repeated(&s);
    }
    return BRAZEN_OK;
}

// ---- The user's samples ----

static bool is_photo(const brazen_tensor *tensor) {
    return tensor->dtype == BRAZEN_U8 && tensor->shape.rank == 3 && tensor->shape.dims[2] == 3 &&
           bz_elements(tensor->shape);
}

static bool is_clip(const brazen_tensor *tensor) {
    return tensor->dtype == BRAZEN_U8 && tensor->shape.rank == 4 && tensor->shape.dims[3] == 3 &&
           bz_elements(tensor->shape);
}

// The input that takes the second photo of a pair, or -1.
static int find_second_input(const sampler *s) {
    const bz_recipe_in_use recipe = s->sources.recipe;
    for (int i = 0; i < s->plan->input_count && s->plan->input_count > 1; i++) {
        const brazen_tensor *input = &s->plan->inputs[i];
        if (bz_takes_pictures(recipe, input) &&
            bz_takes_second_photo(recipe.own, recipe.changes, input))
            return i;
    }
    return -1;
}

static bool is_photo_for(const sampler *s, const brazen_tensor *tensor,
                         const brazen_tensor *input) {
    if (!bz_takes_pictures(s->sources.recipe, input)) return false;
    if (!is_clip(tensor)) return is_photo(tensor);
    return input->shape.rank == 5 || (input->dtype != BRAZEN_U8 && find_second_input(s) >= 0);
}

// The batch may differ from the plan's, and so may an image's size and what the model leaves open.
static bool may_differ(const sampler *s, const brazen_tensor *input, int axis) {
    const int rank = input->shape.rank;
    if (axis == 0 ? rank > 1 : rank >= 4 && axis >= rank - 2) return true;
    const brazen_graph *source = s->sources.source;
    const brazen_value *declared = source ? bz_dict_get(&source->names, input->name) : NULL;
    return declared && (declared->tensor.shape.rank < 0 || declared->tensor.shape.dims[axis] < 0);
}

// The tensor's shape at the input's rank.
static brazen_status align_shape(const sampler *s, const brazen_tensor *tensor,
                                 const brazen_tensor *input, brazen_shape *out, brazen_error *err) {
    const int rank = input->shape.rank, missing = rank - tensor->shape.rank;
    *out = input->shape;
    bool fits = missing == 0 || missing == 1;
    for (int axis = 0; fits && axis < rank; axis++) {
        const int64_t size = axis < missing ? 1 : tensor->shape.dims[axis - missing];
        fits = size == input->shape.dims[axis] || (size > 0 && may_differ(s, input, axis));
        out->dims[axis] = size;
    }
    if (fits) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "input '%s' has shape %s, expected %s", input->name,
                   bz_shape_text(tensor->shape).text, bz_shape_text(input->shape).text);
}

static void resample_item(const brazen_tensor *tensor, brazen_shape shape, const char *from,
                          const brazen_tensor *input, char *to) {
    const int64_t *dims = input->shape.dims,
                  count = bz_elements_between(input->shape, 1, shape.rank);
    if (memcmp(shape.dims + 1, dims + 1, (size_t)(shape.rank - 1) * sizeof *dims) == 0) {
        bz_convert(input->dtype, to, tensor->dtype, from, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t at = 0, stride = 1, rest = i;
        for (int axis = shape.rank - 1; axis > 0; axis--) {
            at += stride * (rest % dims[axis] * shape.dims[axis] / dims[axis]);
            rest /= dims[axis];
            stride *= shape.dims[axis];
        }
        bz_convert(input->dtype, to + i * brazen_dtype_size(input->dtype), tensor->dtype,
                   from + at * brazen_dtype_size(tensor->dtype), 1);
    }
}

// Takes the `part`th batch, and the nearest element along the other axes.
static void resample(const brazen_tensor *tensor, brazen_shape shape, int64_t part,
                     const brazen_tensor *input) {
    const int64_t batch = input->shape.dims[0];
    const size_t from_bytes = brazen_tensor_bytes(tensor) / (size_t)shape.dims[0];
    const size_t to_bytes = brazen_tensor_bytes(input) / (size_t)batch;
    for (int64_t item = 0; item < batch; item++)
        resample_item(tensor, shape,
                      (const char *)tensor->data +
                          (item + part * batch) % shape.dims[0] * from_bytes,
                      input, (char *)input->data + item * to_bytes);
}

bool bz_is_host_tensor(const brazen_tensor *tensor) {
    return brazen_dtype_size(tensor->dtype) && bz_check_shape(tensor->shape, NULL) == BRAZEN_OK &&
           tensor->memory == BRAZEN_HOST && (tensor->data || bz_elements(tensor->shape) == 0);
}

static brazen_status fit_tensor(const sampler *s, const brazen_tensor *tensor, int64_t part,
                                const brazen_tensor *input, int64_t *parts, brazen_error *err) {
    if (!bz_is_host_tensor(tensor))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "input '%s' is not a whole tensor in host memory",
                       input->name);
    const bz_recipe_in_use recipe = s->sources.recipe;
    if (is_photo_for(s, tensor, input))
        return bz_prepare_photo(recipe.own, recipe.changes, tensor, input, err);
    if (bz_is_float(tensor->dtype) != bz_is_float(input->dtype))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "input '%s' has type %s, expected %s", input->name,
                       brazen_dtype_name(tensor->dtype), brazen_dtype_name(input->dtype));
    brazen_shape shape;
    BZ_TRY(align_shape(s, tensor, input, &shape, err));
    if (bz_same_shape(shape, input->shape)) {
        bz_convert(input->dtype, input->data, tensor->dtype, tensor->data, bz_elements(shape));
    } else if (bz_elements(input->shape)) {
        *parts = bz_max(*parts, bz_ceil_div(shape.dims[0], input->shape.dims[0]));
        resample(tensor, shape, part, input);
    }
    return BRAZEN_OK;
}

static brazen_status find_input(const sampler *s, const brazen_sample *given, int position,
                                int *index, brazen_error *err) {
    const bz_plan *plan = s->plan;
    const brazen_tensor *tensor = &given->inputs[position];
    *index = position;
    if (!tensor->name && given->input_count == 1)
        for (int i = plan->input_count - 1; i >= 0; i--)
            if (is_photo_for(s, tensor, &plan->inputs[i]) && i != find_second_input(s)) *index = i;
    if (!tensor->name && position < plan->input_count) return BRAZEN_OK;
    const char *name = tensor->name ? tensor->name : "";
    const brazen_tensor *port = bz_find_port(plan->inputs, plan->input_count, name);
    if (!port) return bz_fail_unknown_port("input", plan->inputs, plan->input_count, name, err);
    *index = (int)(port - plan->inputs);
    return BRAZEN_OK;
}

// A lone photo or clip serves both inputs of a pair. Inputs that are left out are drawn.
static brazen_status fit_given(const sampler *s, const brazen_sample *given, int64_t part,
                               bz_sample *sample, int64_t *parts, brazen_error *err) {
    enum { FEW_ELEMENTS = 16 };
    const bz_plan *plan = s->plan;
    const brazen_tensor **tensors = BZ_NEW(s->arena, const brazen_tensor *, plan->input_count);
    if (!tensors) return bz_out_of_memory(err);
    for (int i = 0, index; i < given->input_count; i++) {
        BZ_TRY(find_input(s, given, i, &index, err));
        tensors[index] = &given->inputs[i];
    }
    const int second = given->input_count == 1 && !given->inputs->name ? find_second_input(s) : -1;
    if (second >= 0 && is_photo_for(s, given->inputs, &plan->inputs[second]))
        tensors[second] = given->inputs;
    for (int i = 0; i < plan->input_count; i++) {
        const brazen_tensor *port = &plan->inputs[i];
        if (port->data) continue;
        const brazen_tensor *input = &sample->inputs[i];
        BZ_TRY(tensors[i] ? fit_tensor(s, tensors[i], part, input, parts, err)
                          : bz_draw_pattern(BZ_PHOTO_LIKE, s->sources.recipe, input, err));
        if (!tensors[i] && bz_is_float(port->dtype) && bz_elements(port->shape) >= FEW_ELEMENTS)
            sample->drawn_input = port->name;
    }
    return BRAZEN_OK;
}

static brazen_status add_given(const sampler *s, const brazen_sample *given, const char *name,
                               brazen_error *err) {
    if (given->input_count < 1 || !given->inputs)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "it has no inputs");
    for (int64_t part = 0, parts = 1; part < bz_min(parts, MOST_SAMPLES_FROM_ONE_TENSOR); part++) {
        bz_sample *sample = add_sample(s, BZ_PHOTO_LIKE, s->plan->inputs);
        if (!sample) return bz_out_of_memory(err);
        BZ_TRY(fit_given(s, given, part, sample, &parts, err));
        sample->name = parts > 1 ? bz_format(s->arena, "%s[%d]", name, (int)part) : name;
        if (!sample->name) return bz_out_of_memory(err);
    }
    return BRAZEN_OK;
}

static brazen_status refuse_file(const bz_tensor_file *file, const char *name, brazen_error *err) {
    char names[400] = "";
    for (int i = 0; i < file->tensors.count; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s'%s'", i ? ", " : "",
                 file->tensors.items[i].name);
    return bz_fail(err, BRAZEN_BAD_FILE, "it has no tensor for the input '%s'; it has %s", name,
                   names);
}

brazen_status bz_inputs_in_file(const bz_tensor_file *file, const brazen_tensor *ports, int count,
                                bz_arena *arena, brazen_sample *out, brazen_error *err) {
    brazen_tensor *inputs = BZ_NEW(arena, brazen_tensor, count);
    if (!inputs) return bz_out_of_memory(err);
    int found = 0;
    for (int i = 0; i < count; i++) {
        const brazen_tensor *tensor = bz_tensor_in_file(file, ports[i].name);
        if (!tensor && file->is_positional && i < file->tensors.count)
            tensor = &file->tensors.items[i];
        if (!tensor && ports[i].data) continue;
        if (!tensor) return refuse_file(file, ports[i].name, err);
        inputs[found] = *tensor;
        inputs[found++].name = ports[i].name;
    }
    out->inputs = inputs;
    out->input_count = found;
    return BRAZEN_OK;
}

static brazen_status add_named(const sampler *s, brazen_sample sample, const char *name,
                               brazen_error *err) {
    const bz_plan *plan = s->plan;
    bz_tensor_file file;
    if (sample.path) BZ_TRY(bz_read_tensor_file(sample.path, s->arena, &file, err));
    brazen_status status = BRAZEN_OK;
    if (sample.path)
        status = bz_inputs_in_file(&file, plan->inputs, plan->input_count, s->arena, &sample, err);
    if (status == BRAZEN_OK) status = add_given(s, &sample, name, err);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the sample '%s'", name);
}

// Tensors are for the model's own inputs, so a plan that starts inside it can use only photos.
static bool suits_plan(const sampler *s, const brazen_sample *sample) {
    const brazen_graph *source = s->sources.source;
    if (!source || !bz_starts_inside(source, s->plan->inputs, s->plan->input_count)) return true;
    return !sample->path && sample->input_count == 1 && sample->inputs && !sample->inputs->name &&
           is_photo(sample->inputs);
}

brazen_status bz_make_samples(const bz_plan *plan, const bz_sample_sources *sources,
                              bz_arena *arena, bz_samples *out, brazen_error *err) {
    const sampler s = {plan, *sources, arena, out};
    *out = (bz_samples){0};
    for (int i = 0; i < sources->given_count; i++) {
        const brazen_sample *sample = &sources->given[i];
        const char *name = sample->name ? sample->name : sample->path;
        if (!name) name = bz_format(arena, "sample %d", i + 1);
        if (!name) return bz_out_of_memory(err);
        if (suits_plan(&s, sample)) BZ_TRY(add_named(&s, *sample, name, err));
    }
    return out->count ? BRAZEN_OK : add_built_in(&s, err);
}
