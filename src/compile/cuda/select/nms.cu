// Nms. A block takes one class of one image, and each thread every THREADS-th box.
constexpr int WORDS = (BOXES + 32 * THREADS - 1) / (32 * THREADS);

struct Candidates {
    const Buffers &buffers;
    float most_iou;
    u32 left[WORDS]; // a bit for each of the thread's boxes

    __device__ float score_at(int place) const {
        float score[1];
        read1(buffers, blockIdx.x, place, score);
        return score[0];
    }
    __device__ float4 corners_at(int place) const {
        float box[4];
        read0(buffers, blockIdx.x / CLASSES * BOXES + place, 0, box);
        return {box[0], box[1], box[2], box[3]};
    }
    __device__ int group_at(int) const { return 0; }
    template <class Test> __device__ void drop_where(Test test) {
        for (int word = 0; word < WORDS; word++) {
            for (u32 bits = left[word]; bits; bits &= bits - 1) {
                const u32 place = (word * 32 + __ffs(bits) - 1) * THREADS + threadIdx.x;
                if (test(bz_ranked<u32>{place, bz_key_of<true>(score_at(place))}))
                    left[word] &= ~(bits & -bits);
            }
        }
    }
    template <class Visit> __device__ void each(Visit visit) {
        drop_where([&](bz_ranked<u32> entry) { return visit(entry), false; });
    }
    __device__ void keep(int position, int place) const {
        store_place(buffers, blockIdx.x, position, place);
    }
};

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ bz_suppression<THREADS> suppression;
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();

    float limits[2];
    read2(buffers, 0, 0, limits);
    Candidates candidates = {buffers, limits[0], {}};
    bz_each_loaded<THREADS, AT_ONCE>(
        BOXES, [&](int place) { return candidates.score_at(place); },
        [&](int place, float score) {
            const int own = place / THREADS;
            candidates.left[WORDS > 1 ? own / 32 : 0] |= (u32)(score > limits[1]) << own % 32;
        });
    const int count = suppression.run(candidates, BOXES, COUNT);
    for (index column = count + threadIdx.x; column < COUNT; column += THREADS)
        store_place(buffers, blockIdx.x, column, -1);
}
