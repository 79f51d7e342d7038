// Norm, Softmax and ScaleRows. GROUP threads in each of a cluster's blocks share a row, and each of
// them takes PIECES runs of WIDTH. Those stay in registers if they fit, and are otherwise read on
// each pass.
// The threads of a row lie LANES apart, and those between them take the rows that follow.
constexpr bool HELD = PIECES * WIDTH <= 64, FETCHES_EARLY = PIECES <= 4;
constexpr int UNROLLED = HELD ? PIECES : 4;

#ifdef JOINS_ROWS
// FIRST_ROWS rows of the first operand alternate with SECOND_ROWS of the second.
INLINE void read0(const Buffers &buffers, index row, index column, float (&to)[WIDTH]) {
    const index turn = (uindex)row / (FIRST_ROWS + SECOND_ROWS),
                own = (uindex)row % (FIRST_ROWS + SECOND_ROWS);
    UNROLL
    for (int first = 0; first < WIDTH; first += RUN) {
        Run<In0, RUN> run;
        load_run(run, own < FIRST_ROWS
                          ? buffers.in0 + in_first(turn * FIRST_ROWS + own, column + first)
                          : buffers.in1 +
                                in_second(turn * SECOND_ROWS + own - FIRST_ROWS, column + first));
        UNROLL
        for (int i = 0; i < RUN; i++) to[first + i] = float_in(run, i);
    }
}
#endif

struct Share {
    const Buffers &buffers;
    index row, first;
    float held[HELD ? PIECES : 1][WIDTH];

    __device__ index place(index piece) const { return first + piece * (GROUP * CLUSTER * WIDTH); }
    __device__ bool exists(index piece) const {
        return (piece + 1) * (GROUP * CLUSTER * WIDTH) <= COLUMNS || place(piece) < COLUMNS;
    }
    __device__ index column(index piece) const { return exists(piece) ? place(piece) : 0; }

    template <class F> __device__ void for_each_piece(F visit) {
#pragma unroll UNROLLED
        for (index piece = 0; piece < PIECES; piece++) {
            if (!HELD) read0(buffers, row, column(piece), held[0]);
            visit(piece, held[HELD ? piece : 0]);
        }
    }

    // Combines `term` of every number in the row.
    template <int how, class F> __device__ float reduce(F term) {
        float total[1] = {neutral<how, float>()};
        for_each_piece([&](index piece, float(&x)[WIDTH]) {
            float part = term(x[0]);
            UNROLL
            for (int i = 1; i < WIDTH; i++) part = combine<how>(part, term(x[i]));
            if (exists(piece)) total[0] = combine<how>(total[0], part);
        });
        combine_threads<how, LANES, GROUP, CLUSTER>(total);
        return total[0];
    }
};

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const int member = threadIdx.x / LANES % GROUP;
    const index row = (index)blockIdx.x * (THREADS / GROUP) +
                      threadIdx.x / (LANES * GROUP) * LANES + threadIdx.x % LANES;
    Share share = {buffers, min(row, ROWS - 1),
                   (index)((CLUSTER > 1 ? blockIdx.z * GROUP : 0) + member) * WIDTH};
    Fetched fetched[FETCHES_EARLY ? PIECES : 1];
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    UNROLL
    for (int p = 0; p < (FETCHES_EARLY ? PIECES : 0); p++)
        fetch_constants(buffers, share.row, share.column(p), fetched[p]);
    hints.wait_for_previous_kernel();
    UNROLL
    for (int p = 0; p < (HELD ? PIECES : 0); p++) {
        read0(buffers, share.row, share.column(p), share.held[p]);
        if (FETCHES_EARLY) fetch_computed(buffers, share.row, share.column(p), fetched[p]);
    }

    float first[WIDTH], centre = 0, factor = 1;
    if (CENTRED) read0(buffers, share.row, 0, first);
    const auto itself = [](float x) { return x; };
    const auto shifted = [&](float x) {
        return !SOFTMAX ? x - centre : NARROW ? fast_exp(x - centre) : expf(x - centre);
    };
    if constexpr (SOFTMAX) {
        centre = share.reduce<MAXIMUM>(itself);
        factor = 1 / share.reduce<SUM>(shifted);
    } else if constexpr (NORMALIZES) {
        // Summed about its first number, a constant row has exactly that mean.
        if (CENTRED) {
            centre = first[0];
            const float offset = share.reduce<SUM>(shifted) * (1.f / COLUMNS);
            centre += offset;
        }
        const float squares = share.reduce<SUM>([&](float x) { return shifted(x) * shifted(x); });
        factor = rsqrtf(squares * (1.f / COLUMNS) + EPSILON);
    }

    const auto compute = [&](index piece, const float(&x)[WIDTH], float(&result)[WIDTH]) {
        UNROLL
        for (int i = 0; i < WIDTH; i++) result[i] = shifted(x[i]) * factor;
#ifdef SCALES_ROWS
        float means[WIDTH], factors[WIDTH];
        read1(buffers, 0, share.column(piece), means);
        read2(buffers, 0, share.column(piece), factors);
        UNROLL
        for (int i = 0; i < WIDTH; i++) result[i] = (result[i] - means[i]) * factors[i];
#endif
    };

#ifdef SCALES_ROWS
    float peak[1] = {0}, exponents[WIDTH];
    share.for_each_piece([&](index piece, float(&x)[WIDTH]) {
        float result[WIDTH];
        compute(piece, x, result);
        UNROLL
        for (int i = 0; i < WIDTH; i++)
            if (share.exists(piece)) peak[0] = fmaxf(peak[0], fabsf(result[i]));
    });
    combine_threads<MAXIMUM, LANES, GROUP, CLUSTER>(peak);
    UNROLL
    for (int i = 0; i < WIDTH; i++) // as bz_row_exponent
        exponents[i] = fmaxf(ceilf(EXPONENT_STEPS * log2f(peak[0] * (1.f / 127))), -127.f);
    const float inverse = exp2f(exponents[0] * (-1.f / EXPONENT_STEPS));
    for (index at = share.first; row < ROWS && at < EXPONENT_COLUMNS;
         at += GROUP * CLUSTER * WIDTH) {
        Fetched beside;
        fetch(buffers, row, COLUMNS + at, beside);
        finish(buffers, row, COLUMNS + at, exponents, beside);
    }
#else
    constexpr float inverse = 1;
#endif

    share.for_each_piece([&](index piece, float(&x)[WIDTH]) {
        float result[WIDTH];
        compute(piece, x, result);
        UNROLL
        for (int i = 0; i < WIDTH; i++) result[i] *= inverse;
        if (!FETCHES_EARLY) fetch(buffers, share.row, share.column(piece), fetched[0]);
        if (row < ROWS && share.exists(piece))
            finish(buffers, row, share.place(piece), result, fetched[FETCHES_EARLY ? piece : 0]);
    });
}
