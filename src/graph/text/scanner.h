// The words, numbers and tensors of graph text. Errors are the graph's, and sticky: after one,
// every function here finds nothing.
#pragma once

#include "graph/source.h"

#define BZ_GRAPH_TEXT_MAGIC "brazen-graph"
#define BZ_GRAPH_TEXT_VERSION 1

typedef struct {
    const char *at, *end;
    int open_brackets; // within which a line may break
    brazen_graph *graph;
    const bz_bytes *weights;
    int weight_count;
    bz_arena scratch;
    int64_t repeated; // elements so far that one number stood for
} bz_scanner;

typedef struct {
    bool is_float;
    double number;
    int64_t integer; // the bits of a u64 too
} bz_text_number;

typedef struct {
    BZ_LIST(bz_text_number) all;
    bool any_float;
} bz_text_numbers;

// The length of the bare name that the text starts with; 0 for `_`, `inf` and `nan`.
size_t bz_bare_name_length(const char *at, const char *end);

static inline bool bz_scan_failed(const bz_scanner *s) { return s->graph->status != BRAZEN_OK; }
#define bz_scan_fail(s, ...) brazen_graph_fail((s)->graph, BRAZEN_BAD_FILE, __VA_ARGS__)
void bz_scan_expected(bz_scanner *s, const char *what);
void *bz_scan_memory(bz_scanner *s, void *memory); // records that it is NULL

int bz_scan_peek(bz_scanner *s); // the next byte past spaces and comments; -1 at the end
bool bz_scan_accept(bz_scanner *s, char sign);
void bz_scan_expect(bz_scanner *s, char sign);
bool bz_scan_word(bz_scanner *s, const char *word); // takes it if it is next, bare
const char *bz_scan_name(bz_scanner *s);            // bare or quoted; NULL when none is next
bool bz_scan_is_number(bz_scanner *s);
bz_text_number bz_scan_number(bz_scanner *s);
bz_text_numbers bz_scan_list(bz_scanner *s); // in square brackets
bool bz_scan_is_tensor(bz_scanner *s);
brazen_tensor bz_scan_type(bz_scanner *s);
// Its elements are in the graph's arena or among the weights.
brazen_tensor bz_scan_tensor(bz_scanner *s);
