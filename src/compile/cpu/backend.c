// The CPU back end. Each node becomes a step as it stands: how to run it is chosen when the plan
// is loaded, since only then is the processor known.
#include "compile/backend.h"

#include "runtime/cpu/format.h"
#include "runtime/cpu/step.h"

#include <math.h>
#include <string.h>

// These take over `item`. On failure they free both and give NULL, which they also accept.
static json_t *with_item(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0) return list;
    json_decref(list);
    return NULL;
}

static json_t *with_member(json_t *object, const char *key, json_t *item) {
    if (json_object_set_new(object, key, item) == 0) return object;
    json_decref(object);
    return NULL;
}

static json_t *write_list(const int64_t *integers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) list = with_item(list, json_integer(integers[i]));
    return list;
}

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
            value = with_item(value, write_field(field->type, member, i));
        object = with_member(object, field->name, value);
    }
    return object;
}

static json_t *write_view(bz_plan_writer *writer, bz_view view) {
    const bz_layout *layout = &view.layout;
    return json_pack(
        "{s:i, s:s, s:o, s:I, s:o, s:o}", "buffer", bz_value_buffer(writer, view.value), "type",
        brazen_dtype_name(view.value->dtype), "shape", write_list(view.shape.dims, view.shape.rank),
        "offset", (json_int_t)layout->offset, "sizes", write_list(layout->sizes, layout->digits),
        "strides", write_list(layout->strides, layout->digits));
}

static json_t *write_term(const bz_term *term) {
    const bz_scalar_info *info = &bz_scalars[term->function];
    json_t *list = with_item(json_array(), json_string(info->name));
    for (int i = 0; i < info->arity; i++) list = with_item(list, json_integer(term->arguments[i]));
    if (info->arity || term->function == BZ_INDEX) return list;
    list = with_item(list, json_string(term->is_float ? "float" : "integer"));
    if (term->function == BZ_RESULT) return list;
    const bool is_number = term->function == BZ_LITERAL && term->is_float;
    return with_item(list, is_number ? write_number(term->number) : json_integer(term->integer));
}

static json_t *write_body(bz_plan_writer *writer, const bz_node *node) {
    json_t *in = json_array(), *out = json_array(), *epilogue = json_array();
    for (int i = 0; i < node->in_count; i++) in = with_item(in, write_view(writer, node->in[i]));
    for (int i = 0; i < node->out_count; i++)
        out = with_item(out, with_member(write_view(writer, node->out[i]), "term",
                                         json_integer(node->epilogue.outputs[i])));
    for (int i = 0; i < node->epilogue.count; i++)
        epilogue = with_item(epilogue, write_term(&node->epilogue.terms[i]));
    return json_pack("{s:s, s:o, s:o, s:i, s:o, s:o, s:o}", "op", node->op->name, "params",
                     write_params(&node->params), "shape",
                     write_list(node->shape.dims, node->shape.rank), "main", node->main_count, "in",
                     in, "epilogue", epilogue, "out", out);
}

static brazen_status write_plan(bz_graph *graph, const bz_backend_options *options,
                                bz_plan_writer *writer, brazen_error *err) {
    (void)options;
    for (const bz_node *node = graph->first; node; node = node->next) {
        char tactic[32];
        snprintf(tactic, sizeof tactic, "cpu.%s", node->op->name);
        bz_add_step(writer, node, tactic, write_body(writer, node));
    }
    return bz_graph_status(graph, err);
}

const bz_backend bz_cpu_backend = {.plan_version = BZ_CPU_PLAN_VERSION, .write_plan = write_plan};
