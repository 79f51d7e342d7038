// Resize. Tables of up to four taps are read before the wait, longer ones tap by tap.
constexpr bool FEW_TAPS = ROW_TAPS <= 4 && COLUMN_TAPS <= 4 && ROW_TAPS * COLUMN_TAPS > 0;

struct Tap {
    int place;
    float weight;
};

template <class Weight> INLINE Tap read_tap(const int *places, const Weight *weights, index at) {
    Run<Weight, 1> weight;
    load_run(weight, weights + at);
    return {places[at], element_of(weight, 0)};
}

struct Work {
    Tap rows[4], columns[4];

    static __device__ Tap row_tap(const Buffers &buffers, uindex flat, int i) {
        return read_tap(buffers.in1, buffers.in2, flat / (CHANNELS * OUT_W) % OUT_H * ROW_TAPS + i);
    }
    static __device__ Tap column_tap(const Buffers &buffers, uindex flat, int j) {
        return read_tap(buffers.in3, buffers.in4, flat / CHANNELS % OUT_W * COLUMN_TAPS + j);
    }

    __device__ void begin(const Buffers &buffers, uindex flat) {
        if (!FEW_TAPS) return;
        UNROLL
        for (int i = 0; i < ROW_TAPS; i++) rows[i] = row_tap(buffers, flat, i);
        UNROLL
        for (int j = 0; j < COLUMN_TAPS; j++) columns[j] = column_tap(buffers, flat, j);
    }

    __device__ void compute(const Buffers &buffers, uindex flat, float (&to)[PART]) {
        constexpr int unrolled_rows = FEW_TAPS ? 4 : 1;
        const index first_line = flat / (CHANNELS * OUT_W * OUT_H) * IN_H;
#pragma unroll unrolled_rows
        for (int i = 0; i < ROW_TAPS; i++) {
            const Tap row = FEW_TAPS ? rows[i] : row_tap(buffers, flat, i);
#pragma unroll 4
            for (int j = 0; j < COLUMN_TAPS; j++) {
                const Tap column = FEW_TAPS ? columns[j] : column_tap(buffers, flat, j);
                float pixel[PART];
                read0(buffers, (first_line + row.place) * IN_W + column.place, flat % CHANNELS,
                      pixel);
                UNROLL
                for (int k = 0; k < PART; k++) to[k] += row.weight * column.weight * pixel[k];
            }
        }
    }
};
