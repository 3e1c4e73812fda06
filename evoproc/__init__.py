"""Evolve LLM procedures and compare them. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_EXPORTS = {
    "analysis.comparison": ["compare"],
    "analysis.reporting.report": ["report"],
    "analysis.run": ["Run", "load_run"],
    "analysis.inspection": ["show"],
    "common.errors": ["EvoprocError"],
    "experiment.authoring": ["perturb", "write_procedure"],
    "experiment.evaluate": ["estimate_evaluation", "evaluate"],
    "experiment.evolve": ["estimate_evolution", "evolve"],
    "experiment.explain": ["estimate_explanation", "explain"],
    "experiment.transfer": ["estimate_transfer", "transfer"],
    "experiment.sweep": ["estimate_sweep", "sweep"],
    "experiment.script": [
        "create_output_schema",
        "run_steps_stateful_minimal",
        "run_steps_stateful_minimal_async",
    ],
    "experiment.serve": ["serve"],
    "experiment.solve": ["solve", "solve_async", "solve_many"],
    "procedure.diagnostics": ["check"],
    "procedure.model": ["Demo", "Procedure", "Step", "Variable"],
    "procedure.loading": ["load_procedure"],
    "procedure.repair": ["repair"],
    "procedure.prompts": ["create_execution_prompt"],
    "models.base": ["Completion", "Model", "Request"],
    "procedure.schemas": ["get_schema"],
    "search.operators.context": ["EditContext"],
    "search.operators.registry": ["register_operator"],
    "tasks.benchmark": ["Benchmark"],
    "tasks.benchmarks.catalogue": ["list_benchmarks"],
    "tasks.demo_pools": ["build_demo_pool"],
    "tasks.loading": ["load_benchmark"],
    "workflow.compiler": ["compile_procedure", "compile_to_yaml"],
    "workflow.soe_adapter": ["make_call_llm", "make_tools_registry", "state_from_context"],
    "workflow.tools": ["ToolError", "register_tool"],
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULE_BY_NAME)

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from evoproc.analysis.comparison import compare as compare
    from evoproc.analysis.inspection import show as show
    from evoproc.analysis.reporting.report import report as report
    from evoproc.analysis.run import Run as Run
    from evoproc.analysis.run import load_run as load_run
    from evoproc.common.errors import EvoprocError as EvoprocError
    from evoproc.experiment.authoring import perturb as perturb
    from evoproc.experiment.authoring import write_procedure as write_procedure
    from evoproc.experiment.evaluate import estimate_evaluation as estimate_evaluation
    from evoproc.experiment.evaluate import evaluate as evaluate
    from evoproc.experiment.evolve import estimate_evolution as estimate_evolution
    from evoproc.experiment.evolve import evolve as evolve
    from evoproc.experiment.explain import estimate_explanation as estimate_explanation
    from evoproc.experiment.explain import explain as explain
    from evoproc.experiment.script import create_output_schema as create_output_schema
    from evoproc.experiment.script import run_steps_stateful_minimal as run_steps_stateful_minimal
    from evoproc.experiment.script import (
        run_steps_stateful_minimal_async as run_steps_stateful_minimal_async,
    )
    from evoproc.experiment.serve import serve as serve
    from evoproc.experiment.solve import solve as solve
    from evoproc.experiment.solve import solve_async as solve_async
    from evoproc.experiment.solve import solve_many as solve_many
    from evoproc.experiment.sweep import estimate_sweep as estimate_sweep
    from evoproc.experiment.sweep import sweep as sweep
    from evoproc.experiment.transfer import estimate_transfer as estimate_transfer
    from evoproc.experiment.transfer import transfer as transfer
    from evoproc.models.base import Completion as Completion
    from evoproc.models.base import Model as Model
    from evoproc.models.base import Request as Request
    from evoproc.procedure.diagnostics import check as check
    from evoproc.procedure.loading import load_procedure as load_procedure
    from evoproc.procedure.model import Demo as Demo
    from evoproc.procedure.model import Procedure as Procedure
    from evoproc.procedure.model import Step as Step
    from evoproc.procedure.model import Variable as Variable
    from evoproc.procedure.prompts import create_execution_prompt as create_execution_prompt
    from evoproc.procedure.repair import repair as repair
    from evoproc.procedure.schemas import get_schema as get_schema
    from evoproc.search.operators.context import EditContext as EditContext
    from evoproc.search.operators.registry import register_operator as register_operator
    from evoproc.tasks.benchmark import Benchmark as Benchmark
    from evoproc.tasks.benchmarks.catalogue import list_benchmarks as list_benchmarks
    from evoproc.tasks.demo_pools import build_demo_pool as build_demo_pool
    from evoproc.tasks.loading import load_benchmark as load_benchmark
    from evoproc.workflow.compiler import compile_procedure as compile_procedure
    from evoproc.workflow.compiler import compile_to_yaml as compile_to_yaml
    from evoproc.workflow.soe_adapter import make_call_llm as make_call_llm
    from evoproc.workflow.soe_adapter import make_tools_registry as make_tools_registry
    from evoproc.workflow.soe_adapter import state_from_context as state_from_context
    from evoproc.workflow.tools import ToolError as ToolError
    from evoproc.workflow.tools import register_tool as register_tool


def __getattr__(name: str) -> Any:
    if name in ("prompts", "runners", "schemas"):
        return import_module(f"evoproc.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'evoproc' has no attribute {name!r}")
    return getattr(import_module(f"evoproc.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
