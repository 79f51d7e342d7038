// The ONNX file. Weights go to it one at a time, so only its small parts are ever held whole.
#include "export/onnx/nodes.h"
#include "export/prepare.h"
#include "import/onnx/schema.h"

#include "base/number.h"
#include "graph/source.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LARGEST_MESSAGE INT32_MAX // that protobuf's readers take
#define SMALLEST_EXTERNAL 1024    // bytes; shape inference reads only tensors that are inline
#define EXTERNAL_ALIGNMENT 4096

typedef struct {
    bz_onnx_writer w;
    bz_out_model *m;
    const brazen_graph *source;
    bz_message start;      // of the file, up to the first weight
    bz_message *heads;     // by constant: all of its field but inline elements
    const char *data_name; // of the file of external data, or NULL
    uint64_t bytes;
} onnx_file;

static brazen_dtype as_declared(brazen_dtype declared) { return declared; }

static size_t bytes_of(const bz_out_op *constant) {
    return (size_t)bz_elements(constant->shape) * brazen_dtype_size(constant->dtype);
}

static bool is_external(const onnx_file *f, const bz_out_op *constant) {
    return f->data_name && bytes_of(constant) >= SMALLEST_EXTERNAL;
}

static void put_port(bz_out_model *m, bz_message *graph, uint32_t field, const bz_out_op *op) {
    bz_message shape = {0}, port = bz_holding_text(m, PORT_NAME, op->name);
    for (int axis = 0; axis < op->shape.rank; axis++)
        bz_put_message(m, &shape, SHAPE_DIM, bz_holding_int(m, DIM_VALUE, op->shape.dims[axis]));
    bz_message type = bz_holding_int(m, TENSOR_TYPE_ELEMENT, bz_onnx_type_code(op->dtype));
    bz_put_message(m, &type, TENSOR_TYPE_SHAPE, shape);
    bz_put_message(m, &port, PORT_TYPE, bz_holding(m, TYPE_TENSOR, type));
    bz_put_message(m, graph, field, port);
}

static bz_message entry(bz_out_model *m, const char *key, const char *value) {
    bz_message message = bz_holding_text(m, ENTRY_KEY, key);
    if (bz_out_checked(m, (void *)value)) bz_put_text(m, &message, ENTRY_VALUE, value);
    return message;
}

static void put_entry(bz_out_model *m, bz_message *tensor, const char *key, const char *value) {
    bz_put_message(m, tensor, TENSOR_EXTERNAL, entry(m, key, value));
}

static bz_message head_of(onnx_file *f, const bz_out_op *constant, uint64_t *offset) {
    bz_out_model *m = f->m;
    const size_t size = bytes_of(constant);
    bz_message tensor = {0}, head = {0};
    for (int axis = 0; axis < constant->shape.rank; axis++)
        bz_put_int(m, &tensor, TENSOR_DIMS, constant->shape.dims[axis]);
    bz_put_int(m, &tensor, TENSOR_TYPE, bz_onnx_type_code(constant->dtype));
    bz_put_text(m, &tensor, TENSOR_NAME, constant->name);
    if (is_external(f, constant)) {
        *offset = (uint64_t)bz_round_up((int64_t)*offset, EXTERNAL_ALIGNMENT);
        put_entry(m, &tensor, "location", f->data_name);
        put_entry(m, &tensor, "offset", bz_format(&m->graph->arena, "%zu", (size_t)*offset));
        put_entry(m, &tensor, "length", bz_format(&m->graph->arena, "%zu", size));
        bz_put_int(m, &tensor, TENSOR_IS_EXTERNAL, 1);
        *offset += size;
    } else {
        bz_put_length(m, &tensor, TENSOR_RAW, size);
    }
    bz_put_length(m, &head, GRAPH_INITIALIZER, tensor.size + (is_external(f, constant) ? 0 : size));
    bz_put_raw(m, &head, tensor.data, tensor.size);
    return head;
}

static int ir_version(int opset) {
    if (opset < 12) return 6;
    if (opset < 15) return 7;
    if (opset < 19) return 8;
    if (opset < 21) return 9;
    return opset < 23 ? 10 : 11;
}

// The graph is the last field, and its weights are its last. Returns the size of the model's file.
static uint64_t lay_out(onnx_file *f) {
    bz_out_model *m = f->m;
    bz_message graph = bz_holding_text(m, GRAPH_NAME, "model");
    bz_put_raw(m, &graph, f->w.nodes.data, f->w.nodes.size);
    for (int i = 0; i < m->inputs.count; i++) put_port(m, &graph, GRAPH_INPUT, m->inputs.items[i]);
    for (int i = 0; i < m->outputs.count; i++)
        put_port(m, &graph, GRAPH_OUTPUT, m->outputs.items[i].op);
    f->heads = bz_out_checked(m, BZ_NEW(&m->graph->arena, bz_message, f->w.constants.count + 1));
    uint64_t weights = 0, external = 0;
    for (int i = 0; f->heads && i < f->w.constants.count; i++) {
        const bz_out_op *constant = f->w.constants.items[i];
        f->heads[i] = head_of(f, constant, &external);
        weights += f->heads[i].size + (is_external(f, constant) ? 0 : bytes_of(constant));
    }
    f->start = bz_holding_int(m, MODEL_IR_VERSION, ir_version(m->format->version));
    bz_put_text(m, &f->start, MODEL_PRODUCER_NAME, "brazen");
    bz_put_text(m, &f->start, MODEL_PRODUCER_VERSION, BRAZEN_VERSION);
    bz_message opset = bz_holding_text(m, OPSET_DOMAIN, "");
    bz_put_int(m, &opset, OPSET_VERSION, m->format->version);
    bz_put_message(m, &f->start, MODEL_OPSET, opset);
    const char *recipe = bz_out_recipe(m, f->source), *labels = bz_out_labels(m, f->source);
    if (recipe) bz_put_message(m, &f->start, MODEL_METADATA, entry(m, "brazen.recipe", recipe));
    if (labels) bz_put_message(m, &f->start, MODEL_METADATA, entry(m, "brazen.labels", labels));
    bz_put_length(m, &f->start, MODEL_GRAPH, graph.size + weights);
    bz_put_raw(m, &f->start, graph.data, graph.size);
    f->bytes = f->start.size + weights + external;
    return f->start.size + weights;
}

static brazen_status write_streams(onnx_file *f, const bz_export_request *request, FILE *model,
                                   FILE *data, brazen_error *err) {
    BZ_TRY(bz_graph_status(f->m->graph, err));
    fwrite(f->start.data, 1, f->start.size, model);
    for (int i = 0; i < f->w.constants.count; i++) {
        const bz_out_op *constant = f->w.constants.items[i];
        BZ_TRY(bz_progress(request->shapes.reporter, "writing the weights", i, f->w.constants.count,
                           err));
        void *elements = bz_out_elements(f->m, constant);
        if (!elements) return bz_graph_status(f->m->graph, err);
        fwrite(f->heads[i].data, 1, f->heads[i].size, model);
        if (is_external(f, constant))
            fseeko(data, bz_round_up(ftello(data), EXTERNAL_ALIGNMENT), SEEK_SET);
        fwrite(elements, 1, bytes_of(constant), is_external(f, constant) ? data : model);
        free(elements);
    }
    return bz_graph_status(f->m->graph, err);
}

// The weights never take the name of a file that the old model may need, so that renaming the model
// is the one step that replaces an export.
enum { DATA_NAMES = 8 };

static const char *data_path_of(onnx_file *f, const char *path, int number) {
    bz_arena *arena = &f->m->graph->arena;
    return number ? bz_format(arena, "%s.data%d", path, number) : bz_format(arena, "%s.data", path);
}

static void remove_old_data(onnx_file *f, const char *path, const char *kept) {
    for (int number = 0; number < DATA_NAMES; number++) {
        const char *old = data_path_of(f, path, number);
        if (old && strcmp(old, kept) != 0) unlink(old);
    }
}

static brazen_status write_files(onnx_file *f, const bz_export_request *request, const char *path,
                                 brazen_error *err) {
    const char *data_path = NULL;
    if (lay_out(f) > LARGEST_MESSAGE) {
        for (int number = 0; number < DATA_NAMES; number++) {
            data_path = data_path_of(f, path, number);
            if (!data_path) return bz_out_of_memory(err);
            if (access(data_path, F_OK) != 0) break;
        }
        f->data_name = strrchr(data_path, '/') ? strrchr(data_path, '/') + 1 : data_path;
        lay_out(f);
    }
    bz_new_file model = {0}, data = {0};
    brazen_status status = bz_create_file(path, &model, err);
    if (status == BRAZEN_OK && data_path) status = bz_create_file(data_path, &data, err);
    if (status == BRAZEN_OK) status = write_streams(f, request, model.stream, data.stream, err);
    status = bz_unless_source_changed(request->source, status, err);
    if (status == BRAZEN_OK && data_path) status = bz_commit_file(&data, err);
    if (status == BRAZEN_OK) status = bz_commit_file(&model, err);
    if (status == BRAZEN_OK && data_path) remove_old_data(f, path, data_path);
    bz_abandon_file(&data);
    bz_abandon_file(&model);
    return status;
}

bz_out_format bz_onnx_format(int opset) {
    return (bz_out_format){.name = "ONNX",
                           .version = opset,
                           .max_rank = BRAZEN_MAX_RANK,
                           .max_port_rank = BRAZEN_MAX_RANK,
                           .integer = BRAZEN_I64,
                           .has_layer_norm = opset >= 17,
                           .compares_integers = opset >= 12,
                           .checks_indices = true,
                           .broadcasts_choices = true,
                           .port_type = as_declared,
                           .obstacle = bz_onnx_obstacle};
}

brazen_status bz_export_onnx(const bz_export_request *request, const char *path, json_t *report,
                             brazen_error *err) {
    const bz_out_format format = bz_onnx_format(request->version);
    bz_out_model model;
    onnx_file f = {{&model}, &model, request->source};
    brazen_status status = bz_out_prepare(request, &format, &model, report, err);
    if (status == BRAZEN_OK && path) {
        bz_write_onnx_nodes(&f.w);
        status = write_files(&f, request, path, err);
    }
    json_object_set_new(report, "bytes", json_integer((json_int_t)f.bytes));
    bz_graph_destroy(model.graph);
    return status;
}

brazen_status bz_stream_onnx(bz_out_model *m, const bz_export_request *request, FILE *stream,
                             brazen_error *err) {
    onnx_file f = {{m}, m, request->source};
    bz_write_onnx_nodes(&f.w);
    if (lay_out(&f) > UINT32_MAX)
        return bz_fail(err, BRAZEN_UNSUPPORTED,
                       "an export of over 4 GB cannot be checked; `no_check` writes it unchecked");
    return write_streams(&f, request, stream, NULL, err);
}
