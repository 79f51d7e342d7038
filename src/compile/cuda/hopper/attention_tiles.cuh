// The sizes and barriers of hopper_attention.cu, and its loading warps.
enum {
    GROUPS = QUERY_GROUPS * KEY_SPLITS,
    STEPS = (KEYS + BN - 1) / BN,
    ROUNDS = (STEPS + KEY_SPLITS - 1) / KEY_SPLITS,
    TAKES_TURNS = PIPELINED && GROUPS > 1,
    CHUNK_K = SPLIT ? 32 : 64,
    VALUE_CHUNKS = ((SPLIT ? BN : COLUMNS) + CHUNK_K - 1) / CHUNK_K,
    WEIGHT_SLICES = 4 * BN / CHUNK_K, // each the K of one product
    COLUMN_TILES = (VALUE_SIZE + COLUMNS - 1) / COLUMNS,
    CHUNK_BYTES = 128 * BN,
    Q_CHUNK_BYTES = 8192 * QUERY_GROUPS,
    Q_BYTES = KEY_CHUNKS * Q_CHUNK_BYTES,
    PARTIALS_BYTES = KEY_SPLITS > 1 ? GROUPS * 64 * PARTIAL_PITCH * 4 : 0,
    GUESSES_TOP = !BIASED && !SPLIT && ROUNDS > 1,

    // Offsets in shared memory. The partial results reuse the tiles' space.
    V_AT = STAGES * KEY_CHUNKS * CHUNK_BYTES,
    Q_AT = V_AT + STAGES * V_BYTES,
    Q_END = Q_AT + Q_STAGES * Q_BYTES,
    K_FULL = Q_END > PARTIALS_BYTES ? Q_END : PARTIALS_BYTES,
    V_FULL = K_FULL + 16 * STAGES,
    TO_EMPTY = 8 * STAGES, // from a `full` barrier to its `empty` one
    Q_FULL = V_FULL + 16 * STAGES,
    Q_EMPTY = Q_FULL + 8 * Q_STAGES,
};
static_assert(Q_EMPTY + 8 * Q_STAGES <= SHARED_BYTES,
              "the tactic reserved too little shared memory");
static_assert(!SPLIT || !PIPELINED, "a tile's values are added before the next one shrinks them");
static_assert(STAGES % KEY_SPLITS == 0 && STEPS >= KEY_SPLITS, "each split needs its own tiles");

// A turn counts a block's places.
INLINE bool has_turn(u32 turn) { return PLACES > GRID ? blockIdx.x + turn * GRID < PLACES : !turn; }

struct Place {
    int first_column, first_query, head, batch;
    __device__ Place(u32 turn, const Hints &hints) {
        const u32 tiles = (QUERIES + 64 * QUERY_GROUPS - 1) / (64 * QUERY_GROUPS);
        const u32 own = hints.order(blockIdx.x + turn * GRID, PLACES), number = own / COLUMN_TILES;
        first_column = own % COLUMN_TILES * COLUMNS;
        first_query = number % tiles * 64 * QUERY_GROUPS;
        head = number / tiles % HEADS, batch = number / tiles / HEADS;
    }
};

INLINE void load_queries(const TensorMap &map, u32 base, u32 turn, const Hints &hints) {
    const Place place(turn, hints);
    const Ring<Q_STAGES> ring(turn);
    const u32 full = base + Q_FULL + 8 * ring.slot;
    if (turn) barrier_wait(base + Q_EMPTY + 8 * ring.slot, ring.parity ^ 1);
    barrier_expect(full, Q_BYTES);
    UNROLL
    for (int c = 0; c < KEY_CHUNKS; c++)
        load_tile(base + Q_AT + ring.slot * Q_BYTES + c * Q_CHUNK_BYTES, map, full, CHUNK_K * c,
                  place.first_query, place.head, place.batch);
}

template <bool is_values>
INLINE void load_tiles(const TensorMap &map, u32 tiles, u32 barriers, u32 turn,
                       const Hints &hints) {
    constexpr int chunks = is_values ? VALUE_CHUNKS : KEY_CHUNKS;
    constexpr int chunk_bytes = is_values ? V_BYTES / VALUE_CHUNKS : CHUNK_BYTES;
    constexpr int needed = SPLIT && !CORRECTS && !is_values ? chunks / 2 : chunks;
    const Place place(turn, hints);
    Ring<STAGES> ring(turn * STEPS);
#pragma unroll 1
    for (int step = 0; step < STEPS; step++, ring.advance()) {
        const u32 full = barriers + 8 * ring.slot;
        barrier_wait(full + TO_EMPTY, ring.parity ^ 1);
        barrier_expect(full, needed * chunk_bytes);
        UNROLL
        for (int c = 0; c < needed; c++) {
            const u32 to = tiles + (ring.slot * chunks + c) * chunk_bytes;
            const int column = CHUNK_K * c + (is_values ? place.first_column : 0);
            if (SPLIT && is_values)
                load_tile(to, map, full, step * BN + column, 0, place.head, place.batch);
            else load_tile(to, map, full, column, step * BN, place.head, place.batch);
        }
    }
}
