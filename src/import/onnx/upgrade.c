#include "import/onnx/upgrade.h"

#include "base/number.h"
#include "graph/ops/lowering.h"

#include <string.h>

static brazen_attr *find(bz_onnx_node *node, const char *name) {
    for (int i = 0; i < node->attr_count; i++)
        if (strcmp(node->attrs[i].name, name) == 0) return &node->attrs[i];
    return NULL;
}

static void drop(bz_onnx_node *node, const char *name) {
    brazen_attr *attr = find(node, name);
    if (attr) *attr = node->attrs[--node->attr_count];
}

static void set_default(bz_onnx_node *node, brazen_attr attr) {
    if (!find(node, attr.name)) node->attrs[node->attr_count++] = attr;
}

static void respell(bz_onnx_node *node, const char *name, const char *old, const char *new) {
    brazen_attr *attr = find(node, name);
    if (attr && attr->string && strcmp(attr->string, old) == 0) attr->string = new;
}

static void set_input(bz_onnx_node *node, int position, brazen_value *value) {
    while (node->input_count <= position) node->inputs[node->input_count++] = NULL;
    node->inputs[position] = value;
}

static bool is_one_of(const bz_onnx_node *node, const char *ops) {
    return bz_word_index(ops, node->op) >= 0;
}

static bool is_one_integer(const brazen_attr *attr) {
    return attr && attr->kind == BRAZEN_ATTR_INTS && attr->count == 1;
}

static void add(bz_onnx_node *node) {
    brazen_add_node(node->graph,
                    &(brazen_node){node->op, node->name, node->inputs, node->input_count,
                                   node->attrs, node->attr_count, node->output_count},
                    node->outputs);
}

// ---- Attributes that became inputs ----

static const struct {
    const char *ops, *attr;
    int position; // below BZ_UPGRADE_ROOM
    bool is_scalar;
} moved[] = {
    {"Clip", "min", 1, true},
    {"Clip", "max", 2, true},
    {"DFT", "axis", 2, true},
    {"Dropout", "ratio", 1, true},
    {"Pad", "pads", 1},
    {"Pad", "value", 2, true},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSum ReduceSumSquare Squeeze Unsqueeze",
     "axes", 1},
    {"Slice", "starts", 1},
    {"Slice", "ends", 2},
    {"Slice", "axes", 3},
    {"Split", "split", 1},
    {"TopK", "k", 1},
    {"Upsample", "scales", 1},
};

static void move_attrs_to_inputs(bz_onnx_node *node) {
    for (int i = 0; i < BZ_COUNT(moved); i++) {
        const brazen_attr *attr = is_one_of(node, moved[i].ops) ? find(node, moved[i].attr) : NULL;
        if (!attr || (attr->kind != BRAZEN_ATTR_INTS && attr->kind != BRAZEN_ATTR_FLOATS)) continue;
        brazen_tensor tensor = {NULL,
                                attr->ints ? BRAZEN_I64 : BRAZEN_F64,
                                {1, {attr->count}},
                                attr->ints ? (void *)attr->ints : (void *)attr->floats};
        if (moved[i].is_scalar && attr->count == 1) tensor.shape = (brazen_shape){0};
        brazen_value *input = brazen_constant(node->graph, &tensor);
        if (is_one_of(node, "Upsample")) // scales in FP64 would ask for PyTorch's arithmetic
            input = BRAZEN_OP_WITH(node->graph, "Cast", (input), BRAZEN_STRING("to", "f32"));
        set_input(node, moved[i].position, input);
        drop(node, moved[i].attr);
    }
}

// ---- Element types, which the graph keeps by name ----

static const struct {
    const char *ops, *attr;
} types[] = {
    {"Cast", "to"},
    {"EyeLike SequenceEmpty", "dtype"},
    {"BlackmanWindow HammingWindow HannWindow", "output_datatype"},
    {"QuantizeLinear DequantizeLinear", "output_dtype"},
    {"QuantizeLinear", "precision"},
};

static void name_types(bz_onnx_node *node) {
    for (int i = 0; i < BZ_COUNT(types); i++) {
        brazen_attr *attr = is_one_of(node, types[i].ops) ? find(node, types[i].attr) : NULL;
        if (!is_one_integer(attr)) continue;
        if (attr->ints[0] == 0) drop(node, types[i].attr);
        else *attr = (brazen_attr)BRAZEN_STRING(types[i].attr, bz_onnx_type_name(attr->ints[0]));
    }
}

// ---- Ops whose meaning changed ----

// It used to work on all the axes from `axis` on, as one.
static void add_flat_softmax(bz_onnx_node *node) {
    const brazen_attr *given = find(node, "axis");
    const int64_t axis = is_one_integer(given) ? given->ints[0] : 1;
    if (axis == -1 || node->input_count != 1 || node->output_count != 1) {
        add(node);
        return;
    }
    brazen_graph *g = node->graph;
    brazen_value *x = node->inputs[0];
    node->inputs[0] = BRAZEN_OP_WITH(g, "Flatten", (x), BRAZEN_INTS("axis", axis));
    drop(node, "axis");
    add(node);
    brazen_value *shape = BRAZEN_OP(g, "Shape", x);
    node->outputs[0] =
        BRAZEN_OP_WITH(g, "Reshape", (node->outputs[0], shape), BRAZEN_INTS("allowzero", 1));
}

static void upgrade_upsampling(bz_onnx_node *node) {
    node->op = "Resize";
    set_input(node, 2, node->input_count > 1 ? node->inputs[1] : NULL);
    set_input(node, 1, NULL);
    respell(node, "mode", "bilinear", "linear");
    set_default(node, (brazen_attr)BRAZEN_STRING("coordinate_transformation_mode", "asymmetric"));
    const char *rounding = node->is_from_pytorch ? "floor" : "opset_10";
    set_default(node, (brazen_attr)BRAZEN_STRING("nearest_mode", rounding));
}

// With a scale that gives a fractional size, ONNX aligns the corners to that fraction. PyTorch
// writes the same node but means whole pixels, which is what sizes say.
static void align_to_whole_pixels(bz_onnx_node *node) {
    const brazen_attr *mapping = find(node, "coordinate_transformation_mode");
    if (!mapping || !mapping->string || strcmp(mapping->string, "align_corners") != 0 ||
        node->input_count < 3 || (node->input_count > 3 && node->inputs[3]) || find(node, "axes"))
        return;
    brazen_graph *g = node->graph;
    brazen_value *sizes = BRAZEN_OP(g, "Shape", node->inputs[0]);
    sizes = BRAZEN_OP_WITH(g, "Cast", (sizes), BRAZEN_STRING("to", "f32"));
    sizes = BRAZEN_OP(g, "Mul", sizes, node->inputs[2]);
    set_input(node, 3, BRAZEN_OP_WITH(g, "Cast", (sizes), BRAZEN_STRING("to", "i64")));
    set_input(node, 2, NULL);
}

static void upgrade_batch_norm(bz_onnx_node *node) {
    static const int64_t yes = 1;
    const brazen_attr *spatial = find(node, "spatial");
    if (is_one_integer(spatial) && spatial->ints[0] == 1) drop(node, "spatial");
    if (node->output_count > 1)
        set_default(node, (brazen_attr){"training_mode", BRAZEN_ATTR_INTS, 1, &yes});
}

// It had a batch, and before its other inputs each sequence's length, which is refused.
static void upgrade_scan(bz_onnx_node *node) {
    static const int64_t yes = 1;
    if (!node->input_count || node->inputs[0]) {
        node->op = "Scan-8";
        return;
    }
    node->input_count--;
    memmove(node->inputs, node->inputs + 1, (size_t)node->input_count * sizeof(brazen_value *));
    brazen_attr *directions = find(node, "directions");
    if (directions) directions->name = "scan_input_directions";
    set_default(node, (brazen_attr){"batched", BRAZEN_ATTR_INTS, 1, &yes});
}

void bz_add_upgraded(bz_onnx_node *node) {
    const int opset = node->opset;
    static const int64_t one = 1;
    if (opset < 20 && is_one_of(node, "DFT"))
        set_default(node, (brazen_attr){"axis", BRAZEN_ATTR_INTS, 1, &one});
    move_attrs_to_inputs(node);
    name_types(node);
    if (is_one_of(node, "Upsample") || (opset < 11 && is_one_of(node, "Resize")))
        upgrade_upsampling(node);
    if (node->is_from_pytorch && is_one_of(node, "Resize")) {
        align_to_whole_pixels(node);
        respell(node, "nearest_mode", "floor", "pytorch_floor");
    }
    if (is_one_of(node, "Scatter")) node->op = "ScatterElements";
    if (opset < 14 && is_one_of(node, "BatchNormalization")) upgrade_batch_norm(node);
    if (opset < 16 && is_one_of(node, "RoiAlign"))
        set_default(node, (brazen_attr)BRAZEN_STRING("coordinate_transformation_mode",
                                                     "output_half_pixel"));
    if (is_one_of(node, "GridSample")) {
        respell(node, "mode", "bilinear", "linear");
        respell(node, "mode", "bicubic", "cubic");
    }
    if (opset < 9 && is_one_of(node, "Scan")) upgrade_scan(node);
    if (opset < 13 && is_one_of(node, "Softmax LogSoftmax Hardmax")) add_flat_softmax(node);
    else add(node);
}
