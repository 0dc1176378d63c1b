"""Finding the columns of a table that say who or which row it is. They are never learned."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

_FEW_VALUES = 20  # a column with no more is an identifier only on plain evidence that it names people
_FEW_ANSWERS = 5  # a column called ``phone`` with no more values says which kind, and not which number

_OF_ROWS = {"id", "uuid", "guid", "key", "index", "name", "serial"}
_OF_PEOPLE = {"surname", "firstname", "lastname", "fullname", "username", "email", "mail", "phone", "telephone", "tel"}
_OF_PEOPLE |= {"mobile", "ssn", "iban", "passport", "address", "mrn"}
_PEOPLE = {"patient", "customer", "client", "user", "member", "employee", "student", "subject", "participant", "person"}
_PEOPLE |= {"respondent", "contact", "owner", "author", "driver", "doctor", "passenger", "applicant", "account"}
_PEOPLE |= {"individual", "household", "worker", "pupil", "guest", "donor"}
_OF_TIME = {"year", "date", "time", "timestamp", "ts", "epoch", "unix", "created", "updated", "at"}
_LINKS = {"on", "per", "by", "at", "in", "via", "with"}
_NUMBERING = {"no", "nr", "num", "number"}

_LONGEST = 200  # characters of a text that are looked at
_CONTACT = re.compile(
    r"""[\w.+-]@[\w-]+\.\w | ^@\w{3} | ://  # an email address, a handle or a link
    | (?<![\w.:/-])(?!\d{4}-\d\d-\d\d|\d\d?[-/.]\d\d?[-/.]\d{4})  # no date, but the number of a telephone or a card
      (?: \+\d(?:[ ().-]{0,2}\d){7} | \(?\d{3}\)?[ .-]\d{2,4}[ .-]\d{4} | 0\d(?:[ /-]?\d){7} | \d(?:[ ]?\d){11} )
    | \b[A-Z]{2}\d\d(?:[ ]?[A-Z\d]){11} | \b[\da-fA-F]{8}-[\da-fA-F]{4}- | \b(?:\d{1,3}\.){3}\d{1,3}\b  # IBAN, UUID, IP
    """,
    re.VERBOSE,
)
_ADDRESSED = re.compile(
    r"""\b(?:Mr|Mrs|Ms|Miss|Dr|Prof|Herr|Frau|Mme)\b\.?[ ]\w | ^(?:[A-Z]\.[ ]?){1,3}[A-Z][a-z]  # a title, or initials
    | ^\d{1,5}\w?,?[ ]\w.*\b(?:Road|Rd|Street|St|Avenue|Ave|Lane|Ln|Drive|Way|Close|Court|Boulevard|Blvd)\b
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"[^\W\d_]+")
_GIVEN_NAMES = frozenset(
    """aaron abdul adam adrian ahmed aisha alan albert alejandro alex alexander alexandra ali alice amanda amelia amy
    ana anders andrea andreas andrew angela ann anna anne anthony antonio arjun ashley astrid ava barbara ben benjamin
    betty bob brandon brenda brian bruno camille carl carla carlos carmen carol caroline catherine charles chen chloe
    chris christian christina christine christopher clara claudia cynthia dan daniel daniela dave david deborah dennis
    diana diego dmitri donald donna dorothy edward elena elizabeth ella emily emma eric erik erin ethan eva eve fatima
    felix fernando francesca francesco francisco frank gabriel gary george giovanni giulia giuseppe grace gregory hana
    hannah hans haruto hassan heather heidi helen henry hiroshi hugo ibrahim ines ingrid irina isabel isabella ivan jack
    jacob james jan jane janet jason javier jean jeffrey jennifer jeremy jessica joan joao joe johan johanna john jonas
    jonathan jorge jose josé joseph joshua juan judy julia julie justin karen kari karl kate katherine kathleen kelly
    kenji kenneth kevin kim kimberly lars laura lauren lea lena leo li liam linda lisa luca lucas lucia lucy luis lukas
    manuel marco margaret maria maría marie mario mark marta martin mary matteo matthew max maya megan mehmet mei
    melissa mia michael michelle miguel mike mohamed mohammed muhammad mustafa nadia nancy natalia natalie nathan
    nicholas nicole nils nina noah nora ola ole olga oliver olivia omar oscar pablo pamela patricia patrick paul paula
    pedro peter petra pierre piotr priya rachel rafael rahul raj raymond rebecca ricardo richard robert roberto ronald
    rosa ruth ryan sam samantha samuel sandra sara sarah scott sean sebastian sergei sharon simon sofia sophia sophie
    stefan stephanie stephen steve steven susan sven tatiana teresa thomas tim timothy tom tomas tyler victor vincent
    walter wei william yuki yusuf zoe""".split()  # noqa: SIM905
)
_NOT_IN_NAMES = frozenset(
    """san santa são saint st fort port lake new north south east west street road avenue park city county college
    university school hospital airport station manager engineer analyst director assistant officer
    specialist""".split()  # noqa: SIM905
)


class Identifier(NamedTuple):
    """Why a column is left out, and whether it names people, so that the rows with one value are one person's."""

    reason: str
    names_people: bool = False


def is_personal(text: str) -> bool:
    """Return whether a text has the form of an email address, a telephone number or the like. None is ever stored."""
    return bool(_CONTACT.search(text[:_LONGEST]))


def of_texts(name: object, texts: list[str], rows: int) -> Identifier | None:
    """Decide whether a text column is an identifier, from its different ``texts`` and its count of filled ``rows``."""
    some = [text[:_LONGEST] for text in texts[:: max(1, len(texts) // 500)]]
    if sum(is_personal(text) or (len(some) > 2 and bool(_ADDRESSED.search(text))) for text in some) >= len(some) / 2:
        return Identifier("addresses, numbers or titles of people", True)
    if _are_names(some):
        return Identifier("people's names", True)
    if by_name := _by_name(name, len(texts), rows, is_text=True):
        return by_name
    if len(texts) > _FEW_VALUES and _are_serial_codes(some):
        return Identifier("serial codes", bool(_PEOPLE & set(_words(some[0]))) or len(texts) > 2 * _FEW_VALUES)
    if len(texts) > _FEW_VALUES and np.mean([len(text.split()) for text in some]) > 5:
        return Identifier("free text")
    return None


def of_numbers(name: object, values: pd.Series) -> Identifier | None:
    """Decide whether a column of numbers is an identifier, from its filled cells."""
    if values.empty or not (values.astype(float) % 1 == 0).all():
        return None
    count, low, high = values.nunique(), float(values.min()), float(values.max())
    if by_name := _by_name(name, count, len(values), is_text=False):
        return by_name
    of_one_length = low >= 1e7 and high < 10 * low
    is_time = (low >= 19e6 and high < 21e6) or any(low >= 6e8 * unit and high < 2.2e9 * unit for unit in (1, 1e3, 1e6))
    is_of_time = bool(_OF_TIME & set(_words(name)))
    if count == len(values) >= 10:
        is_year = low >= 1800 and high <= 2100 or (is_of_time and low > 1 and high <= 2100)  # noqa: RUF021
        is_time = is_time and (is_of_time or values.is_monotonic_increasing or high < 1.25 * low)
        numbered = (high - low < 3 * count and not is_year) or (of_one_length and count >= 50 and not is_time)
        return Identifier("a number for each row") if numbered else None
    are_long = (of_one_length and count > _FEW_VALUES) or (low >= 1e9 and high < 1000 * low and count > 1)
    if are_long and count <= len(values) / 2 and not is_time and (values.astype(float) % 10 > 0).any():
        return Identifier("long numbers that recur, as a telephone's do", True)
    return None


def _words(text: object) -> list[str]:
    return _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(text)[:_LONGEST]).lower())


def _by_name(name: object, count: int, rows: int, is_text: bool) -> Identifier | None:
    before, last = ["", "", *_words(name)][-2:]
    of_whom = before in _OF_PEOPLE | _PEOPLE | {"first", "last", "full"}
    is_plain = is_text or not before or of_whom  # but not minutes_on_phone, or cost_per_patient
    if count > _FEW_ANSWERS and ((last in _OF_PEOPLE and is_text) or (of_whom and last in _OF_ROWS | _NUMBERING)):
        return Identifier("its name is that of an identifier", True)
    if count > _FEW_VALUES and last in _OF_PEOPLE | _PEOPLE and is_plain:
        return Identifier("its name is that of an identifier", True)
    of_rows = (
        last in _OF_ROWS | _OF_PEOPLE
        and (is_plain or last in _OF_ROWS or before not in _LINKS)
        and (is_text or last != "index" or count == rows)
    )
    if count > min(_FEW_VALUES, rows / 2) and (of_rows or (last in _NUMBERING and count == rows)):
        return Identifier("its name is that of an identifier")
    return None


def _are_names(texts: list[str]) -> bool:
    """Return whether many texts hold a common given name, or nearly all of many are two capitalised words."""
    words = [_WORD.findall(text.lower()) for text in texts]
    given = [
        len(each) for each in words if 1 <= len(each) <= 4 and _GIVEN_NAMES & {*each} and not _NOT_IN_NAMES & {*each}
    ]
    full_names = sum(length > 1 for length in given)
    if full_names >= max(2, (0.15 if len(texts) > _FEW_VALUES else 0.5) * len(texts)):
        return True
    if len(given) >= max(4, (0.25 if len(texts) > _FEW_VALUES else 0.75) * len(texts)):
        return True
    two_words = sum(
        len(each) == 2 and text.istitle() and not _NOT_IN_NAMES & {*each} for text, each in zip(texts, words)
    )
    return len(texts) > 2 * _FEW_VALUES and two_words >= 0.9 * len(texts)


def _are_serial_codes(texts: list[str]) -> bool:
    """Return whether texts are like ``P017``, ``Patient 17`` or hashes. Postcodes are too short to count."""
    counted = [re.fullmatch(r"(\D{1,20})(\d{1,20})", text) for text in texts]
    stems = pd.Series([match[1] for match in counted if match], dtype=object).value_counts()
    if len(stems) and stems.iloc[0] >= 0.9 * len(texts):
        padded = all(len(match[2]) >= 3 for match in counted if match)
        return padded or len(texts) > 3 * _FEW_VALUES or bool(_PEOPLE & set(_words(stems.index[0])))
    coded = [text for text in texts if re.fullmatch(r"[A-Za-z\d_-]{6,}", text) and len(re.findall(r"\d", text)) >= 2]
    is_period = any(re.match(r"(19|20)\d\d[-_A-Z]|\d{1,3}-\d{1,3}$", text) for text in coded[:1])
    return len(coded) >= 0.8 * len(texts) and not is_period
