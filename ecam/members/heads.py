"""A head that scores every position, then pools the scores."""

from torch import Tensor, nn

from ecam.members.spec import Pooling


class MapHead(nn.Module):
    """A 1x1 convolution gives a class map s; the logit is pooled from it.

    average: mean(s).  top: the mean of the highest `top_share` of s.
    pcam (Ye et al. 2020): sum(sigmoid(s) * s) / sum(sigmoid(s)).
    """

    def __init__(self, channels: int, findings: int, pooling: Pooling, top_share: float) -> None:
        super().__init__()
        self.pooling, self.top_share = pooling, top_share
        # Stages differ widely in scale; this lets one learning rate serve them all.
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.score = nn.Conv2d(channels, findings, 1)
        nn.init.normal_(self.score.weight, std=0.01)
        # Starting from "nothing here" makes a member raise only the positions that show the finding.
        nn.init.constant_(self.score.bias, -3.0)  # type: ignore[arg-type]

    def class_map(self, features: Tensor) -> Tensor:
        """(images, channels, h, w) to logits (images, findings, h, w)."""
        return self.score(self.norm(features))

    def forward(self, features: Tensor) -> Tensor:
        scores = self.class_map(features).flatten(2)
        if self.pooling == "top":
            return scores.topk(max(1, round(self.top_share * scores.shape[2]))).values.mean(2)
        if self.pooling == "pcam":
            return (nn.functional.logsigmoid(scores).softmax(2) * scores).sum(2)
        return scores.mean(2)
