"""Parsing of dates in fact values and of month names in text. To add a language, add a row to `_MONTHS`."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple
from unicodedata import normalize

import regex

from xf2t.text.numbers import to_ascii_digits

LETTER = r"[\p{L}\p{M}\u200c\u200d]"
"""A `regex` class. A word is a run of these, so a digit or an apostrophe ends it: ১৫মে'ত contains মে."""
_WORD_PATTERN = regex.compile(f"{LETTER}+")

# Twelve groups of spellings. `*` marks a stem, which matches with any suffix. `+` marks a prefix of names
# and common words (March, May, June, August), which matches only alone or with one of _CASE_SUFFIXES.
_MONTHS = {
    "as": "জানুৱাৰ* জানুয়াৰ* জানুবাৰ* জানুৱার*, ফেব্ৰুৱাৰ* ফেব্ৰুয়াৰ* ফেব্ৰুবাৰ* ফ্ৰেব্ৰুৱাৰ* ফেব্রুৱাৰ*, মাৰ্চ+ মার্চ+, "
    "এপ্ৰিল* এপ্রিল*, মে মেত মেৰ মেলৈ মেলৈকে, জুন+, জুলাই*, আগষ্ট+ আগস্ট+ অগাষ্ট+, "
    "ছেপ্টেম্ব* ছেপ্তেম্ব* চেপ্টেম্ব* চেপ্তেম্ব* সেপ্টেম্ব* সেপ্তেম্ব*, অক্টোবৰ* অক্টোৱৰ* অক্টোবর* ওক্টোবৰ*, "
    "নৱেম্ব* নবেম্ব* নভেম্ব*, ডিচেম্ব* ডিছেম্ব* ডিসেম্ব*",
    "bn": "জানুয়ার* জানুআর*, ফেব্রুয়ার* ফেব্রুআর* ফেব্রুবার*, মার্চ+, এপ্রিল*, মে মেতে, জুন+, জুলাই*, "
    "আগস্ট+ আগষ্ট+ অগাস্ট+ অগস্ট+, সেপ্টেম্ব* সেপ্টম্ব* সেটেম্ব*, অক্টোবর* অক্টোবার* অক্টবর*, "
    "নভেম্ব*, ডিসেম্ব*",
    "en": "January Jan, February Feb, March Mar, April Apr, May, June Jun, July Jul, August Aug, "
    "September Sept Sep, October Oct, November Nov, December Dec",
    "gu": "જાન્યુઆર* જાન્યુવાર* જાન્યુયાર*, ફેબ્રુઆર* ફેબ્રુવાર* ફેબ્રૂઆર*, માર્ચ+, એપ્રિલ* એપ્રીલ* અપ્રિલ*, "
    "મે મેના મેમાં મેથી, જૂન જુન જૂનના જુનના જૂનમાં જુનમાં જૂનથી જુનથી જૂને, જુલાઈ* જુલાઇ* જૂલાઈ* જૂલાઇ*, "
    "ઓગસ્ટ+ ઑગસ્ટ+ ઓગષ્ટ+ ઑગષ્ટ+ અગસ્ત+, સપ્ટેમ્બ* સપ્ટેંબ*, ઓક્ટોબર* ઑક્ટોબર* ઓકટોબર* ઑકટોબર*, "
    "નવેમ્બ* નવેંબ*, ડિસેમ્બ* ડીસેમ્બ* ડિસેંબ*",
    "hi": "जनवरी* जनुअरी, फरवरी* फ़रवरी* फरबरी फ़रबरी, मार्च, अप्रैल* अप्रेल* अप्रिल*, मई, जून जुन, जुलाई* "
    "जुलाइ* जुलै जूलाई, अगस्त, सितंबर* सितम्बर*, अक्टूबर* अक्तूबर* अक्टुबर* अक्तुबर*, नवंबर* नवम्बर*, "
    "दिसंबर* दिसम्बर* दिसम्वर दसंबर",
    "kn": "ಜನವರಿ* ಜನೆವರಿ*, ಫೆಬ್ರವರಿ* ಫೆಬ್ರುವರಿ* ಫ಼ೆಬ್ರವರಿ* ಫ಼ೆಬ್ರುವರಿ*, ಮಾರ್ಚ್+ ಮಾರ್ಚಿ+ ಮಾರ್ಚ, ಏಪ್ರಿಲ* "
    "ಎಪ್ರಿಲ* ಏಪ್ರೀಲ*, ಮೇ ಮೇನಲ್ಲಿ, ಜೂನ್+, ಜುಲೈ* ಜೂಲೈ*, ಆಗಸ್ಟ್+ ಅಗಸ್ಟ್+ ಆಗಷ್ಟ್+ ಅಗಷ್ಟ್+ ಅಗಸ್ಟ, "
    "ಸೆಪ್ಟೆಂಬರ* ಸೆಪ್ಟಂಬರ* ಸಪ್ಟೆಂಬರ* ಸಪ್ಟಂಬರ*, ಅಕ್ಟೋಬರ* ಒಕ್ಟೋಬರ* ಆಕ್ಟೋಬರ* ಅಕ್ತೋಬರ*, ನವೆಂಬರ* ನವಂಬರ*, "
    "ಡಿಸೆಂಬರ* ಡಿಸಂಬರ*",
    # Stems omit their last letter, which is a chillu at the end of a word and a consonant before a suffix.
    "ml": "ജനുവരി* ജനവരി* ജനു, ഫെബ്രുവരി* ഫിബ്രവരി* ഫിബ്രുവരി* ഫെബ്രവരി* ഫെബ് ഫെബ്രു, മാർച്ച് മാർച്ചിൽ "
    "മാർച്ചിലെ മാര്\u200dച്ച് മാർച്ച മാര്ച്ച് മാർച്ചു മാർച്ചിന്, ഏപ്രിൽ* ഏപ്രില* എപ്രിൽ ഏപ്രി, മേയ് "
    "മെയ് മേയിൽ മേയിലെ, ജൂൺ ജൂണിൽ ജൂണിലെ ജൂണ്\u200d ജൂണ് ജുൺ, ജൂലൈ* ജൂലായ* ജുലൈ* ജൂലയ്, ഓഗസ്റ്റ് "
    "ഓഗസ്റ്റിൽ ആഗസ്റ്റ് ആഗസ്റ്റിൽ ആഗസ്ത് ആഗസ്തിൽ ആഗസ്ററ് ഓഗസ്റ്റിലെ ആഗസ്റ്റിലെ ഓഗസ്ത്, സെപ്റ്റംബ* "
    "സെപ്തംബ* സപ്തംബ* സെപ്റ്റമ്പ* സെപ്തമ്പ* സെപ്ററംബ* സെപ്റ്റെംബ* സെപ്റ്റം സപ്തം, ഒക്ടോബ* ഒക്റ്റോബ* "
    "ഒക്ടോംബ* ഒക്ടോ, നവംബ* നവമ്പർ നവംമ്പർ നവം, ഡിസംബ* ഡിസമ്പർ ഡിസം",
    "mr": "जानेवार*, फेब्रुवार* फेब्रूवार* फेब्रुआर*, मार्च+, एप्रिल* एप्रील*, मे मेमध्ये मेपासून मेपर्यंत "
    "मेच्या, जून+ जुन, जुलै* जूलै*, ऑगस्ट+ आॅगस्ट+ ऑगष्ट+ ओगस्ट+, सप्टेंब* सप्टेम्ब*, ऑक्टोबर* "
    "आॅक्टोबर* ओक्टोबर* आक्टोबर* ऑक्टोंबर*, नोव्हें* नोव्हेम्ब*, डिसेंब* डिसेम्ब*",
    "or": "ଜାନୁଆର* ଜାନୁୟାର*, ଫେବୃଆର* ଫେବୃୟାର* ଫେବ୍ରୁଆର* ଫେବ୍ରୁୟାର*, ମାର୍ଚ୍ଚ+ ମାର୍ଚ+, ଅପ୍ରେଲ* ଏପ୍ରିଲ* ଏପ୍ରେଲ* ଅପ୍ରିଲ*, "
    "ମଇ+ ମଈ+ ମେ, ଜୁନ+, ଜୁଲାଇ* ଜୁଲାଈ*, ଅଗଷ୍ଟ+ ଅଗସ୍ଟ+, ସେପ୍ଟେମ* ସେପ୍ତେମ*, ଅକ୍ଟୋବର* ଅକ୍ଟୋବ୍ର*, ନଭେମ୍ବ* ନଭେମ୍ଭ*, "
    "ଡିସେମ୍ବ* ଡ଼ିସେମ୍ବ* ଡିସେମ୍ଭ*",
    "pa": "ਜਨਵਰੀ, ਫਰਵਰੀ ਫ਼ਰਵਰੀ, ਮਾਰਚ, ਅਪ੍ਰੈਲ ਅਪਰੈਲ, ਮਈ, ਜੂਨ, ਜੁਲਾਈ, ਅਗਸਤ, ਸਤੰਬਰ ਸਿਤੰਬਰ, ਅਕਤੂਬਰ ਅਕਤੁਬਰ, "
    "ਨਵੰਬਰ, ਦਸੰਬਰ ਦਿਸੰਬਰ",
    "ta": "ஜனவரி* சனவரி*, பிப்ரவரி* பெப்ரவரி* பெப்ருவரி* பிப்பிரவரி* பிப்ரவர், மார்ச் மார்ச்சு மார்ச்சில் "
    "மார்சு, ஏப்ரல* ஏப்பிரல* ஏப்ரில், மே மேயில், ஜூன் சூன் ஜூனில் சூனில் ஜுன் யூன், ஜூலை* சூலை "
    "சூலையில் யூலை ஜுலை* ஜீலை, ஆகஸ்ட் ஆகஸ்டு ஆகஸ்ட்டு ஆகத்து ஆகஸ்டில் அகத்து ஆகத்தில் ஓகஸ்ட் ஆக்ஸ்ட் "
    "ஆகஸ்ட்டில், செப்டம்பர* செப்டெம்பர* செப்தம்பர*, அக்டோபர* ஒக்டோபர* அக்தோபர* அக்டொபர*, நவம்பர*, "
    "டிசம்பர* திசம்பர*",
    "te": "జనవరి*, ఫిబ్రవరి* ఫిబ్రవరీ, మార్చి మార్చిలో మార్చ్+, ఏప్రిల* ఏప్రెల* ఏప్రియల్, మే మేలో, జూన్+, "
    "జూలై* జులై*, ఆగస్టు+ ఆగష్టు+ ఆగస్ట్+ ఆగష్ట్+, సెప్టెంబర*, అక్టోబర*, నవంబర*, డిసెంబర* డిశంబర* "
    "డిసంబర*",
}
_CASE_SUFFIXES = {
    "as": "ত ৰ তে লৈ লৈকে",
    "bn": "ে ের েই",
    "gu": "ે ના ની નો નું માં થી",
    "kn": "ನಲ್ಲಿ \u200cನಲ್ಲಿ ಯಲ್ಲಿ ರಂದು \u200c",
    "mr": "ला मध्ये पासून पर्यंत च्या",
    "or": "୍ ରେ ରୁ ର",
    "te": "లో \u200cలో న \u200c",
}
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{3,4})"
_YEAR_DIGITS_PATTERN = re.compile(r"\d{3}")


@dataclass(frozen=True, slots=True)
class MonthSpelling:
    """One spelling of a month's name."""

    text: str
    """In NFC and the language's native script. Case-sensitive."""
    month: int
    """From 1 to 12."""
    is_whole_word: bool
    """Whether only the exact word matches, rather than any word with this prefix."""


class Date(NamedTuple):
    """A date of year, month or day precision."""

    year: int
    month: int = 0
    """0 if unknown. The same holds for `day`."""
    day: int = 0


def get_month_spellings(language: str) -> list[MonthSpelling]:
    """Return the month spellings of `language`, if any, and the English ones, which are always valid."""
    spellings = []
    for code in dict.fromkeys([language if language in _MONTHS else "en", "en"]):
        for month, group in enumerate(normalize("NFC", _MONTHS[code]).split(", "), 1):
            for entry in group.split():
                suffixes = _CASE_SUFFIXES[code].split() if entry.endswith("+") else []
                word, is_whole_word = entry.rstrip("*+"), not entry.endswith("*")
                spellings += [
                    MonthSpelling(word + suffix, month, is_whole_word) for suffix in ["", *suffixes]
                ]
    return spellings


_MONTH_BY_ENGLISH_NAME = {spelling.text.lower(): spelling.month for spelling in get_month_spellings("en")}
# The first spelling of each month is its full name.
_FULL_NAME_BY_MONTH = {month: text.title() for text, month in reversed(_MONTH_BY_ENGLISH_NAME.items())}
MONTH_NAME = rf"(?P<month>{'|'.join(_MONTH_BY_ENGLISH_NAME)})\.?"
_DATE_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\b{_DAY}[ -](?:of )?{MONTH_NAME},?[ -]{_YEAR}\b",
        rf"\b{MONTH_NAME} {_DAY},? {_YEAR}\b",
        rf"\b{MONTH_NAME},? {_YEAR}\b",
        rf"\b{_YEAR}([-/])(?P<month>0\d|1[0-2])\2(?P<day>[0-3]\d)(?!\d)",
        # Day first, as in India, unless that gives an invalid month.
        rf"\b{_DAY}([-/.])(?P<month>0?[1-9]|1[0-2])\2{_YEAR}\b",
        rf"\b(?P<month>0?[1-9]|1[0-2])([-/.]){_DAY}\2{_YEAR}\b",
        # Only as the entire value: "2011-12 season" names no month.
        rf"^{_YEAR}-(?P<month>0[1-9]|1[0-2])$",
        r"^(?P<year>\d{4})$",
    )
]


def find_months(text: str, language: str) -> list[int]:
    """Return the number (1 to 12) of each month that `text` names in `language` or English, in order."""
    months = (_match_month(word, language) for word in _WORD_PATTERN.findall(normalize("NFC", text)))
    return list(filter(None, months))


def parse_date(value: str) -> Date | None:
    """Return the date in the fact value `value`, or None. A bare year must be the entire value."""
    if not _YEAR_DIGITS_PATTERN.search(value):
        return None
    for pattern in _DATE_PATTERNS:
        if match := pattern.search(to_ascii_digits(value)):
            components = {"month": "0", "day": "0"} | match.groupdict()
            return Date(int(components["year"]), parse_month(components["month"]), int(components["day"]))
    return None


def parse_month(name_or_digits: str) -> int:
    """Return the month number for an English month name or a string of digits."""
    return _MONTH_BY_ENGLISH_NAME.get(name_or_digits.lower()) or int(name_or_digits)


def format_date(date: Date) -> str:
    """Return `date` in XAlign's format: `08 November 1939`, `November 1939`, `1939` or `0973`."""
    components = [date.day and f"{date.day:02}", _FULL_NAME_BY_MONTH.get(date.month), f"{date.year:04}"]
    return " ".join(component for component in components if component)


@lru_cache(maxsize=1 << 17)
def _match_month(word: str, language: str) -> int | None:
    """Return the number of the month that `word` names, or None."""
    for spelling in _index_spellings_by_prefix(language).get(word[:2], ()):
        if word == spelling.text if spelling.is_whole_word else word.startswith(spelling.text):
            return spelling.month
    return None


@cache
def _index_spellings_by_prefix(language: str) -> dict[str, list[MonthSpelling]]:
    """Return the month spellings of `language`, grouped by their first two characters."""
    spellings: dict[str, list[MonthSpelling]] = {}
    for spelling in get_month_spellings(language):
        spellings.setdefault(spelling.text[:2], []).append(spelling)
    return spellings
