#include "base/shape.h"
#include "cli/run_save.h"

#include <math.h>
#include <stdlib.h>

// Colours are only for looking at, so they are not worth more disk than this.
#define MOST_HELD_FOR_COLOURS ((int64_t)1 << 30)
// Each end of a range that follows moves by at most this share in a frame: half a colour.
#define FOLLOWING_STEP (1.0F / 512)

typedef struct {
    bz_frame_time time;
    brazen_shape shape;
} held_frame; // its depths follow it

typedef brazen_status depth_writer(bz_saver *saver, bz_frame_time time, const brazen_tensor *depth,
                                   brazen_error *err);

// ---- Scales ----

static void widen(bz_depth_scale *scale, bz_range frame) {
    if (!scale->held_count) scale->range = BZ_EMPTY_RANGE;
    scale->range =
        (bz_range){fminf(scale->range.least, frame.least), fmaxf(scale->range.most, frame.most)};
}

static float approach(float from, float to, float step) {
    return from + fminf(fmaxf(to - from, -step), step);
}

static void follow(bz_range *range, bz_range frame) {
    if (frame.least > frame.most) return;
    if (!(range->least < range->most)) *range = frame;
    const float step = FOLLOWING_STEP * fmaxf(range->most - range->least, frame.most - frame.least);
    *range = (bz_range){approach(range->least, frame.least, step),
                        approach(range->most, frame.most, step)};
}

static brazen_status hold(const bz_saver *saver, bz_depth_scale *scale, const bz_item *item,
                          const brazen_tensor *depth, brazen_error *err) {
    const char *folder = saver->options->folder.path;
    if (!scale->held) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/.held-depth", folder);
        scale->held = calloc(1, sizeof *scale->held);
        if (!scale->held) return bz_out_of_memory(err);
        BZ_TRY(bz_create_file(path, scale->held, err));
    }
    const held_frame frame = {bz_time_of(item), depth->shape};
    fwrite(&frame, sizeof frame, 1, scale->held->stream);
    fwrite(depth->data, 1, brazen_tensor_bytes(depth), scale->held->stream);
    scale->held_count++;
    scale->held_bytes += (int64_t)brazen_tensor_bytes(depth);
    return fflush(scale->held->stream) || ferror(scale->held->stream)
               ? bz_fail_on_file(err, "hold the video's depth in", folder)
               : BRAZEN_OK;
}

static brazen_status write_held(bz_saver *saver, bz_depth_scale *scale, depth_writer *write,
                                brazen_error *err) {
    if (!scale->held) return BRAZEN_OK;
    FILE *stream = scale->held->stream;
    if (fseek(stream, 0, SEEK_SET) != 0)
        return bz_fail_on_file(err, "read", scale->held->temporary);
    for (int64_t i = 0; i < scale->held_count; i++) {
        if (saver->options->is_interrupted && !saver->source.is_live)
            return bz_fail(err, BRAZEN_CANCELLED, "cancelled");
        held_frame frame;
        brazen_tensor depth;
        if (fread(&frame, sizeof frame, 1, stream) != 1)
            return bz_fail_on_file(err, "read", scale->held->temporary);
        BZ_TRY(bz_new_image(saver, BRAZEN_F32, frame.shape, &depth, err));
        if (fread(depth.data, brazen_tensor_bytes(&depth), 1, stream) != 1)
            return bz_fail_on_file(err, "read", scale->held->temporary);
        BZ_TRY(write(saver, frame.time, &depth, err));
        bz_arena_free(&saver->scratch);
    }
    bz_close_depth_scale(scale);
    return BRAZEN_OK;
}

void bz_close_depth_scale(bz_depth_scale *scale) {
    if (scale->held) bz_abandon_file(scale->held);
    free(scale->held);
    scale->held = NULL;
}

// ---- Colours ----

static brazen_status write_colours(bz_saver *saver, bz_frame_time time, const brazen_tensor *depth,
                                   brazen_error *err) {
    const bz_depth_scale *scale = &saver->colour_scale;
    brazen_tensor rgb;
    BZ_TRY(bz_new_image(saver, BRAZEN_U8, BZ_SHAPE(depth->shape.dims[0], depth->shape.dims[1], 3),
                        &rgb, err));
    bz_colour_depth(depth->data, bz_elements(depth->shape), saver->options->style, scale->range,
                    rgb.data);
    return bz_save_image(saver, scale->format, time, &rgb, err);
}

brazen_status bz_save_depth_colours(bz_saver *saver, const bz_format_row *format,
                                    const bz_item *item, const brazen_tensor *depth,
                                    brazen_error *err) {
    const bz_input *source = &saver->source;
    bz_depth_scale *scale = &saver->colour_scale;
    scale->format = format;
    bz_range range;
    if (!bz_colour_range(depth->data, bz_elements(depth->shape), saver->options->style, &range))
        return bz_out_of_memory(err);
    const bool is_wanted_now = !source->is_video || source->info.is_real_time ||
                               (source->is_live && source->info.is_paged);
    if (is_wanted_now || scale->is_following) {
        follow(&scale->range, range);
        return write_colours(saver, bz_time_of(item), depth, err);
    }
    widen(scale, range);
    BZ_TRY(hold(saver, scale, item, depth, err));
    scale->is_following = scale->held_bytes >= MOST_HELD_FOR_COLOURS;
    return scale->is_following ? write_held(saver, scale, write_colours, err) : BRAZEN_OK;
}

// ---- Levels ----

static brazen_status write_levels(bz_saver *saver, bz_frame_time time, const brazen_tensor *depth,
                                  brazen_error *err) {
    bz_depth_scale *scale = &saver->level_scale;
    const int64_t count = bz_elements(depth->shape);
    brazen_tensor levels;
    BZ_TRY(bz_new_image(saver, BRAZEN_U16, depth->shape, &levels, err));
    if (saver->options->style.is_metric) {
        static const bz_format_row exact = {"exr", "depth", "exr"};
        const int64_t unfit = bz_depth_to_millimetres(depth->data, count, levels.data);
        saver->unfit_pixels += unfit;
        if (!saver->frame_count) scale->renews_exr = bz_has_old_result(saver, &exact);
        if (unfit || scale->renews_exr) BZ_TRY(bz_save_image(saver, &exact, time, depth, err));
    } else {
        bz_stretch_to_16_bits(depth->data, count, scale->range, levels.data);
    }
    return bz_save_image(saver, scale->format, time, &levels, err);
}

// A live input's frames are written as they come, by the range so far, and again at its end.
brazen_status bz_save_depth_levels(bz_saver *saver, const bz_format_row *format,
                                   const bz_item *item, const brazen_tensor *depth,
                                   brazen_error *err) {
    bz_depth_scale *scale = &saver->level_scale;
    scale->format = format;
    if (!saver->options->style.is_metric) {
        widen(scale, bz_finite_range(depth->data, bz_elements(depth->shape)));
        if (saver->source.is_video) BZ_TRY(hold(saver, scale, item, depth, err));
    }
    if (scale->held && !saver->source.is_live) return BRAZEN_OK;
    return write_levels(saver, bz_time_of(item), depth, err);
}

brazen_status bz_write_held_depth(bz_saver *saver, brazen_error *err) {
    BZ_TRY(write_held(saver, &saver->colour_scale, write_colours, err));
    return write_held(saver, &saver->level_scale, write_levels, err);
}
