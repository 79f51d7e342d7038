// A depthwise convolution over a large tensor. A thread keeps the weights of WIDTH channels in
// registers, and walks down a strip of ROWS x PIXELS results. It reads each row of the input once,
// a turn ahead of its use, and adds it to the OPEN rows of results whose windows hold it.
constexpr int SPAN = (PIXELS - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1;
constexpr int OPEN = (KERNEL_H + STRIDE_H - 1) / STRIDE_H, TURNS = ROWS + OPEN - 1;

// Where a thread's channels start in each plane, or null for padding.
typedef const In0 *Planes[PLANES];

// A row of the input under a strip, with zeros for the padding.
struct Line {
    Run<In0, WIDTH> pixels[SPAN] = {};

    // Columns that are padding are so in every row, and keep their zeros.
    __device__ __forceinline__ void load(const In0 *plane, index y, index left, bool is_needed) {
        constexpr index last_left = (Strip::across - 1) * PIXELS * STRIDE_W - PAD_W;
        const In0 *line = plane + y * Y_STEP + left * X_STEP;
        const bool is_inside = is_needed && (PLANES == 1 || plane) && (uindex)y < (uindex)IN_H;
        UNROLL
        for (int s = 0; s < SPAN; s++) {
            const bool is_never_padding = s >= PAD_W && last_left + s < IN_W;
            if (!is_inside) pixels[s] = {};
            else if (is_never_padding || (uindex)(left + s) < (uindex)IN_W)
                load_run(pixels[s], line + s * X_STEP);
        }
    }
};

// to = from + the row of the input, convolved with one row of the weights.
INLINE void add_line(float (&to)[PIXELS][WIDTH], const float (&from)[PIXELS][WIDTH],
                     const float (&line)[SPAN][WIDTH], const float (&weights)[KERNEL_W][WIDTH]) {
    UNROLL
    for (int j = 0; j < KERNEL_W; j++) {
        UNROLL
        for (int i = 0; i < PIXELS * WIDTH; i++) {
            const int p = i / WIDTH, c = i % WIDTH;
            to[p][c] = fmaf(line[p * STRIDE_W + j * DILATION_W][c], weights[j][c],
                            j ? to[p][c] : from[p][c]);
        }
    }
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void kernel(const Buffers buffers,
                                                                       Hints hints) {
    const Strip strip(hints);
    const index top = strip.y * STRIDE_H - PAD_H, left = strip.x * STRIDE_W - PAD_W;
    Planes input;
    UNROLL
    for (int p = 0; p < PLANES; p++) {
        const Plane plane(strip.image, p);
        input[p] = plane.exists ? buffers.in0 + pixel_at(plane.image * (IN_H * IN_W), strip.channel)
                                : nullptr;
    }
    float weights[KERNEL_H][PLANES][KERNEL_W][WIDTH], starts[PIXELS][WIDTH];
    let_next_kernel_start();
    if (threadIdx.x == 0) hints.prefetch();
    UNROLL
    for (int tap = 0; tap < KERNEL_H * KERNEL_W * PLANES; tap++)
        read1(buffers, tap, strip.channel,
              weights[tap / PLANES / KERNEL_W][tap % PLANES][tap / PLANES % KERNEL_W]);
    const Channels channels(buffers, strip.channel);
    UNROLL
    for (int i = 0; i < PIXELS * WIDTH; i++)
        starts[i / WIDTH][i % WIDTH] = channels.start[i % WIDTH];
    wait_for_previous_kernel();

    float sums[OPEN][PIXELS][WIDTH] = {}; // `age` is the row that began so many turns ago
    Overflow<OVERFLOW_TEST> overflow;
    Line lines[STRIDE_H * PLANES];
    UNROLL
    for (int r = 0; r < STRIDE_H * PLANES; r++)
        lines[r].load(input[r % PLANES], top + r / PLANES, left, true);
    const Rounding rounded(buffers);
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn++) {
        const int down = turn - (OPEN - 1);
        Fetched fetched[PIXELS];
        strip.fetch_line(buffers, down, fetched);

        UNROLL
        for (int r = 0; r < STRIDE_H * PLANES; r++) {
            float line[SPAN][WIDTH];
            UNROLL
            for (int i = 0; i < SPAN * WIDTH; i++) {
                const float x = rounded(float_in(lines[r].pixels[i / WIDTH], i % WIDTH));
                line[i / WIDTH][i % WIDTH] = RELU_INPUT ? larger(x, 0.f) : x;
            }
            lines[r].load(input[r % PLANES], top + (turn + 1) * STRIDE_H + r / PLANES, left,
                          turn + 1 < TURNS);
            UNROLL
            for (int age = OPEN - 1; age >= 0; age--) {
                // With tall windows, many of these rows belong to other strips.
                const bool is_foreign = OPEN > 3 && (u32)(turn - age) >= ROWS;
                const int tap_row = age * STRIDE_H + r / PLANES;
                if (tap_row >= KERNEL_H || is_foreign) continue;
                add_line(sums[age],
                         r     ? sums[age]
                         : age ? sums[age - 1]
                               : starts,
                         line, weights[tap_row][r % PLANES]);
            }
        }
        if (down < 0) continue;
        UNROLL
        for (int p = 0; p < PIXELS; p++) {
            channels.make_results(sums[OPEN - 1][p]);
            finish_if(strip.exists(down, p), buffers, strip.row(down, p), strip.channel,
                      sums[OPEN - 1][p], fetched[p], overflow);
        }
    }
    overflow.report(buffers.faults);
}
