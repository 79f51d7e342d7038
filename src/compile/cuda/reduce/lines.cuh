// A block takes LANES runs of WIDTH channels, each in one chunk of a line, and SLICES threads share
// a run. With one channel, a thread reads READ neighbours along the line.
constexpr bool ALONG = CHANNELS == 1;
constexpr index SPAN = ALONG ? READ : 1, RUNS = LINES * CHUNKS * CHANNELS / WIDTH;
constexpr int SLICE_STRIDE = ALONG ? 1 : LANES; // in threads

struct Share {
    int slice;
    bool exists;
    index row, channel; // of the chunk's total
    index line, first, end;

    __device__ explicit Share(u32 block) {
        const index run =
            (index)block * LANES + (ALONG ? threadIdx.x / SLICES : threadIdx.x % LANES);
        const uindex flat = min(run, RUNS - 1) * WIDTH;
        slice = ALONG ? threadIdx.x % SLICES : threadIdx.x / LANES; // SLICES for those left over
        exists = run < RUNS;
        row = flat / CHANNELS;
        channel = flat % CHANNELS;
        line = flat / CHANNELS / CHUNKS;
        first = flat / CHANNELS % CHUNKS * CHUNK;
        end = min(first + CHUNK, LENGTH);
    }
    // Where the numbers from that place on are, or else the last ones.
    __device__ index row_of(index place) const {
        return ALONG ? line : line * LENGTH + min(place, LENGTH - 1);
    }
    __device__ index column_of(index place) const {
        return ALONG ? min(place, LENGTH - SPAN) : channel;
    }
};
