"""Several ranks, through FSDP."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from .head import Details
from .network import Network
from .packing import FILLER
from .weights import Weights


class ShardedWeights(Weights):
    """Masters, gradients and moments are sharded. The copy that computes stays whole on every rank between steps.

    So a forward pass needs no collective, and the ranks can sample and score unequal amounts.
    """

    def __init__(self, network: Network, trained: dict[str, nn.Parameter]) -> None:
        runtime = network.runtime
        self.shapes = {name: parameter.shape for name, parameter in trained.items()}
        for parameter in trained.values():
            parameter.data = parameter.data.float().contiguous()
            parameter.requires_grad_()
        paths = {parameter: path for path, parameter in network.named_parameters()}
        options: dict[str, Any] = {
            "mesh": runtime.mesh,
            "mp_policy": MixedPrecisionPolicy(runtime.dtype, torch.float32, cast_forward_inputs=False),
            "reshard_after_forward": False,
            "ignored_params": {parameter for parameter in paths if not parameter.requires_grad},
        }
        self._units: list[FSDPModule] = []
        for unit in (*reversed(network.blocks), network):
            wholes = [each for each in unit.parameters() if each.requires_grad and not isinstance(each, DTensor)]
            self._units.append(fully_shard(unit, **options))
            # FSDP has moved the unsharded tensors to the GPU. Free them, since `trained` still refers to them.
            for whole in wholes:
                whole.data = whole.new_empty(0)
        self._units[-1].set_reshard_after_backward(False)
        self._shards: list[Any] = [network.get_parameter(paths[parameter]) for parameter in trained.values()]
        # FSDP treats the first unit that runs as its root, and sampling calls the inner model directly. So run the real
        # root once now.
        with torch.no_grad():
            network([FILLER], Details(0))
        self.publish()

    def masters(self) -> list[Tensor]:
        return [shard.detach().to_local() for shard in self._shards]

    def whole(self, index: int, part: Tensor) -> Tensor:
        like = self._shards[index]
        divided = DTensor.from_local(part, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())
        return divided.full_tensor()

    def part(self, index: int, whole: Tensor) -> Tensor:
        like = self._shards[index]
        return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None).to_local()

    def publish(self) -> None:
        for unit in self._units:
            unit.reshard()
            unit.unshard()

    def take_gradients(self) -> list[Tensor | None]:
        """FSDP gives the mean over the ranks, and the engine promises the sum."""
        gradients = [
            None if shard.grad is None else shard.grad.to_local().mul_(shard.device_mesh.size())
            for shard in self._shards
        ]
        for shard in self._shards:
            shard.grad = None
        return gradients
