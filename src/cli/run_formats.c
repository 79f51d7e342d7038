// The files that `--save` can write: a function and a row for each.
#include "base/shape.h"
#include "cli/run_draw.h"
#include "cli/run_report.h"
#include "media/mesh.h"

#include <stdlib.h>
#include <string.h>

static brazen_status save_as_it_is(bz_saver *saver, const bz_format_row *format,
                                   const bz_item *item, const brazen_tensor *result,
                                   brazen_error *err) {
    return bz_save_image(saver, format, bz_time_of(item), result, err);
}

static brazen_status show_tensor(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                                 const brazen_tensor *tensor, brazen_error *err) {
    const brazen_shape shape = tensor->shape;
    const int64_t height = shape.dims[shape.rank - 2], width = shape.dims[shape.rank - 1];
    brazen_tensor rgb;
    BZ_TRY(bz_new_image(saver, BRAZEN_U8, BZ_SHAPE(height, width, 3), &rgb, err));
    bz_colour_planes(tensor->data, shape.rank == 4 ? (int)shape.dims[1] : 1, height * width,
                     rgb.data);
    return save_as_it_is(saver, format, item, &rgb, err);
}

// ---- Geometry ----

static brazen_status save_normal(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                                 const brazen_tensor *normal, brazen_error *err) {
    brazen_tensor rgb;
    BZ_TRY(bz_new_image(saver, BRAZEN_U8, normal->shape, &rgb, err));
    bz_colour_normals(normal->data, bz_elements(normal->shape) / 3, rgb.data);
    return save_as_it_is(saver, format, item, &rgb, err);
}

static brazen_status save_mask(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                               const brazen_tensor *mask, brazen_error *err) {
    brazen_tensor grey;
    BZ_TRY(bz_new_image(saver, BRAZEN_U8, mask->shape, &grey, err));
    for (int64_t i = 0, count = bz_elements(mask->shape); i < count; i++)
        ((uint8_t *)grey.data)[i] = ((const uint8_t *)mask->data)[i] ? 255 : 0;
    return save_as_it_is(saver, format, item, &grey, err);
}

static double to_hundredths(double number) { return rint(number * 100) / 100; }

static brazen_status save_camera(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                                 const brazen_tensor *intrinsics, brazen_error *err) {
    const float *k = intrinsics->data;
    const int height = (int)item->frames->shape.dims[0], width = (int)item->frames->shape.dims[1];
    const char *path = NULL;
    BZ_TRY(bz_result_path(saver, format, bz_time_of(item), &path, err));
    json_t *camera =
        json_pack("{s:i, s:i, s:f, s:f, s:f, s:[[fif], [iff], [iii]]}", "width", width, "height",
                  height, "fov_x", to_hundredths(bz_field_of_view(intrinsics, 0)), "fov_y",
                  to_hundredths(bz_field_of_view(intrinsics, 1)), "focal_pixels",
                  (double)k[0] * width, "intrinsics", k[0], 0, k[2], 0, k[4], k[5], 0, 0, 1);
    char *text = bz_json_dump(camera, JSON_REAL_PRECISION(7));
    json_decref(camera);
    const char *line = text ? bz_format(&saver->scratch, "%s\n", text) : NULL;
    free(text);
    return line ? bz_write_file(path, line, strlen(line), err) : bz_out_of_memory(err);
}

// A point cloud or a textured mesh, as the extension says.
static brazen_status save_surface(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                                  const brazen_tensor *points, brazen_error *err) {
    bz_mesh mesh;
    BZ_TRY(bz_make_mesh(points, brazen_prediction_find(item->prediction, "normal"), item->frames,
                        &saver->scratch, &mesh, err));
    saver->empty_meshes += !mesh.triangle_count;
    if (!mesh.triangle_count) return bz_drop_old_result(saver, format, err);
    const char *path = NULL;
    BZ_TRY(bz_result_path(saver, format, bz_time_of(item), &path, err));
    if (strcmp(format->extension, "ply") == 0) return bz_write_ply(path, &mesh, err);
    const bz_photo_codecs *codecs = NULL;
    bz_bytes texture;
    BZ_TRY(bz_load_photo_codecs(&codecs, err));
    BZ_TRY(codecs->encode(item->frames, ".jpg", &saver->scratch, &texture, err));
    return bz_write_glb(path, &mesh, texture, err);
}

// ---- The table ----

enum {
    TENSORS = 1 << BRAZEN_RESULT_TENSORS,
    CLASSES = 1 << BRAZEN_RESULT_CLASSES,
    DEPTH = 1 << BRAZEN_RESULT_DEPTH,
    GEOMETRY = 1 << BRAZEN_RESULT_GEOMETRY,
    BOXES = 1 << BRAZEN_RESULT_BOXES,
    SEGMENTS = 1 << BRAZEN_RESULT_SEGMENTS,
    PICTURE = 1 << BRAZEN_RESULT_PICTURE,
    ANY_DEPTH = DEPTH | GEOMETRY,
    ANY = 0xFFFF,
};

// png16 is first, since it may need a further file, which must be found free before any is written.
// clang-format off
const bz_format_row bz_formats[] = {
    {"png16", "depth16", "png", "depth", bz_save_depth_levels, ANY_DEPTH, DEPTH},
    {"npy", NULL, "npy", NULL, bz_save_array, ANY, TENSORS | CLASSES, TENSORS | CLASSES},
    {"picture", NULL, "png", NULL, show_tensor, TENSORS, .is_picture = true},
    {"picture", "depth", "png", "depth", bz_save_depth_colours, ANY_DEPTH, ANY_DEPTH, ANY_DEPTH, true},
    {"picture", "boxes", "jpg", "boxes", bz_save_boxes, BOXES, BOXES, BOXES, true},
    {"picture", "overlay", "jpg", "segments", bz_save_overlay, SEGMENTS, SEGMENTS, SEGMENTS, true},
    {"picture", "image", "png", "image", save_as_it_is, PICTURE, PICTURE, PICTURE, true},
    {"masks", "masks", "png", "masks", bz_save_instances, BOXES, BOXES},
    {"segments", "segments", "png", "segments", bz_save_segments, SEGMENTS, SEGMENTS},
    {"exr", "points", "exr", "points", save_as_it_is, GEOMETRY},
    {"exr", "depth", "exr", "depth", save_as_it_is, ANY_DEPTH},
    {"normal", "normal", "png", "normal", save_normal, GEOMETRY, GEOMETRY, GEOMETRY, true},
    {"mask", "mask", "png", "mask", save_mask, GEOMETRY, GEOMETRY},
    {"camera", "camera", "json", "intrinsics", save_camera, GEOMETRY, GEOMETRY},
    {"ply", "points", "ply", "points", save_surface, GEOMETRY, GEOMETRY},
    {"glb", "mesh", "glb", "points", save_surface, GEOMETRY, GEOMETRY},
    {0},
};
// clang-format on
