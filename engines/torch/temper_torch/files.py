"""safetensors files of trained weights, under the names that the model's own files use."""

from collections.abc import Mapping
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .errors import InputError


def open_checked(file: str, shapes: Mapping[str, torch.Size]) -> Any:
    try:
        stored: Any = safe_open(file, "pt")
    except (SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{file} cannot be read as safetensors: {error}") from error
    names = set(stored.keys())
    for name, shape in shapes.items():
        found = stored.get_slice(name).get_shape() if name in names else None
        if found != list(shape):
            actual = "there is none" if found is None else f"it is {found}"
            raise InputError(f"{file}: the model calls for a tensor {name} of shape {list(shape)}, but {actual}.")
    return stored


def write_tensors(file: str, tensors: Mapping[str, Tensor], key: str, value: str) -> None:
    """One entry of metadata only, since the library writes several in an order that varies."""
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, file, {key: value})


class FileLayout:
    """transformers renames or fuses some families' tensors as it loads them. Saved files must undo that."""

    def __init__(self, model: Any, shapes: Mapping[str, torch.Size], is_adapter: bool) -> None:
        self._model = None if is_adapter else model
        stored = self.to_file({name: torch.empty(shape, device="meta") for name, shape in shapes.items()})
        self._shapes = {name: tensor.shape for name, tensor in stored.items()}
        if self._shapes == shapes:
            self._model = None

    def to_file(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        if self._model is None:
            return tensors
        from transformers.core_model_loading import revert_weight_conversion

        # The parts of a fused tensor would share its memory, which safetensors refuses.
        return {name: part.clone() for name, part in revert_weight_conversion(self._model, tensors).items()}

    def reader(self, file: str) -> Any:
        """Checks the file, and returns a function from a parameter's name to its values."""
        stored = open_checked(file, self._shapes)
        if self._model is None:
            return stored.get_tensor
        tensors = {name: stored.get_tensor(name) for name in self._shapes}
        # Load a second model, so that transformers converts the tensors. The class can be reused, since FSDP has not
        # replaced it. The config is copied, since loading would modify it.
        config = type(self._model.config).from_dict(self._model.config.to_dict())
        copy = type(self._model).from_pretrained(None, config=config, state_dict=tensors, dtype=torch.float32)
        return copy.get_parameter
