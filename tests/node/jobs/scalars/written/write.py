"""Wrote the folders beside it, each with the library that it is named after: `python write.py NAME…`.

That was torch 2.16, tensorboardX 2.6, transformers 5, lightning 2.6, and keras 3.16 on tensorflow 2.22.
"""

import math
import sys


def torch():
    import torch
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("torch/runs/Dec31_06-00-00_node") as writer:
        for step in range(10):
            writer.add_scalar("Loss/train", 1 / (step + 1), step)
            writer.add_scalar("new_style", step / 10, step, new_style=True)
            writer.add_scalar("double", step + 1e-12, step, new_style=True, double_precision=True)
            writer.add_scalar("diverged", math.nan if step > 7 else step, step)
            writer.add_scalar("no_step", step)
        writer.add_scalars("accuracy", {"train": 0.9, "test": 0.8}, 9)
        writer.add_histogram("weights", torch.arange(100.0), 9)
        writer.add_text("note", "Some text.", 9)
        writer.add_hparams({"lr": 0.1}, {"hparam/accuracy": 0.75}, run_name="1767160800.5")


def tensorboardx():
    from tensorboardX import SummaryWriter

    with SummaryWriter("tensorboardx/runs/a") as writer:
        for step in range(10):
            writer.add_scalar("data/loss", 10 - step, step)
        writer.add_text("note", "Some text.", 9)


def trainer():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))
    data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 16
    arguments = TrainingArguments(
        "trainer/out",
        max_steps=6,
        learning_rate=0.01,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=3,
        save_strategy="no",
        report_to="tensorboard",
        use_cpu=True,
    )
    Trainer(model, arguments, train_dataset=data, eval_dataset=data).train()


def lightning():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            self.log("train_loss", 1 / (self.global_step + 1))
            return self.layer(batch).sum()

        def validation_step(self, *_):
            self.log_dict({"val_loss": 2 / (self.current_epoch + 1), "val_acc": (self.current_epoch + 1) / 4})

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    data = torch.utils.data.DataLoader(torch.ones(4, 1))
    options = {"log_every_n_steps": 1, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(default_root_dir="lightning", max_epochs=2, **options).fit(Model(), data, data)


def keras():
    import keras
    import numpy
    import tensorflow

    keras.utils.set_random_seed(0)
    model, ones = keras.Sequential([keras.layers.Dense(1)]), numpy.ones((4, 1))
    model.compile("sgd", "mse")
    board = keras.callbacks.TensorBoard("keras/logs/fit/20261231-060000", write_graph=False)
    print(model.fit(ones, 3 * ones, epochs=3, validation_data=(ones, ones), callbacks=[board], verbose=0).history)
    with tensorflow.summary.create_file_writer("keras/logs/own").as_default():
        tensorflow.summary.scalar("rate", 0.25, step=7)
        tensorflow.summary.histogram("weights", [1.0, 2.0], step=7)
        tensorflow.summary.image("picture", numpy.zeros((1, 2, 2, 1)), step=7)


for name in sys.argv[1:]:
    globals()[name]()
