// Each formula keeps the order of upstream's operations, since a side one pixel off shifts every
// pixel that the model sees. rint rounds ties to even, as Python does.
#include "base/image_layout.h"
#include "base/number.h"
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/results/results.h"

#include <math.h>
#include <string.h>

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

// The largest size with the photo's ratio that fits in `box`, as Ultralytics rounds it.
static extent fit(bz_size photo, bz_size box) {
    const double scale = fmin((double)box.height / photo.height, (double)box.width / photo.width);
    return (extent){fmax(rint(photo.width * scale), 1), fmax(rint(photo.height * scale), 1)};
}

// transformers' rule for a shortest and a longest side.
static extent bounded(bz_size photo, int short_side, int longest) {
    const double shorter = fmin(photo.width, photo.height),
                 longer = fmax(photo.width, photo.height);
    const double exact =
        longer / shorter * short_side > longest ? longest * shorter / longer : short_side;
    const double least = fmax(rint(exact), 1);
    const double most = least == shorter ? longer : floor(exact * longer / shorter);
    return photo.width < photo.height ? (extent){least, most} : (extent){most, least};
}

static extent resized(const bz_recipe *recipe, bz_size photo) {
    const bz_size size = recipe->size;
    const int multiple = (int)bz_max(recipe->multiple, 1);
    const double ratio = (double)photo.width / photo.height;
    const double across = (double)size.width / photo.width;
    const double down = (double)size.height / photo.height;
    switch (recipe->rule) {
    case BZ_EXACT: break;
    case BZ_NATIVE:
        return (extent){to_multiple(photo.width, multiple, 1),
                        to_multiple(photo.height, multiple, 1)};
    case BZ_LETTERBOX: {
        if (!recipe->multiple) break;
        const extent inner = fit(photo, size);
        return (extent){ceil(inner.width / multiple) * multiple,
                        ceil(inner.height / multiple) * multiple};
    }
    case BZ_SHORT_SIDE:
        if (recipe->longest) return bounded(photo, recipe->short_side, recipe->longest);
        return cover(photo, (extent){recipe->short_side, recipe->short_side});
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

bz_size bz_size_in(const bz_recipe *recipe, brazen_shape shape) {
    return (bz_size){(int)bz_image_size(recipe->layout, shape, 'w'),
                     (int)bz_image_size(recipe->layout, shape, 'h')};
}

// Padding to a multiple makes the input larger than the size that the photo was fitted to.
static bz_placement place_in_letterbox(const bz_recipe *recipe, bz_size photo, bz_size input) {
    const extent padded = resized(recipe, photo);
    const bool is_own_size = padded.width == input.width && padded.height == input.height;
    const extent size = fit(photo, is_own_size ? recipe->size : input);
    const int64_t width = (int64_t)size.width, height = (int64_t)size.height;
    return (bz_placement){width, height, -((input.width - width) / 2),
                          -((input.height - height) / 2)};
}

static int64_t half_margin(const bz_recipe *recipe, int64_t margin) {
    if (recipe->crop_rounding == BZ_CROP_EVEN) return (int64_t)rint((double)margin / 2);
    return (margin + (recipe->crop_rounding == BZ_CROP_CEIL)) / 2;
}

bz_placement bz_place_photo(const bz_recipe *recipe, bz_size photo, bz_size input, int crop_index) {
    const bz_size crop = recipe->crop;
    if (recipe->rule == BZ_LETTERBOX) return place_in_letterbox(recipe, photo, input);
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
    if (recipe->crop_count == 3 && crop_index != BZ_MIDDLE_CROP) {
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

bool bz_takes_photos(const brazen_tensor *input) {
    const brazen_shape shape = input->shape;
    const char *layout = bz_image_layout(shape);
    if (!layout || bz_pixel_type(input->dtype) < 0) return false;
    for (int axis = 0; axis < shape.rank; axis++)
        if (!shape.dims[axis] || shape.dims[axis] > BZ_MAX_SIDE) return false;
    const int64_t channels = bz_image_size(layout, shape, 'c');
    // Three axes are more often a batch of sequences than a grey picture.
    return channels == 3 || (shape.rank > 3 && (channels == 1 || channels < 0));
}

void bz_fit_recipe_to_input(bz_recipe *recipe, const brazen_tensor *input, const char *layout) {
    recipe->input = input->name;
    recipe->layout = layout;
    const int64_t frames = bz_image_size(recipe->layout, input->shape, 't');
    if (frames > 0) recipe->frame_count = (int)frames;
    if (bz_image_size(recipe->layout, input->shape, 'c') == 1) recipe->grey = true;
    if (!bz_is_float(input->dtype))
        bz_set_statistics(recipe, (double[]){0, 0, 0}, (double[]){1, 1, 1});
}

void bz_ports_for_size(const bz_recipe *recipe, bz_size input, int64_t batch, bz_photo_ports *out) {
    const int64_t sizes[] = {batch, recipe->frame_count, recipe->grey ? 1 : 3, input.height,
                             input.width};
    brazen_shape shape = {(int)strlen(recipe->layout)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = sizes[bz_image_axis("ntchw", recipe->layout[axis])];
    *out = (bz_photo_ports){.inputs = {{recipe->input, BRAZEN_F32, shape},
                                       {recipe->aspect_ratio, BRAZEN_F32, BZ_SHAPE(1)}},
                            .input_count = recipe->aspect_ratio ? 2 : 1};
    if (recipe->second_input)
        out->inputs[out->input_count++] = (brazen_tensor){recipe->second_input, BRAZEN_F32, shape};
    const bz_result_recipe *result = &recipe->result;
    for (int i = 0; result->kind && result->kind->ends_plan && i < BZ_MAX_RESULT_OUTPUTS; i++)
        if (result->outputs[i]) out->outputs[out->output_count++] = result->outputs[i];
}

bool bz_photo_ports_for(const json_t *recipe, brazen_shape shape, bz_photo_ports *out) {
    bz_recipe parsed;
    if (bz_parse_recipe(recipe, &parsed, NULL) != BRAZEN_OK) return false;
    if (!parsed.result.kind || !parsed.result.kind->ends_plan || shape.rank < 2) return false;
    const int64_t height = shape.dims[shape.rank - 2], width = shape.dims[shape.rank - 1];
    bz_size input;
    if (bz_min(width, height) < 1 || bz_max(width, height) > INT32_MAX ||
        bz_input_size(&parsed, (bz_size){(int)width, (int)height}, &input, NULL) != BRAZEN_OK)
        return false;
    bz_ports_for_size(&parsed, input, 1, out);
    return true;
}
