"""LoRA: a small learned term beside each frozen linear layer. Hu et al. 2022, https://arxiv.org/abs/2106.09685"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

ALPHA = 32  # with the scale α / r, the best learning rate hardly depends on the rank


class Adapter(nn.Module):
    """y = W x + (α / r) B A x. B starts at 0, so the model starts as it was."""

    def __init__(self, layer: Any, rank: int) -> None:
        super().__init__()
        self.is_transposed, self.scale, self.is_on = not isinstance(layer, nn.Linear), ALPHA / rank, True
        outputs, inputs = layer.weight.T.shape if self.is_transposed else layer.weight.shape
        self.down, self.up = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs, bias=False)
        nn.init.zeros_(self.up.weight)
        layer.register_forward_hook(self.add)

    def add(self, _layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + self.up(self.scale * self.down(inputs[0])) if self.is_on else output

    def change_of_weight(self) -> Tensor:
        change = self.scale * self.up.weight @ self.down.weight
        return change.T if self.is_transposed else change


class Adapters(nn.ModuleList):
    """Freezes a network, and adapts each of its linear layers but the last, which often shares the embedding."""

    def __init__(self, network: Any, rank: int) -> None:
        layers = [layer for layer in network.requires_grad_(False).modules()
                  if isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D"  # GPT-2's linear layer
                  if layer is not network.get_output_embeddings()]
        super().__init__(Adapter(layer, rank) for layer in layers)
        self.pairs: list[tuple[Any, Any]] = list(zip(layers, self, strict=True))

    @contextlib.contextmanager
    def switched_off(self) -> Iterator[None]:
        try:
            for _, adapter in self.pairs:
                adapter.is_on = False
            yield
        finally:
            for _, adapter in self.pairs:
                adapter.is_on = True

    @contextlib.contextmanager
    def merged(self) -> Iterator[None]:
        """Meanwhile the network's own weights hold what has been learned."""
        with contextlib.ExitStack() as undo, self.switched_off(), torch.no_grad():
            for layer, adapter in self.pairs:
                undo.callback(setattr, layer.weight, "data", layer.weight.data)
                layer.weight.data = layer.weight + adapter.change_of_weight()
            yield
