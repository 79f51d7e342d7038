// RoiAlign. The PART neighbours are channels of one bin.
struct Bin {
    const Buffers &buffers;
    index first_line, channel;
    float (&sums)[PART];
};

INLINE void add_pixel(void *user, int row, int column, float weight) {
    const Bin &bin = *(Bin *)user;
    float pixel[PART];
    read0(bin.buffers, (bin.first_line + row) * IN_W + column, bin.channel, pixel);
    UNROLL
    for (int k = 0; k < PART; k++)
        bin.sums[k] = TAKES_LARGEST ? larger(bin.sums[k], weight * pixel[k])
                                    : bin.sums[k] + weight * pixel[k];
}

struct Work {
    __device__ void begin(const Buffers &, uindex) {}
    __device__ void compute(const Buffers &buffers, uindex flat, float (&to)[PART]) {
        const index which = flat / (CHANNELS * OUT_W * OUT_H);
        float box[4];
        i64 image[1];
        read1(buffers, which, 0, box);
        read2(buffers, which, 0, image);
        const i64 wrapped = image[0] < 0 ? image[0] + IMAGES : image[0];
        Bin bin = {buffers, (index)max(0ll, min(wrapped, (i64)IMAGES - 1)) * IN_H,
                   (index)(flat % CHANNELS), to};
        const bz_pooled_box pooled = {box, {OUT_H, OUT_W}, {IN_H, IN_W}, RATIO, TAKES_LARGEST};
        UNROLL
        for (int k = 0; k < PART; k++) to[k] = TAKES_LARGEST ? -infinity() : 0;
        bz_each_tap_of_bin(&pooled, flat / (CHANNELS * OUT_W) % OUT_H, flat / CHANNELS % OUT_W,
                           add_pixel, &bin);
    }
};
