// Protobuf messages, built in the model's memory. A zeroed one is empty.
#pragma once

#include "export/model.h"

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} bz_message;

void bz_put_raw(bz_out_model *m, bz_message *to, const void *data, size_t size);
void bz_put_varint(bz_out_model *m, bz_message *to, int64_t number); // alone, for a packed list
void bz_put_int(bz_out_model *m, bz_message *to, uint32_t field, int64_t number);
void bz_put_float(bz_out_model *m, bz_message *to, uint32_t field, float number);
// The start of a field whose `size` bytes follow.
void bz_put_length(bz_out_model *m, bz_message *to, uint32_t field, uint64_t size);
void bz_put_text(bz_out_model *m, bz_message *to, uint32_t field, const char *text);
void bz_put_message(bz_out_model *m, bz_message *to, uint32_t field, bz_message inner);
// Messages of one field.
bz_message bz_holding(bz_out_model *m, uint32_t field, bz_message inner);
bz_message bz_holding_int(bz_out_model *m, uint32_t field, int64_t number);
bz_message bz_holding_text(bz_out_model *m, uint32_t field, const char *text);
