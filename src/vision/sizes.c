// Each formula keeps the order of upstream's operations, since a side one pixel off shifts every
// pixel that the model sees. rint rounds ties to even, as Python does.
#include "base/number.h"
#include "base/shape.h"
#include "vision/recipe.h"

#include <math.h>

typedef struct {
    double width, height;
} extent;

static double to_multiple(double side, int multiple, int least) {
    const double nearest = rint(side / multiple) * multiple;
    return nearest < least ? ceil(side / multiple) * multiple : nearest;
}

// The smallest size with the photo's ratio that covers `box`.
static extent cover(bz_size photo, extent box) {
    if (photo.width * box.height >= photo.height * box.width)
        return (extent){floor(box.height * photo.width / photo.height), box.height};
    return (extent){box.width, floor(box.width * photo.height / photo.width)};
}

static extent resized(const bz_recipe *recipe, bz_size photo) {
    const bz_size size = recipe->size;
    const int multiple = recipe->multiple;
    const double ratio = (double)photo.width / photo.height;
    const double across = (double)size.width / photo.width;
    const double down = (double)size.height / photo.height;
    switch (recipe->rule) {
    case BZ_EXACT: break;
    case BZ_SHORT_SIDE: return cover(photo, (extent){recipe->short_side, recipe->short_side});
    case BZ_COVER:
        return (extent){to_multiple(fmax(across, down) * photo.width, multiple, size.width),
                        to_multiple(fmax(across, down) * photo.height, multiple, size.height)};
    case BZ_LEAST_CHANGE: {
        const double scale = fabs(1 - across) < fabs(1 - down) ? across : down;
        return (extent){to_multiple(scale * photo.width, multiple, 1),
                        to_multiple(scale * photo.height, multiple, 1)};
    }
    case BZ_TOKENS:
        return (extent){fmax(rint(sqrt(recipe->tokens * ratio)), 1) * multiple,
                        fmax(rint(sqrt(recipe->tokens / ratio)), 1) * multiple};
    }
    return (extent){size.width, size.height};
}

brazen_status bz_input_size(const bz_recipe *recipe, bz_size photo, bz_size *out,
                            brazen_error *err) {
    *out = recipe->crop;
    if (recipe->crop.width) return BRAZEN_OK;
    const extent size = resized(recipe, photo);
    if (size.width > BZ_MAX_SIDE || size.height > BZ_MAX_SIDE)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "a %dx%d photo would enter the model at %.0fx%.0f, and a side may be %d at "
                       "most; crop it, or choose a size with `width, height`",
                       photo.width, photo.height, size.width, size.height, BZ_MAX_SIDE);
    *out = (bz_size){(int)size.width, (int)size.height};
    return BRAZEN_OK;
}

static int64_t half_margin(const bz_recipe *recipe, int64_t margin) {
    if (recipe->crop_rounding == BZ_CROP_EVEN) return (int64_t)rint((double)margin / 2);
    return (margin + (recipe->crop_rounding == BZ_CROP_CEIL)) / 2;
}

bz_placement bz_place_photo(const bz_recipe *recipe, bz_size photo, bz_size input, int crop_index) {
    const bz_size crop = recipe->crop;
    if (!crop.width) return (bz_placement){input.width, input.height, 0, 0};
    const bz_size box =
        recipe->rule == BZ_EXACT ? recipe->size : (bz_size){recipe->short_side, recipe->short_side};
    extent size = {floor((double)box.width * input.width / crop.width),
                   floor((double)box.height * input.height / crop.height)};
    if (recipe->rule == BZ_SHORT_SIDE) size = cover(photo, size);

    bz_placement place = {(int64_t)size.width, (int64_t)size.height, 0, 0};
    const int64_t across = place.resized_width - input.width;
    const int64_t down = place.resized_height - input.height;
    place.left = half_margin(recipe, across);
    place.top = half_margin(recipe, down);
    if (recipe->crop_count == 3 && crop_index != 1) {
        if (size.height > size.width) place.top = crop_index ? down : 0;
        else place.left = crop_index ? across : 0;
    }
    return place;
}

int64_t bz_pick_frame(const bz_recipe *recipe, int index, int64_t length,
                      double frames_per_second) {
    const int count = recipe->frame_count;
    const double last = (double)bz_max(length - 1, 0);
    double frame = 0;
    if (recipe->frame_step) {
        const double rate = frames_per_second > 0 ? frames_per_second : 30;
        const double end = (double)count * recipe->frame_step * rate / 30 - 1;
        if (count > 1) frame = end * index / (count - 1);
    } else if (length <= count) { // too short to have segments: every frame, some repeated
        frame = (double)index * (double)length / count;
    } else {
        frame = (rint(last / count * index) + rint(last / count * (index + 1))) / 2;
    }
    return (int64_t)fmin(fmax(frame, 0), last);
}

void bz_ports_for_size(const bz_recipe *recipe, bz_size input, int64_t batch, bz_photo_ports *out) {
    const int64_t frames = recipe->frame_count, height = input.height, width = input.width;
    const brazen_shape shapes[] = {[BZ_NCHW_IN] = BZ_SHAPE(batch, 3, height, width),
                                   [BZ_NCTHW_IN] = BZ_SHAPE(batch, 3, frames, height, width),
                                   [BZ_NTCHW_IN] = BZ_SHAPE(batch, frames, 3, height, width),
                                   [BZ_TCHW_IN] = BZ_SHAPE(frames, 3, height, width)};
    *out = (bz_photo_ports){.inputs = {{recipe->input, BRAZEN_F32, shapes[recipe->layout]},
                                       {recipe->aspect_ratio, BRAZEN_F32, BZ_SHAPE(1)}},
                            .input_count = recipe->aspect_ratio ? 2 : 1};
    for (int head = 0; recipe->kind == BRAZEN_RESULT_GEOMETRY && head < BZ_HEAD_COUNT; head++)
        if (recipe->heads[head]) out->outputs[out->output_count++] = recipe->heads[head];
}

bool bz_photo_ports_for(const json_t *recipe, brazen_shape shape, bz_photo_ports *out) {
    bz_recipe parsed;
    if (bz_parse_recipe(recipe, &parsed, NULL) != BRAZEN_OK) return false;
    if (parsed.kind != BRAZEN_RESULT_GEOMETRY || shape.rank < 2) return false;
    const int64_t height = shape.dims[shape.rank - 2], width = shape.dims[shape.rank - 1];
    bz_size input;
    if (bz_min(width, height) < 1 || bz_max(width, height) > INT32_MAX ||
        bz_input_size(&parsed, (bz_size){(int)width, (int)height}, &input, NULL) != BRAZEN_OK)
        return false;
    bz_ports_for_size(&parsed, input, 1, out);
    return true;
}
