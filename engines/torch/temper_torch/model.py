"""An open model."""

import torch

from .adapters import Lora, add_adapter, without_adapter
from .files import FileLayout
from .loading import read_model
from .network import Network
from .optimizer import Optimizer
from .products import use_onednn
from .runtime import Runtime
from .weights import Weights


class Model:
    def __init__(self, runtime: Runtime, folder: str, train: bool, lora: Lora | None, activation_bytes: int) -> None:
        model = read_model(folder, torch.float32 if train and not lora else runtime.dtype, runtime.scratch)
        factors = add_adapter(model, lora) if lora else None
        trained = (factors or dict(model.named_parameters())) if train else {}
        self.network = Network(model, runtime, activation_bytes)
        self.without_adapter = without_adapter(model)

        # Not model.to(dtype), which would round RoPE's frequencies, and the weights that a family keeps in fp32.
        for factor in factors.values() if factors and not train else ():
            factor.data = factor.data.to(runtime.dtype)
        for tensor in {*model.parameters(), *model.buffers()} - set(trained.values()):
            tensor.data = tensor.data.to(runtime.device)
        if not runtime.is_gpu and runtime.dtype == torch.float32:
            use_onednn(model)

        self.optimizer: Optimizer | None = None
        if train:
            weights = _weights_class(runtime)(self.network, trained)
            self.optimizer = Optimizer(weights, FileLayout(model, weights.shapes, lora is not None), runtime)


def _weights_class(runtime: Runtime) -> type[Weights]:
    if runtime.size == 1:
        return Weights
    from .sharded_weights import ShardedWeights

    return ShardedWeights
