// Attention's bias, which is the sum of BiasTerm0 and BiasTerm1. A term that it lacks is void.
//
// Of a tile of BIAS_KEYS, each of a row's four lanes takes KEY_RUN neighbours in turn.
INLINE int key_of_lane(int i) {
    return (i / KEY_RUN * 4 + threadIdx.x % 4) * KEY_RUN + i % KEY_RUN;
}

// A lane's numbers of one row, as they are stored, so that nothing waits for a load too soon. One
// load serves SERVES keys, with as many numbers or with one for all.
template <class Term> struct HeldTerm {
    Run<typename Term::Type, Term::RUN> held[BIAS_KEYS / 4 / Term::SERVES];

    template <bool steady>
    __device__ __forceinline__ void load(const Buffers &buffers, index row, index first_key) {
        constexpr index last = (KEYS - 1) / Term::RUN * Term::RUN;
        UNROLL
        for (int i = 0; i < BIAS_KEYS / 4 && steady == Term::IS_STEADY; i += Term::SERVES) {
            const index key = first_key + key_of_lane(i);
            const bool is_inside = steady ? KEYS >= BIAS_KEYS : KEYS % BIAS_KEYS == 0;
            load_run(held[i / Term::SERVES],
                     Term::at(buffers, row, is_inside ? key : min(key, last)));
        }
    }
    __device__ float at(int i) const { return element_of(held[i / Term::SERVES], i % Term::RUN); }
};

template <> struct HeldTerm<void> {
    template <bool steady> __device__ void load(const Buffers &, index, index) {}
    __device__ float at(int) const { return -0.f; } // whose addition the compiler can drop
};

struct RowBias {
    HeldTerm<BiasTerm0> first;
    HeldTerm<BiasTerm1> second;

    // What is the same in every tile, and what is not. Rows count through all heads.
    __device__ __forceinline__ void load_steady(const Buffers &buffers, index row) {
        first.load<true>(buffers, row, 0), second.load<true>(buffers, row, 0);
    }
    __device__ __forceinline__ void load(const Buffers &buffers, index row, index first_key) {
        first.load<false>(buffers, row, first_key), second.load<false>(buffers, row, first_key);
    }
    __device__ float at(int i) const { return first.at(i) + second.at(i); }
};
