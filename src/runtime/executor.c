#include "runtime/executor.h"

const bz_executor *bz_executor_for(const bz_device *device) {
    return device->ordinal < 0 ? &bz_cpu_executor : &bz_cuda_executor;
}

const brazen_tensor *bz_run_tensor(const bz_plan *plan, const bz_run *run, int port) {
    return port < plan->input_count ? &run->inputs[port] : &run->outputs[port - plan->input_count];
}

bool bz_run_uses_port(const bz_plan *plan, const bz_run *run, int port) {
    return (port >= plan->input_count || !plan->inputs[port].data) &&
           brazen_tensor_bytes(bz_run_tensor(plan, run, port)) > 0;
}

bool bz_uses_host_memory(const bz_plan *plan, const bz_run *run) {
    for (int i = 0; i < plan->input_count + plan->output_count; i++)
        if (bz_run_tensor(plan, run, i)->memory == BRAZEN_HOST && bz_run_uses_port(plan, run, i))
            return true;
    return false;
}
