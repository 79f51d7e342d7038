// An ML Program's block of operations, and the file of weights that goes with it.
#pragma once

#include "export/message.h"

typedef struct {
    bz_out_model *m;
    const brazen_reporter *reporter;
    FILE *weights;
    uint32_t blob_count;
    bz_message operations; // fields of the block
    bz_message operation;  // in the making
    const bz_out_op *op;   // that it is for
} bz_mil_writer;

// A name with its type, as inputs and results are declared.
bz_message bz_mil_variable(bz_out_model *m, const char *name, brazen_dtype dtype,
                           brazen_shape shape);
bz_message bz_mil_entry(bz_out_model *m, const char *key, bz_message value); // of a map

// Arguments of the operation in the making. Each constant becomes an operation before it.
void bz_mil_named(bz_mil_writer *w, const char *parameter, const char *name);
void bz_mil_operands(bz_mil_writer *w, const char *parameter, bz_out_op *const *ops, int count);
void bz_mil_text(bz_mil_writer *w, const char *parameter, const char *text);
// `dtype` is I32 or BOOL.
void bz_mil_list(bz_mil_writer *w, const char *parameter, brazen_dtype dtype,
                 const int64_t *numbers, int count);
void bz_mil_number(bz_mil_writer *w, const char *parameter, brazen_dtype dtype, double number);
void bz_mil_result(bz_mil_writer *w, const char *name, brazen_dtype dtype, brazen_shape shape);
void bz_mil_emit(bz_mil_writer *w, const char *type, const char *name);

// The weights' header, which is written first and again at the end.
void bz_mil_write_header(bz_mil_writer *w);

void bz_write_mil_operations(bz_mil_writer *w); // operations.c
const char *bz_mil_obstacle(const bz_out_model *m, const bz_out_op *op);
