"""Train a small network with its forward and backward passes fused. Needs the `torch` extra."""

import copy

import torch
from torch import nn


def train(model, x, labels):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(10):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
    return loss.item()


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 4))
    x, labels = torch.randn(128, 16), torch.randint(4, (128,))
    expected = train(copy.deepcopy(model), x, labels)
    loss = train(torch.compile(model, backend="fuser", options={"report": True}), x, labels)
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=0)
    print(f"the loss after 10 steps is {loss:.4f}, which matches eager")


if __name__ == "__main__":
    main()
