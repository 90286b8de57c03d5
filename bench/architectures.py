"""The networks of architectures.ts, in PyTorch."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def image_classifier(layers: list[nn.Module], width: int, classes: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def resnet(widths: list[int], classes: int) -> nn.Module:
    layers = [conv_norm(3, widths[0], 3), nn.ReLU(inplace=True)]
    for i, outputs in enumerate(widths):
        inputs, stride = (outputs, 1) if i == 0 else (widths[i - 1], 2)
        body = nn.Sequential(
            conv_norm(inputs, outputs, 3, stride), nn.ReLU(inplace=True), conv_norm(outputs, outputs, 3)
        )
        layers += [Residual(body, None if i == 0 else conv_norm(inputs, outputs, 1, stride)), nn.ReLU(inplace=True)]
    return image_classifier(layers, widths[-1], classes)


def mobile_net(widths: list[int], classes: int) -> nn.Module:
    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        wide = 4 * inputs
        depthwise = conv_norm(wide, wide, 3, stride, wide)
        return nn.Sequential(conv_norm(inputs, wide, 1), nn.SiLU(), depthwise, nn.SiLU(), conv_norm(wide, outputs, 1))

    layers = [conv_norm(3, widths[0], 3, 2), nn.SiLU()]
    for inputs, outputs in itertools.pairwise(widths):
        layers += [block(inputs, outputs, 2), Residual(block(outputs, outputs, 1))]
    return image_classifier(layers, widths[-1], classes)


def double_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        conv_norm(inputs, outputs, 3), nn.ReLU(inplace=True), conv_norm(outputs, outputs, 3), nn.ReLU(inplace=True)
    )


class UNetLevel(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.encode = double_conv(inputs, width)
        self.below = double_conv(width, 2 * width) if depth == 1 else UNetLevel(width, 2 * width, depth - 1)
        self.decode = double_conv(3 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.encode(x)
        coarse = self.below(max_pool2d(skip, 2))
        return self.decode(torch.cat([skip, interpolate(coarse, scale_factor=2, mode="bilinear")], 1))


class UNet(nn.Module):
    def __init__(self, width: int, depth: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(UNetLevel(3, width, depth), nn.Conv2d(width, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).permute(0, 2, 3, 1)


class RecurrentModel(nn.Module):
    def __init__(self, cell: type[nn.LSTM | nn.GRU], vocabulary: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.recurrent = cell(width, width, layers, batch_first=True)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.recurrent(self.embedding(ids))[0])


def table_model(rows: int, width: int, fields: int) -> nn.Module:
    head = [nn.Linear(fields * width, 128), nn.ReLU(), nn.Linear(128, 2)]
    return nn.Sequential(nn.Embedding(rows, width), nn.Flatten(), *head)
