// A plan's launches as CUDA graphs: alone, or between kernels of the caller's. All of these go
// between bz_cuda_enter and bz_cuda_leave.
#pragma once

#include "runtime/cuda/launch.h"
#include "runtime/cuda/workspace.h"

// Kernels that go into a run's graph, the first `before` of them ahead of the plan's steps and the
// rest behind. They run again with a run that is repeated.
typedef struct bz_escort {
    const bz_launch *launches;
    const uint64_t *hashes; // of each one's grid and arguments
    int before, count;
    uint64_t key; // equal only for the same functions of the same loaded code; never 0
} bz_escort;

typedef struct {
    bz_cuda_graph graph;
    uint64_t key; // its escort's, or 0
    struct bz_graph_node {
        void *handle;
        uint64_t hash; // for an escort's kernel
        bool is_stale; // for a step: the node has other buffers than the launch
    } * nodes;         // the steps, and then the escort
} bz_recording;

// The first is the plan's alone. Zeroed, there are none yet.
enum { BZ_RECORDINGS = 5 };
typedef struct {
    bz_recording all[BZ_RECORDINGS];
    int replaced; // the last one that a new escort took
} bz_recordings;

// The one for `escort`, which may be NULL. A new one is empty, and takes the oldest one's place.
brazen_status bz_find_recording(bz_recordings *recordings, const bz_escort *escort,
                                bz_cuda_workspace *workspace, bz_recording **out,
                                brazen_error *err);
void bz_mark_step_stale(bz_recordings *recordings, int step);
// Records the graph on `stream`, or patches the nodes that have changed.
brazen_status bz_update_recording(bz_recording *recording, const bz_launch *steps, int step_count,
                                  const bz_escort *escort, void *stream, brazen_error *err);
void bz_destroy_recordings(bz_recordings *recordings);

// The same launches with no graph, for a stream that the caller is capturing.
brazen_status bz_queue_escorted(const bz_launch *steps, int step_count, const bz_escort *escort,
                                void *stream, brazen_error *err);
