// What a TIFF file's directories are for, which libvips does not tell.
#include "media/codecs/photo/module.h"

#include <string.h>
#include <tiffio.h>

typedef struct {
    bz_bytes file;
    toff_t position;
} cursor;

static tmsize_t read_bytes(thandle_t handle, void *to, tmsize_t wanted) {
    cursor *at = handle;
    if (at->position >= at->file.size) return 0;
    const size_t count = VIPS_MIN((size_t)wanted, at->file.size - at->position);
    memcpy(to, at->file.data + at->position, count);
    at->position += count;
    return (tmsize_t)count;
}

static tmsize_t write_nothing(thandle_t handle, void *from, tmsize_t count) {
    (void)handle, (void)from, (void)count;
    return -1;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    cursor *at = handle;
    if (whence != SEEK_CUR) at->position = whence == SEEK_END ? at->file.size : 0;
    at->position += offset;
    return at->position;
}

static int close_nothing(thandle_t handle) {
    (void)handle;
    return 0;
}

static toff_t size_of(thandle_t handle) { return ((cursor *)handle)->file.size; }

static bz_tiff_page describe_page(TIFF *tiff) {
    uint32_t width = 0, height = 0;
    uint16_t orientation = ORIENTATION_TOPLEFT, extra_count = 0, *extras = NULL;
    TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &width);
    TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &height);
    TIFFGetField(tiff, TIFFTAG_ORIENTATION, &orientation);
    TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
    // A further band that is not marked as alpha is data, such as an aerial photo's infrared.
    return (bz_tiff_page){(int)TIFFCurrentDirectory(tiff), (int)width, (int)height, orientation,
                          extra_count && extras[0] != EXTRASAMPLE_UNSPECIFIED};
}

static brazen_status list_pages(TIFF *tiff, bz_arena *arena, bz_tiff_pages *out,
                                brazen_error *err) {
    for (;;) {
        uint32_t purpose = 0;
        TIFFGetField(tiff, TIFFTAG_SUBFILETYPE, &purpose);
        if (!(purpose & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK))) {
            bz_tiff_page *page = BZ_PUSH(arena, out);
            if (!page) return bz_out_of_memory(err);
            *page = describe_page(tiff);
        }
        if (TIFFLastDirectory(tiff)) break;
        if (!TIFFReadDirectory(tiff))
            return bz_fail(err, BRAZEN_BAD_FILE, "the photo is damaged or cut short after page %d",
                           out->count);
    }
    if (out->count) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_FILE,
                   "its only picture is a thumbnail, as in a camera's raw file; develop it to PNG "
                   "or JPEG");
}

brazen_status bz_list_tiff_pages(bz_bytes file, bz_arena *arena, bz_tiff_pages *out,
                                 brazen_error *err) {
    cursor at = {file};
    TIFF *tiff = TIFFClientOpen("TIFF", "rm", &at, read_bytes, write_nothing, seek, close_nothing,
                                size_of, NULL, NULL);
    if (!tiff) return bz_fail_to_load(err);
    const brazen_status status = list_pages(tiff, arena, out, err);
    TIFFClose(tiff);
    return status;
}
