// The kernels of a detector's results. What vision_kernels.cuh says holds here too, and on a GPU
// this text follows that of the files that it would include, and of base/suppression.cuh.
#pragma once

#ifndef __CUDACC__
#include "base/boxes.cuh"
#include "vision/result_kernels.cuh"
#endif

// In the order of their words in results/box_formats.c.
enum { BZ_YOLO, BZ_YOLOV5, BZ_BOX_ROWS, BZ_BOX_LISTS, BZ_DETR, BZ_DETR_SIGMOID };
enum { BZ_SELECTING_THREADS = 1024 };

typedef struct {
    float x0, y0, x1, y1, score;
    int class_index;
    int row;     // of the output, which has its keypoints and its mask's weights
    float angle; // by which an oriented box is then turned about its centre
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
    int is_oriented; // a row has a centre and a size, and ends in an angle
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
    box.angle = a->is_oriented ? bz_grid_number(&a->boxes, box.row, a->boxes.channels - 1) : 0;
    if (!bz_is_finite(box.angle)) a->oddities->is_not_finite = 1;
    const int has_corners =
        (a->format == BZ_BOX_ROWS && !a->is_oriented) || a->format == BZ_BOX_LISTS;
    box.x0 = has_corners ? numbers[0] : numbers[0] - numbers[2] / 2;
    box.y0 = has_corners ? numbers[1] : numbers[1] - numbers[3] / 2;
    box.x1 = has_corners ? numbers[2] : numbers[0] + numbers[2] / 2;
    box.y1 = has_corners ? numbers[3] : numbers[1] + numbers[3] / 2;
    a->candidates[x] = box;
}

// Oriented boxes are compared as Gaussians of their shapes, by ProbIoU (Murrugarra-Llerena et al.).
typedef struct {
    float x, y, xx, yy, xy; // its mean and its covariance
} bz_gaussian;

BZ_PIXEL_FUNCTION bz_gaussian bz_gaussian_of(const bz_box *box) {
    const float width = box->x1 - box->x0, height = box->y1 - box->y0;
    const float along = width * width / 12, across = height * height / 12;
    const float cosine = cosf(box->angle), sine = sinf(box->angle);
    const bz_gaussian spread = {
        box->x0 + width / 2, box->y0 + height / 2, along * cosine * cosine + across * sine * sine,
        along * sine * sine + across * cosine * cosine, (along - across) * cosine * sine};
    return spread;
}

// One less the Hellinger distance, which follows from Bhattacharyya's.
BZ_PIXEL_FUNCTION float bz_probable_iou(bz_gaussian a, bz_gaussian b) {
    const float tiny = 1e-7F, x = a.x - b.x, y = a.y - b.y;
    const float xx = a.xx + b.xx, yy = a.yy + b.yy, xy = a.xy + b.xy, joint = xx * yy - xy * xy;
    const float apart = fmaxf(a.xx * a.yy - a.xy * a.xy, 0) * fmaxf(b.xx * b.yy - b.xy * b.xy, 0);
    const float of_means = (xx * y * y + yy * x * x - 2 * xy * x * y) / (4 * (joint + tiny));
    const float of_shapes = logf(joint / (4 * sqrtf(apart) + tiny) + tiny) / 2;
    return 1 - sqrtf(1 - expf(-bz_clamp(of_means + of_shapes, tiny, 100)) + tiny);
}

// As in Ultralytics, an oriented box loses to any better one that overlaps it, even to one that has
// lost. A row of threads for each candidate shares the search.
typedef struct {
    bz_extent extent;
    const bz_box *candidates;
    float *ranks; // -2 for those that lose, which others read meanwhile
    float iou;
} bz_oriented_rivals_args;

BZ_PIXEL_FUNCTION void bz_oriented_rivals_pixel(const bz_oriented_rivals_args *a, int x, int y) {
    if (a->ranks[y] < 0) return;
    const bz_box own = a->candidates[y];
    const bz_gaussian spread = bz_gaussian_of(&own);
    for (int i = x; i < a->extent.height; i += a->extent.width) {
        const bz_box *other = a->candidates + i;
        if (a->ranks[i] == -1 || other->class_index != own.class_index) continue;
        const int is_better = other->score > own.score || (other->score == own.score && i < y);
        if (is_better && bz_probable_iou(bz_gaussian_of(other), spread) > a->iou) a->ranks[y] = -2;
    }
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

// Greedy NMS within each class, as one block of a GPU or one thread of the host.
typedef struct {
    bz_extent extent; // its width is the number of threads
    const bz_box *candidates;
    float *ranks; // which it overwrites
    int candidate_count, most;
    float iou; // 1 suppresses nothing
    bz_way_back back;
    int *alive; // room for each candidate's index, for the host
    bz_box_header *header;
    bz_box *kept; // best first, in the photo's pixels
} bz_select_boxes_args;

BZ_PIXEL_FUNCTION void bz_keep_box(const bz_select_boxes_args *a, int position, int index) {
    bz_box box = a->candidates[index];
    box.x0 = bz_photo_x(&a->back, box.x0);
    box.y0 = bz_photo_y(&a->back, box.y0);
    box.x1 = bz_photo_x(&a->back, box.x1);
    box.y1 = bz_photo_y(&a->back, box.y1);
    a->kept[position] = box;
}

#ifdef __CUDACC__
// As bz_suppression takes them.
struct bz_ranked_boxes {
    const bz_select_boxes_args &a;
    float most_iou;

    __device__ float4 corners_at(int index) const {
        const bz_box &box = a.candidates[index];
        return {box.x0, box.y0, box.x1, box.y1};
    }
    __device__ int group_at(int index) const { return a.candidates[index].class_index; }
    template <int at_once = 9, class Visit> __device__ void each(Visit visit) const {
        bz_each_loaded<BZ_SELECTING_THREADS, at_once>(
            a.candidate_count, [&](int index) { return a.ranks[index]; },
            [&](unsigned index, float rank) {
                if (rank >= 0) visit(bz_ranked<unsigned>{index, bz_key_of<true>(rank)});
            });
    }
    template <class Test> __device__ void drop_where(Test test) const {
        each<1>([&](bz_ranked<unsigned> entry) {
            if (test(entry)) a.ranks[entry.place] = -1;
        });
    }
    __device__ void keep(int position, int index) const { bz_keep_box(&a, position, index); }
};

BZ_PIXEL_FUNCTION void bz_select_boxes_pixel(const bz_select_boxes_args *a, int thread, int) {
    __shared__ bz_suppression<BZ_SELECTING_THREADS> suppression;
    bz_ranked_boxes candidates = {*a, a->iou};
    const int count = suppression.run(candidates, a->candidate_count, a->most);
    if (thread == 0) a->header->count = count;
}
#else
BZ_PIXEL_FUNCTION bool bz_suppresses(const bz_box *kept, const bz_box *other, float iou) {
    return kept->class_index == other->class_index &&
           bz_boxes_overlap((float[]){kept->x0, kept->y0, kept->x1, kept->y1},
                            (float[]){other->x0, other->y0, other->x1, other->y1}, iou);
}

// Each round keeps the best that is alive, and drops what that suppresses.
BZ_PIXEL_FUNCTION void bz_select_boxes_pixel(const bz_select_boxes_args *a, int thread, int y) {
    (void)thread, (void)y;
    int alive = 0, count = 0;
    for (int i = 0; i < a->candidate_count; i++)
        if (a->ranks[i] >= 0) a->alive[alive++] = i;
    for (; alive && count < a->most; count++) {
        int best = a->alive[0], left = 0;
        for (int i = 1; i < alive; i++)
            if (a->ranks[a->alive[i]] > a->ranks[best]) best = a->alive[i];
        bz_keep_box(a, count, best);
        for (int i = 0; i < alive; i++) {
            const int index = a->alive[i];
            if (index != best &&
                !bz_suppresses(a->candidates + best, a->candidates + index, a->iou))
                a->alive[left++] = index;
        }
        alive = left;
    }
    a->header->count = count;
}
#endif

// One thread a row, and one more. Rows past the count are zeros.
typedef struct {
    bz_extent extent;
    const bz_box_header *header;
    float *corners, *scores;
    int *classes, *count; // the second may be NULL
    float *oriented;      // NULL for upright boxes; else [row][x, y, width, height, angle]
} bz_box_lists_args;

// `around` gets the corners of the upright box around it.
BZ_PIXEL_FUNCTION void bz_list_oriented(const bz_box *box, float *numbers, float *around) {
    const float size[2] = {box->x1 - box->x0, box->y1 - box->y0};
    const float cosine = fabsf(cosf(box->angle)), sine = fabsf(sinf(box->angle));
    for (int i = 0; i < 2; i++) {
        const float centre = (i ? box->y0 : box->x0) + size[i] / 2;
        const float reach = (size[i] * cosine + size[1 - i] * sine) / 2;
        numbers[i] = centre;
        numbers[2 + i] = size[i];
        around[i] = centre - reach;
        around[2 + i] = centre + reach;
    }
    numbers[4] = box->angle;
}

BZ_PIXEL_FUNCTION void bz_box_lists_pixel(const bz_box_lists_args *a, int row, int y) {
    (void)y;
    if (row == a->extent.width - 1) {
        if (a->count) *a->count = a->header->count;
        return;
    }
    const bz_box none = {0};
    const bz_box box = row < a->header->count ? bz_kept_boxes(a->header)[row] : none;
    float corners[4] = {box.x0, box.y0, box.x1, box.y1};
    if (a->oriented) bz_list_oriented(&box, a->oriented + row * 5LL, corners);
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
