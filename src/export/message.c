#include "export/message.h"

#include <pb_encode.h>
#include <string.h>

#define LONGEST_VARINT 10

void bz_put_raw(bz_out_model *m, bz_message *to, const void *data, size_t size) {
    if (size == 0) return;
    if (size > to->capacity - to->size) {
        const size_t capacity = 2 * to->size + size + LONGEST_VARINT;
        uint8_t *larger = bz_out_checked(m, bz_alloc(&m->graph->arena, capacity, 1));
        if (!larger) return;
        if (to->size) memcpy(larger, to->data, to->size);
        *to = (bz_message){larger, to->size, capacity};
    }
    memcpy(to->data + to->size, data, size);
    to->size += size;
}

void bz_put_varint(bz_out_model *m, bz_message *to, int64_t number) {
    pb_byte_t bytes[LONGEST_VARINT];
    pb_ostream_t stream = pb_ostream_from_buffer(bytes, sizeof bytes);
    pb_encode_varint(&stream, (uint64_t)number);
    bz_put_raw(m, to, bytes, stream.bytes_written);
}

static void put_tag(bz_out_model *m, bz_message *to, uint32_t field, pb_wire_type_t type) {
    bz_put_varint(m, to, (int64_t)field << 3 | type);
}

void bz_put_int(bz_out_model *m, bz_message *to, uint32_t field, int64_t number) {
    put_tag(m, to, field, PB_WT_VARINT);
    bz_put_varint(m, to, number);
}

void bz_put_float(bz_out_model *m, bz_message *to, uint32_t field, float number) {
    put_tag(m, to, field, PB_WT_32BIT);
    bz_put_raw(m, to, &number, sizeof number);
}

void bz_put_length(bz_out_model *m, bz_message *to, uint32_t field, uint64_t size) {
    put_tag(m, to, field, PB_WT_STRING);
    bz_put_varint(m, to, (int64_t)size);
}

void bz_put_text(bz_out_model *m, bz_message *to, uint32_t field, const char *text) {
    bz_put_length(m, to, field, strlen(text));
    bz_put_raw(m, to, text, strlen(text));
}

void bz_put_message(bz_out_model *m, bz_message *to, uint32_t field, bz_message inner) {
    bz_put_length(m, to, field, inner.size);
    bz_put_raw(m, to, inner.data, inner.size);
}

bz_message bz_holding(bz_out_model *m, uint32_t field, bz_message inner) {
    bz_message outer = {0};
    bz_put_message(m, &outer, field, inner);
    return outer;
}

bz_message bz_holding_int(bz_out_model *m, uint32_t field, int64_t number) {
    bz_message outer = {0};
    bz_put_int(m, &outer, field, number);
    return outer;
}

bz_message bz_holding_text(bz_out_model *m, uint32_t field, const char *text) {
    bz_message outer = {0};
    bz_put_text(m, &outer, field, text);
    return outer;
}
