"""Short, distinct labels for runs, from the settings that differ between them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from string import ascii_uppercase

from evoproc.analysis import run_settings
from evoproc.analysis.run_settings import TRAINING_KEY, Setting
from evoproc.analysis.stored_run import StoredRun
from evoproc.analysis.sweep_index import read_sweep_index

_MAX_METHOD_LENGTH = 32  # a longer description is replaced by a letter, which the key explains


class Scope(Enum):
    """Which settings can affect a procedure's results."""

    SEARCH = auto()  # all
    TRAINED_BASELINE = auto()  # all but the search's
    FIXED_PROCEDURE = auto()  # all but the search's and the training data

    def includes_key(self, key: str) -> bool:
        if self is Scope.SEARCH:
            return True
        if key == TRAINING_KEY:
            return self is Scope.TRAINED_BASELINE
        return not run_settings.is_search_setting(key)


@dataclass(frozen=True)
class RunLabel:
    """Runs with equal `method` and `column` differ in nothing but the seed.

    A text is empty if there is nothing to tell apart; `column` always names the benchmark or model.
    """

    method: str
    column: str
    unseeded_text: str  # `method`, and `column` if there are several
    text: str  # also the seed, if there are several


class RunLabeler:
    """Labels `runs` relative to each other. `key` maps each abbreviation to its settings."""

    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self.key: dict[str, str] = {}
        self._runs = runs
        self._settings = {run: run_settings.read_method_settings(run) for run in runs}
        self._variants = _read_variants(runs)
        self._column_axes: set[str] = set()
        self._columns = self._name_columns()
        self._column_count = len(set(self._columns.values()))
        seeds = [run.meta["manifest"]["seed"] for run in runs]
        self._seed_count = len(set(seeds))
        seed_axis = self._find_equivalent_axis(seeds)
        self._method_axes = [
            axis
            for axis in dict.fromkeys(axis for run in runs for axis in self._variants[run])
            if axis not in (*self._column_axes, seed_axis)
            and len({self._variants[run].get(axis) for run in runs}) > 1
        ]
        self._differences = self._find_differences()
        self._letters: dict[str, str] = {}
        self._methods: dict[Scope, dict[StoredRun, str]] = {}
        self._name_methods(Scope.SEARCH)  # first, so that its letters are the same for any caller

    def get_label(self, run: StoredRun, scope: Scope = Scope.SEARCH) -> RunLabel:
        """Return the label of `run`, from the settings in `scope`."""
        method, column = self._name_methods(scope)[run], self._columns[run]
        parts = [method, column if self._column_count > 1 else ""]
        seed = f"seed {run.meta['manifest']['seed']}" if self._seed_count > 1 else ""
        return RunLabel(method, column, _join_parts(parts), _join_parts([*parts, seed]))

    def _name_columns(self) -> dict[StoredRun, str]:
        settings = {run: run_settings.read_column_settings(run) for run in self._runs}
        # A scorer that follows from the benchmark and the model needs no mention.
        contexts = [
            (values["benchmark"].digest, values["model"].digest) for values in settings.values()
        ]
        parts: dict[StoredRun, list[str]] = {run: [] for run in self._runs}
        for key in ("benchmark", "scorer", "model"):
            values = [settings[run][key] for run in self._runs]
            digests = [value.digest for value in values]
            if len(set(digests)) == 1 or (key == "scorer" and _is_function(contexts, digests)):
                continue
            if axis := self._find_equivalent_axis(digests):
                self._column_axes.add(axis)
            first_values = {value.digest: value for value in reversed(values)}
            level = _select_text_level([first_values.values()])
            for run, digest in zip(self._runs, digests, strict=True):
                text = first_values[digest].get_text(level)
                name = self._variants[run][axis] if axis else text
                if name != text:
                    self.key[name] = _join_parts([*self.key.get(name, "").split(", "), text])
                parts[run].append(name)
        benchmark_name = settings[self._runs[0]]["benchmark"].texts[0]
        return {run: _join_parts(parts[run]) or benchmark_name for run in self._runs}

    def _find_equivalent_axis(self, values: Sequence[Hashable]) -> str | None:
        """Return a named axis whose variants correspond one to one to the runs' `values`."""
        for axis in self._variants[self._runs[0]]:
            names = [self._variants[run].get(axis) for run in self._runs]
            if all(names) and _is_function(names, values) and _is_function(values, names):
                return axis
        return None

    def _find_differences(self) -> dict[str, dict[StoredRun, tuple[Setting, str]]]:
        """Return each run's setting and its text, for each key that distinguishes methods."""
        differences = {}
        for key in dict.fromkeys(key for run in self._runs for key in self._settings[run]):
            missing = run_settings.make_missing_setting(key)
            values = {
                run: self._settings[run].get(key, missing)
                for run in self._runs
                if self._is_applicable(key, run)
            }
            if len({value.digest for value in values.values()}) < 2:
                continue
            by_column: dict[str, dict[str, Setting]] = defaultdict(dict)
            for run, value in values.items():
                by_column[self._columns[run]].setdefault(value.digest, value)
            differs_in_column = any(len(group) > 1 for group in by_column.values())
            if differs_in_column or self._differs_beyond_columns(key, values):
                level = _select_text_level(group.values() for group in by_column.values())
                differences[key] = {
                    run: (value, by_column[self._columns[run]][value.digest].get_text(level))
                    for run, value in values.items()
                }
        return differences

    def _is_applicable(self, key: str, run: StoredRun) -> bool:
        if key == TRAINING_KEY:
            return key in self._settings[run]
        return run_settings.is_search(run) or not run_settings.is_search_setting(key)

    def _differs_beyond_columns(self, key: str, values: dict[StoredRun, Setting]) -> bool:
        """Return whether the column names do not account for the `values` of `key`."""
        texts = [value.texts[0] for value in values.values()]
        if run_settings.is_column_dependent(key) or len(set(texts)) == 1:
            return False
        return not any(
            _is_function([self._variants[run][axis] for run in values], texts)
            for axis in self._column_axes
        )

    def _name_methods(self, scope: Scope) -> dict[StoredRun, str]:
        if scope in self._methods:
            return self._methods[scope]
        axes = self._method_axes if scope is Scope.SEARCH else []
        keys = [key for key in self._differences if scope.includes_key(key)]
        defining_axes = {key: self._list_defining_axes(key, axes) for key in keys}
        names, definitions = {}, {}
        for run in self._runs:
            variants = self._variants[run]
            values = {
                key: self._differences[key][run] for key in keys if run in self._differences[key]
            }
            parts = [variants[axis] for axis in axes if axis in variants] + [
                text
                for key, (value, text) in values.items()
                if value.is_explicit and not variants.keys() & defining_axes[key]
            ]
            names[run] = _join_parts(parts) or ("default" if values else "")
            definitions[run] = _join_parts(text for _, text in values.values())

        # One definition has one name, even if only some of its configs spell out a default.
        identities = {
            run: (definitions[run], *(self._variants[run].get(axis) for axis in axes))
            for run in self._runs
        }
        first_names = {identities[run]: names[run] for run in reversed(self._runs)}
        identities_by_name = defaultdict(set)
        for run, identity in identities.items():
            identities_by_name[self._columns[run], first_names[identity]].add(identity)
        ambiguous = {name for (_, name), group in identities_by_name.items() if len(group) > 1}

        for run, identity in identities.items():
            name, definition = first_names[identity], definitions[run]
            if name in ambiguous or len(name) > _MAX_METHOD_LENGTH:
                definition = _join_parts([*filter(None, identity[1:]), definition])
                name = self._letters.setdefault(definition, _format_letter(len(self._letters)))
            if definition and name != definition:
                self.key.setdefault(name, definition)
            names[run] = name
        self._methods[scope] = names
        return names

    def _list_defining_axes(self, key: str, axes: Sequence[str]) -> set[str]:
        """Return those of `axes` whose variant, in each column, determines the value of `key`."""
        defining = set()
        for axis in axes:
            runs = [run for run in self._differences[key] if axis in self._variants[run]]
            cells = [(self._columns[run], self._variants[run][axis]) for run in runs]
            if _is_function(cells, [self._differences[key][run][0].digest for run in runs]):
                defining.add(axis)
        return defining


def label_runs(runs: Sequence[StoredRun]) -> list[RunLabel]:
    """Return a label for each of `runs`, from the settings that differ between them."""
    labeler = RunLabeler(runs)
    return [labeler.get_label(run) for run in runs]


def build_run_titles(runs: Sequence[StoredRun]) -> list[str]:
    """Return a distinct title for each of `runs`: its label, and its path if that is ambiguous."""
    texts = [label.text for label in label_runs(runs)]
    if all(texts) and len(set(texts)) == len(runs):
        return texts
    titles = zip(shorten_paths(runs), texts, strict=True)
    return [f"{path} ({text})" if text else path for path, text in titles]


def shorten_paths(runs: Sequence[StoredRun]) -> list[str]:
    """Return the shortest suffixes of the paths of `runs` that are all distinct."""
    paths = [run.folder.resolve().parts for run in runs]
    for length in range(1, max(map(len, paths))):
        suffixes = ["/".join(parts[-length:]) for parts in paths]
        if len(set(suffixes)) == len(suffixes):
            return suffixes
    return [str(run.folder) for run in runs]


def _read_variants(runs: Sequence[StoredRun]) -> dict[StoredRun, dict[str, str]]:
    read_index = cache(read_sweep_index)
    variants = {}
    for run in runs:
        directory = run.folder.resolve()
        entry = read_index(directory.parent).cells.get(directory.name)
        variants[run] = entry.variants if entry else {}
    return variants


def _select_text_level(groups: Iterable[Iterable[Setting]]) -> int:
    """Return the lowest level at which the settings in each of `groups` have distinct texts."""
    lists = [list(group) for group in groups]
    level_count = max(len(setting.texts) for group in lists for setting in group)
    for level in range(level_count):
        if all(len({item.get_text(level) for item in group}) == len(group) for group in lists):
            return level
    return level_count


def _is_function(inputs: Sequence[Hashable], outputs: Sequence[Hashable]) -> bool:
    """Return whether equal `inputs` always have equal `outputs`."""
    return len(set(zip(inputs, outputs, strict=True))) == len(set(inputs))


def _join_parts(parts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, parts)))


def _format_letter(index: int) -> str:
    """Return A to Z for an `index` below 26, then A2 to Z2, and so on."""
    cycle, offset = divmod(index, len(ascii_uppercase))
    return ascii_uppercase[offset] + (str(cycle + 1) if cycle else "")
