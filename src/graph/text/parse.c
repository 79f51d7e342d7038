#include "base/number.h"
#include "graph/text/scanner.h"

#include <locale.h>
#include <string.h>

#define DEEPEST_CALL 100
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

typedef BZ_LIST(const char *) name_list; // NULL for `_`

static void parse_statements(bz_scanner *s, brazen_graph *graph, int depth);
static brazen_value *parse_call(bz_scanner *s, brazen_graph *graph, const char *op, name_list names,
                                int depth);

static const char *expect_name(bz_scanner *s) {
    const char *name = bz_scan_name(s);
    if (!name || !*name) bz_scan_expected(s, "a name");
    return bz_scan_failed(s) ? NULL : name;
}

static brazen_value *find_value(const bz_scanner *s, const char *name) {
    brazen_value *value = bz_dict_get(&s->graph->names, name);
    return value && value->was_named ? value : NULL;
}

static brazen_value *use_value(bz_scanner *s, const char *name) {
    brazen_value *value = name ? find_value(s, name) : NULL;
    if (name && !value) bz_scan_fail(s, "'%s' is not defined above", name);
    return value;
}

static bool is_new(bz_scanner *s, const char *name) {
    if (name && find_value(s, name)) bz_scan_fail(s, "'%s' is defined twice", name);
    return name != NULL;
}

// A single number, or a list. They go in the scratch arena as `integers` or `floats`.
static brazen_tensor parse_numbers(bz_scanner *s, brazen_dtype integers, brazen_dtype floats) {
    const bool is_list = bz_scan_peek(s) == '[';
    bz_text_number single = is_list ? (bz_text_number){0} : bz_scan_number(s);
    const bz_text_numbers list =
        is_list ? bz_scan_list(s) : (bz_text_numbers){{&single, 1}, single.is_float};
    const brazen_tensor tensor = {
        .dtype = list.any_float ? floats : integers,
        .shape = {is_list, {list.all.count}},
        .data = bz_scan_memory(s, BZ_NEW(&s->scratch, int64_t, list.all.count))};
    for (int i = 0; tensor.data && i < list.all.count; i++) {
        const bz_text_number *item = &list.all.items[i];
        if (list.any_float) bz_store_float(floats, tensor.data, i, item->number);
        else if (item->number > 0 && item->integer < 0)
            bz_scan_fail(s, "i64 cannot hold %.17g", item->number);
        else bz_store_int(integers, tensor.data, i, item->integer);
    }
    return tensor;
}

static brazen_graph *parse_subgraph(bz_scanner *s, brazen_graph *parent, int depth) {
    brazen_graph *graph = brazen_subgraph(parent);
    const char *module = s->graph->module;
    const int open_brackets = s->open_brackets;
    s->open_brackets = 0;
    parse_statements(s, graph, depth + 1);
    s->open_brackets = open_brackets;
    s->graph->module = module;
    bz_scan_expect(s, '}');
    return graph;
}

static brazen_attr parse_attr(bz_scanner *s, brazen_graph *graph, const char *name, int depth) {
    brazen_attr attr = {.name = name};
    if (bz_scan_peek(s) == '"') {
        attr.kind = BRAZEN_ATTR_STRING;
        attr.string = bz_scan_name(s);
    } else if (bz_scan_accept(s, '{')) {
        attr.kind = BRAZEN_ATTR_GRAPH;
        attr.graph = parse_subgraph(s, graph, depth);
    } else if (bz_scan_is_tensor(s)) {
        const brazen_tensor tensor = bz_scan_tensor(s);
        attr.kind = BRAZEN_ATTR_TENSOR;
        attr.tensor = bz_scan_memory(s, bz_copy(&s->scratch, &tensor, sizeof tensor));
    } else if (bz_scan_peek(s) == '[' || bz_scan_is_number(s)) {
        const brazen_tensor numbers = parse_numbers(s, BRAZEN_I64, BRAZEN_F64);
        attr.kind = numbers.dtype == BRAZEN_I64 ? BRAZEN_ATTR_INTS : BRAZEN_ATTR_FLOATS;
        attr.count = (int)numbers.shape.dims[0];
        attr.ints = numbers.data;
        attr.floats = numbers.data;
    } else {
        bz_scan_expected(s, "a number, a list, a string in quotes, a tensor or a subgraph");
    }
    return attr;
}

typedef struct {
    BZ_LIST(brazen_value *) inputs;
    BZ_LIST(brazen_attr) attrs;
} arguments;

static void parse_argument(bz_scanner *s, brazen_graph *graph, arguments *found, int depth) {
    brazen_value *value = NULL;
    if (bz_scan_is_tensor(s)) {
        const brazen_tensor tensor = bz_scan_tensor(s);
        value = brazen_constant_borrowed(graph, &tensor);
    } else if (bz_scan_peek(s) == '[' || bz_scan_is_number(s)) {
        const brazen_tensor tensor = parse_numbers(s, BRAZEN_I64, BRAZEN_F32);
        value = brazen_constant(graph, &tensor);
    } else if (!bz_scan_word(s, "_")) {
        const char *name = expect_name(s);
        if (bz_scan_accept(s, '=')) {
            const brazen_attr attr = parse_attr(s, graph, name, depth);
            brazen_attr *slot = bz_scan_memory(s, BZ_PUSH(&s->scratch, &found->attrs));
            if (slot) *slot = attr;
            return;
        }
        value = bz_scan_peek(s) == '(' ? parse_call(s, graph, name, (name_list){0}, depth + 1)
                                       : use_value(s, name);
    }
    brazen_value **slot = bz_scan_memory(s, BZ_PUSH(&s->scratch, &found->inputs));
    if (slot) *slot = value;
}

static brazen_value *parse_call(bz_scanner *s, brazen_graph *graph, const char *op, name_list names,
                                int depth) {
    if (depth > DEEPEST_CALL) bz_scan_fail(s, "calls are nested more than %d deep", DEEPEST_CALL);
    arguments found = {0};
    bz_scan_expect(s, '(');
    if (!bz_scan_failed(s) && bz_scan_peek(s) != ')') {
        do parse_argument(s, graph, &found, depth);
        while (bz_scan_accept(s, ','));
    }
    bz_scan_expect(s, ')');
    const brazen_node node = {.op = op,
                              .name = bz_scan_word(s, "as") ? expect_name(s) : NULL,
                              .inputs = found.inputs.items,
                              .input_count = found.inputs.count,
                              .attrs = found.attrs.items,
                              .attr_count = found.attrs.count,
                              .output_count = names.count};
    brazen_value *first = brazen_add_node(graph, &node, NULL);
    for (int i = 0; first && i < names.count; i++)
        if (is_new(s, names.items[i])) brazen_name(graph, first->producer->out[i], names.items[i]);
    return first;
}

static void parse_definition(bz_scanner *s, brazen_graph *graph, int depth) {
    name_list names = {0};
    do {
        const char **name = bz_scan_memory(s, BZ_PUSH(&s->scratch, &names));
        if (!name) return;
        *name = bz_scan_word(s, "_") ? NULL : expect_name(s);
    } while (bz_scan_accept(s, ','));
    bz_scan_expect(s, '=');
    const bool is_input = names.count == 1 && bz_scan_word(s, "input");
    if (is_input || (names.count == 1 && bz_scan_word(s, "const"))) {
        brazen_tensor tensor = is_input ? bz_scan_type(s) : bz_scan_tensor(s);
        tensor.name = is_new(s, names.items[0]) ? names.items[0] : NULL;
        if (is_input) brazen_input(graph, tensor.name, tensor.dtype, tensor.shape);
        else brazen_constant_borrowed(graph, &tensor);
    } else {
        parse_call(s, graph, expect_name(s), names, depth);
    }
}

// A value may be named `module` or `output` too, which shows in what follows.
static bool accept_keyword(bz_scanner *s, const char *word) {
    const char *start = s->at;
    if (bz_scan_word(s, word) && bz_scan_peek(s) != '=' && bz_scan_peek(s) != ',') return true;
    s->at = start;
    return false;
}

static bool at_end_of_statements(bz_scanner *s) {
    return bz_scan_peek(s) < 0 || bz_scan_peek(s) == '}';
}

static void parse_statements(bz_scanner *s, brazen_graph *graph, int depth) {
    while (!at_end_of_statements(s)) {
        if (bz_scan_accept(s, '\n')) continue;
        if (accept_keyword(s, "module")) {
            const char *name = bz_scan_name(s);
            brazen_module(graph, "%s", name ? name : "");
        } else if (accept_keyword(s, "output")) {
            const char *name = expect_name(s);
            brazen_output(graph, name,
                          use_value(s, bz_scan_accept(s, '=') ? expect_name(s) : name));
        } else {
            parse_definition(s, graph, depth);
        }
        if (!at_end_of_statements(s) && bz_scan_peek(s) != '\n')
            bz_scan_expected(s, "the end of the line");
    }
}

static size_t mark_length(const char *text, size_t size) {
    return size >= 3 && memcmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
}

bool bz_looks_like_graph_text(bz_bytes file) {
    const size_t skip = mark_length((const char *)file.data, file.size);
    const size_t length = strlen(BZ_GRAPH_TEXT_MAGIC);
    return file.size >= skip + length && memcmp(file.data + skip, BZ_GRAPH_TEXT_MAGIC, length) == 0;
}

static void parse_text(bz_scanner *s) {
    const size_t size = (size_t)(s->end - s->at);
    if (!bz_looks_like_graph_text((bz_bytes){(const uint8_t *)s->at, size})) {
        bz_scan_fail(s, "graph text starts with '%s %d'", BZ_GRAPH_TEXT_MAGIC,
                     BZ_GRAPH_TEXT_VERSION);
        return;
    }
    s->at += mark_length(s->at, size) + strlen(BZ_GRAPH_TEXT_MAGIC);
    const double version = bz_scan_number(s).number;
    if (version != BZ_GRAPH_TEXT_VERSION)
        brazen_graph_fail(s->graph, BRAZEN_UNSUPPORTED,
                          "graph text of version %g needs a newer release of Brazen", version);
    parse_statements(s, s->graph, 0);
    if (bz_scan_peek(s) >= 0) bz_scan_expected(s, "a statement");
    s->graph->module = NULL;
}

brazen_status bz_source_parse(const char *text, size_t size, const bz_bytes *weights,
                              int weight_count, brazen_graph **out, brazen_error *err) {
    *out = NULL;
    bz_scanner s = {text, text + size, 0, brazen_graph_create(), weights, weight_count};
    if (!s.graph) return bz_out_of_memory(err);
    // The program that loads us may write its numbers with commas.
    const locale_t plain = bz_scan_memory(&s, newlocale(LC_ALL_MASK, "C", NULL));
    if (plain) {
        const locale_t callers = uselocale(plain);
        parse_text(&s);
        uselocale(callers);
        freelocale(plain);
    }
    bz_arena_free(&s.scratch);
    const brazen_status status = brazen_graph_status(s.graph, err);
    if (status == BRAZEN_OK) {
        *out = s.graph;
        return BRAZEN_OK;
    }
    brazen_graph_destroy(s.graph);
    size_t line = 1;
    for (const char *p = text; p < s.at; p++) line += *p == '\n';
    return bz_prefix(err, status, "line %zu", line);
}
