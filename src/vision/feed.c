// Pre-processing. As in PIL, rows are resized first and columns second.
#include "base/shape.h"
#include "vision/predictor.h"
#include "vision/taps.h"

// Makes both filters, and finds the photo's rows that the crop needs.
static brazen_status set_up(brazen_predictor *predictor, bz_size photo, bz_size input,
                            int crop_index, bz_resize_rows_args *rows,
                            bz_resize_columns_args *columns, brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    bz_worker *worker = &predictor->worker;
    bz_mirror *memory = predictor->memory;
    const bz_placement place = bz_place_photo(recipe, photo, input, crop_index);
    const bz_axis across = {photo.width, place.resized_width, place.left, input.width};
    const bz_axis down = {photo.height, place.resized_height, place.top, input.height};
    BZ_TRY(
        bz_make_taps(worker, recipe->filter, across, &memory[BZ_ACROSS_MEMORY], &rows->taps, err));
    BZ_TRY(
        bz_make_taps(worker, recipe->filter, down, &memory[BZ_DOWN_MEMORY], &columns->taps, err));

    const bz_word *first = memory[BZ_DOWN_MEMORY].host;
    const bz_word *last = first + (input.height - 1) * columns->taps.stride;
    columns->first_row = first[0].whole;
    columns->extent = (bz_extent){input.width, input.height};
    rows->extent = (bz_extent){input.width, last[0].whole + last[1].whole - first[0].whole};
    rows->photo_stride = photo.width * 3LL;
    rows->is_uint8 = columns->is_uint8 = recipe->filter.uint8;
    columns->bgr = recipe->bgr;
    for (int channel = 0; channel < 3; channel++) {
        columns->mean[channel] = recipe->mean[channel];
        columns->std[channel] = recipe->std[channel];
    }
    const size_t bytes = (size_t)input.width * (size_t)rows->extent.height * 3 * sizeof(bz_word);
    BZ_TRY(bz_reserve(worker, &memory[BZ_ROWS_MEMORY], bytes, err));
    columns->rows = rows->rows = memory[BZ_ROWS_MEMORY].device;
    return BRAZEN_OK;
}

static brazen_status resize_rows(brazen_predictor *predictor, const brazen_tensor *frame,
                                 int first_row, bz_resize_rows_args *rows, brazen_error *err) {
    bz_worker *worker = &predictor->worker;
    rows->photo = (const uint8_t *)frame->data + first_row * rows->photo_stride;
    if (frame->memory != bz_worker_memory(worker)) {
        if (frame->memory != BRAZEN_HOST)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "the frames are in GPU memory, but this predictor reads the host's");
        bz_mirror *copy = &predictor->memory[BZ_PHOTO_MEMORY];
        const size_t bytes = (size_t)(rows->extent.height * rows->photo_stride);
        BZ_TRY(bz_reserve(worker, copy, bytes, err));
        BZ_TRY(bz_send(worker, copy, rows->photo, bytes, err));
        rows->photo = copy->device;
    }
    return bz_launch_pixels(worker, BZ_KERNEL_resize_rows, &rows->extent, err);
}

brazen_status bz_feed_frames(brazen_predictor *predictor, const brazen_tensor *port,
                             const brazen_tensor *frames, int crop_index, brazen_error *err) {
    const bz_recipe *recipe = &predictor->recipe;
    bz_mirror *input = &predictor->memory[BZ_INPUT_MEMORY];
    const bz_size size = bz_size_of(port->shape);
    const bz_size photo = {(int)frames->shape.dims[1], (int)frames->shape.dims[0]};
    bz_resize_rows_args rows = {0};
    bz_resize_columns_args columns = {.is_f16 = port->dtype == BRAZEN_F16};
    BZ_TRY(bz_reserve(&predictor->worker, input, brazen_tensor_bytes(port), err));
    BZ_TRY(set_up(predictor, photo, size, crop_index, &rows, &columns, err));

    const int64_t plane = (int64_t)size.width * size.height, clip = plane * 3 * recipe->frame_count;
    const bool channels_first = recipe->layout == BZ_NCTHW_IN;
    columns.channel_stride = channels_first ? plane * recipe->frame_count : plane;
    for (int frame = 0; frame < recipe->frame_count; frame++) {
        BZ_TRY(resize_rows(predictor, &frames[frame], columns.first_row, &rows, err));
        // A plan for a larger batch gets the same pixels in every place.
        for (int64_t at = frame * (channels_first ? plane : plane * 3);
             at < bz_elements(port->shape); at += clip) {
            columns.input = (char *)input->device + (size_t)at * brazen_dtype_size(port->dtype);
            BZ_TRY(bz_launch_pixels(&predictor->worker, BZ_KERNEL_resize_columns, &columns.extent,
                                    err));
        }
    }
    return BRAZEN_OK;
}
