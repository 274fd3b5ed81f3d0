"""The trained weights in fp32: whole on one device, or in FSDP's shards on several."""

import torch
from torch import Tensor, nn

from .network import Network


class Weights:
    """The fp32 master weights on one device. In bf16 the network computes with copies, and in fp32 with these."""

    def __init__(self, network: Network, trained: dict[str, nn.Parameter]) -> None:
        runtime = network.runtime
        self.shapes = {name: parameter.shape for name, parameter in trained.items()}
        self._parameters = list(trained.values())
        # Copied even on a CPU, where a loaded tensor may be a view of its file.
        self._masters = [torch.empty(each.shape, device=runtime.device).copy_(each.data) for each in self._parameters]
        for parameter, master in zip(self._parameters, self._masters, strict=True):
            parameter.data = master.to(runtime.dtype)
            parameter.requires_grad_()

    def masters(self) -> list[Tensor]:
        """This rank's shard of each fp32 master weight."""
        return self._masters

    def whole(self, index: int, part: Tensor) -> Tensor:
        """Gathers a tensor that is sharded like the master at `index`. Every rank must call it."""
        return part

    def part(self, index: int, whole: Tensor) -> Tensor:
        return whole

    def publish(self) -> None:
        """Brings the network up to date with the masters. Every rank must call it."""
        for parameter, master in zip(self._parameters, self._masters, strict=True):
            if parameter.dtype != master.dtype:
                parameter.data.copy_(master)

    def take_gradients(self) -> list[Tensor | None]:
        gradients = [parameter.grad for parameter in self._parameters]
        for parameter in self._parameters:
            parameter.grad = None
        return gradients
