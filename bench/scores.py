#!/usr/bin/env python3
"""Compares the embedded runtime's scores with those of transformers. It needs torch, transformers and gguf.

    cargo build -p troupe-inference --example scores
    python3 bench/scores.py target/debug/examples/scores HuggingFaceTB/SmolLM3-3B MODEL.gguf

The reference runs in 32-bit floats: on the published weights, which shows what quantising costs, and then on the GGUF
file's own, which shows what the runtime adds.
"""

import argparse
import importlib
import subprocess
from pathlib import Path
from typing import Any

# Imported by name, since the other benchmarks and the type checker do without them.
gguf, torch, transformers = map(importlib.import_module, ["gguf", "torch", "transformers"])

TEXT_FILES = ["README.zh.md", "docs/sessions.md", "bench/invariants.py"]
TOKENS_EACH = 150


def own_scores(program: str, file: str, tokens: list[int]) -> Any:
    output = subprocess.run([program, file, *map(str, tokens)], capture_output=True, check=True).stdout
    return torch.frombuffer(bytearray(output), dtype=torch.float32).reshape(len(tokens), -1)


def load_quantized(model: Any, file: str) -> None:
    config = model.config
    family = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == config.model_type)
    names = gguf.get_tensor_name_map(family, config.num_hidden_layers)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    for name, parameter in model.named_parameters():
        tensor = stored[names.get_name(name, try_suffixes=(".weight", ".bias"))]
        weights = torch.tensor(gguf.quants.dequantize(tensor.data, tensor.tensor_type))
        if config.model_type in ("llama", "smollm3") and (".q_proj." in name or ".k_proj." in name):
            # GGUF interleaves the two halves of each head.
            pairs = config.hidden_size // config.num_attention_heads // 2
            weights = weights.reshape(-1, pairs, 2, config.hidden_size).transpose(1, 2)
        parameter.copy_(weights.reshape(parameter.shape))


def compare(label: str, own: Any, reference: Any) -> None:
    same = (own.argmax(-1) == reference.argmax(-1)).float().mean()
    divergence = (reference.softmax(-1) * (reference.log_softmax(-1) - own.log_softmax(-1))).sum(-1).mean()
    print(f"{label}: the same best token at {same:.1%} of {len(own)} places, mean KL divergence {divergence:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the `scores` example")
    parser.add_argument("model", help="the model's id or folder")
    parser.add_argument("files", nargs="+", metavar="GGUF")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    texts = [(Path(__file__).parent.parent / name).read_text("utf-8") for name in TEXT_FILES]
    tokens = [token for text in texts for token in tokenizer.encode(text)[:TOKENS_EACH]]
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    published = model(torch.tensor([tokens])).logits[0]
    for file in options.files:
        own = own_scores(options.program, file, tokens)
        compare(f"{file}, beside the published weights", own, published)
        load_quantized(model, file)
        compare(f"{file}, beside the same weights", own, model(torch.tensor([tokens])).logits[0])


if __name__ == "__main__":
    main()
