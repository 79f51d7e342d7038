// Reading photos, their pages and their frames of animation, through libvips.
#include "base/shape.h"
#include "media/codecs/photo/module.h"
#include "media/codecs/upright.h"

// Photos come from anywhere, so no other of libvips' loaders ever sees one.
static const char *const loaders[] = {
    [BZ_JPEG] = "jpegload_source", [BZ_PNG] = "pngload_source",   [BZ_WEBP] = "webpload_source",
    [BZ_GIF] = "gifload_source",   [BZ_TIFF] = "tiffload_source", [BZ_HEIF] = "heifload_source",
    [BZ_PNM] = "ppmload_source"};

// By EXIF's numbers.
static const bz_orientation orientations[] = {
    [2] = {.mirrored = true},
    [3] = {.mirrored = true, .upside_down = true},
    [4] = {.upside_down = true},
    [5] = {.transposed = true},
    [6] = {.transposed = true, .mirrored = true},
    [7] = {.transposed = true, .mirrored = true, .upside_down = true},
    [8] = {.transposed = true, .upside_down = true}};

struct bz_photo {
    bz_bytes file;
    bz_photo_format format;
    bz_arena arena;
    bz_tiff_pages pages;
    bz_webp *webp;

    VipsImage *image; // the current page, or all the frames of an animation one below another
    int height;       // of one frame, as it is stored
    bz_orientation turn;
    int index;      // of the current frame
    double seconds; // when the next frame is shown
};

static bool can_move(bz_photo_format format) { return format == BZ_GIF || format == BZ_WEBP; }

static brazen_status load_header(bz_photo *photo, brazen_error *err) {
    const char *loader = loaders[photo->format];
    if (!vips_type_find("VipsOperation", loader))
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "this libvips was built without %s; save the photo as PNG or JPEG", loader);
    const char *option = NULL; // it then ends the loader's arguments
    int value = 0;
    if (can_move(photo->format)) {
        option = "n";
        value = -1; // every frame
    } else if (photo->pages.count) {
        option = "page";
        value = photo->pages.items[photo->index].directory;
    }
    VIPS_UNREF(photo->image);
    VipsSource *source = vips_source_new_from_memory(photo->file.data, photo->file.size);
    if (!source) return bz_out_of_memory(err);
    const int failed = vips_call(loader, source, &photo->image, "access", VIPS_ACCESS_SEQUENTIAL,
                                 "fail_on", VIPS_FAIL_ON_ERROR, option, value, NULL);
    g_object_unref(source);
    return failed ? bz_fail_to_load(err) : BRAZEN_OK;
}

static brazen_status load_page(bz_photo *photo, bz_video_info *info, brazen_error *err) {
    BZ_TRY(load_header(photo, err));
    VipsImage *image = photo->image;
    photo->height = can_move(photo->format) ? vips_image_get_page_height(image) : image->Ysize;
    if ((int64_t)image->Xsize * photo->height > BZ_MAX_PHOTO_PIXELS)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "the photo is %dx%d, and the limit is %d million pixels", image->Xsize,
                       photo->height, (int)(BZ_MAX_PHOTO_PIXELS / 1000000));
    if (image->BandFmt != VIPS_FORMAT_UCHAR && image->BandFmt != VIPS_FORMAT_USHORT)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "the photo's pixels are floating-point, signed or 32 bits wide, so nothing "
                       "says which is white: save it with 8 or 16 bits, or give a tensor with "
                       "`inputs`");
    photo->turn = orientations[bz_read_orientation(photo->file, photo->format, image)];
    info->width = photo->turn.transposed ? photo->height : image->Xsize;
    info->height = photo->turn.transposed ? image->Xsize : photo->height;
    return BRAZEN_OK;
}

// How long a frame is shown. Browsers take 10 ms or less for 100, and pages have no time.
static double frame_seconds(const bz_photo *photo, int index) {
    int *delays = NULL, count = 0;
    if (!can_move(photo->format)) return 1;
    if (vips_image_get_typeof(photo->image, "delay"))
        vips_image_get_array_int(photo->image, "delay", &delays, &count);
    return delays && index < count && delays[index] > 10 ? delays[index] / 1000.0 : 0.1;
}

brazen_status bz_open_photo(bz_bytes file, bz_photo_format format, bz_photo **out,
                            bz_video_info *info, brazen_error *err) {
    bz_photo *photo = *out = calloc(1, sizeof *photo);
    if (!photo) return bz_out_of_memory(err);
    *photo = (bz_photo){file, format};
    *info = (bz_video_info){.is_paged = format == BZ_TIFF};
    if (format == BZ_GIF && bz_is_gif_cut_short(file))
        return bz_fail(err, BRAZEN_BAD_FILE, "the photo is damaged or cut short");
    if (info->is_paged) BZ_TRY(bz_list_tiff_pages(file, &photo->arena, &photo->pages, err));
    BZ_TRY(load_page(photo, info, err));
    photo->index = -1;
    info->length = info->is_paged ? photo->pages.count : photo->image->Ysize / photo->height;
    double seconds = 0;
    for (int i = 0; i < info->length; i++) seconds += frame_seconds(photo, i);
    info->frames_per_second = (double)info->length / seconds;
    for (int i = 1; i < photo->pages.count; i++) {
        const bz_tiff_page *first = photo->pages.items, *page = &photo->pages.items[i];
        info->sizes_differ |= page->width != first->width || page->height != first->height ||
                              page->orientation != first->orientation;
    }
    return BRAZEN_OK;
}

brazen_status bz_next_photo_frame(bz_photo *photo, bz_video_info *info, double *seconds,
                                  brazen_error *err) {
    photo->index++;
    *seconds = photo->seconds;
    photo->seconds += frame_seconds(photo, photo->index);
    return photo->format == BZ_TIFF && photo->index ? load_page(photo, info, err) : BRAZEN_OK;
}

// The current frame in the file's own colours.
static brazen_status stored_frame(bz_photo *photo, VipsObject *scope, bz_arena *scratch,
                                  VipsImage **out, brazen_error *err) {
    VipsImage *image = photo->image, **frame = (VipsImage **)vips_object_local_array(scope, 1);
    if (photo->format == BZ_JPEG) {
        const size_t size = VIPS_IMAGE_SIZEOF_IMAGE(image);
        uint8_t *pixels = bz_alloc(scratch, size, 1);
        if (!pixels) return bz_out_of_memory(err);
        BZ_TRY(bz_decode_jpeg(photo->file, image, pixels, err));
        *frame = vips_image_new_from_memory(pixels, size, image->Xsize, image->Ysize, image->Bands,
                                            VIPS_FORMAT_UCHAR);
        if (*frame) (*frame)->Type = image->Type;
    } else if (photo->format == BZ_WEBP) {
        BZ_TRY(bz_decode_webp(photo->file, image, photo->index, &photo->webp, frame, err));
    } else {
        const int top = can_move(photo->format) ? photo->index * photo->height : 0;
        vips_crop(image, frame, 0, top, image->Xsize, photo->height, NULL);
    }
    *out = *frame;
    return *out ? BRAZEN_OK : bz_fail_to_load(err);
}

static brazen_status show_frame(bz_photo *photo, bz_conversion conversion,
                                bz_colour_mapper *map_colours, VipsObject *scope, bz_arena *scratch,
                                uint8_t *rgb, brazen_error *err) {
    const bz_colour_space space = bz_named_colour_space(photo->file, photo->format);
    if (bz_is_hdr(space)) conversion.profile = (bz_bytes){0};
    conversion.is_wide = !conversion.profile.size && bz_exceeds_srgb(space);
    VipsImage *stored = NULL;
    BZ_TRY(stored_frame(photo, scope, scratch, &stored, err));
    VipsImage *image = bz_convert_to_rgb(scope, stored, conversion);
    if (!image) return bz_fail_with_vips(BRAZEN_BAD_FILE, "cannot convert the photo to RGB", err);

    const bool is_final = image->Bands == 3 && !conversion.is_wide && !bz_is_turned(photo->turn);
    uint8_t *pixels = is_final ? rgb : bz_alloc(scratch, VIPS_IMAGE_SIZEOF_IMAGE(image), 1);
    if (!pixels) return bz_out_of_memory(err);
    if (bz_compute_image(image, pixels)) return bz_fail_to_load(err);
    if (is_final) return BRAZEN_OK;
    if (conversion.is_wide) {
        const brazen_tensor wide = {.dtype = BRAZEN_U16,
                                    .shape = BZ_SHAPE(image->Ysize, image->Xsize, image->Bands),
                                    .data = pixels};
        pixels = bz_alloc(scratch, (size_t)bz_elements(wide.shape), 1);
        if (!pixels) return bz_out_of_memory(err);
        BZ_TRY(map_colours(&wide, space, pixels, err));
    }
    const int64_t pitch = (int64_t)image->Xsize * image->Bands;
    bz_show_upright((bz_stored_pixels){pixels, image->Xsize, image->Ysize, image->Bands, pitch},
                    photo->turn, rgb);
    return BRAZEN_OK;
}

brazen_status bz_photo_pixels(bz_photo *photo, bz_colour_mapper *map_colours, uint8_t *rgb,
                              brazen_error *err) {
    const bz_conversion conversion = {.profile = bz_profile_to_apply(photo->image),
                                      .keeps_alpha = photo->format != BZ_TIFF ||
                                                     photo->pages.items[photo->index].has_alpha};
    if (photo->format == BZ_JPEG && photo->image->Bands == 3 && !conversion.profile.size &&
        !bz_is_turned(photo->turn))
        return bz_decode_jpeg(photo->file, photo->image, rgb, err);
    bz_arena scratch = {0};
    VipsImage *scope = vips_image_new();
    const brazen_status status =
        show_frame(photo, conversion, map_colours, VIPS_OBJECT(scope), &scratch, rgb, err);
    g_object_unref(scope);
    bz_arena_free(&scratch);
    return status;
}

void bz_close_photo(bz_photo *photo) {
    if (!photo) return;
    VIPS_UNREF(photo->image);
    bz_close_webp(photo->webp);
    bz_arena_free(&photo->arena);
    free(photo);
}
