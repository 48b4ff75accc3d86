"""Shows a benchmark's rows, as text and as JSON."""

from collections.abc import Callable

from rows import Figure, Ratio, Row

NAME_WIDTH = 38


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def with_spread(middle: float, values: list[float], unit: str, show: Callable[[float], str]) -> str:
    spread = f" ({show(min(values))} to {show(max(values))})" if len(values) > 1 else ""
    return f"{show(middle)}{unit}{spread}"


def figure_text(figure: Figure) -> str:
    if figure.missing:
        return f"{'FAILED' if figure.broken else 'missing'}: {figure.missing}"
    text = with_spread(figure.median, figure.values, f" {figure.unit}".rstrip(), number)
    if figure.step:
        text += f", {number(1000 * figure.step / figure.median)} ms a step"
    return text


def ratio_text(ratio: Ratio) -> str:
    unit = "x" if ratio.bottom else f" {ratio.top.unit}"
    text = "none"
    if ratio.value is not None:
        text = with_spread(ratio.value, ratio.by_round, unit, "{:.3f}".format)
    bounds = {"at least": ratio.least, "at most": ratio.most}
    target = [f"{word} {bound:g}{unit}" for word, bound in bounds.items() if bound is not None]
    return f"{text}; target {' and '.join(target)}: {ratio.verdict}" if target else text


def row_text(name: str, row: Row) -> str:
    lines = [f"{name}: {row.title}"]
    if row.skipped:
        lines.append(f"  skipped: {row.skipped}")
    lines += [f"  {each.name:<{NAME_WIDTH}} {figure_text(each)}" for each in row.figures]
    lines += [f"  {each.text:<{NAME_WIDTH}} {ratio_text(each)}" for each in row.ratios]
    return "\n".join(lines)


def row_json(row: Row) -> dict[str, object]:
    figures = {
        figure.name: {
            "unit": figure.unit,
            "median": figure.median if figure.values else None,
            "values": figure.values,
            "missing": figure.missing or None,
        }
        for figure in row.figures
    }
    ratios = {
        ratio.text: {
            "value": ratio.value,
            "by_round": ratio.by_round,
            "least": ratio.least,
            "most": ratio.most,
            "verdict": ratio.verdict,
        }
        for ratio in row.ratios
    }
    return {
        "title": row.title,
        "verdict": row.verdict or None,
        "skipped": row.skipped or None,
        "figures": figures,
        "ratios": ratios,
    }
