// What libvips does not read from a photo's header.
#include "media/codecs/photo/module.h"

#include <string.h>

// The bytes after the first `tag`, up to the pixels, which start at `end`. Empty if there is none.
static bz_bytes find_tag(bz_bytes file, const char *tag, const char *end) {
    const uint8_t *pixels = memmem(file.data, file.size, end, strlen(end));
    const size_t header_size = pixels ? (size_t)(pixels - file.data) : file.size;
    const uint8_t *found = memmem(file.data, header_size, tag, strlen(tag));
    if (!found) return (bz_bytes){0};
    found += strlen(tag);
    return (bz_bytes){found, header_size - (size_t)(found - file.data)};
}

bz_colour_space bz_named_colour_space(bz_bytes file, bz_photo_format format) {
    const bz_bytes chunk = format == BZ_PNG ? find_tag(file, "\4cICP", "IDAT") : (bz_bytes){0};
    if (chunk.size >= 2) return (bz_colour_space){chunk.data[0], chunk.data[1]};
    const bz_bytes box = format == BZ_HEIF ? find_tag(file, "colr", "mdat") : (bz_bytes){0};
    if (box.size >= 8 && memcmp(box.data, "nclx", 4) == 0)
        return (bz_colour_space){box.data[5], box.data[7]};
    return (bz_colour_space){0};
}

// EXIF is laid out as TIFF, whose first byte gives the order. Past its end, numbers are 0.
static size_t exif_number(bz_bytes exif, size_t offset, size_t size) {
    size_t number = 0;
    for (size_t i = 0; i < size && offset + size <= exif.size; i++)
        number = number << 8 | exif.data[offset + (exif.data[0] == 'M' ? i : size - 1 - i)];
    return number;
}

// libvips 8.12 skips PNG's EXIF, and misreads WebP's unless it starts as JPEG's does.
int bz_read_orientation(bz_bytes file, bz_photo_format format, VipsImage *header) {
    enum { ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12 };
    bz_bytes exif = format == BZ_PNG ? find_tag(file, "eXIf", "IDAT") : (bz_bytes){0};
    if (format == BZ_WEBP && vips_image_get_typeof(header, VIPS_META_EXIF_NAME))
        vips_image_get_blob(header, VIPS_META_EXIF_NAME, (const void **)&exif.data, &exif.size);
    if (exif_number(exif, 2, 2) != 42) return vips_image_get_orientation(header);
    const size_t directory = exif_number(exif, 4, 4);
    for (size_t i = 0; i < exif_number(exif, directory, 2); i++) {
        const size_t entry = directory + 2 + i * ENTRY_BYTES;
        if (exif_number(exif, entry, 2) == ORIENTATION_TAG)
            return (int)VIPS_CLIP(1, exif_number(exif, entry + 8, 2), 8);
    }
    return 1;
}

// The flags' top bit says that one follows, and their lowest three give its size.
static size_t colour_table_bytes(uint8_t flags) {
    return flags & 0x80 ? (size_t)6 << (flags & 7) : 0;
}

// Each block is an extension or a frame, and ends with pieces that start with their size, the last
// of them empty. libvips takes whatever frames there are, even a part of one.
bool bz_is_gif_cut_short(bz_bytes file) {
    enum { SCREEN_FLAGS = 10, HEADER_BYTES = 13, FRAME_FLAGS = 9, FRAME_HEADER_BYTES = 11 };
    if (file.size < HEADER_BYTES) return true;
    size_t at = HEADER_BYTES + colour_table_bytes(file.data[SCREEN_FLAGS]);
    while (at < file.size && (file.data[at] == '!' || file.data[at] == ',')) {
        if (file.data[at] == '!') at += 2;
        else if (at + FRAME_FLAGS >= file.size) return true;
        else at += FRAME_HEADER_BYTES + colour_table_bytes(file.data[at + FRAME_FLAGS]);
        while (at < file.size && file.data[at]) at += 1 + (size_t)file.data[at];
        at++;
    }
    return at > file.size;
}
