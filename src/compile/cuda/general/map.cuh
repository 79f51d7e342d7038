// Map: the epilogue is all of it.
struct Work {
    __device__ void begin(const Buffers &, uindex) {}
    __device__ void compute(const Buffers &, uindex, Number (&)[PART]) {}
};
