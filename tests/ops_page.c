// Prints docs/ops.md from the table of source ops. A test keeps the two the same.
#include "graph/ops/table.h"

static const char introduction[] =
    "# Ops\n\n"
    "These are the ops that Brazen runs, on a CPU and on a GPU, with the meaning of ONNX's opset "
    "26.\n"
    "[onnx.md](onnx.md) covers older opsets, types and conformance, and [plugins.md](plugins.md) "
    "how\n"
    "to add an op. An attribute that is not listed is refused.\n\n"
    "`Constant`, local functions, `If`, `Loop` and `Scan` work too. An input that decides a shape\n"
    "must follow from constants, shapes, inputs of at most 64 elements, or a\n"
    "[selection](onnx.md#sizes-that-depend-on-data).\n\n"
    "`build/ops_page > docs/ops.md` writes this page.\n";

int main(void) {
    fputs(introduction, stdout);
    for (int i = 0; i < bz_op_group_count; i++) {
        const bz_op_group *group = bz_op_groups[i];
        if (group->title)
            printf("\n## %s\n\n| Op | Attributes | Notes |\n|---|---|---|\n", group->title);
        for (const bz_source_op *op = group->ops; op < group->ops + group->count; op++)
            printf("| `%s` | %s | %s |\n", op->name, op->attributes, op->limits ? op->limits : "");
    }
    return 0;
}
