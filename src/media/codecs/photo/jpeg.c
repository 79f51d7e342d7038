// A JPEG's pixels, straight from libjpeg. It reports damage only by warnings, and libvips passes on
// just the first, without telling the harmless ones apart.
#include "media/codecs/photo/module.h"

#include <setjmp.h>

// This one needs the types of the one before it.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

typedef struct {
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
} jpeg_reader;

static void escape(j_common_ptr decoder) { longjmp(((jpeg_reader *)decoder)->escape, 1); }

static void hear_message(j_common_ptr decoder, int level) {
    const int code = decoder->err->msg_code;
    const bool is_in_header = ((jpeg_reader *)decoder)->decoder.input_scan_number == 0;
    // Cameras and phones write these oddities, which change no pixel.
    const bool is_harmless = code == JWRN_NOT_SEQUENTIAL || code == JWRN_JFIF_MAJOR ||
                             code == JWRN_ADOBE_XFORM ||
                             (code == JWRN_EXTRANEOUS_DATA && is_in_header);
    if (level < 0 && !is_harmless) escape(decoder);
}

static bool read_rows(jpeg_reader *reader, bz_bytes file, const VipsImage *header, uint8_t *out) {
    struct jpeg_decompress_struct *decoder = &reader->decoder;
    if (setjmp(reader->escape)) return false;
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, file.data, file.size);
    jpeg_read_header(decoder, TRUE);
    jpeg_start_decompress(decoder);
    if ((int)decoder->output_width != header->Xsize ||
        (int)decoder->output_height != header->Ysize || decoder->output_components != header->Bands)
        ERREXIT(decoder, JERR_CONVERSION_NOTIMPL);
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = out + decoder->output_scanline * VIPS_IMAGE_SIZEOF_LINE(header);
        jpeg_read_scanlines(decoder, &row, 1);
    }
    jpeg_finish_decompress(decoder);
    return true;
}

brazen_status bz_decode_jpeg(bz_bytes file, const VipsImage *header, uint8_t *out,
                             brazen_error *err) {
    jpeg_reader reader = {0};
    reader.decoder.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = escape;
    reader.errors.emit_message = hear_message;
    char reason[JMSG_LENGTH_MAX];
    const bool is_whole = read_rows(&reader, file, header, out);
    if (!is_whole) reader.errors.format_message((j_common_ptr)&reader.decoder, reason);
    jpeg_destroy_decompress(&reader.decoder);
    if (!is_whole)
        return reader.errors.msg_code == JERR_OUT_OF_MEMORY ? bz_out_of_memory(err)
                                                            : bz_fail_to_decode(reason, err);
    // Inks are stored as Photoshop stores them, with 255 for none.
    for (size_t i = 0; header->Bands == 4 && i < VIPS_IMAGE_SIZEOF_IMAGE(header); i++)
        out[i] = 255 - out[i];
    return BRAZEN_OK;
}
