#include "compile/cuda/hopper/warpgroups.h"

#include "base/number.h"
#include "compile/cuda/codegen.h"

#include <inttypes.h>
#include <string.h>

// A multiprocessor has four quarters, each with 512 registers for every lane of its warps.
static int registers_for(int warps) {
    return (int)bz_min(512 / bz_ceil_div(warps, 4) / 8 * 8, 248);
}

bool bz_plan_warpgroups(int groups, int occupancy, int needed, bz_warpgroups *out) {
    *out = (bz_warpgroups){.threads = 128 * groups + 64,
                           .occupancy = occupancy,
                           .registers = registers_for(occupancy * (4 * groups + 2))};
    if (needed > out->registers && occupancy == 1 && groups > 1) {
        // Only a whole warpgroup can give up registers.
        const int pool = registers_for(4 * groups + 4) * (groups + 1);
        out->threads = 128 * groups + 128;
        out->registers = (pool - 32) / groups / 8 * 8;
        out->given = pool - groups * out->registers;
    }
    return needed <= out->registers;
}

int bz_shared_bytes_at(const bz_target *gpu, int occupancy) {
    const int reserved = 1024; // by the driver, for each block
    return (gpu->shared_bytes + reserved) / occupancy - reserved;
}

static bool is_integer(const char *type) { return type[0] == 's' || type[0] == 'u'; }

const char *bz_sum_type(const char *type) { return is_integer(type) ? "int" : "float"; }

// wgmma names every register of its sums, so each width needs its own wrapper.
void bz_write_mma(FILE *source, const char *name, const char *type, int columns, bz_mma_form form) {
    const bool from_registers = form != BZ_FROM_SHARED;
    const bool transposed = form == BZ_FROM_REGISTERS_BY_TRANSPOSED;
    const bool has_16_bits = strstr(type, "16"); // only those can be transposed
    const int sums = columns / 2, k = has_16_bits ? 16 : strcmp(type, "tf32") == 0 ? 8 : 32;
    fprintf(source, "INLINE void %s(%s (&d)[%d], %s, u64 b, int add) {\n", name, bz_sum_type(type),
            sums, from_registers ? "const u32 (&a)[4]" : "u64 a");
    fprintf(source,
            "asm volatile(\"{ .reg .pred p; setp.ne.b32 p, %%%d, 0; "
            "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {",
            sums, columns, k, is_integer(type) ? "s32" : "f32", type,
            is_integer(type) ? "s8" : type);
    for (int i = 0; i < sums; i++) fprintf(source, "%s%%%d", i ? "," : "", i);
    if (from_registers)
        fprintf(source, "}, {%%%d,%%%d,%%%d,%%%d}", sums + 2, sums + 3, sums + 4, sums + 5);
    else fprintf(source, "}, %%%d", sums + 2);
    fprintf(source, ", %%%d, p%s", sums + 1, is_integer(type) ? "" : ", 1, 1");
    if (has_16_bits) fprintf(source, "%s, %d", from_registers ? "" : ", 0", transposed);
    fputs("; }\" :", source);
    for (int i = 0; i < sums; i++)
        fprintf(source, "%s\"+%c\"(d[%d])", i ? "," : "", is_integer(type) ? 'r' : 'f', i);
    fprintf(source, " : \"r\"(add), \"l\"(b), %s);\n}\n",
            from_registers ? "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])" : "\"l\"(a)");
}

void bz_write_hopper_prelude(FILE *source, const bz_warpgroups *warpgroups,
                             const bz_definition *constants) {
    fprintf(source, "enum { OCCUPANCY = %d, TAKEN_REGISTERS = %d, GIVEN_REGISTERS = %d",
            warpgroups->occupancy, warpgroups->given ? warpgroups->registers : 0,
            warpgroups->given);
    for (; constants->name; constants++)
        fprintf(source, ", %s = %" PRId64, constants->name, constants->value);
    fprintf(source, " };\n%s%s", bz_cuda_source("fragments.cuh"), bz_cuda_source("hopper.cuh"));
}

bool bz_hopper_can_map(bz_view view, int64_t columns) {
    bz_layout rows, within;
    const int piece = bz_piece_elements(view.value->dtype);
    if (view.value->elements > INT32_MAX || columns % piece ||
        !bz_layout_split(&view.layout, columns, &rows, &within) ||
        !bz_layout_is_contiguous(&within) || rows.digits > 3 || rows.offset % piece)
        return false;
    for (int digit = 0; digit < rows.digits; digit++)
        if (rows.strides[digit] <= 0 || rows.strides[digit] % piece) return false;
    return true;
}

bool bz_map_of_view(bz_view view, bz_tensor_map *map) {
    int64_t strides[4];
    if (!bz_hopper_can_map(view, view.shape.dims[3]) ||
        !bz_layout_strides(&view.layout, view.shape, strides))
        return false;
    const int size = (int)brazen_dtype_size(view.value->dtype);
    *map = (bz_tensor_map){.offset = size * view.layout.offset,
                           .element_bytes = size,
                           .rank = 4,
                           .box = {BZ_STEP_BYTES / size, 1, 1, 1}};
    for (int axis = 0; axis < 4; axis++) {
        map->sizes[axis] = view.shape.dims[3 - axis];
        // An axis of size 1 has no stride of its own, but the driver wants one.
        map->strides[axis] = axis == 0 || strides[3 - axis]
                                 ? size * strides[3 - axis]
                                 : map->strides[axis - 1] * map->sizes[axis - 1];
    }
    return true;
}
