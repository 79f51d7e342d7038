// Pre-processing. As in PIL, rows are resized first and columns second. That gives a plain input
// (planes of FP32 or FP16, with no padding) at once; any other takes a third kernel.
#include "base/image_layout.h"
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/taps.h"

// The kernels' arguments that all frames share.
typedef struct {
    bz_resize_rows_args rows;
    bz_resize_columns_args columns;
    bz_arrange_args arrange;
    bool is_plain;
} kernel_arguments;

static int64_t stride_of(const bz_recipe *recipe, brazen_shape shape, char letter) {
    const int axis = bz_image_axis(recipe->layout, letter);
    return bz_elements_between(shape, axis + 1, shape.rank); // the whole, if there is no such axis
}

// The part of an axis of `input` samples that the photo covers, and where that part starts.
static bz_axis visible_part(int64_t photo, int64_t resized, int64_t first, int input, int *start) {
    *start = (int)bz_max(-first, 0);
    first = bz_max(first, 0);
    return (bz_axis){photo, resized, first, (int)bz_min(input - *start, resized - first)};
}

// Makes both filters, and finds the photo's rows that the crop needs.
static brazen_status set_up_resizing(const bz_feeder *feeder, bz_size photo, bz_size input,
                                     bz_placement place, kernel_arguments *args,
                                     brazen_error *err) {
    const bz_recipe *recipe = feeder->recipe;
    bz_worker *worker = feeder->worker;
    bz_mirror *memory = feeder->memory;
    bz_resize_rows_args *rows = &args->rows;
    bz_resize_columns_args *columns = &args->columns;
    bz_axis across = visible_part(photo.width, place.resized_width, place.left, input.width,
                                  &args->arrange.left);
    bz_axis down = visible_part(photo.height, place.resized_height, place.top, input.height,
                                &args->arrange.top);
    if (place.repeats_edge) {
        across.count = input.width;
        down.count = input.height;
    }
    BZ_TRY(
        bz_make_taps(worker, recipe->filter, across, &memory[BZ_ACROSS_MEMORY], &rows->taps, err));
    BZ_TRY(
        bz_make_taps(worker, recipe->filter, down, &memory[BZ_DOWN_MEMORY], &columns->taps, err));

    const bz_word *first = memory[BZ_DOWN_MEMORY].host;
    const bz_word *last = first + (down.count - 1) * columns->taps.stride;
    columns->first_row = first[0].whole;
    columns->extent = (bz_extent){across.count, down.count};
    rows->extent = (bz_extent){across.count, last[0].whole + last[1].whole - first[0].whole};
    rows->is_uint8 = columns->is_uint8 = recipe->filter.uint8;
    const size_t bytes = (size_t)across.count * (size_t)rows->extent.height * 3 * sizeof(bz_word);
    BZ_TRY(bz_reserve(worker, &memory[BZ_ROWS_MEMORY], bytes, err));
    columns->rows = rows->rows = memory[BZ_ROWS_MEMORY].device;
    return BRAZEN_OK;
}

int bz_pixel_type(brazen_dtype dtype) {
    switch (dtype) {
    case BRAZEN_F32: return BZ_PIXEL_F32;
    case BRAZEN_F16: return BZ_PIXEL_F16;
    case BRAZEN_BF16: return BZ_PIXEL_BF16;
    case BRAZEN_F64: return BZ_PIXEL_F64;
    case BRAZEN_U8: return BZ_PIXEL_U8;
    case BRAZEN_I32: return BZ_PIXEL_I32;
    default: return -1;
    }
}

// Says where and how the resized pixels are stored.
static brazen_status set_up_storing(const bz_feeder *feeder, const brazen_tensor *port,
                                    kernel_arguments *args, brazen_error *err) {
    const bz_recipe *recipe = feeder->recipe;
    const bz_size size = bz_size_in(recipe, port->shape);
    bz_resize_columns_args *columns = &args->columns;
    bz_arrange_args *arrange = &args->arrange;
    arrange->extent = (bz_extent){size.width, size.height};
    arrange->photo = columns->extent;
    arrange->pad = (float)recipe->pad / 255;
    arrange->is_grey = recipe->grey;
    arrange->type = bz_pixel_type(port->dtype);
    arrange->channel_stride = stride_of(recipe, port->shape, 'c');
    arrange->pixel_stride = stride_of(recipe, port->shape, 'w');
    args->is_plain = arrange->pixel_stride == 1 && !arrange->is_grey &&
                     (port->dtype == BRAZEN_F32 || port->dtype == BRAZEN_F16) &&
                     arrange->photo.width == size.width && arrange->photo.height == size.height;
    for (int channel = 0; channel < 3; channel++) {
        arrange->mean[channel] = (float)recipe->mean[channel];
        arrange->std[channel] = (float)recipe->std[channel];
        columns->mean[channel] = args->is_plain ? arrange->mean[channel] : 0;
        columns->std[channel] = args->is_plain ? arrange->std[channel] : 1;
    }
    if (args->is_plain) {
        columns->is_f16 = port->dtype == BRAZEN_F16;
        columns->channel_stride = arrange->channel_stride;
        return BRAZEN_OK;
    }
    bz_mirror *planes = &feeder->memory[BZ_PLANES_MEMORY];
    columns->channel_stride = (int64_t)arrange->photo.width * arrange->photo.height;
    BZ_TRY(bz_reserve(feeder->worker, planes, (size_t)columns->channel_stride * 3 * sizeof(float),
                      err));
    arrange->planes = columns->input = planes->device;
    return BRAZEN_OK;
}

static int to_fixed(double factor) { return (int)lround(factor * (1 << BZ_COLOUR_BITS)); }

static void set_yuv_factors(const brazen_frame *frame, bz_rgb_args *args) {
    // The shares of red and of blue in luma.
    static const double shares[][2] = {[BRAZEN_BT601] = {0.299, 0.114},
                                       [BRAZEN_BT709] = {0.2126, 0.0722},
                                       [BRAZEN_BT2020] = {0.2627, 0.0593}};
    const double red = shares[frame->matrix][0], blue = shares[frame->matrix][1];
    const double green = 1 - red - blue, chroma_gain = frame->full_range ? 2 : 255.0 / 112;
    args->black = frame->full_range ? 0 : 16;
    args->gain = to_fixed(frame->full_range ? 1 : 255.0 / 219);
    args->red_v = to_fixed(chroma_gain * (1 - red));
    args->green_u = to_fixed(-chroma_gain * (1 - blue) * blue / green);
    args->green_v = to_fixed(-chroma_gain * (1 - red) * red / green);
    args->blue_u = to_fixed(chroma_gain * (1 - blue));
}

// Points `*out` at the first of these rows, where kernels can read them.
static brazen_status bring_rows(const bz_feeder *feeder, const brazen_frame *frame, bz_plane plane,
                                int first, int last, int slot, const uint8_t **out,
                                brazen_error *err) {
    const void *data = plane.data + first * plane.pitch;
    const size_t bytes = (size_t)((last - first) * plane.pitch + plane.row_bytes);
    BZ_TRY(bz_bring(feeder->worker, frame->memory, &data, bytes, &feeder->memory[slot], err));
    *out = data;
    return BRAZEN_OK;
}

// Gives `rows` pixels of three bytes, in the frame's own order of colours.
static brazen_status read_frame(const bz_feeder *feeder, const brazen_frame *frame, int first,
                                bz_resize_rows_args *rows, brazen_error *err) {
    const bz_plane pixels = bz_pixel_plane(frame), chroma = bz_chroma_plane(frame);
    const int last = first + rows->extent.height - 1;
    rows->photo_stride = pixels.pitch;
    BZ_TRY(bring_rows(feeder, frame, pixels, first, last, BZ_PHOTO_MEMORY, &rows->photo, err));
    if (frame->format == BRAZEN_RGB || frame->format == BRAZEN_BGR) return BRAZEN_OK;
    bz_rgb_args args = {{frame->width, rows->extent.height},
                        rows->photo,
                        .pitch = pixels.pitch,
                        .chroma_pitch = chroma.pitch,
                        .is_row_odd = first % 2};
    if (chroma.rows) {
        set_yuv_factors(frame, &args);
        BZ_TRY(bring_rows(feeder, frame, chroma, first / 2, last / 2, BZ_CHROMA_MEMORY,
                          &args.chroma, err));
    }
    bz_mirror *rgb = &feeder->memory[BZ_RGB_MEMORY];
    rows->photo_stride = frame->width * 3LL;
    BZ_TRY(bz_reserve(feeder->worker, rgb, (size_t)(rows->photo_stride * args.extent.height), err));
    rows->photo = args.rgb = rgb->device;
    return bz_launch_pixels(feeder->worker, BZ_KERNEL_rgb, &args.extent, err);
}

static brazen_status store_frame(bz_worker *worker, kernel_arguments *args, void *place,
                                 brazen_error *err) {
    if (args->is_plain) args->columns.input = place;
    BZ_TRY(bz_launch_pixels(worker, BZ_KERNEL_resize_columns, &args->columns.extent, err));
    if (args->is_plain) return BRAZEN_OK;
    args->arrange.input = place;
    return bz_launch_pixels(worker, BZ_KERNEL_arrange, &args->arrange.extent, err);
}

brazen_status bz_feed_frames(const bz_feeder *feeder, const brazen_tensor *port,
                             const brazen_frame *frames, bz_placement placement, int item,
                             bool fills_batch, brazen_error *err) {
    const bz_recipe *recipe = feeder->recipe;
    bz_mirror *input = &feeder->memory[BZ_INPUT_MEMORY];
    const bz_size photo = bz_photo_size(frames);
    kernel_arguments args = {0};
    const size_t copies = recipe->second_input ? 2 : 1; // the second input follows the first
    BZ_TRY(bz_reserve(feeder->worker, input, copies * brazen_tensor_bytes(port), err));
    BZ_TRY(set_up_resizing(feeder, photo, bz_size_in(recipe, port->shape), placement, &args, err));
    BZ_TRY(set_up_storing(feeder, port, &args, err));

    const int64_t item_stride = stride_of(recipe, port->shape, 'n');
    const int64_t frame_stride = stride_of(recipe, port->shape, 't');
    const int64_t end = fills_batch ? bz_elements(port->shape) : (item + 1) * item_stride;
    for (int frame = 0; frame < recipe->frame_count; frame++) {
        const brazen_format format = frames[frame].format;
        args.columns.bgr = recipe->bgr != (format == BRAZEN_BGR || format == BRAZEN_BGRA);
        BZ_TRY(read_frame(feeder, &frames[frame], args.columns.first_row, &args.rows, err));
        BZ_TRY(bz_launch_pixels(feeder->worker, BZ_KERNEL_resize_rows, &args.rows.extent, err));
        for (int64_t at = item * item_stride; at < end; at += item_stride) {
            void *place = (char *)input->device +
                          (size_t)(at + frame * frame_stride) * brazen_dtype_size(port->dtype);
            BZ_TRY(store_frame(feeder->worker, &args, place, err));
        }
    }
    return BRAZEN_OK;
}
