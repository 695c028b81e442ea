"""A Hugging Face `Trainer` on a small GPT-2. It takes the arguments of `TrainingArguments`."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=128, n_positions=16, n_embd=32, n_layer=1, n_head=2))
texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(128, (64, 16))]
Trainer(model, arguments, train_dataset=texts).train()
