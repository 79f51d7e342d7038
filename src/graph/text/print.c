#include "base/number.h"
#include "base/shape.h"
#include "graph/text/scanner.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_ELEMENTS_WRITTEN_OUT 16

typedef struct {
    FILE *stream;
    bz_store_weights store;
    void *user;
    bool store_failed;
} printer;

static void print_quoted(const printer *p, const char *text) {
    fputc('"', p->stream);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c == '"' || *c == '\\') fprintf(p->stream, "\\%c", *c);
        else if (*c < ' ' || *c > '~') fprintf(p->stream, "\\x%02x", *c);
        else fputc(*c, p->stream);
    }
    fputc('"', p->stream);
}

static void print_name(const printer *p, const char *name) {
    const size_t length = strlen(name);
    if (bz_bare_name_length(name, name + length) == length) fputs(name, p->stream);
    else print_quoted(p, name);
}

// With few digits where they read back as the same number of this type.
static void print_float(const printer *p, brazen_dtype dtype, double number) {
    char text[32] = "nan";
    for (int digits = 6; digits <= 17 && !isnan(number); digits++) {
        double element;
        snprintf(text, sizeof text, "%.*g", digits, number);
        bz_store_float(dtype, &element, 0, strtod(text, NULL));
        if (bz_load_float(dtype, &element, 0) == number) break;
    }
    fprintf(p->stream, "%s%s", text, strpbrk(text, ".en") ? "" : ".0");
}

static void print_numbers(const printer *p, brazen_dtype dtype, const void *data, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (i) fputc(',', p->stream);
        if (bz_is_float(dtype)) print_float(p, dtype, bz_load_float(dtype, data, i));
        else if (dtype == BRAZEN_U64)
            fprintf(p->stream, "%" PRIu64, (uint64_t)bz_load_int(dtype, data, i));
        else fprintf(p->stream, "%" PRId64, bz_load_int(dtype, data, i));
    }
}

static void print_type(const printer *p, const brazen_tensor *tensor) {
    fprintf(p->stream, "%s[", brazen_dtype_name(tensor->dtype));
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        if (axis) fputc(',', p->stream);
        if (tensor->shape.dims[axis] < 0) fputc('?', p->stream);
        else fprintf(p->stream, "%" PRId64, tensor->shape.dims[axis]);
    }
    fputc(']', p->stream);
}

static void print_tensor(printer *p, const brazen_tensor *tensor) {
    print_type(p, tensor);
    const int64_t elements = bz_elements(tensor->shape);
    if (p->store && elements > MOST_ELEMENTS_WRITTEN_OUT) {
        const int number =
            p->store_failed ? -1 : p->store(p->user, tensor->data, brazen_tensor_bytes(tensor));
        p->store_failed = number < 0;
        fprintf(p->stream, " @%d", number);
        return;
    }
    fputs(" {", p->stream);
    print_numbers(p, tensor->dtype, tensor->data, elements);
    fputc('}', p->stream);
}

static void print_inputs(const printer *p, const brazen_graph *graph, int indent) {
    for (int i = 0; i < graph->inputs.count; i++) {
        fprintf(p->stream, "%*s", indent, "");
        print_name(p, graph->inputs.items[i]->name);
        fputs(" = input ", p->stream);
        print_type(p, &graph->inputs.items[i]->tensor);
        fputc('\n', p->stream);
    }
}

static void print_statements(printer *p, const brazen_graph *graph, const char *module, int indent);

static void print_attr(printer *p, const brazen_attr *attr, const char *module, int indent) {
    print_name(p, attr->name);
    fputc('=', p->stream);
    if (attr->kind == BRAZEN_ATTR_STRING) {
        print_quoted(p, attr->string);
    } else if (attr->kind == BRAZEN_ATTR_TENSOR) {
        print_tensor(p, attr->tensor);
    } else if (attr->kind == BRAZEN_ATTR_GRAPH) {
        fputs("{\n", p->stream);
        print_inputs(p, attr->graph, indent + 4);
        print_statements(p, attr->graph, module, indent + 4);
        fprintf(p->stream, "%*s}", indent, "");
    } else {
        if (attr->count != 1) fputc('[', p->stream);
        if (attr->kind == BRAZEN_ATTR_INTS) print_numbers(p, BRAZEN_I64, attr->ints, attr->count);
        else print_numbers(p, BRAZEN_F64, attr->floats, attr->count);
        if (attr->count != 1) fputc(']', p->stream);
    }
}

static void print_values(const printer *p, brazen_value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        if (i) fputs(", ", p->stream);
        if (values[i]) print_name(p, values[i]->name);
        else fputc('_', p->stream);
    }
}

static void print_node(printer *p, const bz_source_node *node, int indent) {
    fprintf(p->stream, "%*s", indent, "");
    print_values(p, node->out, node->out_count);
    fputs(" = ", p->stream);
    if (strcmp(node->op, "input") == 0 || strcmp(node->op, "const") == 0) print_quoted(p, node->op);
    else print_name(p, node->op);
    fputc('(', p->stream);
    print_values(p, node->in, node->in_count);
    for (int i = 0; i < node->attr_count; i++) {
        if (i || node->in_count) fputs(", ", p->stream);
        print_attr(p, &node->attrs[i], node->module, indent);
    }
    fputc(')', p->stream);
    if (strcmp(node->name, node->out[0]->name) != 0) {
        fputs(" as ", p->stream);
        print_name(p, node->name);
    }
    fputc('\n', p->stream);
}

static void print_statements(printer *p, const brazen_graph *graph, const char *module,
                             int indent) {
    for (int i = 0; i < graph->nodes.count; i++) {
        const bz_source_node *node = graph->nodes.items[i];
        if (strcmp(node->module ? node->module : "", module ? module : "") != 0) {
            module = node->module;
            fprintf(p->stream, "%*smodule%s", indent, "", module ? " " : "");
            if (module) print_name(p, module);
            fputc('\n', p->stream);
        }
        print_node(p, node, indent);
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        const bz_source_output *output = &graph->outputs.items[i];
        fprintf(p->stream, "%*soutput ", indent, "");
        print_name(p, output->name);
        if (strcmp(output->name, output->value->name) != 0) {
            fputs(" = ", p->stream);
            print_name(p, output->value->name);
        }
        fputc('\n', p->stream);
    }
}

static void find_used(const brazen_graph *graph, bool *used) {
    for (int n = 0; n < graph->nodes.count; n++) {
        const bz_source_node *node = graph->nodes.items[n];
        for (int i = 0; i < node->in_count; i++)
            if (node->in[i]) used[node->in[i]->id] = true;
        for (int i = 0; i < node->attr_count; i++)
            if (node->attrs[i].kind == BRAZEN_ATTR_GRAPH) find_used(node->attrs[i].graph, used);
    }
    for (int i = 0; i < graph->outputs.count; i++) used[graph->outputs.items[i].value->id] = true;
}

static void print_graph(printer *p, const brazen_graph *graph, bool *used) {
    fprintf(p->stream, "%s %d\n", BZ_GRAPH_TEXT_MAGIC, BZ_GRAPH_TEXT_VERSION);
    print_inputs(p, graph, 0);
    find_used(graph, used);
    for (int id = 0; id < graph->values.count; id++) {
        const brazen_value *value = graph->values.items[id];
        if (!used[id] || !bz_is_source_constant(value)) continue;
        print_name(p, value->name);
        fputs(" = const ", p->stream);
        print_tensor(p, &value->tensor);
        fputc('\n', p->stream);
    }
    print_statements(p, graph, NULL, 0);
}

brazen_status bz_source_print(const brazen_graph *graph, FILE *stream, bz_store_weights store,
                              void *user, brazen_error *err) {
    BZ_TRY(brazen_graph_status(graph, err));
    printer p = {stream, store, user};
    bool *used = calloc((size_t)graph->values.count + 1, sizeof *used);
    // The program that loads us may write its numbers with commas.
    const locale_t plain = used ? newlocale(LC_ALL_MASK, "C", NULL) : NULL;
    if (!plain) {
        free(used);
        return bz_out_of_memory(err);
    }
    const locale_t callers = uselocale(plain);
    print_graph(&p, graph, used);
    uselocale(callers);
    freelocale(plain);
    free(used);
    if (p.store_failed) return bz_out_of_memory(err);
    if (ferror(stream)) return bz_fail(err, BRAZEN_SYSTEM_ERROR, "the graph could not be written");
    return BRAZEN_OK;
}
