// A photo's point map as a surface, and the files that hold one.
#pragma once

#include "base/arena.h"
#include "base/file.h"

// In OpenGL's axes: x right, y up, z towards the viewer.
typedef struct {
    float position[3], normal[3];
    float uv[2]; // from the photo's top left corner
    uint8_t colour[4];
} bz_vertex;

typedef struct {
    bz_vertex *vertices;
    uint32_t (*triangles)[3];
    uint32_t vertex_count, triangle_count;
    bool has_normals;
} bz_mesh;

// Joins neighbouring pixels, except where points are infinite or depth jumps. All three tensors are
// [H,W,3]; the first two have y down and z forward, and `normals` may be NULL.
brazen_status bz_make_mesh(const brazen_tensor *points, const brazen_tensor *normals,
                           const brazen_tensor *photo, bz_arena *arena, bz_mesh *out,
                           brazen_error *err);

brazen_status bz_write_ply(const char *path, const bz_mesh *mesh, brazen_error *err); // no faces
// The mesh must have triangles.
brazen_status bz_write_glb(const char *path, const bz_mesh *mesh, bz_bytes jpeg_texture,
                           brazen_error *err);
