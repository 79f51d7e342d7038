// PLY and binary glTF. Both are little-endian, like the machines that Brazen runs on.
#include "base/json.h"
#include "base/number.h"
#include "media/mesh.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

brazen_status bz_write_ply(const char *path, const bz_mesh *mesh, brazen_error *err) {
    bz_new_file file;
    BZ_TRY(bz_create_file(path, &file, err));
    fprintf(file.stream,
            "ply\nformat binary_little_endian 1.0\nelement vertex %u\n"
            "property float x\nproperty float y\nproperty float z\n%s"
            "property uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n",
            mesh->vertex_count,
            mesh->has_normals ? "property float nx\nproperty float ny\nproperty float nz\n" : "");
    for (uint32_t i = 0; i < mesh->vertex_count; i++) {
        fwrite_unlocked(&mesh->vertices[i], sizeof(float), mesh->has_normals ? 6 : 3, file.stream);
        fwrite_unlocked(mesh->vertices[i].colour, 1, 3, file.stream);
    }
    return bz_commit_file(&file, err);
}

enum { GL_UNSIGNED_INT = 5125, GL_FLOAT = 5126, GL_VERTICES = 34962, GL_INDICES = 34963 };
enum { GL_LINEAR = 9729, GL_CLAMP_TO_EDGE = 33071 };
enum { VERTEX_BYTES = offsetof(bz_vertex, colour) }; // the texture stands in for the colours

static json_t *vertex_accessor(const bz_mesh *mesh, const char *type, size_t offset) {
    return json_pack("{s:i, s:i, s:i, s:I, s:s}", "bufferView", 0, "byteOffset", (int)offset,
                     "componentType", GL_FLOAT, "count", (json_int_t)mesh->vertex_count, "type",
                     type);
}

static json_t *position_accessor(const bz_mesh *mesh) {
    double least[3] = {INFINITY, INFINITY, INFINITY}, most[3] = {-INFINITY, -INFINITY, -INFINITY};
    for (uint32_t i = 0; i < mesh->vertex_count; i++) {
        for (int axis = 0; axis < 3; axis++) {
            least[axis] = fmin(least[axis], mesh->vertices[i].position[axis]);
            most[axis] = fmax(most[axis], mesh->vertices[i].position[axis]);
        }
    }
    json_t *accessor = vertex_accessor(mesh, "VEC3", offsetof(bz_vertex, position));
    if (!json_object_update_new(accessor, json_pack("{s:[fff], s:[fff]}", "min", least[0], least[1],
                                                    least[2], "max", most[0], most[1], most[2])))
        return accessor;
    json_decref(accessor);
    return NULL;
}

// The binary chunk holds the vertices, the triangles and the texture, in that order.
static json_t *describe(const bz_mesh *mesh, json_int_t vertices, json_int_t triangles,
                        json_int_t texture) {
    json_t *accessors =
        json_pack("[{s:i, s:i, s:I, s:s}, o, o, o]", "bufferView", 1, "componentType",
                  GL_UNSIGNED_INT, "count", 3 * (json_int_t)mesh->triangle_count, "type", "SCALAR",
                  position_accessor(mesh), vertex_accessor(mesh, "VEC2", offsetof(bz_vertex, uv)),
                  vertex_accessor(mesh, "VEC3", offsetof(bz_vertex, normal)));
    json_t *views = json_pack("[{s:i, s:I, s:i, s:i}, {s:i, s:I, s:I, s:i}, {s:i, s:I, s:I}]",
                              "buffer", 0, "byteLength", vertices, "byteStride", VERTEX_BYTES,
                              "target", GL_VERTICES, "buffer", 0, "byteOffset", vertices,
                              "byteLength", triangles, "target", GL_INDICES, "buffer", 0,
                              "byteOffset", vertices + triangles, "byteLength", texture);
    json_t *attributes = json_pack("{s:i, s:i, s:i}", "POSITION", 1, "TEXCOORD_0", 2, "NORMAL", 3);
    if (!mesh->has_normals) {
        json_array_remove(accessors, 3);
        json_object_del(attributes, "NORMAL");
    }
    json_t *meshes = json_pack("[{s:[{s:o, s:i, s:i}]}]", "primitives", "attributes", attributes,
                               "indices", 0, "material", 0);
    json_t *materials =
        json_pack("[{s:{s:{s:i}, s:i, s:i}, s:b}]", "pbrMetallicRoughness", "baseColorTexture",
                  "index", 0, "metallicFactor", 0, "roughnessFactor", 1, "doubleSided", 1);
    json_t *samplers = json_pack("[{s:i, s:i, s:i}]", "magFilter", GL_LINEAR, "wrapS",
                                 GL_CLAMP_TO_EDGE, "wrapT", GL_CLAMP_TO_EDGE);
    return json_pack("{s:{s:s, s:s}, s:i, s:[{s:[i]}], s:[{s:i}], s:o, s:o, s:o, s:[{s:i, s:i}],"
                     " s:[{s:i, s:s}], s:o, s:o, s:[{s:I}]}",
                     "asset", "version", "2.0", "generator", "Brazen", "scene", 0, "scenes",
                     "nodes", 0, "nodes", "mesh", 0, "meshes", meshes, "materials", materials,
                     "samplers", samplers, "textures", "source", 0, "sampler", 0, "images",
                     "bufferView", 2, "mimeType", "image/jpeg", "accessors", accessors,
                     "bufferViews", views, "buffers", "byteLength", vertices + triangles + texture);
}

static void write_chunk_header(FILE *stream, int64_t bytes, const char kind[4]) {
    fwrite(&(uint32_t){(uint32_t)bytes}, 4, 1, stream);
    fwrite(kind, 4, 1, stream);
}

brazen_status bz_write_glb(const char *path, const bz_mesh *mesh, bz_bytes jpeg_texture,
                           brazen_error *err) {
    const int64_t vertices = (int64_t)mesh->vertex_count * VERTEX_BYTES;
    const int64_t triangles = mesh->triangle_count * (int64_t)sizeof *mesh->triangles;
    const int64_t texture = (int64_t)jpeg_texture.size, padding = bz_round_up(texture, 4) - texture;
    json_t *json = describe(mesh, vertices, triangles, texture);
    char *text = bz_json_dump(json, JSON_COMPACT);
    json_decref(json);
    if (!text) return bz_out_of_memory(err);
    const int64_t text_bytes = bz_round_up((int64_t)strlen(text), 4);
    const int64_t data_bytes = vertices + triangles + texture + padding;

    bz_new_file file;
    brazen_status status = bz_create_file(path, &file, err);
    if (status == BRAZEN_OK) {
        fputs("glTF", file.stream);
        fwrite((uint32_t[]){2, (uint32_t)(12 + 8 + text_bytes + 8 + data_bytes)}, 4, 2,
               file.stream);
        write_chunk_header(file.stream, text_bytes, "JSON");
        fprintf(file.stream, "%-*s", (int)text_bytes, text);
        write_chunk_header(file.stream, data_bytes, "BIN");
        for (uint32_t i = 0; i < mesh->vertex_count; i++)
            fwrite_unlocked(&mesh->vertices[i], VERTEX_BYTES, 1, file.stream);
        fwrite(mesh->triangles, 1, (size_t)triangles, file.stream);
        fwrite(jpeg_texture.data, 1, jpeg_texture.size, file.stream);
        fwrite("\0\0\0", 1, (size_t)padding, file.stream);
        status = bz_commit_file(&file, err);
    }
    free(text);
    return status;
}
