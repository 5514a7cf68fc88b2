"""Recovery of the characters that XAlign's sentence splitter overwrote with a full stop.

The splitter matched the abbreviations सी. and जू. (Sr. and Jr.) with an unescaped dot, in every script. So the
character after these syllables became a full stop in most sentences: जून is जू. and सीमा is सी.ा.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from xf2t.text.languages import LANGUAGES
from xf2t.text.scripts import SCRIPT_BY_CHARACTER, find_nearest_letter

DANDA_LANGUAGES = ("as", "bn", "hi", "or", "pa")
_BLOCK_SIZE = 0x80
_LETTER = "[\u0900-\u0963\u0970-\u097f]"
_DAMAGE = re.compile(r"(?:सी|जू)\.")
_CERTAIN_DAMAGE = re.compile(r"(?:सी|जू)\.[\u093c\u093e-\u094d]")
_WORD = re.compile(f"{_LETTER}+")
_WORD_END = re.compile(f"{_LETTER}*$")
# The same syllables with either vowel length, whose undamaged words show which letters can follow.
_SIMILAR_SYLLABLE = re.compile("[सशच][िी]|ज[ुू]")
_CONTEXT_WIDTHS = ((6, 6), (3, 4), (1, 4), (2, 2), (1, 3), (1, 2), (0, 2), (1, 1), (0, 1))
_MIN_WORD_COUNT = 3
_CLAUSE_START = re.compile(" (?:ज[ोिदे]|अते|पर |तां|कि[ उ])")

# Frequent words, with the overwritten character in brackets, in the Devanagari code points that parallel
# each script's. ^ and $ are word boundaries, and the longest match wins. The list is model-written.
_STEMS = """
^जू[न]$ ^जू[न]् ^जू[ल]ै ^जू[ल]ाई ^जू[ल]ाइ ^जू[ल]ाय जू[न]ियर जू[न]ीअर जू[ल]िय जू[ल]ी जू[ल]ि$ जू[ल]ीअ
जू[ड]िथ जू[ड]ित ^जू[ड]ो ^जू[न]ाग ^जू[र]ी ^जू[ब]िल ^जू[ब]्ल ^जू[ल]ॉ ^जू[त]े ^जू[न]मा ^जू[न]ना
अर्जू[न] ार्जू[न] मंजू[र] मंजू[न]ाथ मंजू[ल]ा जू[द]गी बावजू[द] मौजू[द] मजू[म]दार मजू[र]$ अजू[न]
समजू[न]$ समजू[त]ी बाजू[ल]ा बाजू[न]े हुजू[र] हजू[र] खजू[र] रजू[आ]त रैजू[ए]श रैजू[ए]ट रेजू[ए]ट
रेजू[ए]श जू[क]ेश जू[क]ेट दिवसी[य] ^आईसी[स]ी ^आयसी[स]ी ^आइसी[स]ी ^सी[म]ा ^सी[म]ित ^सी[म]ि परिसी[म]
^असी[म] ^ससी[म] सी[त]ारा सी[त]ाका सी[त]ादे ^सी[त]म्म ांसी[स]ी ान्सी[स]ी सी[ज]़ ^सी[ज]न ^सी[र]िया
^सी[र]ीज ^सी[र]ीस ^सी[र]िज ^सी[र]ियल ^सी[र]ियळ ^सी[र]ीअल ^सी[र]ियस सी[न]ियर सी[न]ीअर ^सी[न]ेट
^सी[न]ॆट ^सी[ई]ओ$ सी[ड]ेंस सी[ड]ेन्स सी[ड]ेंट तहसी[ल] ^आसी[न] तासी[न] दासी[न] पदासी[न] ^सी[ज]र
^सी[ख]ने ^सी[ख]ना ^सी[ध]े ^सी[ध]ो ^सी[ट]ों ^सी[ट]ें ^सी[ब]ीआ ^सी[ब]ीएस ^सी[प]ीआ ^सी[प]ीए ^सी[आ]ईडी
^सी[क]्र ^सी[क]्व ^सी[ल]ोन नसी[र] ^नसी[म]$ नसी[ब]े ^वसी[म] ^जसी[म] ^यासी[न] ^हसी[न]ा ^मसी[ह]
तुलसी[द]ास तुळसी[द]ास ^मुन्सी[ग]ञ्ज ताफसी[र] ^कसी[र]् ब्बासी[य] लसी[य]़ सी[य]़ा कलासी[क]ल सोसी[ए]श
सोसी[ए]ट खसी[अ]त ख़सी[अ]त प्रिंसी[प]ल मैकसी[क] क्सी[क]ो काउन्सी[ल] र्विसी[स]$ चित्रसी[म] रायलसी[म]
^सी[त]ाको ^सी[स]ण ^असी[स]् ब्रसी[ल] जॆसी[क]्क ^सी[र]ीस् ^सी[ट]्ट ^सी[म]ान्त ^सी[म]ांत ^सी[म]ाना
^बीसी[स]ीआ ^बीसी[स]ीऐ ^आयसी[आ]यसी
"""
# Words whose overwritten character depends on the language, in the language's own script.
_LANGUAGE_STEMS = {
    "gu": "^સી[ઝ]ન ^જૂ[ન]ા ^જૂ[ન]ું ^જૂ[ન]ી",
    "hi": "^सी[ट]$ ^सी[ख]ी$",
    "kn": "^ಸೀ[ಸ]ನ",
    "ml": "^സീ[സ]ന ^ജൂ[ൺ]$ ^ജൂ[ണ]ിൽ ^ജൂ[ത]കു ^ജൂ[ത]ന്മ ^ജൂ[ഡ]് ^ജൂ[ൾ]സ് ജൂ[ന]ിയർ സീ[ന]ിയർ സീ[സ]ൺ സീ[റ]്റ ^സീ[റ]ോ നസീ[ർ]$ "
    "ബ്രസീ[ൽ]$ സീ[ന]ത്ത് സീ[ര]ിയൽ സീ[സ]ർ ർജൂ[ൻ]$",
    "or": "^ଏସୀ[ୟ] ବସୀ[ୟ] ଦିବାସୀ[ୟ]$ ସୀ[ଙ]୍କ ସୀ[ର]େ$",
    "pa": "^ਅਸੀ[ਂ]$ ਤੁਸੀ[ਂ]$ ਪ੍ਰਿੰਸੀ[ਪ]ਲ ਵਾਸੀ[ਆ]ਂ ਸੀ[ਆ]ਂ$",
    "ta": "^ஜூ[ன]்$ ^ஜூ[ன]் ஜூ[ன]் ஜூ[ன]ியர ஜூ[ன]ில் ர்ஜூ[ன]",
    "te": "^సీ[జ]న",
}


def restore_overwritten(texts: Sequence[str], language: str) -> list[str]:
    """Return `texts`, all in `language`, with overwritten characters recovered.

    They are unchanged unless one has a combining sign after such a full stop, which proves the damage.
    """
    script = LANGUAGES[language].script
    block = [
        character for character, character_script in SCRIPT_BY_CHARACTER.items() if character_script == script
    ]
    if not block:
        return list(texts)
    shift = ord(block[0]) - 0x900
    damage = re.compile(_shift_letters(_DAMAGE.pattern, shift))
    to_devanagari = {code + shift: code for code in range(0x900, 0x900 + _BLOCK_SIZE)}
    to_devanagari |= {ord("ৰ"): ord("र"), ord("ৱ"): ord("व")} if script == "Bengali" else {}
    damaged = {
        index: text.translate(to_devanagari) for index, text in enumerate(texts) if damage.search(text)
    }
    if not any(map(_CERTAIN_DAMAGE.search, damaged.values())):
        return list(texts)
    tokens = Counter(token for text in texts for token in text.split())
    stems = _STEMS + " " + _LANGUAGE_STEMS.get(language, "").translate(to_devanagari)
    restorer = _Restorer(stems.split(), tokens, to_devanagari, ends_with_danda=language in DANDA_LANGUAGES)
    restored = list(texts)
    for index, text in damaged.items():
        characters = list(texts[index])
        for match in _DAMAGE.finditer(text):
            position = match.end() - 1
            character = restorer.predict_character(text[:position], text[position + 1 :])
            text = text[:position] + character + text[position + 1 :]
            characters[position] = _convert_character(character, language, shift)
        restored[index] = "".join(characters)
    return restored


def _convert_character(character: str, language: str, shift: int) -> str:
    """Return the Devanagari `character` in the script of `language`, whose block is `shift` code points
    above.
    """
    if "\u0900" <= character < "\u0958":
        # Tamil writes ன, not ந, inside a word.
        return find_nearest_letter(character, LANGUAGES[language].script, language).replace("ந", "ன")
    return _shift_letters(character, shift)


def _shift_letters(text: str, shift: int) -> str:
    """Return `text` with `shift` added to the code point of each Devanagari letter."""
    return "".join(
        chr(ord(letter) + shift) if SCRIPT_BY_CHARACTER.get(letter) == "Devanagari" else letter
        for letter in text
    )


class _Restorer:
    """Predicts an overwritten character from listed stems, then from the corpus's undamaged words."""

    def __init__(
        self, stems: list[str], tokens: Counter[str], to_devanagari: dict[int, int], *, ends_with_danda: bool
    ) -> None:
        parts = [re.split(r"[\[\]]", stem) for stem in reversed(stems)]
        self._stems = sorted(parts, key=lambda part: -len(part[0] + part[2]))
        self._ends_with_danda = ends_with_danda
        self._word_counts: Counter[str] = Counter()
        self._letter_counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._cache: dict[tuple[str, str], str | None] = {}
        intact = [token for token in tokens if "." not in token[:-1]]
        for token, converted in zip(
            intact, "\n".join(intact).translate(to_devanagari).split("\n"), strict=True
        ):
            if (word := _WORD.search(converted)) and not _DAMAGE.search(converted):
                self._word_counts[word[0]] += tokens[token]
        for spelling in filter(_SIMILAR_SYLLABLE.search, self._word_counts):
            for match in _SIMILAR_SYLLABLE.finditer(spelling):
                if (letter := spelling[match.end() : match.end() + 1]).isalpha():
                    left, right = f"^{spelling[: match.end()]}", f"{spelling[match.end() + 1 :]}$"
                    for context in _list_contexts(left, right):
                        self._letter_counts[context][letter] += 1

    def predict_character(self, before: str, after: str) -> str:
        """Return the character that belongs between `before` and `after`, or "." if it is unknown."""
        left_match, right_match = _WORD_END.search(before[-24:]), _WORD.match(after)
        left, right = left_match[0] if left_match else "", right_match[0] if right_match else ""
        if len(left) == 2 and (
            after[len(right) :].startswith(".") and len(right) <= 3 and right[:1].isalpha()
        ):
            return "."  # Initials: सी.वी. रमन
        if left == "सी" and not right and after and _is_initial(before[:-2], after):
            return "."
        key = (left, right)
        if key not in self._cache:
            self._cache[key] = self._predict_from_word(left, right)
        if character := self._cache[key]:
            return character
        if not after.strip():
            return "।" if self._ends_with_danda else "."
        if after[0] == " " and left == "सी" and not _CLAUSE_START.match(after):
            return "।" if self._ends_with_danda else "."  # In Punjabi it is the verb "was".
        if after[0] == " ":
            return ","
        return " " if after[0].isalnum() or after[0] in "(\"'" else "."

    def _predict_from_word(self, left: str, right: str) -> str | None:
        """Return the character between the word fragments `left` and `right`, or None if it is unknown."""
        marked_left, marked_right = f"^{left}", f"{right}$"
        for prefix, character, suffix in self._stems:
            if marked_left.endswith(prefix) and marked_right.startswith(suffix):
                return character
        if len(right) > 1 and right[0].isalpha() and self._word_counts[right] >= _MIN_WORD_COUNT:
            return " "
        if not right:
            return None
        needs_base = not right[0].isalpha()
        for context in _list_contexts(marked_left, marked_right)[: None if needs_base else 2]:
            if counts := self._letter_counts.get(context):
                return counts.most_common(1)[0][0]
        return "र" if needs_base else None


def _is_initial(before: str, after: str) -> bool:
    """Return whether the text `before` or `after` a syllable suggests that it is one of several initials."""
    return before.rstrip().endswith(".") or "." in after[:5]


def _list_contexts(left: str, right: str) -> list[tuple[str, str]]:
    """Return a letter's contexts, widest first. `left` ends with the damaged syllable."""
    syllable = "ज" if left[-2] == "ज" else "स"
    return [
        (
            f"{left_width}{right_width}{left[:-2][-left_width:] if left_width else ''}{syllable}",
            right[:right_width],
        )
        for left_width, right_width in _CONTEXT_WIDTHS
    ]
