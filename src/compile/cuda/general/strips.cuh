// A thread's strip of a picture's results: WIDTH channels of PIXELS neighbours, in ROWS rows.
struct Strip {
    static constexpr uindex runs = CHANNELS / WIDTH, across = (OUT_W + PIXELS - 1) / PIXELS;
    static constexpr uindex down = (OUT_H + ROWS - 1) / ROWS, all = IMAGES * down * across * runs;
    index image, y, x, channel; // of its first result
    bool is_spare;              // past the last strip, which it then repeats without storing

    __device__ __forceinline__ explicit Strip(const Hints &hints) {
        const uindex wanted = (uindex)hints.order(blockIdx.x, gridDim.x) * THREADS + threadIdx.x;
        const uindex own = min(wanted, all - 1), number = own / runs / across;
        is_spare = wanted != own;
        channel = own % runs * WIDTH, x = own / runs % across * PIXELS;
        y = number % down * ROWS, image = number / down;
    }
    __device__ bool has_pixel(int p) const { return OUT_W % PIXELS == 0 || x + p < OUT_W; }
    // Of pixel `p`, so many lines down.
    __device__ bool exists(int lines, int p) const {
        return !is_spare && y + lines < OUT_H && has_pixel(p);
    }
    __device__ index row(int lines, int p) const {
        return (image * OUT_H + max(y, min(y + lines, OUT_H - 1))) * OUT_W + x + p;
    }
    __device__ __forceinline__ void fetch_line(const Buffers &buffers, int lines,
                                               Fetched (&fetched)[PIXELS]) const {
        UNROLL
        for (int p = 0; p < PIXELS; p++)
            fetch(buffers, row(lines, has_pixel(p) ? p : 0), channel, fetched[p]);
    }
};
