"""transformers' side of `decode`."""

import torch
import transformers
from turns import await_turn, read_job, report

job = read_job()
torch.set_num_threads(job["threads"])
transformers.logging.disable_progress_bar()
model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype="float32", attn_implementation="sdpa")
model.generation_config.eos_token_id = None
prompts = torch.tensor(job["prompts"])
tokens = []
for _ in range(job["rounds"]):
    await_turn()
    with torch.inference_mode():
        sequences = model.generate(
            prompts, attention_mask=torch.ones_like(prompts), do_sample=True, top_k=0, max_new_tokens=job["maxTokens"]
        )
    tokens.append(sequences.numel() - prompts.numel())
await_turn()
report({"tokens": tokens})
