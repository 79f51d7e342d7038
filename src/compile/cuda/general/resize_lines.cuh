// How a thread resizes a strip: runs of WIDTH neighbours, in parts of PART channels, row after row.
constexpr int PARTS = WIDTH / PART;

// The taps of a thread's results across a row.
struct SeparateTaps {
    uindex column;
    Tap taps[PARTS][COLUMN_TAPS];

    __device__ __forceinline__ void find(const Buffers &buffers, uindex first) {
        column = first;
        UNROLL
        for (int i = 0; i < PARTS * COLUMN_TAPS; i++)
            taps[i / COLUMN_TAPS][i % COLUMN_TAPS] =
                Work::column_tap(buffers, column + i / COLUMN_TAPS * PART, i % COLUMN_TAPS);
    }
    __device__ __forceinline__ void resize(const Buffers &buffers, index start,
                                           float (&line)[WIDTH]) const {
        UNROLL
        for (int i = 0; i < PARTS * COLUMN_TAPS; i++) {
            const int first = i / COLUMN_TAPS * PART, j = i % COLUMN_TAPS;
            const Tap tap = taps[i / COLUMN_TAPS][j];
            float pixel[PART];
            read0(buffers, start + tap.place, (column + first) % CHANNELS, pixel);
            UNROLL
            for (int k = 0; k < PART; k++)
                line[first + k] = fmaf(tap.weight, pixel[k], j ? line[first + k] : 0.f);
        }
    }
};

#ifdef WINDOW
// With one channel, those taps lie within WINDOW neighbours, each of which is read once.
struct Columns {
    uindex column;
    int left = IN_W - WINDOW;
    float weights[WIDTH][WINDOW] = {};

    __device__ __forceinline__ void find(const Buffers &buffers, uindex first) {
        SeparateTaps all;
        all.find(buffers, first);
        column = first;
        UNROLL
        for (int i = 0; i < WIDTH * COLUMN_TAPS; i++)
            left = min(left, all.taps[i / COLUMN_TAPS][i % COLUMN_TAPS].place);
        UNROLL
        for (int i = 0; i < WIDTH * COLUMN_TAPS * WINDOW; i++) {
            const Tap tap = all.taps[i / WINDOW / COLUMN_TAPS][i / WINDOW % COLUMN_TAPS];
            if (tap.place - left == i % WINDOW)
                weights[i / WINDOW / COLUMN_TAPS][i % WINDOW] += tap.weight;
        }
    }
    __device__ __forceinline__ void resize(const Buffers &buffers, index start,
                                           float (&line)[WIDTH]) const {
        float pixels[WINDOW][1];
        UNROLL
        for (int w = 0; w < WINDOW; w++) read0(buffers, start + left + w, 0, pixels[w]);
        UNROLL
        for (int i = 0; i < WIDTH * WINDOW; i++) {
            const int k = i / WINDOW, w = i % WINDOW;
            line[k] = fmaf(weights[k][w], pixels[w][0], w ? line[k] : 0.f);
        }
        if (fabsf(line[0]) < infinity()) return;
            // An infinity or a NaN may have come through a zero that stands for no tap.
#pragma unroll 1
        for (int k = 0; k < WIDTH; k++) {
            float sum = 0;
            for (int j = 0; j < COLUMN_TAPS; j++) {
                const Tap tap = Work::column_tap(buffers, column + k, j);
                read0(buffers, start + tap.place, 0, pixels[0]);
                sum = fmaf(tap.weight, pixels[0][0], sum);
            }
            UNROLL
            for (int i = 0; i < WIDTH; i++) line[i] = i == k ? sum : line[i];
        }
    }
};
#else
typedef SeparateTaps Columns;
#endif

// It keeps the input's rows that it has resized across for as long as they are needed.
template <int runs> struct Lines {
    Columns columns[runs];
    float lines[ROW_TAPS][runs][WIDTH] = {};
    int held[ROW_TAPS];

    __device__ __forceinline__ Lines() {
        UNROLL
        for (int i = 0; i < ROW_TAPS; i++) held[i] = -1;
    }
    __device__ __forceinline__ void make_row(const Buffers &buffers, index image, index y,
                                             float (&result)[runs][WIDTH]) {
        UNROLL
        for (int i = 0; i < ROW_TAPS; i++) {
            const Tap row = read_tap(buffers.in1, buffers.in2, y * ROW_TAPS + i);
            const int next = min(i + 1, (int)ROW_TAPS - 1);
            if (row.place != held[i] && row.place == held[next]) {
                UNROLL
                for (int k = 0; k < runs * WIDTH; k++)
                    lines[i][k / WIDTH][k % WIDTH] = lines[next][k / WIDTH][k % WIDTH];
            } else if (row.place != held[i]) {
                UNROLL
                for (int r = 0; r < runs; r++)
                    columns[r].resize(buffers, (image * IN_H + row.place) * IN_W, lines[i][r]);
            }
            held[i] = row.place;
            UNROLL
            for (int k = 0; k < runs * WIDTH; k++) {
                float &sum = result[k / WIDTH][k % WIDTH];
                sum = fmaf(row.weight, lines[i][k / WIDTH][k % WIDTH], i ? sum : 0.f);
            }
        }
    }
};
