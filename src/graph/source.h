// The source graph: what importers, families and the builder API make, and what an engine keeps.
// It has no shapes but those of its inputs and constants. The builder functions verify each step,
// so a graph whose status is BRAZEN_OK is well formed; specialising checks the ops themselves.
#pragma once

#include "base/arena.h"
#include "base/file.h"

#include <brazen/graph.h>
#include <jansson.h>

typedef struct bz_source_node bz_source_node;

struct brazen_value {
    int id;                    // unique across a graph and its subgraphs, below the root's count
    const char *name;          // never NULL, and unique likewise
    bz_source_node *producer;  // NULL for inputs and constants
    brazen_tensor tensor;      // of an input (NULL `data`) or a constant; else zeroed
    const brazen_graph *scope; // it may be used there, and in the subgraphs below
    bool was_named;            // by the caller; a made-up name gives way to one that is
};

struct bz_source_node {
    const char *op, *name, *module; // `module` may be NULL
    brazen_value **in;              // NULL for one that is left out
    int in_count;
    brazen_value **out;
    int out_count;
    const brazen_attr *attrs;
    int attr_count;
};

typedef struct {
    const char *name;
    brazen_value *value;
} bz_source_output;

struct brazen_graph {
    brazen_graph *root; // itself, unless it is a subgraph; the members below `outputs` are its
    brazen_graph *parent;
    bool is_attached; // a subgraph that a node has taken, and that can no longer change
    BZ_LIST(bz_source_node *) nodes; // in an order in which they can run
    BZ_LIST(brazen_value *) inputs;
    BZ_LIST(bz_source_output) outputs;

    bz_arena arena;
    BZ_LIST(brazen_value *) values; // by id
    bz_dict names;                  // to brazen_value
    json_t *annotations;            // an object
    const char *module;
    brazen_status status;
    brazen_error error;
    struct bz_source_keeper *keepers;
    BZ_LIST(bz_bytes) mappings; // of files that hold its constants, whose pages can be read again
};

static inline bool bz_is_source_constant(const brazen_value *value) { return value->tensor.data; }
// Says that the graph reads this mapped file for as long as it lives.
void bz_add_source_file(brazen_graph *graph, bz_bytes file);
// bz_unless_changed, for all of those files.
brazen_status bz_unless_source_changed(const brazen_graph *graph, brazen_status status,
                                       brazen_error *err);
const brazen_attr *bz_find_attr(const bz_source_node *node, const char *name); // NULL when absent
// The value that an output of this name gives, or else the value of this name. NULL when absent.
const brazen_value *bz_find_source_value(const brazen_graph *graph, const char *name);

// ---- The text form (docs/graph-text.md) ----

bool bz_looks_like_graph_text(bz_bytes file);

// Small constants are written out. Larger ones go to `store`, which returns the number that the
// text names them by, or -1 when it fails. With `store` NULL all are written out.
typedef int (*bz_store_weights)(void *user, const void *data, size_t size);
brazen_status bz_source_print(const brazen_graph *graph, FILE *stream, bz_store_weights store,
                              void *user, brazen_error *err);
// The graph borrows `weights`, indexed by those numbers. Annotations are not part of the text.
brazen_status bz_source_parse(const char *text, size_t size, const bz_bytes *weights,
                              int weight_count, brazen_graph **out, brazen_error *err);
