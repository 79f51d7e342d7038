// The loading warps of hopper_product.cu. One lane of each fills a ring of stages.
INLINE void load_weights(const TensorMap &map, u32 base, const Hints &hints) {
    Ring<STAGES> ring(0);
    for (int number = blockIdx.x; number < TILES; number += GRID) {
        const int column = Tile(number, hints).column;
#pragma unroll 1
        for (u32 step = first_part() * PART_STEPS; step < end_part() * PART_STEPS; step++) {
            const u32 full = base + W_FULL + 8 * ring.slot;
            barrier_wait(base + W_EMPTY + 8 * ring.slot, ring.parity ^ 1);
            barrier_expect(full, W_BYTES);
            // A last chunk may run into the next tap's weights, where it meets zeros.
            const int first_k = step % TAPS * CHANNELS + step / TAPS * STEP_K;
            UNROLL
            for (int plane = 0; plane <= SPLIT; plane++) {
                const u32 to = base + ring.slot * W_BYTES + plane * PLANE_BYTES;
                const u32 row = plane * COLUMNS + column, half = blockIdx.z * (BN / 2);
                if (PAIRED) load_tile_for_pair(to + 128 * half, map, full, first_k, row + half);
                else load_tile(to, map, full, first_k, row);
            }
            ring.advance();
        }
        if (RESIDENT) break;
    }
    hints.prefetch();
    // A block must outlive its partner's last word to it.
    for (int s = 0; PAIRED && s < STAGES; s++, ring.advance())
        barrier_wait(base + W_EMPTY + 8 * ring.slot, ring.parity ^ 1);
}

INLINE void load_activations(const TensorMap &map, u32 base, const Hints &hints) {
    Ring<X_STAGES> ring(0);
    prefetch_map(map);
    wait_for_previous_kernel();
    for (int number = blockIdx.x; number < TILES; number += GRID) {
        const Tile tile(number, hints);
        const int x = tile.x * STRIDE_W - PAD_W, y = tile.y * STRIDE_H - PAD_H;
#pragma unroll 1
        for (u32 part = first_part(); part < end_part(); part++) {
            const u32 to = base + X_AT + ring.slot * X_PITCH, full = base + X_FULL + 8 * ring.slot;
            barrier_wait(base + X_EMPTY + 8 * ring.slot, ring.parity ^ 1);
            barrier_expect(full, X_BYTES);
            if (PATCHED) load_tile(to, map, full, STEP_K * part, x, y, tile.image);
            else if (WINDOWED)
                load_windows(to, map, full, part / TAPS * STEP_K, x, y, tile.image,
                             part % KERNEL_W * DILATION_W, part % TAPS / KERNEL_W * DILATION_H);
            else load_tile(to, map, full, STEP_K * part, tile.first_row);
            ring.advance();
        }
    }
}
