// Reads a step's body. It comes from a file, so nothing in it is trusted.
#include "runtime/cpu/format.h"
#include "runtime/cpu/step.h"

#include <math.h>
#include <string.h>

#define OP(id) extern const bz_cpu_op bz_cpu_##id;
#include "runtime/cpu/ops/ops.def"
#undef OP

static const bz_cpu_op *const ops[] = {
#define OP(id) &bz_cpu_##id,
#include "runtime/cpu/ops/ops.def"
#undef OP
};

static bool is_named(const json_t *json, const char *name) {
    return json_is_string(json) && strcmp(json_string_value(json), name) == 0;
}

static bool read_integer(const json_t *json, int64_t lowest, int64_t highest, int64_t *out) {
    *out = json_integer_value(json);
    return json_is_integer(json) && *out >= lowest && *out <= highest;
}

static bool read_index(const json_t *json, int64_t count, int *out) {
    int64_t index;
    if (!read_integer(json, 0, count - 1, &index)) return false;
    *out = (int)index;
    return true;
}

static bool read_list(const json_t *json, int most, int64_t lowest, int64_t *out, int *count) {
    if (!json_is_array(json) || json_array_size(json) > (size_t)most) return false;
    *count = (int)json_array_size(json);
    for (int i = 0; i < *count; i++)
        if (!read_integer(json_array_get(json, (size_t)i), lowest, BZ_MAX_ELEMENTS, &out[i]))
            return false;
    return true;
}

static bool read_number(const json_t *json, double *out) {
    if (json_is_number(json)) *out = json_number_value(json);
    else if (is_named(json, "nan")) *out = NAN;
    else if (is_named(json, "inf")) *out = INFINITY;
    else if (is_named(json, "-inf")) *out = -INFINITY;
    else return false;
    return true;
}

static bool read_name(const json_t *json, const char *const *names, int count, int *out) {
    for (*out = 0; *out < count; ++*out)
        if (is_named(json, names[*out])) return true;
    return false;
}

static bool read_field(const json_t *json, bz_cpu_field_type type, void *member, size_t i) {
    switch (type) {
    case BZ_FIELD_BOOL: *(bool *)member = json_is_true(json); return json_is_boolean(json);
    case BZ_FIELD_INT: return read_index(json, (int64_t)INT_MAX + 1, (int *)member + i);
    case BZ_FIELD_INT64: return read_integer(json, 0, BZ_MAX_ELEMENTS, (int64_t *)member + i);
    case BZ_FIELD_DOUBLE: return read_number(json, member);
    case BZ_FIELD_PAD_MODE:
        return read_name(json, bz_cpu_pad_mode_names, BZ_COUNT(bz_cpu_pad_mode_names), member);
    default: return read_name(json, bz_cpu_combine_names, BZ_COUNT(bz_cpu_combine_names), member);
    }
}

static bool read_params(const json_t *json, bz_op_params *params) {
    size_t known = 0;
    for (const bz_cpu_field *field = bz_cpu_fields; field < bz_cpu_fields + BZ_COUNT(bz_cpu_fields);
         field++) {
        const json_t *value = json_object_get(json, field->name);
        void *member = (char *)params + field->offset;
        if (!value) continue;
        known++;
        if (!field->length && !read_field(value, field->type, member, 0)) return false;
        for (size_t i = 0; i < (size_t)field->length; i++)
            if (!read_field(json_array_get(value, i), field->type, member, i)) return false;
    }
    return json_is_object(json) && known == json_object_size(json);
}

static bool read_shape(const json_t *json, brazen_shape *shape) {
    return read_list(json, BRAZEN_MAX_RANK, 0, shape->dims, &shape->rank) &&
           bz_check_shape(*shape, NULL) == BRAZEN_OK;
}

static bool read_view(const bz_plan *plan, const json_t *json, bz_cpu_view *view) {
    bz_layout *layout = &view->layout;
    const char *type = json_string_value(json_object_get(json, "type"));
    int strides;
    view->dtype = type ? bz_dtype_named(type) : 0;
    if (!view->dtype ||
        !read_index(json_object_get(json, "buffer"), plan->buffer_count, &view->buffer) ||
        !read_shape(json_object_get(json, "shape"), &view->shape) ||
        !read_integer(json_object_get(json, "offset"), 0, BZ_MAX_ELEMENTS, &layout->offset) ||
        !read_list(json_object_get(json, "sizes"), BZ_MAX_DIGITS, 0, layout->sizes,
                   &layout->digits) ||
        !read_list(json_object_get(json, "strides"), BZ_MAX_DIGITS, -BZ_MAX_ELEMENTS,
                   layout->strides, &strides) ||
        strides != layout->digits)
        return false;
    const bz_buffer *buffer = &plan->buffers[view->buffer];
    view->constant = buffer->home == BZ_IN_BLOB ? buffer->data : NULL;
    const int64_t room = buffer->bytes / (int64_t)brazen_dtype_size(view->dtype);
    if (!bz_layout_fits(layout, room) || bz_layout_elements(layout) != bz_elements(view->shape))
        return false;
    *layout = bz_layout_strided(layout->digits, layout->sizes, layout->strides, layout->offset);
    bz_cpu_set_width(view, view->shape.rank ? view->shape.dims[view->shape.rank - 1] : 1);
    return true;
}

// A term is a list: its function's name, then its arguments. Returns its index in `expr`, or -1.
static int read_term(const json_t *json, const bz_cpu_step *step, bz_expr *expr, const int *earlier,
                     int earlier_count) {
    int function = 0;
    while (function < BZ_SCALAR_COUNT &&
           !is_named(json_array_get(json, 0), bz_scalars[function].name))
        function++;
    if (function == BZ_SCALAR_COUNT) return -1;
    if (function == BZ_INDEX) return bz_expr_leaf(expr, BZ_INDEX, false, 0);
    if (bz_scalars[function].arity) {
        int in[3] = {0};
        for (int i = 0; i < bz_scalars[function].arity; i++) {
            if (!read_index(json_array_get(json, (size_t)i + 1), earlier_count, &in[i])) return -1;
            in[i] = earlier[in[i]];
        }
        return bz_expr_call(expr, (bz_scalar)function, in[0], in[1], in[2]);
    }

    const json_t *kind = json_array_get(json, 1), *value = json_array_get(json, 2);
    const bool is_float = is_named(kind, "float");
    int operand;
    double number;
    if (!is_float && !is_named(kind, "integer")) return -1;
    if (function == BZ_RESULT)
        return step->main_count ? bz_expr_leaf(expr, BZ_RESULT, is_float, 0) : -1;
    if (function == BZ_OPERAND)
        return read_index(value, step->in_count - step->main_count, &operand)
                   ? bz_expr_leaf(expr, BZ_OPERAND, is_float, operand)
                   : -1;
    if (is_float) return read_number(value, &number) ? bz_expr_float(expr, number) : -1;
    return json_is_integer(value) ? bz_expr_integer(expr, json_integer_value(value)) : -1;
}

static bool read_epilogue(const json_t *body, bz_cpu_step *step) {
    const json_t *list = json_object_get(body, "epilogue");
    if (json_array_size(list) > BZ_MAX_TERMS) return false;
    const int count = (int)json_array_size(list);
    int terms[BZ_MAX_TERMS] = {0};
    for (int i = 0; i < count; i++) {
        terms[i] = read_term(json_array_get(list, (size_t)i), step, &step->epilogue, terms, i);
        if (terms[i] < 0) return false;
    }
    for (int i = 0, term; i < step->out_count; i++) {
        const json_t *output = json_array_get(json_object_get(body, "out"), (size_t)i);
        if (!read_index(json_object_get(output, "term"), count, &term)) return false;
        step->epilogue.outputs[i] = terms[term];
    }
    return true;
}

static brazen_status read_views(const bz_plan *plan, const json_t *body, bz_arena *arena,
                                bz_cpu_step *step, brazen_error *err) {
    const json_t *in = json_object_get(body, "in"), *out = json_object_get(body, "out");
    if (json_array_size(in) > INT_MAX / 2 || json_array_size(out) - 1 >= BZ_MAX_OUTPUTS)
        return bz_fail(err, BRAZEN_BAD_FILE, "it has a wrong number of operands or outputs");
    step->in_count = (int)json_array_size(in);
    step->out_count = (int)json_array_size(out);
    if (!read_index(json_object_get(body, "main"), step->in_count + 1, &step->main_count))
        return bz_fail(err, BRAZEN_BAD_FILE, "its count of main operands is wrong");
    step->in = BZ_NEW(arena, bz_cpu_view, step->in_count + step->out_count);
    if (!step->in) return bz_out_of_memory(err);
    step->out = step->in + step->in_count;

    const int64_t elements = bz_elements(step->shape);
    for (int i = 0; i < step->in_count; i++)
        if (!read_view(plan, json_array_get(in, (size_t)i), &step->in[i]) ||
            (i >= step->main_count && bz_elements(step->in[i].shape) != elements))
            return bz_fail(err, BRAZEN_BAD_FILE, "operand %d does not fit its buffer or its use",
                           i);
    for (int i = 0; i < step->out_count; i++) {
        bz_cpu_view *view = &step->out[i];
        if (!read_view(plan, json_array_get(out, (size_t)i), view) ||
            bz_elements(view->shape) != elements)
            return bz_fail(err, BRAZEN_BAD_FILE, "output %d does not fit its buffer or its use", i);
        const bz_home home = plan->buffers[view->buffer].home;
        if (home != BZ_IN_ARENA && home != BZ_IN_OUTPUT)
            return bz_fail(err, BRAZEN_BAD_FILE, "output %d is in a buffer that is read-only", i);
    }
    return BRAZEN_OK;
}

// As graph/core/ops.h has them. No sum can then overflow 32 bits.
static bool multiplies_levels(const bz_cpu_step *step) {
    if (step->main_count != 4 || !bz_is_level_type(step->in[0].dtype)) return false;
    const bz_cpu_view *in = step->in;
    const bz_op_params *params = &step->params;
    if (!bz_same_shape(in[3].shape, in[2].shape) || !bz_elements(in[1].shape) ||
        params->relu_input || params->normalize_input)
        return false;
    if (in[0].dtype == BRAZEN_F8) return in[1].dtype == BRAZEN_F8 && params->fill == 0;
    const int lowest = in[0].dtype == BRAZEN_I8 ? -128 : 0;
    const bool is_wide = in[1].dtype == BRAZEN_I16;
    return (in[1].dtype == BRAZEN_I8 || is_wide) && !params->skips_zero_weights &&
           bz_elements_between(in[1].shape, 1, in[1].shape.rank) <= BZ_MOST_LEVEL_TERMS >>
               is_wide &&
           bz_nearest_level(params->fill, lowest, lowest + 255) == params->fill;
}

static bool is_byte(brazen_dtype dtype) { return dtype == BRAZEN_I8 || dtype == BRAZEN_U8; }

static bool multiplies_two_of_levels(const bz_cpu_step *step) {
    return step->main_count == 5 && is_byte(step->in[0].dtype) && is_byte(step->in[1].dtype) &&
           step->in[0].width > 0 && step->in[0].width <= BZ_MOST_LEVEL_TERMS / 2 &&
           !step->params.in_double;
}

brazen_status bz_cpu_parse_step(const bz_plan *plan, const json_t *body, bz_arena *arena,
                                bz_cpu_step *step, brazen_error *err) {
    if (!read_shape(json_object_get(body, "shape"), &step->shape) || !bz_elements(step->shape))
        return bz_fail(err, BRAZEN_BAD_FILE, "its shape is not valid");
    if (!read_params(json_object_get(body, "params"), &step->params))
        return bz_fail(err, BRAZEN_BAD_FILE, "its parameters are not valid");
    BZ_TRY(read_views(plan, body, arena, step, err));
    step->may_feed = json_is_true(json_object_get(body, "feeds"));
    if (!read_epilogue(body, step))
        return bz_fail(err, BRAZEN_BAD_FILE, "its epilogue is not valid");

    const json_t *name = json_object_get(body, "op");
    step->has_scales =
        is_named(name, "MatMul")
            ? multiplies_two_of_levels(step)
            : (is_named(name, "Linear") || is_named(name, "Conv")) && multiplies_levels(step);
    for (int row = 0; row < BZ_COUNT(ops); row++) {
        const bz_cpu_op *op = step->op = ops[row];
        if (!is_named(name, op->name)) continue;
        if ((op->operands != BZ_CPU_ANY && op->operands != step->main_count - step->has_scales) ||
            (op->check && !op->check(step)))
            return bz_fail(err, BRAZEN_BAD_FILE, "its operands do not suit the op %s", op->name);
        if (step->params.in_double && !op->takes_doubles) continue;
        if (!op->suits || op->suits(step)) return BRAZEN_OK;
    }
    return bz_fail(err, BRAZEN_BAD_FILE, "its op is unknown");
}
