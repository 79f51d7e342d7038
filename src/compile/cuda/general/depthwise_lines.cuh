// The input of depthwise_strips.cu, which each thread loads into registers a turn ahead.

// Where a thread's channels start in each plane, or null for padding.
typedef const In0 *Planes[PLANES];

// The input's rows that one turn takes, with zeros for the padding.
struct Lines {
    Run<In0, WIDTH> pixels[STRIDE_H * PLANES][SPAN];

    __device__ void load(const Planes &planes, index top, index left, bool is_needed) {
        UNROLL
        for (int r = 0; r < STRIDE_H * PLANES; r++) {
            const index y = top + r / PLANES;
            const In0 *plane = planes[r % PLANES], *line = plane + y * Y_STEP + left * X_STEP;
            const bool is_inside = is_needed && (PLANES == 1 || plane) && (uindex)y < (uindex)IN_H;
            UNROLL
            for (int s = 0; s < SPAN; s++) {
                pixels[r][s] = {};
                if (is_inside && (uindex)(left + s * SPACING_W) < (uindex)IN_W)
                    load_run(pixels[r][s], line + s * SPACING_W * X_STEP);
            }
        }
    }
};

struct Input {
    const Strip strip;
    const index top = strip.y * STRIDE_H - PAD_H, left = strip.x * STRIDE_W - PAD_W;
    Planes planes;
    Lines lines, next;

    __device__ __forceinline__ Input(const Buffers &buffers, const Hints &hints) : strip(hints) {
        UNROLL
        for (int p = 0; p < PLANES; p++) {
            const Plane plane(strip.image, p);
            planes[p] = plane.exists
                            ? buffers.in0 + pixel_at(plane.image * (IN_H * IN_W), strip.channel)
                            : nullptr;
        }
    }
    __device__ __forceinline__ void start() { next.load(planes, top, left, true); }
    __device__ __forceinline__ void begin_turn(int turn) {
        lines = next;
        next.load(planes, top + (turn + 1) * STRIDE_H * SPACING_H, left, turn + 1 < TURNS);
    }
    __device__ Run<In0, WIDTH> pixel(int r, int s) const { return lines.pixels[r][s]; }
};
