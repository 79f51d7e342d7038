// The largest magnitude among two-byte floats, as its bits. See peak.h.
struct Search {
    const u16 *numbers; // aligned to 16 bytes
    u64 count;
    u32 *peak; // starts at 0
};

extern "C" __global__ void kernel(Search search) {
    const u64 first = (u64)blockIdx.x * blockDim.x + threadIdx.x, pieces = search.count / 8;
    u32 pair = 8 * pieces + first < search.count ? search.numbers[8 * pieces + first] & 0x7FFF : 0;
    for (u64 i = first; i < pieces; i += (u64)gridDim.x * blockDim.x) {
        Run<u16, 8> run;
        load_run(run, search.numbers + 8 * i);
        UNROLL
        for (int k = 0; k < 4; k++) pair = __vmaxu2(pair, run.word[k] & 0x7FFF7FFF);
    }
    UNROLL
    for (int distance = 16; distance; distance /= 2)
        pair = __vmaxu2(pair, __shfl_xor_sync(~0u, pair, distance));
    if (threadIdx.x % 32 == 0) atomicMax(search.peak, max(pair >> 16, pair & 0xFFFF));
}
