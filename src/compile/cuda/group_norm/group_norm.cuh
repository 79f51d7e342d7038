// A block takes one chunk of an image's pixels. A thread keeps to the same WIDTH channels, at every
// SLICES-th pixel.
constexpr int LANES = CHANNELS / WIDTH, SLICES = THREADS / LANES, GROUP_SIZE = CHANNELS / GROUPS;

INLINE index pixels_of(index chunk) { return min(CHUNK_PIXELS, PIXELS - chunk * CHUNK_PIXELS); }

struct Share {
    index image, chunk, first_row, pixels, channel;
    int slice; // SLICES for the threads that are left over
    __device__ explicit Share(const Hints &hints) {
        const u32 block = hints.order(blockIdx.x, gridDim.x);
        image = block / CHUNKS, chunk = block % CHUNKS;
        first_row = image * PIXELS + chunk * CHUNK_PIXELS, pixels = pixels_of(chunk);
        channel = threadIdx.x % LANES * WIDTH, slice = threadIdx.x / LANES;
    }
    __device__ index row(index pixel) const { return first_row + min(pixel, pixels - 1); }
};

// Weighted sums about a number that is near the mean, so that the variance does not cancel.
struct Moments {
    float total = 0, squares = 0;
    __device__ void add(float deviation, float variance, float weight) {
        total = fmaf(weight, deviation, total);
        squares = fmaf(weight, fmaf(deviation, deviation, variance), squares);
    }
    // The mean and the variance, once the weights add up to 1.
    __device__ float2 about(float origin) const {
        return {origin + total, larger(squares - total * total, 0.f)};
    }
};

// Joins `count` moments of each group: `part(group, i)` gives a mean, a variance and a weight.
// Calls `deliver(group, mean and variance)` on one thread for each.
template <int count, class Part, class Deliver>
INLINE void join_moments(Part part, Deliver deliver) {
    constexpr int room = THREADS / GROUPS < count ? THREADS / GROUPS : count;
    constexpr int team = room >= 32 ? 32 : room >= 16 ? 16 : room >= 8 ? 8 : room >= 4 ? 4 : 1;
    const int group = min((int)threadIdx.x / team, (int)GROUPS - 1), member = threadIdx.x % team;
    const float origin = part(group, 0).x;
    Moments moments;
#pragma unroll 8
    for (int i = member; i < count; i += team) {
        const float3 own = part(group, i);
        moments.add(own.x - origin, own.y, own.z);
    }
    UNROLL
    for (int distance = 1; distance < team; distance *= 2) {
        moments.total += __shfl_xor_sync(~0u, moments.total, distance);
        moments.squares += __shfl_xor_sync(~0u, moments.squares, distance);
    }
    if (member == 0 && threadIdx.x < team * GROUPS) deliver(group, moments.about(origin));
}
