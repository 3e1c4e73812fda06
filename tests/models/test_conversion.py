import importlib.util
import json
import shutil
import subprocess

import pytest

from evoproc.common.errors import BackendError
from evoproc.models.embedded import conversion, export
from evoproc.models.embedded.grammar import build_grammar
from tests.models.test_contract import HUB_ID


@pytest.fixture
def engine(absent):
    if not importlib.util.find_spec("openvino_genai"):
        absent('needs the embedded engine: pip install ".[local]"')
    conversion.prepare_libraries()


def test_a_hybrid_granite_with_only_attention_is_the_same_model_as_its_plain_copy(engine, tmp_path):
    import torch
    import transformers

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 50}
    config = transformers.GraniteMoeHybridConfig(
        **sizes,
        layer_types=["attention"] * 2,
        position_embedding_type="rope",
        num_local_experts=0,
        shared_intermediate_size=24,
        mamba_n_heads=2,
        residual_multiplier=0.3,
        initializer_range=0.5,
    )
    hybrid = transformers.GraniteMoeHybridForCausalLM(config).eval()
    hybrid.save_pretrained(tmp_path / "hybrid")
    saved = json.loads((tmp_path / "hybrid" / "config.json").read_text())
    assert export.is_plain_granite(saved)
    assert not export.is_plain_granite(saved | {"layer_types": ["attention", "mamba"]})

    (tmp_path / "plain").mkdir()
    export.rewrite_as_granite(tmp_path / "hybrid", saved, tmp_path / "plain")
    plain = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "plain")
    tokens = torch.tensor([[3, 1, 4, 1, 5]])
    assert type(plain).__name__ == "GraniteForCausalLM"
    assert torch.allclose(plain(tokens).logits, hybrid(tokens, use_cache=False).logits, atol=1e-4)


def test_a_copy_of_other_weights_fails_the_check(engine, users_cache, tmp_path, monkeypatch):
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file, save_file

    monkeypatch.setenv("EVOPROC_CACHE", str(users_cache))
    converted, _ = conversion.prepare_model(HUB_ID)  # it has passed the check, or this raises
    original = snapshot_download(HUB_ID, allow_patterns=["config.json", "model.safetensors"])
    weights = load_file(f"{original}/model.safetensors")
    weights["model.norm.weight"] *= -1
    save_file(weights, tmp_path / "model.safetensors", metadata={"format": "pt"})
    shutil.copy(f"{original}/config.json", tmp_path)
    with pytest.raises(SystemExit) as exit_:
        export.main(tmp_path, converted)
    assert exit_.value.code == conversion.MISMATCH_EXIT_CODE


def test_a_copy_that_fails_the_check_is_deleted(saved, monkeypatch):
    def fail_check(source, target):
        target.mkdir()
        return subprocess.CompletedProcess(
            [], conversion.MISMATCH_EXIT_CODE, "", "9 nats less likely"
        )

    monkeypatch.setattr(conversion, "_export_and_check", fail_check)
    model = saved("model/model.safetensors", "").parent
    with pytest.raises(BackendError, match="disagrees with the original weights"):
        conversion.prepare_model(str(model))
    assert not list((model.parent / "cache").glob("models/*/int8*"))


def test_the_grammar_is_single_line_json_with_optional_keys():
    schema = {"properties": {"a": {"type": "integer"}, "b": {"enum": ["x"]}}, "required": ["a"]}
    root = build_grammar(schema).splitlines()[0]
    assert root == r'root ::= ("{" ("\"a\": " (integer) (", " "\"b\": " ("\"x\""))?) "}")'
