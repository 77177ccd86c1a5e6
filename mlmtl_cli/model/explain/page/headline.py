"""The top of the page, in words for a reader who knows the business and not the model."""

from collections.abc import Iterator, Sequence

import numpy as np

from mlmtl_cli.model.explain import summary
from mlmtl_cli.model.explain.page.effect_sections import Effect, Section
from mlmtl_cli.model.explain.wording import in_full, number, share
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.tables.timing import shown_time
from mlmtl_cli.validation.metrics import Errors

NAMED = 3  # targets, files, effects or columns in a sentence


def joined(words: Sequence[str], last: str = "and", most: int | None = None) -> str:
    if most is not None and len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def title(model: Model) -> str:
    roles, is_forecast = model.encoder.roles, model.predictor.needs_time
    targets = joined(list(map(in_full, roles.targets)), most=NAMED)
    tasks = joined([in_full(name) for name in roles.tasks if not (is_forecast and name == roles.time)])
    return f"A {'forecast' if is_forecast else 'model'} of {targets}" + f", by {tasks}" * bool(tasks)


def output_label(model: Model, output: int) -> str:
    encoder = model.encoder
    if not encoder.classes:
        return in_full(encoder.outputs[output])
    target = encoder.roles.targets[0 if encoder.is_multiclass else output]
    return f"{in_full(target)} = {in_full(encoder.classes[output if encoder.is_multiclass else 1])}"


def source(model: Model) -> str:
    encoder, record, known = model.encoder, model.record, model.overview
    copies = len(encoder.outputs) if encoder.is_multiclass else 1
    values = "values" if encoder.is_wide else "rows"
    count = f"{known.rows:,} rows" if known else f"{record.rows // copies:,} {values}"
    if encoder.roles.add_up:
        count = count.replace("rows", f"totals by {encoder.roles.add_up}")
    files = joined(list(map(in_full, known.files)), most=NAMED) if known else ""
    later = f" Another {record.extension_rows // copies:,} {values} were added later." * bool(
        record.extension_rows
    )
    return f"It learned from {count}{f' of {files}' * bool(files)}{_dates(model)}.{later}"


def _dates(model: Model) -> str:
    encoder = model.encoder
    dated = (code.reading for code in encoder.features if code.reading.kind == "date")
    reading = encoder.time or next(dated, None)
    if reading is None or reading.low is None or reading.high is None:
        return ""
    first, last = (shown_time(each, reading.kind == "date") for each in (reading.low, reading.high))
    if reading.kind == "date" and first.endswith("-01") and last.endswith("-01"):
        first, last = first.removesuffix("-01"), last.removesuffix("-01")
    named = reading.kind != "date" or not (reading is encoder.time or reading.name.lower() == "date")
    return f", {f'with {in_full(reading.name)} ' * named}from {first} to {last}"


def horizon_words(model: Model) -> str:
    """Such as "up to 12 months ahead"; empty unless the model was tried as a forecast."""
    if not isinstance(forecast := model.predictor, Forecast) or not forecast.horizon:
        return ""
    size, _, unit = forecast.calendar.describe().partition(" ")
    if size == "1" and unit:
        return f"up to {forecast.horizon} {unit}{'s' * (forecast.horizon > 1)} ahead"
    return f"up to {forecast.horizon} step{'s' * (forecast.horizon > 1)} of {_time_name(model)} ahead"


def _time_name(model: Model) -> str:
    return in_full(model.encoder.roles.time or "")


def trial_words(model: Model) -> str:
    if ahead := horizon_words(model):
        return f"Tried on the past, {ahead}"
    rows = "the latest rows, which" if model.encoder.roles.time else "rows that"
    return f"Tried on {rows} it had not been shown"


def points(model: Model, sections: list[Section], ends: list[str]) -> list[tuple[str, list[str]]]:
    """Headings, each with its sentences. A forecast brings its own `ends`."""
    shown = sections[: 1 if model.encoder.is_multiclass else NAMED]
    names = [name_words(each) for each in summary.most_important(model) if each["kind"] != "stand-ins"]
    slight = {
        in_full(each["name"]) for each in model.record.importance if each["rise"] < summary.WORTH_NAMING
    }
    matters = [f"What matters most is {', then '.join(names[:NAMED])}."] if names else []
    found = [
        ("How close", list(_accuracy(model))),
        ("Main effects", matters + [words for each in shown if (words := _effects(each, slight))]),
        ("Highest and lowest", ends or [words for each in shown for words in _ends(each, len(shown) > 1)]),
    ]
    return [each for each in found if each[1]]


def name_words(important: dict[str, str]) -> str:
    if important["kind"] == "interaction":
        return f"the pairing of {joined(list(map(in_full, important['name'].split(' × '))))}"
    return in_full(important["name"]) + " together" * (important["kind"] == "stand-ins")


def _accuracy(model: Model) -> Iterator[str]:
    targets, accuracy = model.encoder.roles.targets, list(model.record.accuracy.items())
    if not accuracy:
        yield "How far off it typically is was not measured."
    for at, (target, by_status) in enumerate(accuracy[:NAMED]):
        (status, errors), place = summary.usual_status(model, by_status), targets.index(target)
        words = _hits(model, place, errors) if model.classifies else _misses(model, place, errors, status)
        yield words[0].upper() + words[1:] if at else f"{trial_words(model)}, {words}"


def _misses(model: Model, target: int, errors: Errors, status: str) -> str:
    encoder = model.encoder
    tasks = model.predictor.own_tasks(model.seen)[:, : len(encoder.roles.tasks)]
    series = " in one series" * (model.predictor.needs_time and bool(np.ptp(tasks, axis=0).any()))
    words = f"its figure for {in_full(encoder.outputs[target])}{series}"
    words += f" was typically off by {number(errors['rmse'])}"
    if model.overview or not encoder.exposure:
        mean = model.overview.means[target] if model.overview else encoder.targets[target].mean
        words += f", where the average is {number(mean)}"
    if "baseline" not in errors:
        return f"{words}."
    baseline = baseline_words(model) if status == "seen" else "Simply taking that average"
    return f"{words}. {baseline} was off by {number(errors['baseline'])}."


def baseline_words(model: Model) -> str:
    if isinstance(forecast := model.predictor, Forecast):
        return f"Simply repeating the last {'season' if forecast.season > 1 else 'value'}"
    tasks = "each combination" if len(model.encoder.roles.tasks) > 1 else f"each {_first_task(model)}"
    return f"Simply taking the past {'shares' if model.classifies else 'average'} of {tasks}"


def _first_task(model: Model) -> str:
    return in_full(model.encoder.roles.tasks[0])


def _hits(model: Model, target: int, errors: Errors) -> str:
    name, classes = in_full(model.encoder.roles.targets[target]), model.encoder.classes or ()
    if model.overview is None or "accuracy" not in errors:  # a share of hits means nothing by itself
        against = (
            f", against {number(errors['baseline'])} for a simple baseline" if "baseline" in errors else ""
        )
        return (
            f"its chances of {name} had a log loss of {number(errors['log_loss'])}{against}. Lower is better."
        )
    shares = model.overview.means.tolist()
    shares = shares if model.encoder.is_multiclass else [1 - shares[target], shares[target]]
    common = shares.index(max(shares))
    words = (
        f"it named the right {name} {share(errors['accuracy'])} of the time. Always answering "
        f"“{in_full(classes[common])}” would be right {share(shares[common])} of the time."
    )
    if errors["accuracy"] < shares[common] + 0.02 and errors["log_loss"] < 0.98 * errors.get("baseline", 0):
        words += " So use the chances that it gives, and not its answers."
    return words


def _effects(section: Section, slight: set[str]) -> str:
    def phrase(each: Effect) -> str:
        step = each.step.partition(", on average")[0].partition(" (elasticity")[0]
        if step.startswith("per "):
            return f"{each.change} when {each.name} rises by {step.removeprefix('per ')}"
        if step.startswith("against "):
            return f"{each.change} for {each.name.replace('=', ' = ', 1)} {step}"
        name = each.name.removesuffix(" (missing)")
        return f"{each.change} when {name} is {step.removeprefix('if ').replace('true', 'yes')}"

    # Without an interval, only its importance shows an effect to be more than chance.
    clear = [each for each in section.effects if each.is_clear and (each.interval or each.name not in slight)]
    phrases = list(map(phrase, clear[:NAMED]))
    return f"The change in {section.subject} is {joined(phrases)}." * bool(phrases)


def _ends(section: Section, names_subject: bool) -> Iterator[str]:
    for at, ranking in enumerate(section.rankings[:NAMED]):
        name, (high, *_, low) = ranking["name"], ranking["levels"]
        start = (
            f"For {section.subject}, the" if not at and (names_subject or section.link == "logit") else "The"
        )
        if ranking["is_adjusted"] and not at:
            start = f"With the features held equal, {start[0].lower()}{start[1:]}"
        doubt = "" if ranking["differ"] else ", though that gap is uncertain"
        yield (
            f"{start} highest {name} is {high['label']} ({high['change']}), and the lowest is "
            f"{low['label']} ({low['change']}){doubt}."
        )
