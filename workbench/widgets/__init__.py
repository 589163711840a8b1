"""Views of a trace. The kernel owns the trace, and the browser asks for what is on screen."""
