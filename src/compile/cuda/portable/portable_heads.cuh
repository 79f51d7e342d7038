// How portable_attention.cu reads Queries, Keys and Values, whose rows lie in runs of their RUN.
//
// A sum may be taken in any order, so lanes load 8 neighbours of q and k at a time. Unless STAGED,
// a lane also loads V_RUN neighbouring values, which makes its results neighbours.
constexpr int KEY_CHUNKS = (HEAD_SIZE + 31) / 32, V_RUN = STAGED || VALUE_SIZE % 64 ? 4 : 8;
constexpr int VALUE_CHUNKS = (VALUE_SIZE + 8 * V_RUN - 1) / (8 * V_RUN);
constexpr int ROW_VALUES = 2 * V_RUN * VALUE_CHUNKS; // of a lane
constexpr int KEY_TILES = (KEYS + BN - 1) / BN, STEPS = (KEY_TILES + TEAMS - 1) / TEAMS;
constexpr int WARPS = TEAM_THREADS / 32;
constexpr bool RAGGED = KEYS % BN != 0;
constexpr int HALVES = QUERIES > 8 ? 2 : 1; // of a block of 16 queries
constexpr uindex WARP_TILES = (QUERIES + 16 * MI - 1) / (16 * MI);
constexpr uindex HEAD_WARPS = STAGED ? (WARP_TILES + WARPS - 1) / WARPS * WARPS : WARP_TILES;
// In bytes, and such that loads do not conflict.
constexpr int K_PITCH = 64 * KEY_CHUNKS | 64, V_PITCH = 64 * VALUE_CHUNKS + 16;
constexpr int TILE_BYTES = BN * (K_PITCH + V_PITCH);

// The teams take tiles in turn from the last one down, since a first step takes longer anyway and
// may as well have the ragged tile.
INLINE int own_steps() { return STEPS - (KEY_TILES % TEAMS && own_team() >= KEY_TILES % TEAMS); }
INLINE index first_key_of(int step) { return (KEY_TILES - 1 - step * TEAMS - own_team()) * BN; }
INLINE bool is_ragged(int step) { return RAGGED && step == 0 && own_team() == 0; }
INLINE u32 tile_of(u32 step) { return (step % 2 * TEAMS + own_team()) * TILE_BYTES; }
// A tile's keys take their places in the order in which lanes read the bias. Those past the end
// get no weight.
INLINE index key_at(int step, int place) {
    const index key = first_key_of(step) + column_in_row<KEY_RUN>(place);
    return RAGGED ? min(key, KEYS - 1) : key;
}
INLINE bool has_keys(int block) { return column_in_row<KEY_RUN>(8 * block) < KEYS; }

// Gives zeros past the end of the row.
template <class Operand, int n>
INLINE void load_columns(Run<In0, n> &to, const Buffers &buffers, index head, index row,
                         int column) {
    constexpr int run = Operand::RUN < n ? Operand::RUN : n;
    UNROLL
    for (int first = 0; first < n; first += run) {
        Run<In0, run> part = {};
        if (Operand::COLUMNS % 32 == 0 || column + first < Operand::COLUMNS)
            load_run(part, Operand::at(buffers, head, row, column + first));
        UNROLL
        for (int i = 0; i < run / 2; i++) to.word[first / 2 + i] = part.word[i];
    }
}

// Copies a tile, with zeros for missing keys and up to a multiple of 8 columns. Where it `is_whole`
// and its rows lie evenly, a thread's copies share a pointer.
template <class Operand, int pitch, bool is_whole>
INLINE void stage_rows(const Buffers &buffers, u32 to, index head, int step) {
    constexpr int run = Operand::RUN, pieces = (Operand::COLUMNS + 7) / 8 * 8 / run;
    constexpr int pass = TEAM_THREADS / pieces; // rows
    constexpr bool keeps_column = TEAM_THREADS % pieces == 0;
    constexpr bool is_even =
        is_whole && Operand::PITCH && keeps_column && pass % (4 * KEY_RUN) == 0;
    const u32 own = place_in_team();
    const index first_key = first_key_of(step) + column_in_row<KEY_RUN>(own / pieces);
    const In0 *start = Operand::at(buffers, head, first_key, own % pieces * run);
    UNROLL
    for (int i = 0; i * TEAM_THREADS < BN * pieces; i++) {
        const u32 number = own + i * TEAM_THREADS;
        const u32 row = keeps_column ? own / pieces + i * pass : number / pieces;
        const u32 column = (keeps_column ? own : number) % pieces * run;
        const bool is_wanted = (i + 1) * TEAM_THREADS <= BN * pieces || row < BN;
        const u32 place = to + row * pitch + 2 * column;
        const bool has_key = is_whole || first_key_of(step) + column_in_row<KEY_RUN>(row) < KEYS;
        Copy<2 * run> copy;
        copy.start(place,
                   is_even ? start + (i64)i * pass * Operand::PITCH
                           : Operand::at(buffers, head, key_at(step, row), column),
                   has_key && (Operand::COLUMNS % 8 == 0 || column < Operand::COLUMNS), is_wanted);
        copy.hand_over(place, is_wanted);
    }
}

template <bool is_whole> INLINE void stage_tile(const Buffers &buffers, index head, int step) {
    const u32 to = shared_base() + tile_of(step);
    stage_rows<Keys, K_PITCH, is_whole>(buffers, to, head, step);
    stage_rows<Values, V_PITCH, is_whole>(buffers, to + BN * K_PITCH, head, step);
}

template <bool is_first> INLINE void stage_keys(const Buffers &buffers, index head, int step) {
    if (is_first && is_ragged(step)) stage_tile<false>(buffers, head, step);
    else if (step < own_steps()) stage_tile<true>(buffers, head, step);
    commit_copies();
}
