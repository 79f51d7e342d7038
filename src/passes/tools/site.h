// Matching arithmetic across Maps, whatever views lie between them.
//
// A site is a number for each index of the view from which the search began: a term of a Map, a
// stored view, or both. One that is neither matches nothing.
#pragma once

#include "passes/tools/views.h"

typedef struct {
    bz_view view;       // where it is stored, unless `view.value` is NULL
    const bz_node *map; // what computes it, or NULL
    int term;
    bz_layout to_map;
} bz_site;

bz_site bz_site_of(bz_view view);
bz_site bz_argument(const bz_site *site, int index);
// BZ_OPERAND when no Map computes it.
bz_scalar bz_function_of(const bz_site *site);
bool bz_is_literal(const bz_site *site, double *number);
bool bz_equals_literal(const bz_site *site, double number);
bool bz_same_site(const bz_site *a, const bz_site *b);
// Whether `site` is `*rest` times or over a literal, which then scales `*factor`.
bool bz_peel_factor(const bz_site *site, bz_site *rest, double *factor);
