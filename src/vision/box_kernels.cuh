// The kernels of a detector's results. What vision_kernels.cuh says holds here too, and on a GPU
// this text follows that of result_kernels.cuh.
#pragma once

#ifndef __CUDACC__
#include "vision/result_kernels.cuh"
#endif

// In the order of their words in results/box_formats.c.
enum { BZ_YOLO, BZ_YOLOV5, BZ_BOX_ROWS, BZ_BOX_LISTS, BZ_DETR, BZ_DETR_SIGMOID };
enum { BZ_BLOCK_THREADS = 256, BZ_THREAD_GROUP = 16 };

typedef struct {
    float x0, y0, x1, y1, score;
    int class_index;
    int row; // of the output, which has its keypoints and its mask's weights
} bz_box;

// The kept boxes follow it.
typedef struct {
    int count;
} bz_box_header;

BZ_PIXEL_FUNCTION const bz_box *bz_kept_boxes(const bz_box_header *header) {
    return (const bz_box *)(header + 1);
}

// One thread a candidate. That is a row of the output or, with a sigmoid, each class of a row.
typedef struct {
    bz_extent extent, input;
    int format, class_count;
    bz_grid scores, boxes; // the same, unless the format is DETR's or lists
    bz_grid classes;       // of lists
    float threshold;
    bz_box *candidates; // in the input's pixels; written only where `ranks` is not negative
    float *ranks;       // the score, or -1 under the threshold
    bz_oddities *oddities;
} bz_candidates_args;

BZ_PIXEL_FUNCTION void bz_score_candidate(const bz_candidates_args *a, int index, bz_box *box) {
    const bz_grid *scores = &a->scores;
    box->row = a->format == BZ_DETR_SIGMOID ? index / a->class_count : index;
    if (a->format == BZ_DETR_SIGMOID) {
        box->class_index = index % a->class_count;
        box->score = 1 / (1 + expf(-bz_grid_number(scores, box->row, box->class_index)));
    } else if (a->format == BZ_BOX_ROWS) {
        box->score = bz_grid_number(scores, index, 4);
        box->class_index = (int)bz_clamp(bz_grid_number(scores, index, 5), 0, 1e9F);
    } else if (a->format == BZ_BOX_LISTS) {
        box->score = bz_grid_number(scores, index, 0);
        box->class_index = (int)bz_clamp(bz_grid_number(&a->classes, index, 0), 0, 1e9F);
    } else {
        const int first = a->format == BZ_DETR ? 0 : a->format == BZ_YOLO ? 4 : 5;
        box->class_index =
            bz_best_channel(scores, index, first, a->class_count, &box->score, a->oddities);
    }
    if (a->format == BZ_YOLOV5) box->score *= bz_grid_number(scores, index, 4);
    if (a->format != BZ_DETR) return;
    float sum = 0; // a softmax, whose last class is "no object"
    for (int i = 0; i <= a->class_count; i++)
        sum += expf(bz_grid_number(scores, index, i) - box->score);
    box->score = 1 / sum;
}

BZ_PIXEL_FUNCTION void bz_candidates_pixel(const bz_candidates_args *a, int x, int y) {
    (void)y;
    bz_box box;
    bz_score_candidate(a, x, &box);
    if (!bz_is_finite(box.score)) a->oddities->is_not_finite = 1;
    if (box.score > 1.001F) a->oddities->is_not_probability = 1;
    a->ranks[x] = box.score > a->threshold ? box.score : -1;
    if (!(box.score > a->threshold)) return;
    float numbers[4];
    for (int i = 0; i < 4; i++) {
        const int side = i % 2 ? a->input.height : a->input.width;
        numbers[i] =
            bz_grid_number(&a->boxes, box.row, i) * (a->format >= BZ_DETR ? (float)side : 1);
        if (!bz_is_finite(numbers[i])) a->oddities->is_not_finite = 1;
    }
    const int has_corners = a->format == BZ_BOX_ROWS || a->format == BZ_BOX_LISTS;
    box.x0 = has_corners ? numbers[0] : numbers[0] - numbers[2] / 2;
    box.y0 = has_corners ? numbers[1] : numbers[1] - numbers[3] / 2;
    box.x1 = has_corners ? numbers[2] : numbers[0] + numbers[2] / 2;
    box.y1 = has_corners ? numbers[3] : numbers[1] + numbers[3] / 2;
    a->candidates[x] = box;
}

// From the input's pixels back to the photo's.
typedef struct {
    float left, top, x_gain, y_gain; // an input's coordinate is the photo's * gain + the padding
    bz_extent photo;
    int clips;
} bz_way_back;

BZ_PIXEL_FUNCTION float bz_photo_x(const bz_way_back *back, float x) {
    x = (x - back->left) / back->x_gain;
    return back->clips ? bz_clamp(x, 0, (float)back->photo.width) : x;
}

BZ_PIXEL_FUNCTION float bz_photo_y(const bz_way_back *back, float y) {
    y = (y - back->top) / back->y_gain;
    return back->clips ? bz_clamp(y, 0, (float)back->photo.height) : y;
}

// Greedy NMS within each class, as one block. Each thread owns every so-manieth candidate. In a
// round it drops those that the last box suppresses, and offers the best of the rest.
typedef struct {
    bz_extent extent; // its width is the number of threads
    const bz_box *candidates;
    const float *ranks;
    int candidate_count, most;
    float iou; // 1 suppresses nothing
    bz_way_back back;
    int *alive; // room for each candidate's index
    bz_box_header *header;
    bz_box *kept; // best first, in the photo's pixels
} bz_select_boxes_args;

typedef struct {
    float score;
    int index; // -1 for none
} bz_offer;

BZ_PIXEL_FUNCTION bz_offer bz_better_offer(bz_offer a, bz_offer b) {
    return b.score > a.score || (b.score == a.score && b.index < a.index) ? b : a;
}

BZ_PIXEL_FUNCTION int bz_suppresses(const bz_box *kept, const bz_box *box, float iou) {
    if (kept->class_index != box->class_index || iou >= 1) return 0;
    const float width = fminf(kept->x1, box->x1) - fmaxf(kept->x0, box->x0);
    const float height = fminf(kept->y1, box->y1) - fmaxf(kept->y0, box->y0);
    if (width <= 0 || height <= 0) return 0;
    const float areas =
        (kept->x1 - kept->x0) * (kept->y1 - kept->y0) + (box->x1 - box->x0) * (box->y1 - box->y0);
    return width * height / (areas - width * height) > iou;
}

// The best of all threads' offers, which each of them gets. The host has only one.
BZ_PIXEL_FUNCTION bz_offer bz_best_offer(bz_offer mine) {
#ifdef __CUDACC__
    __shared__ bz_offer offers[BZ_BLOCK_THREADS], group_offers[BZ_BLOCK_THREADS / BZ_THREAD_GROUP];
    const int thread = (int)threadIdx.x;
    offers[thread] = mine;
    __syncthreads();
    if (thread < BZ_BLOCK_THREADS / BZ_THREAD_GROUP) {
        for (int i = thread; i < BZ_BLOCK_THREADS; i += BZ_BLOCK_THREADS / BZ_THREAD_GROUP)
            mine = bz_better_offer(mine, offers[i]);
        group_offers[thread] = mine;
    }
    __syncthreads();
    for (int i = 0; i < BZ_BLOCK_THREADS / BZ_THREAD_GROUP; i++)
        mine = bz_better_offer(mine, group_offers[i]);
#endif
    return mine;
}

BZ_PIXEL_FUNCTION void bz_select_boxes_pixel(const bz_select_boxes_args *a, int thread, int y) {
    (void)y;
    const int threads = a->extent.width;
    const bz_offer none = {-1, -1};
    bz_offer mine = none;
    int end = thread, count = 0; // this thread's part of `alive` ends before `end`
    for (int i = thread; i < a->candidate_count; i += threads) {
        const bz_offer offer = {a->ranks[i], i};
        if (offer.score < 0) continue;
        mine = bz_better_offer(mine, offer);
        a->alive[end] = i;
        end += threads;
    }
    for (; count < a->most; count++) {
        const int best = bz_best_offer(mine).index;
        if (best < 0) break;
        const bz_box kept = a->candidates[best];
        const int old_end = end;
        mine = none;
        end = thread;
        for (int i = thread; i < old_end; i += threads) {
            const int index = a->alive[i];
            const bz_box box = a->candidates[index];
            const bz_offer offer = {box.score, index};
            if (index == best || bz_suppresses(&kept, &box, a->iou)) continue;
            mine = bz_better_offer(mine, offer);
            a->alive[end] = index;
            end += threads;
        }
        if (thread != threads - 1) continue;
        const bz_box shown = {bz_photo_x(&a->back, kept.x0),
                              bz_photo_y(&a->back, kept.y0),
                              bz_photo_x(&a->back, kept.x1),
                              bz_photo_y(&a->back, kept.y1),
                              kept.score,
                              kept.class_index,
                              kept.row};
        a->kept[count] = shown;
    }
    if (thread == 0) a->header->count = count;
}

// One thread a row, and one more. Rows past the count are zeros.
typedef struct {
    bz_extent extent;
    const bz_box_header *header;
    float *corners, *scores;
    int *classes, *count; // the second may be NULL
} bz_box_lists_args;

BZ_PIXEL_FUNCTION void bz_box_lists_pixel(const bz_box_lists_args *a, int row, int y) {
    (void)y;
    if (row == a->extent.width - 1) {
        if (a->count) *a->count = a->header->count;
        return;
    }
    const bz_box none = {0};
    const bz_box box = row < a->header->count ? bz_kept_boxes(a->header)[row] : none;
    const float corners[4] = {box.x0, box.y0, box.x1, box.y1};
    for (int i = 0; i < 4; i++) a->corners[row * 4LL + i] = corners[i];
    a->scores[row] = box.score;
    a->classes[row] = box.class_index;
}

// One thread a point, and a row of them for each box.
typedef struct {
    bz_extent extent;
    bz_grid rows;
    int first, numbers; // the first point's channel, and 2 or 3 for each point
    const bz_box_header *header;
    bz_way_back back;
    float *keypoints; // [box][point][x, y, score]
} bz_keypoints_args;

BZ_PIXEL_FUNCTION void bz_keypoints_pixel(const bz_keypoints_args *a, int point, int box) {
    float *out = a->keypoints + ((long long)box * a->extent.width + point) * 3;
    if (box >= a->header->count) {
        out[0] = out[1] = out[2] = 0;
        return;
    }
    const int row = bz_kept_boxes(a->header)[box].row, channel = a->first + point * a->numbers;
    out[0] = bz_photo_x(&a->back, bz_grid_number(&a->rows, row, channel));
    out[1] = bz_photo_y(&a->back, bz_grid_number(&a->rows, row, channel + 1));
    out[2] = a->numbers == 3 ? bz_grid_number(&a->rows, row, channel + 2) : 1;
}

// One box's logits: its weighted sum of the prototypes.
typedef struct {
    bz_extent extent;
    bz_grid rows, prototypes;
    int row, first; // where its weights are
    float *logits;
} bz_mask_logits_args;

BZ_PIXEL_FUNCTION void bz_mask_logits_pixel(const bz_mask_logits_args *a, int x, int y) {
    const long long place = (long long)y * a->extent.width + x;
    float sum = 0;
    for (int i = 0; i < a->prototypes.channels; i++)
        sum += bz_grid_number(&a->rows, a->row, a->first + i) *
               bz_grid_number(&a->prototypes, place, i);
    a->logits[place] = sum;
}

typedef struct {
    bz_extent extent;
    bz_grid scores;
    int channel;
    float threshold;
    bz_affine map;
    bz_box box; // outside which the mask is empty
    unsigned char *mask;
} bz_mask_args;

BZ_PIXEL_FUNCTION void bz_mask_pixel(const bz_mask_args *a, int x, int y) {
    int is_inside = (float)x >= a->box.x0 && (float)x < a->box.x1 && (float)y >= a->box.y0 &&
                    (float)y < a->box.y1;
    if (is_inside) {
        const bz_neighbours near = bz_find_neighbours(&a->scores, a->map, x, y);
        is_inside = bz_interpolate(&a->scores, &near, a->channel) > a->threshold;
    }
    a->mask[(long long)y * a->extent.width + x] = (unsigned char)is_inside;
}
