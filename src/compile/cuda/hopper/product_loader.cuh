// The loading warps of hopper_product.cu. One lane of each fills a ring of stages.
template <int columns, int bn, int width>
INLINE void load_weight_rows(u32 to, const TensorMap &map, u32 full, int first_k, u32 row) {
    if (width != 8 || columns % 32 == 0) return load_tile(to, map, full, first_k, row);
    UNROLL
    for (int i = 0; i < bn; i += 32)
        load_tile(to + 128 * i, map, full, first_k, 0, (row + i) / 8, 0);
}

INLINE u32 plane_of(u32 chunk) { return PLANES > 1 ? chunk / PLANE_CHUNKS : 0; }
INLINE u32 channel_of(u32 chunk) { return (chunk - plane_of(chunk) * PLANE_CHUNKS) * STEP_K; }

INLINE void load_step_weights(const Maps &maps, u32 to, u32 full, u32 step, int column) {
    const bool is_side = SIDE_CHANNELS && step >= MAIN_PARTS;
    const TensorMap &map = is_side ? *maps.at[SIDE_W_MAP] : *maps.at[W_MAP];
    // A last chunk may run into the next tap's weights, where it meets zeros.
    const int first_k = is_side ? (step - MAIN_PARTS) * STEP_K
                                : (step % TAPS * PLANES + plane_of(step / TAPS)) * CHANNELS +
                                      channel_of(step / TAPS);
    barrier_expect(full, W_BYTES);
    UNROLL
    for (int plane = 0; plane <= SPLIT; plane++, to += PLANE_BYTES) {
        const u32 row = plane * COLUMNS + column, half = blockIdx.z * (BN / 2);
        if (PAIRED) load_tile_for_pair(to + 128 * half, map, full, first_k, row + half);
        else load_weight_rows<COLUMNS, BN, WIDTH>(to, map, full, first_k, row);
    }
}

// What the second product multiplies one tile of results by.
template <class Stages>
INLINE void load_second_weights(const Maps &maps, u32 base, Stages &ring, int column) {
#pragma unroll 1
    for (u32 i = 0; i < SECOND_TILES * CARRIED_CHUNKS; i++, ring.advance()) {
        const u32 full = base + SECOND_FULL + 8 * ring.slot;
        barrier_wait(base + SECOND_EMPTY + 8 * ring.slot, ring.parity ^ 1);
        barrier_expect(full, SECOND_BYTES);
        load_weight_rows<SECOND_COLUMNS, SECOND_BN, SECOND_WIDTH>(
            base + SECOND_AT + ring.slot * SECOND_BYTES, *maps.at[SECOND_MAP], full,
            column + i % CARRIED_CHUNKS * (128 / CARRIED_BYTES), i / CARRIED_CHUNKS * SECOND_BN);
    }
}

INLINE void load_weights(const Maps &maps, u32 base, const Hints &hints) {
    Ring<STAGES> ring(0);
    Ring<SECOND_COLUMNS ? SECOND_STAGES : 1> second_ring(0);
    if (SIDE_CHANNELS) prefetch_map(*maps.at[SIDE_W_MAP]);
    for (u32 turn = 0; has_turn(turn); turn++) {
        const int column = Tile(turn, hints).column;
        const bool loads_first = !RESIDENT || turn < SWEEP;
        const bool loads_second = SECOND_COLUMNS && (!SECOND_RESIDENT || turn < SWEEP);
        if (!loads_first && !loads_second) break;
#pragma unroll 1
        for (u32 step = first_part() * PART_STEPS; loads_first && step < end_part() * PART_STEPS;
             step++, ring.advance()) {
            barrier_wait(base + W_EMPTY + 8 * ring.slot, ring.parity ^ 1);
            load_step_weights(maps, base + ring.slot * W_BYTES, base + W_FULL + 8 * ring.slot, step,
                              column);
        }
        if (loads_second) load_second_weights(maps, base, second_ring, column);
    }
    hints.prefetch();
    hints.relay();
    // A block must outlive its partner's last word to it.
    for (int s = 0; PAIRED && s < STAGES; s++, ring.advance())
        barrier_wait(base + W_EMPTY + 8 * ring.slot, ring.parity ^ 1);
}

// A side product has one tap and no padding.
INLINE void load_side(const TensorMap &map, u32 to, u32 full, u32 chunk, u32 row) {
    if (SIDE_WINDOWED)
        load_windows(to, map, full, chunk * STEP_K, row % SIDE_OUT_W * SIDE_STRIDE_W,
                     row / SIDE_OUT_W % SIDE_OUT_H * SIDE_STRIDE_H, row / (SIDE_OUT_W * SIDE_OUT_H),
                     0, 0);
    else load_tile(to, map, full, chunk * STEP_K, row);
}

INLINE void load_from_volume(const TensorMap &map, u32 to, u32 full, int x, int y, u32 image,
                             u32 part) {
    const u32 chunk = PATCHED ? part : part / TAPS, z = image % OUT_D * STRIDE_D - PAD_D;
    if (PATCHED)
        asm volatile(TENSOR_COPY("5d") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
                     "l"(&map), "r"(full), "r"(channel_of(chunk)), "r"(x), "r"(y),
                     "r"(z + plane_of(chunk)), "r"((u32)(image / OUT_D))
                     : "memory");
    else
        asm volatile(
            TENSOR_COPY(
                "5d.im2col") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
            "l"(&map), "r"(full), "r"(channel_of(chunk)), "r"(x), "r"(y), "r"(z),
            "r"((u32)(image / OUT_D)), "h"((u16)(part % KERNEL_W * DILATION_W)),
            "h"((u16)(part % TAPS / KERNEL_W * DILATION_H)), "h"((u16)plane_of(chunk))
            : "memory");
}

INLINE void load_part(const Maps &maps, u32 to, u32 full, const Tile &tile, u32 part) {
    const TensorMap &map = *maps.at[X_MAP];
    const int x = tile.x * STRIDE_W - PAD_W, y = tile.y * STRIDE_H - PAD_H;
    barrier_expect(full, X_BYTES);
    if (SIDE_CHANNELS && part >= MAIN_PARTS)
        load_side(*maps.at[SIDE_X_MAP], to, full, part - MAIN_PARTS, tile.first_row);
    else if (PLANES > 1) load_from_volume(map, to, full, x, y, tile.image, part);
    else if (PATCHED) load_tile(to, map, full, STEP_K * part, x, y, tile.image);
    else if (WINDOWED)
        load_windows(to, map, full, part / TAPS * STEP_K, x, y, tile.image,
                     part % KERNEL_W * DILATION_W, part % TAPS / KERNEL_W * DILATION_H);
    else load_tile(to, map, full, STEP_K * part, tile.first_row);
}

INLINE void load_activations(const Maps &maps, u32 base, const Hints &hints) {
    Ring<X_STAGES> ring(0);
    prefetch_map(*maps.at[X_MAP]);
    if (SIDE_CHANNELS) prefetch_map(*maps.at[SIDE_X_MAP]);
    hints.wait_before_tensor_loads();
    for (u32 turn = 0; has_turn(turn); turn++) {
        const Tile tile(turn, hints);
#pragma unroll 1
        for (u32 part = first_part(); part < end_part(); part++, ring.advance()) {
            barrier_wait(base + X_EMPTY + 8 * ring.slot, ring.parity ^ 1);
            load_part(maps, base + X_AT + ring.slot * X_PITCH, base + X_FULL + 8 * ring.slot, tile,
                      part);
        }
    }
}
