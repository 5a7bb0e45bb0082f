"""Trains a model on random data, with dropout and autocast. It asserts nothing.

python benchmarks/training_job.py resnet|lstm|GPT2_FOLDER STEPS [foreach|fused]
"""

import sys

import torch
from torch import nn

DEVICE = torch.accelerator.current_accelerator()
WORDS = 500


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.norm1, self.norm2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        inner = self.norm1(self.conv1(images)).relu_()
        return (self.norm2(self.conv2(inner)) + self.shortcut(images)).relu()


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2))
        self.blocks = nn.Sequential(Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2))
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 10)
        )

    def forward(self) -> torch.Tensor:
        images = torch.randn(16, 3, 32, 32).to(DEVICE, memory_format=torch.channels_last)
        scores = self.head(self.blocks(self.stem(images)))
        return nn.functional.cross_entropy(scores, torch.randint(10, [16], device=DEVICE))


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.decoder = nn.Embedding(WORDS, 64), nn.Linear(128, WORDS)
        self.lstm = nn.LSTM(64, 128, num_layers=2, dropout=0.2, batch_first=True)

    def forward(self) -> torch.Tensor:
        words = torch.randint(WORDS, [16, 33], device=DEVICE)
        states, _ = self.lstm(self.embedding(words[:, :-1]))
        return nn.functional.cross_entropy(
            self.decoder(states).flatten(0, 1), words[:, 1:].flatten()
        )


class Gpt2(nn.Module):
    def __init__(self, folder: str) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        self.gpt2 = AutoModelForCausalLM.from_pretrained(folder).train()

    def forward(self) -> torch.Tensor:
        words = torch.randint(WORDS, [2, 16], device=DEVICE)
        return self.gpt2(words, labels=words).loss


def train(name: str, steps: str, optimizer_kind: str = "") -> None:
    torch.manual_seed(0)
    model = (ResNet() if name == "resnet" else Lstm() if name == "lstm" else Gpt2(name)).to(DEVICE)
    options = {optimizer_kind: True} if optimizer_kind else {}
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, **options)
    for step in range(int(steps)):
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16):
            loss = model()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        print(step, loss.item())


if __name__ == "__main__":
    train(*sys.argv[1:])
