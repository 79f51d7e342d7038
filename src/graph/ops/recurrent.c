// Recurrent layers, unrolled in time.
#include "graph/ops/quantize.h"
#include "graph/ops/table.h"

#include <math.h>

#define MOST_TIME_STEPS 4096

enum { X, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES, WEIGHT_SCALES };
enum { RNN = 1, GRU = 3, LSTM = 4 }; // by their number of gates

// One direction of a layer.
typedef struct {
    bz_lowering *op;
    int64_t width;
    double limit;
    bz_view recurrence, bias, peepholes; // [width, gates * width], [gates * width] and [3 * width]
    bz_view hidden, cell;                // [batch, width]
} direction;

static bz_view sum(const direction *d, bz_view a, bz_view b) {
    return bz_scale_and_shift(d->op->graph, a, (bz_view){0}, b);
}

static bz_view times(const direction *d, bz_view a, bz_view b) {
    return bz_binary(d->op->graph, BZ_MUL, a, b);
}

static bz_view gates(const direction *d, bz_view all, int first, int count) {
    if (!all.value) return all;
    return bz_slice(d->op->graph, all, all.shape.rank - 1, first * d->width, count * d->width, 1);
}

// ONNX Runtime's quantised LSTM quantises the left side of each product.
static bz_view product(const direction *d, bz_view x, bz_view weights) {
    if (d->op->in[WEIGHT_SCALES].value && x.value) {
        bz_view scale, zero_point;
        const bz_view levels = bz_quantize_dynamically(d->op, x, &scale, &zero_point);
        x = bz_from_levels(d->op->graph, levels, scale, zero_point);
    }
    return bz_matmul(d->op, x, weights);
}

static bz_view recur(const direction *d, bz_view state, int first, int count) {
    return sum(d, product(d, state, gates(d, d->recurrence, first, count)),
               gates(d, d->bias, first, count));
}

static bz_view squash(const direction *d, bz_scalar function, bz_view x) {
    bz_graph *g = d->op->graph;
    return bz_unary(g, function, isfinite(d->limit) ? bz_clamp(g, x, -d->limit, d->limit) : x);
}

static void step_gru(direction *d, bz_view in) {
    const bool resets_last = bz_flag_attr(d->op, "linear_before_reset", false);
    const bz_view both =
        squash(d, BZ_SIGMOID, sum(d, gates(d, in, 0, 2), recur(d, d->hidden, 0, 2)));
    const bz_view reset = gates(d, both, 1, 1);
    const bz_view past = resets_last ? times(d, reset, recur(d, d->hidden, 2, 1))
                                     : recur(d, times(d, reset, d->hidden), 2, 1);
    const bz_view fresh = squash(d, BZ_TANH, sum(d, gates(d, in, 2, 1), past));
    const bz_view change = bz_binary(d->op->graph, BZ_SUB, d->hidden, fresh);
    d->hidden = sum(d, fresh, times(d, gates(d, both, 0, 1), change));
}

static bz_view lstm_gate(const direction *d, bz_view all, int gate) {
    const bz_view peep =
        d->peepholes.value ? times(d, d->cell, gates(d, d->peepholes, gate, 1)) : (bz_view){0};
    return squash(d, BZ_SIGMOID, sum(d, gates(d, all, gate, 1), peep));
}

static void step_lstm(direction *d, bz_view in) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    const bz_view all = sum(d, in, recur(d, d->hidden, 0, LSTM));
    const bz_view kept = times(d, lstm_gate(d, all, FORGET), d->cell);
    const bz_view candidate = squash(d, BZ_TANH, gates(d, all, CANDIDATE, 1));
    d->cell = sum(d, kept, times(d, lstm_gate(d, all, INPUT), candidate));
    const bz_view shown = lstm_gate(d, all, OUTPUT);
    d->hidden = times(d, shown, bz_unary(d->op->graph, BZ_TANH, d->cell));
}

// Runs over x[T,B,I], and gives the states as [T,1,B,width]. Past its length a sequence stands
// still, and shows zeros.
static bz_view unroll(direction *d, bz_view x, int index, bool backwards) {
    bz_lowering *op = d->op;
    bz_graph *g = op->graph;
    const int64_t steps = x.shape.dims[0], batch = x.shape.dims[1];
    bz_view *states = bz_scratch(op, steps, sizeof *states);
    x = product(d, x, bz_move_axis(g, bz_pick(g, op->in[WEIGHTS], 0, index), 0, 1));
    if (op->in[BIAS].value) {
        const bz_view biases = bz_pick(g, op->in[BIAS], 0, index);
        x = sum(d, x, gates(d, biases, 0, op->variant));
        d->bias = gates(d, biases, op->variant, op->variant);
    }
    for (int64_t i = 0; i < steps && !bz_failed(op); i++) {
        const int64_t time = backwards ? steps - 1 - i : i;
        const direction before = *d;
        const bz_view in = bz_pick(g, x, 0, time);
        if (op->variant == LSTM) step_lstm(d, in);
        else if (op->variant == GRU) step_gru(d, in);
        else d->hidden = squash(d, BZ_TANH, sum(d, in, recur(d, d->hidden, 0, RNN)));
        bz_view shown = d->hidden;
        if (op->in[LENGTHS].value) {
            const bz_view runs = bz_binary(g, BZ_LESS, bz_int_constant(g, time),
                                           bz_along_axis(g, op->in[LENGTHS], 0, 2));
            shown = bz_keep_where(g, runs, shown, 0);
            d->hidden = bz_select(g, runs, d->hidden, before.hidden);
            d->cell = bz_select(g, runs, d->cell, before.cell);
        }
        states[time] = bz_reshape(g, shown, BZ_SHAPE(1, 1, batch, d->width));
    }
    BZ_STOP_IF_FAILED(op);
    return bz_concat(g, states, (int)steps, 0);
}

static bool has_shape(const bz_lowering *op, int input, brazen_shape shape) {
    return !op->in[input].value || bz_same_shape(op->in[input].shape, shape);
}

static bz_view layer(bz_lowering *op) {
    enum { FORWARD, REVERSE, BIDIRECTIONAL };
    bz_graph *g = op->graph;
    const int way = bz_choice_attr(op, "direction", "forward reverse bidirectional");
    const int count = way == BIDIRECTIONAL ? 2 : 1, batch_axis = !bz_flag_attr(op, "layout", false);
    if (bz_flag_attr(op, "input_forget", false))
        bz_unsupported(op, "input_forget is not supported");
    bz_choice_attr(op, "activations",
                   op->variant == RNN   ? "Tanh Tanh,Tanh"
                   : op->variant == GRU ? "Sigmoid,Tanh Sigmoid,Tanh,Sigmoid,Tanh"
                                        : "Sigmoid,Tanh,Tanh Sigmoid,Tanh,Tanh,Sigmoid,Tanh,Tanh");
    BZ_REQUIRE(op, op->in[X].shape.rank == 3 && bz_elements(op->in[X].shape),
               "its input must have rank 3, and not be empty");
    const bz_view x = bz_move_axis(g, op->in[X], batch_axis, 1);
    const int64_t batch = x.shape.dims[1], width = op->in[RECURRENCE].shape.dims[2];
    const int64_t all = op->variant * width;
    const brazen_shape state =
        batch_axis ? BZ_SHAPE(count, batch, width) : BZ_SHAPE(batch, count, width);
    BZ_REQUIRE(op,
               width > 0 && bz_int_attr(op, "hidden_size", width) == width &&
                   has_shape(op, WEIGHTS, BZ_SHAPE(count, all, x.shape.dims[2])) &&
                   has_shape(op, RECURRENCE, BZ_SHAPE(count, all, width)) &&
                   has_shape(op, BIAS, BZ_SHAPE(count, 2 * all)) &&
                   has_shape(op, LENGTHS, BZ_SHAPE(batch)) && has_shape(op, FIRST_HIDDEN, state) &&
                   has_shape(op, FIRST_CELL, state) &&
                   has_shape(op, PEEPHOLES, BZ_SHAPE(count, 3 * width)),
               "the shapes of its inputs do not fit together%s", bz_baked_size_advice(op));
    if (x.shape.dims[0] > MOST_TIME_STEPS)
        return bz_unsupported(op, "it has more than %d time steps", MOST_TIME_STEPS);

    bz_view states[2], last[2][2];
    for (int i = 0; i < count; i++) {
        direction d = {op, width, bz_float_attr(op, "clip", INFINITY),
                       bz_move_axis(g, bz_pick(g, op->in[RECURRENCE], 0, i), 0, 1)};
        if (op->in[PEEPHOLES].value) d.peepholes = bz_pick(g, op->in[PEEPHOLES], 0, i);
        d.hidden = d.cell = bz_filled(g, BRAZEN_F32, BZ_SHAPE(batch, width), 0);
        if (op->in[FIRST_HIDDEN].value) d.hidden = bz_pick(g, op->in[FIRST_HIDDEN], !batch_axis, i);
        if (op->in[FIRST_CELL].value) d.cell = bz_pick(g, op->in[FIRST_CELL], !batch_axis, i);
        states[i] = unroll(&d, x, i, way == REVERSE || i == 1);
        last[0][i] = bz_reshape(g, d.hidden, BZ_SHAPE(1, batch, width));
        last[1][i] = bz_reshape(g, d.cell, BZ_SHAPE(1, batch, width));
    }
    for (int i = 0; i < 1 + (op->variant == LSTM); i++)
        op->out[1 + i] = bz_move_axis(g, bz_concat(g, last[i], count, 0), 1, batch_axis);
    return bz_move_axis(g, bz_concat(g, states, count, 1), 2, batch_axis ? 2 : 0);
}

// Its two matrices are transposed. Each has scales and zero points, by direction or by column too.
static bz_view quantized_layer(bz_lowering *op) {
    bz_graph *g = op->graph;
    for (int input = WEIGHTS; input <= RECURRENCE; input++) {
        const bz_view levels = op->in[input],
                      *coding = op->in + WEIGHT_SCALES + 2 * (input - WEIGHTS);
        BZ_REQUIRE(op,
                   levels.shape.rank == 3 && levels.shape.dims[0] && coding[0].value &&
                       coding[1].value,
                   "its weights need rank 3, scales and zero points");
        const int64_t count = levels.shape.dims[0];
        const brazen_shape shape = BZ_SHAPE(count, 1, bz_elements(coding[0].shape) / count);
        const bz_view scales = bz_reshape(g, coding[0], shape);
        op->in[input] = bz_move_axis(
            g, bz_from_levels(g, levels, scales, bz_reshape(g, coding[1], shape)), 1, 2);
    }
    return layer(op);
}

#define ATTRS "activations clip direction hidden_size layout"

static const bz_source_op ops[] = {
    {"GRU", 3, 6, BZ_TAKES_FLOATS, ATTRS " linear_before_reset", layer, GRU, "As LSTM"},
    {"LSTM", 3, 8, BZ_TAKES_FLOATS, ATTRS " input_forget", layer, LSTM,
     "With the default activations. Unrolled, so each time step costs kernels of its own"},
    {"RNN", 3, 6, BZ_TAKES_FLOATS, ATTRS, layer, RNN, "As LSTM"},
    {"com.microsoft.DynamicQuantizeLSTM", 3, 12, BZ_TAKES_FLOATS, ATTRS " input_forget",
     quantized_layer, LSTM, "As LSTM"},
};
const bz_op_group bz_recurrent_ops = {"Recurrent layers", ops, BZ_COUNT(ops)};
