"""The stepper's scripts and style sheets, ready to send to a browser."""

import json
from pathlib import Path

_FOLDER = Path(__file__).parent
STYLE = "\n".join(path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("css/*.css")))


def script(*modules_left_out: str) -> str:
    """JavaScript that defines `load(name)`, which imports one of our modules."""
    sources = {path.name: path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("js/*.js"))}
    loader = sources.pop("loader.js")
    kept = {name: source for name, source in sources.items() if name not in modules_left_out}
    return f"{loader}\nconst load = link({as_script(kept)});\n"


def as_script(value: object) -> str:
    """JSON that cannot end the `<script>` that it stands in."""
    return json.dumps(value).replace("</", "<\\/").replace("<!--", "<\\u0021--")
