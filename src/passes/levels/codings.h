// Recognises the Maps that a quantised file's QuantizeLinear and DequantizeLinear became.
#pragma once

#include "passes/tools/levels.h"

// A Map that gives (levels - zero point) * scale. The two are in `coding`, unless they are computed
// in each run: then they are these scalars, and `coding` has 0 and 1 in their place.
typedef struct {
    bz_view levels; // indexed as the Map is
    bz_coding coding;
    bz_view zero_point, scale;
} bz_dequantizer;
bool bz_is_dequantizer(const bz_node *map, bz_dequantizer *found);

// For a dequantiser that is about to lose its last reader: comparisons then find its names on the
// levels.
void bz_keep_marks(bz_graph *graph, const bz_node *map, const bz_dequantizer *found);

// Whether the Map has one operand, and gives 8-bit levels that never fall as that rises.
bool bz_is_rising_quantizer(const bz_node *map);

// For a Map that stores 16-bit levels: their term as floats. Else -1.
int bz_wide_levels_term(const bz_node *map);

// What a Map with one operand gives where that is `number`.
double bz_map_number(const bz_node *map, double number);
// The same Map on another operand.
bz_view bz_map_again(bz_graph *graph, const bz_node *map, bz_view operand);

// Whether the Map only quantises again the levels `same`, which are indexed as its value is stored.
bool bz_find_same_levels(const bz_graph *graph, const bz_node *map, bz_view *same);
