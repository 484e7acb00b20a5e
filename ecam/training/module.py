"""Fine-tuning one member."""

import time
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc

from ecam.errors import EcamError
from ecam.members.kinds.fine_tuned import FineTuned
from ecam.training.batches import Labelled
from ecam.training.losses import field_loss, label_loss, mask_loss, positive_weights
from ecam.training.recipes import MemberRecipe
from ecam.training.schedule import warm_up_and_cosine
from ecam.training.tiles import scores_with_swapped_tiles

SCORE = "val/merit"  # picks the best epoch
_MASK_WEIGHT, _FIELD_WEIGHT = 5.0, 4.0  # against 1 for each finding's label

Batch = list[Tensor]  # places, uint8 images, labels and any masks


class MemberModule(pl.LightningModule):
    """It learns from the labels and, where its batches have them, from masks and fields."""

    positive_weight: Tensor

    def __init__(self, member: FineTuned, recipe: MemberRecipe, train: Labelled, seed: int) -> None:
        super().__init__()
        self.member = member.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.settings, self.method, self.seed = recipe.training, recipe.method, seed
        weights = positive_weights(train.labels)
        self.register_buffer("positive_weight", weights.sqrt() if train.guided else weights, persistent=False)
        self.seconds = 0.0  # spent in whole epochs, across resumes
        self._validated: list[Tensor] = []

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return label_loss(logits, labels, self.positive_weight)

    def on_train_epoch_start(self) -> None:
        torch.manual_seed(hash((self.seed, self.current_epoch, self.global_rank)) % 2**63)
        self._started = time.perf_counter()

    def training_step(self, batch: Batch, index: int) -> Tensor:
        _, pixels, labels, *masks = batch
        member, head = self.member, self.member.head
        if head is None:
            loss = self.loss(member(member.prepare(pixels)), labels)
        else:
            if torch.rand(()) < self.method.swap_tiles:
                scores = scores_with_swapped_tiles(member, head, pixels)
            else:
                scores = head.scores(member.forward_features(member.prepare(pixels)))
            loss = self.loss(head.pool(scores), labels)
            if masks:
                findings, fields = masks[0].tensor_split([head.findings], 1)
                loss = loss + _MASK_WEIGHT * mask_loss(head.evidence(scores), findings)
                if head.focus:
                    anatomy = field_loss(scores[:, head.findings :], fields / 255)
                    loss = loss + _FIELD_WEIGHT / head.findings * anatomy
        self._require_finite(loss)
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Batch, index: int) -> None:
        places, pixels, labels = batch
        self._validated.append(
            torch.cat([places[:, None], self.member(self.member.prepare(pixels)), labels], 1)
        )

    def on_validation_epoch_end(self) -> None:
        table = torch.cat(self._validated)
        self._validated.clear()
        table = self.trainer.strategy.all_gather(table).reshape(-1, table.shape[1])
        _, once = np.unique(table[:, 0].cpu().numpy(), return_index=True)  # DDP pads with repeats
        logits, labels = table[once, 1:].chunk(2, 1)
        loss = self.loss(logits, labels)
        self._require_finite(loss)
        aurocs = [
            binary_auroc(scores[truth >= 0].double().sigmoid(), truth[truth >= 0].long()).float()
            for scores, truth in zip(logits.T.cpu(), labels.T.cpu(), strict=True)  # MPS has no float64
            if (truth == 0).any() and (truth == 1).any()
        ]
        self.log("val/loss", loss, sync_dist=True)
        # With no finding that has both classes, the loss picks the best epoch.
        merit = torch.stack(aurocs).mean().to(self.device) if aurocs else -loss
        if aurocs:
            self.log("val/auroc", merit, prog_bar=True, sync_dist=True)
        bonus = self.method.late_bonus * (self.current_epoch + 1) / self.settings.epochs
        self.log(SCORE, merit + bonus, logger=False, sync_dist=True)
        self.seconds += time.perf_counter() - self._started

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["seconds"] = self.seconds

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.seconds = checkpoint["seconds"]

    def configure_optimizers(self) -> Any:
        head = list(self.member.last_layer.parameters())
        body = [p for p in self.member.parameters() if p.requires_grad and not any(p is one for one in head)]
        groups: list[dict[str, Any]] = [
            {"params": body},
            {"params": head, "lr": self.settings.head_learning_rate},
        ]
        optimiser = torch.optim.AdamW(
            groups,
            lr=self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
            fused=self.device.type in ("cpu", "cuda") and not self.trainer.gradient_clip_val,
        )
        return warm_up_and_cosine(optimiser, self.trainer.estimated_stepping_batches)

    def _require_finite(self, loss: Tensor) -> None:
        if loss.isfinite():
            return
        if self.global_step == 0:
            cause = "its starting weights give NaN or overflow. Check the weights file"
        else:
            cause = f"training diverged. Lower training.learning_rate from {self.settings.learning_rate:g}"
        raise EcamError(
            f"The loss of {self.member.spec.name} is NaN or infinite at step {self.global_step}: {cause}, "
            "or set trainer.precision=32."
        )
