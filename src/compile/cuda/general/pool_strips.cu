// A Pool with a stride of 1. A thread walks down a strip of ROWS x PIXELS results of WIDTH
// channels. It pools each row of the input across once, and adds that to the rows whose windows
// hold it.
constexpr int SPAN = PIXELS + KERNEL_W - 1, TURNS = ROWS + KERNEL_H - 1;

// What some pixels give together. PACKED maxima stay pairs of 16-bit numbers.
struct Pooled {
    u32 words[PACKED ? WIDTH / 2 : WIDTH];

    Pooled() = default;
    __device__ __forceinline__ explicit Pooled(const Run<In0, WIDTH> &run) {
        UNROLL
        for (int i = 0; i < sizeof words / 4; i++)
            words[i] = PACKED ? run.word[i] : __float_as_uint(element_of(run, i));
    }
    __device__ __forceinline__ Pooled with(Pooled other) const {
        UNROLL
        for (int i = 0; i < sizeof words / 4; i++) {
            u32 &word = other.words[i];
            if constexpr (!PACKED)
                word = __float_as_uint(
                    combine<COMBINE>(__uint_as_float(words[i]), __uint_as_float(word)));
            else if constexpr (same<In0, f16>)
                asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(word) : "r"(words[i]));
            else asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(word) : "r"(words[i]));
        }
        return other;
    }
    __device__ __forceinline__ float at(int c) const {
        if constexpr (!PACKED) return __uint_as_float(words[c]);
        else return c % 2 ? unpack<In0>(words[c / 2]).y : unpack<In0>(words[c / 2]).x;
    }
};

// One row of the input, with what changes no result for the padding.
struct Line {
    Run<In0, WIDTH> pixels[SPAN];

    __device__ __forceinline__ void load(const In0 *image, index y, index left, bool is_needed) {
        const float none = neutral<COMBINE, float>();
        const u32 padding = is_half<In0> ? pack<In0>(none, none) : __float_as_uint(none);
        const In0 *line = image + y * Y_STEP + left * X_STEP;
        UNROLL
        for (int s = 0; s < SPAN; s++) {
            UNROLL
            for (u32 &word : pixels[s].word) word = padding;
            if (is_needed && (uindex)y < (uindex)IN_H && (uindex)(left + s) < (uindex)IN_W)
                load_run(pixels[s], line + s * X_STEP);
        }
    }
    // All windows hold the middle pixels, and each some of those on either side.
    __device__ __forceinline__ void pool_across(Pooled (&to)[PIXELS]) const {
        static_assert(PIXELS <= KERNEL_W);
        to[PIXELS - 1] = Pooled(pixels[PIXELS - 1]);
        UNROLL
        for (int s = PIXELS; s < KERNEL_W; s++)
            to[PIXELS - 1] = to[PIXELS - 1].with(Pooled(pixels[s]));
        UNROLL
        for (int p = PIXELS - 2; p >= 0; p--) to[p] = to[p + 1].with(Pooled(pixels[p]));
        Pooled right;
        UNROLL
        for (int p = 1; p < PIXELS; p++) {
            const Pooled last(pixels[KERNEL_W - 1 + p]);
            right = p > 1 ? right.with(last) : last;
            to[p] = to[p].with(right);
        }
    }
};

// The taps along one axis that a mean counts.
INLINE int count_taps(index first, index size, index inside, index padded) {
    const index begin = COUNTS_PADDING ? first : max(first, (index)0);
    return max(min(first + size, COUNTS_PADDING ? padded : inside) - begin, (index)1);
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const Strip strip(hints);
    const index top = strip.y - PAD_H, left = strip.x - PAD_W;
    const In0 *input = buffers.in0 + pixel_at(strip.image * (IN_H * IN_W), strip.channel);
    const Overlap overlap(hints);
    if (threadIdx.x == 0) hints.prefetch();
    hints.wait_for_previous_kernel();

    Pooled open[KERNEL_H][PIXELS] = {}; // `age` is the row that began so many turns ago
    Overflow<OVERFLOW_TEST> overflow;
    Line next;
    next.load(input, top, left, true);
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn++) {
        const int down = turn - (KERNEL_H - 1);
        Pooled across[PIXELS];
        next.pool_across(across);
        next.load(input, top + turn + 1, left, turn + 1 < TURNS);
        UNROLL
        for (int i = KERNEL_H * PIXELS - 1; i >= 0; i--) {
            const int age = i / PIXELS, p = i % PIXELS;
            open[age][p] = age ? open[age - 1][p].with(across[p]) : across[p];
        }
        if (down < 0) continue;
        Fetched fetched[PIXELS];
        strip.fetch_line(buffers, down, fetched);
        UNROLL
        for (int p = 0; p < PIXELS; p++) {
            const int counted = count_taps(top + down, KERNEL_H, IN_H, PADDED_H) *
                                count_taps(left + p, KERNEL_W, IN_W, PADDED_W);
            const float factor = COMBINE == MEAN ? 1.f / counted : 1;
            float result[WIDTH];
            UNROLL
            for (int c = 0; c < WIDTH; c++) result[c] = open[KERNEL_H - 1][p].at(c) * factor;
            finish_if(strip.exists(down, p), buffers, strip.row(down, p), strip.channel, result,
                      fetched[p], overflow);
        }
    }
    overflow.report(buffers.faults);
}
