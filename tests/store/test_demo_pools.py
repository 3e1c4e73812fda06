import subprocess
import sys

import evoproc
from tests.fakes import Adder, make_procedure, make_step, make_sums


def test_a_stored_demo_pool_loads_in_another_process(tmp_path):
    pool = evoproc.build_demo_pool(evoproc.load_benchmark(make_sums(12, start=100), split="train"))
    document = make_procedure(make_step("Add.", "problem_text", "final_answer", retrieve=2))
    evoproc.evaluate(document | {"demo_pool": pool}, make_sums(2), tmp_path / "run", model=Adder())
    script = (
        "import evoproc; print(len(evoproc.load_run('run').procedure('procedure').demo_pool.rows))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.strip() == str(len(pool.rows))
