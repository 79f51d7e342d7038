// Runs a chain on a block. What does not lie as the links need it passes through a room.
#include "runtime/cpu/chain.h"

#include "runtime/cpu/noted_range.h"

#include <string.h>

#define ROOM_FLOATS 4096
#define SLOT_FLOATS (BZ_LINK_VECTORS * BZ_MAX_LANES)
_Static_assert((ROOM_FLOATS + SLOT_FLOATS) * BZ_MAX_PLACES <= BZ_CPU_TERM_FLOATS, "each has room");

// `data` is NULL for a view that is no matrix on this block.
static bz_cpu_matrix find_matrix(const bz_cpu_call *call, const bz_cpu_site *site,
                                 bz_cpu_block block, bz_cpu_matrix result) {
    switch (site->kind) {
    case BZ_AT_VIEW: return bz_cpu_as_matrix(call, site->view, block);
    case BZ_AT_RESULT: return result;
    case BZ_AT_SCALES: return bz_cpu_float_rows(bz_cpu_chain_scales(call) + block.column, 0);
    case BZ_AT_BIAS:
        return bz_cpu_float_rows(bz_cpu_chain_scales(call) + call->step->width + block.column, 0);
    default: return (bz_cpu_matrix){BRAZEN_F32, (void *)&site->number};
    }
}

// Narrow rows are joined into one, so they must lie end to end.
static bool suits_links(const bz_cpu_site *site, bz_cpu_matrix matrix, bz_cpu_block block,
                        int lanes) {
    const bool is_wider = site->dtype == BRAZEN_BF16 && matrix.dtype == BRAZEN_F32;
    if (!matrix.data || (matrix.dtype != site->dtype && !is_wider)) return false;
    const bool repeats = matrix.column_stride == 0 && site->dtype == BRAZEN_F32 && !site->is_output;
    if (block.columns >= lanes) return repeats || matrix.column_stride == 1;
    if (repeats) return matrix.row_stride == 0;
    return matrix.column_stride == 1 && matrix.row_stride == block.columns &&
           block.rows * block.columns >= lanes;
}

static void fill_room(const bz_cpu_call *call, const bz_cpu_site *site, bz_cpu_block block,
                      bz_cpu_matrix from, bz_cpu_matrix room) {
    const bz_cpu_kernels *kernels = call->step->kernels;
    if (from.data) bz_cpu_copy(kernels, room, from, block.rows, block.columns);
    else bz_cpu_read(call, site->view, block, room);
    // Spare lanes repeat a real one, so that they raise no overflow of their own.
    const int64_t size = bz_cpu_place_size(room.dtype);
    for (int64_t lane = block.rows * block.columns; lane < kernels->lanes; lane++)
        memcpy((char *)room.data + lane * size, room.data, (size_t)size);
}

static void run_part(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                     bz_cpu_matrix result) {
    const bz_cpu_chain *chain = call->step->chain;
    const int lanes = call->step->kernels->lanes;
    bz_cpu_chain_block work; // too large to clear
    work.links = chain->links;
    work.has_sums = call->step->gives_sums;
    bz_cpu_range_bits range = {0};
    work.range = chain->notes_range ? &range : NULL;
    work.place_count = chain->site_count;
    work.watches_bf16 = call->notes_overflow;
    work.rows = block.columns < lanes ? 1 : block.rows;
    work.columns =
        block.columns < lanes ? bz_max(lanes, block.rows * block.columns) : block.columns;

    unsigned waiting_outputs = 0;
    for (int i = 0; i < chain->site_count; i++) {
        const bz_cpu_site *site = &chain->sites[i];
        const bz_cpu_matrix room = {site->dtype == BRAZEN_BF16 ? BRAZEN_F32 : site->dtype,
                                    thread->terms + i * ROOM_FLOATS, block.columns, 1};
        if (site->kind == BZ_AT_SLOT) {
            char *slot = (char *)(thread->terms + BZ_MAX_PLACES * ROOM_FLOATS + i * SLOT_FLOATS);
            work.places[i] = (bz_cpu_place){slot, site->dtype, .is_slot = true};
            continue;
        }
        if (site->kind == BZ_AT_NOTHING) {
            work.places[i] = (bz_cpu_place){0};
            continue;
        }
        bz_cpu_matrix matrix = find_matrix(call, site, block, result);
        // One level for the whole block, such as a zero point that is found in each run.
        if (matrix.data && matrix.dtype != BRAZEN_F32 && (!matrix.row_stride || block.rows == 1) &&
            !matrix.column_stride && !site->is_output) {
            *(float *)room.data = (float)bz_load_float(matrix.dtype, matrix.data, 0);
            matrix = (bz_cpu_matrix){BRAZEN_F32, room.data};
        } else if (!suits_links(site, matrix, block, lanes)) {
            if (site->is_output) waiting_outputs |= 1U << i;
            else fill_room(call, site, block, matrix, room);
            matrix = room;
        }
        const int64_t size = bz_cpu_place_size(matrix.dtype);
        work.places[i] = (bz_cpu_place){matrix.data,
                                        matrix.dtype,
                                        false,
                                        matrix.row_stride * size,
                                        matrix.column_stride * size,
                                        site->kind == BZ_AT_VIEW && matrix.data != room.data &&
                                            !call->diversion.data};
    }
    if (call->step->kernels->run_chain(&work)) bz_cpu_note_fault(call, BZ_FAULT_OVERFLOW);
    if (work.range) bz_cpu_note_range(call, range);
    for (int i = 0; waiting_outputs >> i; i++)
        if (waiting_outputs >> i & 1)
            bz_cpu_write(
                call, chain->sites[i].view, block,
                (bz_cpu_matrix){work.places[i].dtype, work.places[i].data, block.columns, 1});
}

void bz_cpu_run_chain(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                      bz_cpu_matrix result) {
    if (block.rows * block.columns <= ROOM_FLOATS) {
        run_part(call, thread, block, result);
        return;
    }
    const int64_t columns = bz_min(block.columns, ROOM_FLOATS), most = ROOM_FLOATS / columns;
    const int64_t rows = bz_ceil_div(block.rows, bz_ceil_div(block.rows, most));
    for (int64_t i = 0; i < block.rows; i += rows)
        for (int64_t j = 0; j < block.columns; j += columns)
            run_part(call, thread,
                     (bz_cpu_block){block.row + i, bz_min(rows, block.rows - i), block.column + j,
                                    bz_min(columns, block.columns - j)},
                     result.data ? bz_cpu_shifted(result, i, j) : result);
}
