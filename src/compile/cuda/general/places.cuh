// For kernels in which a block writes one row of places.
INLINE void store_place(const Buffers &buffers, index column, i64 place) {
    const i64 result[1] = {place};
    Fetched fetched;
    fetch(buffers, blockIdx.x, column, fetched);
    finish(buffers, blockIdx.x, column, result, fetched);
}
