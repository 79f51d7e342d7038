// Depth as colours and as 16-bit levels. A video's frames share one scale, which is known only at
// its end, so they are held on disk until then.
#pragma once

#include "base/file.h"
#include "media/pictures.h"
#include "media/pipeline.h"

struct bz_saver;
struct bz_format_row;

// Zeroed, it has seen no frame.
typedef struct {
    const struct bz_format_row *format;
    bz_range range;
    bz_new_file *held; // never committed
    int64_t held_count, held_bytes;
    bool is_following; // frames are no longer held, and the range follows them slowly
    bool renews_exr;   // an earlier run left one, which would no longer match the levels
} bz_depth_scale;

// These are formats' ways to save.
brazen_status bz_save_depth_colours(struct bz_saver *saver, const struct bz_format_row *format,
                                    const bz_item *item, const brazen_tensor *depth,
                                    brazen_error *err);
brazen_status bz_save_depth_levels(struct bz_saver *saver, const struct bz_format_row *format,
                                   const bz_item *item, const brazen_tensor *depth,
                                   brazen_error *err);

brazen_status bz_write_held_depth(struct bz_saver *saver, brazen_error *err);
void bz_close_depth_scale(bz_depth_scale *scale);
