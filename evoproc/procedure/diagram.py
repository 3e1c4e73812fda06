"""A procedure's data flow as an SVG, with one box for each step."""

import textwrap
from xml.etree.ElementTree import Element, SubElement, tostring

from evoproc.procedure.dataflow import QUESTION_INDEX, find_producers
from evoproc.procedure.model import PROBLEM, Mode, Procedure, Step

_WIDTH, _LEFT, _BOX_WIDTH = 480, 44, 380
_LINE_HEIGHT, _GAP, _LINE_CHARS = 17, 14, 54
_TEXT_COLOR, _MUTED_COLOR = "#1c2430", "#566273"
_SVG_ATTRIBUTES = {
    "xmlns": "http://www.w3.org/2000/svg",
    "role": "img",
    "aria-label": "Data flow",
    "font-family": "system-ui, sans-serif",
    "font-size": "12.5",
    "width": str(_WIDTH),
}


def list_step_attributes(step: Step) -> list[str]:
    """Return short phrases for the mode of `step` and each of its non-default keys."""
    attributes = [str(step.mode)]
    if step.model:
        attributes.append(f"on {step.model}")
    if step.demos:
        attributes.append("1 demo" if len(step.demos) == 1 else f"{len(step.demos)} demos")
    if step.retrieve:
        kind = "nearest" if step.mode is Mode.NEIGHBORS else "retrieved"
        attributes.append(f"{step.retrieve.count} {kind}")
    if step.retrieve and step.retrieve.replies:
        attributes.append(f"replies {step.retrieve.replies}")
    if step.retrieve and step.retrieve.restrict_labels:
        attributes.append("restricted labels")
    if step.permutations > 1:
        attributes.append(f"{step.permutations} permutations")
    if step.retries:
        attributes.append("1 retry" if step.retries == 1 else f"{step.retries} retries")
    if step.frozen:
        attributes.append("frozen")
    if step.samples > 1:
        attributes.append(f"{step.samples} samples")
    if step.tools:
        attributes.append(f"with {', '.join(step.tools)}")
    if step.soe:
        attributes.append(f"{sum(1 for _ in step.soe.iterate_nodes())} nodes")
    if step.repeat:
        attributes.append(f"{'up to ' * bool(step.repeat.until)}{step.repeat.times} rounds")
    if step.recompute:
        attributes.append("recomputed")
    if step.inputs_first:
        attributes.append("inputs first")
    if step.temperature:
        attributes.append(f"temperature {step.temperature}")
    return attributes


def _wrap_box_text(procedure: Procedure, index: int) -> list[tuple[str, str]]:
    """Return the text lines of the step at `index`, each with its color."""
    step = procedure.steps[index]
    paragraphs = [
        (
            f"{procedure.format_step_label(index)}: {', '.join(list_step_attributes(step))}",
            _TEXT_COLOR,
        ),
        (f"only if {step.when}" if step.when else "", "#8a5200"),
        (f"until {step.until}" if step.until else "", "#8a5200"),
        (step.formula or step.constant or step.description or step.tool or "", _MUTED_COLOR),
        *((f"• {line}", _MUTED_COLOR) for line in _list_nested_steps(step)),
        (f"→ {', '.join(step.output_names)}", _TEXT_COLOR),
    ]
    return [
        (line, color)
        for text, color in paragraphs
        for line in textwrap.wrap(text, _LINE_CHARS, max_lines=3)
    ]


def _list_nested_steps(step: Step) -> list[str]:
    """Return a line for each step of the subprocedure of `step`, or each of its SOE nodes."""
    if step.soe:
        return [f"{path} ({node.get('node_type')})" for path, node in step.soe.iterate_nodes()]
    return [
        f"{nested.description or nested.mode} → {', '.join(nested.output_names)}"
        for nested in step.inner_steps
    ]


def render_diagram(procedure: Procedure) -> str:
    """Return the data flow of `procedure` as an SVG document."""
    svg = Element("svg", _SVG_ATTRIBUTES)
    center_ys = {}
    top = 2
    for index in (QUESTION_INDEX, *range(len(procedure.steps))):
        height = _draw_box(svg, procedure, index, top)
        center_ys[index] = top + height // 2
        top += height + _GAP
    for index, producers in enumerate(find_producers(procedure)):
        inputs = procedure.steps[index].input_names
        for producer in sorted({producer for name in inputs for producer in producers[name]}):
            _draw_arrow(svg, producer, index, center_ys)
    svg.set("viewBox", f"0 0 {_WIDTH} {top - _GAP + 2}")
    return tostring(svg, encoding="unicode")


def _draw_box(svg: Element, procedure: Procedure, index: int, top: int) -> int:
    """Draw the step at `index`, or the question, starting at `top`. Return its height."""
    step = None if index == QUESTION_INDEX else procedure.steps[index]
    lines = _wrap_box_text(procedure, index) if step else [(PROBLEM, _TEXT_COLOR)]
    height = len(lines) * _LINE_HEIGHT + 12
    box = SubElement(
        svg, "rect", x=str(_LEFT), y=str(top), width=str(_BOX_WIDTH), height=str(height)
    )
    fill = "#e8f0fb" if step and step.models else "#f2f3f5"
    box.attrib |= {"rx": "6", "fill": fill, "stroke": "#9aa7b8"}
    if step and step.when:
        box.set("stroke-dasharray", "5 3")
    for number, (line, color) in enumerate(lines, 1):
        baseline = top + number * _LINE_HEIGHT + 1
        text = SubElement(svg, "text", x=str(_LEFT + 10), y=str(baseline), fill=color)
        text.set("font-weight", "600" if number == 1 else "400")
        text.text = "".join(char for char in line if char.isprintable())
    return height


def _draw_arrow(svg: Element, producer: int, consumer: int, center_ys: dict[int, int]) -> None:
    side, edge = (-1, _LEFT) if producer == QUESTION_INDEX else (1, _LEFT + _BOX_WIDTH)
    control_x = edge + side * min(
        54, 26 + 6 * (consumer - producer)
    )  # a longer arrow has a wider curve
    start, end = center_ys[producer], center_ys[consumer]
    if producer == consumer:  # a loop
        start, end = start + 10, end - 10
    path = f"M{edge} {start} C{control_x} {start} {control_x} {end} {edge + side * 6} {end}"
    SubElement(svg, "path", d=path, fill="none", stroke=_MUTED_COLOR)
    SubElement(svg, "path", d=f"M{edge} {end} l{side * 8} -4 v8 z", fill=_MUTED_COLOR)
