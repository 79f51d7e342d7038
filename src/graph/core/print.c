// A core graph for people to read:
//     v7:f32[1x8x8x16] = Conv(v0:f32[1x8x8x3]{0+64*1,3*64}, c1:f32[16x3x3x3], c2:f32[16]) ...
// v is a computed value or an input, and c a constant. A view that is not dense shows its layout,
// as the offset and each digit's size*stride.
#include "graph/core/internal.h"

#include <inttypes.h>

static void print_view(FILE *stream, bz_view view) {
    fprintf(stream, "%c%d:%s[%s]", view.value->data ? 'c' : 'v', view.value->id,
            brazen_dtype_name(view.value->dtype), bz_shape_text(view.shape).text);
    if (bz_is_dense(view)) return;
    fprintf(stream, "{%" PRId64, view.layout.offset);
    for (int digit = 0; digit < view.layout.digits; digit++)
        fprintf(stream, "%c%" PRId64 "*%" PRId64, digit ? ',' : '+', view.layout.sizes[digit],
                view.layout.strides[digit]);
    fputc('}', stream);
}

static void print_views(FILE *stream, const bz_view *views, int count) {
    for (int i = 0; i < count; i++) {
        if (i) fputs(", ", stream);
        print_view(stream, views[i]);
    }
}

static void print_params(FILE *stream, const bz_op_params *params) {
    static const char *const modes[] = {"constant", "edge", "reflect", "wrap"};
    static const char *const combines[] = {"replace", "sum",  "product", "max",
                                           "min",     "mean", "argmax",  "argmin"};
    const bz_window *window = &params->window;
    if (window->size[0])
        fprintf(stream, " window=%dx%d stride=%dx%d dilation=%dx%d pads=%d,%d,%d,%d",
                window->size[0], window->size[1], window->stride[0], window->stride[1],
                window->dilation[0], window->dilation[1], window->pad_before[0],
                window->pad_before[1], window->pad_after[0], window->pad_after[1]);
    if (params->groups > 1) fprintf(stream, " groups=%d", params->groups);
    if (params->pad_mode) fprintf(stream, " pad_mode=%s", modes[params->pad_mode]);
    if (params->combine) fprintf(stream, " combine=%s", combines[params->combine]);
    if (params->relu_input) fputs(" relu_input", stream);
    if (params->normalize_input) fputs(" normalize_input", stream);
    if (params->keeps_mean) fputs(" keeps_mean", stream);
    if (params->centred) fputs(" centred", stream);
    if (params->counts_padding) fputs(" counts_padding", stream);
    if (params->rounds_factors) fputs(" rounds_factors", stream);
    if (params->skips_zero_weights) fputs(" skips_zero_weights", stream);
    if (params->bias_masks) fputs(" bias_masks", stream);
    if (params->in_double) fputs(" in_double", stream);
    if (params->count) fprintf(stream, " count=%" PRId64, params->count);
    for (int axis = 0; axis < BRAZEN_MAX_RANK; axis++)
        if (params->pad_before[axis] || params->pad_after[axis])
            fprintf(stream, " pad%d=%" PRId64 ",%" PRId64, axis, params->pad_before[axis],
                    params->pad_after[axis]);
    if (params->epsilon != 0) fprintf(stream, " epsilon=%g", params->epsilon);
    if (params->scale != 0) fprintf(stream, " scale=%g", params->scale);
    if (params->fill != 0) fprintf(stream, " fill=%g", params->fill);
}

// A leaf is written out, and a call by its number.
static void print_term(FILE *stream, const bz_expr *expr, int index) {
    const bz_term *term = &expr->terms[index];
    if (term->function == BZ_OPERAND) fprintf(stream, "$%" PRId64, term->integer);
    else if (bz_scalars[term->function].arity) fprintf(stream, "t%d", index);
    else if (term->function != BZ_LITERAL) fputs(bz_scalars[term->function].name, stream);
    else if (term->is_float) fprintf(stream, "%g", term->number);
    else fprintf(stream, "%" PRId64, term->integer);
}

static void print_epilogue(FILE *stream, const bz_node *node) {
    const bz_expr *expr = &node->epilogue;
    fputs(" {", stream);
    for (int i = 0; i < expr->count; i++) {
        const bz_scalar_info *info = &bz_scalars[expr->terms[i].function];
        if (info->arity == 0) continue;
        fprintf(stream, "t%d = %s(", i, info->name);
        for (int k = 0; k < info->arity; k++) {
            if (k) fputs(", ", stream);
            print_term(stream, expr, expr->terms[i].arguments[k]);
        }
        fputs("); ", stream);
    }
    for (int i = 0; i < node->out_count; i++) {
        fputs(i ? ", " : "store ", stream);
        print_term(stream, expr, expr->outputs[i]);
    }
    fputc('}', stream);
}

static void print_node(FILE *stream, const bz_node *node) {
    print_views(stream, node->out, node->out_count);
    fprintf(stream, " = %s(", node->op->name);
    print_views(stream, node->in, node->main_count);
    if (node->main_count && node->in_count > node->main_count) fputs("; ", stream);
    if (node->in_count > node->main_count)
        print_views(stream, node->in + node->main_count, node->in_count - node->main_count);
    fputc(')', stream);
    print_params(stream, &node->params);
    if (!bz_is_plain(node)) print_epilogue(stream, node);
    for (int i = 0; i < node->modules.count; i++)
        fprintf(stream, "%s%s", i ? ", " : "  # ", node->modules.items[i]);
    fputc('\n', stream);
}

static void print_ports(FILE *stream, const char *kind, const bz_port *ports, int count) {
    for (int i = 0; i < count; i++) {
        fprintf(stream, "%s %s: %s = ", kind, ports[i].name, brazen_dtype_name(ports[i].dtype));
        print_view(stream, ports[i].view);
        fputc('\n', stream);
    }
}

void bz_graph_print(const bz_graph *graph, FILE *stream) {
    print_ports(stream, "input", graph->inputs.items, graph->inputs.count);
    for (const bz_node *node = graph->first; node; node = node->next) print_node(stream, node);
    print_ports(stream, "output", graph->outputs.items, graph->outputs.count);
}
