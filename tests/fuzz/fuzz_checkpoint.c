// Pickles, torch's containers, safetensors and shard indexes, and the families that read them. The
// parts are the checkpoint, and a file that serves as both its configs and as a shard.
#include "harness.h"

#include "import/checkpoint/checkpoint.h"
#include "models/locate.h"
#include "models/models.h"

static bool read_tensors(const char *path) {
    bz_checkpoint *checkpoint;
    brazen_error error;
    if (bz_checkpoint_open(path, &checkpoint, &error) != BRAZEN_OK) return false;
    for (int i = 0; i < checkpoint->tensors.count; i++) {
        const bz_stored_tensor *stored = &checkpoint->tensors.items[i];
        brazen_tensor tensor;
        if (bz_checkpoint_read(checkpoint, stored, &tensor, &error) == BRAZEN_OK &&
            tensor.data == stored->data)
            fuzz_touch(tensor.data, brazen_tensor_bytes(&tensor));
    }
    bz_checkpoint_close(checkpoint);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bz_bytes rest = {data, size};
    const bz_bytes weights = fuzz_next_part(&rest);
    if (!bz_is_checkpoint_model(weights)) return 0;
    if (!rest.size) rest = (bz_bytes){(const uint8_t *)"{}", 2};
    fuzz_write(BZ_CONFIG_FILE, rest);
    fuzz_write(BZ_PROCESSOR_FILE, rest);
    const char *path = fuzz_write("depth_anything_v2_vits.pth", weights);
    if (!read_tensors(path)) return 0;
    fuzz_count_accepted();
    brazen_graph *graph;
    brazen_error error;
    // The file's name can vouch for only one family.
    const brazen_model_options as_timesformer = {.family = "timesformer"};
    if (bz_open_checkpoint_model(path, NULL, &graph, &error) == BRAZEN_BAD_ARGUMENT)
        bz_open_checkpoint_model(path, &as_timesformer, &graph, &error);
    brazen_graph_destroy(graph);
    return 0;
}
