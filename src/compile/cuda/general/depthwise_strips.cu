// A depthwise convolution over a large tensor. A thread keeps the weights of WIDTH channels in
// registers, and walks down a strip of ROWS x PIXELS results. It reads each row of the input once,
// and adds it to the OPEN rows of results whose windows hold it. The file before this one has
//     struct Input {
//         Strip strip;
//         void start(), begin_turn(turn);
//         Run<In0, WIDTH> pixel(r, s); // one of SPAN, in line r of the turn's STRIDE_H x PLANES
//     };

// to = from + the row of the input, convolved with one row of the weights.
INLINE void add_line(float (&to)[PIXELS][WIDTH], const float (&from)[PIXELS][WIDTH],
                     const float (&line)[SPAN][WIDTH], const float (&weights)[KERNEL_W][WIDTH]) {
    UNROLL
    for (int j = 0; j < KERNEL_W; j++) {
        UNROLL
        for (int i = 0; i < PIXELS * WIDTH; i++) {
            const int p = i / WIDTH, c = i % WIDTH;
            to[p][c] = fmaf(line[p * STRIDE_W + j * DILATION_W / SPACING_W][c], weights[j][c],
                            j ? to[p][c] : from[p][c]);
        }
    }
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void kernel(const Buffers buffers,
                                                                       Hints hints) {
    Input input(buffers, hints);
    const Strip &strip = input.strip;
    float weights[KERNEL_H][PLANES][KERNEL_W][WIDTH], starts[PIXELS][WIDTH];
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    UNROLL
    for (int tap = 0; tap < KERNEL_H * KERNEL_W * PLANES; tap++)
        read1(buffers, tap, strip.channel,
              weights[tap / PLANES / KERNEL_W][tap % PLANES][tap / PLANES % KERNEL_W]);
    const Channels channels(buffers, strip.channel);
    UNROLL
    for (int i = 0; i < PIXELS * WIDTH; i++)
        starts[i / WIDTH][i % WIDTH] = channels.start[i % WIDTH];
    hints.wait_for_previous_kernel();

    float sums[OPEN][PIXELS][WIDTH] = {}; // `age` is the row that began so many turns ago
    Overflow<OVERFLOW_TEST> overflow;
    input.start();
    const Rounding rounded(buffers);
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn++) {
        const int down = turn - (OPEN - 1);
        input.begin_turn(turn);
        Fetched fetched[PIXELS];
        strip.fetch_line(buffers, down, fetched);

        UNROLL
        for (int r = 0; r < STRIDE_H * PLANES; r++) {
            float line[SPAN][WIDTH];
            UNROLL
            for (int i = 0; i < SPAN * WIDTH; i++) {
                const float x = rounded(float_in(input.pixel(r, i / WIDTH), i % WIDTH));
                line[i / WIDTH][i % WIDTH] = RELU_INPUT ? larger(x, 0.f) : x;
            }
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
