"""distilgpt2's token and position embeddings and its first layer norm, as one kernel: a block for each token.

Needs `pip install huggingface_hub safetensors`, and downloads the model (350 MB) once.
"""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import fuser
from fuser import ops

MODEL = "distilbert/distilgpt2"
WORDS = "The quick brown fox jumps over the lazy dog"
EPS, THREADS, LANES = 1e-5, 64, 4


def build(width):
    f = fuser.Fusion()
    tokens = f.input("tokens", ("length",), "int32")
    wte, wpe = f.input("wte", ("vocabulary", width)), f.input("wpe", ("length", width))
    weight, bias = f.input("weight", (width,)), f.input("bias", (width,))
    h = ops.take(wte, tokens, axis=0) + wpe
    y = ops.layer_norm(h, weight, bias, EPS)
    f.output(y)

    y.split(1, LANES).split(1, THREADS)
    fuser.TransformPropagator(y).run()
    fuser.parallelize_like(y.parallelize(0, "blockIdx.x").parallelize(2, "threadIdx.x"))
    fuser.inline_most(f)
    for tensor in (h, y):
        tensor.parallelize(1, "unroll").parallelize(3, "vectorize")
    return f


def embed(tokens, wte, wpe, weight, bias):
    """Run the kernel, on the GPU if there is one, and check it against NumPy."""
    f, inputs = build(wte.shape[1]), [tokens, wte, wpe[: len(tokens)], weight, bias]
    print(fuser.explain(f, inputs))
    (y,) = fuser.run(f, inputs)

    h = wte[tokens].astype(np.float64) + wpe[: len(tokens)]
    exact = (h - h.mean(axis=1, keepdims=True)) / np.sqrt(h.var(axis=1, keepdims=True) + EPS) * weight + bias
    np.testing.assert_allclose(y, exact, rtol=1e-5, atol=1e-5)
    print(f"{len(tokens)} tokens match NumPy: the largest error is {np.abs(y - exact).max():.1e}")


def main():
    # Each of these words is one token. The vocabulary spells the space before a word as U+0120.
    vocabulary = json.loads(Path(hf_hub_download(MODEL, "vocab.json")).read_bytes())
    tokens = np.array([vocabulary[word] for word in WORDS.replace(" ", " \u0120").split()], np.int32)
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), framework="numpy") as model:
        names = ("wte.weight", "wpe.weight", "h.0.ln_1.weight", "h.0.ln_1.bias")
        embed(tokens, *(model.get_tensor(f"transformer.{name}") for name in names))


if __name__ == "__main__":
    main()
