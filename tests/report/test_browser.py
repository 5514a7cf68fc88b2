"""The report as headless Chromium renders it."""

import os
import shutil
from dataclasses import replace

import pytest
from helpers.report_directories import (
    create_output,
    get_paragraphs,
    write_night,
    write_outputs,
    write_run,
    write_sweep,
)
from playwright.sync_api import sync_playwright

from xf2t.data.records import Fact, Flag, Sentence
from xf2t.report.pages import write_report
from xf2t.storage import resolve_path
from xf2t.text.languages import LANGUAGES

pytestmark = pytest.mark.slow

OFFLINE_ARGUMENTS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *(
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ),
)
MARKUP = "</script><script>document.title = 'ran'</script><!--<script><img src=x>&amp;"
UNASSIGNED = "\u0b80"

# A letter that no font has is drawn as the same box as a code point that Unicode has not assigned.
FIND_MISSING_GLYPHS = """elements => elements.flatMap(element => {
    const context = new OffscreenCanvas(64, 64).getContext("2d", {willReadFrequently: true});
    context.font = `32px ${getComputedStyle(element).fontFamily}`;
    context.lang = element.lang;
    const pixels = letter => {
        context.clearRect(0, 0, 64, 64);
        context.fillText(letter, 12, 44);
        return new Uint32Array(context.getImageData(0, 0, 64, 64).data.buffer).join();
    };
    const missing = [pixels("\\u{50000}"), pixels(" ")];
    const letters = new Set(element.textContent.match(/[\\p{L}\\p{Cn}]/gu));
    return [...letters].filter(letter => missing.includes(pixels(letter)));
})"""


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        (pytest.fail if "CI" in os.environ else pytest.skip)("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE_ARGUMENTS)


@pytest.fixture(scope="module")
def tab(chromium):
    return chromium.new_page()


@pytest.fixture
def open_page(tab):
    """A function that opens a directory's report. It also asserts no console output and no other request."""
    opened, requested, logged = [], [], []
    listeners = {
        "request": lambda request: requested.append(request.url),
        "console": lambda message: logged.append(message.text),
        "pageerror": lambda error: logged.append(error),
    }

    def open_report(directory, width=1200):
        opened.append(write_report(directory).path.as_uri())
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto("about:blank")
        tab.goto(opened[-1])
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (requested, logged) == (opened, [])


@pytest.fixture
def directory(tmp_path):
    return resolve_path(tmp_path)


@pytest.fixture(scope="module")
def outputs():
    """One in each language. The Tamil one has two flags, and the Hindi one has one."""
    plain = {example.language: create_output(example) for example in get_paragraphs("test")}
    for code, kinds in {"ta": ("name", "clause"), "hi": ("name",)}.items():
        first, *rest = plain[code].sentences
        flags = tuple(Flag(kind, words=first.text.split()[0]) for kind in kinds)
        plain[code] = replace(plain[code], sentences=(replace(first, flags=flags), *rest))
    return plain


@pytest.fixture(scope="module")
def run(tmp_path_factory, outputs):
    return write_sweep(write_run(resolve_path(tmp_path_factory.mktemp("run")), list(outputs.values())))


def get_displayed_languages(page):
    return page.locator(".reference [lang]").evaluate_all("all => all.map(one => one.lang)")


def test_all_twelve_languages_render_with_language_tags(open_page, run, outputs):
    page = open_page(run)
    sentences = page.locator(".sentence [lang]")
    displayed = sentences.evaluate_all("all => all.map(one => [one.lang, one.innerText])")
    assert {code for code, _ in displayed} == set(LANGUAGES)
    assert sorted(displayed) == sorted(
        [code, s.text] for code, item in outputs.items() for s in item.sentences
    )
    assert sentences.evaluate_all(FIND_MISSING_GLYPHS) == []


def test_missing_glyph_is_detected(open_page, directory, outputs):
    write_outputs(directory, [replace(outputs["ta"], sentences=(Sentence(f"அ{UNASSIGNED}", (0,)),))])
    assert open_page(directory).locator(".sentence [lang]").evaluate_all(FIND_MISSING_GLYPHS) == [UNASSIGNED]


def test_worst_texts_come_first_with_marked_spans_and_facts(open_page, run, outputs):
    page, worst = open_page(run), outputs["ta"]
    assert get_displayed_languages(page)[:2] == ["ta", "hi"]
    row, sentence = page.locator(".sentence").first, worst.sentences[0]
    assert row.locator("mark").all_inner_texts() == sentence.text.split()[:1]
    facts = [worst.facts[index] for index in sentence.facts]
    assert row.locator("li").all_inner_texts() == [f"{fact.predicate}: {fact.object}" for fact in facts]
    text, facts_box = row.locator("[lang]").bounding_box(), row.locator(".facts").bounding_box()
    assert text["x"] + text["width"] < facts_box["x"] and text["y"] == facts_box["y"]


def test_filters_and_search_combine(open_page, run, outputs):
    page = open_page(run)
    for flag, expected in {"any": ["ta", "hi"], "clause": ["ta"], "script": [], "name": ["ta", "hi"]}.items():
        page.select_option("#flag", flag)
        assert get_displayed_languages(page) == expected
    page.select_option("#language", "hi")
    assert get_displayed_languages(page) == ["hi"] and page.inner_text("#found") == "1 of 12 texts"
    page.select_option("#language", "")
    page.select_option("#flag", "none")
    assert set(get_displayed_languages(page)) == set(LANGUAGES) - {"ta", "hi"}
    page.fill("#search", f"{outputs['te'].text.split()[0]}  {outputs['te'].facts[0].object.upper()}")
    assert get_displayed_languages(page) == ["te"]


def test_keyboard_filters_and_paginates(open_page, directory, outputs):
    write_outputs(directory, [replace(outputs[code], id=str(n)) for code in ("hi", "ta") for n in range(30)])
    page = open_page(directory)
    page.focus("#language")
    page.keyboard.press("ArrowDown")
    assert (page.inner_text("#found"), page.locator("article").count()) == ("30 of 60 texts", 25)
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator("article").count() == 30 and page.is_hidden("#more")
    assert page.locator("article:nth-child(26):focus").count() == 1


def test_markup_in_any_field_is_escaped(open_page, directory, outputs):
    facts = (
        Fact(MARKUP, MARKUP, ((MARKUP, MARKUP),), statement=MARKUP),
        Fact("left", MARKUP, statement="Q42$1-a"),
    )
    sentence = Sentence(MARKUP, (0,), 0.5, (Flag("name", words="<script>"),))
    output = replace(
        outputs["en"], id=MARKUP, entity=MARKUP, sentences=(sentence,), facts=facts, left_out=(1,)
    )
    change = {"id": MARKUP, "language": "en", "entity": MARKUP, "old": MARKUP, "new": None}
    failure = {"id": MARKUP, "place": MARKUP, "reason": MARKUP, "kept": True}
    page = open_page(
        write_night(directory, [[output]], changes=[change], failures=[failure], job={"data": MARKUP})
    )
    displayed = {
        shard: page.text_content(shard).count(MARKUP) for shard in ("#entries", "#changes", "#failures")
    }
    assert displayed == {"#entries": 8, "#changes": 3, "#failures": 3}
    assert page.title() != "ran" and page.locator("script").count() == 2 and not page.locator("img").count()
    page.click("text=Facts left out (1)")
    links = page.locator("main a:visible").evaluate_all("all => all.map(one => one.href)")
    assert links == ["https://www.wikidata.org/wiki/Q42#Q42$1-a"]


def test_content_security_policy_blocks_scripts_and_requests(tab, run):
    tab.goto(write_report(run).path.as_uri())
    blocked_directives = tab.evaluate("""() => new Promise(resolve => {
        const directives = [];
        addEventListener("securitypolicyviolation", event => {
            if (directives.push(event.effectiveDirective) === 2) resolve(directives.sort());
        });
        setTimeout(resolve, 10000, directives);
        document.body.append(Object.assign(document.createElement("script"), {text: "1"}));
        new Image().src = "job.yaml";
    })""")
    assert blocked_directives == ["img-src", "script-src-elem"]


def test_layout_fits_phone_and_follows_color_scheme(open_page, run):
    page, backgrounds = open_page(run, width=360), set()
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
