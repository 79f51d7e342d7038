#include "base/boxes.h"

#include <stdlib.h>

static int best_first(const void *a, const void *b, void *scores) {
    const int64_t i = *(const int64_t *)a, j = *(const int64_t *)b;
    const float left = ((const float *)scores)[i], right = ((const float *)scores)[j];
    return left != right ? (left < right) - (left > right) : (i > j) - (i < j);
}

int64_t bz_suppress_boxes(const bz_candidate_boxes *candidates, int64_t *order, int64_t *kept,
                          int64_t room) {
    int64_t passing = 0, count = 0;
    for (int64_t i = 0; i < candidates->count; i++)
        if (candidates->scores[i] > candidates->score_above) order[passing++] = i;
    qsort_r(order, (size_t)passing, sizeof *order, best_first, (void *)candidates->scores);
    for (int64_t i = 0; i < passing && count < room; i++) {
        const float *box = candidates->boxes + 4 * order[i];
        int64_t better = 0;
        while (better < count &&
               !bz_boxes_overlap(candidates->boxes + 4 * kept[better], box, candidates->most_iou))
            better++;
        if (better == count) kept[count++] = order[i];
    }
    return count;
}
