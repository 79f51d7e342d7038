// Tensors, whose elements may be raw bytes, a repeated field or part of another file.
#include "base/number.h"
#include "base/packed_integers.h"
#include "base/shape.h"
#include "import/onnx/onnx.h"
#include "import/onnx/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void unmap(void *file) { bz_unmap_file(file); }

const bz_bytes *bz_onnx_map(bz_onnx_reader *r, const char *path) {
    bz_bytes *file = bz_onnx_checked(r, BZ_NEW(&r->graph->arena, bz_bytes, 1));
    if (!file) return NULL;
    brazen_error error;
    const brazen_status status = bz_map_file(path, file, &error);
    if (status == BRAZEN_OK) brazen_graph_keep(r->graph, unmap, file);
    else brazen_graph_fail(r->graph, status, "%s", error.message);
    bz_add_source_file(r->graph, *file);
    return bz_onnx_failed(r) ? NULL : file;
}

// ---- External data ----

// With its closing slash, and empty for the working folder.
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static bool is_beside(const char *real_path, const char *neighbour) {
    return strncmp(real_path, neighbour, (size_t)folder_length(neighbour)) == 0;
}

static bool climbs(const char *location) {
    for (const char *at = location; (at = strstr(at, "..")); at += 2)
        if ((at == location || at[-1] == '/') && (at[2] == '/' || at[2] == '\0')) return true;
    return location[0] == '/';
}

// Whether `real_path` lies in the folder `relative`, as seen from the one that holds `path`.
static bool is_under(const char *real_path, const char *path, const char *relative) {
    char folder[2 * PATH_MAX], real[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s%s", folder_length(path), path, relative);
    if (!realpath(folder, real)) return false;
    snprintf(folder, sizeof folder, "%s%s", real, real[1] ? "/" : "");
    return is_beside(real_path, folder);
}

// A link may lead to where the model itself really is. In Hugging Face's cache the model links to
// its repository's folder `blobs`, whose large files link on to the `blobs` of the whole cache.
static bool stays_with_model(bz_onnx_reader *r, const char *real_path) {
    char link[PATH_MAX] = "", blob[2 * PATH_MAX], real[PATH_MAX];
    if (is_under(real_path, r->path, ".")) return true;
    if (realpath(r->path, real) && is_beside(real_path, real)) return true;
    if (readlink(r->path, link, sizeof link - 1) < 0 || !strstr(link, "../blobs/")) return false;
    snprintf(blob, sizeof blob, "%.*s%s", *link == '/' ? 0 : folder_length(r->path), r->path, link);
    return is_under(real_path, blob, ".") || is_under(real_path, blob, "../../blobs");
}

brazen_status bz_find_onnx_data_files(bz_bytes file,
                                      brazen_status (*found)(void *user, bz_bytes name),
                                      void *user) {
    static const char key[] = "\x0A\x08location"; // an entry's first field; its value follows
    const uint8_t *end = file.data + file.size;
    for (const uint8_t *at = file.data;
         (at = memmem(at, (size_t)(end - at), key, sizeof key - 1));) {
        at += sizeof key - 1;
        bz_field value = {{at, (size_t)(end - at)}};
        if (bz_step_field(&value) && value.number == ENTRY_VALUE && value.type == PB_WT_STRING)
            BZ_TRY(found(user, value.bytes));
    }
    return BRAZEN_OK;
}

static void list_file(bz_onnx_reader *r, const char *path) {
    json_t *annotations = r->graph->annotations;
    if (!json_object_get(annotations, "files"))
        json_object_set_new(annotations, "files", json_array());
    if (json_array_append_new(json_object_get(annotations, "files"), json_string(path)) != 0)
        bz_onnx_unsupported(r, "the path of the weights file '%s' is not UTF-8; rename it", path);
}

static const bz_bytes *data_file(bz_onnx_reader *r, const char *location) {
    const bz_bytes *file = bz_dict_get(&r->data_files, location);
    if (file) return file;
    const char *path = bz_onnx_checked(
        r, bz_format(&r->arena, "%.*s%s", folder_length(r->path), r->path, location));
    if (!path) return NULL;
    char real[PATH_MAX];
    if (!climbs(location) && !realpath(path, real))
        brazen_graph_fail(r->graph, BRAZEN_BAD_FILE,
                          "its weights are in '%s', which cannot be opened (%s); keep that file "
                          "beside the model, under that name",
                          path, strerror(errno));
    else if (climbs(location) || !stays_with_model(r, real))
        brazen_graph_fail(r->graph, BRAZEN_BAD_FILE,
                          "its weights are in '%s', which leads out of the model's folder; save "
                          "the model with its external data beside it",
                          location);
    else file = bz_onnx_map(r, path);
    if (!file) return NULL;
    list_file(r, path);
    if (!bz_dict_set(&r->arena, &r->data_files, location, (void *)file)) bz_onnx_checked(r, NULL);
    return file;
}

static uint64_t size_entry(bz_onnx_reader *r, bz_bytes message, const char *key, uint64_t usual) {
    const char *text = bz_entry_field(r, message, TENSOR_EXTERNAL, key);
    if (!text) return usual;
    if (!*text || text[strspn(text, "0123456789")])
        bz_onnx_invalid(r, "an external tensor has the %s '%s'", key, text);
    return strtoull(text, NULL, 10);
}

static bz_bytes external_bytes(bz_onnx_reader *r, bz_bytes message, const brazen_tensor *tensor) {
    const char *location = bz_entry_field(r, message, TENSOR_EXTERNAL, "location");
    if (!location || !*location) {
        bz_onnx_invalid(r, "the external tensor '%s' names no file", tensor->name);
        return (bz_bytes){0};
    }
    const uint64_t offset = size_entry(r, message, "offset", 0);
    const uint64_t length = size_entry(r, message, "length", brazen_tensor_bytes(tensor));
    const bz_bytes *file = data_file(r, location);
    if (!file || length == 0) return (bz_bytes){0};
    if (offset <= file->size && length <= file->size - offset)
        return (bz_bytes){file->data + offset, length};
    brazen_graph_fail(r->graph, BRAZEN_BAD_FILE,
                      "'%s' ends before the tensor '%s' does: it is truncated, or belongs to "
                      "another model",
                      location, tensor->name);
    return (bz_bytes){0};
}

// ---- Elements in the message ----

// Types narrower than their field, 16-bit floats among them, lie in its low bytes.
static bz_bytes listed_bytes(bz_onnx_reader *r, bz_bytes message, brazen_dtype dtype) {
    const size_t size = brazen_dtype_size(dtype);
    const size_t width = dtype == BRAZEN_F32 || dtype == BRAZEN_F64 ? size : 0;
    uint32_t number = TENSOR_INT32S;
    if (width) number = dtype == BRAZEN_F32 ? TENSOR_FLOATS : TENSOR_DOUBLES;
    if (dtype == BRAZEN_I64) number = TENSOR_INT64S;
    if (dtype == BRAZEN_U32 || dtype == BRAZEN_U64) number = TENSOR_UINT64S;
    bz_field only = {message};
    if (width && bz_count_fields(r, message, number) == 1 && bz_next_field(r, &only, number))
        return only.bytes;
    const int64_t count = bz_numbers_field(r, message, number, width, NULL, 0, 0);
    void *data = bz_onnx_checked(r, bz_alloc(&r->graph->arena, (size_t)count + 1, size));
    if (!data) return (bz_bytes){0};
    bz_numbers_field(r, message, number, width, data, size, count);
    return (bz_bytes){data, (size_t)count * size};
}

static void *unpack(bz_onnx_reader *r, const uint8_t *packed, int64_t count,
                    bz_onnx_small_type type) {
    uint8_t *bytes = bz_onnx_checked(r, bz_alloc(&r->graph->arena, (size_t)count + 1, 1));
    const char *key = bz_onnx_checked(r, bz_format(&r->arena, "%p", (void *)bytes));
    if (!bytes || !key) return NULL;
    bz_unpack_integers(bytes, packed, count, type.bits, type.held_as == BRAZEN_I8);
    if (!bz_dict_set(&r->arena, &r->small_types, key,
                     bz_onnx_checked(r, bz_copy(&r->arena, &type, sizeof type))))
        bz_onnx_checked(r, NULL);
    return bytes;
}

int bz_onnx_small_bits(const bz_onnx_reader *r, const brazen_value *value) {
    char key[32];
    snprintf(key, sizeof key, "%p", value ? value->tensor.data : NULL);
    const bz_onnx_small_type *type = bz_dict_get(&r->small_types, key);
    return type ? type->bits : 0;
}

brazen_tensor bz_onnx_tensor(bz_onnx_reader *r, bz_bytes message, const char *name) {
    const int64_t code = bz_int_field(r, message, TENSOR_TYPE);
    const bz_onnx_small_type small = bz_small_type_of_onnx(code);
    brazen_tensor tensor = {name, small.bits ? small.held_as : bz_dtype_of_onnx(code)};
    const int64_t rank = bz_numbers_field(r, message, TENSOR_DIMS, 0, tensor.shape.dims,
                                          sizeof(int64_t), BRAZEN_MAX_RANK);
    tensor.shape.rank = rank < INT_MAX ? (int)rank : INT_MAX;
    brazen_error error;
    const brazen_status status = bz_check_shape(tensor.shape, &error);
    if (status != BRAZEN_OK)
        brazen_graph_fail(r->graph, status, "tensor '%s': %s", name, error.message);
    if (!tensor.dtype)
        bz_onnx_unsupported(r, "tensor '%s' has the element type %s, which is not supported", name,
                            bz_onnx_type_name(code));
    if (bz_onnx_failed(r)) return (brazen_tensor){0};

    const int64_t count = bz_elements(tensor.shape);
    brazen_tensor stored = tensor;
    if (small.bits) stored.shape = BZ_SHAPE(bz_ceil_div(count * small.bits, 8));
    bz_bytes bytes = bz_bytes_field(r, message, TENSOR_RAW);
    if (bz_int_field(r, message, TENSOR_IS_EXTERNAL)) bytes = external_bytes(r, message, &stored);
    else if (bytes.size == 0) bytes = listed_bytes(r, message, tensor.dtype);
    if (bytes.size != brazen_tensor_bytes(&stored))
        bz_onnx_invalid(r, "tensor '%s' (%s, %s) needs %zu bytes, but has %zu", name,
                        bz_onnx_type_name(code), bz_shape_text(tensor.shape).text,
                        brazen_tensor_bytes(&stored), bytes.size);
    tensor.data =
        small.bits && !bz_onnx_failed(r) ? unpack(r, bytes.data, count, small) : (void *)bytes.data;
    return tensor;
}
