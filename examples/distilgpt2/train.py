"""Fine-tunes distilgpt2 with Hugging Face's Trainer, by default on the language reference that comes with Python."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

MODEL, LENGTH, HELD_OUT = "distilbert/distilgpt2", 64, 16

parser = argparse.ArgumentParser()
parser.add_argument("--text", type=Path, help="A file to learn from.")
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--learning-rate", type=float, default=5e-5)
options = parser.parse_args()
print(f"Training on {'a GPU' if torch.cuda.is_available() else 'the CPU'}, with torch {torch.__version__}.")

tokenizer = AutoTokenizer.from_pretrained(MODEL)
text = options.text.read_text() if options.text else "\n".join(dict.fromkeys(topics.values()))
tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
passages = [{"input_ids": passage, "labels": passage} for passage in tokens.unfold(0, LENGTH, LENGTH)]

trainer = Trainer(
    AutoModelForCausalLM.from_pretrained(MODEL),
    TrainingArguments(
        "checkpoints",
        max_steps=options.steps,
        learning_rate=options.learning_rate,
        lr_scheduler_type="constant",
        per_device_train_batch_size=4,
        logging_steps=2,
        eval_strategy="steps",
        eval_steps=10,
        save_steps=20,
        save_total_limit=1,
        report_to="tensorboard",  # `tpi job metrics` reads its events.
        disable_tqdm=True,
        dataloader_pin_memory=torch.cuda.is_available(),
    ),
    train_dataset=passages[HELD_OUT:],
    eval_dataset=passages[:HELD_OUT],
    processing_class=tokenizer,
    data_collator=torch.utils.data.default_collate,
)
# A retry, and `tpi job rerun ID --resume`, find the last checkpoint here.
checkpoint = get_last_checkpoint("checkpoints")
print(f"Continuing from {checkpoint}." if checkpoint else "Beginning with the pretrained weights.")
trainer.train(resume_from_checkpoint=checkpoint)
trainer.save_model("model")
