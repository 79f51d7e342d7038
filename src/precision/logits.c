#include "precision/logits.h"

#include <string.h>

// Scales, masks and views lie between a product and its softmax, and before the product.
enum { MOST_STEPS_TO_PRODUCT = 5, MOST_STEPS_TO_LAYER = 10 };

static const bz_source_node *product_behind(const brazen_value *value, int steps) {
    const bz_source_node *node = value ? value->producer : NULL;
    if (!node || steps == 0) return NULL;
    if (strcmp(node->op, "MatMul") == 0 || strcmp(node->op, "Einsum") == 0) return node;
    const bz_source_node *found = NULL;
    for (int i = 0; i < node->in_count && i < 3 && !found; i++)
        found = product_behind(node->in[i], steps - 1);
    return found;
}

static const bz_layer *layer_behind(const brazen_value *value, const bz_layers *layers) {
    for (int steps = 0; value && value->producer && steps < MOST_STEPS_TO_LAYER; steps++) {
        const bz_layer *layer = bz_dict_get(&layers->by_name, value->name);
        if (layer || !value->producer->in_count) return layer;
        value = value->producer->in[0];
    }
    return NULL;
}

bool bz_find_logit_factors(const bz_source_node *node, const bz_layers *layers,
                           const bz_layer *stored[2]) {
    if (strcmp(node->op, "Softmax") == 0 && node->in_count)
        node = product_behind(node->in[0], MOST_STEPS_TO_PRODUCT);
    else if (!strstr(node->op, "Attention")) return false;
    if (!node || node->in_count < 2) return false;
    for (int i = 0; i < 2; i++) stored[i] = layer_behind(node->in[i], layers);
    return stored[0] && stored[1];
}
