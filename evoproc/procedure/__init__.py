"""The procedure format, and the pure logic that its steps rely on."""

from evoproc.procedure.diagram import render_diagram
from evoproc.procedure.model import Procedure

# The notebook representation. It is attached here because `diagram` imports `Procedure`.
Procedure._repr_svg_ = render_diagram  # type: ignore[attr-defined]
