#include "passes/dump.h"

brazen_status bz_create_dump(const bz_pass_options *options, const char *name, bz_new_file *file,
                             brazen_error *err) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", options->dump_folder, name) >= (int)sizeof path)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the name of the folder for `dump` is too long");
    BZ_TRY(bz_make_folders(options->dump_folder, err));
    BZ_TRY(bz_create_file(path, file, err));
    file->is_disposable = true;
    return BRAZEN_OK;
}

brazen_status bz_dump_graph(const bz_graph *graph, const bz_pass_options *options, int number,
                            const char *stage, brazen_error *err) {
    if (!options || !options->dump_folder) return BRAZEN_OK;
    char name[64];
    snprintf(name, sizeof name, "%02d-%s.txt", number, stage);
    bz_new_file file;
    BZ_TRY(bz_create_dump(options, name, &file, err));
    bz_graph_print(graph, file.stream);
    return bz_commit_file(&file, err);
}
