#include "passes/tools/weights.h"
#include "base/threads.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#define TILE 64

bz_matrix bz_new_matrix(bz_graph *graph, brazen_shape shape) {
    void *data;
    const bz_view view = bz_new_constant(graph, BRAZEN_F32, shape, &data);
    const int64_t columns = shape.rank ? bz_channels(shape) : 1;
    return (bz_matrix){view, data, columns ? bz_elements(shape) / columns : 0, columns};
}

// `work` counts elements or products. With few, threads cost more than they save.
static int threads_for(double work) { return bz_threads_if(work > 1 << 18); }

enum { CHUNK = 1 << 14 }; // elements in one thread's task

typedef struct {
    bz_view constant;
    float *to;
} reading;

// Exporters store products' weights transposed. Going by tiles uses all of each cache line.
static void read_transposed_strip(void *job, int64_t strip) {
    const reading *r = job;
    const bz_layout *layout = &r->constant.layout;
    const int64_t rows = layout->sizes[0], columns = layout->sizes[1], top = strip * TILE;
    for (int64_t left = 0; left < columns; left += TILE) {
        const int64_t height = bz_min(TILE, rows - top), width = bz_min(TILE, columns - left);
        const bz_layout tile =
            bz_layout_strided(2, (int64_t[]){width, height}, (int64_t[]){layout->strides[1], 1},
                              layout->offset + top + left * layout->strides[1]);
        float numbers[TILE * TILE];
        bz_layout_read(BRAZEN_F32, numbers, r->constant.value->dtype, r->constant.value->data,
                       &tile, 0, width * height);
        for (int64_t row = 0; row < height; row++)
            for (int64_t column = 0; column < width; column++)
                r->to[(top + row) * columns + left + column] = numbers[column * height + row];
    }
}

static void read_chunk(void *job, int64_t chunk) {
    const reading *r = job;
    const int64_t first = chunk * CHUNK, left = bz_elements(r->constant.shape) - first;
    bz_layout_read(BRAZEN_F32, r->to + first, r->constant.value->dtype, r->constant.value->data,
                   &r->constant.layout, first, bz_min(CHUNK, left));
}

void bz_read_floats(bz_view constant, float *to) {
    if (!constant.value || !to) return;
    const int64_t count = bz_elements(constant.shape);
    const int threads = threads_for((double)count);
    reading job = {constant, to};
    if (constant.layout.digits == 2 && constant.layout.strides[0] == 1)
        bz_parallel_for(threads, bz_ceil_div(constant.layout.sizes[0], TILE), read_transposed_strip,
                        &job);
    else bz_parallel_for(threads, bz_ceil_div(count, CHUNK), read_chunk, &job);
}

bz_matrix bz_load_matrix(bz_graph *graph, bz_view constant) {
    const bz_matrix matrix = bz_new_matrix(graph, constant.shape);
    bz_read_floats(constant, matrix.data);
    return matrix;
}

typedef struct {
    float *data;
    int64_t width;
    const float *factors;
} scaling;

static void scale_row_by_columns(void *job, int64_t row) {
    const scaling s = *(const scaling *)job;
#pragma omp simd
    for (int64_t i = 0; i < s.width; i++) s.data[row * s.width + i] *= s.factors[i];
}

static void scale_whole_row(void *job, int64_t row) {
    const scaling s = *(const scaling *)job;
    const float factor = s.factors[row];
#pragma omp simd
    for (int64_t i = 0; i < s.width; i++) s.data[row * s.width + i] *= factor;
}

void bz_scale_columns(const bz_matrix *matrix, const float *factors) {
    if (!matrix->data) return;
    bz_parallel_for(threads_for((double)(matrix->rows * matrix->columns)), matrix->rows,
                    scale_row_by_columns, &(scaling){matrix->data, matrix->columns, factors});
}

void bz_scale_outputs(const bz_matrix *matrix, const float *factors) {
    if (!matrix->data) return;
    const int64_t count = matrix->rows * matrix->columns, outputs = matrix->view.shape.dims[0];
    bz_parallel_for(threads_for((double)count), outputs, scale_whole_row,
                    &(scaling){matrix->data, count / outputs, factors});
}

enum { BLOCK_ROWS = 4, BLOCK_COLUMNS = 8, BLOCK_K = 256, STRIP_ROWS = 128 };

// The fixed sizes let the compiler keep `sums` in vector registers.
static void multiply_block(const float *const *rows, float (*panel)[BLOCK_COLUMNS], int64_t k_size,
                           float (*result)[BLOCK_COLUMNS]) {
    float sums[BLOCK_ROWS][BLOCK_COLUMNS] = {{0}};
    for (int64_t i = 0; i < k_size; i++) {
#pragma GCC unroll 4
        for (int row = 0; row < BLOCK_ROWS; row++) {
#pragma omp simd
            for (int column = 0; column < BLOCK_COLUMNS; column++)
                sums[row][column] += rows[row][i] * panel[i][column];
        }
    }
    memcpy(result, sums, sizeof sums);
}

// c[m,width] += a[m,k_size] b[k_size,width], where a's rows are `k` apart and the others' `n`.
static void multiply_panel(int64_t m, int64_t k_size, int64_t width, int64_t k, int64_t n,
                           const float *a, const float *b, float *c) {
    float panel[BLOCK_K][BLOCK_COLUMNS], sums[BLOCK_ROWS][BLOCK_COLUMNS];
    for (int64_t i = 0; i < k_size; i++)
        for (int column = 0; column < BLOCK_COLUMNS; column++)
            panel[i][column] = column < width ? b[i * n + column] : 0;
    for (int64_t top = 0; top < m; top += BLOCK_ROWS) {
        const float *rows[BLOCK_ROWS];
        for (int row = 0; row < BLOCK_ROWS; row++) rows[row] = a + bz_min(top + row, m - 1) * k;
        multiply_block(rows, panel, k_size, sums);
        for (int row = 0; row < BLOCK_ROWS && top + row < m; row++)
            for (int column = 0; column < width; column++)
                c[(top + row) * n + column] += sums[row][column];
    }
}

typedef struct {
    int64_t m, k, n;
    const float *a, *b;
    float *c;
} product;

static void multiply_tile(void *job, int64_t tile) {
    const product *p = job;
    const int64_t k = p->k, n = p->n, across = bz_ceil_div(n, TILE);
    const int64_t top = tile / across * STRIP_ROWS, first = tile % across * TILE;
    for (int64_t inner = 0; inner < k; inner += BLOCK_K)
        for (int64_t left = first; left < bz_min(first + TILE, n); left += BLOCK_COLUMNS)
            multiply_panel(bz_min(STRIP_ROWS, p->m - top), bz_min(BLOCK_K, k - inner),
                           bz_min(BLOCK_COLUMNS, n - left), k, n, p->a + top * k + inner,
                           p->b + inner * n + left, p->c + top * n + left);
}

void bz_multiply_add(int64_t m, int64_t k, int64_t n, const float *a, const float *b, float *c) {
    if (!a || !b || !c) return;
    bz_parallel_for(threads_for((double)m * (double)k * (double)n),
                    bz_ceil_div(m, STRIP_ROWS) * bz_ceil_div(n, TILE), multiply_tile,
                    &(product){m, k, n, a, b, c});
}

typedef struct {
    bz_view matrix;
    int64_t columns;
    const float *vector;
    float *sums;
} row_products;

static void add_row_product(void *job, int64_t row) {
    const row_products *p = job;
    const bz_value *value = p->matrix.value;
    double sum = p->sums[row];
    float numbers[256];
    for (int64_t left = 0; left < p->columns; left += BZ_COUNT(numbers)) {
        const int64_t width = bz_min(BZ_COUNT(numbers), p->columns - left);
        bz_layout_read(BRAZEN_F32, numbers, value->dtype, value->data, &p->matrix.layout,
                       row * p->columns + left, width);
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < width; i++) sum += (double)numbers[i] * p->vector[left + i];
    }
    p->sums[row] = (float)sum;
}

void bz_add_row_products(bz_view matrix, const float *vector, float *sums) {
    if (!matrix.value || !vector || !sums) return;
    const int64_t rows = matrix.shape.dims[0], count = bz_elements(matrix.shape);
    bz_parallel_for(threads_for((double)count), rows, add_row_product,
                    &(row_products){matrix, count / rows, vector, sums});
}

typedef struct {
    const float *data;
    int64_t count;
    _Atomic int32_t bits; // magnitudes order as their bits do, with NaN above all
} maximum;

static void raise_maximum(void *job, int64_t chunk) {
    maximum *all = job;
    const float *data = all->data + chunk * CHUNK;
    const int64_t count = bz_min(CHUNK, all->count - chunk * CHUNK);
    int32_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, &data[i], sizeof bits);
        bits &= INT32_MAX;
        largest = bits > largest ? bits : largest;
    }
    for (int32_t seen = all->bits; seen < largest;)
        if (atomic_compare_exchange_weak(&all->bits, &seen, largest)) break;
}

typedef struct {
    const bz_value *constant;
    float limit;
    atomic_bool is_passed;
} range_test;

static void test_range(void *job, int64_t chunk) {
    enum { PIECE = 1024 };
    range_test *test = job;
    const bz_value *constant = test->constant;
    const int64_t end = bz_min((chunk + 1) * CHUNK, constant->elements);
    const int64_t size = (int64_t)brazen_dtype_size(constant->dtype);
    const float limit = test->limit;
    int passed = 0;
    for (int64_t first = chunk * CHUNK; first < end; first += PIECE) {
        float numbers[PIECE];
        const int64_t count = bz_min(PIECE, end - first);
        bz_convert(BRAZEN_F32, numbers, constant->dtype,
                   (const char *)constant->data + first * size, count);
#pragma omp simd reduction(| : passed)
        for (int64_t i = 0; i < count; i++)
            passed |= (fabsf(numbers[i]) > limit) & (fabsf(numbers[i]) < INFINITY);
    }
    if (passed) test->is_passed = true;
}

bool bz_constant_fits(const bz_value *constant, brazen_dtype dtype) {
    if (bz_type_row(constant->dtype)->largest <= bz_type_row(dtype)->largest) return true;
    range_test test = {constant, (float)bz_type_row(dtype)->largest};
    bz_parallel_for(threads_for((double)constant->elements), bz_ceil_div(constant->elements, CHUNK),
                    test_range, &test);
    return !test.is_passed;
}

bool bz_survives_rounding(const bz_matrix *matrix, brazen_dtype dtype) {
    if (!matrix->data) return false;
    const float limit = (float)bz_type_row(dtype)->largest;
    const float full_accuracy = 8 * (float)bz_type_row(dtype)->least_normal;
    const int64_t count = matrix->rows * matrix->columns;
    maximum found = {matrix->data, count};
    bz_parallel_for(threads_for((double)count), bz_ceil_div(count, CHUNK), raise_maximum, &found);
    const int32_t largest_bits = found.bits;
    float largest;
    memcpy(&largest, &largest_bits, sizeof largest);
    return largest <= limit && (largest >= full_accuracy || largest == 0);
}

bool bz_has_other_host(const bz_node *map, const bz_node *read) {
    for (int i = 0; i < map->in_count; i++) {
        const bz_value *value = map->in[i].value;
        const bz_node *host = value->producer;
        if (host && bz_has_weights(host) && host->in[0].value != read->in[0].value &&
            value->uses == 1 && value->elements == bz_elements(map->shape))
            return true;
    }
    return false;
}

bz_view bz_emit_like(bz_graph *graph, const bz_node *node, bz_view x, bz_view w, bz_view bias) {
    const bz_view result = bz_emit(graph, node->op, &node->params, (bz_view[]){x, w, bias}, 3);
    bz_inherit_modules(graph, result, node);
    return result;
}

static bz_view fold_linear(bz_graph *graph, bz_view x, bz_view w, bz_view bias) {
    // A constant that repeats over the batch is multiplied once.
    const int64_t rows = x.shape.dims[0], k_size = x.shape.dims[1], channels = w.shape.dims[0];
    const bool repeats = x.layout.digits && !x.layout.strides[0] && rows % x.layout.sizes[0] == 0;
    const int64_t copies = repeats ? x.layout.sizes[0] : 1, count = rows / copies;
    const bz_matrix a = bz_load_matrix(graph, bz_slice(graph, x, 0, 0, count, 1));
    const bz_matrix b = bz_load_matrix(graph, bz_transpose(graph, w, (int[]){1, 0}));
    const bz_matrix c = bz_load_matrix(graph, bz_broadcast(graph, bias, BZ_SHAPE(count, channels)));
    bz_multiply_add(count, k_size, channels, a.data, b.data, c.data);
    const bz_view all = bz_broadcast(graph, c.view, BZ_SHAPE(copies, count, channels));
    return bz_reshape(graph, all, BZ_SHAPE(rows, channels));
}

bz_view bz_emit_linear(bz_graph *graph, bz_view x, bz_view w, bz_view bias) {
    if (!bias.value) bias = bz_new_matrix(graph, BZ_SHAPE(w.shape.dims[0])).view;
    if (bz_is_constant(x) && w.value) return fold_linear(graph, x, w, bias);
    return bz_emit(graph, &bz_op_linear, NULL, (bz_view[]){x, w, bias}, 3);
}

bz_view bz_take_rows(bz_graph *graph, bz_view x, const bz_layout *rows, brazen_shape shape) {
    const bz_layout elements = bz_elements_of_rows(rows, bz_channels(shape));
    return bz_restride(graph, x, shape, &elements);
}

bz_view bz_shuffle_pixels(bz_graph *graph, bz_view x, int64_t sy, int64_t sx) {
    const int64_t *dims = x.shape.dims, channels = dims[3] / (sy * sx);
    const bz_view cells =
        bz_reshape(graph, x, BZ_SHAPE(dims[0] * dims[1], dims[2], sy, sx * channels));
    return bz_reshape(graph, bz_transpose(graph, cells, (int[]){0, 2, 1, 3}),
                      BZ_SHAPE(dims[0], dims[1] * sy, dims[2] * sx, channels));
}

// No view crops shuffled pixels. Fusion turns the copy into their maker's own store.
bz_view bz_crop_shuffled(bz_graph *graph, bz_view x, int64_t top, int64_t left,
                         brazen_shape shape) {
    x = bz_slice(graph, bz_materialize(graph, x, BRAZEN_F32), 1, top, shape.dims[1], 1);
    return bz_slice(graph, x, 2, left, shape.dims[2], 1);
}
