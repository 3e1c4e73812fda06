"""Converting a model to int8, and checking the result against the original weights.

This module runs in a process of its own, so that torch's memory is released before the engine
starts:  python -m evoproc.models.embedded.export SOURCE TARGET
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from evoproc.models.base import Request
from evoproc.models.embedded.conversion import MISMATCH_EXIT_CODE, prepare_libraries
from evoproc.models.embedded.engine import LocalModel
from evoproc.models.settings import Settings

_PROBES = ("What is the capital of France?", "What is 12 plus 30?", "Name three fruits.")
_PROBE_TOKENS = 8
# In nats a token. Rounding to int8 costs a few hundredths; a broken conversion costs several.
_MAX_LOGPROB_GAP = 0.5


def export_model(source: Path, target: Path) -> None:
    """Write an int8 OpenVINO copy of the safetensors model in `source`."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        config = json.loads((source / "config.json").read_bytes())
        if is_plain_granite(config):
            rewrite_as_granite(source, config, Path(scratch))
            source = Path(scratch)
        command = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "openvino"]
        command += ["--model", str(source), "--task", "text-generation-with-past"]
        command += ["--weight-format", "int8", str(target)]
        if exit_code := subprocess.run(command, check=False).returncode:
            sys.exit(exit_code)


def is_plain_granite(config: dict[str, Any]) -> bool:
    """Return whether a "hybrid" Granite has only attention layers and no experts.

    The engine corrupts batches of a hybrid export, but such a model is exactly a plain Granite.
    """
    return (
        config.get("model_type") == "granitemoehybrid"
        and set(config.get("layer_types") or ()) in ({"attention"}, {"full_attention"})
        and config.get("position_embedding_type") == "rope"
        and not config.get("num_local_experts")
    )


def rewrite_as_granite(source: Path, config: dict[str, Any], target: Path) -> None:
    from safetensors.torch import load_file, save_file

    weights = {}
    for file in sorted(source.glob("*.safetensors")):
        for name, tensor in load_file(file).items():
            if "shared_mlp.input_linear" in name:
                gate, up = tensor.chunk(2)
                weights[name.replace("shared_mlp.input_linear", "mlp.gate_proj")] = gate.clone()
                weights[name.replace("shared_mlp.input_linear", "mlp.up_proj")] = up.clone()
            else:
                weights[name.replace("shared_mlp.output_linear", "mlp.down_proj")] = tensor
    save_file(weights, target / "model.safetensors", metadata={"format": "pt"})

    for file in source.iterdir():
        if file.is_file() and "safetensors" not in file.name:
            shutil.copyfile(file, target / file.name)
    plain_config = {key: value for key, value in config.items() if key != "layer_types"}
    plain_config["model_type"] = "granite"
    plain_config["architectures"] = ["GraniteForCausalLM"]
    plain_config["intermediate_size"] = config["shared_intermediate_size"]
    (target / "config.json").write_text(json.dumps(plain_config), encoding="utf-8")


def compute_logprob_gap(source: Path, converted: Path) -> float:
    """Return how far the greedy tokens of `converted` fall below the top tokens of `source`.

    The value is a mean log-probability gap. Comparing the texts would fail on every near tie.
    """
    import torch
    from transformers import AutoModelForCausalLM

    original: Any = AutoModelForCausalLM.from_pretrained(source, use_safetensors=True, dtype="auto")
    gaps = []
    for prompt, reply in _generate_probe_replies(converted):
        with torch.no_grad():
            logits = original(torch.tensor([prompt + reply]), use_cache=False).logits[0].float()
        for scores, token in zip(logits[len(prompt) - 1 :], reply, strict=False):
            gaps.append(float(scores.max() - scores[token]))
    return sum(gaps) / max(1, len(gaps))


def _generate_probe_replies(converted: Path) -> list[tuple[list[int], list[int]]]:
    """Return the token ids of each probe and its reply, generated in one batch."""
    model = LocalModel(converted, Settings())
    try:
        requests = [Request((("user", probe),), max_tokens=_PROBE_TOKENS) for probe in _PROBES]
        prompts = [model.encode_prompt(request) for request in requests]
        pipeline = model.open_pipeline(cache_size=1)
        configs = [
            model.build_generation_config(pipeline, request, prompt.shape[1])
            for request, prompt in zip(requests, prompts, strict=True)
        ]
        results = pipeline.generate(prompts, configs)
        return [
            (prompt.data[0].tolist(), list(result.m_generation_ids[0]))
            for prompt, result in zip(prompts, results, strict=True)
        ]
    finally:
        model.close()


def main(source: Path, target: Path) -> None:
    """Export unless `target` exists, then check it."""
    prepare_libraries()
    if not target.exists():
        export_model(source, target)
    if (gap := compute_logprob_gap(source, target)) > _MAX_LOGPROB_GAP:
        print(f"its tokens are {gap:.1f} nats less likely than the original's", file=sys.stderr)
        sys.exit(MISMATCH_EXIT_CODE)
    print(gap)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
