// WebP's pixels, through libwebp itself. libvips' loader computes the whole file on its pool of
// threads, which a forked child waits for in vain.
#include "media/codecs/photo/module.h"

#include <webp/demux.h>

struct bz_webp {
    WebPAnimDecoder *decoder;
    uint8_t *canvas; // the decoder's
    int frames_done;
};

// NULL for a file that libwebp refuses, or sizes otherwise than libvips did.
static WebPAnimDecoder *open_decoder(bz_bytes file, int width, int height) {
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){file.data, file.size}, NULL);
    WebPAnimInfo info;
    if (decoder && WebPAnimDecoderGetInfo(decoder, &info) && (int)info.canvas_width == width &&
        (int)info.canvas_height == height)
        return decoder;
    WebPAnimDecoderDelete(decoder);
    return NULL;
}

brazen_status bz_decode_webp(bz_bytes file, VipsImage *header, int index, bz_webp **state,
                             VipsImage **out, brazen_error *err) {
    const int height = vips_image_get_page_height(header);
    if (!*state) *state = calloc(1, sizeof **state);
    bz_webp *webp = *state;
    if (!webp) return bz_out_of_memory(err);
    if (!webp->decoder) webp->decoder = open_decoder(file, header->Xsize, height);
    if (!webp->decoder) return bz_fail_to_decode("libwebp cannot read its frames", err);
    // Each frame is drawn over those before it, so none can be skipped.
    for (int milliseconds; webp->frames_done <= index; webp->frames_done++)
        if (!WebPAnimDecoderGetNext(webp->decoder, &webp->canvas, &milliseconds))
            return bz_fail_to_decode("libwebp cannot decode a frame", err);
    *out = vips_image_new_from_memory(webp->canvas, (size_t)header->Xsize * (size_t)height * 4,
                                      header->Xsize, height, 4, VIPS_FORMAT_UCHAR);
    if (!*out) return bz_fail_to_load(err);
    (*out)->Type = VIPS_INTERPRETATION_sRGB;
    return BRAZEN_OK;
}

void bz_close_webp(bz_webp *webp) {
    if (webp) WebPAnimDecoderDelete(webp->decoder);
    free(webp);
}
