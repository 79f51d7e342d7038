// The field numbers are those of Apple's MIL.proto.
#include "export/coreml/program.h"

#include "graph/ops/algebra.h"

#include <stdlib.h>
#include <string.h>

enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { BLOCK_OPERATION = 3 };
enum { OPERATION_TYPE = 1, OPERATION_INPUT = 2, OPERATION_OUTPUT = 3, OPERATION_ATTRIBUTE = 5 };
enum { ARGUMENT_BINDING = 1, BINDING_NAME = 1 };
enum { VARIABLE_NAME = 1, VARIABLE_TYPE = 2, TYPE_TENSOR = 1 };
enum { TENSOR_ELEMENT = 1, TENSOR_RANK = 2, TENSOR_DIMENSION = 3 };
enum { DIMENSION_CONSTANT = 1, CONSTANT_SIZE = 1 };
enum { VALUE_TYPE = 2, VALUE_IMMEDIATE = 3, VALUE_BLOB = 5, IMMEDIATE_TENSOR = 1 };
enum { BLOB_FILE = 1, BLOB_OFFSET = 2 };
enum { LIST_FLOATS = 1, LIST_INTS = 2, LIST_BOOLS = 3, LIST_STRINGS = 4, LIST_BYTES = 7 };
enum { LIST_VALUES = 1, STRING_CODE = 2 };

#define BLOB_ALIGNMENT 64
#define FEWEST_IN_BLOB 10 // elements

static const struct {
    int code, list, blob_code;
} types[BZ_DTYPE_END] = {[BRAZEN_F32] = {11, LIST_FLOATS, 2},
                         [BRAZEN_F16] = {10, LIST_BYTES, 1},
                         [BRAZEN_I8] = {21, LIST_BYTES, 4},
                         [BRAZEN_I32] = {23, LIST_INTS},
                         [BRAZEN_BOOL] = {1, LIST_BOOLS}};

static bz_message type_of(bz_out_model *m, int code, brazen_shape shape) {
    bz_message tensor = bz_holding_int(m, TENSOR_ELEMENT, code);
    if (shape.rank) bz_put_int(m, &tensor, TENSOR_RANK, shape.rank);
    for (int axis = 0; axis < shape.rank; axis++)
        bz_put_message(
            m, &tensor, TENSOR_DIMENSION,
            bz_holding(m, DIMENSION_CONSTANT, bz_holding_int(m, CONSTANT_SIZE, shape.dims[axis])));
    return bz_holding(m, TYPE_TENSOR, tensor);
}

static bz_message variable(bz_out_model *m, const char *name, bz_message type) {
    bz_message result = bz_holding_text(m, VARIABLE_NAME, name);
    bz_put_message(m, &result, VARIABLE_TYPE, type);
    return result;
}

bz_message bz_mil_variable(bz_out_model *m, const char *name, brazen_dtype dtype,
                           brazen_shape shape) {
    return variable(m, name, type_of(m, types[dtype].code, shape));
}

bz_message bz_mil_entry(bz_out_model *m, const char *key, bz_message value) {
    bz_message entry = bz_holding_text(m, ENTRY_KEY, key);
    bz_put_message(m, &entry, ENTRY_VALUE, value);
    return entry;
}

// ---- Values ----

void bz_mil_write_header(bz_mil_writer *w) {
    const uint32_t header[BLOB_ALIGNMENT / 4] = {w->blob_count, 2};
    fseeko(w->weights, 0, SEEK_SET);
    fwrite(header, sizeof header, 1, w->weights);
}

// Returns the offset of the blob's record, which its data follows.
static int64_t write_blob(bz_mil_writer *w, brazen_dtype dtype, const void *data, size_t size) {
    const int64_t offset = bz_round_up(ftello(w->weights), BLOB_ALIGNMENT);
    const struct {
        uint32_t sentinel, type;
        uint64_t size, offset, zeros[5];
    } record = {0xDEADBEEF, (uint32_t)types[dtype].blob_code, size, offset + BLOB_ALIGNMENT};
    fseeko(w->weights, offset, SEEK_SET);
    fwrite(&record, sizeof record, 1, w->weights);
    fwrite(data, 1, size, w->weights);
    w->blob_count++;
    return offset;
}

static bz_message immediate(bz_out_model *m, bz_message type, int list, bz_message elements) {
    bz_message value = bz_holding(m, VALUE_TYPE, type);
    const bz_message tensor = bz_holding(m, list, bz_holding(m, LIST_VALUES, elements));
    bz_put_message(m, &value, VALUE_IMMEDIATE, bz_holding(m, IMMEDIATE_TENSOR, tensor));
    return value;
}

static bz_message text_value(bz_out_model *m, const char *text) {
    bz_message letters = {0};
    bz_put_raw(m, &letters, text, strlen(text));
    return immediate(m, type_of(m, STRING_CODE, (brazen_shape){0}), LIST_STRINGS, letters);
}

// `data` is NULL after a failure.
static bz_message tensor_value(bz_mil_writer *w, brazen_dtype dtype, brazen_shape shape,
                               const void *data) {
    bz_out_model *m = w->m;
    const int64_t count = data ? bz_elements(shape) : 0;
    const size_t size = (size_t)count * brazen_dtype_size(dtype);
    const bz_message type = type_of(m, types[dtype].code, shape);
    if (types[dtype].blob_code && count >= FEWEST_IN_BLOB) {
        bz_message blob = bz_holding_text(m, BLOB_FILE, "@model_path/weights/weight.bin");
        bz_put_int(m, &blob, BLOB_OFFSET, write_blob(w, dtype, data, size));
        bz_message value = bz_holding(m, VALUE_TYPE, type);
        bz_put_message(m, &value, VALUE_BLOB, blob);
        return value;
    }
    bz_message elements = {0};
    if (types[dtype].blob_code) bz_put_raw(m, &elements, data, size);
    for (int64_t i = 0; !types[dtype].blob_code && i < count; i++)
        bz_put_varint(m, &elements, bz_load_int(dtype, data, i));
    return immediate(m, type, types[dtype].list, elements);
}

// ---- Operations ----

static void put_attribute(bz_out_model *m, bz_message *operation, const char *key,
                          bz_message value) {
    bz_put_message(m, operation, OPERATION_ATTRIBUTE, bz_mil_entry(m, key, value));
}

static void append(bz_mil_writer *w, bz_message *operation, const char *type, const char *name) {
    bz_put_text(w->m, operation, OPERATION_TYPE, type);
    put_attribute(w->m, operation, "name", text_value(w->m, name));
    bz_put_message(w->m, &w->operations, BLOCK_OPERATION, *operation);
    operation->size = 0;
}

static void add_constant(bz_mil_writer *w, const char *name, bz_message type, bz_message value) {
    bz_message operation = bz_holding(w->m, OPERATION_OUTPUT, variable(w->m, name, type));
    put_attribute(w->m, &operation, "val", value);
    append(w, &operation, "const", name);
}

// This op, unlike the others, has its parameters as attributes.
static void add_quantized(bz_mil_writer *w, const bz_out_op *op) {
    bz_out_model *m = w->m;
    const brazen_shape channels = BZ_SHAPE(op->shape.dims[op->axis]);
    float *scales = bz_out_checked(m, BZ_NEW(&m->graph->arena, float, 2 * channels.dims[0]));
    int8_t *integers = scales ? bz_out_integers(m, op, scales) : NULL;
    if (!integers) return;
    void *spare = scales + channels.dims[0];
    const int32_t axis = op->axis;
    bz_message operation =
        bz_holding(m, OPERATION_OUTPUT, bz_mil_variable(m, op->name, op->dtype, op->shape));
    put_attribute(m, &operation, "quantized_data", tensor_value(w, BRAZEN_I8, op->shape, integers));
    free(integers);
    put_attribute(m, &operation, "zero_point", tensor_value(w, BRAZEN_I8, channels, spare));
    bz_convert(op->dtype, spare, BRAZEN_F32, scales, channels.dims[0]);
    put_attribute(m, &operation, "scale", tensor_value(w, op->dtype, channels, spare));
    put_attribute(m, &operation, "axis", tensor_value(w, BRAZEN_I32, (brazen_shape){0}, &axis));
    append(w, &operation, "constexpr_affine_dequantize", op->name);
}

static const char *name_of(bz_mil_writer *w, bz_out_op *op) {
    if (op->kind != BZ_OUT_CONSTANT || op->is_written) return op->name;
    op->is_written = true;
    if (op->is_quantized) {
        add_quantized(w, op);
        return op->name;
    }
    void *data = bz_out_elements(w->m, op);
    add_constant(w, op->name, type_of(w->m, types[op->dtype].code, op->shape),
                 tensor_value(w, op->dtype, op->shape, data));
    free(data);
    return op->name;
}

static void put_argument(bz_mil_writer *w, const char *parameter, bz_message argument) {
    bz_put_message(w->m, &w->operation, OPERATION_INPUT, bz_mil_entry(w->m, parameter, argument));
}

void bz_mil_named(bz_mil_writer *w, const char *parameter, const char *name) {
    put_argument(w, parameter,
                 bz_holding(w->m, ARGUMENT_BINDING, bz_holding_text(w->m, BINDING_NAME, name)));
}

void bz_mil_operands(bz_mil_writer *w, const char *parameter, bz_out_op *const *ops, int count) {
    bz_message argument = {0};
    for (int i = 0; i < count; i++)
        bz_put_message(w->m, &argument, ARGUMENT_BINDING,
                       bz_holding_text(w->m, BINDING_NAME, name_of(w, ops[i])));
    put_argument(w, parameter, argument);
}

static void put_constant(bz_mil_writer *w, const char *parameter, bz_message type,
                         bz_message value) {
    char ending[64];
    snprintf(ending, sizeof ending, "_%s", parameter);
    const char *name = bz_out_unique_name(w->m, w->op->name, ending);
    add_constant(w, name, type, value);
    bz_mil_named(w, parameter, name);
}

void bz_mil_text(bz_mil_writer *w, const char *parameter, const char *text) {
    put_constant(w, parameter, type_of(w->m, STRING_CODE, (brazen_shape){0}),
                 text_value(w->m, text));
}

void bz_mil_list(bz_mil_writer *w, const char *parameter, brazen_dtype dtype,
                 const int64_t *numbers, int count) {
    int32_t data[2 * BRAZEN_MAX_RANK];
    bz_convert(dtype, data, BRAZEN_I64, numbers, count);
    put_constant(w, parameter, type_of(w->m, types[dtype].code, BZ_SHAPE(count)),
                 tensor_value(w, dtype, BZ_SHAPE(count), data));
}

void bz_mil_number(bz_mil_writer *w, const char *parameter, brazen_dtype dtype, double number) {
    const brazen_shape scalar = {0};
    int64_t data = 0;
    bz_store_float(dtype, &data, 0, number);
    put_constant(w, parameter, type_of(w->m, types[dtype].code, scalar),
                 tensor_value(w, dtype, scalar, &data));
}

void bz_mil_result(bz_mil_writer *w, const char *name, brazen_dtype dtype, brazen_shape shape) {
    bz_put_message(w->m, &w->operation, OPERATION_OUTPUT,
                   bz_mil_variable(w->m, name, dtype, shape));
}

void bz_mil_emit(bz_mil_writer *w, const char *type, const char *name) {
    append(w, &w->operation, type, name);
}
