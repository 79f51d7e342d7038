// Engine files, which the caches of engines and plans also hold. Checksums would stop every mutant,
// so an input that is not itself an engine is sealed into one here. Its parts are the blobs and
// then the manifest, and in them <<N>> stands for the name of blob N.
#include "harness.h"

#include "api/stored_source.h"
#include "runtime/cuda/program.h"
#include "vision/recipe.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_BLOBS = 64, MOST_RUN_BYTES = 1 << 16 };

static bz_bytes with_names(bz_arena *arena, bz_bytes part, const char **names, int count) {
    uint8_t *text = bz_alloc(arena, part.size + 1, 8);
    size_t size = 0;
    for (size_t i = 0; text && i < part.size; i++) {
        const uint8_t *at = part.data + i;
        const int blob =
            part.size - i >= 6 && memcmp(at, "<<", 2) == 0 && memcmp(at + 4, ">>", 2) == 0
                ? (at[2] - '0') * 10 + at[3] - '0'
                : -1;
        if (blob < 0 || blob >= count) {
            text[size++] = *at;
        } else {
            size += (size_t)sprintf((char *)text + size, "%s", names[blob]);
            i += 5;
        }
    }
    return (bz_bytes){text ? text : part.data, size};
}

static brazen_status seal(bz_engine_writer *writer, bz_bytes rest, brazen_engine **out) {
    const char *names[MOST_BLOBS];
    BZ_TRY(bz_begin_engine(writer, NULL, NULL, NULL));
    for (int count = 0; count < MOST_BLOBS; count++) {
        const bz_bytes part = with_names(&writer->arena, fuzz_next_part(&rest), names, count);
        if (rest.size) {
            BZ_TRY(bz_write_blob(writer, part.data, part.size, &names[count], NULL));
            continue;
        }
        json_t *manifest = json_loadb((const char *)part.data, part.size, 0, NULL);
        if (json_object_update_new(writer->manifest, manifest) != 0) break;
        return bz_finish_engine(writer, out, NULL);
    }
    return BRAZEN_BAD_FILE;
}

// NULL where any of them is large.
static brazen_tensor *with_memory(bz_arena *arena, const brazen_tensor *ports, int count) {
    brazen_tensor *tensors = bz_copy(arena, ports, (size_t)count * sizeof *ports);
    for (int i = 0; tensors && i < count; i++) {
        const size_t bytes = brazen_tensor_bytes(&ports[i]);
        if (!ports[i].data && bytes < MOST_RUN_BYTES) tensors[i].data = bz_alloc(arena, bytes, 1);
        if (!tensors[i].data) return NULL;
    }
    return tensors;
}

static void run_on_cpu(brazen_engine *engine, const bz_plan *plan) {
    bz_arena arena = {0};
    const brazen_tensor *inputs = with_memory(&arena, plan->inputs, plan->input_count);
    const brazen_tensor *outputs = with_memory(&arena, plan->outputs, plan->output_count);
    const bool small = inputs && outputs && plan->arena_bytes < MOST_RUN_BYTES;
    brazen_context *context = NULL;
    const brazen_context_options options = {.device = "cpu", .threads = 1};
    if (small && brazen_context_create(engine, &options, &context, NULL) == BRAZEN_OK)
        brazen_context_run(context, inputs, plan->input_count, outputs, plan->output_count, NULL,
                           NULL);
    brazen_context_destroy(context);
    bz_arena_free(&arena);
}

static void use_engine(brazen_engine *engine) {
    fuzz_count_accepted();
    brazen_error error;
    brazen_engine_describe(engine);
    bz_parse_recipe(bz_engine_annotation(engine, "recipe"), &(bz_recipe){0}, &error);
    brazen_graph *graph;
    bz_load_source(engine, NULL, &graph, &error);
    brazen_graph_destroy(graph);
    json_object_del(engine->manifest, "source"); // or a run could make a plan, and cache it
    for (int i = 0; i < engine->plan_count; i++) {
        bz_plan plan;
        if (bz_read_plan(&engine->blobs, &engine->plans[i], &plan, &error) != BRAZEN_OK) continue;
        bz_cuda_program program = {.plan = &plan};
        if (plan.target.kind == BZ_CPU) run_on_cpu(engine, &plan);
        else bz_cuda_read_steps(&program, &error);
        bz_arena_free(&program.arena);
        bz_free_plan(&plan);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    brazen_engine *engine = NULL;
    bz_engine_writer writer = {0};
    if (brazen_engine_load(data, size, &engine, NULL) != BRAZEN_OK) {
        seal(&writer, (bz_bytes){data, size}, &engine);
        bz_discard_engine(&writer);
    }
    if (engine) use_engine(engine);
    brazen_engine_destroy(engine);
    return 0;
}
