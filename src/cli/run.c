// brazen run: a model on photos, videos or raw tensors.
#include "cli/run_tensors.h"

brazen_status bz_run_command(bz_cli *cli, brazen_error *err) {
    if (cli->paths.count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "give tensors as --input [NAME=]FILE.npy");
    return bz_run_tensors(cli, cli->output ? cli->output : "out", err);
}
