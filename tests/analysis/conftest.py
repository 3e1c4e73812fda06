import os
import shutil
import subprocess

import pytest

from tests.fakes import bypass_sandbox_for_sums


@pytest.fixture(scope="module")
def browser(absent):
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not path:
        absent("needs `chromium` on the PATH, or its path in CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def compile_latex(absent, tmp_path):
    """Return a function that typesets a body as an article, and returns its overfull boxes."""
    if not shutil.which("pdflatex"):
        absent("needs `pdflatex` on the PATH")

    def compile_body(body):
        source = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
        (tmp_path / "paper.tex").write_text(source)
        command = ["pdflatex", "-halt-on-error", "paper.tex"]
        log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout
        return [line for line in log.decode(errors="replace").splitlines() if "Overfull" in line]

    return compile_body


@pytest.fixture(scope="module")
def module_directory(tmp_path_factory):
    """A directory for module-scoped runs, which get their own cache and write no report each."""
    directory = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVOPROC_CACHE", str(directory / "cache"))
        patch.setattr("evoproc.analysis.exports.report", lambda run: None)
        bypass_sandbox_for_sums(patch)
        yield directory
