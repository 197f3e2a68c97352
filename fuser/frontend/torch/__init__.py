"""The `torch.compile` backend. torch finds it by its entry point, so `import fuser` never imports this package."""
