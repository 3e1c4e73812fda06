"""The embedded engine alone under several settings, beside a plain matrix product.

    python -m benchmarks.engine --limit 48

The prompts are `cot`'s on GSM8K validation questions. Accuracy needs whole replies; with a low
--max-tokens, see how many replies are the same as under our settings. For other weights, give
--model a directory made by `optimum-cli export openvino --model HUB_ID --task
text-generation-with-past --weight-format int4 DIRECTORY`.
"""

import argparse
import json
import time

import numpy

import evoproc
from benchmarks.harness import measure_seconds
from evoproc.models.connect import connect_model
from evoproc.models.embedded.conversion import prepare_libraries, prepare_model
from evoproc.models.embedded.engine import PROPERTIES
from evoproc.models.registry import DEFAULT_MODEL, split_name
from evoproc.models.settings import Settings
from evoproc.procedure.extraction import read_number
from evoproc.tasks.baselines import build_cot

SETTINGS = {
    "ours": (PROPERTIES, {}),
    "openvino-defaults": ({}, {}),
    "f16-cache": (PROPERTIES | {"KV_CACHE_PRECISION": "f16"}, {}),
    "long-steps": (PROPERTIES, {"max_num_batched_tokens": 1024}),
    "small-cache": (PROPERTIES, {"cache_size": 1}),
}
BATCH_SIZES = (1, 8, 32)


def measure_matmul_rate(int8):
    """Return the operations per second of a matrix product as large as the model's largest."""
    import openvino
    from openvino import opset13 as op

    tokens, inner, outer = 256, 2048, 8192
    rng = numpy.random.default_rng(0)
    parameter = op.parameter([tokens, inner], numpy.float32)
    weights = op.convert(
        op.constant(rng.integers(-63, 64, (outer, inner), numpy.int8)), numpy.float32
    )
    weights = op.multiply(weights, op.constant(rng.random((outer, 1), numpy.float32)))
    bounds = [op.constant(numpy.float32(bound)) for bound in (0, 255, 0, 255)]
    product = op.matmul(
        op.fake_quantize(parameter, *bounds, 256) if int8 else parameter, weights, False, True
    )
    properties = PROPERTIES | {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    compiled = openvino.compile_model(openvino.Model([product], [parameter]), "CPU", properties)
    values = rng.random((tokens, inner), numpy.float32)
    return 2 * tokens * inner * outer / measure_seconds(lambda: compiled(values), 10)


def count_operations_per_token(directory):
    """Return two per weight of the hidden layers, ignoring attention and the output layer."""
    config = json.loads((directory / "config.json").read_bytes())
    width, kv_head_ratio = (
        config["hidden_size"],
        config["num_key_value_heads"] / config["num_attention_heads"],
    )
    return (
        2
        * config["num_hidden_layers"]
        * width
        * ((2 + 2 * kv_head_ratio) * width + 3 * config["intermediate_size"])
    )


def generate_replies(model, pipeline, requests):
    """Submit all `requests` in one call. Return the replies, the total tokens and the seconds."""
    prompts = [model.encode_prompt(request) for request in requests]
    configs = [
        model.build_generation_config(pipeline, r, p.shape[1])
        for r, p in zip(requests, prompts, strict=True)
    ]
    start = time.perf_counter()
    replies = [result.m_generation_ids[0] for result in pipeline.generate(prompts, configs)]
    seconds = time.perf_counter() - start
    tokens = sum(prompt.shape[1] for prompt in prompts) + sum(map(len, replies))
    return [pipeline.get_tokenizer().decode(reply) for reply in replies], tokens, seconds


def measure_step_seconds(model, pipeline, batch_size):
    """Return the seconds of one decoding step over `batch_size` requests."""
    request = evoproc.Request((("user", "Tell a long story."),), max_tokens=8)
    prompt = model.encode_prompt(request)
    config = model.build_generation_config(pipeline, request, prompt.shape[1])
    handles = [pipeline.add_request(number, prompt, config) for number in range(batch_size)]
    seconds = []
    while pipeline.has_non_finished_requests():
        is_full = all(handle.can_read() for handle in handles)
        elapsed = measure_seconds(pipeline.step)
        if is_full and pipeline.get_metrics().scheduled_requests == batch_size:
            seconds.append(elapsed)
    return min(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=list(SETTINGS), help=", ".join(SETTINGS))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--limit", type=int, default=48)
    parser.add_argument("--max-tokens", type=int)
    arguments = parser.parse_args()

    prepare_libraries()
    operations = count_operations_per_token(prepare_model(split_name(arguments.model)[1])[0])
    for title, int8 in (("f32", False), ("int8", True)):
        rate = measure_matmul_rate(int8)
        print(
            f"{title} products: {rate / 1e9:.0f} GOP/s,"
            f" a limit of {rate / operations:.1f} tokens/s",
            flush=True,
        )

    backend = connect_model(arguments.model, Settings(max_tokens=arguments.max_tokens))
    gsm8k, (step,) = evoproc.load_benchmark("gsm8k"), build_cot().steps
    examples = gsm8k.validation[: arguments.limit]
    prompts = [
        evoproc.create_execution_prompt(step, {"problem_text": example.question})
        for example in examples
    ]
    requests, reference_replies = [evoproc.Request((("user", prompt),)) for prompt in prompts], None
    for name in arguments.settings:
        properties, scheduling = SETTINGS[name]
        pipeline = backend.model.open_pipeline(properties, **scheduling)
        generate_replies(
            backend.model, pipeline, [evoproc.Request((("user", "Hello"),), max_tokens=1)]
        )
        replies, tokens, seconds = generate_replies(backend.model, pipeline, requests)
        steps = {
            batch_size: measure_step_seconds(backend.model, pipeline, batch_size)
            for batch_size in BATCH_SIZES
        }
        del pipeline
        reference_replies = reference_replies or replies
        answers = [
            read_number(reply, example.question)
            for reply, example in zip(replies, examples, strict=True)
        ]
        correct_count = sum(
            a is not None and gsm8k.score_prediction(a, example).value == 1
            for a, example in zip(answers, examples, strict=True)
        )
        equal_count = sum(a == b for a, b in zip(replies, reference_replies, strict=True))
        print(
            f"{name}: {tokens / seconds:.1f} tokens/s; of {len(replies)},"
            f" {correct_count} right, {equal_count} the same"
        )
        print(
            "  tokens/s written, by batch size:",
            {batch_size: round(batch_size / s, 1) for batch_size, s in steps.items()},
            flush=True,
        )
    backend.close()


if __name__ == "__main__":
    main()
