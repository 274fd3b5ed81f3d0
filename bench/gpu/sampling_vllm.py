"""vLLM's side of sampling. It returns the drawn tokens' logprobs, as training needs, and no text."""

import os

from turns import await_turn, read_job, report
from vllm import LLM, SamplingParams


def main() -> None:
    job = read_job()
    # Per-request seeds slow vLLM's sampler down, so only its batch-invariant mode gets them.
    is_invariant = "VLLM_BATCH_INVARIANT" in os.environ
    llm = LLM(job["model"], max_model_len=job["context"], skip_tokenizer_init=True, attention_backend="FLASH_ATTN")
    common = {"ignore_eos": True, "detokenize": False, "logprobs": 0}
    tokens = []
    for workload in job["rounds"]:
        await_turn()
        prompts, settings = [], []
        for prompt, limits in zip(workload["prompts"], workload["limits"], strict=True):
            for limit in limits:
                prompts.append({"prompt_token_ids": prompt})
                settings.append(SamplingParams(max_tokens=limit, seed=len(prompts) if is_invariant else None, **common))
        results = llm.generate(prompts, settings, use_tqdm=False)
        tokens.append(sum(len(result.outputs[0].token_ids) for result in results))
    await_turn()
    report({"tokens": tokens})


# vLLM's own processes import this file.
if __name__ == "__main__":
    main()
