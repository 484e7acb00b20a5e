"""The inference-only layers that `folding` puts in place of trained ones."""

from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_convolution_pointwise")
_BFLOAT16 = _ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported()
_ONEDNN_TYPES = [torch.float32] * _ONEDNN + [torch.bfloat16] * _BFLOAT16
_MOST_LAYOUTS = 6  # each is a copy of the weights


def norm_as_line(norm: Any) -> tuple[Tensor, Tensor]:
    """A trained batch norm as slope * x + offset, each (channels,)."""
    slope = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
    return slope, (norm.bias if norm.affine else 0) - norm.running_mean * slope


def for_onednn(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in _ONEDNN_TYPES


class Convolution(nn.Module):
    """activation(conv(x) + residual). On a CPU it is one oneDNN call, on weights that stay packed.

    Its weight and bias are not buffers, so that only `round_to` changes their types.
    """

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.weight: Tensor = conv.weight.data.contiguous(memory_format=torch.channels_last)
        self.bias: Tensor = conv.weight.new_zeros(conv.out_channels)
        if conv.bias is not None:
            self.bias += conv.bias
        self.geometry = (list(conv.padding), list(conv.stride), list(conv.dilation), conv.groups)
        self.activation: nn.Module | None = None
        self._packed: dict[tuple[int, ...], Tensor] = {}

    @staticmethod
    def fits(conv: nn.Conv2d) -> bool:
        return conv.padding_mode == "zeros" and not isinstance(conv.padding, str)

    def rescale(self, slope: Tensor, offset: Tensor) -> None:
        self.weight = self.weight * slope.to(self.weight).view(-1, 1, 1, 1)
        self.bias = self.bias * slope.to(self.bias) + offset.to(self.bias)

    def follow_with(self, activation: nn.Module) -> None:
        if not isinstance(activation, nn.Identity | nn.Dropout):
            self.activation = activation

    def round_to(self, dtype: torch.dtype, mean_input: Tensor) -> None:
        """The output for `mean_input` (channels,) stays as it is. oneDNN can add the bias in float32."""
        rounded, groups = self.weight.to(dtype), self.geometry[3]
        lost = (self.weight - rounded).sum((2, 3)).unflatten(0, (groups, -1))
        bias = self.bias + (lost * mean_input.view(groups, 1, -1)).sum(2).flatten()
        self.weight, self.bias = rounded, bias if for_onednn(rounded) else bias.to(dtype)
        self._packed.clear()

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        relu = isinstance(self.activation, nn.ReLU)
        if for_onednn(x):
            ops, packed = torch.ops.mkldnn, self._packed_for(x)
            conv = (packed, self.bias, *self.geometry)
            if residual is None:
                y = ops._convolution_pointwise.default(x, *conv, "relu" if relu else "none", [], "")
            elif residual.shape == (len(x), len(self.bias), *x.shape[2:]) and self.geometry[1] == [1, 1]:
                conv = (packed, self.bias.to(x.dtype), *self.geometry)  # this kernel takes no float32 bias
                y = ops._convolution_pointwise.binary(
                    x, residual, *conv, "add", None, "relu" if relu else None, [], None
                )
            else:
                y, relu = ops._convolution_pointwise.default(x, *conv, "none", [], "") + residual, False
        else:
            padding, stride, dilation, groups = self.geometry
            y, relu = torch.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups), False
            if residual is not None:
                y = y + residual
        return y if relu or self.activation is None else self.activation(y)

    def _packed_for(self, x: Tensor) -> Tensor:
        """The best layout depends on shape and threads. Given another, oneDNN converts it on every call, slowly."""
        key = (*x.shape, torch.get_num_threads())
        packed = self._packed.get(key)
        if packed is None:
            if len(self._packed) >= _MOST_LAYOUTS:
                self._packed.clear()
            packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, list(x.shape))
            self._packed[key] = packed
        return packed


class InPlaceDenseBlock(nn.Module):
    """A dense block that writes each layer's channels once, instead of joining all of them for every layer."""

    def __init__(self, block: nn.ModuleDict, dtype: torch.dtype) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_DenseLayer(layer, dtype) for layer in block.values())
        self.channels = sum(layer.conv2.out_channels for layer in block.values())  # type: ignore[union-attr,misc]

    @staticmethod
    def fits(block: nn.ModuleDict) -> bool:
        norms = [norm for layer in block.values() for norm in (layer.norm1, layer.norm2)]
        return all(type(norm) is BatchNormAct2d and isinstance(norm.act, nn.ReLU) for norm in norms)

    def forward(self, x: Tensor) -> Tensor:
        images, filled, height, width = x.shape
        joined = x.new_empty(images, height, width, filled + self.channels).permute(0, 3, 1, 2)
        joined[:, :filled] = x
        for layer in self.layers:
            new = layer(joined[:, :filled])
            joined[:, filled : filled + new.shape[1]] = new
            filled += new.shape[1]
        return joined


class _DenseLayer(nn.Module):
    """Its opening norm and ReLU cost one pass: relu(a * x + b) = a * clamp(x, at -b / a) + b.

    The clamp is from below where a > 0, and from above where a < 0. The 1x1 convolution takes in a and b.
    """

    low: Tensor
    high: Tensor

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.narrow, self.grow = Convolution(layer.conv1), Convolution(layer.conv2)
        self.narrow.rescale(*norm_as_line(layer.norm2))
        self.narrow.follow_with(nn.ReLU())

        slope, offset = norm_as_line(layer.norm1)
        knee = -offset / slope
        # Trained DenseNets have channels whose slope is all but zero: constants, with no knee in reach.
        live = knee.abs() < 1e4
        # The bias comes from the knee as `dtype` holds it, so that a channel held there adds exactly nothing.
        knee = torch.where(live, knee, 0).to(dtype).float()
        slope = torch.where(live | (offset > 0), slope, 0)
        self.narrow.bias += self.narrow.weight.flatten(1) @ torch.where(live, -slope * knee, offset.relu())
        self.narrow.weight = self.narrow.weight * slope.view(-1, 1, 1)
        self.register_buffer("low", torch.where(live & (slope > 0), knee, -torch.inf).view(1, -1, 1, 1))
        self.register_buffer("high", torch.where(live & (slope < 0), knee, torch.inf).view(1, -1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.grow(self.narrow(torch.clamp(x, self.low, self.high)))
