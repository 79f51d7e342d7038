#include "runtime/cpu/ops/level_drain.h"

#include "runtime/cpu/chain.h"
#include "runtime/cpu/ops/levels.h"

#include <math.h>

// The next link, if it is of that kind.
static const bz_cpu_link *take(const bz_cpu_link **next, bz_cpu_link_kind kind) {
    return (*next)->kind == kind ? (*next)++ : NULL;
}

bool bz_cpu_find_requantizing(const bz_cpu_call *call, bz_cpu_requantizing *how,
                              const bz_cpu_view **addend) {
    const bz_cpu_chain *chain = call->step->chain;
    const bz_cpu_link *next = chain ? chain->links : NULL;
    if (!next || !take(&next, BZ_LINK_LOAD_SUMS)) return false;
    const bz_cpu_link *level = take(&next, BZ_LINK_LEVEL), *line = take(&next, BZ_LINK_AFFINE);
    const bz_cpu_link *add = take(&next, BZ_LINK_ADD), *clamp = take(&next, BZ_LINK_FLOOR);
    if (!clamp) clamp = take(&next, BZ_LINK_CLAMP);
    const bz_cpu_link *watch = take(&next, BZ_LINK_WATCH),
                      *store = take(&next, BZ_LINK_END_WITH_LEVELS);
    const bz_cpu_site *other = add ? &chain->sites[add->place] : NULL;
    if (!store || chain->sites[store->place].kind != BZ_AT_VIEW ||
        (other && (other->kind != BZ_AT_VIEW || bz_cpu_place_size(other->dtype) != 1)))
        return false;
    *addend = other ? other->view : NULL;
    const float *const scales = bz_cpu_chain_scales(call);
    *how = (bz_cpu_requantizing){.scales = scales,
                                 .bias = scales + call->step->width,
                                 .has_level = level != NULL,
                                 .addend_is_signed = other && other->dtype == BRAZEN_I8,
                                 .is_plain = !level && !line && !add,
                                 .low = level ? level->a : 0,
                                 .high = level ? level->b : 0,
                                 .factor = line ? line->a : 1,
                                 .shift = line ? line->b : 0,
                                 .addend_factor = add ? add->a : 0,
                                 .floor = clamp ? clamp->a : -INFINITY,
                                 .ceiling = clamp ? clamp->b : INFINITY,
                                 .limit = watch ? watch->a : INFINITY,
                                 .zero = store->zero,
                                 .flip = chain->sites[store->place].dtype == BRAZEN_I8,
                                 .table = store->table};
    const float scaled = level                      ? fmaxf(-how->low, how->high)
                         : chain->column_link_count ? INFINITY
                                                    : *bz_cpu_largest_scaled(call);
    const float largest =
        scaled * fabsf(how->factor) + fabsf(how->shift) + 255 * fabsf(how->addend_factor);
    how->is_guarded = clamp || watch || !(largest < 0x1p30F);
    return true;
}

void bz_cpu_multiply_and_drain(const bz_cpu_kernels *kernels, const bz_cpu_level_unit *unit,
                               const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    bz_cpu_drain *const drain = tile->drain;
    const int64_t width = vectors * kernels->lanes;
    bz_cpu_tile one = *tile;
    one.more_panels = 0;
    one.c = drain->sums[0];
    one.c_stride = width;
    bz_cpu_level_block block = {.sum_stride = width,
                                .row_count = rows,
                                .rows = drain->rows,
                                .addend_rows = drain->addend_type ? drain->addend_rows : NULL};
    for (int64_t panel = 0; panel <= tile->more_panels; panel++) {
        const int64_t left = drain->column + panel * width;
        const bool jumps = drain->within->digits > 1;
        for (int64_t i = 0; i < rows && !jumps; i++) {
            if (!block.rows[i]) continue;
            __builtin_prefetch(block.rows[i] + left, 1);
            if (block.addend_rows) __builtin_prefetch(block.addend_rows[i] + left);
        }
        unit->multiply(&one, rows, vectors);
        for (int64_t j = 0; j < width; j += 2 * kernels->lanes) {
            block.sums = one.c + j;
            block.column = left + j;
            block.position = jumps ? bz_layout_at(drain->within, block.column) : block.column;
            drain->overflowed |= kernels->drain_levels(&drain->levels, &block);
        }
        one.b += one.b_step;
        one.start += width;
        one.prefetch += (uintptr_t)(one.prefetch_step * one.segments * one.k_size);
    }
}

void bz_cpu_empty_level_drain(const bz_cpu_kernels *kernels, bz_cpu_drain *drain) {
    const struct bz_cpu_drain_block *block = &drain->waiting;
    if (block->row_count)
        drain->overflowed |= kernels->drain_levels(
            &drain->levels, &(bz_cpu_level_block){drain->sums[0], BZ_DRAIN_COLUMNS,
                                                  block->row_count, block->addend_shift,
                                                  block->shift, block->rows, block->addend_rows});
}
