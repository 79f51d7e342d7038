// The CPU back end. Each node but a needless join becomes a step: how to run it is chosen when the
// plan is loaded, since only then is the processor known.
#include "compile/backend.h"

#include "base/json.h"
#include "compile/cpu/emulate_tf32.h"
#include "compile/cuda/emulation.h"
#include "compile/cuda/steps.h"
#include "compile/joins.h"
#include "passes/tools/channel_groups.h"
#include "passes/tools/reduced_map.h"
#include "passes/tools/views.h"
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

static int64_t run_length(const bz_layout *layout) {
    const int last = layout->digits - 1;
    return last >= 0 && layout->strides[last] == 1 ? layout->sizes[last] : 1;
}

// The step must keep whole vectors, and what it reads as an array must still be one.
static bool can_follow(const bz_node *step, int buffer, bz_view moved) {
    const bz_view *old = bz_buffer_view(step, buffer);
    int64_t strides[BRAZEN_MAX_RANK];
    return run_length(&moved.layout) >= bz_min(run_length(&old->layout), BZ_MAX_LANES) &&
           (buffer >= step->main_count || !bz_layout_strides(&old->layout, old->shape, strides) ||
            bz_layout_strides(&moved.layout, moved.shape, strides));
}

typedef struct {
    bz_node **items; // copies of the graph's nodes
    int count;
    int *mentions; // by value: how many views of the steps name it
    bz_placements placements;
} step_list;

// Makes a GroupNorm walk its picture pixel by pixel.
static brazen_status order_by_pixels(bz_arena *arena, bz_node *step, brazen_error *err) {
    bz_channel_groups found;
    bz_node reordered;
    if (!bz_find_channel_groups(step, &bz_cpu_target, &found)) return BRAZEN_OK;
    bz_view *in = BZ_NEW(arena, bz_view, step->in_count);
    if (!in) return bz_out_of_memory(err);
    if (!bz_reorder_node(step, &found.order, in, &reordered) ||
        run_length(&in[0].layout) < found.shape.dims[2])
        return BRAZEN_OK;
    *step = reordered;
    step->shape = in[0].shape = found.shape;
    step->params.groups = found.groups;
    return BRAZEN_OK;
}

// A few filters for each channel would each fill one lane. Over a view that repeats the channels,
// they are a depthwise convolution.
static brazen_status repeat_channels(bz_arena *arena, bz_node *step, brazen_error *err) {
    if (step->op != &bz_op_conv || step->params.groups == 1 || step->in[1].shape.dims[3] != 1 ||
        step->params.skips_zero_weights)
        return BRAZEN_OK;
    const int64_t filters = step->shape.dims[3], repeats = filters / step->params.groups;
    bz_view x = step->in[0];
    const bz_layout repeated =
        bz_layout_strided(2, (int64_t[]){bz_elements(x.shape), repeats}, (int64_t[]){1, 0}, 0);
    if (repeats == 1 || repeats > 8 || filters > INT_MAX ||
        !bz_layout_compose(&x.layout, &repeated, &x.layout))
        return BRAZEN_OK;
    bz_view *in = BZ_NEW(arena, bz_view, step->in_count);
    if (!in) return bz_out_of_memory(err);
    step->in = memcpy(in, step->in, (size_t)step->in_count * sizeof *in);
    x.shape.dims[3] = filters;
    step->in[0] = x;
    step->params.groups = (int)filters;
    return BRAZEN_OK;
}

static brazen_status list_steps(bz_graph *graph, step_list *steps, brazen_error *err) {
    int count = 0;
    for (const bz_node *node = graph->first; node; node = node->next) count++;
    bz_node *copies = BZ_NEW(&graph->arena, bz_node, count);
    *steps = (step_list){BZ_NEW(&graph->arena, bz_node *, count), 0,
                         BZ_NEW(&graph->arena, int, graph->value_count)};
    if (!copies || !steps->items || !steps->mentions) return bz_out_of_memory(err);
    count = 0;
    for (const bz_node *node = graph->first; node; node = node->next, count++) {
        copies[count] = *node;
        steps->items[count] = &copies[count];
        BZ_TRY(order_by_pixels(&graph->arena, &copies[count], err));
        BZ_TRY(repeat_channels(&graph->arena, &copies[count], err));
    }
    const bz_join_rules rules = {can_follow, .places_padded = true};
    BZ_TRY(bz_join_in_place(graph, steps->items, count, rules, &steps->placements, err));
    for (bz_node *step = copies; step < copies + count; step++) {
        if (!step->op) continue;
        steps->items[steps->count++] = step;
        for (int i = 0; i < bz_buffer_count(step); i++)
            steps->mentions[bz_buffer_view(step, i)->value->id]++;
    }
    return BRAZEN_OK;
}

static bool snaps_to_levels(const bz_node *step) {
    return step->op == &bz_op_map && bz_uses_function(&step->epilogue, BZ_TO_U8);
}

// Whether the step could run inside the next. Its operands then live longer, so this names only the
// pairs that the runtime may join. A guard's fault must name its own step.
static bool may_feed(const bz_graph *graph, const step_list *steps, int index) {
    if (index < 0 || index + 1 == steps->count) return false;
    const bz_node *step = steps->items[index], *next = steps->items[index + 1];
    const bz_value *value = step->out[0].value;
    const bool is_pair =
        next->op == &bz_op_linear     ? step->op == &bz_op_map || step->op == &bz_op_concat
        : bz_sums_whole_columns(next) ? step->op == &bz_op_map
                                      : next->op == &bz_op_conv && next->params.groups > 1 &&
                                            (bz_has_weights(step) || snaps_to_levels(step));
    return is_pair && step->out_count == 1 && next->in[0].value == value &&
           steps->mentions[value->id] == 2 && !bz_is_output(graph, value) &&
           !bz_uses_function(&step->epilogue, BZ_GUARD);
}

static brazen_status write_plan(bz_graph *graph, const bz_backend_options *options,
                                bz_plan_writer *writer, brazen_error *err) {
    if (options->emulated) BZ_TRY(bz_cuda_prepare_emulation(graph, options->emulated, err));
    bz_emulate_tf32(graph);
    for (bz_node *node = graph->first; node; node = node->next)
        if (bz_has_weights(node)) narrow_weights(graph, node);
    BZ_TRY(bz_graph_status(graph, err));
    step_list steps;
    BZ_TRY(list_steps(graph, &steps, err));
    for (int i = 0; i < steps.count; i++) {
        const bz_node *node = steps.items[i];
        if (may_feed(graph, &steps, i - 1)) bz_keep_operands(writer, steps.items[i - 1]);
        json_t *body = write_body(writer, node);
        if (may_feed(graph, &steps, i)) body = bz_json_set(body, "feeds", json_true());
        char tactic[32];
        snprintf(tactic, sizeof tactic, "cpu.%s", node->op->name);
        bz_add_step(writer, node, tactic, body);
    }
    for (int i = 0; i < steps.placements.count; i++) {
        const bz_placement *placed = &steps.placements.items[i];
        bz_place_value(writer, placed->value, placed->host, &placed->layout, placed->step);
    }
    return BRAZEN_OK;
}

const bz_backend bz_cpu_backend = {.plan_version = BZ_CPU_PLAN_VERSION, .write_plan = write_plan};
