// The two ends of row_sums.h in hopper_product.cu. Both have a thread's rows by block and half.
#ifdef READ_GIVEN_SUMS
// Each of a row's four lanes takes every fourth slot.
struct GivenSums {
    float slots[ROW_BLOCKS][2][GIVEN_SLOTS / 4][2];

    __device__ __forceinline__ void fetch(const Buffers &buffers,
                                          const int (&rows)[ROW_BLOCKS][2]) {
        UNROLL
        for (int i = 0; i < ROW_BLOCKS * GIVEN_SLOTS / 2; i++) {
            const int block = i / 2 % ROW_BLOCKS, k = i / 2 / ROW_BLOCKS;
            READ_GIVEN_SUMS(buffers, max(rows[block][i % 2], 0), 8 * k + threadIdx.x % 4 * 2,
                            slots[block][i % 2][k]);
        }
    }
    __device__ __forceinline__ float factor(int block, int half) const {
        RowStatistics statistics;
        UNROLL
        for (const auto &slot : slots[block][half])
            statistics.total += slot[0], statistics.squares += slot[1];
        return statistics.factor(CHANNELS, EPSILON);
    }
};
#else
struct GivenSums {
    __device__ void fetch(const Buffers &, const int (&)[ROW_BLOCKS][2]) {}
    __device__ float factor(int, int) const { return 1; }
};
#endif

#ifdef LEAVES_ROW_SUMS
struct LeftSums {
    RowStatistics statistics[ROW_BLOCKS][2];

    __device__ __forceinline__ void add(int block, int half, bool exists,
                                        const float (&numbers)[WIDTH]) {
        RowStatistics next = statistics[block][half];
        UNROLL
        for (int i = 0; i < WIDTH; i++)
            next.total += numbers[i], next.squares = fmaf(numbers[i], numbers[i], next.squares);
        if (exists) statistics[block][half] = next;
    }
    // Rows that are to be redone here get a variance below zero, so that their reader redoes them
    // too.
    __device__ __forceinline__ void store(const Buffers &buffers, const int (&rows)[ROW_BLOCKS][2],
                                          int column, u32 rows_to_redo) const {
        const u32 member = threadIdx.x % 4, slot = column / BN + member * TILES_N;
        UNROLL
        for (int i = 0; i < 2 * ROW_BLOCKS; i++) {
            const RowStatistics &own = statistics[i / 2][i % 2];
            const bool is_redone = rows_to_redo >> i & 1;
            const float total = row_sum(is_redone ? 0 : own.total);
            const float squares = row_sum(is_redone ? -infinity() : own.squares);
            const float pair[] = {member ? 0 : total, member ? 0 : squares};
            const int row = rows[i / 2][i % 2];
            store_run<2>(row >= 0 && slot < LEFT_SLOTS, buffers.out1 + left_sums_at(row, 2 * slot),
                         pair);
        }
    }
};
#else
struct LeftSums {
    template <class Numbers> __device__ void add(int, int, bool, const Numbers &) {}
    __device__ void store(const Buffers &, const int (&)[ROW_BLOCKS][2], int, u32) const {}
};
#endif
