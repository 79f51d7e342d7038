// A thread's strip of a picture's results: WIDTH channels of PIXELS pixels, in ROWS rows. Those lie
// SPACING_W and SPACING_H apart, so that dilated windows share their taps as others do.
INLINE constexpr uindex count_strips(index size, index length, index spacing) {
    return (size + length * spacing - 1) / (length * spacing) * spacing;
}
INLINE constexpr index start_of_strip(uindex number, index length, index spacing) {
    return number / spacing * (length * spacing) + number % spacing;
}

struct Strip {
    static constexpr uindex runs = CHANNELS / WIDTH,
                            across = count_strips(OUT_W, PIXELS, SPACING_W);
    static constexpr uindex down = count_strips(OUT_H, ROWS, SPACING_H),
                            all = IMAGES * down * across * runs;
    index image, y, x, channel; // of its first result
    bool is_spare;              // past the results; it then repeats a strip without storing

    Strip() = default;
    __device__ __forceinline__ explicit Strip(const Hints &hints) {
        const uindex wanted = (uindex)hints.order(blockIdx.x, gridDim.x) * THREADS + threadIdx.x;
        const uindex own = min(wanted, all - 1), number = own / runs / across;
        is_spare = wanted != own;
        channel = own % runs * WIDTH, x = start_of_strip(own / runs % across, PIXELS, SPACING_W);
        y = start_of_strip(number % down, ROWS, SPACING_H), image = number / down;
        if (SPACING_W * SPACING_H > 1 && (x >= OUT_W || y >= OUT_H)) is_spare = true, x = y = 0;
    }
    __device__ bool has_pixel(int p) const {
        return OUT_W % (PIXELS * SPACING_W) == 0 || x + p * SPACING_W < OUT_W;
    }
    // Of pixel `p`, so many lines down.
    __device__ bool exists(int lines, int p) const {
        return !is_spare && y + lines * SPACING_H < OUT_H && has_pixel(p);
    }
    __device__ index row(int lines, int p) const {
        return (image * OUT_H + max(y, min(y + lines * SPACING_H, OUT_H - 1))) * OUT_W + x +
               p * SPACING_W;
    }
    __device__ __forceinline__ void fetch_line(const Buffers &buffers, int lines,
                                               Fetched (&fetched)[PIXELS]) const {
        UNROLL
        for (int p = 0; p < PIXELS; p++)
            fetch(buffers, row(lines, has_pixel(p) ? p : 0), channel, fetched[p]);
    }
};
