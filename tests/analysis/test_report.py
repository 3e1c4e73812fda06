"""The report and its charts, in a real browser."""

import shlex
from itertools import combinations

import pytest

import evoproc
from evoproc.analysis.reporting import charts
from evoproc.common.files import write_jsonl
from tests.analysis.builders import evaluate_sums, make_search_config
from tests.fakes import Adder, ConstantModel, make_procedure, make_step, make_sums, make_worked_sums

MARKUP = "</script><img src=x onerror=\"document.title='run'\"> {{ 6*7 }}"
PHONE = {"width": 375, "height": 500}
MEASURE_CHARTS = """() => [...document.querySelectorAll("svg:has(.title)")].map((svg) => {
  const getBox = (node) => node.getBoundingClientRect().toJSON();
  const getTexts = (selector) => [...svg.querySelectorAll(selector)].map((group) =>
    [...group.querySelectorAll("text")].map((text) => text.textContent).join(" "));
  return {
    box: getBox(svg),
    lines: [...svg.querySelectorAll("text")].map((text) => [text.textContent, getBox(text)]),
    labels: ["[id^=xtick]", "[id^=ytick]", "[id^=legend] > [id^=text]"].map(getTexts),
  };
})"""


@pytest.fixture(scope="module")
def shared_page(browser):
    return browser.new_page()


@pytest.fixture
def open_page(shared_page):
    """Return a function that loads a report. It must make no request and log no error."""
    page, problems = shared_page, []
    listeners = {
        "console": lambda message: problems.append(message.text),
        "pageerror": lambda error: problems.append(error),
        "request": lambda request: request.url.startswith("http") and problems.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def load_report(path, viewport=None):
        page.emulate_media(media="screen", color_scheme="light")
        page.set_viewport_size(viewport or {"width": 1200, "height": 800})
        page.goto(path.as_uri())
        return page

    yield load_report
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert not problems


def download_file(page, name):
    with page.expect_download() as download:
        page.locator(f"a[download='{name}']").click()
    return download.value.path().read_bytes()


def list_layout_errors(page):
    """Return the texts of the page's charts that are repeated, overlap or leave their figure."""
    errors = []
    measured_charts = page.evaluate(MEASURE_CHARTS)
    assert measured_charts
    for chart in measured_charts:
        figure = chart["box"]
        errors += [
            ("repeated", labels) for labels in chart["labels"] if len(set(labels)) < len(labels)
        ]
        for text, box in chart["lines"]:
            is_inside = all(box[edge] >= figure[edge] for edge in ("left", "top")) and all(
                box[edge] <= figure[edge] for edge in ("right", "bottom")
            )
            errors += [] if is_inside else [("outside", text)]
        for (text, box), (other_text, other) in combinations(chart["lines"], 2):
            width = min(box["right"], other["right"]) - max(box["left"], other["left"])
            height = min(box["bottom"], other["bottom"]) - max(box["top"], other["top"])
            errors += [("overlap", text, other_text)] if min(width, height) > 1 else []
    return errors


@pytest.fixture(scope="module")
def search(module_directory):
    class MarkupModel(Adder):
        def complete(self, request):
            reply = super().complete(request)
            return reply if request.schema else evoproc.Completion(f"{MARKUP}\n{reply.text}", 50, 9)

    config = make_search_config(
        benchmark={"train": make_worked_sums(40), "test": make_worked_sums(10, start=500)},
        model=MarkupModel(),
        start=make_procedure(make_step(MARKUP, "problem_text", "final_answer", mode="prose")),
        budget={"calls": 120},
        test={"baselines": ["direct", "cot"]},
    )
    return evoproc.evolve(config, module_directory / "search")


@pytest.fixture(scope="module")
def search_report(search):
    return evoproc.report(search)


def test_the_headline_has_the_margin_and_the_costs(open_page, search_report):
    headline = open_page(search_report).inner_text(".verdict")
    phrases = ("points on", "95% interval", "costs it", "search cost")
    assert [phrase for phrase in phrases if phrase not in headline] == []


def test_the_page_fits_a_phone(open_page, search_report):
    page = open_page(search_report, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_charts_and_tables_can_be_saved(open_page, search_report):
    page = open_page(search_report)
    starts = {"results.pdf": b"%PDF", "results.svg": b"<?xml", "scores.csv": b"procedure,n,"}
    assert {
        name: download_file(page, name)[: len(start)] for name, start in starts.items()
    } == starts


def test_a_candidate_has_a_tooltip(open_page, search_report):
    assert "estimated" in open_page(search_report).locator(".chart title").first.text_content()


def test_discounted_tokens_are_named_in_the_table_and_the_chart(search_report):
    page = search_report.read_text()
    assert "discounted tokens/question" in page
    assert "discounted tokens per question" in page


def test_filters_select_the_questions_that_two_procedures_disagree_on(
    open_page, search, search_report
):
    page = open_page(search_report)
    page.select_option("#right", label="cot")
    page.select_option("#wrong", label="direct")
    correct = search.results.pivot(index="example_id", columns="procedure", values="correct")
    expected_count = (correct.cot & ~correct.direct).sum()
    assert 0 < page.locator("#questions tbody tr").count() == expected_count < 10


def test_markup_in_a_trace_stays_text(open_page, search_report):
    page = open_page(search_report)
    page.select_option("#right", label="cot")
    page.locator("#questions tbody tr").first.press("Enter")
    assert MARKUP in page.inner_text("#trace")
    assert not page.locator("img").count()


def test_a_second_trace_opens_at_its_top(open_page, search_report):
    page = open_page(search_report, PHONE)
    rows = page.locator("#questions tbody tr")
    rows.first.press("Enter")
    assert page.evaluate("dialog.scrollTop = 300, dialog.scrollTop") > 0
    page.keyboard.press("Escape")
    page.wait_for_function("() => !history.state")
    rows.last.press("Enter")
    assert page.evaluate("[dialog.open, dialog.scrollTop]") == [True, 0]


def test_back_closes_a_trace_and_stays_on_the_report(open_page, search_report):
    page = open_page(search_report, PHONE)
    page.locator("#questions tbody tr").first.press("Enter")
    page.go_back()
    assert (page.url, page.is_visible("#trace")) == (search_report.as_uri(), False)


def test_the_contents_lead_the_keyboard_to_the_search_box(open_page, search_report):
    page = open_page(search_report)
    page.locator("nav").get_by_text("Questions").press("Enter")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "search"


def test_an_outcome_filter_opens_traces_with_that_outcome(open_page, tmp_path):
    models = {"a": Adder(), "b": ConstantModel("0"), "c": ConstantModel("So", finish="cut_off")}
    runs = [
        evaluate_sums(tmp_path / name, 0, make_sums(1), model=model)
        for name, model in models.items()
    ]
    page = open_page(evoproc.report(*runs, out=tmp_path / "report.html"))
    page.select_option("#outcome", label="cut off")
    page.locator("#questions tbody tr").click()
    assert page.locator("#trace .outcome").all_inner_texts() == ["cut off"]


QUESTIONS = ["Blue pens and red ones", "Janet’s ducks", "Neither"]


@pytest.fixture(scope="module")
def text_report(module_directory):
    golds = (10, 9, 100)
    rows = [{"question": text, "answer": gold} for text, gold in zip(QUESTIONS, golds, strict=True)]
    return evoproc.report(evaluate_sums(module_directory / "text", 0, rows))


def list_questions(page):
    return page.locator("#questions tbody td:nth-child(2)").all_inner_texts()


def test_a_numeric_column_sorts_by_value(open_page, text_report):
    page = open_page(text_report)
    page.get_by_role("button", name="gold").press("Enter")
    assert list_questions(page) == [QUESTIONS[1], QUESTIONS[0], QUESTIONS[2]]


def test_search_ignores_order_case_and_curly_quotes(open_page, text_report):
    page = open_page(text_report)
    page.fill("#search", "DUCKS janet's")
    assert list_questions(page) == [QUESTIONS[1]]


def test_filters_survive_a_reload_and_back(open_page, text_report):
    page = open_page(text_report)
    page.fill("#search", "red")
    page.reload()
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#search"), list_questions(page)) == ("red", [QUESTIONS[0]])


@pytest.mark.parametrize(
    ("media", "expected"), [("screen", "rgb(20, 24, 31)"), ("print", "rgb(255, 255, 255)")]
)
def test_dark_mode_applies_only_on_screen(open_page, text_report, media, expected):
    page = open_page(text_report)
    page.emulate_media(media=media, color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == expected


def test_printed_tables_fit_the_page(open_page, text_report):
    page = open_page(text_report, {"width": 600, "height": 800})
    page.emulate_media(media="print")
    widths = page.locator(".scroll").evaluate_all("nodes => nodes.map(node => node.scrollWidth)")
    assert max(widths) <= 600


@pytest.mark.parametrize(
    "command",
    [
        "evolve config.json --calls 30 --seed 3",
        """eval cot --benchmark test.jsonl --model fake --task "Add it's parts." """,
    ],
)
def test_the_shown_command_repeats_the_run(open_page, cli, config, server, monkeypatch, command):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    monkeypatch.chdir(config.parent)
    cli(*shlex.split(command), "--out", "run")
    run = evoproc.load_run(config.parent / "run")
    page = open_page(evoproc.report(run))
    (other_directory := config.parent / "other").mkdir()
    monkeypatch.chdir(other_directory)
    (other_directory / "repeat.yaml").write_text("".join(page.locator(".config").all_inner_texts()))
    cli(*shlex.split(page.inner_text(".command"))[1:])
    assert evoproc.load_run("runs/repeat").rows == run.rows


@pytest.fixture(scope="module")
def two_runs(module_directory):
    config = make_search_config(model=ConstantModel("Answer: 11111"))
    search = evoproc.evolve(config, module_directory / "a" / "run")
    rows, model = config["benchmark"]["test"], ConstantModel("Answer: 22222")
    return search, evaluate_sums(module_directory / "b" / "run", 0, rows, model=model)


@pytest.fixture(scope="module")
def two_run_page(two_runs, module_directory):
    return evoproc.report(*two_runs, out=module_directory / "both.html").read_text()


def test_the_order_of_a_search_and_a_baseline_does_not_matter(two_runs, two_run_page, tmp_path):
    assert evoproc.report(*two_runs[::-1], out=tmp_path / "both.html").read_text() == two_run_page


def test_each_run_keeps_its_own_replies(two_run_page):
    assert '"Answer: 11111"' in two_run_page
    assert '"Answer: 22222"' in two_run_page


def test_each_run_is_repeated_into_its_own_directory(two_run_page):
    assert [two_run_page.count(f"--out runs/repeat-{number}") for number in (1, 2)] == [1, 1]


def test_a_per_problem_run_shows_each_procedure(tmp_path):
    write_jsonl(tmp_path / "q.jsonl", make_worked_sums(3))
    config = {"benchmark": {"test": tmp_path / "q.jsonl"}, "search": {"strategy": "per-problem"}}
    page = evoproc.report(evoproc.evolve(config, tmp_path / "run", model=Adder())).read_text()
    assert page.count('<ol class="steps">') == 3


def test_a_procedure_object_gets_a_placeholder_in_the_command(tmp_path):
    procedure = make_procedure(make_step("Solve.", "problem_text", "final_answer"))
    run = evaluate_sums(tmp_path, 1, make_sums(2), procedure)
    assert "evoproc eval PROCEDURE" in evoproc.report(run).read_text()


@pytest.fixture(scope="module")
def twelve_runs(module_directory):
    """Runs whose names or settings are long, and differ only at their ends."""
    prefix = "a-very-long-name-of-a-procedure-with-WWWW-and-$x$-"
    names = [prefix * 4, prefix * 4 + "2", "_漢字" * 9, *(prefix + digit for digit in "123")]
    options = [{"name": name} for name in names] + [{"max_tokens": 100 + n} for n in range(6)]
    return [
        evaluate_sums(module_directory / f"many{index}", index % 5, make_sums(4), **run_options)
        for index, run_options in enumerate(options)
    ]


@pytest.mark.parametrize("run_count", range(2, 13))
def test_chart_labels_are_distinct_and_inside_the_figure(
    open_page, twelve_runs, tmp_path, run_count
):
    page = open_page(evoproc.report(*twelve_runs[:run_count], out=tmp_path / "report.html"))
    assert len(page.evaluate(MEASURE_CHARTS)[0]["labels"][1]) == run_count
    assert list_layout_errors(page) == []


@pytest.fixture(scope="module")
def sweep(module_directory):
    """12 searches: 6 ablations on each of 2 test sets."""
    ablations = [{}, {"racing": False}, {"generations": 1}, {"population": 3}, {"block": 2}]
    ablations.append({"racing": False, "recombination": False, "generations": 1})
    config = make_search_config(
        test={"baselines": ["cot"], "curve": 2},
        sweep={
            "search": ablations,
            "benchmark.test": {"x": make_worked_sums(3, 500), "y": make_worked_sums(3, 600)},
        },
    )
    return evoproc.sweep(config, module_directory / "sweep")


@pytest.mark.parametrize("run_count", [2, 3])
def test_the_charts_of_a_few_searches_have_no_layout_error(open_page, sweep, tmp_path, run_count):
    runs = list(sweep.runs.values())[::2][:run_count]
    assert list_layout_errors(open_page(evoproc.report(*runs, out=tmp_path / "report.html"))) == []


def test_the_charts_of_twelve_searches_have_no_layout_error(open_page, sweep):
    assert list_layout_errors(open_page(sweep.folder / "report.html")) == []


def test_every_download_has_its_own_name(open_page, sweep):
    links = open_page(sweep.folder / "report.html").locator("a[download]")
    names = links.evaluate_all("links => links.map(link => link.download)")
    assert len(set(names)) == len(names)
    assert {"curves-x.svg", "curves-y.pdf", "curves-y.csv"} <= set(names)


def test_a_saved_curve_has_a_title_and_the_baseline(open_page, sweep):
    svg = download_file(open_page(sweep.folder / "report.html"), "curves-x.svg").decode()
    assert ">Learning curves on x<" in svg
    assert ">cot<" in svg


def make_curve_point(method, tokens, accuracy, seeds=(0, 1)):
    scores = dict.fromkeys(("accuracy", "lowest", "highest"), accuracy)
    return {"method": method, "search_tokens": tokens, "seeds": seeds, **scores}


def test_twelve_curves_on_a_narrow_axis_have_no_layout_error(shared_page):
    points = [
        make_curve_point(f"best [{'long name ' * index}]", tokens, 0.04 + index / 5000)
        for index in range(12)
        for tokens in (1_000_000, 1_100_000)
    ]
    shared_page.set_content(charts.draw_curve_chart("title " * 30, points, None).inline_svg)
    assert list_layout_errors(shared_page) == []


def test_each_curve_point_says_its_seeds():
    points = [make_curve_point("best", 10, 0.5, seeds=[2]), make_curve_point("best", 20, 0.6)]
    svg = charts.draw_curve_chart("", points, None).svg
    texts = ("best: 50.0%, seeds 2<", "best: 60.0%, seeds 0, 1<", "2 seeds (hollow points: fewer)")
    assert [text for text in texts if text not in svg] == []


def test_an_interval_bar_ends_at_its_bound(shared_page):
    score = {"accuracy": 0.5, "ci_low": 0.2, "ci_high": 0.8}
    shared_page.set_content(charts.draw_results_chart("", ["a"], [score]).inline_svg)
    is_painted = shared_page.evaluate("""() => {
      const bar = document.querySelector("#intervals path");
      const x = document.querySelector("#xtick_5 path").getBBox().x;  // the grid line at 80%
      return [-0.5, 0.5].map((dx) => bar.isPointInStroke({ x: x + dx, y: bar.getBBox().y }));
    }""")
    assert is_painted == [True, False]
