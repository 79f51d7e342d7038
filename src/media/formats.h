// Telling what a file holds, and what kind of thing a path names.
#pragma once

#include "media/codecs.h"

typedef enum {
    BZ_HOLDS_PHOTO,  // for the photo module, with any pages or frames
    BZ_HOLDS_BITMAP, // one picture that only the video module reads
    BZ_HOLDS_OTHER,  // a video, if anything
} bz_content;

// By the first bytes. `*format` is set for a photo. Fails for a known format that is not read.
brazen_status bz_tell_content(bz_bytes file, bz_content *content, bz_photo_format *format,
                              brazen_error *err);

// A path that does not exist counts as a file, unless it is "-" or starts as a URL does.
bz_source_kind bz_source_kind_of(const char *path);

// For picking a folder's files.
bool bz_has_media_extension(const char *name);
// Such a file starts as one JPEG photo does, so only its name tells.
bool bz_names_motion_jpeg(const char *name);
