// Pool.
struct Work {
    __device__ void begin(const Buffers &, uindex) {}
    __device__ void compute(const Buffers &buffers, uindex flat, Number (&to)[PART]) {
        constexpr int unrolled_rows = KERNEL_H * KERNEL_W <= 25 ? KERNEL_H : 1;
        constexpr int unrolled_columns = KERNEL_W <= 16 ? KERNEL_W : 8;
        const uindex pixel = flat / CHANNELS;
        const index top = (index)(pixel / OUT_W % OUT_H) * STRIDE_H - PAD_H;
        const index left = (index)(pixel % OUT_W) * STRIDE_W - PAD_W;
        const index first_line = pixel / (OUT_W * OUT_H) * IN_H;
        int counted = 0;
        UNROLL
        for (int k = 0; k < PART; k++) to[k] = neutral<COMBINE, Number>();
#pragma unroll unrolled_rows
        for (int i = 0; i < KERNEL_H; i++) {
#pragma unroll unrolled_columns
            for (int j = 0; j < KERNEL_W; j++) {
                const index y = top + i * DILATION_H, x = left + j * DILATION_W;
                const bool is_inside = (uindex)y < (uindex)IN_H && (uindex)x < (uindex)IN_W;
                counted += is_inside || (COUNTS_PADDING && y < PADDED_H && x < PADDED_W);
                if (IN_H * IN_W == 0) continue;
                Number tap[PART];
                read0(buffers, is_inside ? (first_line + y) * IN_W + x : 0, flat % CHANNELS, tap);
                UNROLL
                for (int k = 0; k < PART; k++)
                    if (is_inside) to[k] = combine<COMBINE>(to[k], tap[k]);
            }
        }
        if (COMBINE != MEAN) return;
        UNROLL
        for (int k = 0; k < PART; k++) {
            if constexpr (same<Number, float>) to[k] *= 1.f / max(counted, 1);
            else to[k] /= max(counted, 1);
        }
    }
};
