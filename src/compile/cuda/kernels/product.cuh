// Linear, MatMul and Conv as BATCHES products of a left [M,K] and a right [N,K]. A convolution's
// batches are its groups, and its left operand is made of the windows of x.

// The types of factors and their sums, and of results. With levels, a result is its sum times a
// scale, and sums of integers are exact.
#ifdef HAS_SCALES
template <class T> struct SumOf { typedef i32 type; };
template <> struct SumOf<f8> { typedef float type; };
typedef SumOf<In0>::type Sum;
typedef float Result;
#else
typedef Number Sum, Result;
#endif

// Where a row of the left operand starts.
struct LeftRow {
    index row, top, left;
};

INLINE LeftRow left_row(index batch, uindex m) {
    if (!CONVOLVES) return {batch * M + (index)m};
    return {(index)(m / (OUT_H * OUT_W)) * (IN_H * IN_W),
            (index)(m / OUT_W % OUT_H) * STRIDE_H - PAD_H, (index)(m % OUT_W) * STRIDE_W - PAD_W};
}

// A row and a column of operand 0. They are safe to read even where the element is a zero.
struct LeftPlace {
    index row, column;
    bool exists;
};

INLINE LeftPlace left_place(index batch, LeftRow start, uindex k) {
    bool exists = k < (uindex)K;
    if (!CONVOLVES) return {start.row, exists ? (index)k : 0, exists};
    constexpr uindex group_channels = K ? K / (KERNEL_H * KERNEL_W) : 1;
    const uindex tap = KERNEL_H * KERNEL_W > 1 ? k / group_channels : 0;
    index y = start.top + (index)(tap / KERNEL_W) * DILATION_H;
    index x = start.left + (index)(tap % KERNEL_W) * DILATION_W;
    if (EDGE) y = max((index)0, min(y, IN_H - 1)), x = max((index)0, min(x, IN_W - 1));
    else if (PADDED) exists &= (uindex)y < (uindex)IN_H && (uindex)x < (uindex)IN_W;
    return {exists ? start.row + y * IN_W + x : 0,
            (index)(batch * group_channels + k % group_channels), exists};
}

// Where a sum goes in the node's result.
INLINE index result_row(index batch, index m) { return CONVOLVES ? m : batch * M + m; }
INLINE index result_column(index batch, index n) { return CONVOLVES ? batch * N + n : n; }

// Both give zeros from K on.
INLINE void read_left(const Buffers &buffers, index batch, LeftRow start, index k,
                      Sum (&to)[READ]) {
    const LeftPlace place = left_place(batch, start, k);
    Sum x[READ] = {};
    if (HAS_INPUT) read0(buffers, place.row, place.column, x);
    UNROLL
    for (int i = 0; i < READ; i++)
        to[i] = !place.exists ? 0 : RELU_INPUT ? (Sum)larger((Number)x[i], (Number)0) : x[i];
}

INLINE void read_right(const Buffers &buffers, index batch, index n, index k, Sum (&to)[READ]) {
    Sum w[READ] = {};
    if (K > 0) read1(buffers, batch * N + n, k < K ? k : 0, w);
    UNROLL
    for (int i = 0; i < READ; i++) to[i] = k < K ? w[i] : 0;
}

// Summed about its first number, a constant row has exactly that mean.
INLINE float first_of_row(const Buffers &buffers, LeftRow start) {
    Sum x[READ];
    read_left(buffers, 0, start, 0, x);
    return x[0];
}

// What makes results of the sums of WIDTH neighbouring columns.
struct Columns {
    Result bias[WIDTH];
#ifdef HAS_SCALES
    float scales[WIDTH];
#endif

    __device__ __forceinline__ void read(const Buffers &buffers, index batch, index n) {
#ifdef HAS_BIAS
        read2(buffers, 0, batch * N + n, bias);
#else
        UNROLL
        for (int i = 0; i < WIDTH; i++) bias[i] = 0;
#endif
#ifdef HAS_SCALES
        read3(buffers, 0, batch * N + n, scales);
#endif
    }
    __device__ Result result_of(Sum sum, int i) const {
#ifdef HAS_SCALES
        return fmaf(sum, scales[i], bias[i]);
#else
        return sum + bias[i];
#endif
    }
};
