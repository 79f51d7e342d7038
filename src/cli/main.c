#include "cli/commands.h"
#include "cli/trtexec/flags.h"

#include <brazen/plugin.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

static const bz_command commands[] = {
    {"build", "MODEL [-o ENGINE]", "Build an engine, or add plans to one", BZ_BUILD, 0,
     bz_build_command},
    {"run", "MODEL PHOTO|VIDEO|FOLDER...", "Run a model on photos, videos or tensors", BZ_RUN,
     INT_MAX, bz_run_command},
    {"bench", "MODEL", "Time a model", BZ_BENCH, 0, bz_bench_command},
    {"compare", "MODEL [OTHER]", "Compare a model with FP32, another model or stored results",
     BZ_COMPARE, 1, bz_compare_command},
    {"inspect", "MODEL", "Show inputs, outputs, plans and kernels", BZ_INSPECT, 0,
     bz_inspect_command},
    {"trtexec", "--onnx=FILE", "Take a command line written for TensorRT's trtexec", 0, INT_MAX,
     bz_trtexec_command},
    {"export", "MODEL -o FILE.onnx|FILE.mlpackage", "Write a model for TensorRT or Core ML",
     BZ_EXPORT, 0, bz_export_command},
    {"cache", "[clear]", "Show or empty the cache of engines, plans and kernels", BZ_CACHE, 1,
     bz_cache_command},
};

static void print_help(FILE *stream) {
    fputs("Usage: brazen COMMAND [OPTION]...\n\n"
          "Brazen compiles vision models into engines that run on an NVIDIA GPU or a CPU.\n\n"
          "Commands:\n",
          stream);
    for (int i = 0; i < BZ_COUNT(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs(
        "\nMODEL is an ONNX file, a checkpoint, a model folder, a Hugging Face id or an engine.\n"
        "`brazen COMMAND --help` lists a command's options, and `brazen --version` the version.\n",
        stream);
}

static bool is_help(const char *word) { return !strcmp(word, "--help") || !strcmp(word, "-h"); }

static brazen_status find_command(const char *name, const bz_command **out, brazen_error *err) {
    *out = commands;
    for (int i = 1; i < BZ_COUNT(commands); i++)
        if (bz_edit_distance(name, commands[i].name) < bz_edit_distance(name, (*out)->name))
            *out = &commands[i];
    const int distance = bz_edit_distance(name, (*out)->name);
    if (distance == 0) return BRAZEN_OK;
    if (distance <= 2)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "unknown command '%s'; did you mean '%s'?", name,
                       (*out)->name);
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "unknown command '%s'; `brazen --help` lists them",
                   name);
}

static brazen_status dispatch(char **words, bz_cli *cli, brazen_error *err) {
    if (!strcmp(*words, "--version")) {
        printf("brazen %s\n", brazen_version());
        return BRAZEN_OK;
    }
    bool wants_help = is_help(*words) || !strcmp(*words, "help");
    if (wants_help && !*++words) {
        print_help(stdout);
        return BRAZEN_OK;
    }
    const bz_command *command;
    BZ_TRY(find_command(*words++, &command, err));
    for (char **word = words; *word && strcmp(*word, "--") != 0; word++)
        wants_help |= is_help(*word);
    if (wants_help && command->run == bz_trtexec_command) {
        bz_print_trtexec_help();
        return BRAZEN_OK;
    }
    if (wants_help) {
        printf("Usage: brazen %s %s [OPTION]...\n\n%s.\n", command->name, command->arguments,
               command->summary);
        bz_print_options(command);
        return BRAZEN_OK;
    }
    BZ_TRY(bz_parse_arguments(command, words, cli, err));
    for (int i = 0; i < cli->plugins.count; i++)
        BZ_TRY(brazen_plugin_load(cli->plugins.items[i], err));
    cli->build.reporter = cli->model_options.reporter = bz_start_console(cli->quiet);
    return command->run(cli, err);
}

int main(int count, char **words) {
    if (count < 2) {
        print_help(stderr);
        return bz_exit_status(BRAZEN_BAD_ARGUMENT);
    }
    bz_cli cli = {0};
    brazen_error err;
    brazen_status status = dispatch(words + 1, &cli, &err);
    bz_stop_console();
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == BRAZEN_OK)
        status =
            bz_fail(&err, BRAZEN_SYSTEM_ERROR, "cannot write the results: %s", strerror(errno));
    if (status != BRAZEN_OK) bz_print_error(err.message);
    bz_close_sample_files(&cli.few_samples);
    bz_close_sample_files(&cli.all_samples);
    bz_arena_free(&cli.arena);
    return status == BRAZEN_OK ? cli.comparison_failed : bz_exit_status(status);
}
