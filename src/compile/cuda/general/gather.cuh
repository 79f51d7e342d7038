// Gather. The PART neighbours share one index.
struct Work {
    i64 pick[1];

    __device__ void begin(const Buffers &buffers, uindex flat) {
        if (CONSTANT_INDICES) read1(buffers, flat / CHANNELS, flat % CHANNELS, pick);
    }
    __device__ void compute(const Buffers &buffers, uindex flat, Number (&to)[PART]) {
        if (!CONSTANT_INDICES) read1(buffers, flat / CHANNELS, flat % CHANNELS, pick);
        const i64 wrapped = pick[0] < 0 ? pick[0] + LENGTH : pick[0];
        const index place = (index)max(0ll, min(wrapped, (i64)LENGTH - 1));
        read0(buffers, (index)(flat / (CHANNELS * PICKS)) * LENGTH + place, flat % CHANNELS, to);
    }
};
