// The input of depthwise_strips.cu for a volume, whose every number nine threads need. A block
// takes SLAB channels of TILE_W neighbouring strips in TILE_D planes, and copies the rows under
// them into shared memory, STAGES - 1 turns ahead.
constexpr int PATCH_D = (TILE_D - 1) * STRIDE_D + PLANES,
              PATCH_W = (TILE_W - 1) * PIXELS * STRIDE_W + SPAN;
constexpr int PIXEL_PIECES = SLAB / 8, STAGE_PIECES = STRIDE_H * PATCH_D * PATCH_W * PIXEL_PIECES;
constexpr int COPIES = (STAGE_PIECES + THREADS - 1) / THREADS; // of a thread, in each turn

struct Tile {
    index volume, z, y, x, channel; // of its first result

    __device__ explicit Tile(uindex number) {
        constexpr uindex slabs = CHANNELS / SLAB, across = (Strip::across + TILE_W - 1) / TILE_W;
        constexpr uindex deep = (OUT_D + TILE_D - 1) / TILE_D;
        channel = number % slabs * SLAB;
        x = number / slabs % across * (TILE_W * PIXELS);
        z = number / slabs / across % deep * TILE_D;
        y = number / slabs / across / deep % Strip::down * ROWS;
        volume = number / slabs / across / deep / Strip::down;
    }
};

struct Input {
    Strip strip;
    const In0 *input;
    index sources[COPIES]; // of the thread's pieces in the input's first row, or -1 for padding
    u32 corner, stage = 0; // bytes: of the thread's first pixel in a stage; of this turn's stage

    __device__ __forceinline__ Input(const Buffers &buffers, const Hints &hints)
        : input(buffers.in0) {
        constexpr u32 runs = SLAB / WIDTH;
        const Tile tile(hints.order(blockIdx.x, gridDim.x));
        const u32 own = min(threadIdx.x, (u32)(runs * TILE_W * TILE_D - 1));
        const u32 channel = own % runs * WIDTH, x = own / runs % TILE_W * PIXELS,
                  z = own / runs / TILE_W;
        strip.is_spare = own != threadIdx.x || tile.x + x >= OUT_W || tile.z + z >= OUT_D;
        strip.image = tile.volume * OUT_D + min((index)(tile.z + z), OUT_D - 1);
        strip.y = tile.y;
        strip.x = min((index)(tile.x + x), (index)(Strip::across - 1) * PIXELS);
        strip.channel = tile.channel + channel;
        corner = ((z * STRIDE_D * PATCH_W + x * STRIDE_W) * SLAB + channel) * sizeof(In0);
        UNROLL
        for (int i = 0; i < COPIES; i++) {
            const u32 piece = i * THREADS + threadIdx.x, pixel = piece / PIXEL_PIECES;
            const index plane = tile.z * STRIDE_D - PAD_D + (index)(pixel / PATCH_W % PATCH_D);
            const index column = tile.x * STRIDE_W - PAD_W + (index)(pixel % PATCH_W);
            const bool exists = (uindex)plane < (uindex)IN_D && (uindex)column < (uindex)IN_W;
            sources[i] = exists ? pixel_at((tile.volume * IN_D + plane) * (IN_H * IN_W) + column,
                                           tile.channel + piece % PIXEL_PIECES * 8)
                                : -1;
        }
    }
    __device__ __forceinline__ void copy_rows(int turn) const {
        Copy<> copies[COPIES];
        const u32 to = shared_base() + 16 * (turn % STAGES * STAGE_PIECES + threadIdx.x);
        const auto is_wanted = [&](int i) {
            return turn < TURNS && i * THREADS + threadIdx.x < STAGE_PIECES;
        };
        UNROLL
        for (int i = 0; i < COPIES; i++) {
            const u32 below =
                STRIDE_H > 1 ? (i * THREADS + threadIdx.x) / (STAGE_PIECES / STRIDE_H) : 0;
            const index y = (strip.y + turn) * STRIDE_H - PAD_H + (index)below;
            const bool exists = sources[i] >= 0 && (uindex)y < (uindex)IN_H;
            copies[i].start(to + 16 * i * THREADS, input + (exists ? sources[i] + y * Y_STEP : 0),
                            exists, is_wanted(i));
        }
        UNROLL
        for (int i = 0; i < COPIES; i++) copies[i].hand_over(to + 16 * i * THREADS, is_wanted(i));
        commit_copies();
    }
    __device__ __forceinline__ void start() const {
        UNROLL
        for (int turn = 0; turn < STAGES - 1; turn++) copy_rows(turn);
    }
    __device__ __forceinline__ void begin_turn(int turn) {
        await_own_copies<STAGES - 2>();
        __syncthreads();
        copy_rows(turn + STAGES - 1);
        stage = turn % STAGES * (16 * STAGE_PIECES);
    }
    __device__ Run<In0, WIDTH> pixel(int r, int s) const {
        Run<In0, WIDTH> run;
        load_run(run, (const In0 *)(shared_memory + stage + corner) +
                          ((r / PLANES * PATCH_D + r % PLANES) * PATCH_W + s) * SLAB);
        return run;
    }
};
