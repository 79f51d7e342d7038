// The table of source ops.
#pragma once

#include "graph/ops/lowering.h"

#define BZ_MAX_BRANCH_DEPTH 32
#define BZ_CONTROL_FLOW_OPS "If Loop Scan" // which have no rows: see graph/control_flow.c

#define GROUP(name) extern const bz_op_group bz_##name##_ops;
#include "graph/ops/groups.def"
#undef GROUP

extern const bz_op_group *const bz_op_groups[];
extern const int bz_op_group_count;

const bz_source_op *bz_find_source_op(const char *name); // NULL when there is none
bz_source_op bz_custom_row(const brazen_custom_op *op);

// Whether a value that the node makes is marked in `needed`, which is indexed by id.
bool bz_node_is_needed(const bz_source_node *node, const bool *needed);
// Names every op that has no row, among the needed nodes.
brazen_status bz_check_needed_ops(const brazen_graph *source, const bool *needed, bool in_branches,
                                  brazen_error *err);
bool bz_check_node(bz_lowering *op); // against its row
// Checks the node against its row and lowers it, filling `op->out`.
void bz_lower_node(bz_lowering *op);
