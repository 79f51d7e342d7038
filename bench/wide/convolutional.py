"""Convolutional architectures that torchvision, timm and transformers do not have."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv_silu(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


def doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0, mode="nearest")


class SplitAndJoin(nn.Module):
    """YOLOv8's C2f block."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first = conv_silu(inputs, outputs)
        self.inner = nn.ModuleList(
            nn.Sequential(conv_silu(half, half, 3), conv_silu(half, half, 3)) for _ in range(depth)
        )
        self.last = conv_silu((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.inner:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        joined: Tensor = self.last(torch.cat(parts, 1))
        return joined


class PoolPyramid(nn.Module):
    """YOLO's SPPF block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = conv_silu(width, width // 2), conv_silu(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        joined: Tensor = self.last(torch.cat(parts, 1))
        return joined


class Yolo(nn.Module):
    """YOLOv8-S, up to the distances to each box's sides and the scores of its classes."""

    BINS, CLASSES = 16, 80

    def __init__(self) -> None:
        super().__init__()

        def stage(width: int, depth: int) -> nn.Sequential:
            halving = conv_silu(width // 2, width, 3, 2)
            return nn.Sequential(halving, SplitAndJoin(width, width, depth, residual=True))

        def head(inputs: int, width: int, outputs: int) -> nn.Module:
            last = nn.Conv2d(width, outputs, 1)
            return nn.Sequential(conv_silu(inputs, width, 3), conv_silu(width, width, 3), last)

        self.fine = nn.Sequential(conv_silu(3, 32, 3, 2), stage(64, 1), stage(128, 2))
        self.middle, self.coarse = stage(256, 2), stage(512, 1).append(PoolPyramid(512))
        self.up = nn.ModuleList([SplitAndJoin(768, 256), SplitAndJoin(384, 128)])
        self.halve = nn.ModuleList(conv_silu(width, width, 3, 2) for width in (128, 256))
        self.down = nn.ModuleList([SplitAndJoin(384, 256), SplitAndJoin(768, 512)])
        self.boxes = nn.ModuleList(head(width, 64, 4 * self.BINS) for width in (128, 256, 512))
        self.scores = nn.ModuleList(head(width, 128, self.CLASSES) for width in (128, 256, 512))
        self.expectation = nn.Conv2d(self.BINS, 1, 1, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.fine(image)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.up[0](torch.cat([doubled(coarse), middle], 1))
        fine = self.up[1](torch.cat([doubled(middle), fine], 1))
        middle = self.down[0](torch.cat([self.halve[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.halve[1](middle), coarse], 1))
        levels = zip((fine, middle, coarse), self.boxes, self.scores, strict=True)
        rows = [torch.cat([boxes(x), scores(x)], 1).flatten(2) for x, boxes, scores in levels]
        bins, logits = torch.split(torch.cat(rows, 2), [4 * self.BINS, self.CLASSES], 1)
        bins = bins.reshape(image.shape[0], 4, self.BINS, -1).transpose(1, 2)
        return torch.cat([self.expectation(bins.softmax(1))[:, 0], logits.sigmoid()], 1)


class UNet(nn.Module):
    """In two dimensions the original, with BatchNorm. In three nnU-Net's, with InstanceNorm."""

    def __init__(self, dimensions: int, inputs: int, widths: list[int], classes: int) -> None:
        super().__init__()
        is_flat = dimensions == 2
        conv = nn.Conv2d if is_flat else nn.Conv3d
        transposed = nn.ConvTranspose2d if is_flat else nn.ConvTranspose3d

        def layer(before: int, after: int, stride: int = 1) -> list[nn.Module]:
            product = conv(before, after, 3, stride, 1)
            if is_flat:
                return [product, nn.BatchNorm2d(after), nn.ReLU()]
            return [product, nn.InstanceNorm3d(after, affine=True), nn.LeakyReLU()]

        def halving(before: int, after: int) -> list[nn.Module]:
            return [nn.MaxPool2d(2), *layer(before, after)] if is_flat else layer(before, after, 2)

        self.first = nn.Sequential(*layer(inputs, widths[0]), *layer(widths[0], widths[0]))
        self.down = nn.ModuleList(
            nn.Sequential(*halving(fine, coarse), *layer(coarse, coarse))
            for fine, coarse in pairwise(widths)
        )
        rising = list(pairwise(reversed(widths)))
        self.up = nn.ModuleList(transposed(coarse, fine, 2, 2) for coarse, fine in rising)
        self.merge = nn.ModuleList(
            nn.Sequential(*layer(2 * fine, fine), *layer(fine, fine)) for _, fine in rising
        )
        self.last = conv(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.first(x)]
        for block in self.down:
            skips.append(block(skips[-1]))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        logits: Tensor = self.last(x)
        return logits


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.growing = nn.ModuleList(nn.Conv2d(64 + 32 * i, 32, 3, padding=1) for i in range(4))
        self.last = nn.Conv2d(192, 64, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for conv in self.growing:
            parts.append(functional.leaky_relu(conv(torch.cat(parts, 1)), 0.2))
        change: Tensor = self.last(torch.cat(parts, 1))
        return x + 0.2 * change


class Esrgan(nn.Module):
    """Real-ESRGAN's generator, which upscales four times."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 64, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(depth)
        )
        self.body, self.fine = (nn.Conv2d(64, 64, 3, padding=1) for _ in range(2))
        self.up = nn.ModuleList(nn.Conv2d(64, 64, 3, padding=1) for _ in range(2))
        self.last = nn.Conv2d(64, 3, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        x = first = self.first(image)
        for block in self.blocks:
            x = x + 0.2 * block(x)
        x = first + self.body(x)
        for conv in self.up:
            x = functional.leaky_relu(conv(doubled(x)), 0.2)
        picture: Tensor = self.last(functional.leaky_relu(self.fine(x), 0.2))
        return picture
