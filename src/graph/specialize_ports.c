#include "graph/specialize_ports.h"

#include "base/number.h"
#include "graph/ops/table.h"

#include <string.h>

typedef struct {
    const brazen_graph *source;
    const bz_specialization *request;
    bz_arena *arena;
    bz_chosen_ports *ports;
    const brazen_tensor **given; // by value id
    brazen_error *err;
} chooser;

// ---- Outputs ----

bool bz_name_matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *retry = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = name;
        } else if (*pattern == *name) {
            pattern++;
            name++;
        } else if (after_star) {
            pattern = after_star;
            name = ++retry;
        } else return false;
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

static brazen_status add_output(chooser *c, bz_dict *chosen, bz_source_output output) {
    if (bz_dict_get(chosen, output.name)) return BRAZEN_OK;
    bz_source_output *slot = BZ_PUSH(c->arena, &c->ports->outputs);
    if (!slot || !bz_dict_set(c->arena, chosen, output.name, output.value))
        return bz_out_of_memory(c->err);
    *slot = output;
    return BRAZEN_OK;
}

static brazen_status refuse_output(chooser *c, const char *pattern) {
    const char *names = "";
    for (int i = 0; names && i < c->source->outputs.count && i < 16; i++)
        names = bz_format(c->arena, "%s '%s'", names, c->source->outputs.items[i].name);
    return bz_fail(c->err, BRAZEN_BAD_ARGUMENT,
                   "the model has no output or inner value named '%s'; its outputs are%s", pattern,
                   names ? names : "");
}

static brazen_status add_matches(chooser *c, bz_dict *chosen, const char *pattern) {
    const brazen_graph *source = c->source;
    bool found = strstr(pattern, BZ_SHAPE_SUFFIX); // which comes with its output
    for (int i = 0; i < source->outputs.count; i++) {
        if (!bz_name_matches(pattern, source->outputs.items[i].name)) continue;
        BZ_TRY(add_output(c, chosen, source->outputs.items[i]));
        found = true;
    }
    for (int n = 0; n < source->nodes.count; n++) {
        const bz_source_node *node = source->nodes.items[n];
        for (int i = 0; i < node->out_count; i++) {
            if (!node->out[i] || !bz_name_matches(pattern, node->out[i]->name)) continue;
            BZ_TRY(add_output(c, chosen, (bz_source_output){node->out[i]->name, node->out[i]}));
            found = true;
        }
    }
    return found ? BRAZEN_OK : refuse_output(c, pattern);
}

static brazen_status choose_outputs(chooser *c) {
    bz_dict chosen = {0};
    for (int i = 0; i < c->request->output_count; i++)
        BZ_TRY(add_matches(c, &chosen, c->request->outputs[i]));
    for (int i = 0; c->request->output_count == 0 && i < c->source->outputs.count; i++)
        BZ_TRY(add_output(c, &chosen, c->source->outputs.items[i]));
    if (c->ports->outputs.count) return BRAZEN_OK;
    return bz_fail(c->err, BRAZEN_BAD_MODEL, "the model has no outputs");
}

// ---- What the outputs need. Both branches of an If count, as its condition is not known yet. ----

static void need(chooser *c, const brazen_value *value) {
    if (value) c->ports->needed[value->id] = true;
}

static bool must_run(const chooser *c, const bz_source_node *node) {
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i] && c->ports->needed[node->out[i]->id] && !c->given[node->out[i]->id])
            return true;
    return false;
}

static void mark_needed(chooser *c, const brazen_graph *graph, int depth) {
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const bz_source_node *node = graph->nodes.items[n];
        if (!must_run(c, node)) continue;
        for (int i = 0; i < node->in_count; i++) need(c, node->in[i]);
        for (int i = 0; i < node->attr_count && depth < BZ_MAX_BRANCH_DEPTH; i++) {
            if (node->attrs[i].kind != BRAZEN_ATTR_GRAPH) continue;
            const brazen_graph *branch = node->attrs[i].graph;
            for (int k = 0; k < branch->outputs.count; k++) need(c, branch->outputs.items[k].value);
            mark_needed(c, branch, depth + 1);
        }
    }
}

// ---- Inputs ----

static const brazen_value *find_given(const brazen_graph *source, const char *name, int position) {
    if (!name) return position < source->inputs.count ? source->inputs.items[position] : NULL;
    for (int i = 0; i < source->inputs.count; i++)
        if (strcmp(source->inputs.items[i]->name, name) == 0) return source->inputs.items[i];
    const brazen_value *inner = bz_dict_get(&source->names, name);
    return inner && inner->producer ? inner : NULL;
}

static brazen_status refuse_input(chooser *c, const char *name) {
    const char *names = "";
    for (int i = 0; names && i < c->source->inputs.count && i < 16; i++)
        names = bz_format(c->arena, "%s '%s'", names, c->source->inputs.items[i]->name);
    return bz_fail(c->err, BRAZEN_BAD_ARGUMENT, "the model has no input named '%s'; it has%s",
                   name ? name : "", names && *names ? names : " none");
}

static brazen_status find_all_given(chooser *c, bool *any_inner) {
    for (int i = 0; i < c->request->input_count; i++) {
        const brazen_tensor *tensor = &c->request->inputs[i];
        const brazen_value *value = find_given(c->source, tensor->name, i);
        if (tensor->name ? !value : i >= c->source->inputs.count)
            return refuse_input(c, tensor->name);
        if (c->given[value->id])
            return bz_fail(c->err, BRAZEN_BAD_ARGUMENT, "input '%s' is given twice", value->name);
        c->given[value->id] = tensor;
        *any_inner |= value->producer != NULL;
    }
    return BRAZEN_OK;
}

static bool is_dynamic(brazen_shape shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0) return true;
    return shape.rank < 0;
}

static bool fits(brazen_shape shape, brazen_shape declared) {
    for (int axis = 0; axis < declared.rank; axis++)
        if (declared.dims[axis] >= 0 && declared.dims[axis] != shape.dims[axis]) return false;
    return declared.rank < 0 || shape.rank == declared.rank;
}

static bool annotated_shape(const chooser *c, const char *key, const brazen_value *input,
                            brazen_shape *shape) {
    const json_t *sizes =
        json_object_get(json_object_get(c->source->annotations, key), input->name);
    if (!json_is_array(sizes) || json_array_size(sizes) > BRAZEN_MAX_RANK) return false;
    *shape = (brazen_shape){.rank = (int)json_array_size(sizes)};
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] = json_integer_value(json_array_get(sizes, (size_t)axis));
    return true;
}

static bool takes_shape(const chooser *c, const brazen_value *input, brazen_shape shape) {
    brazen_shape other;
    return fits(shape, input->tensor.shape) ||
           (annotated_shape(c, "other_shapes", input, &other) && fits(shape, other));
}

static brazen_status default_shape(chooser *c, const brazen_value *input, brazen_shape *shape) {
    *shape = input->tensor.shape;
    if (!is_dynamic(*shape) || annotated_shape(c, "default_shapes", input, shape)) return BRAZEN_OK;
    return bz_fail(c->err, BRAZEN_BAD_ARGUMENT,
                   "input '%s' has the dynamic shape %s; give its sizes with `shapes=%s:%s`, "
                   "putting a number for each ?",
                   input->name, bz_shape_text(*shape).text, input->name,
                   bz_shape_text(*shape).text);
}

static brazen_status add_input(chooser *c, const brazen_value *value) {
    const brazen_tensor *given = c->given[value->id];
    bz_chosen_input input = {.value = value, .declared = value->tensor.dtype};
    if (given) input.tensor = *given;
    else BZ_TRY(default_shape(c, value, &input.tensor.shape));
    if (bz_check_shape(input.tensor.shape, c->err) != BRAZEN_OK)
        return bz_prefix(c->err, BRAZEN_BAD_ARGUMENT, "input '%s'", value->name);

    if (value->producer) input.declared = input.tensor.dtype;
    else if (!takes_shape(c, value, input.tensor.shape))
        return bz_fail(c->err, BRAZEN_BAD_ARGUMENT,
                       "input '%s' has the shape %s, but the model takes %s", value->name,
                       bz_shape_text(input.tensor.shape).text,
                       bz_shape_text(value->tensor.shape).text);
    if (!input.declared)
        return bz_fail(c->err, BRAZEN_BAD_ARGUMENT,
                       "'%s' is an inner value, so as an input it needs an element type",
                       value->name);
    const brazen_dtype io_type = c->request->io_type;
    const brazen_dtype dtype = io_type && bz_is_float(input.declared) ? io_type : input.declared;
    if (input.tensor.dtype && input.tensor.dtype != dtype && input.tensor.dtype != input.declared)
        return bz_fail(c->err, BRAZEN_BAD_ARGUMENT,
                       "input '%s' has the type %s, but the model takes %s", value->name,
                       brazen_dtype_name(input.tensor.dtype), brazen_dtype_name(dtype));
    if (!input.tensor.dtype) input.tensor.dtype = dtype;

    bz_chosen_input *slot = BZ_PUSH(c->arena, &c->ports->inputs);
    if (!slot) return bz_out_of_memory(c->err);
    *slot = input;
    return BRAZEN_OK;
}

static brazen_status choose_inputs(chooser *c, bool any_inner) {
    for (int i = 0; i < c->source->inputs.count; i++) {
        const brazen_value *input = c->source->inputs.items[i];
        c->ports->sizes_may_vary |= is_dynamic(input->tensor.shape);
        if (!any_inner || c->ports->needed[input->id] || c->given[input->id])
            BZ_TRY(add_input(c, input));
    }
    for (int i = 0; i < c->request->input_count; i++) {
        const brazen_value *value = find_given(c->source, c->request->inputs[i].name, i);
        if (!value || !value->producer) continue;
        BZ_TRY(add_input(c, value));
        c->ports->needed[value->id] = false;
    }
    return BRAZEN_OK;
}

brazen_status bz_choose_ports(const brazen_graph *source, const bz_specialization *request,
                              bz_arena *arena, bz_chosen_ports *ports, brazen_error *err) {
    const int values = source->values.count + 1;
    *ports = (bz_chosen_ports){.needed = BZ_NEW(arena, bool, values)};
    chooser c = {source, request, arena, ports, BZ_NEW(arena, const brazen_tensor *, values), err};
    if (!ports->needed || !c.given) return bz_out_of_memory(err);
    bool any_inner = false;
    BZ_TRY(find_all_given(&c, &any_inner));
    BZ_TRY(choose_outputs(&c));
    for (int i = 0; i < ports->outputs.count; i++) need(&c, ports->outputs.items[i].value);
    mark_needed(&c, source, 0);
    return choose_inputs(&c, any_inner);
}

bool *bz_needed_by_outputs(const brazen_graph *source, bz_arena *arena) {
    const int values = source->values.count + 1;
    bz_chosen_ports ports = {.needed = BZ_NEW(arena, bool, values)};
    chooser c = {.ports = &ports, .given = BZ_NEW(arena, const brazen_tensor *, values)};
    if (!ports.needed || !c.given) return NULL;
    for (int i = 0; i < source->outputs.count; i++) need(&c, source->outputs.items[i].value);
    mark_needed(&c, source, 0);
    return ports.needed;
}
