// Concat. The generated `read_joined` picks the operand that holds a column.
struct Work {
    __device__ void begin(const Buffers &, uindex) {}
    __device__ void compute(const Buffers &buffers, uindex flat, Number (&to)[PART]) {
        read_joined(buffers, flat / COLUMNS, flat % COLUMNS, to);
    }
};
