#include "media/mesh.h"

#include "base/number.h"

#include <math.h>

// MoGe's heads give about a million points, so a vertex for each pixel of a large photo would only
// make files that viewers choke on.
enum { MAX_VERTICES = 1 << 21 };
static const float max_depth_change = 0.04F; // among neighbours, as a share of the depth

// Every `step`th pixel each way.
typedef struct {
    const float *points;
    int64_t photo_width, step, width, height;
} grid;

static int64_t pixel_at(const grid *g, int64_t x, int64_t y) {
    return (y * g->photo_width + x) * g->step;
}

static bool is_smooth(const grid *g, int64_t x, int64_t y) {
    const float depth = g->points[3 * pixel_at(g, x, y) + 2];
    float least = depth, most = depth;
    for (int64_t row = bz_max(y - 1, 0); row < bz_min(y + 2, g->height); row++) {
        for (int64_t column = bz_max(x - 1, 0); column < bz_min(x + 2, g->width); column++) {
            const float other = g->points[3 * pixel_at(g, column, row) + 2];
            if (other < least) least = other;
            if (other > most) most = other;
        }
    }
    return depth > 0 && (most - least) / depth <= max_depth_change;
}

static bz_vertex vertex_at(const grid *g, int64_t x, int64_t y, const brazen_tensor *normals,
                           const brazen_tensor *photo) {
    const int64_t first = 3 * pixel_at(g, x, y);
    bz_vertex vertex = {.uv = {((float)(x * g->step) + 0.5F) / (float)photo->shape.dims[1],
                               ((float)(y * g->step) + 0.5F) / (float)photo->shape.dims[0]}};
    for (int axis = 0; axis < 3; axis++) {
        const float sign = axis ? -1 : 1;
        vertex.position[axis] = sign * g->points[first + axis];
        if (normals) vertex.normal[axis] = sign * ((const float *)normals->data)[first + axis];
        vertex.colour[axis] = ((const uint8_t *)photo->data)[first + axis];
    }
    return vertex;
}

static bool starts_square(const grid *g, const bool *smooth, int64_t at) {
    return at % g->width < g->width - 1 && at / g->width < g->height - 1 && smooth[at] &&
           smooth[at + 1] && smooth[at + g->width] && smooth[at + g->width + 1];
}

brazen_status bz_make_mesh(const brazen_tensor *points, const brazen_tensor *normals,
                           const brazen_tensor *photo, bz_arena *arena, bz_mesh *out,
                           brazen_error *err) {
    const int64_t height = points->shape.dims[0], width = points->shape.dims[1];
    int64_t step = 1;
    while (bz_ceil_div(width, step) * bz_ceil_div(height, step) > MAX_VERTICES) step++;
    const grid g = {points->data, width, step, bz_ceil_div(width, step), bz_ceil_div(height, step)};
    const int64_t count = g.width * g.height;
    bool *smooth = BZ_NEW(arena, bool, count);
    uint32_t *numbers = BZ_NEW(arena, uint32_t, count); // first whether used, then the vertex
    *out = (bz_mesh){.vertices = BZ_NEW(arena, bz_vertex, count),
                     .triangles = bz_alloc(arena, 2 * (size_t)count, sizeof *out->triangles),
                     .has_normals = normals};
    if (!smooth || !numbers || !out->vertices || !out->triangles) return bz_out_of_memory(err);

    for (int64_t at = 0; at < count; at++) smooth[at] = is_smooth(&g, at % g.width, at / g.width);
    for (int64_t at = 0; at < count; at++)
        if (starts_square(&g, smooth, at))
            numbers[at] = numbers[at + 1] = numbers[at + g.width] = numbers[at + g.width + 1] = 1;
    for (int64_t at = 0; at < count; at++) {
        if (!numbers[at]) continue;
        numbers[at] = out->vertex_count++;
        out->vertices[numbers[at]] = vertex_at(&g, at % g.width, at / g.width, normals, photo);
    }
    for (int64_t at = 0; at < count; at++) {
        if (!starts_square(&g, smooth, at)) continue;
        // Anticlockwise, as the camera sees them.
        const int64_t corners[] = {at, at + g.width, at + g.width + 1, at + 1};
        for (int half = 0; half < 2; half++, out->triangle_count++)
            for (int i = 0; i < 3; i++)
                out->triangles[out->triangle_count][i] = numbers[corners[i ? i + half : 0]];
    }
    return BRAZEN_OK;
}
