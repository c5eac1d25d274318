"""A vLLM worker that needs no GPU and no weights. The server and engine around it are the real ones."""

import time

import kit
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

SECONDS_PER_TOKEN = 0.05
TOKEN_ID = 1000


class Worker(WorkerBase):
    """Answers every request with one token, over and over, and notes each request that reaches it."""

    def init_device(self):
        init_distributed_environment(1, self.rank, self.distributed_init_method, self.local_rank, "gloo")
        ensure_model_parallel_initialized(1, 1)

    def load_model(self, **_):
        pass

    def get_kv_cache_layer_configs(self):
        return {}

    def get_supported_kv_cache_layouts(self):
        return ["LBNHC"]

    def update_max_model_len(self, _):
        pass

    def initialize_from_config(self, _):
        pass

    def compile_or_warm_up_model(self):
        return CompilationTimes(0, 0)

    def get_supported_tasks(self):
        return ("generate",)

    def execute_model(self, scheduler_output):
        for request in scheduler_output.scheduled_new_reqs:
            kit.event("requests", request.req_id)
        time.sleep(SECONDS_PER_TOKEN)
        requests = list(scheduler_output.num_scheduled_tokens)
        return ModelRunnerOutput(req_ids=requests, sampled_token_ids=[[TOKEN_ID] for _ in requests])
