// Many short rows that lie one after another, too short or too odd for wide loads. A block copies
// THREADS of them to shared memory in whole pieces, where each thread can walk one.
constexpr int PIECE = 16 / sizeof(In0), PIECES = THREADS * LENGTH / PIECE;

// The block's rows, from row `first` on.
INLINE const In0 *stage_rows(const Buffers &buffers, index first) {
    __shared__ Run<In0, PIECE> __align__(16) pieces[PIECES];
    Run<In0, PIECE> own[(PIECES + THREADS - 1) / THREADS];
    UNROLL
    for (int i = 0; i * THREADS < PIECES; i++) {
        const index piece = min(i * THREADS + (int)threadIdx.x, PIECES - 1);
        load_run(own[i],
                 buffers.in0 + START + min(first * LENGTH + piece * PIECE, LINES * LENGTH - PIECE));
    }
    UNROLL
    for (int i = 0; i * THREADS < PIECES; i++)
        if (i * THREADS + threadIdx.x < PIECES) pieces[i * THREADS + threadIdx.x] = own[i];
    __syncthreads();
    return (const In0 *)pieces;
}

// Calls `visit(place, number)` along the thread's own row.
template <class F> INLINE void walk_row(const In0 *rows, F visit) {
#pragma unroll 8
    for (int place = 0; place < LENGTH; place += READ) {
        Run<In0, READ> run;
        load_run(run, rows + threadIdx.x * LENGTH + place);
        UNROLL
        for (int i = 0; i < READ; i++) visit(place + i, element_of(run, i));
    }
}
