#include "import/onnx/reader.h"

#include <pb_decode.h>
#include <string.h>

void *bz_onnx_checked(bz_onnx_reader *r, void *memory) {
    if (!memory) brazen_graph_fail(r->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    return memory;
}

static bz_bytes take(bz_bytes *from, size_t size) {
    const bz_bytes taken = {from->data, size};
    *from = (bz_bytes){from->data + size, from->size - size};
    return taken;
}

static bool take_varint(bz_bytes *from, uint64_t *number) {
    pb_istream_t stream = pb_istream_from_buffer(from->data, from->size);
    if (!pb_decode_varint(&stream, number)) return false;
    take(from, from->size - stream.bytes_left);
    return true;
}

// nanopb's own substreams have 32-bit lengths, which a large file outgrows.
bool bz_step_field(bz_field *field) {
    bz_bytes rest = field->rest;
    uint64_t tag, size = 0;
    if (!take_varint(&rest, &tag) || tag < 8 || tag > UINT32_MAX) return false;
    field->number = (uint32_t)(tag >> 3);
    field->type = (pb_wire_type_t)(tag & 7);
    field->integer = 0;
    if (field->type == PB_WT_32BIT) size = 4;
    else if (field->type == PB_WT_64BIT) size = 8;
    else if ((field->type != PB_WT_VARINT && field->type != PB_WT_STRING) ||
             !take_varint(&rest, field->type == PB_WT_VARINT ? &field->integer : &size))
        return false;
    if (size > rest.size) return false;
    field->bytes = take(&rest, size);
    field->rest = rest;
    return true;
}

static void report_damage(bz_onnx_reader *r) {
    brazen_graph_fail(r->graph, BRAZEN_BAD_FILE,
                      "the ONNX file is truncated or damaged; download or export it again");
}

bool bz_next_field(bz_onnx_reader *r, bz_field *field, uint32_t number) {
    while (!bz_onnx_failed(r) && field->rest.size) {
        if (!bz_step_field(field)) report_damage(r);
        else if (field->number == number) return true;
    }
    return false;
}

static bz_field last_field(bz_onnx_reader *r, bz_bytes message, uint32_t number,
                           pb_wire_type_t type) {
    bz_field last = {0};
    BZ_EACH_FIELD (r, field, message, number) {
        if (field.type == type) last = field;
        else report_damage(r);
    }
    return last;
}

bz_bytes bz_bytes_field(bz_onnx_reader *r, bz_bytes message, uint32_t number) {
    return last_field(r, message, number, PB_WT_STRING).bytes;
}

int64_t bz_int_field(bz_onnx_reader *r, bz_bytes message, uint32_t number) {
    return (int64_t)last_field(r, message, number, PB_WT_VARINT).integer;
}

const char *bz_text_of(bz_onnx_reader *r, bz_bytes bytes) {
    if (bytes.size == 0) return "";
    const char *text = bz_onnx_checked(r, bz_copy(&r->arena, bytes.data, bytes.size));
    return text ? text : "";
}

const char *bz_text_field(bz_onnx_reader *r, bz_bytes message, uint32_t number) {
    return bz_text_of(r, bz_bytes_field(r, message, number));
}

int bz_count_fields(bz_onnx_reader *r, bz_bytes message, uint32_t number) {
    int count = 0;
    BZ_EACH_FIELD (r, field, message, number) {
        if (++count == INT_MAX / 2) report_damage(r);
    }
    return count;
}

const char *bz_entry_field(bz_onnx_reader *r, bz_bytes message, uint32_t number, const char *key) {
    BZ_EACH_FIELD (r, entry, message, number) {
        const bz_bytes name = bz_bytes_field(r, entry.bytes, ENTRY_KEY);
        if (name.data && name.size == strlen(key) && memcmp(name.data, key, name.size) == 0)
            return bz_text_field(r, entry.bytes, ENTRY_VALUE);
    }
    return NULL;
}

static bool take_number(bz_bytes *from, size_t width, uint64_t *number) {
    if (width == 0) return take_varint(from, number);
    if (from->size < width) return false;
    memcpy(number, take(from, width).data, width);
    return true;
}

int64_t bz_numbers_field(bz_onnx_reader *r, bz_bytes message, uint32_t number, size_t width,
                         void *to, size_t size, int64_t room) {
    int64_t count = 0;
    BZ_EACH_FIELD (r, field, message, number) {
        uint64_t bits = field.integer;
        for (bool alone = field.type == PB_WT_VARINT; alone || field.bytes.size; alone = false) {
            if (alone ? width != 0 : !take_number(&field.bytes, width, &bits)) {
                report_damage(r);
                return 0;
            }
            if (count < room) memcpy((char *)to + (size_t)count * size, &bits, size);
            count++;
        }
    }
    return count;
}
