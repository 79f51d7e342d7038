#include "measure/task.h"

#include "base/image_layout.h"
#include "base/number.h"
#include "measure/measure.h"
#include "vision/finish_on_host.h"
#include "vision/predictor.h"
#include "vision/results/box_formats.h"

#include <math.h>
#include <string.h>

#define MATCHING_IOU 0.5
#define LEAST_BOXES 8

const bz_metric_info bz_metrics[] = {[BZ_RELATIVE_ERROR] = {"relative error", 0.05, 1},
                                     [BZ_TOP_CLASSES] = {"top-class agreement", 0.04, 1},
                                     [BZ_COSINE] = {"mean cosine", 0.01, 2},
                                     [BZ_MATCHED_BOXES] = {"matched boxes", 0.05, 1}};

// ---- Which task ----

static brazen_status find_ports(void *user, const char *name, bz_size usual, bz_model_ports *out,
                                brazen_error *err) {
    (void)usual;
    const bz_plan *plan = user;
    const brazen_tensor *input =
        name ? bz_find_port(plan->inputs, plan->input_count, name) : plan->inputs;
    if (!plan->input_count || !input || !bz_takes_photos(input))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the model takes no photos");
    if (out)
        *out = (bz_model_ports){*input, bz_image_layout(input->shape), .outputs = plan->outputs,
                                .output_count = plan->output_count};
    return BRAZEN_OK;
}

brazen_status bz_open_task(bz_recipe_in_use recipe, const bz_plan *plan, bz_task *out,
                           brazen_error *err) {
    *out = (bz_task){0};
    const bz_recipe_sources sources = {recipe.own, .changes = recipe.changes,
                                       .find_ports = find_ports, .user = (void *)plan};
    const brazen_status status = bz_settle_recipe(&sources, &out->settled, err);
    // Preparing a photo reports a bad recipe, and tensors need none.
    if (status != BRAZEN_OK) return status == BRAZEN_OUT_OF_MEMORY ? status : BRAZEN_OK;
    const bz_recipe *own = &out->settled.recipe;
    const brazen_tensor *input = bz_find_port(plan->inputs, plan->input_count, own->input);
    const char *name = own->result.outputs[0];
    const brazen_tensor *output =
        name ? bz_find_port(plan->outputs, plan->output_count, name) : NULL;
    if (!input || !output || !bz_is_float(output->dtype) || !bz_elements(output->shape))
        return BRAZEN_OK;
    out->input = bz_size_in(own, input->shape);
    const brazen_result_kind kind = own->result.kind->id;
    const bool has_rivals =
        output->shape.rank > 1 && bz_elements_between(output->shape, 1, output->shape.rank) > 1;
    if (kind == BRAZEN_RESULT_CLASSES && has_rivals) out->metric = BZ_TOP_CLASSES;
    if (kind == BRAZEN_RESULT_EMBEDDING) out->metric = BZ_COSINE;
    if (kind == BRAZEN_RESULT_BOXES) out->metric = BZ_MATCHED_BOXES;
    return BRAZEN_OK;
}

void bz_close_task(bz_task *task) {
    json_decref(task->settled.json);
    bz_arena_free(&task->arena);
}

static const brazen_tensor *answer_in(const bz_task *task, const brazen_tensor *outputs,
                                      int count) {
    return bz_find_port(outputs, count, task->settled.recipe.result.outputs[0]);
}

// ---- Classes ----

// In units in which noise is about the same for all classes: probabilities become logarithms.
static double class_score(brazen_tensor row, int64_t index, bool are_probabilities) {
    const double number = bz_load_float(row.dtype, row.data, index);
    return are_probabilities ? log(fmax(number, 1e-30)) : number;
}

typedef struct {
    int64_t first, second;
    bool are_probabilities;
} ranking;

static ranking rank_classes(brazen_tensor row) {
    ranking found = {0, 1, true};
    double best = -INFINITY, next = -INFINITY;
    for (int64_t i = 0, count = bz_elements(row.shape); i < count; i++) {
        const double score = class_score(row, i, false);
        found.are_probabilities &= score >= 0 && score <= 1;
        if (score > best) {
            found.second = found.first, next = best;
            found.first = i, best = score;
        } else if (score > next) {
            found.second = i, next = score;
        }
    }
    return found;
}

static double lead_in(brazen_tensor row, ranking order) {
    return class_score(row, order.first, order.are_probabilities) -
           class_score(row, order.second, order.are_probabilities);
}

bool bz_learn_leads(bz_task *task, bz_batch_outputs expected) {
    for (int item = 0; task->metric == BZ_TOP_CLASSES && item < expected.count; item++) {
        const brazen_tensor *all = answer_in(task, expected.tensors, expected.tensor_count);
        const brazen_tensor row = bz_batch_item(*all, expected.batch, item);
        float *lead = BZ_PUSH(&task->arena, &task->leads);
        if (!lead) return false;
        *lead = (float)lead_in(row, rank_classes(row));
    }
    return true;
}

static void tally_classes(brazen_tensor result, brazen_tensor expected, bz_tally *tally) {
    const ranking order = rank_classes(expected);
    bz_add_to_moments(&tally->losses, rank_classes(result).first != order.first);
    bz_add_to_moments(&tally->lead_errors, lead_in(result, order) - lead_in(expected, order));
}

// A few dozen samples seldom hold enough close calls to count. This is the share of all the leads
// seen that noise of the measured size would overturn.
static double expected_flips(const bz_task *task, const bz_tally *tally) {
    const double noise = sqrt(tally->lead_errors.squares / tally->lead_errors.count);
    double flips = 0;
    for (int i = 0; noise != 0 && i < task->leads.count; i++)
        flips += erfc(task->leads.items[i] / noise * M_SQRT1_2) / 2;
    return flips / task->leads.count;
}

// ---- Boxes ----

// What a predictor would give, in the input's pixels.
static brazen_status find_boxes(const bz_task *task, const brazen_tensor *outputs, int count,
                                brazen_prediction **out, brazen_error *err) {
    return bz_finish_on_host(&task->settled.recipe, outputs, count, task->input, out, err);
}

static double overlap(const float *a, const float *b) {
    const double across = fmax(fminf(a[2], b[2]) - fmaxf(a[0], b[0]), 0);
    const double common = across * fmax(fminf(a[3], b[3]) - fmaxf(a[1], b[1]), 0);
    const double both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
    return common > 0 ? common / (both - common) : 0;
}

typedef struct {
    int64_t count;
    const float *corners, *scores;
    int *classes;
} box_list;

static box_list boxes_in(const brazen_prediction *prediction) {
    const brazen_tensor *scores = brazen_prediction_find(prediction, "scores");
    return (box_list){scores->shape.dims[0], brazen_prediction_find(prediction, "boxes")->data,
                      scores->data, brazen_prediction_find(prediction, "classes")->data};
}

// A confident box is halfway from the recipe's least score to 1, so that it is no close call.
static void match_boxes(const bz_task *task, box_list found, box_list wanted, bz_tally *tally) {
    bz_box_settings settings;
    memcpy(&settings, task->settled.recipe.result.settings, sizeof settings);
    for (int64_t i = 0; i < wanted.count && wanted.scores[i] >= (1 + settings.score) / 2; i++) {
        int64_t match = -1;
        double best = MATCHING_IOU;
        for (int64_t k = 0; k < found.count; k++) {
            const double iou = overlap(wanted.corners + 4 * i, found.corners + 4 * k);
            if (found.classes[k] == wanted.classes[i] && iou >= best) match = k, best = iou;
        }
        if (match >= 0) found.classes[match] = -1;
        bz_add_to_moments(&tally->losses, match < 0);
    }
}

static brazen_status tally_boxes(const bz_task *task, const brazen_tensor *results,
                                 const brazen_tensor *expected, int count, bz_tally *tally,
                                 brazen_error *err) {
    brazen_prediction *found = NULL, *wanted = NULL;
    brazen_status status = find_boxes(task, expected, count, &wanted, err);
    if (status == BRAZEN_OK) status = find_boxes(task, results, count, &found, err);
    if (status == BRAZEN_OK) match_boxes(task, boxes_in(found), boxes_in(wanted), tally);
    brazen_prediction_destroy(found);
    brazen_prediction_destroy(wanted);
    return status;
}

// ---- The whole ----

static brazen_status tally_cosine(const bz_task *task, const brazen_tensor *results,
                                  const brazen_tensor *expected, int count, bz_tally *tally,
                                  brazen_error *err) {
    const bz_recipe *recipe = &task->settled.recipe;
    brazen_prediction *found = NULL, *wanted = NULL;
    brazen_status status = bz_finish_on_host(recipe, expected, count, task->input, &wanted, err);
    if (status == BRAZEN_OK)
        status = bz_finish_on_host(recipe, results, count, task->input, &found, err);
    bz_measure measure;
    if (status == BRAZEN_OK &&
        !bz_measure_tensors(found->results.items, wanted->results.items, true, &measure))
        status = bz_out_of_memory(err);
    if (status == BRAZEN_OK) bz_add_to_moments(&tally->losses, 1 - measure.cosine);
    brazen_prediction_destroy(found);
    brazen_prediction_destroy(wanted);
    return status;
}

static brazen_status tally_item(const bz_task *task, const brazen_tensor *results,
                                const brazen_tensor *expected, int count, bz_tally *tally,
                                brazen_error *err) {
    double worst = 0;
    bool is_finite = true;
    for (int i = 0; i < count; i++) {
        bz_measure measure;
        if (!bz_measure_tensors(&results[i], &expected[i], true, &measure))
            return bz_out_of_memory(err);
        worst = fmax(worst, measure.error);
        is_finite &= !measure.non_finite;
    }
    bz_add_to_moments(&tally->errors, worst);
    if (!is_finite) bz_add_to_moments(&tally->losses, 1);
    else if (task->metric == BZ_COSINE)
        return tally_cosine(task, results, expected, count, tally, err);
    else if (task->metric == BZ_MATCHED_BOXES)
        return tally_boxes(task, results, expected, count, tally, err);
    else if (task->metric == BZ_TOP_CLASSES)
        tally_classes(*answer_in(task, results, count), *answer_in(task, expected, count), tally);
    return BRAZEN_OK;
}

brazen_status bz_add_to_tally(const bz_task *task, bz_batch_outputs results,
                              const brazen_tensor *expected, bz_tally *tally, brazen_error *err) {
    const int count = results.tensor_count;
    bz_arena arena = {0};
    brazen_tensor *shares = BZ_NEW(&arena, brazen_tensor, 2 * count);
    brazen_status status = shares ? BRAZEN_OK : bz_out_of_memory(err);
    for (int item = 0; item < results.count && status == BRAZEN_OK; item++) {
        for (int i = 0; i < count; i++) {
            shares[i] = bz_batch_item(results.tensors[i], results.batch, item);
            shares[count + i] = bz_batch_item(expected[i], results.batch, item);
        }
        status = tally_item(task, shares, shares + count, count, tally, err);
    }
    bz_arena_free(&arena);
    return status;
}

static double standard_error(bz_moments moments) {
    return bz_spread_of(moments) / sqrt(moments.count);
}

bz_score bz_score_tally(const bz_task *task, const bz_tally *tally) {
    const double flips_margin = 1.4; // third classes win too, and any set of photos has its luck
    bz_score score = {task->metric, .error = bz_mean_of(tally->errors)};
    if (task->metric == BZ_MATCHED_BOXES && tally->losses.count < LEAST_BOXES)
        score.metric = BZ_RELATIVE_ERROR;
    const bz_moments losses = score.metric == BZ_RELATIVE_ERROR ? tally->errors : tally->losses;
    score.loss = bz_mean_of(losses);
    score.risk = score.metric == BZ_TOP_CLASSES ? flips_margin * expected_flips(task, tally)
                                                : score.loss + standard_error(losses);
    if (!isfinite(score.error)) score.risk = INFINITY;
    return score;
}
