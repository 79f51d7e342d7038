// For kernels whose result is rows of places.
INLINE void store_place(const Buffers &buffers, index row, index column, i64 place) {
    const i64 result[1] = {place};
    Fetched fetched;
    fetch(buffers, row, column, fetched);
    finish(buffers, row, column, result, fetched);
}
