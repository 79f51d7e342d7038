// What a depthwise convolution's sums start from, and how they become results. Levels are summed
// as floats, which is exact for up to 500 taps, and then scaled.
struct Channels {
    float start[WIDTH], bias[WIDTH], scales[WIDTH];

    __device__ __forceinline__ Channels(const Buffers &buffers, index first) : start() {
#ifdef HAS_SCALES
        read2(buffers, 0, first, bias), read3(buffers, 0, first, scales);
#else
        read2(buffers, 0, first, start);
#endif
    }
    __device__ __forceinline__ void make_results(float (&sums)[WIDTH]) const {
#ifdef HAS_SCALES
        UNROLL
        for (int c = 0; c < WIDTH; c++) sums[c] = fmaf(sums[c], scales[c], bias[c]);
#endif
    }
};

// The input's image that is plane `p` under the window of a result's image. Without a depth, it is
// the same image.
struct Plane {
    index image;
    bool exists; // or else it is padding, and `image` is the nearest one

    __device__ __forceinline__ Plane(uindex result, int p) {
        const index z = (index)(result % OUT_D) * STRIDE_D - PAD_D + p;
        exists = (uindex)z < (uindex)IN_D;
        image = result / OUT_D * IN_D + max((index)0, min(z, IN_D - 1));
    }
};
