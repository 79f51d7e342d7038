// The CPU back end. Each node becomes a step as it stands: how to run it is chosen when the plan
// is loaded, since only then is the processor known.
#include "compile/backend.h"

#include "base/json.h"
#include "compile/cuda/tactic.h"
#include "passes/tools/weights.h"
#include "runtime/cpu/format.h"
#include "runtime/cpu/step.h"

#include <math.h>
#include <string.h>

static json_t *write_number(double number) {
    if (isfinite(number)) return json_real(number);
    return json_string(isnan(number) ? "nan" : number > 0 ? "inf" : "-inf");
}

static json_t *write_field(bz_cpu_field_type type, const void *member, int i) {
    switch (type) {
    case BZ_FIELD_BOOL: return json_boolean(*(const bool *)member);
    case BZ_FIELD_INT: return json_integer(((const int *)member)[i]);
    case BZ_FIELD_INT64: return json_integer(((const int64_t *)member)[i]);
    case BZ_FIELD_DOUBLE: return write_number(*(const double *)member);
    case BZ_FIELD_PAD_MODE: return json_string(bz_cpu_pad_mode_names[*(const bz_pad_mode *)member]);
    default: return json_string(bz_cpu_combine_names[*(const bz_combine *)member]);
    }
}

static json_t *write_params(const bz_op_params *params) {
    static const char zeros[sizeof *params];
    json_t *object = json_object();
    for (int row = 0; row < BZ_COUNT(bz_cpu_fields); row++) {
        const bz_cpu_field *field = &bz_cpu_fields[row];
        const void *member = (const char *)params + field->offset;
        if (memcmp(member, zeros, field->size) == 0) continue;
        json_t *value = field->length ? json_array() : write_field(field->type, member, 0);
        for (int i = 0; i < field->length; i++)
            value = bz_json_append(value, write_field(field->type, member, i));
        object = bz_json_set(object, field->name, value);
    }
    return object;
}

static json_t *write_view(bz_plan_writer *writer, bz_view view) {
    const bz_layout *layout = &view.layout;
    return json_pack(
        "{s:i, s:s, s:o, s:I, s:o, s:o}", "buffer", bz_value_buffer(writer, view.value), "type",
        brazen_dtype_name(view.value->dtype), "shape",
        bz_json_integers(view.shape.dims, view.shape.rank), "offset", (json_int_t)layout->offset,
        "sizes", bz_json_integers(layout->sizes, layout->digits), "strides",
        bz_json_integers(layout->strides, layout->digits));
}

static json_t *write_term(const bz_term *term) {
    const bz_scalar_info *info = &bz_scalars[term->function];
    json_t *list = bz_json_append(json_array(), json_string(info->name));
    for (int i = 0; i < info->arity; i++)
        list = bz_json_append(list, json_integer(term->arguments[i]));
    if (info->arity || term->function == BZ_INDEX) return list;
    list = bz_json_append(list, json_string(term->is_float ? "float" : "integer"));
    if (term->function == BZ_RESULT) return list;
    const bool is_number = term->function == BZ_LITERAL && term->is_float;
    return bz_json_append(list,
                          is_number ? write_number(term->number) : json_integer(term->integer));
}

static json_t *write_body(bz_plan_writer *writer, const bz_node *node) {
    json_t *in = json_array(), *out = json_array(), *epilogue = json_array();
    for (int i = 0; i < node->in_count; i++)
        in = bz_json_append(in, write_view(writer, node->in[i]));
    for (int i = 0; i < node->out_count; i++)
        out = bz_json_append(out, bz_json_set(write_view(writer, node->out[i]), "term",
                                              json_integer(node->epilogue.outputs[i])));
    for (int i = 0; i < node->epilogue.count; i++)
        epilogue = bz_json_append(epilogue, write_term(&node->epilogue.terms[i]));
    return json_pack("{s:s, s:o, s:o, s:i, s:o, s:o, s:o}", "op", node->op->name, "params",
                     write_params(&node->params), "shape",
                     bz_json_integers(node->shape.dims, node->shape.rank), "main", node->main_count,
                     "in", in, "epilogue", epilogue, "out", out);
}

// Loading would round them to the first operand's type anyway.
static void narrow_weights(bz_graph *graph, bz_node *node) {
    const bz_view weights = node->in[1];
    const brazen_dtype dtype = node->in[0].value->dtype;
    if (!bz_is_constant(weights) || weights.value->dtype != BRAZEN_F32 ||
        !bz_is_narrow_float(dtype))
        return;
    const int64_t count = weights.value->elements;
    void *data;
    const bz_view narrow = bz_new_constant(graph, dtype, BZ_SHAPE(count), &data);
    if (!data) return;
    bz_convert(dtype, data, BRAZEN_F32, weights.value->data, count);
    bz_set_operand(graph, node, 1, (bz_view){narrow.value, weights.shape, weights.layout});
}

static brazen_status write_plan(bz_graph *graph, const bz_backend_options *options,
                                bz_plan_writer *writer, brazen_error *err) {
    if (options->emulated) BZ_TRY(bz_cuda_prepare(graph, options->emulated, err));
    for (bz_node *node = graph->first; node; node = node->next) {
        if (bz_has_weights(node)) narrow_weights(graph, node);
        char tactic[32];
        snprintf(tactic, sizeof tactic, "cpu.%s", node->op->name);
        bz_add_step(writer, node, tactic, write_body(writer, node));
    }
    return bz_graph_status(graph, err);
}

const bz_backend bz_cpu_backend = {.plan_version = BZ_CPU_PLAN_VERSION, .write_plan = write_plan};
