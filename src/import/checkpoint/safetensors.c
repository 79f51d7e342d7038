// The safetensors format: the header's length, a JSON header, and the tensors back to back.
#include "base/json.h"
#include "base/number.h"
#include "base/shape.h"
#include "import/checkpoint/formats.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    int64_t begin, end;
} span;

static brazen_status read_type_and_shape(json_t *entry, bz_arena *arena, bz_stored_tensor *tensor,
                                         brazen_error *err) {
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    json_t *shape = json_object_get(entry, "shape");
    if (!type || !json_is_array(shape))
        return bz_fail(err, BRAZEN_BAD_FILE, "it has no type or no shape");
    if (json_array_size(shape) > BRAZEN_MAX_RANK)
        return bz_fail(err, BRAZEN_UNSUPPORTED, "it has more than %d axes", BRAZEN_MAX_RANK);
    tensor->type_name = bz_strdup(arena, type);
    if (!tensor->type_name) return bz_out_of_memory(err);
    for (brazen_dtype dtype = 1; (int)dtype < BZ_DTYPE_END; dtype++)
        if (strcasecmp(type, brazen_dtype_name(dtype)) == 0) tensor->dtype = dtype;
    tensor->shape.rank = (int)json_array_size(shape);
    for (int i = 0; i < tensor->shape.rank; i++) {
        json_t *size = json_array_get(shape, (size_t)i);
        tensor->shape.dims[i] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return bz_check_shape(tensor->shape, err);
}

static brazen_status read_entry(bz_checkpoint *checkpoint, const char *name, json_t *entry,
                                bz_bytes data, span *bytes, brazen_error *err) {
    bz_stored_tensor *tensor = BZ_PUSH(&checkpoint->arena, &checkpoint->tensors);
    name = bz_strdup(&checkpoint->arena, name);
    if (!tensor || !name) return bz_out_of_memory(err);
    *tensor = (bz_stored_tensor){.group = "", .key = name, .name = name};
    BZ_TRY(read_type_and_shape(entry, &checkpoint->arena, tensor, err));
    json_int_t begin, end;
    if (json_unpack(entry, "{s:[II!]}", "data_offsets", &begin, &end) != 0 || begin < 0 ||
        end < begin)
        return bz_fail(err, BRAZEN_BAD_FILE, "its offsets are damaged");
    if ((uint64_t)end > data.size)
        return bz_fail(err, BRAZEN_BAD_FILE, "the file is cut short; copy or download it again");
    if (tensor->dtype &&
        end - begin != bz_elements(tensor->shape) * (int64_t)brazen_dtype_size(tensor->dtype))
        return bz_fail(err, BRAZEN_BAD_FILE, "its %lld bytes do not fit its shape, %s", end - begin,
                       bz_shape_text(tensor->shape).text);
    *bytes = (span){begin, end};
    bz_set_dense_strides(tensor);
    return bz_place_tensor(tensor, (bz_bytes){data.data + begin, (size_t)(end - begin)}, 0, err);
}

static int compare_spans(const void *left, const void *right) {
    const span *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static brazen_status read_entries(bz_checkpoint *checkpoint, json_t *header, bz_bytes data,
                                  brazen_error *err) {
    span *spans = BZ_NEW(&checkpoint->arena, span, json_object_size(header));
    if (!spans) return bz_out_of_memory(err);
    size_t count = 0;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, "__metadata__") == 0) continue;
        const brazen_status status =
            read_entry(checkpoint, name, entry, data, &spans[count++], err);
        if (status != BRAZEN_OK) return bz_prefix(err, status, "tensor '%s'", name);
    }
    // Bytes that were inserted or lost on the way would otherwise shift the weights unnoticed.
    qsort(spans, count, sizeof *spans, compare_spans);
    int64_t covered = 0;
    size_t next = 0;
    while (next < count && spans[next].begin == covered) covered = spans[next++].end;
    if (next < count || (size_t)covered != data.size)
        return bz_fail(err, BRAZEN_BAD_FILE, "it is damaged: its tensors overlap or leave gaps");
    return BRAZEN_OK;
}

brazen_status bz_read_safetensors(bz_checkpoint *checkpoint, bz_bytes file, brazen_error *err) {
    uint64_t length;
    bz_bytes text;
    BZ_TRY(bz_take_number(&file, 8, &length, err));
    if (length > BZ_MAX_JSON_BYTES) return bz_fail(err, BRAZEN_BAD_FILE, "its header is too large");
    BZ_TRY(bz_take_bytes(&file, length, &text, err));
    json_t *header;
    brazen_status status =
        bz_json_parse(text.data, text.size, JSON_REJECT_DUPLICATES, BRAZEN_BAD_FILE, &header, err);
    if (status != BRAZEN_OK) return bz_prefix(err, status, "its header");
    status = read_entries(checkpoint, header, file, err);
    json_decref(header);
    return status;
}
