// Non-maximum suppression: ONNX's, and that of TensorRT's plugin.
#include "graph/ops/selection.h"
#include "graph/ops/table.h"

#include <math.h>

// boxes[...,4], as two opposite corners or as a centre and a size, to their lowest and highest.
static bz_view as_corners(bz_graph *g, bz_view boxes, bool are_centred) {
    const bz_view pairs = bz_reshape(g, boxes, BZ_SHAPE(bz_elements(boxes.shape) / 4, 2, 2));
    bz_view a = bz_slice(g, pairs, 1, 0, 1, 1), b = bz_slice(g, pairs, 1, 1, 1, 1);
    if (are_centred) {
        const bz_view half = bz_with_number(g, BZ_MUL, b, 0.5);
        b = bz_binary(g, BZ_ADD, a, half);
        a = bz_binary(g, BZ_SUB, a, half);
    }
    // At the result's size, all of it fuses into one node.
    a = bz_broadcast(g, a, pairs.shape);
    const bz_view lowest = bz_binary(g, BZ_MIN, a, b), highest = bz_binary(g, BZ_MAX, a, b);
    return bz_reshape(
        g, bz_select(g, bz_cast(g, bz_positions(g, 2, 1, 3), BRAZEN_BOOL), highest, lowest),
        boxes.shape);
}

static bz_view suppress(bz_graph *g, bz_view corners, bz_view scores, bz_view most_iou,
                        bz_view score_above, int64_t count) {
    const bz_view limits[] = {bz_reshape(g, most_iou, BZ_SHAPE(1)),
                              bz_reshape(g, score_above, BZ_SHAPE(1))};
    const bz_view in[] = {corners, scores, bz_concat(g, limits, 2, 0)};
    g->in_double = false;
    return bz_emit(g, &bz_op_nms, &(bz_op_params){.count = count}, in, BZ_COUNT(in));
}

static bz_view is_kept(bz_graph *g, bz_view places) {
    return bz_binary(g, BZ_LESS_EQUAL, bz_int_constant(g, 0), places);
}

// ---- ONNX ----

enum { BOXES, SCORES, MOST_FOR_EACH_CLASS, MOST_IOU, SCORE_ABOVE };

static bz_view number_input(bz_lowering *op, int input, double otherwise) {
    const bz_view given = op->in[input];
    if (!given.value || !bz_elements(given.shape)) return bz_float_constant(op->graph, otherwise);
    BZ_REQUIRE(op,
               bz_elements(given.shape) == 1 &&
                   bz_holds_floats(given) == (input != MOST_FOR_EACH_CLASS),
               "its input number %d must be one number of the right type", input + 1);
    return bz_reshape(op->graph, given, (brazen_shape){0});
}

// The list of [image, class, box] for kept[B,C,K].
static bz_view list_kept(bz_lowering *op, bz_view kept, bz_view truths) {
    bz_graph *g = op->graph;
    const int64_t *size = kept.shape.dims, count = bz_elements(kept.shape);
    bz_view boxes = bz_along_axis(g, kept, 0, 1);
    bz_selection found = {bz_iota(g, count)};
    if (size[0] * size[1] == 1) { // its real places come first already
        found.count = bz_as_count(g, bz_count_truths(op, truths));
    } else {
        found = bz_select_places(op, truths);
        boxes = bz_rows_at(op, boxes, found.places);
    }
    op->out_counts[0].of[0] = found.count;
    const bz_view lists = bz_with_number(g, BZ_DIV, found.places, (double)size[2]);
    bz_view columns[] = {bz_with_number(g, BZ_DIV, lists, (double)size[1]),
                         bz_with_number(g, BZ_REM, lists, (double)size[1]), boxes};
    for (int i = 0; i < BZ_COUNT(columns); i++) columns[i] = bz_along_axis(g, columns[i], 0, 2);
    return bz_concat(g, columns, BZ_COUNT(columns), 1);
}

static bz_view non_max_suppression(bz_lowering *op) {
    bz_graph *g = op->graph;
    BZ_REQUIRE(op,
               op->in[BOXES].shape.rank == 3 && op->in[SCORES].shape.rank == 3 &&
                   bz_holds_floats(op->in[SCORES]),
               "it takes boxes [B,N,4] and scores [B,C,N]");
    if (!bz_may_select(op) || !bz_only_counts_before(op, MOST_FOR_EACH_CLASS)) return (bz_view){0};
    bz_unify_axes(op, (bz_input_axis[]){{BOXES, 1}, {SCORES, 2}}, 2, false);
    const bz_view boxes = op->in[BOXES], most = number_input(op, MOST_FOR_EACH_CLASS, 0);
    const int64_t *size = op->in[SCORES].shape.dims;
    BZ_REQUIRE(op, bz_same_shape(boxes.shape, BZ_SHAPE(size[0], size[2], 4)),
               "the boxes do not fit the scores");
    double fixed_most;
    const bool is_fixed = bz_is_uniform(most, &fixed_most);
    const int64_t count = is_fixed ? (int64_t)fmin(fmax(fixed_most, 0), (double)size[2]) : size[2];
    if (count * size[0] * size[1] == 0) return bz_filled(g, BRAZEN_I64, BZ_SHAPE(0, 3), 0);

    // A NaN exceeds no threshold.
    const bz_view scores =
        bz_fill_padding(g, op->in[SCORES], &op->in_counts[SCORES], ~0U, bz_float_constant(g, NAN));
    const bz_view corners = as_corners(g, boxes, bz_flag_attr(op, "center_point_box", false));
    const bz_view most_iou = number_input(op, MOST_IOU, 0);
    const bz_view kept =
        suppress(g, corners, scores, most_iou, number_input(op, SCORE_ABOVE, -INFINITY), count);
    bz_view truths = is_kept(g, kept);
    if (!is_fixed)
        truths = bz_binary(g, BZ_AND, truths, bz_binary(g, BZ_LESS, bz_iota(g, count), most));
    BZ_STOP_IF_FAILED(op);
    return list_kept(op, kept, truths);
}

// ---- TensorRT's EfficientNMS ----

typedef struct {
    bz_view corners; // [B,C,N,4], where C may be 1
    bz_view scores;  // [B,C,N]
    bz_view classes; // I64, which broadcasts to the scores
} detections;

static detections read_detections(bz_lowering *op) {
    bz_graph *g = op->graph;
    bz_view boxes = op->in[BOXES], scores = op->in[SCORES];
    if (scores.shape.rank == 4 && scores.shape.dims[3] == 1) scores = bz_pick(g, scores, 3, 0);
    const int64_t *size = scores.shape.dims;
    if (boxes.shape.rank == 3)
        boxes = bz_reshape(g, boxes, bz_splice_shape(op, boxes.shape, 2, 2, BZ_SHAPE(1)));
    const int64_t kinds = boxes.shape.dims[2];
    if (scores.shape.rank != 3 || !bz_elements(scores.shape) || !bz_holds_floats(scores) ||
        !bz_same_shape(boxes.shape, BZ_SHAPE(size[0], size[1], kinds == 1 ? 1 : size[2], 4))) {
        bz_invalid(op, "it takes boxes [B,N,4] or [B,N,C,4], and scores [B,N,C]");
        return (detections){0};
    }
    detections all = {
        bz_move_axis(g, as_corners(g, boxes, bz_flag_attr(op, "box_coding", false)), 2, 1),
        bz_move_axis(g, scores, 2, 1), bz_positions(g, size[2], 1, 3)};
    if (bz_flag_attr(op, "score_activation", false))
        all.scores = bz_unary(g, BZ_SIGMOID, all.scores);
    const int64_t background = bz_int_attr(op, "background_class", -1);
    if (background >= 0)
        all.scores =
            bz_keep_where(g, bz_with_number(g, BZ_NOT_EQUAL, all.classes, (double)background),
                          all.scores, -INFINITY);
    if (!bz_flag_attr(op, "class_agnostic", false)) return all;
    if (kinds > 1) bz_unsupported(op, "class_agnostic needs boxes that the classes share");
    // A box suppresses itself in every class but its best.
    all.classes = bz_reduce_any(op, all.scores, 1U << 1, BZ_COMBINE_ARGMAX);
    all.scores = bz_reduce_any(op, all.scores, 1U << 1, BZ_COMBINE_MAX);
    return all;
}

// Each class is suppressed alone, and the best of all that are left are the result.
static bz_view efficient_nms(bz_lowering *op) {
    bz_graph *g = op->graph;
    const int64_t most = bz_int_attr(op, "max_output_boxes", 100);
    const detections all = read_detections(op);
    BZ_REQUIRE(op, most > 0 && most <= INT32_MAX, "'max_output_boxes' is out of range");
    if (!bz_may_select(op)) return (bz_view){0};
    const int64_t batch = all.scores.shape.dims[0], classes = all.scores.shape.dims[1];
    const int64_t count = all.scores.shape.dims[2], each = bz_min(most, count);
    const int64_t sets = batch * all.corners.shape.dims[1], found = bz_min(most, classes * each);
    BZ_REQUIRE(op, sets > 0, "it has no boxes");
    const float least_score = (float)bz_float_attr(op, "score_threshold", 0.5);
    bz_view kept =
        suppress(g, bz_reshape(g, all.corners, BZ_SHAPE(sets, count, 4)),
                 bz_reshape(g, all.scores, BZ_SHAPE(sets, batch * classes / sets, count)),
                 bz_float_constant(g, bz_float_attr(op, "iou_threshold", 0.5)),
                 bz_float_constant(g, nextafterf(least_score, -INFINITY)), each);
    kept = bz_reshape(g, kept, BZ_SHAPE(batch, classes, each));
    BZ_STOP_IF_FAILED(op);

    const brazen_shape flat = BZ_SHAPE(batch, classes * each);
    const bz_view scores = bz_reshape(
        g, bz_keep_where(g, is_kept(g, kept), bz_take_along(op, all.scores, kept, 2), -INFINITY),
        flat);
    const bz_view best = bz_emit(
        g, &bz_op_top, &(bz_op_params){.count = found, .combine = BZ_COMBINE_MAX}, &scores, 1);
    const bz_view box = bz_take_along(op, bz_reshape(g, kept, flat), best, 1),
                  is_real = is_kept(g, box);
    const bz_view list = bz_with_number(g, BZ_DIV, best, (double)each);
    const bz_view place = bz_binary(g, BZ_ADD, bz_with_number(g, BZ_MUL, list, (double)count), box);
    const bz_view every_class = bz_reshape(g, bz_broadcast(g, all.classes, all.scores.shape),
                                           BZ_SHAPE(batch, classes * count));
    const bz_view corners = bz_reshape(g, all.corners, BZ_SHAPE(batch, sets / batch * count, 4));
    const bz_view corner_places =
        bz_reshape(g, sets > batch ? place : box, BZ_SHAPE(batch, found, 1));
    op->out[1] = bz_keep_where(
        g, bz_reshape(g, is_real, corner_places.shape),
        bz_take_along(op, corners, bz_broadcast(g, corner_places, BZ_SHAPE(batch, found, 4)), 1),
        0);
    op->out[2] = bz_keep_where(g, is_real, bz_take_along(op, scores, best, 1), 0);
    op->out[3] = bz_cast(g, bz_keep_where(g, is_real, bz_take_along(op, every_class, place, 1), 0),
                         BRAZEN_I32);
    for (int i = 1; i < 4; i++) op->out[i] = bz_with_bound(g, op->out[i], 1, most);
    return bz_reduce_any(op, bz_cast(g, is_real, BRAZEN_I32), 1U << 1, BZ_COMBINE_SUM);
}

#define EFFICIENT_NMS_ATTRS                                                                        \
    "background_class box_coding class_agnostic iou_threshold max_output_boxes plugin_namespace "  \
    "plugin_version score_activation score_threshold"

static const bz_source_op ops[] = {
    {"EfficientNMS_TRT", 2, 2, BZ_TAKES_FLOATS, EFFICIENT_NMS_ATTRS, efficient_nms, 0,
     "TensorRT's plugin, in any domain, without anchors. All candidates count, not only the best "
     "4096"},
    {"NonMaxSuppression", 2, 5, BZ_TAKES_FLOATS, "center_point_box", non_max_suppression},
};
const bz_op_group bz_suppression_ops = {NULL, ops, BZ_COUNT(ops)};
