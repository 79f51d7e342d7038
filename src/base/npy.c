#include "base/npy.h"

#include "base/number.h"
#include "base/shape.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, MAX_HEADER = 10000, WRITTEN_HEADER = 256 };

static const struct {
    char code[3];
    brazen_dtype dtype;
} types[] = {{"f4", BRAZEN_F32}, {"f2", BRAZEN_F16}, {"f8", BRAZEN_F64}, {"i1", BRAZEN_I8},
             {"i2", BRAZEN_I16}, {"i4", BRAZEN_I32}, {"i8", BRAZEN_I64}, {"u1", BRAZEN_U8},
             {"u2", BRAZEN_U16}, {"u4", BRAZEN_U32}, {"u8", BRAZEN_U64}, {"b1", BRAZEN_BOOL}};

typedef struct {
    brazen_tensor tensor;
    bool big_endian, fortran_order;
} header;

bool bz_is_npy(bz_bytes file) {
    return file.size >= MAGIC_BYTES && memcmp(file.data, MAGIC, MAGIC_BYTES) == 0;
}

static brazen_status damaged(brazen_error *err) {
    return bz_fail(err, BRAZEN_BAD_FILE, "the .npy header is damaged");
}

// The header is a Python dict. `text` has lost its spaces, and its quotes are all single.
static const char *value_of(const char *text, const char *key) {
    const char *found = strstr(text, key);
    return found ? found + strlen(key) : "";
}

static brazen_status parse_type(const char *text, header *out, brazen_error *err) {
    if (*text == '[')
        return bz_fail(err, BRAZEN_BAD_FILE, "it holds records, expected an array of numbers");
    if (*text++ != '\'') return damaged(err);
    out->big_endian = *text == '>';
    const char *code = *text && strchr("<>|=", *text) ? text + 1 : text;
    const int length = (int)strcspn(code, "'");
    for (int i = 0; i < BZ_COUNT(types); i++)
        if (length == 2 && memcmp(code, types[i].code, 2) == 0) out->tensor.dtype = types[i].dtype;
    if (out->tensor.dtype) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_FILE,
                   "its element type '%.*s' is not a float, integer or bool; convert the array "
                   "with astype() before saving it",
                   (int)bz_min(length, 20), code);
}

static brazen_status parse_shape(const char *text, brazen_shape *out, brazen_error *err) {
    if (*text++ != '(') return damaged(err);
    while (*text != ')') {
        if (!isdigit((unsigned char)*text)) return damaged(err);
        if (out->rank == BRAZEN_MAX_RANK)
            return bz_fail(err, BRAZEN_BAD_FILE, "it has more than %d axes", BRAZEN_MAX_RANK);
        char *end = NULL;
        out->dims[out->rank++] = strtoll(text, &end, 10);
        text = end + (*end == 'L'); // Python 2 wrote long integers so
        text += *text == ',';
    }
    return bz_check_shape(*out, err) == BRAZEN_OK ? BRAZEN_OK : BRAZEN_BAD_FILE;
}

static brazen_status parse_header(const uint8_t *bytes, size_t size, header *out,
                                  brazen_error *err) {
    char text[MAX_HEADER + 1] = "";
    for (size_t i = 0, length = 0; i < size; i++) {
        if (isspace(bytes[i])) continue;
        if (length == MAX_HEADER) return damaged(err);
        text[length++] = (char)(bytes[i] == '"' ? '\'' : bytes[i]);
    }
    const char *order = value_of(text, "'fortran_order':");
    out->fortran_order = strncmp(order, "True", 4) == 0;
    if (!out->fortran_order && strncmp(order, "False", 5) != 0) return damaged(err);
    BZ_TRY(parse_type(value_of(text, "'descr':"), out, err));
    return parse_shape(value_of(text, "'shape':"), &out->tensor.shape, err);
}

// Copies the elements into row-major order and the machine's (little-endian) byte order.
static void rearrange(const header *head, const uint8_t *from, uint8_t *to) {
    const brazen_shape shape = head->tensor.shape;
    const int64_t size = (int64_t)brazen_dtype_size(head->tensor.dtype), count = bz_elements(shape);
    for (int64_t i = 0; i < count; i++) {
        int64_t source = head->fortran_order ? 0 : i;
        for (int64_t axis = shape.rank - 1, rest = i; head->fortran_order && axis >= 0; axis--) {
            source = source * shape.dims[axis] + rest % shape.dims[axis];
            rest /= shape.dims[axis];
        }
        for (int64_t byte = 0; byte < size; byte++)
            to[i * size + byte] = from[source * size + (head->big_endian ? size - 1 - byte : byte)];
        if (head->tensor.dtype == BRAZEN_BOOL) to[i] = to[i] != 0;
    }
}

static brazen_status refuse_other_kind(bz_bytes file, brazen_error *err) {
    if (file.size >= 2 && memcmp(file.data, "PK", 2) == 0)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it is an archive (.npz or .pt); save each array with numpy.save");
    return bz_fail(err, BRAZEN_BAD_FILE, "it is %s; save the array with numpy.save",
                   file.size ? "not a .npy file" : "empty");
}

brazen_status bz_parse_npy(bz_bytes file, bz_arena *arena, brazen_tensor *out, brazen_error *err) {
    *out = (brazen_tensor){0};
    if (!bz_is_npy(file)) return refuse_other_kind(file, err);
    if (file.size < 12) return bz_fail(err, BRAZEN_BAD_FILE, "the file is truncated");
    const int version = file.data[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return bz_fail(err, BRAZEN_BAD_FILE, "its .npy version is %d, expected 1 to 3", version);
    const size_t start = version == 1 ? 10 : 12;
    const size_t length =
        (size_t)bz_load_int(version == 1 ? BRAZEN_U16 : BRAZEN_U32, file.data + 8, 0);
    if (length > file.size - start) return bz_fail(err, BRAZEN_BAD_FILE, "the file is truncated");
    header head = {0};
    BZ_TRY(parse_header(file.data + start, length, &head, err));

    const uint8_t *data = file.data + start + length;
    const size_t bytes = brazen_tensor_bytes(&head.tensor), present = file.size - start - length;
    if (present < bytes)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "the file is truncated: %s %s needs %zu bytes, and %zu are there",
                       brazen_dtype_name(head.tensor.dtype), bz_shape_text(head.tensor.shape).text,
                       bytes, present);
    head.tensor.data = (void *)data;
    if (head.big_endian || head.fortran_order || head.tensor.dtype == BRAZEN_BOOL ||
        (uintptr_t)data % brazen_dtype_size(head.tensor.dtype)) {
        head.tensor.data = bz_alloc(arena, bytes, 1);
        if (!head.tensor.data) return bz_out_of_memory(err);
        rearrange(&head, data, head.tensor.data);
    }
    *out = head.tensor;
    return BRAZEN_OK;
}

brazen_status bz_read_npy(const char *path, bz_arena *arena, brazen_tensor *out,
                          brazen_error *err) {
    bz_bytes file;
    BZ_TRY(bz_map_file(path, &file, err));
    brazen_status status = bz_parse_npy(file, arena, out, err);
    if (status == BRAZEN_OK && (uintptr_t)out->data - (uintptr_t)file.data <= file.size) {
        out->data = bz_copy(arena, out->data, brazen_tensor_bytes(out));
        if (!out->data) status = bz_out_of_memory(err);
    }
    if (status != BRAZEN_OK) bz_write_error_prefix(err, "'%s'", path);
    return bz_finish_reading(&file, status, err);
}

void bz_write_npy_header(FILE *stream, brazen_dtype dtype, brazen_shape shape) {
    const char *code = "f4";
    for (int i = 0; i < BZ_COUNT(types); i++)
        if (types[i].dtype == dtype) code = types[i].code;
    char sizes[22 * BRAZEN_MAX_RANK + 1] = "", text[WRITTEN_HEADER];
    for (int axis = 0, length = 0; axis < shape.rank; axis++)
        length += snprintf(sizes + length, sizeof sizes - (size_t)length, "%lld, ",
                           (long long)shape.dims[axis]);
    snprintf(text, sizeof text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (%s), }",
             code[1] == '1' ? '|' : '<', code, sizes);
    const int length = WRITTEN_HEADER - 10;
    fprintf(stream, MAGIC "%c%c%c%c%-*s\n", 1, 0, length, 0, length - 1, text);
}

void bz_write_npy_data(FILE *stream, const brazen_tensor *tensor) {
    const int64_t count = bz_elements(tensor->shape);
    if (tensor->dtype != BRAZEN_BF16) {
        if (count) fwrite(tensor->data, 1, brazen_tensor_bytes(tensor), stream);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const float wide = (float)bz_load_float(BRAZEN_BF16, tensor->data, i);
        fwrite(&wide, sizeof wide, 1, stream);
    }
}

brazen_status bz_write_npy(const char *path, const brazen_tensor *tensor, brazen_error *err) {
    bz_new_file file;
    BZ_TRY(bz_create_file(path, &file, err));
    bz_write_npy_header(file.stream, tensor->dtype, tensor->shape);
    bz_write_npy_data(file.stream, tensor);
    return bz_commit_file(&file, err);
}
