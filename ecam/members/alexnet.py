"""torchvision's AlexNet, split into features and head as timm's networks are."""

from typing import ClassVar

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.models import AlexNet_Weights, alexnet


class AlexNet(nn.Module):
    pretrained_cfg: ClassVar = {
        "input_size": (3, 224, 224),
        "mean": IMAGENET_DEFAULT_MEAN,
        "std": IMAGENET_DEFAULT_STD,
    }

    def __init__(self, num_classes: int, pretrained: bool = False) -> None:
        super().__init__()
        network = alexnet(weights=AlexNet_Weights.IMAGENET1K_V1 if pretrained else None)
        # The last max-pool goes to the head, so that maps come from the last convolution.
        self.features = network.features[:-1]
        self.pool = nn.Sequential(network.features[-1], network.avgpool, nn.Flatten())
        self.classifier = network.classifier
        self.classifier[-1] = nn.Linear(self.classifier[-1].in_features, num_classes)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.features(images)

    def forward_head(self, features: Tensor) -> Tensor:
        return self.classifier(self.pool(features))

    def get_classifier(self) -> nn.Module:
        return self.classifier[-1]
