"""Jinja rendering of the report, with its display labels and number formats."""

import base64
import hashlib
import json
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from xf2t.report.outputs import FLAG_KINDS
from xf2t.text.languages import LANGUAGES

HEADLINE_SCORES = ("bleu", "chrf++", "xparent")


class Label(NamedTuple):
    """The display name of a key, and an optional explanation."""

    name: str
    meaning: str = ""


_LABELS = {
    # Scores
    "bleu": Label("BLEU"),
    "chrf++": Label("chrF++"),
    "xparent": Label("xPARENT"),
    "xparent_precision": Label("precision", "of xPARENT"),
    "xparent_recall": Label("recall", "of xPARENT"),
    "count": Label("texts"),
    "macro": Label("Macro average"),
    "weighted": Label("Weighted by size"),
    "unsupported_numbers": Label("unsupported numbers", "texts with a number that their facts lack"),
    "unsupported_months": Label("unsupported months", "texts with a month that their facts lack"),
    "dates_given": Label("dates given", "the facts' dates that the text gives with every part"),
    "wrong_names": Label("wrong names", "texts that do not spell the entity's name as their reference does"),
    "facts_expressed": Label("facts expressed", "facts whose object the text has"),
    # Plans
    "planner": Label("This planner"),
    "one_group": Label("All facts in one sentence"),
    "lookup": Label("By the number of facts"),
    "count_accuracy": Label("count accuracy", "plans with the right number of groups"),
    "count_mse": Label("count MSE"),
    "sentence_mse": Label("sentence MSE"),
    "placed": Label("placed", "facts in the right group"),
    "tau": Label("order", "Kendall's tau between the facts' groups"),
    # Classifiers
    "overall": Label("All languages"),
    "auc": Label("AUC"),
    "length_auc": Label("AUC of length", "what saying yes to the shortest texts would reach"),
    "f1": Label("F1", "of the answer yes"),
    "weighted_f1": Label("weighted F1"),
    # Nights
    "total": Label("texts"),
    "stale": Label("failed, with earlier texts kept"),
    # Flags
    "fact_left_out": Label("fact not said", "A fact that the sentence was meant to say."),
    "name": Label("unsupported name", "A name that matches no fact."),
    "clause": Label("unsupported clause", "About four words or more that match no fact."),
    "number": Label("unsupported number", "A number word whose value the facts do not give."),
    "swapped_dates": Label("swapped dates", "An end before its start, or parts of two dates mixed."),
    "script": Label("wrong script", "Letters that are not in the language's script."),
}


def get_label(key: str) -> Label:
    """Return the display label of a language code, a metric or a flag kind."""
    if key in LANGUAGES:
        return Label(LANGUAGES[key].name)
    return _LABELS.get(key) or Label(key.replace("_", " "))


def format_number(value: float | None, digits: int = 2) -> str:
    """Format `value` with thousands separators and, for a float, `digits` decimals. None is a dash."""
    if value is None:
        return "–"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{digits}f}"


def format_percent(count: int, total: int) -> str:
    """Format `count` / `total` as a percentage. A small non-zero fraction is shown as "<0.1%"."""
    fraction = count / total if count else 0
    return "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"


def format_setting(value: Any) -> str:
    """Format the `value` of a job setting."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_duration(seconds: float) -> str:
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {remaining_seconds} s" if minutes else f"{remaining_seconds} s"


def render_template(template: str, **content: Any) -> str:
    """Render `template` with inline CSS and JavaScript, under a policy that blocks every other resource."""
    environment = Environment(
        loader=PackageLoader("xf2t.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        {
            "label": get_label,
            "number": format_number,
            "percent": format_percent,
            "setting": format_setting,
            "duration": format_duration,
        }
    )
    environment.globals.update(flag_kinds=FLAG_KINDS, headline=HEADLINE_SCORES)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    style, script = (
        _read_static_files("page.css", "charts.css", "browser.css"),
        _read_static_files("browser.js"),
    )
    policy = (
        f"default-src 'none'; style-src {_compute_csp_hash(style)}; script-src {_compute_csp_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return environment.get_template(template).render(content, style=style, script=script, policy=policy)


def _read_static_files(*names: str) -> Markup:
    return Markup("".join((files("xf2t.report") / "static" / name).read_text("utf-8") for name in names))


def _compute_csp_hash(source: str) -> str:
    """Return the Content Security Policy hash of the inline `source`."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
