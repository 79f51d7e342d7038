// What the stages of hopper_product.cu share: sizes, barriers, and where a tile lies.
enum {
    WARPS = 4 * GROUPS,
    BM = 64 * GROUPS * ROW_BLOCKS,
    TAPS = KERNEL_H * KERNEL_W,
    SPLIT =
        same<In0, float> && !same<In1, float>, // see split.cuh; the weights then come in two planes
    STEP_K = 128 / (int)sizeof(In0),
    PLANE_CHUNKS = (CHANNELS + STEP_K - 1) / STEP_K, // of one of a volume's PLANES
    CHUNKS = PLANES * PLANE_CHUNKS,
    // The blocks of a cluster split the sum into parts. Those of a side product come last.
    MAIN_PARTS = PATCHED ? CHUNKS : CHUNKS * TAPS,
    PARTS = MAIN_PARTS + (SIDE_CHANNELS + STEP_K - 1) / STEP_K,
    PART_STEPS = PATCHED ? TAPS : 1,
    // Products, each of 32 bytes of a row.
    HALF_STEP = 2 * CHANNELS <= STEP_K && 2 * SIDE_CHANNELS <= STEP_K ? 1 : 2,
    IN_REGISTERS = PATCHED
                       ? !DIRECT
                       : RELU_INPUT || NORMALIZE || SPLIT || PROLOGUE || Rounding::changes_numbers,
    OWN_RINGS = PATCHED || RESIDENT,
    READS_LATE = OWN_RINGS && !IN_REGISTERS,         // activations are in use until their step ends
    BATCH = WHOLE_STEPS ? 2 * HALF_STEP : HALF_STEP, // products whose operands are loaded together
    SIDE_APART = SIDE_CHANNELS && sizeof(In0) == 1,  // with other scales, it needs its own sums

    TILES_N = (COLUMNS + BN - 1) / BN,
    SWEEP = SECOND_COLUMNS ? TILES_N : 1, // tiles that a block takes in a row
    PATCH_W = TILE_W + KERNEL_W - 1,
    RUN_PITCH = 128 * (KERNEL_W > 1 && PATCHED ? PATCH_W : 8), // from 8 rows of a tile to the next
    X_PITCH = (X_BYTES + 1023) / 1024 * 1024,
    PLANE_BYTES = 128 * BN,
    W_BYTES = (1 + SPLIT) * PLANE_BYTES,

    VECTORS = ROW_BLOCKS * BN / 2 / WIDTH, // of a thread's sums
    PARTIAL_BYTES = 128 * WIDTH,           // a warp's vector

    // The barriers. Without their own rings, both operands share the weights'.
    W_FULL = BARRIERS_AT,
    W_EMPTY = W_FULL + 8 * STAGES,
    X_FULL = OWN_RINGS ? W_EMPTY + 8 * STAGES : W_FULL,
    X_EMPTY = X_FULL + 8 * X_STAGES,
    SECOND_FULL = X_EMPTY + 8 * X_STAGES,
    SECOND_EMPTY = SECOND_FULL + 8 * SECOND_STAGES,
    TURN = SECOND_EMPTY + 8 * SECOND_STAGES,
    PARTIALS_FULL = TURN + 16,

    // For a second product. It takes a tile of results in chunks of 128 bytes.
    CARRIED_CHUNKS = (BN * CARRIED_BYTES + 127) / 128,
    SECOND_TILES = SECOND_COLUMNS ? (SECOND_COLUMNS + SECOND_BN - 1) / SECOND_BN : 0,
    SECOND_BYTES = 128 * SECOND_BN,
    SECOND_RESIDENT = SECOND_STAGES == TILES_N * SECOND_TILES * CARRIED_CHUNKS,
};
static_assert(PARTIALS_FULL + 8 <= SHARED_BYTES, "the tactic reserved too little shared memory");

enum { X_MAP, W_MAP, SIDE_X_MAP, SIDE_W_MAP, SECOND_MAP = SIDE_CHANNELS ? 4 : 2 };
struct Maps {
    const TensorMap *at[5];
};

// A turn counts a block's tiles.
INLINE bool has_turn(u32 turn) { return blockIdx.x + turn / SWEEP * GRID < TILES; }
INLINE int first_part() { return SPLITS > 1 ? PARTS * blockIdx.z / SPLITS : 0; }
INLINE int end_part() { return SPLITS > 1 ? PARTS * (blockIdx.z + 1) / SPLITS : PARTS; }

// A tile is BM consecutive rows of the result or, with patches, TILE_H x TILE_W pixels. Tiles
// that are pooled overlap.
struct Tile {
    int column, first_row, image, y, x;
    bool is_spare; // the second of a pair whose first is the last tile; it only keeps company
    __device__ Tile(u32 turn, const Hints &hints) {
        u32 number = hints.order(blockIdx.x + turn / SWEEP * GRID, TILES) * SWEEP + turn % SWEEP;
        column = number % TILES_N * BN;
        number = PAIRED ? number / TILES_N * 2 + blockIdx.z : number / TILES_N;
        is_spare = PAIRED && ROW_TILES % 2 && number == ROW_TILES;
        number -= is_spare;
        first_row = number * BM;
        if (PATCHED) {
            x = number % TILES_X * TILE_PITCH_W - POOL_PAD_W;
            y = number / TILES_X % TILES_Y * TILE_PITCH_H - POOL_PAD_H;
            image = number / (TILES_X * TILES_Y);
        } else {
            x = number * BM % OUT_W, y = number * BM / OUT_W % OUT_H;
            image = number * BM / (OUT_W * OUT_H);
        }
    }
    // The result's row, or -1 past an edge.
    __device__ int row(u32 within) const {
        const int flat = first_row + within;
        if (is_spare) return -1;
        if (!PATCHED) return ROWS % BM == 0 || flat < ROWS ? flat : -1;
        const int row_y = y + within / TILE_W, row_x = x + within % TILE_W;
        const bool inside = within < TILE_H * TILE_W && (u32)row_y < OUT_H && (u32)row_x < OUT_W;
        return inside ? (image * OUT_H + row_y) * OUT_W + row_x : -1;
    }
    // The pixel of the patch that a row reads for a tap.
    __device__ int pixel(u32 within, int tap) const {
        within = min(within, TILE_H * TILE_W - 1);
        int patch_y = within / TILE_W + tap / KERNEL_W, patch_x = within % TILE_W + tap % KERNEL_W;
        if (EDGE) {
            patch_y = max(min(patch_y, IN_H - 1 + PAD_H - y), PAD_H - y);
            patch_x = max(min(patch_x, IN_W - 1 + PAD_W - x), PAD_W - x);
        }
        return patch_y * PATCH_W + patch_x;
    }
};
