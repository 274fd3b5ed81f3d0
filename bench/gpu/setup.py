"""FOLDER DEVICE: gives the folder's config random weights, and prints the workloads and what the machine has."""

import json
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

PACKAGES = ("torch", "transformers", "trl", "vllm", "liger-kernel", "flash-attn")


def workloads(is_small: bool) -> list[dict[str, Any]]:
    random = np.random.default_rng(0)
    found = []
    for name, count, length in (("short", 32, 512), ("long", 8, 2048), ("uneven", 128, None)):
        prompts = [random.integers(100, 49000, random.integers(60, 200)) for _ in range(count)]
        limits = np.full((count, 8), length) if length else random.lognormal(np.log(400), 0.7, (count, 8))
        limits = limits.clip(16, 2048).astype(int)
        if is_small:
            prompts, limits = [prompt[:20] % 2000 for prompt in prompts[:3]], 1 + limits[:3, :2] // 128
        found.append({"name": name, "prompts": [prompt.tolist() for prompt in prompts], "limits": limits.tolist()})
    return found


def peak_flops(dtype: torch.dtype, size: int, repeats: int = 50) -> float:
    square, seconds = torch.randn(size, size, dtype=dtype), []
    for _ in range(3):
        began = time.perf_counter()
        for _ in range(repeats):
            product = square @ square
        product[0, 0].item()
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 * repeats / min(seconds)


def installed(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def main(folder: str, device: str) -> None:
    is_gpu = device == "gpu"
    torch.manual_seed(0)
    with torch.device("cuda" if is_gpu else "cpu"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=torch.bfloat16)
        peak = peak_flops(torch.bfloat16, 8192) if is_gpu else peak_flops(torch.float32, 256)
    model.save_pretrained(folder)
    machine = {
        "gpu": torch.cuda.get_device_name() if is_gpu else None,
        "memoryGiB": torch.cuda.mem_get_info()[1] // 2**30 if is_gpu else None,
        "peakFlops": peak,
        "parameters": model.num_parameters(),
        "versions": {package: installed(package) for package in PACKAGES},
    }
    print(json.dumps({"workloads": workloads(is_small=not is_gpu), "machine": machine}))


main(*sys.argv[1:])
