// Elementwise arithmetic, comparisons, logic and casts.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

#include <math.h>

static bz_view checked_binary(bz_lowering *op, bz_scalar function, bz_view a, bz_view b) {
    bz_common_shape(op, a, b);
    BZ_REQUIRE(op, bz_holds_floats(a) == bz_holds_floats(b), "it mixes %s with %s",
               brazen_dtype_name(bz_type_of(a)), brazen_dtype_name(bz_type_of(b)));
    return bz_binary(op->graph, function, a, b);
}

static bz_view unary(bz_lowering *op) { return bz_unary(op->graph, op->variant, op->in[0]); }

static bz_view binary(bz_lowering *op) {
    return checked_binary(op, op->variant, op->in[0], op->in[1]);
}

static bz_view absolute(bz_lowering *op) {
    return bz_type_of(op->in[0]) == BRAZEN_U64 ? op->in[0] : bz_unary(op->graph, BZ_ABS, op->in[0]);
}

static bz_view sum(bz_lowering *op) {
    bz_view total = op->in[0];
    for (int i = 1; i < op->in_count; i++) total = checked_binary(op, BZ_ADD, total, op->in[i]);
    return total;
}

static bz_view mean(bz_lowering *op) {
    return bz_with_number(op->graph, BZ_DIV, sum(op), op->in_count);
}

static bz_view extreme_of(bz_lowering *op, bz_scalar function, bz_view a, bz_view b) {
    bz_graph *g = op->graph;
    a = bz_flip_unsigned(g, a);
    return bz_flip_unsigned(g, checked_binary(op, function, a, bz_flip_unsigned(g, b)));
}

static bz_view extreme(bz_lowering *op) {
    bz_view best = op->in[0];
    for (int i = 1; i < op->in_count; i++) best = extreme_of(op, op->variant, best, op->in[i]);
    return best;
}

static bz_view clip(bz_lowering *op) {
    bz_view x = op->in[0];
    if (op->in[1].value) x = extreme_of(op, BZ_MAX, x, op->in[1]);
    if (op->in[2].value) x = extreme_of(op, BZ_MIN, x, op->in[2]);
    return x;
}

static bz_view ordered(bz_lowering *op, bz_scalar function, bz_view a, bz_view b) {
    a = bz_flip_unsigned(op->graph, a);
    return checked_binary(op, function, a, bz_flip_unsigned(op->graph, b));
}

static bz_view less(bz_lowering *op) { return ordered(op, op->variant, op->in[0], op->in[1]); }
static bz_view greater(bz_lowering *op) { return ordered(op, op->variant, op->in[1], op->in[0]); }

// Halving the dividend makes a signed division safe, and leaves the quotient at most one short.
static bz_view divide_u64(bz_lowering *op, bz_view a, bz_view b) {
    bz_graph *g = op->graph;
    const bz_view half = checked_binary(op, BZ_DIV, bz_with_number(g, BZ_SHIFT_RIGHT, a, 1), b);
    const bz_view near = bz_keep_where(g, bz_binary(g, BZ_LESS, bz_int_constant(g, 0), b),
                                       bz_with_number(g, BZ_MUL, half, 2), 0);
    const bz_view left = bz_binary(g, BZ_SUB, a, bz_binary(g, BZ_MUL, near, b));
    return bz_binary(g, BZ_ADD, near, ordered(op, BZ_LESS_EQUAL, b, left));
}

static bz_view checked_divisor(bz_graph *g, bz_view divisor) {
    if (bz_holds_floats(divisor)) return divisor;
    const bz_view is_nonzero = bz_with_number(g, BZ_NOT_EQUAL, divisor, 0);
    return bz_guard(g, divisor, is_nonzero, BZ_FAULT_DIVISION_BY_ZERO);
}

static bz_view divide(bz_lowering *op) {
    const bz_view a = op->in[0], b = checked_divisor(op->graph, op->in[1]);
    return bz_type_of(a) == BRAZEN_U64 ? divide_u64(op, a, b) : checked_binary(op, BZ_DIV, a, b);
}

static bz_view modulo(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view a = op->in[0], b = checked_divisor(g, op->in[1]);
    const bool truncates = bz_flag_attr(op, "fmod", false);
    if (bz_type_of(a) == BRAZEN_U64)
        return bz_binary(g, BZ_SUB, a, bz_binary(g, BZ_MUL, divide_u64(op, a, b), b));
    const bz_view rest = checked_binary(op, BZ_REM, a, b);
    if (truncates) return rest;
    const bz_view is_negative = bz_with_number(g, BZ_LESS, rest, 0);
    const bz_view differs = bz_binary(g, BZ_XOR, is_negative, bz_with_number(g, BZ_LESS, b, 0));
    const bz_view wraps = bz_binary(g, BZ_AND, differs, bz_with_number(g, BZ_NOT_EQUAL, rest, 0));
    return bz_select(g, wraps, bz_binary(g, BZ_ADD, rest, b), rest);
}

// By squaring, which is exact where a float would not be. Only 0, 1 and -1 have a power past 63
// that fits, or a negative one that is not 0, and for them only its parity matters.
static bz_view integer_power(bz_graph *g, bz_view base, bz_view exponent) {
    exponent = bz_cast(g, exponent, BRAZEN_I64);
    const bz_view size = bz_unary(g, BZ_ABS, exponent);
    const bz_view capped = bz_with_number(g, BZ_ADD, bz_with_number(g, BZ_AND, size, 1), 62);
    const bz_view bits = bz_binary(g, BZ_MIN, size, capped);
    bz_view result = bz_number_like(g, base, 1), square = base;
    for (int bit = 1; bit < 64; bit *= 2) {
        const bz_view is_set = bz_cast(g, bz_with_number(g, BZ_AND, bits, bit), BRAZEN_BOOL);
        result = bz_select(g, is_set, bz_binary(g, BZ_MUL, result, square), result);
        square = bz_binary(g, BZ_MUL, square, square);
    }
    const bz_view is_unit = bz_with_number(g, BZ_EQUAL, bz_unary(g, BZ_ABS, base), 1);
    const bz_view is_whole = bz_binary(g, BZ_LESS_EQUAL, bz_int_constant(g, 0), exponent);
    return bz_keep_where(g, bz_binary(g, BZ_OR, is_unit, is_whole), result, 0);
}

static bz_view power(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view base = op->in[0], exponent = op->in[1];
    bz_common_shape(op, base, exponent);
    double uniform;
    const bool is_whole = !bz_holds_floats(exponent) ||
                          (bz_is_uniform(exponent, &uniform) && uniform == rint(uniform));
    if (!bz_holds_floats(base) && is_whole) return integer_power(g, base, exponent);
    const bz_view number = bz_cast(g, base, BRAZEN_F32);
    bz_view result = bz_binary(g, BZ_POW, number, bz_cast(g, exponent, BRAZEN_F32));
    // A GPU's pow may fall a last bit short of a whole number, which truncation would make a unit.
    if (!bz_holds_floats(base)) result = bz_with_number(g, BZ_MUL, result, 1 + 0x1p-22);
    return bz_cast(g, result, bz_type_of(base));
}

static bz_view reciprocal(bz_lowering *op) {
    return bz_binary(op->graph, BZ_DIV, bz_float_constant(op->graph, 1), op->in[0]);
}

static bz_view error_function(bz_lowering *op) {
    const bz_view x = bz_cast(op->graph, op->in[0], BRAZEN_F32);
    return bz_cast(op->graph, bz_unary(op->graph, BZ_ERF, x), bz_type_of(op->in[0]));
}

static bz_view sign(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0], zero = bz_number_like(g, x, 0);
    const bz_view at_most_one =
        bz_select(g, ordered(op, BZ_LESS, zero, x), bz_number_like(g, x, 1), x);
    return bz_select(g, ordered(op, BZ_LESS, x, zero), bz_number_like(g, x, -1), at_most_one);
}

static bz_view is_nan(bz_lowering *op) {
    return bz_binary(op->graph, BZ_NOT_EQUAL, op->in[0], op->in[0]);
}

static bz_view is_infinite(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bool positive = bz_flag_attr(op, "detect_positive", true);
    const bool negative = bz_flag_attr(op, "detect_negative", true);
    if (!positive && !negative) return bz_filled(g, BRAZEN_BOOL, op->in[0].shape, 0);
    const bz_view x = positive && negative ? bz_unary(g, BZ_ABS, op->in[0]) : op->in[0];
    return bz_with_number(g, BZ_EQUAL, x, positive ? INFINITY : -INFINITY);
}

static bz_view logical_not(bz_lowering *op) {
    return bz_with_number(op->graph, BZ_EQUAL, op->in[0], 0);
}

static bz_view bitwise_not(bz_lowering *op) {
    return bz_with_number(op->graph, BZ_XOR, op->in[0], -1);
}

static bz_view shift(bz_lowering *op) {
    BZ_REQUIRE(op, bz_has_attr(op, "direction"), "the attribute 'direction' is missing");
    const bool right = bz_choice_attr(op, "direction", "LEFT RIGHT");
    return checked_binary(op, right ? BZ_SHIFT_RIGHT : BZ_SHIFT_LEFT, op->in[0], op->in[1]);
}

static bz_view where(bz_lowering *op) {
    for (int i = 0; i < 3; i++) bz_common_shape(op, op->in[i], op->in[(i + 1) % 3]);
    return bz_select(op->graph, op->in[0], op->in[1], op->in[2]);
}

// Whether the cast is from FP64 to a narrower float or back, and so is a node of its own.
static bool crosses_doubles(const bz_lowering *op, brazen_dtype to) {
    const bool from_double = op->in_types[0] == BRAZEN_F64;
    // Sizes that a model works out in double precision are folded in it at any precision.
    return (op->graph->keeps_doubles || bz_is_constant(op->in[0])) && bz_holds_floats(op->in[0]) &&
           bz_is_float(to) && from_double != (to == BRAZEN_F64);
}

// `saturate` and `round_mode` concern only the 8-bit floats, which are refused as types.
static bz_view cast(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const brazen_dtype to = op->variant ? op->in_types[1] : bz_type_attr(op, "to", 0);
    if (to == BRAZEN_F8) return bz_unsupported(op, "only QuantizeLinear can give f8");
    op->out_types[0] = to;
    g->in_double = (g->keeps_doubles || bz_is_constant(x)) &&
                   (bz_is_float(to) ? to : op->in_types[0]) == BRAZEN_F64;
    const bz_view y =
        crosses_doubles(op, to) ? bz_materialize(g, x, bz_float_type(g)) : bz_cast(g, x, to);
    // Before arithmetic in 16 bits a cast only says how numbers are stored, which a plan decides.
    const bool narrows = (to == BRAZEN_F16 || to == BRAZEN_BF16) && to != op->in_types[0];
    if (!narrows || op->feeds_arithmetic) return y;
    return bz_unary(g, to == BRAZEN_F16 ? BZ_ROUND_F16 : BZ_ROUND_BF16, y);
}

// Not ONNX's. Its result stands for `x`, so that whatever needs that keeps the check alive.
static bz_view assertion(bz_lowering *op) {
    bz_graph *g = op->graph;
    const bz_view x = op->in[0];
    const char *message = bz_string_attr(op, "message", NULL);
    const bz_fault_kind fault =
        bz_choice_attr(op, "fault", "assertion index") ? BZ_FAULT_BAD_INDEX : BZ_FAULT_ASSERTION;
    bz_view holds = bz_cast(g, op->in[1], BRAZEN_BOOL);
    if (bz_is_constant(holds) || !bz_same_shape(holds.shape, x.shape)) {
        holds = bz_reduce_any(op, holds, bz_axes_from(0, holds.shape.rank), BZ_COMBINE_MIN);
        holds = bz_reshape(g, holds, (brazen_shape){0});
    }
    double is_true;
    if (bz_is_uniform(holds, &is_true) && (is_true || !g->enabled.value)) {
        if (is_true) return x;
        op->has_own_message = message != NULL;
        return bz_invalid(op, "%s", message ? message : "its condition is false");
    }
    // A fault is reported by the modules of its step.
    const char *described = message ? bz_format(&g->arena, "%s (%s)", g->module, message) : NULL;
    if (described) g->module = described;
    return bz_guarded(g, x, holds, fault);
}

#define OF_FLOATS(name, function)                                                                  \
    { name, 1, 1, BZ_TAKES_FLOATS, "", unary, function }
#define OF_BITS(name, function)                                                                    \
    { name, 2, 2, BZ_TAKES_INTEGERS, "", binary, function }

static const bz_source_op ops[] = {
    {"Abs", 1, 1, BZ_TAKES_ANY, "", absolute},
    OF_FLOATS("Acos", BZ_ACOS),
    OF_FLOATS("Acosh", BZ_ACOSH),
    {"Add", 2, 2, BZ_TAKES_ANY, "", binary, BZ_ADD},
    OF_BITS("And", BZ_AND),
    OF_FLOATS("Asin", BZ_ASIN),
    OF_FLOATS("Asinh", BZ_ASINH),
    {"Assert", 2, 2, BZ_TAKES_ANY, "fault message", assertion, 0,
     "Not ONNX's. Gives its first input, and fails the run unless all of its second is true"},
    OF_FLOATS("Atan", BZ_ATAN),
    OF_FLOATS("Atanh", BZ_ATANH),
    {"BitShift", 2, 2, BZ_TAKES_INTEGERS, "direction", shift},
    OF_BITS("BitwiseAnd", BZ_AND),
    {"BitwiseNot", 1, 1, BZ_TAKES_INTEGERS, "", bitwise_not},
    OF_BITS("BitwiseOr", BZ_OR),
    OF_BITS("BitwiseXor", BZ_XOR),
    {"Cast", 1, 1, BZ_TAKES_ANY, "to saturate round_mode", cast, 0,
     "To FP16 or BF16 it rounds unless its result feeds arithmetic in that type"},
    {"CastLike", 2, 2, BZ_TAKES_ANY, "saturate round_mode", cast, 1, "As Cast"},
    {"Ceil", 1, 1, BZ_TAKES_ANY, "", unary, BZ_CEIL},
    {"Clip", 1, 3, BZ_TAKES_ANY, "", clip},
    OF_FLOATS("Cos", BZ_COS),
    OF_FLOATS("Cosh", BZ_COSH),
    {"Div", 2, 2, BZ_TAKES_ANY, "", divide, 0, "An integer division by zero fails the run"},
    {"Equal", 2, 2, BZ_TAKES_ANY, "", binary, BZ_EQUAL},
    {"Erf", 1, 1, BZ_TAKES_ANY, "", error_function},
    OF_FLOATS("Exp", BZ_EXP),
    {"Floor", 1, 1, BZ_TAKES_ANY, "", unary, BZ_FLOOR},
    {"Greater", 2, 2, BZ_TAKES_ANY, "", greater, BZ_LESS},
    {"GreaterOrEqual", 2, 2, BZ_TAKES_ANY, "", greater, BZ_LESS_EQUAL},
    {"IsInf", 1, 1, BZ_TAKES_FLOATS, "detect_negative detect_positive", is_infinite},
    {"IsNaN", 1, 1, BZ_TAKES_FLOATS, "", is_nan},
    {"Less", 2, 2, BZ_TAKES_ANY, "", less, BZ_LESS},
    {"LessOrEqual", 2, 2, BZ_TAKES_ANY, "", less, BZ_LESS_EQUAL},
    OF_FLOATS("Log", BZ_LOG),
    {"Max", 1, BZ_MANY, BZ_TAKES_ANY, "", extreme, BZ_MAX},
    {"Mean", 1, BZ_MANY, BZ_TAKES_FLOATS, "", mean},
    {"Min", 1, BZ_MANY, BZ_TAKES_ANY, "", extreme, BZ_MIN},
    {"Mod", 2, 2, BZ_TAKES_ANY, "fmod", modulo, 0, "As Div"},
    {"Mul", 2, 2, BZ_TAKES_ANY, "", binary, BZ_MUL},
    {"Neg", 1, 1, BZ_TAKES_ANY, "", unary, BZ_NEG},
    {"Not", 1, 1, BZ_TAKES_INTEGERS, "", logical_not},
    OF_BITS("Or", BZ_OR),
    {"Pow", 2, 2, BZ_TAKES_ANY, "", power},
    {"Reciprocal", 1, 1, BZ_TAKES_FLOATS, "", reciprocal},
    {"Round", 1, 1, BZ_TAKES_ANY, "", unary, BZ_ROUND},
    {"Sign", 1, 1, BZ_TAKES_ANY, "", sign},
    OF_FLOATS("Sin", BZ_SIN),
    OF_FLOATS("Sinh", BZ_SINH),
    OF_FLOATS("Sqrt", BZ_SQRT),
    {"Sub", 2, 2, BZ_TAKES_ANY, "", binary, BZ_SUB},
    {"Sum", 1, BZ_MANY, BZ_TAKES_ANY, "", sum},
    OF_FLOATS("Tan", BZ_TAN),
    {"Where", 3, 3, BZ_TAKES_INTEGERS, "", where},
    OF_BITS("Xor", BZ_XOR),
};
const bz_op_group bz_arithmetic_ops = {"Arithmetic, comparisons and casts", ops, BZ_COUNT(ops)};
