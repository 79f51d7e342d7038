// Nms. A block takes one class of one image, and each thread every THREADS-th box. In each round
// they drop the boxes that the last winner suppresses, and find the best of the rest.
constexpr int WORDS = (BOXES + 32 * THREADS - 1) / (32 * THREADS);

INLINE index place_of(int word, int bit) {
    return (index)(word * 32 + bit) * THREADS + threadIdx.x;
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers) {
    const index row = blockIdx.x, first_box = row / CLASSES * BOXES;
    let_next_kernel_start();
    wait_for_previous_kernel();

    float limits[2], score[1];
    read2(buffers, 0, 0, limits);
    const float most_iou = limits[0], score_above = limits[1];
    u32 alive[WORDS] = {};
    for (int word = 0; word < WORDS; word++) {
        for (int bit = 0; bit < 32 && place_of(word, bit) < BOXES; bit++) {
            read1(buffers, row, place_of(word, bit), score);
            alive[word] |= (u32)(score[0] > score_above) << bit;
        }
    }

    float winning_box[4] = {}; // which is empty, and so overlaps nothing
    index count = 0;
    for (index winner = -1; count < COUNT; count++) {
        Placed<float> best[1] = {{-infinity(), BOXES}};
        for (int word = 0; word < WORDS; word++) {
            for (u32 left = alive[word]; left; left &= left - 1) {
                const int bit = __ffs(left) - 1;
                const index place = place_of(word, bit);
                float box[4];
                read0(buffers, first_box + place, 0, box);
                read1(buffers, row, place, score);
                if (place == winner || bz_boxes_overlap(winning_box, box, most_iou))
                    alive[word] &= ~(1u << bit);
                else best[0] = combine<ARGMAX>(best[0], Placed<float>{score[0], place});
            }
        }
        combine_threads<ARGMAX, 1, THREADS, 1>(best);
        winner = best[0].place;
        if (winner == BOXES) break;
        read0(buffers, first_box + winner, 0, winning_box);
        if (threadIdx.x == 0) store_place(buffers, count, winner);
    }
    for (index column = count + threadIdx.x; column < COUNT; column += THREADS)
        store_place(buffers, column, -1);
}
