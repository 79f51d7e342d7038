// In a dynamically quantised file, each product's result goes through a scale and shifts that are
// found in the run. They are the same down each column, so they are joined once, into one of each.
#include "runtime/cpu/chain.h"

#include <string.h>

#define FEWEST_ROWS 16 // that repay it

static bool is_column_link(const bz_cpu_chain *chain, const bz_cpu_link *link) {
    if (link->kind == BZ_LINK_AFFINE) return true;
    const bz_cpu_site *site = &chain->sites[link->place];
    if ((link->kind != BZ_LINK_ADD && link->kind != BZ_LINK_MULTIPLY) || site->kind != BZ_AT_VIEW ||
        !site->view->splits)
        return false;
    for (int digit = 0; digit < site->view->rows.digits; digit++)
        if (site->view->rows.strides[digit]) return false;
    return true;
}

// Blocks then need not find its place.
static void forget_if_unread(bz_cpu_chain *chain, const bz_cpu_link *column_link) {
    for (int i = 0; i < chain->link_count; i++)
        if (chain->links[i].place == column_link->place) return;
    if (column_link->kind != BZ_LINK_AFFINE) chain->sites[column_link->place].kind = BZ_AT_NOTHING;
}

void bz_cpu_find_column_links(bz_cpu_step *step, bz_cpu_chain *chain) {
    bz_cpu_link *const links = chain->links;
    int count = 0;
    while (count < BZ_MAX_COLUMN_LINKS && is_column_link(chain, &links[1 + count])) count++;
    if (links->kind != BZ_LINK_LOAD_SUMS || count == 0 ||
        bz_elements(step->shape) < FEWEST_ROWS * step->width)
        return;
    memcpy(chain->column_links, links + 1, (size_t)count * sizeof *links);
    memmove(links + 1, links + 1 + count, (size_t)(chain->link_count - count) * sizeof *links);
    chain->link_count -= count;
    chain->column_link_count = count;
    for (int i = 0; i < count; i++) forget_if_unread(chain, &chain->column_links[i]);
    chain->columns_at = bz_cpu_reserve(&step->shared_floats, 3 * step->width);
}

void bz_cpu_run_column_links(const bz_cpu_call *call) {
    const bz_cpu_chain *chain = call->step->chain;
    if (!chain || !chain->column_link_count) return;
    const int64_t width = call->step->width;
    float *const scales = call->shared + chain->columns_at, *const bias = scales + width,
                 *const y = bias + width;
    memcpy(scales, bz_cpu_scales(call), 2 * (size_t)width * sizeof *scales);
    for (const bz_cpu_link *link = chain->column_links;
         link < chain->column_links + chain->column_link_count; link++) {
        if (link->kind != BZ_LINK_AFFINE)
            bz_cpu_read(call, chain->sites[link->place].view, (bz_cpu_block){0, 1, 0, width},
                        bz_cpu_float_rows(y, 0));
        const float a = link->a, b = link->b;
        if (link->kind == BZ_LINK_ADD) {
#pragma omp simd
            for (int64_t j = 0; j < width; j++) bias[j] += y[j] * a;
        } else if (link->kind == BZ_LINK_MULTIPLY) {
#pragma omp simd
            for (int64_t j = 0; j < width; j++) scales[j] *= y[j], bias[j] *= y[j];
        } else {
#pragma omp simd
            for (int64_t j = 0; j < width; j++) scales[j] *= a, bias[j] = bias[j] * a + b;
        }
    }
}
