// Points a matrix unit's drain at a step's output.
#pragma once

#include "runtime/cpu/ops/product.h"

// Where each of a task's rows starts, and which column of them is the task's first.
typedef struct {
    char *output[BZ_MOST_TASK_ROWS];
    const char *addend[BZ_MOST_TASK_ROWS];
    int64_t column;
} bz_cpu_drain_rows;

// False if a drain cannot do the step's epilogue, which never depends on the block. The block's
// rows are the product's, and its columns the result's.
bool bz_cpu_open_drain(const bz_cpu_call *call, const bz_cpu_product *product, bz_cpu_block block,
                       bz_cpu_drain *drain, bz_cpu_drain_rows *rows);
void bz_cpu_close_drain(const bz_cpu_call *call, bz_cpu_drain *drain);
