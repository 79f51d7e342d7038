// Every value has rank 4, so that any step can follow any other. Value i is called vi, and the
// constants and inner values of its step end in i too.
#include "support/test_random_graph.h"

#include "base/number.h"
#include "base/shape.h"
#include "support/test.h"

#include <stdio.h>

#define MOST_VALUES 24
#define MOST_ELEMENTS 12000
#define MOST_PRODUCTS 1500000 // in one step, since the interpreter is slow

typedef struct {
    uint64_t seed;
    FILE *text;
    brazen_shape shapes[MOST_VALUES];
    bool is_read[MOST_VALUES];
    int count;
    int x;              // the step's first operand
    brazen_shape shape; // at first that operand's; the step makes it the result's
} generator;

static int below(generator *g, int64_t limit) { return (int)(test_random(&g->seed) % limit); }
static bool one_in(generator *g, int chances) { return below(g, chances) == 0; }
#define PICK(g, type, ...) ((type[]){__VA_ARGS__})[below(g, BZ_COUNT(((type[]){__VA_ARGS__})))]
#define WORD(g, ...) PICK(g, const char *, __VA_ARGS__)

static int channel_count(generator *g) { return PICK(g, int, 1, 3, 4, 8, 8, 16, 16, 24, 32, 64); }

// Like fprintf, but `@` is the operand, and `#` the number of the value being made.
BZ_PRINTF(2) static void write(generator *g, const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (const char *c = line; *c; c++) {
        if (*c == '@') fprintf(g->text, "v%d", g->x);
        else if (*c == '#') fprintf(g->text, "%d", g->count);
        else fputc(*c, g->text);
    }
    fputc('\n', g->text);
}

static void declare(generator *g, const char *name, const char *kind, brazen_shape shape) {
    char sizes[96];
    for (int axis = 0, at = 0; axis < shape.rank; axis++)
        at += sprintf(sizes + at, "%c%d", axis ? ',' : '[', (int)shape.dims[axis]);
    write(g, "%s# = %s%s]", name, kind, sizes);
}

static bool is_small(const generator *g, int64_t k_size) {
    const int64_t elements = bz_elements(g->shape);
    return elements > 0 && elements <= MOST_ELEMENTS && elements * k_size <= MOST_PRODUCTS;
}

// Mostly the channels or the last axis alone.
static brazen_shape thinned(generator *g, brazen_shape shape) {
    const int kept = one_in(g, 3) ? below(g, 16) : PICK(g, int, 2, 2, 8);
    for (int axis = 0; axis < 4; axis++)
        if (!(kept >> axis & 1)) shape.dims[axis] = 1;
    return shape;
}

// An earlier value that agrees with the operand off `free_axis`, or else broadcasts to it.
static int partner(generator *g, int free_axis) {
    int found = g->x;
    for (int i = 0; i < g->count; i++) {
        bool fits = i != g->x;
        for (int axis = 0; axis < 4; axis++) {
            const int64_t size = g->shapes[i].dims[axis];
            fits &=
                axis == free_axis || size == g->shape.dims[axis] || (size == 1 && free_axis < 0);
        }
        if (fits && (found == g->x || one_in(g, 2))) found = i;
    }
    g->is_read[found] = true;
    return found;
}

// ---- Steps. One that returns false has written nothing. ----

static bool activation(generator *g) {
    write(g, "v# = %s",
          WORD(g, "Relu(@)", "Relu(@)", "Relu(@)", "Tanh(@)", "Mul(@, Sigmoid(@))", "HardSwish(@)",
               "Clip(@, -0.5, 6.0)", "Neg(@)", "Mul(@, @)", "Mul(@, 0.5)", "Add(@, 0.0)",
               "Mul(Mul(@, Add(Erf(Div(@, 1.4142135)), 1.0)), 0.5)", "Max(@, 0.0)"));
    return true;
}

static bool with_constant(generator *g) {
    declare(g, "c", "positive f32", thinned(g, g->shape));
    write(g, "v# = %s",
          WORD(g, "Add(@, c#)", "Mul(c#, @)", "Sub(c#, @)", "Div(@, c#)", "Min(@, c#)"));
    return true;
}

static bool with_partner(generator *g) {
    const int other = partner(g, -1);
    if (one_in(g, 8)) {
        declare(g, "c", "random f32", thinned(g, g->shape));
        write(g, "v# = Where(Less(c#, 0.0), @, v%d)", other);
    } else {
        write(g, "v# = %s(@, v%d)", WORD(g, "Add", "Add", "Add", "Mul", "Max"), other);
    }
    return true;
}

static bool batch_norm(generator *g) {
    declare(g, "g", "positive f32", BZ_SHAPE(g->shape.dims[1]));
    declare(g, "b", "random f32", BZ_SHAPE(g->shape.dims[1]));
    write(g, "v# = BatchNormalization(@, g#, b#, b#, g#)");
    return true;
}

static bool convolution(generator *g) {
    int64_t *dims = g->shape.dims;
    const int size = PICK(g, int, 1, 1, 1, 3, 3, 3, 2, 5), stride = 1 + one_in(g, 6);
    const int dilation = 1 + one_in(g, 10), channels = (int)dims[1];
    const int groups = one_in(g, 8) ? channels : channels % 2 == 0 && one_in(g, 12) ? 2 : 1;
    int pads[4];
    const bool is_lopsided = one_in(g, 6);
    for (int i = 0; i < 4; i++) pads[i] = is_lopsided ? below(g, 3) : size / 2;
    dims[1] = groups > 1 || one_in(g, 2) ? channels : channel_count(g);
    for (int axis = 0; axis < 2; axis++) {
        const int64_t slack = dims[2 + axis] + pads[axis] + pads[2 + axis] - dilation * (size - 1);
        dims[2 + axis] = slack > 0 ? (slack - 1) / stride + 1 : 0;
    }
    if (!is_small(g, size * size * channels / groups)) return false;
    declare(g, "w", "random f32", BZ_SHAPE(dims[1], channels / groups, size, size));
    declare(g, "b", "random f32", BZ_SHAPE(dims[1]));
    const int pads_apart = one_in(g, 3);
    if (pads_apart)
        write(g, "p# = Pad(@, [0,0,%d,%d,0,0,%d,%d], mode=\"%s\")", pads[0], pads[1], pads[2],
              pads[3], WORD(g, "edge", "edge", "constant"));
    for (int i = 0; pads_apart && i < 4; i++) pads[i] = 0;
    write(g,
          "v# = Conv(%s, w#%s, group=%d, strides=[%d,%d], dilations=[%d,%d], pads=[%d,%d,%d,%d])",
          pads_apart ? "p#" : "@", one_in(g, 4) ? "" : ", b#", groups, stride, stride, dilation,
          dilation, pads[0], pads[1], pads[2], pads[3]);
    return true;
}

static bool transposed_convolution(generator *g) {
    int64_t *dims = g->shape.dims;
    const int stride = PICK(g, int, 2, 2, 3), size = stride + one_in(g, 5), channels = (int)dims[1];
    dims[1] = channel_count(g);
    for (int axis = 2; axis < 4; axis++) dims[axis] = (dims[axis] - 1) * stride + size;
    if (!is_small(g, 4 * channels)) return false;
    declare(g, "w", "random f32", BZ_SHAPE(channels, dims[1], size, size));
    declare(g, "b", "random f32", BZ_SHAPE(dims[1]));
    write(g, "v# = ConvTranspose(@, w#, b#, strides=[%d,%d])", stride, stride);
    return true;
}

static bool linear(generator *g) {
    const int64_t k_size = g->shape.dims[3];
    if (one_in(g, 2)) g->shape.dims[3] = channel_count(g);
    if (!is_small(g, k_size)) return false;
    declare(g, "w", "random f32", BZ_SHAPE(g->shape.dims[3], k_size));
    write(g, "v# = MatMul(@, Transpose(w#))");
    return true;
}

static bool resize(generator *g) {
    int64_t *dims = g->shape.dims;
    const bool doubles = one_in(g, 2);
    for (int axis = 2; axis < 4; axis++) dims[axis] = doubles ? 2 * dims[axis] : 2 + below(g, 14);
    if (!is_small(g, 1)) return false;
    write(g, "v# = Resize(@, _, _, [%d,%d], axes=[2,3], %s)", (int)dims[2], (int)dims[3],
          WORD(g, "mode=\"nearest\"", "mode=\"linear\"", "mode=\"linear\"", "mode=\"cubic\"",
               "mode=\"linear\", coordinate_transformation_mode=\"align_corners\""));
    return true;
}

static bool pool(generator *g) {
    const int stride = 1 + below(g, 2);
    for (int axis = 2; axis < 4; axis++)
        g->shape.dims[axis] = bz_ceil_div(g->shape.dims[axis], stride);
    write(g, "v# = %s(@, kernel_shape=[3,3], pads=[1,1,1,1], strides=[%d,%d])",
          WORD(g, "MaxPool", "AveragePool"), stride, stride);
    return true;
}

static bool reduction(generator *g) {
    const int axis = below(g, 4), other = one_in(g, 2) ? (axis + 1) % 4 : axis;
    g->shape.dims[axis] = g->shape.dims[other] = 1;
    const char *op = WORD(g, "ReduceMean", "ReduceMean", "ReduceMax", "ReduceL2");
    if (axis == other) write(g, "v# = %s(@, [%d])", op, axis);
    else write(g, "v# = %s(@, [%d,%d])", op, axis, other);
    return true;
}

static bool squeeze_and_excite(generator *g) {
    const int64_t channels = g->shape.dims[1], middle = channel_count(g);
    if (channels > 256) return false;
    declare(g, "w", "random f32", BZ_SHAPE(middle, channels, 1, 1));
    declare(g, "u", "random f32", BZ_SHAPE(channels, middle, 1, 1));
    write(g, "v# = Mul(@, Sigmoid(Conv(Relu(Conv(GlobalAveragePool(@), w#)), u#)))");
    return true;
}

static bool normalization(generator *g) {
    const int axis = PICK(g, int, 3, 3, 3, 1, 2);
    if (g->shape.dims[axis] < 4) return false;
    if (axis == 3 && one_in(g, 2)) {
        declare(g, "g", "positive f32", BZ_SHAPE(g->shape.dims[3]));
        write(g, "v# = LayerNormalization(@, g#, g#, epsilon=0.1)");
    } else if (one_in(g, 4)) {
        write(g, "v# = %s", axis == 1 ? "Softmax(@, axis=1)" : "Softmax(@)");
    } else {
        write(g, "d# = Sub(@, ReduceMean(@, [%d]))", one_in(g, 6) ? 2 : axis);
        write(g, "v# = Div(d#, Sqrt(Add(ReduceMean(Pow(d#, 2.0), [%d]), 0.1)))", axis);
    }
    return true;
}

static bool attention(generator *g) {
    const int64_t *dims = g->shape.dims;
    if (!is_small(g, 3 * (dims[2] + dims[3])) || dims[2] > 100) return false;
    for (const char *name = "qku"; *name; name++) {
        declare(g, (char[]){'w', *name, 0}, "random f32", BZ_SHAPE(dims[3], dims[3]));
        write(g, one_in(g, 6) ? "%c# = Identity(@)" : "%c# = MatMul(@, w%c#)", *name, *name);
    }
    declare(g, "b", "random f32", thinned(g, BZ_SHAPE(dims[0], dims[1], dims[2], dims[2])));
    write(g, "s# = MatMul(%s, Transpose(k#, perm=[0,1,3,2]))", WORD(g, "q#", "Mul(q#, 0.25)"));
    write(g, "v# = MatMul(Softmax(%s), u#)",
          WORD(g, "s#", "Div(s#, 3.0)", "Add(s#, b#)", "Mul(Sub(s#, b#), 0.5)", "Sub(b#, s#)"));
    return true;
}

static bool transpose(generator *g) {
    int axes[4] = {0, 2, 3, 1};
    if (one_in(g, 2)) axes[1] = 3, axes[2] = 1, axes[3] = 2;
    for (int i = 0; i < 4 && one_in(g, 3); i++) {
        const int other = below(g, 4), axis = axes[other];
        axes[other] = axes[i], axes[i] = axis;
    }
    for (int i = 0; i < 4; i++) g->shape.dims[i] = g->shapes[g->x].dims[axes[i]];
    write(g, "v# = Transpose(@, perm=[%d,%d,%d,%d])", axes[0], axes[1], axes[2], axes[3]);
    return true;
}

static bool reshape(generator *g) {
    int64_t *dims = g->shape.dims;
    const int from = below(g, 4), to = below(g, 4), factor = PICK(g, int, 2, 3, 4, (int)dims[from]);
    if (dims[from] % factor) return false;
    dims[from] /= factor;
    dims[to] *= factor;
    write(g, "v# = Reshape(@, [%d,%d,%d,%d])", (int)dims[0], (int)dims[1], (int)dims[2],
          (int)dims[3]);
    return true;
}

static bool pixel_shuffle(generator *g) {
    int64_t *dims = g->shape.dims;
    if (dims[1] % 4) return false;
    dims[1] /= 4, dims[2] *= 2, dims[3] *= 2;
    write(g, "v# = DepthToSpace(@, blocksize=2, mode=\"%s\")", WORD(g, "CRD", "DCR"));
    return true;
}

static bool slice(generator *g) {
    const int axis = below(g, 4), size = (int)g->shape.dims[axis];
    const int low = below(g, 1 + size / 2), length = one_in(g, 4) ? 1 : 1 + below(g, size - low);
    const int step = PICK(g, int, 1, 1, 1, 2, -1);
    g->shape.dims[axis] = step == 2 ? (length + 1) / 2 : length;
    write(g, "v# = Slice(@, [%d], [%d], [%d], [%d])", step < 0 ? low + length - 1 : low,
          step < 0 ? low - 1 - size : low + length, axis, step);
    return true;
}

static bool concat(generator *g) {
    const int axis = one_in(g, 2) ? 1 : below(g, 4);
    if (bz_elements(g->shape) > MOST_ELEMENTS / 2) return false;
    if (one_in(g, 2)) {
        brazen_shape part = g->shape;
        g->shape.dims[axis] += part.dims[axis] = 1 + below(g, 2);
        declare(g, "c", "positive f32", part);
        write(g, "v# = Concat(%s, axis=%d)", WORD(g, "@, c#", "c#, @"), axis);
    } else {
        const int other = partner(g, axis);
        g->shape.dims[axis] += g->shapes[other].dims[axis];
        write(g, "v# = Concat(@, v%d, axis=%d)", other, axis);
    }
    return true;
}

static void roll_along(generator *g, const char *to, const char *from, int axis) {
    const int size = (int)g->shape.dims[axis], at = below(g, size);
    write(g, "%s = Concat(Slice(%s, [%d], [%d], [%d]), Slice(%s, [0], [%d], [%d]), axis=%d)", to,
          from, at, size, axis, from, at, axis, axis);
}

static bool roll(generator *g) {
    const bool twice = !one_in(g, 3);
    roll_along(g, twice ? "r#" : "v#", "@", below(g, 3));
    if (twice) roll_along(g, "v#", "r#", below(g, 4));
    return true;
}

static bool gather(generator *g) {
    const int axis = below(g, 4), size = (int)g->shape.dims[axis];
    g->shape.dims[axis] = 3;
    if (!is_small(g, 1)) return false;
    const int first = below(g, size), second = below(g, size);
    write(g, "v# = Gather(@, [%d,%d,-1], axis=%d)", first, second, axis);
    return true;
}

static bool (*const steps[])(generator *) = {activation,
                                             activation,
                                             activation,
                                             with_constant,
                                             with_constant,
                                             with_partner,
                                             with_partner,
                                             with_partner,
                                             batch_norm,
                                             convolution,
                                             convolution,
                                             convolution,
                                             convolution,
                                             convolution,
                                             convolution,
                                             linear,
                                             linear,
                                             linear,
                                             resize,
                                             resize,
                                             pool,
                                             reduction,
                                             normalization,
                                             normalization,
                                             attention,
                                             transpose,
                                             transpose,
                                             reshape,
                                             slice,
                                             slice,
                                             concat,
                                             concat,
                                             roll,
                                             gather,
                                             pixel_shuffle,
                                             squeeze_and_excite,
                                             transposed_convolution};

static void add_input(generator *g) {
    const int batch = 1 + one_in(g, 3), channels = channel_count(g), height = 2 + below(g, 8);
    g->shape = BZ_SHAPE(batch, channels, height, PICK(g, int, 3, 4, 5, 8, 16));
    if (one_in(g, 4))
        g->shape = BZ_SHAPE(batch, 1 + height % 3, 2 + channels / 2, channel_count(g));
    declare(g, "v", "input f32", g->shape);
}

char *test_random_graph(uint64_t seed) {
    char *text = NULL;
    size_t size;
    generator g = {.seed = seed, .text = open_memstream(&text, &size)};
    REQUIRE(g.text);
    for (const int count = 3 + below(&g, 12); g.count < count;) {
        if (g.count == 0) {
            add_input(&g);
        } else {
            g.x = one_in(&g, 5) ? below(&g, g.count) : g.count - 1;
            g.shape = g.shapes[g.x];
            if (!steps[below(&g, BZ_COUNT(steps))](&g)) continue;
            g.is_read[g.x] = true;
        }
        g.shapes[g.count++] = g.shape;
    }
    for (int i = 1; i < g.count; i++)
        if (!g.is_read[i] || one_in(&g, 20)) write(&g, "output v%d", i);
    fclose(g.text);
    return text;
}
