// Two rare cases that a product gets wrong at full speed, and then redoes slowly from memory:
// - SKIPS_ZERO_WEIGHTS: a weight of zero stands for a tap that does not exist, so no NaN may come
//   through it;
// - a row that is normalised on its way in, and has next to no variance (fragments.cuh).

// Becomes NaN if a result is, at half an instruction for each.
struct NanProbe {
    float total = 0;
    template <class Number, int n>
    __device__ void add(const Number (&result)[n], bool exists = true) {
#ifdef SKIPS_ZERO_WEIGHTS
        float next = total;
        UNROLL
        for (int i = 0; i < n; i += 2) next = fmaf(result[i], result[n > 1 ? i + 1 : i], next);
        total = exists ? next : total;
#endif
    }
    __device__ bool found() const { return total != total; }
};

#ifdef REDOES
namespace slow { // which has its own window, and readers of single numbers

// A row's numbers count as (x - mean) * factor.
struct Normalization {
    float mean = 0, factor = 1;
    __device__ Normalization(const Buffers &buffers, index row) {
        if (!NORMALIZE) return;
        float first[1] = {}, x[1], total = 0, squares = 0;
        if (!KEEPS_MEAN) slow::read0(buffers, row, 0, first);
#pragma unroll 1
        for (index k = 0; k < GROUP_CHANNELS; k++) {
            slow::read0(buffers, row, k, x);
            total += x[0] - first[0];
            squares += (x[0] - first[0]) * (x[0] - first[0]);
        }
        const float offset = KEEPS_MEAN ? 0 : total / GROUP_CHANNELS;
        mean = first[0] + offset;
        factor = rsqrtf(fmaxf(squares / GROUP_CHANNELS - offset * offset, 0.f) + EPSILON);
        if (squares == 0 && EPSILON > 0) factor = 0;
    }
};

INLINE float weight_at(const Buffers &buffers, index column, index k) {
    decltype(element_of(Run<In1, 1>(), 0)) weight[1], correction[1];
    slow::read1(buffers, column, k, weight);
    if constexpr (is_float<In1>) return weight[0];
    // Split weights are words in two planes: see split.cuh.
    Buffers second_plane = buffers;
    second_plane.in1 += FILTERS * KERNEL_H * KERNEL_W * GROUP_CHANNELS;
    slow::read1(second_plane, column, k, correction);
    return __uint_as_float((u32)weight[0]) + unpack<bf16>((u32)correction[0]).y;
}

// Without the bias.
INLINE float sum_of(const Buffers &buffers, uindex row, index column, Normalization norm) {
    const index top = (index)(row / OUT_W % OUT_H) * STRIDE_H - PAD_H;
    const index left = (index)(row % OUT_W) * STRIDE_W - PAD_W;
    const index first_line = row / (OUT_W * OUT_H) * IN_H;
    float sum = 0;
#pragma unroll 1
    for (index k = 0; k < KERNEL_H * KERNEL_W * GROUP_CHANNELS && sum == sum && norm.factor != 0;
         k++) {
        index y = top + k / GROUP_CHANNELS / KERNEL_W * DILATION_H;
        index x = left + k / GROUP_CHANNELS % KERNEL_W * DILATION_W;
        if (EDGE) y = max((index)0, min(y, IN_H - 1)), x = max((index)0, min(x, IN_W - 1));
        const float weight = weight_at(buffers, column, k);
        if (weight == 0 || (uindex)y >= (uindex)IN_H || (uindex)x >= (uindex)IN_W) continue;
        float number[1];
        slow::read0(buffers, (first_line + y) * IN_W + x,
                    column / FILTERS * GROUP_CHANNELS + k % GROUP_CHANNELS, number);
        sum += (RELU_INPUT ? larger(number[0], 0.f) : number[0] - norm.mean) * weight;
    }
    return sum * norm.factor;
}

} // namespace slow
#endif

// Computes and stores WIDTH results again.
INLINE void redo_vector(const Buffers &buffers, index row, index column) {
#ifdef REDOES
    const slow::Normalization norm(buffers, row);
    float result[WIDTH] = {};
#pragma unroll 1
    for (int i = 0; i < WIDTH; i++) {
        float bias[1];
        slow::read2(buffers, 0, column + i, bias);
        const float sum = slow::sum_of(buffers, row, column + i, norm) + bias[0];
        UNROLL
        for (int k = 0; k < WIDTH; k++) result[k] = k == i ? sum : result[k];
    }
    Fetched fetched;
    fetch(buffers, row, column, fetched);
    finish(buffers, row, column, result, fetched);
#endif
}

// For kernels whose threads have few results. The others probe all of theirs at once.
template <class Number>
INLINE void finish_product(const Buffers &buffers, index row, index column,
                           const Number (&result)[WIDTH], const Fetched &fetched) {
    finish(buffers, row, column, result, fetched);
    NanProbe probe;
    probe.add(result);
    if (probe.found()) redo_vector(buffers, row, column);
}
