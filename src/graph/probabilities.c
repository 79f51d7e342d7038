#include "graph/probabilities.h"

#include "base/json.h"
#include "base/number.h"
#include "base/shape.h"
#include "base/words.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

enum { MAX_VISITS = 256 }; // for each output, since paths through a graph multiply

// Ops whose results lie within the range of their first input.
#define KEEP_RANGE                                                                                 \
    "Identity Cast Dropout Reshape Flatten Squeeze Unsqueeze Transpose Expand Slice Split Gather " \
    "QuantizeLinear DequantizeLinear Clip ReduceMean ReduceMax ReduceMin GlobalAveragePool "       \
    "GlobalMaxPool AveragePool MaxPool"

static bool is_made_by(const brazen_value *value, const char *ops) {
    return value && value->producer && value->producer->in_count &&
           bz_has_word(ops, value->producer->op);
}

// NaN for anything but a constant of one element.
static double scalar_of(const brazen_value *value) {
    if (is_made_by(value, "Cast Identity")) value = value->producer->in[0];
    if (!value || !bz_is_source_constant(value) || bz_elements(value->tensor.shape) != 1)
        return NAN;
    return bz_load_float(value->tensor.dtype, value->tensor.data, 0);
}

static bool is_one_plus_exp(const brazen_value *value) {
    if (!is_made_by(value, "Add") || value->producer->in_count != 2) return false;
    brazen_value *const *in = value->producer->in;
    return (scalar_of(in[0]) == 1 && is_made_by(in[1], "Exp")) ||
           (scalar_of(in[1]) == 1 && is_made_by(in[0], "Exp"));
}

// A softmax or a sigmoid, as one op or written out.
static bool is_normalised(const bz_source_node *node) {
    if (bz_has_word("Softmax Sigmoid HardSigmoid", node->op)) return true;
    if (strcmp(node->op, "Exp") == 0) return is_made_by(node->in[0], "LogSoftmax");
    if (strcmp(node->op, "Reciprocal") == 0) return is_one_plus_exp(node->in[0]);
    if (strcmp(node->op, "Div") != 0 || node->in_count != 2) return false;
    const brazen_value *top = node->in[0], *bottom = node->in[1];
    if (scalar_of(top) == 1) return is_one_plus_exp(bottom);
    while (is_made_by(bottom, "Reshape Unsqueeze Expand")) bottom = bottom->producer->in[0];
    return is_made_by(bottom, "ReduceSum") && bottom->producer->in[0] == top;
}

// The most that a value made of probabilities can be, as in the mean of an ensemble. NaN for any
// other value.
static double upper_bound(const brazen_value *value, int *visits) {
    const bz_source_node *node = value ? value->producer : NULL;
    if (!node || !node->in_count || ++*visits > MAX_VISITS) return NAN;
    if (is_normalised(node)) return 1;
    if (bz_has_word(KEEP_RANGE, node->op)) return upper_bound(node->in[0], visits);
    if (strcmp(node->op, "Div") == 0 && node->in_count == 2 && scalar_of(node->in[1]) > 0)
        return upper_bound(node->in[0], visits) / scalar_of(node->in[1]);
    const bool multiplies = strcmp(node->op, "Mul") == 0, adds = bz_has_word("Add Sum", node->op);
    if (!multiplies && !adds && !bz_has_word("Concat Max Min Mean", node->op)) return NAN;
    double bound = multiplies ? 1 : 0;
    for (int i = 0; i < node->in_count; i++) {
        const double constant = scalar_of(node->in[i]);
        const double most = constant >= 0 ? constant : upper_bound(node->in[i], visits);
        if (isnan(most)) return NAN;
        if (multiplies) bound *= most;
        else if (adds) bound += most;
        else bound = fmax(bound, most);
    }
    return bound;
}

static json_t *add_if_probability(json_t *names, const char *name, const brazen_value *value) {
    // Weights such as 1/3 are rounded.
    return upper_bound(value, &(int){0}) < 1.01 ? bz_json_append(names, bz_json_text(name)) : names;
}

json_t *bz_probability_outputs(const brazen_graph *graph, const char *const *selected, int count) {
    json_t *names = json_array();
    for (int i = 0; i < graph->outputs.count; i++)
        names =
            add_if_probability(names, graph->outputs.items[i].name, graph->outputs.items[i].value);
    for (int i = 0; count && i < graph->values.count; i++) {
        const brazen_value *value = graph->values.items[i];
        for (int k = 0; k < count; k++)
            if (strcmp(selected[k], value->name) == 0 || fnmatch(selected[k], value->name, 0) == 0)
                names = add_if_probability(names, value->name, value);
    }
    return names;
}

static bool leads_to_scores(const brazen_value *value, bool is_enough, int *visits) {
    if (is_made_by(value, "Sigmoid Softmax")) return is_enough;
    const bool joins = is_made_by(value, "Concat");
    const bool picks = is_made_by(value, "TopK") && value == value->producer->out[0];
    if (++*visits > MAX_VISITS ||
        !(joins || picks || is_made_by(value, KEEP_RANGE " GatherElements")))
        return false;
    for (int i = 0; i < (joins ? value->producer->in_count : 1); i++)
        if (leads_to_scores(value->producer->in[i], is_enough || joins || picks, visits))
            return true;
    return false;
}

bool bz_holds_scores(const brazen_graph *graph, const brazen_value *value) {
    bool is_inner = true;
    for (int i = 0; i < graph->outputs.count; i++)
        is_inner &= graph->outputs.items[i].value != value;
    return leads_to_scores(value, is_inner, &(int){0});
}
