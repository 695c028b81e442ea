"""A Lightning fit of a compiled module."""

import lightning
import torch
from common import blocks


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = blocks()

    def training_step(self, batch, index):
        return self.net(batch).square().mean()

    def on_train_batch_end(self, outputs, batch, index):
        self.log("loss", outputs["loss"])  # torch 2.13 cannot trace this inside the step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
batches = torch.utils.data.DataLoader(torch.randn(32, 32), batch_size=8)
lightning.Trainer(max_epochs=1, devices=1, **quiet).fit(torch.compile(Regressor()), batches)
