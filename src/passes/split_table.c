// A large constant that is a function of the row plus a function of the column, as anything linear
// in image coordinates is, becomes two small ones.
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/weights.h"

#include <math.h>

#define MIN_TABLE_ELEMENTS 65536
#define MIN_SIDE 8
// The error may be a share of the channel's numbers at three corners, which is their own rounding.
// It is capped, so that a mask's huge number in a corner excuses nothing elsewhere.
#define TOLERANCE 2e-6F
#define LARGEST_ERROR 2e-5F

// A table [height,width,channels] that repeats `copies` times.
typedef struct {
    bz_view view;
    int64_t copies, height, width, channels;
} grid;

static float number_at(const grid *table, int64_t y, int64_t x, int64_t channel) {
    const bz_value *value = table->view.value;
    const int64_t index = (y * table->width + x) * table->channels + channel;
    return (float)bz_load_float(value->dtype, value->data,
                                bz_layout_at(&table->view.layout, index));
}

static float allowance(const grid *table, int64_t channel) {
    const float corners = fabsf(number_at(table, 0, 0, channel)) +
                          fabsf(number_at(table, table->height - 1, 0, channel)) +
                          fabsf(number_at(table, 0, table->width - 1, channel));
    return fminf(TOLERANCE * corners, LARGEST_ERROR);
}

// A quick test on the diagonal, which nearly every wrong width fails.
static bool may_split(const grid *table) {
    const int64_t channel = table->channels / 2;
    for (int64_t step = 1; step < MIN_SIDE; step++) {
        const int64_t y = (table->height - 1) / step, x = (table->width - 1) / step;
        const float rest = number_at(table, y, x, channel) - number_at(table, y, 0, channel) -
                           number_at(table, 0, x, channel) + number_at(table, 0, 0, channel);
        if (!(fabsf(rest) <= allowance(table, channel))) return false;
    }
    return true;
}

// Fills by_row[height,1,channels] and by_column[width,channels]. Returns whether they are exact.
static bool split(bz_graph *graph, const grid *table, bz_matrix by_row, bz_matrix by_column) {
    const int64_t channels = table->channels, length = table->width * channels;
    const bz_matrix line = bz_new_matrix(graph, by_column.view.shape);
    const bz_matrix allowed = bz_new_matrix(graph, BZ_SHAPE(channels));
    if (!by_row.data || !by_column.data || !line.data || !allowed.data) return false;
    for (int64_t channel = 0; channel < channels; channel++)
        allowed.data[channel] = allowance(table, channel);
    const bz_value *value = table->view.value;
    for (int64_t y = 0; y < table->height; y++) {
        float *numbers = y ? line.data : by_column.data, *step = by_row.data + y * channels;
        bz_layout_read(BRAZEN_F32, numbers, value->dtype, value->data, &table->view.layout,
                       y * length, length);
        for (int64_t channel = 0; channel < channels; channel++)
            step[channel] = numbers[channel] - by_column.data[channel];
        for (int64_t first = 0; first < length; first += channels)
            for (int64_t channel = 0; channel < channels; channel++)
                if (!(fabsf(numbers[first + channel] - (by_column.data[first + channel] +
                                                        step[channel])) <= allowed.data[channel]))
                    return false;
    }
    return true;
}

static bool replace_with_sum(bz_graph *graph, const bz_node *node, int operand, const grid *table) {
    const bz_matrix by_row = bz_new_matrix(graph, BZ_SHAPE(table->height, 1, table->channels));
    const bz_matrix by_column = bz_new_matrix(graph, BZ_SHAPE(table->width, table->channels));
    if (!split(graph, table, by_row, by_column)) return false;
    const brazen_shape shape =
        BZ_SHAPE(table->copies, table->height, table->width, table->channels);
    bz_draft draft = {0};
    int terms[BZ_MAX_TERMS];
    for (int i = node->main_count; i < node->in_count; i++)
        terms[i - node->main_count] = bz_draft_operand(&draft, node->in[i]);
    const int a = bz_draft_operand(&draft, bz_broadcast(graph, by_row.view, shape));
    const int b = bz_draft_operand(&draft, bz_broadcast(graph, by_column.view, shape));
    terms[operand - node->main_count] = bz_expr_call(&draft.expr, BZ_ADD, a, b, 0);
    for (int i = 0; i < node->out_count; i++)
        bz_draft_output(&draft, node->out[i],
                        bz_draft_copy(&draft, node, node->epilogue.outputs[i], terms));
    return bz_finish_draft(&draft) && bz_commit_draft(graph, node, &draft);
}

bool bz_split_table(bz_graph *graph, bz_node *node, const bz_pass_options *options) {
    (void)options;
    for (int i = node->main_count; bz_has_weights(node) && i < node->in_count; i++) {
        const bz_layout *layout = &node->in[i].layout;
        if (!bz_is_constant(node->in[i]) || node->in[i].value->dtype != BRAZEN_F32 ||
            bz_count_positions(layout) < MIN_TABLE_ELEMENTS)
            continue;
        grid table = {.view = node->in[i],
                      .copies = layout->strides[0] ? 1 : layout->sizes[0],
                      .channels = bz_channels(node->shape)};
        const int64_t size = bz_elements(node->shape) / table.copies;
        if (bz_count_positions(layout) != size || size % table.channels) continue;
        // A Linear has forgotten its image's width. The squarest that works leaves the least.
        const int64_t pixels = size / table.channels;
        for (int64_t side = (int64_t)sqrt((double)pixels); side >= MIN_SIDE; side--) {
            for (int turn = 0; turn < 2 && pixels % side == 0; turn++) {
                table.width = turn ? side : pixels / side;
                table.height = pixels / table.width;
                if (may_split(&table) && replace_with_sum(graph, node, i, &table)) return true;
            }
        }
    }
    return false;
}
