// A product with very few rows or very few columns, whose cost is reading the other operand. GROUP
// threads share TM x TN sums, and each takes PIECES runs of READ along K. WIDTH is 1.
constexpr uindex TILES_N = (N + TN - 1) / TN, TILES_M = (M + TM - 1) / TM;
constexpr bool HOLDS_RIGHT = CONSTANT_WEIGHTS && PIECES * TN * READ <= 64;
constexpr int UNROLLED = HOLDS_RIGHT ? PIECES : 2, RESULTS = (TM * TN + GROUP - 1) / GROUP;

template <class F> INLINE void for_each_piece(F visit) {
#pragma unroll UNROLLED
    for (index p = 0; p < PIECES; p++) visit(p, (p * GROUP + (index)(threadIdx.x % GROUP)) * READ);
}

// The mean of each row, and the factor that normalises it.
INLINE void measure_rows(const Buffers &buffers, const LeftRow *starts, float (&mean)[TM],
                         float (&factor)[TM]) {
    UNROLL
    for (int i = 0; i < TM; i++) mean[i] = KEEPS_MEAN ? 0 : first_of_row(buffers, starts[i]);
    UNROLL
    for (int pass = KEEPS_MEAN; pass < 2; pass++) {
        float totals[TM] = {};
        for_each_piece([&](index, index k) {
            UNROLL
            for (int i = 0; i < TM; i++) {
                Sum x[READ];
                read_left(buffers, 0, starts[i], k, x);
                UNROLL
                for (int r = 0; r < READ; r++)
                    if (k < K)
                        totals[i] += pass ? (x[r] - mean[i]) * (x[r] - mean[i]) : x[r] - mean[i];
            }
        });
        combine_threads<SUM, 1, GROUP, 1>(totals);
        UNROLL
        for (int i = 0; i < TM; i++) {
            if (pass) factor[i] = rsqrtf(totals[i] / K + EPSILON);
            else mean[i] += totals[i] / K;
        }
    }
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const uindex wanted = (uindex)blockIdx.x * (THREADS / GROUP) + threadIdx.x / GROUP;
    const uindex tile = min(wanted, (uindex)(BATCHES * TILES_M * TILES_N - 1));
    const index first_n = tile % TILES_N * TN, first_m = tile / TILES_N % TILES_M * TM;
    const index batch = tile / TILES_N / TILES_M;
    // The results that this thread stores.
    const auto slot = [&](int r) { return (index)(threadIdx.x % GROUP) + r * GROUP; };
    const auto own_m = [&](int r) { return first_m + slot(r) / TN; };
    const auto own_n = [&](int r) { return first_n + slot(r) % TN; };
    const auto row = [&](int r) { return result_row(batch, min(own_m(r), M - 1)); };
    const auto column = [&](int r) { return result_column(batch, min(own_n(r), N - 1)); };

    Sum right[HOLDS_RIGHT ? PIECES : 1][TN][READ];
    Columns columns[RESULTS];
    Fetched fetched[RESULTS];
    const auto load_right = [&](index p, index k) {
        UNROLL
        for (int j = 0; j < TN; j++)
            read_right(buffers, batch, min(first_n + j, N - 1), k, right[HOLDS_RIGHT ? p : 0][j]);
    };
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    if (!CONSTANT_WEIGHTS) hints.wait_for_previous_kernel();
    if (HOLDS_RIGHT) for_each_piece(load_right);
    UNROLL
    for (int r = 0; r < RESULTS; r++) {
        columns[r].read(buffers, batch, min(own_n(r), N - 1));
        fetch_constants(buffers, row(r), column(r), fetched[r]);
    }
    LeftRow starts[TM];
    UNROLL
    for (int i = 0; i < TM; i++) starts[i] = left_row(batch, min(first_m + i, M - 1));
    hints.wait_for_previous_kernel();
    UNROLL
    for (int r = 0; r < RESULTS; r++) fetch_computed(buffers, row(r), column(r), fetched[r]);

    const Rounding rounded(buffers);
    float mean[TM], factor[TM];
    Sum sums[TM * TN] = {};
    if (NORMALIZE) measure_rows(buffers, starts, mean, factor);
    for_each_piece([&](index p, index k) {
        if (!HOLDS_RIGHT) load_right(p, k);
        UNROLL
        for (int i = 0; i < TM; i++) {
            Sum x[READ];
            read_left(buffers, batch, starts[i], k, x);
            UNROLL
            for (int r = 0; r < READ; r++) {
                x[r] = rounded(x[r]);
                if (NORMALIZE) x[r] = (x[r] - mean[i]) * factor[i];
                UNROLL
                for (int j = 0; j < TN; j++)
                    sums[i * TN + j] += x[r] * right[HOLDS_RIGHT ? p : 0][j][r];
            }
        }
    });
    combine_threads<SUM, 1, GROUP, 1>(sums);

    UNROLL
    for (int r = 0; r < RESULTS; r++) {
        Sum sum = 0;
        UNROLL
        for (int s = r * GROUP; s < (r + 1) * GROUP && s < TM * TN; s++)
            sum = slot(r) == s ? sums[s] : sum;
        const float result[] = {columns[r].result_of(sum, 0)};
        if (wanted == tile && slot(r) < TM * TN && own_m(r) < M && own_n(r) < N)
            finish_product(buffers, row(r), column(r), result, fetched[r]);
    }
}
