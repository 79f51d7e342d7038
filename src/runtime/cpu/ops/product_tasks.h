// How a product's result is cut into tasks.
//
// A core fetches from beyond its own cache so slowly that, with many cores, fetching can outlast
// multiplying. So each thread's share is one rectangle, shaped to read the least of both sides.
#pragma once

#include "runtime/cpu/ops/product.h"

typedef struct {
    bool skips_zeros;
    int64_t row_unit, column_unit;
    int64_t shares;                     // of each group; any beyond the grid are empty
    int64_t shares_down, shares_across; // that grid
    int64_t down, across;               // the tasks in a share
} bz_cpu_product_tasks;

bz_cpu_product_tasks bz_cpu_cut_product(const bz_cpu_call *call, const bz_cpu_product *product,
                                        bool may_skip_zeros);

static inline int64_t bz_cpu_tasks_in_group(const bz_cpu_product_tasks *tasks) {
    return tasks->shares * tasks->down * tasks->across;
}
// `index` counts within a group. The block may be empty.
bz_cpu_block bz_cpu_task_block(const bz_cpu_product *product, const bz_cpu_product_tasks *tasks,
                               int64_t index);
