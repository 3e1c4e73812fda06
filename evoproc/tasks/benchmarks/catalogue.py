"""The named benchmarks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from evoproc.common.lazy_imports import pandas
from evoproc.tasks.benchmark import Example
from evoproc.tasks.benchmarks import wordmath
from evoproc.tasks.benchmarks.downloads import Source, fetch_source
from evoproc.tasks.grading.graders import Kind
from evoproc.tasks.importing.arc_tasks import read_arc_examples
from evoproc.tasks.importing.entries import read_entries
from evoproc.tasks.importing.golds import build_examples
from evoproc.tasks.importing.layout import Layout

Splits = dict[str, list[Example]]

_GITHUB = "https://raw.githubusercontent.com"
_GSM8K = (
    f"{_GITHUB}/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c"
    "/grade_school_math/data"
)
_PAL = f"{_GITHUB}/reasoning-machines/pal/f81ca2a9777f002f98a6b4d0f10b61bd5c8feb02/datasets"
_SVAMP = f"{_GITHUB}/arkilpatel/SVAMP/689d7ccac74b9983a2ac7cc3b264f441b99e7c53"
_STRATEGYQA = (
    f"{_GITHUB}/eladsegal/strategyqa/1ba1e97452e189569357876f2854b01357ffbe37/data/strategyqa"
)
_AI2_ARC = "https://ai2-public-datasets.s3.amazonaws.com/arc/ARC-V1-Feb2018.zip"
_ARC_AGI_COMMIT = "399030444e0ab0cc8b4e199870fb20b863846f34"
_SHA256 = {
    "gsm8k/train.jsonl": "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465",
    "gsm8k/test.jsonl": "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
    "gsm_hard/gsmhardv2.jsonl": "2032b0188a49ac0ec38cbe1e695e7d62d6dddc44bbb64f920728aca710e9ddef",
    "svamp/SVAMP.json": "5be77703a6d891ae476d7c082787ad361392aa02453b132516cdd5f4e7934e3e",
    "strategyqa/train.json": "0f72560b8a6fad3db847d2f1a7524fb087297843bb45a8d3245ffd68cbe0de12",
    "strategyqa/dev.json": "0d94842ffb022db8fd5ecd2168b785d5cf67f6faf64f665476bad544a3eb9dde",
    "ARC-Challenge-Train": "e02837c53ee86f6d73c259f91c77725c5062ef4531130b7f473a9d9b01118a77",
    "ARC-Challenge-Dev": "55224364abd2477f66a9a57c5cbef109fb71d83019aa5e37aec0e7ab757746ca",
    "ARC-Challenge-Test": "9fa8ffb3e3a1f88cb302d53dd95aae81e39209ad9bcf974376b319d8fd35717c",
    "ARC-Easy-Train": "c62e5482d8c01f2d5a7f24239ac9db3b12f9e47267c4e3f088c6ffe41d5545ef",
    "ARC-Easy-Dev": "f4364b808a68df6bf500ce1070fb0105d40cacd2391c210deb00ff83ba75d1f4",
    "ARC-Easy-Test": "ce32a0774b4beb1977d2c6b16dda5dd2b24fdc9c7f506882c452678676bd09be",
    "arc_agi_1": "76e2360f6673093730676345fd3db8bf289be3f58179c002980a4e91ae0d9cda",
}


@dataclass(frozen=True)
class CatalogueEntry:
    kind: Kind
    published_sizes: dict[str, int]  # before validation is split off and duplicates are dropped
    licence: str
    credit: str
    load: Callable[[], Splits]


def _load_examples(source: Source, kind: Kind, siblings: Sequence[Source] = ()) -> list[Example]:
    # The model sees only the question and options, so fields that reveal the answer are hidden.
    layout = Layout(kind=kind)
    entries = read_entries(fetch_source(source, siblings), layout, is_known=True)
    return build_examples(entries.rows, layout)[1]


def _load_hosted_files(directory: str, base_url: str, kind: Kind, **files: str) -> Splits:
    paths = {split: (f"{directory}/{name}", f"{base_url}/{name}") for split, name in files.items()}
    return {
        split: _load_examples(Source(path, _SHA256[path], url), kind)
        for split, (path, url) in paths.items()
    }


def _load_ai2_arc(name: str) -> Splits:
    def build_source(part: str, split: str) -> Source:
        stem = f"{part}-{split.title()}"
        return Source(
            f"ai2_arc/{part}/{stem}.jsonl",
            _SHA256[stem],
            _AI2_ARC,
            f"ARC-V1-Feb2018-2/{part}/{stem}.jsonl",
        )

    splits = ("train", "dev", "test")
    archive = [
        build_source(part, split) for part in ("ARC-Challenge", "ARC-Easy") for split in splits
    ]
    return {
        split: _load_examples(build_source(name, split), Kind.CHOICE, archive) for split in splits
    }


def _load_svamp() -> Splits:
    def join_body(example: Example) -> Example:
        body, _, question = example.question.rpartition("\n")
        return replace(example, question=f"{body}{'' if body[-1] in '.?!,' else '.'} {question}")

    return {
        "all": [
            *map(
                join_body, _load_hosted_files("svamp", _SVAMP, Kind.NUMBER, all="SVAMP.json")["all"]
            )
        ]
    }


def _load_arc_agi() -> Splits:
    url = f"https://github.com/fchollet/ARC-AGI/archive/{_ARC_AGI_COMMIT}.zip"
    directory = fetch_source(
        Source("arc_agi_1", _SHA256["arc_agi_1"], url, f"ARC-AGI-{_ARC_AGI_COMMIT}/data")
    )
    return {
        split: read_arc_examples(directory / name)
        for split, name in (("train", "training"), ("test", "evaluation"))
    }


_AI2 = ("CC BY-SA 4.0", "Clark et al. 2018, Allen Institute for AI")
CATALOGUE = {
    **{
        name: CatalogueEntry(
            Kind.NUMBER,
            sizes,
            "MIT",
            "evoproc (model-written templates)",
            partial(wordmath.generate_splits, name),
        )
        for name, sizes in wordmath.SIZES.items()
    },
    "gsm8k": CatalogueEntry(
        Kind.NUMBER,
        {"train": 7473, "test": 1319},
        "MIT",
        "Cobbe et al. 2021, OpenAI",
        partial(
            _load_hosted_files, "gsm8k", _GSM8K, Kind.NUMBER, train="train.jsonl", test="test.jsonl"
        ),
    ),
    "gsm-hard": CatalogueEntry(
        Kind.NUMBER,
        {"all": 1319},
        "Apache-2.0",
        "Gao, Madaan et al. 2022 (PAL)",
        partial(_load_hosted_files, "gsm_hard", _PAL, Kind.NUMBER, all="gsmhardv2.jsonl"),
    ),
    "svamp": CatalogueEntry(
        Kind.NUMBER, {"all": 1000}, "MIT", "Patel, Bhattamishra and Goyal 2021", _load_svamp
    ),
    "arc-challenge": CatalogueEntry(
        Kind.CHOICE,
        {"train": 1119, "dev": 299, "test": 1172},
        *_AI2,
        partial(_load_ai2_arc, "ARC-Challenge"),
    ),
    "arc-easy": CatalogueEntry(
        Kind.CHOICE,
        {"train": 2251, "dev": 570, "test": 2376},
        *_AI2,
        partial(_load_ai2_arc, "ARC-Easy"),
    ),
    "strategyqa": CatalogueEntry(
        Kind.BOOLEAN,
        {"train": 2061, "test": 229},
        "MIT",
        "Geva et al. 2021",
        partial(
            _load_hosted_files,
            "strategyqa",
            _STRATEGYQA,
            Kind.BOOLEAN,
            train="train.json",
            test="dev.json",
        ),
    ),
    "arc-agi": CatalogueEntry(
        Kind.GRID, {"train": 400, "test": 400}, "Apache-2.0", "Chollet 2019", _load_arc_agi
    ),
}


def list_benchmarks() -> pandas.DataFrame:
    """List the named benchmarks. Nothing is downloaded.

    Returns:
        A table with each benchmark's name, kind of answer, published sizes, licence and credit.

    Example:
        print(evoproc.list_benchmarks().name.tolist())
    """
    return pandas.DataFrame(
        {
            "name": name,
            "answer": entry.kind,
            "size": ", ".join(f"{split} {rows}" for split, rows in entry.published_sizes.items()),
            "licence": entry.licence,
            "credit": entry.credit,
        }
        for name, entry in CATALOGUE.items()
    )
