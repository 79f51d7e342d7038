// A Map that the product computes on its operands, in registers: a gate, or a scale and a ReLU.
#ifdef HAS_PROLOGUE
struct Prologue {
    before::Buffers buffers;
    Overflow<OVERFLOW_TEST> overflow;

    __device__ void start(const Parameters &all) { buffers = before::buffers_of(all); }
    __device__ void after_wait() {}
    __device__ __forceinline__ u32 apply(u32 pair, int row, int column) {
        // Past the last channel, the weights are zeros.
        const bool exists = CHANNELS % STEP_K == 0 || column < CHANNELS;
        const float2 given = unpack<In0>(pair);
        float both[2] = {given.x, given.y};
        before::read_mapped(buffers, min(row, (int)ROWS - 1), exists ? column : 0, both);
        overflow.watch(exists && row < ROWS, both);
        return exists ? pack<In0>(both[0], both[1]) : 0;
    }
    __device__ void end() const { overflow.report(buffers.faults); }
};
#else
// Or the rounding to a range, if the step has one.
struct Prologue {
    const Parameters *all;
    Rounding rounding;

    __device__ void start(const Parameters &parameters) { all = &parameters; }
    __device__ void after_wait() { rounding = Rounding(buffers_of(*all)); }
    __device__ u32 apply(u32 pair, int, int column) const {
        const bool is_past_channels = CHANNELS < STEP_K && (u32)column % STEP_K / 8 * 8 >= CHANNELS;
        return is_past_channels ? pair : rounding.of_pair<In0>(pair);
    }
    __device__ void end() const {}
};
#endif
