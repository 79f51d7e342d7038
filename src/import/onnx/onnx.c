// Graphs, branches and local functions. A value is made when it is first needed, so unused weights
// are never opened, and nodes that a graph editor left out of order are read all the same.
#include "import/onnx/onnx.h"

#include "base/json.h"
#include "graph/ops/table.h"
#include "import/onnx/modules.h"
#include "import/onnx/upgrade.h"

#include <inttypes.h>
#include <string.h>

#define DEEPEST_NESTING 1000 // of calls, branches and nodes that come before their inputs
#define MOST_NODES (1 << 17) // functions that call functions can multiply without end

typedef struct {
    bz_bytes message;
    enum { WAITING, BEGUN, DONE } state;
} pending_node;

// What a name stands for. With none of the three, it is an argument that a call left out.
typedef struct {
    brazen_value *value;
    bz_bytes initializer;
    pending_node *producer;
} binding;

// The inlining of one function.
typedef struct {
    bz_bytes function, node;
    struct scope *caller;
    const char *module;
} call;

typedef struct scope {
    struct scope *outer; // whose names a branch may use
    brazen_graph *graph;
    bz_dict names;      // to bindings
    const char *prefix; // of the names of its values and nodes
    int opset;
    const call *call; // NULL outside functions
} scope;

typedef struct {
    bz_onnx_reader *r;
    bz_dict functions; // to bz_bytes
    int depth, node_count;
    bool is_from_pytorch;
} importer;

static void import_node(importer *im, scope *s, pending_node *node);
static void import_graph(importer *im, scope *s, bz_bytes message);

// ---- Names ----

static const char *joined(importer *im, const char *a, const char *b, const char *c) {
    const char *text = bz_onnx_checked(im->r, bz_format(&im->r->arena, "%s%s%s", a, b, c));
    return text ? text : "";
}

static void bind(importer *im, scope *s, const char *name, binding meaning) {
    bz_onnx_reader *r = im->r;
    if (!*name) return;
    if (bz_dict_get(&s->names, name)) bz_onnx_invalid(r, "'%s' is defined twice", name);
    if (!bz_dict_set(&r->arena, &s->names, name,
                     bz_onnx_checked(r, bz_copy(&r->arena, &meaning, sizeof meaning))))
        bz_onnx_checked(r, NULL);
}

static brazen_value *resolve(importer *im, scope *s, const char *name) {
    if (!*name) return NULL;
    binding *found = NULL;
    while (s && !(found = bz_dict_get(&s->names, name))) s = s->outer;
    if (!found) {
        bz_onnx_invalid(im->r, "'%s' is used, but nothing in the file defines it", name);
    } else if (!found->value && found->producer) {
        import_node(im, s, found->producer);
    } else if (!found->value && found->initializer.data) {
        const brazen_tensor tensor = bz_onnx_tensor(im->r, found->initializer, name);
        found->value = brazen_constant_borrowed(s->graph, &tensor);
    }
    return found ? found->value : NULL;
}

static bool is_standard(const char *domain) { return !*domain || strcmp(domain, "ai.onnx") == 0; }

static const char *qualified(importer *im, const char *domain, const char *op) {
    const bool is_built_in = strcmp(op, "EfficientNMS_TRT") == 0; // which files put in any domain
    return is_standard(domain) || is_built_in ? op : joined(im, domain, ".", op);
}

// ---- Attributes ----

static bz_bytes find_attribute(bz_onnx_reader *r, bz_bytes message, uint32_t number,
                               const char *name) {
    BZ_EACH_FIELD (r, field, message, number) {
        if (strcmp(bz_text_field(r, field.bytes, ATTRIBUTE_NAME), name) == 0) return field.bytes;
    }
    return (bz_bytes){0};
}

// Follows a reference to the caller's attribute or the function's default. There may be neither.
static bz_bytes dereference(bz_onnx_reader *r, const call *from, bz_bytes attribute) {
    const char *name = bz_text_field(r, attribute, ATTRIBUTE_REFERENCE);
    if (!*name) return attribute;
    if (!from) return (bz_bytes){0};
    const bz_bytes given =
        dereference(r, from->caller->call, find_attribute(r, from->node, NODE_ATTRIBUTE, name));
    return given.data ? given : find_attribute(r, from->function, FUNCTION_DEFAULT, name);
}

static void read_numbers(bz_onnx_reader *r, bz_bytes message, int64_t kind, brazen_attr *attr) {
    const bool floats = kind == KIND_FLOAT || kind == KIND_FLOATS;
    const bool single = kind == KIND_FLOAT || kind == KIND_INT;
    const uint32_t number = floats ? (single ? ATTRIBUTE_FLOAT : ATTRIBUTE_FLOATS)
                                   : (single ? ATTRIBUTE_INT : ATTRIBUTE_INTS);
    const size_t width = floats ? sizeof(float) : 0;
    const int64_t count = single ? 1 : bz_numbers_field(r, message, number, width, NULL, 0, 0);
    int64_t *bits =
        bz_onnx_checked(r, count < INT_MAX ? BZ_NEW(&r->arena, int64_t, count + 1) : NULL);
    double *wide = bits && floats ? BZ_ONNX_NEW(r, double, count + 1) : NULL;
    if (!bits) return;
    bz_numbers_field(r, message, number, width, bits, sizeof *bits, count);
    for (int64_t i = 0; wide && i < count; i++) {
        float narrow;
        memcpy(&narrow, &bits[i], sizeof narrow);
        wide[i] = narrow;
    }
    *attr = (brazen_attr){attr->name, floats ? BRAZEN_ATTR_FLOATS : BRAZEN_ATTR_INTS, (int)count,
                          floats ? NULL : bits, wide};
}

// A list of strings becomes one, with commas between.
static const char *comma_list(bz_onnx_reader *r, bz_bytes attribute) {
    char *text = BZ_ONNX_NEW(r, char, attribute.size + 1), *end = text;
    if (!text) return "";
    BZ_EACH_FIELD (r, field, attribute, ATTRIBUTE_STRINGS) {
        if (end > text) *end++ = ',';
        end = mempcpy(end, field.bytes.data, field.bytes.size);
    }
    return text;
}

static brazen_graph *import_branch(importer *im, scope *s, bz_bytes message) {
    scope branch = {s, brazen_subgraph(s->graph), {0}, s->prefix, s->opset, s->call};
    if (branch.graph) import_graph(im, &branch, message);
    return branch.graph;
}

// Other kinds belong only to unsupported ops. They stay as empty strings, so that such a node is
// refused later, together with the others.
static brazen_attr read_attribute(importer *im, scope *s, const bz_onnx_node *node,
                                  const char *name, bz_bytes message) {
    bz_onnx_reader *r = im->r;
    const int64_t kind = bz_int_field(r, message, ATTRIBUTE_KIND);
    brazen_attr attr = BRAZEN_STRING(name, bz_text_field(r, message, ATTRIBUTE_STRING));
    if (kind == KIND_FLOAT || kind == KIND_FLOATS || kind == KIND_INT || kind == KIND_INTS) {
        read_numbers(r, message, kind, &attr);
    } else if (kind == KIND_STRINGS) {
        attr.string = comma_list(r, message);
    } else if (kind == KIND_TENSOR) {
        const brazen_tensor tensor =
            bz_onnx_tensor(r, bz_bytes_field(r, message, ATTRIBUTE_TENSOR), node->name);
        attr = (brazen_attr){name, BRAZEN_ATTR_TENSOR};
        attr.tensor = bz_onnx_checked(r, bz_copy(&r->arena, &tensor, sizeof tensor));
    } else if (kind == KIND_GRAPH && bz_has_word(BZ_CONTROL_FLOW_OPS, node->op)) {
        attr = (brazen_attr){name, BRAZEN_ATTR_GRAPH};
        attr.graph = import_branch(im, s, bz_bytes_field(r, message, ATTRIBUTE_GRAPH));
    }
    return attr;
}

static void read_attributes(importer *im, scope *s, bz_bytes message, bz_onnx_node *node) {
    bz_onnx_reader *r = im->r;
    node->attrs =
        BZ_ONNX_NEW(r, brazen_attr, bz_count_fields(r, message, NODE_ATTRIBUTE) + BZ_UPGRADE_ROOM);
    BZ_EACH_FIELD (r, field, message, NODE_ATTRIBUTE) {
        const char *name = bz_text_field(r, field.bytes, ATTRIBUTE_NAME);
        const bz_bytes attribute = dereference(r, s->call, field.bytes);
        if (attribute.data && node->attrs)
            node->attrs[node->attr_count++] = read_attribute(im, s, node, name, attribute);
    }
}

// ---- Nodes ----

static brazen_value *add_constant(bz_onnx_reader *r, const bz_onnx_node *node) {
    const brazen_attr *attr = node->attrs;
    if (node->attr_count != 1 || attr->kind == BRAZEN_ATTR_STRING) {
        bz_onnx_unsupported(r, "node '%s' (Constant): only a dense tensor of numbers is supported",
                            node->name);
        return NULL;
    }
    if (attr->kind == BRAZEN_ATTR_TENSOR) {
        brazen_tensor tensor = *attr->tensor;
        tensor.name = NULL;
        return brazen_constant_borrowed(node->graph, &tensor);
    }
    brazen_tensor list = {NULL, BRAZEN_I64, {1, {attr->count}}, (void *)attr->ints};
    if (strcmp(attr->name, "value_int") == 0 || strcmp(attr->name, "value_float") == 0)
        list.shape.rank = attr->count == 1 ? 0 : 1;
    if (attr->kind == BRAZEN_ATTR_FLOATS) {
        float *numbers = list.data = BZ_ONNX_NEW(r, float, attr->count + 1);
        for (int i = 0; numbers && i < attr->count; i++) numbers[i] = (float)attr->floats[i];
        list.dtype = BRAZEN_F32;
    }
    return brazen_constant(node->graph, &list);
}

static int read_opset(bz_onnx_reader *r, bz_bytes message, uint32_t number, int otherwise) {
    BZ_EACH_FIELD (r, field, message, number) {
        if (!is_standard(bz_text_field(r, field.bytes, OPSET_DOMAIN))) continue;
        const int64_t version = bz_int_field(r, field.bytes, OPSET_VERSION);
        if (version >= BZ_OLDEST_OPSET && version <= BZ_NEWEST_OPSET) return (int)version;
        bz_onnx_unsupported(r,
                            "opset %" PRId64 " is not supported; export the model with one from "
                            "%d to %d",
                            version, BZ_OLDEST_OPSET, BZ_NEWEST_OPSET);
    }
    return otherwise;
}

static void import_nodes(importer *im, scope *s, bz_bytes message, uint32_t number) {
    bz_onnx_reader *r = im->r;
    pending_node *nodes = BZ_ONNX_NEW(r, pending_node, bz_count_fields(r, message, number) + 1);
    if (!nodes) return;
    int count = 0;
    BZ_EACH_FIELD (r, node, message, number) {
        nodes[count].message = node.bytes;
        BZ_EACH_FIELD (r, output, node.bytes, NODE_OUTPUT)
            bind(im, s, bz_text_of(r, output.bytes), (binding){.producer = &nodes[count]});
        count++;
    }
    for (int i = 0; i < count; i++) import_node(im, s, &nodes[i]);
}

static void inline_call(importer *im, const call *made, bz_onnx_node *node) {
    bz_onnx_reader *r = im->r;
    scope body = {NULL,
                  node->graph,
                  {0},
                  joined(im, node->name, "/", ""),
                  read_opset(r, made->function, FUNCTION_OPSET, node->opset),
                  made};
    int position = 0;
    BZ_EACH_FIELD (r, input, made->function, FUNCTION_INPUT) {
        brazen_value *value = position < node->input_count ? node->inputs[position++] : NULL;
        bind(im, &body, bz_text_of(r, input.bytes), (binding){value});
    }
    import_nodes(im, &body, made->function, FUNCTION_NODE);
    position = 0;
    BZ_EACH_FIELD (r, output, made->function, FUNCTION_OUTPUT) {
        brazen_value *value = resolve(im, &body, bz_text_of(r, output.bytes));
        // The caller's name must not take the place of an argument's.
        for (int i = 0; value && i < node->input_count; i++)
            if (value == node->inputs[i]) value = BRAZEN_OP(node->graph, "Identity", value);
        if (position < node->output_count) node->outputs[position++] = value;
    }
}

static bz_onnx_node begin_node(importer *im, scope *s, bz_bytes message) {
    bz_onnx_reader *r = im->r;
    bz_onnx_node node = {s->graph, s->opset, im->is_from_pytorch};
    node.op =
        qualified(im, bz_text_field(r, message, NODE_DOMAIN), bz_text_field(r, message, NODE_OP));
    const char *name = bz_text_field(r, message, NODE_NAME);
    int position = 0;
    BZ_EACH_FIELD (r, output, message, NODE_OUTPUT) {
        position++;
        if (output.bytes.size) node.output_count = position;
        if (!*name) name = bz_text_of(r, output.bytes);
    }
    // A Split's unnamed outputs still take their share.
    if (bz_has_word("Split " BZ_CONTROL_FLOW_OPS, node.op)) node.output_count = position;
    node.name = joined(im, s->prefix, name, "");
    node.outputs = BZ_ONNX_NEW(r, brazen_value *, node.output_count + 1);
    node.inputs =
        BZ_ONNX_NEW(r, brazen_value *, bz_count_fields(r, message, NODE_INPUT) + BZ_UPGRADE_ROOM);
    BZ_EACH_FIELD (r, input, message, NODE_INPUT) {
        if (node.inputs)
            node.inputs[node.input_count++] = resolve(im, s, bz_text_of(r, input.bytes));
    }
    return node;
}

static void name_outputs(importer *im, scope *s, bz_bytes message, const bz_onnx_node *node) {
    int position = 0;
    BZ_EACH_FIELD (im->r, output, message, NODE_OUTPUT) {
        const char *name = bz_text_of(im->r, output.bytes);
        binding *slot = bz_dict_get(&s->names, name);
        if (slot && node->outputs[position])
            slot->value =
                brazen_name(s->graph, node->outputs[position], joined(im, s->prefix, name, ""));
        else if (slot) bz_onnx_invalid(im->r, "node '%s' does not make '%s'", node->name, name);
        position++;
    }
}

// Small integers are bytes from here on, so an op that depends on their size is told it. One that
// might hide it from such an op is refused.
static void tell_small_bits(bz_onnx_reader *r, bz_onnx_node *node) {
    static const int64_t counts[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
    const bool quantizes = bz_has_word("QuantizeLinear com.microsoft.QuantizeLinear", node->op);
    const bool gathers = strcmp(node->op, "com.microsoft.GatherBlockQuantized") == 0;
    int bits = 0;
    for (int i = 0; i < node->input_count; i++) bits |= bz_onnx_small_bits(r, node->inputs[i]);
    if (bits && !quantizes && !gathers &&
        !bz_has_word("DequantizeLinear com.microsoft.DequantizeLinear", node->op))
        bz_onnx_unsupported(r,
                            "node '%s' (%s) reads %d-bit integers, which only the ops that "
                            "quantise and dequantise may",
                            node->name, node->op, bits);
    for (brazen_attr *attr = node->attrs; quantizes && attr < node->attrs + node->attr_count;
         attr++) {
        if (strcmp(attr->name, "output_dtype") != 0 || attr->kind != BRAZEN_ATTR_INTS ||
            attr->count != 1)
            continue;
        const bz_onnx_small_type type = bz_small_type_of_onnx(attr->ints[0]);
        if (!type.bits) continue;
        bits = type.bits;
        *attr = (brazen_attr)BRAZEN_STRING("output_dtype", brazen_dtype_name(type.held_as));
    }
    if (bits && (quantizes || gathers))
        node->attrs[node->attr_count++] =
            (brazen_attr){gathers ? "unpacked_bits" : "bits", BRAZEN_ATTR_INTS, 1, &counts[bits]};
}

static void add_node(importer *im, scope *s, bz_bytes message) {
    bz_onnx_reader *r = im->r;
    bz_onnx_node node = begin_node(im, s, message);
    const char *module = bz_onnx_module(r, message);
    if (!*module && s->call) module = s->call->module;
    const bz_bytes *function = bz_dict_get(
        &im->functions, joined(im, node.op, ":", bz_text_field(r, message, NODE_OVERLOAD)));
    if (!function) read_attributes(im, s, message, &node);
    if (bz_onnx_failed(r) || !node.outputs || !node.inputs) return;
    if (!function) tell_small_bits(r, &node);
    brazen_module(s->graph, "%s", module);
    if (function) inline_call(im, &(call){*function, message, s, module}, &node);
    else if (strcmp(node.op, "Constant") == 0) node.outputs[0] = add_constant(r, &node);
    else bz_add_upgraded(&node);
    name_outputs(im, s, message, &node);
}

static void import_node(importer *im, scope *s, pending_node *node) {
    bz_onnx_reader *r = im->r;
    if (node->state == BEGUN)
        bz_onnx_invalid(r, "the graph has a cycle through '%s'",
                        bz_text_field(r, node->message, NODE_OUTPUT));
    if (node->state != WAITING) return;
    if (im->depth == DEEPEST_NESTING)
        bz_onnx_invalid(r, "a function calls itself, or the nodes are far out of order");
    if (++im->node_count > MOST_NODES)
        bz_onnx_unsupported(r, "the model has more than %d nodes", MOST_NODES);
    if (bz_onnx_failed(r)) return;
    node->state = BEGUN;
    im->depth++;
    add_node(im, s, node->message);
    im->depth--;
    node->state = DONE;
}

// ---- Graphs ----

// The rank may be more than a shape has room for.
static brazen_shape read_shape(bz_onnx_reader *r, bz_bytes dims) {
    brazen_shape shape = {0};
    BZ_EACH_FIELD (r, dim, dims, SHAPE_DIM) {
        const int64_t size = bz_int_field(r, dim.bytes, DIM_VALUE);
        if (shape.rank < BRAZEN_MAX_RANK)
            shape.dims[shape.rank] =
                size >= 0 && bz_count_fields(r, dim.bytes, DIM_VALUE) ? size : -1;
        shape.rank++;
    }
    return shape;
}

static brazen_value *add_input(bz_onnx_reader *r, const char *name, bz_bytes port) {
    const bz_bytes type = bz_bytes_field(r, bz_bytes_field(r, port, PORT_TYPE), TYPE_TENSOR);
    const bz_bytes dims = bz_bytes_field(r, type, TENSOR_TYPE_SHAPE);
    const int64_t code = bz_int_field(r, type, TENSOR_TYPE_ELEMENT);
    if (!type.data)
        bz_onnx_unsupported(r,
                            "input '%s' is a sequence, an optional or a map; only tensors are "
                            "supported",
                            name);
    if (!bz_dtype_of_onnx(code) || bz_dtype_of_onnx(code) == BRAZEN_F8)
        bz_onnx_unsupported(r, "input '%s' has the element type %s, which is not supported", name,
                            bz_onnx_type_name(code));
    if (!dims.data)
        bz_onnx_invalid(r,
                        "input '%s' declares no shape; give it one, with names for the sizes "
                        "that vary",
                        name);
    return brazen_input(r->graph, name, bz_dtype_of_onnx(code), read_shape(r, dims));
}

// Only brazen_graph_ports reads this: the shapes of plans are worked out.
static json_t *declared_output(bz_onnx_reader *r, const char *name, bz_bytes port) {
    const bz_bytes type = bz_bytes_field(r, bz_bytes_field(r, port, PORT_TYPE), TYPE_TENSOR);
    const bz_bytes dims = bz_bytes_field(r, type, TENSOR_TYPE_SHAPE);
    const int64_t code = bz_int_field(r, type, TENSOR_TYPE_ELEMENT);
    const brazen_dtype dtype = bz_dtype_of_onnx(code);
    const brazen_shape shape = read_shape(r, dims);
    json_t *declared = bz_json_set(json_object(), "name", bz_json_text(name));
    if (dtype == BRAZEN_F8 || bz_small_type_of_onnx(code).bits)
        bz_onnx_unsupported(r, "output '%s' has the element type %s, which is not supported", name,
                            bz_onnx_type_name(code));
    if (!dtype || !dims.data || shape.rank > BRAZEN_MAX_RANK) return declared;
    declared = bz_json_set(declared, "dtype", json_string(brazen_dtype_name(dtype)));
    return bz_json_set(declared, "shape", bz_json_integers(shape.dims, shape.rank));
}

static void import_graph(importer *im, scope *s, bz_bytes message) {
    bz_onnx_reader *r = im->r;
    if (bz_count_fields(r, message, GRAPH_SPARSE_INITIALIZER))
        bz_onnx_unsupported(r, "sparse initializers are not supported; save them as dense ones");
    BZ_EACH_FIELD (r, tensor, message, GRAPH_INITIALIZER)
        bind(im, s, bz_text_field(r, tensor.bytes, TENSOR_NAME), (binding){NULL, tensor.bytes});
    // Older files list their weights among the inputs too.
    BZ_EACH_FIELD (r, port, message, GRAPH_INPUT) {
        const char *name = bz_text_field(r, port.bytes, PORT_NAME);
        if (bz_dict_get(&s->names, name)) continue;
        // A body's inputs are whatever its node passes them, and files need not declare that.
        brazen_value *input = s->outer ? brazen_input(s->graph, name, BRAZEN_F32, (brazen_shape){0})
                                       : add_input(r, name, port.bytes);
        bind(im, s, name, (binding){input});
    }
    import_nodes(im, s, message, GRAPH_NODE);
    bz_dict listed = {0};
    json_t *declared = s->outer ? NULL : json_array();
    BZ_EACH_FIELD (r, port, message, GRAPH_OUTPUT) {
        const char *name = bz_text_field(r, port.bytes, PORT_NAME);
        if (!s->outer && bz_dict_get(&listed, name)) continue;
        if (!bz_dict_set(&r->arena, &listed, name, s)) bz_onnx_checked(r, NULL);
        brazen_output(s->graph, name, resolve(im, s, name));
        if (declared) declared = bz_json_append(declared, declared_output(r, name, port.bytes));
    }
    if (!s->outer && json_object_set_new(r->graph->annotations, "declared_outputs", declared) != 0)
        bz_onnx_checked(r, NULL);
}

// The annotation "metadata" is for those who know its keys (models/onnx_files.c).
static void import_metadata(bz_onnx_reader *r, bz_bytes model) {
    if (!bz_count_fields(r, model, MODEL_METADATA)) return;
    json_t *metadata = json_object();
    BZ_EACH_FIELD (r, entry, model, MODEL_METADATA) {
        json_t *value = bz_json_text(bz_text_field(r, entry.bytes, ENTRY_VALUE));
        if (json_object_set_new_nocheck(metadata, bz_text_field(r, entry.bytes, ENTRY_KEY), value))
            bz_onnx_checked(r, NULL);
    }
    if (json_object_set_new(r->graph->annotations, "metadata", metadata)) bz_onnx_checked(r, NULL);
}

static void import_model(bz_onnx_reader *r, bz_bytes model) {
    importer im = {r};
    im.is_from_pytorch = strcmp(bz_text_field(r, model, MODEL_PRODUCER_NAME), "pytorch") == 0;
    const bz_bytes graph = bz_bytes_field(r, model, MODEL_GRAPH);
    if (!graph.data || !bz_count_fields(r, model, MODEL_OPSET))
        brazen_graph_fail(r->graph, BRAZEN_BAD_FILE,
                          "the ONNX file has no %s, so it is truncated or damaged; download or "
                          "export it again",
                          graph.data ? "opset" : "graph");
    BZ_EACH_FIELD (r, function, model, MODEL_FUNCTION) {
        const char *op = qualified(&im, bz_text_field(r, function.bytes, FUNCTION_DOMAIN),
                                   bz_text_field(r, function.bytes, FUNCTION_NAME));
        const char *key = joined(&im, op, ":", bz_text_field(r, function.bytes, FUNCTION_OVERLOAD));
        void *bytes = bz_copy(&r->arena, &function.bytes, sizeof function.bytes);
        if (!bytes || !bz_dict_set(&r->arena, &im.functions, key, bytes)) bz_onnx_checked(r, NULL);
    }
    scope top = {NULL, r->graph, {0}, "", read_opset(r, model, MODEL_OPSET, BZ_NEWEST_OPSET)};
    import_graph(&im, &top, graph);
    import_metadata(r, model);
    brazen_module(r->graph, "%s", "");
}

bool bz_looks_like_onnx(bz_bytes file) {
    bz_field first = {file};
    if (!bz_step_field(&first) || first.number != MODEL_IR_VERSION || first.integer < 1 ||
        first.integer > 63)
        return false;
    if (first.rest.size == 0) return true;
    const int number = first.rest.data[0] >> 3, type = first.rest.data[0] & 7;
    return number >= MODEL_PRODUCER_NAME && number <= MODEL_OPSET &&
           type == (number == MODEL_VERSION ? PB_WT_VARINT : PB_WT_STRING);
}

static brazen_status finish_import(bz_onnx_reader *r, brazen_graph **out, brazen_error *err) {
    bz_arena_free(&r->arena);
    const brazen_status status = brazen_graph_status(r->graph, err);
    if (status == BRAZEN_OK) *out = r->graph;
    else brazen_graph_destroy(r->graph);
    return status;
}

brazen_status bz_import_onnx_bytes(bz_bytes model, brazen_graph **out, brazen_error *err) {
    *out = NULL;
    bz_onnx_reader r = {brazen_graph_create(), ""};
    if (!r.graph) return bz_out_of_memory(err);
    import_model(&r, model);
    return finish_import(&r, out, err);
}

brazen_status bz_import_onnx(const char *path, const brazen_reporter *reporter, brazen_graph **out,
                             brazen_error *err) {
    *out = NULL;
    BZ_TRY(bz_progress(reporter, "Reading the model", 0, 0, err));
    bz_onnx_reader r = {brazen_graph_create(), path};
    if (!r.graph) return bz_out_of_memory(err);
    const bz_bytes *file = bz_onnx_map(&r, path);
    if (file) import_model(&r, *file);
    const brazen_status status = finish_import(&r, out, err);
    if (status == BRAZEN_OK || !file) return status;
    // The builder blames its caller for what here is the file's fault.
    return bz_prefix(err, status == BRAZEN_BAD_ARGUMENT ? BRAZEN_BAD_MODEL : status, "'%s'", path);
}
