// A photo model on every frame of a video, with decoding, inference and saving overlapped.
#pragma once

#include "cli/run_save.h"

// Runs on the calling thread, frame by frame in order. The results need only last until it is next
// called.
typedef brazen_status bz_frame_work(void *user, int64_t index, bz_prediction *prediction,
                                    brazen_error *err);

// Holds a fixed number of frames at a time, however long the video is.
brazen_status bz_run_video(bz_frames *frames, bz_frame_work *work, void *user, bz_saver *saver,
                           brazen_error *err);
