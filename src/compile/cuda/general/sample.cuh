// Sample. The PART neighbours are channels of one point.
struct Work {
    float frame[4];

    __device__ void begin(const Buffers &buffers, uindex) { read_frame(buffers, 0, 0, frame); }
    __device__ void compute(const Buffers &buffers, uindex flat, float (&to)[PART]) {
        const index image = flat / (CHANNELS * POINTS), point = flat / CHANNELS % POINTS;
        const float row = row_of(buffers, image, point), column = column_of(buffers, image, point);
        const bz_bilinear_taps y = bz_taps_around(fmaf(row, frame[0], frame[1]), IN_H, EDGE);
        const bz_bilinear_taps x = bz_taps_around(fmaf(column, frame[2], frame[3]), IN_W, EDGE);
        UNROLL
        for (int corner = 0; corner < 4; corner++) {
            const int i = corner / 2, j = corner % 2;
            float pixel[PART];
            read0(buffers, (image * IN_H + y.places[i]) * IN_W + x.places[j], flat % CHANNELS,
                  pixel);
            UNROLL
            for (int k = 0; k < PART; k++)
                if (y.is_inside[i] && x.is_inside[j])
                    to[k] += y.weights[i] * x.weights[j] * pixel[k];
        }
    }
};
