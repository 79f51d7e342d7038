// The GPU's entry points for pre- and post-processing: one thread a pixel. It is compiled after the
// text of the other kernels' files.

#define BZ_ENTRY(name, threads)                                                                    \
    extern "C" __global__ void __launch_bounds__(threads)                                          \
        BZ_VISION_VERSION(name)(const bz_##name##_args args) {                                     \
        const int pixel = (int)(blockIdx.x * blockDim.x + threadIdx.x);                            \
        const int x = pixel % args.extent.width, y = pixel / args.extent.width;                    \
        if (y < args.extent.height) bz_##name##_pixel(&args, x, y);                                \
    }
BZ_VISION_KERNELS(BZ_ENTRY)
