#include "cli/run_embeddings.h"

#include "base/hash.h"

#include <string.h>
#include <unistd.h>

static brazen_status find_origin(bz_cli *cli, const bz_run_inputs *inputs, const char **out,
                                 brazen_error *err) {
    *out = NULL;
    for (int i = 0; i < inputs->count; i++)
        if (inputs->items[i].is_nameless) return BRAZEN_OK;
    bz_hash all = {0};
    for (int i = 0; i < cli->paths.count; i++) {
        const char *origin = bz_origin_of(&cli->arena, cli->paths.items[i]);
        if (!origin) return bz_out_of_memory(err);
        all = bz_hash_more(all, origin, strlen(origin));
    }
    *out = bz_strdup(&cli->arena, bz_hash_hex(all).text);
    return *out ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status bz_open_embeddings(bz_cli *cli, const bz_output_folder *folder,
                                 const bz_run_inputs *inputs, bz_embeddings *out,
                                 brazen_error *err) {
    const char *origin = NULL;
    BZ_TRY(find_origin(cli, inputs, &origin, err));
    BZ_TRY(bz_open_output(folder, "embeddings.npy", origin, &cli->arena, &out->matrix, err));
    BZ_TRY(bz_open_output(folder, "embeddings.txt", origin, &cli->arena, &out->list, err));
    out->names = BZ_NEW(&cli->arena, bz_new_file, 1);
    return out->names ? bz_create_file(out->list.path, out->names, err) : bz_out_of_memory(err);
}

brazen_status bz_add_embedding(bz_embeddings *embeddings, const bz_item *item, const char *name,
                               bool is_kept, brazen_error *err) {
    if (!embeddings->names) return BRAZEN_OK;
    FILE *names = embeddings->names->stream;
    if (item->status == BRAZEN_OK && item->prediction) {
        BZ_TRY(bz_add_row(&embeddings->matrix,
                          brazen_prediction_find(item->prediction, "embedding"), err));
        embeddings->rows++;
        bz_print_text(names, name); // which escapes tabs and line breaks
        if (item->input->is_video) fprintf(names, "\t%lld", (long long)item->index);
        fputc('\n', names);
    }
    if (!item->is_last) return BRAZEN_OK;
    if (is_kept) {
        embeddings->whole_rows = embeddings->rows;
        embeddings->whole_bytes = ftello(names);
        return BRAZEN_OK;
    }
    embeddings->rows = embeddings->whole_rows;
    if (fseeko(names, embeddings->whole_bytes, SEEK_SET) ||
        ftruncate(fileno(names), embeddings->whole_bytes))
        return bz_fail_on_file(err, "write", embeddings->list.path);
    return bz_keep_rows(&embeddings->matrix, embeddings->rows, err);
}

brazen_status bz_commit_embeddings(bz_embeddings *embeddings, brazen_error *err) {
    if (!embeddings->rows) return BRAZEN_OK;
    // A full disk must not leave a new matrix beside an old list.
    if (fflush(embeddings->names->stream) || ferror(embeddings->names->stream))
        return bz_fail_on_file(err, "write", embeddings->list.path);
    BZ_TRY(bz_commit_output(&embeddings->matrix, err));
    BZ_TRY(bz_commit_file(embeddings->names, err));
    return bz_commit_output(&embeddings->list, err);
}

void bz_close_embeddings(bz_embeddings *embeddings) {
    if (embeddings->names) bz_abandon_file(embeddings->names);
    bz_close_output(&embeddings->matrix);
    bz_close_output(&embeddings->list);
}
