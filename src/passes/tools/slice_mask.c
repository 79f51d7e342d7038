#include "passes/tools/slice_mask.h"

bz_view bz_slice_mask(bz_graph *graph, brazen_shape whole, int64_t first, int64_t count) {
    void *data;
    const bz_view mask = bz_new_constant(graph, BRAZEN_BOOL, BZ_SHAPE(whole.dims[1], 1), &data);
    for (int64_t i = 0; data && i < count; i++) ((bool *)data)[first + i] = true;
    return bz_broadcast(graph, mask, whole);
}
