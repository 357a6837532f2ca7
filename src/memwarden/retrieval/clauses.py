"""Cuts a sentence into the clauses that it asserts, and describes each by its words and its grammar.

After any change here, run benchmarks/fit_standing.py: the weights in standing_weights.txt belong to these features.
"""

from __future__ import annotations

import re
from itertools import pairwise

from memwarden.model.patterns import later

# Words of one kind share what is learned about any of them.
_KINDS = {
    "I": "i we",
    "MY": "my our",
    "ME": "me us",
    "BE": "am is are",
    "WAS": "was were",
    "A": "a an",
    "HAVE": "have has",
    "DO": "do does",
    "THAT": "this that these those it",
    "THEY": "he she they someone people",
    "YOU": "you your",
    "WH": "what how why where which who when",
    "MAY": "could should might may shall",
    "PLEASE": "please pls plz",
    "ALWAYS": """always never ever usually normally generally typically often rarely seldom mostly regularly only every
        whenever anymore daily weekly nowadays since forever lifelong future most""",
    "NOW": """today tonight tomorrow yesterday now again yet later soon minute minutes min mins sec second hour moment
        noon afternoon already atm brb""",
    "LONG": """year years months decade decades childhood mornings evenings nights weekends weekdays mondays tuesdays
        wednesdays thursdays fridays saturdays sundays shifts""",
    "LIKE": """like love adore enjoy prefer favor favour value dislike hate detest loathe despise avoid refuse likes
        loves enjoys prefers dislikes hates avoids liked loved enjoyed hated preferred stand prioritize prioritise""",
    "KEEN": """fan into keen fond obsessed passionate favorite favourite fave averse aversion preference scared afraid
        terrified fear addicted hooked nerd lover enthusiast person taste style""",
    "LIVE": """live work teach study own drive speak play run manage wear commute volunteer rent ride practice practise
        follow lives works teaches studies owns drives speaks plays runs based born grew living studying learning""",
    "EAT": "eat eats eaten eating drink drinks drinking tolerate digest smoke",
    "CHANGED": """moved relocated switched quit joined retired graduated adopted married divorced engaged separated
        promoted widowed became diagnosed stopped started hired single""",
    "NEED": "need want wonder wondering looking curious trying hope wish",
    "THINK": "think know guess see mean meant understand agree suppose remember forgot said asked tried bet sure",
    "KIN": """wife husband partner spouse girlfriend boyfriend fiance fiancee son sons daughter daughters kid kids child
        children baby toddler twins mother mom mum father dad parents sister brother grandma grandpa grandkids family
        dog dogs cat cats puppy pet pets roommate youngest eldest oldest""",
    "SELF": """name surname nickname age birthday address home hometown house flat apartment timezone job career
        employer company team pronouns budget salary religion language size goal hobby hobbies degree car""",
    "HARM": """allergic allergy allergies intolerant intolerance anaphylactic anaphylaxis coeliac celiac diabetic
        diabetes asthma asthmatic epilepsy epileptic pregnant vegetarian veggie vegan pescatarian kosher halal sober
        teetotal deaf blind colorblind colourblind dyslexic dyslexia disabled disability wheelchair chronic disease
        disorder syndrome condition medication meds pills adhd autistic autism ptsd ocd ibs migraine migraines insomnia
        anxiety depression bipolar cancer impaired breastfeeding insulin gluten lactose dairy hives rash seizures diet
        blood heart kidney liver stomach knee knees sick nauseous dizzy kill epipen inhaler surgery""",
    "REPLY": """answer answers reply replies respond response responses explanations emoji emojis bullet bullets
        markdown jargon tone units metric spelling disclaimers concise brief short formal formatting""",
    "TASK": "error bug link file question meeting email message page line draft test tests step typo essay help thanks",
    "MOOD": """tired bored hungry starving late busy confused lost stuck done ready sorry fine glad exhausted sleepy
        annoyed excited stressed cold freezing back bit little""",
    "N": "two three four five six seven eight nine ten",
}
_KIND_OF = {word: kind for kind, words in _KINDS.items() for word in words.split()} | {
    word: word
    for word in """the not no can will would did had been got get to of in on at for with from as by about and or here
    there be keep make makes give gives use take call stop let go going up out off more too one any""".split()  # noqa: SIM905
}
_ASKING = frozenset(("WH", "BE", "WAS", "DO", "HAVE", "MAY", "can", "will", "would", "did", "any"))
_WORDS_READ = 7
_TELLING = frozenset(("HARM", "NOW", "ALWAYS", "LONG", "KEEN", "LIKE"))  # wherever in a clause they stand
_ENDING = later(r"(?:ing|ed|ist|ian|er|s)$")
_MEDICAL = later(r"..(?:itis|osis|emia|phobi[ac]|pril|olol|statin|cillin|mycin|azole|pam|[xt][aei]tine|[aiu]rin)$")
_FILLERS = frozenset(
    """really just very quite pretty also still actually btw fyi ok okay oh well hey um honestly basically literally
    totally absolutely definitely kinda super tbh lol yeah anyway finally strongly much such even""".split()  # noqa: SIM905
)
_SHORT_FORMS = [
    (re.compile(short), full)
    for short, full in (
        (r"\b(?:can'?t|cannot)\b", "can not"),
        (r"\bwon'?t\b", "will not"),
        (r"\b(do|does|did|is|are|was|have|has|would|should|could)n'?t\b", r"\1 not"),
        (r"\bi'?m\b", "i am"),
        (r"(?:'|(?<=\bi))ve\b(?: got\b)?", " have"),
        (r"'re\b", " are"),
        (r"'ll\b", " will"),
        (r"'d\b", " would"),
        (r"\b(it|that|what|there|here|he|she|name)'?s\b", r"\1 is"),
    )
]
_QUOTED = later(r'["“][^"”]*["”]|`[^`]*`')
_SUPPOSED = later(r"\b(?:if|whether|unless|imagine|pretend|^suppose|let'?s say)\b[^,;]*")
_BREAK = later(r"[,;:()–—]| - |\.{2,}|\b(?:but|so(?! much)|because|cos|cause|(?:and|as|since)(?= (?:i|we|my)\b))\b")
_WORD = later(r"[^\W_]+")


def _kind(word: str) -> str:
    if kind := _KIND_OF.get(word):
        return kind
    if word[0].isdigit():
        return "N"
    if _MEDICAL.search(word):
        return "HARM"
    return f"-{ending[0]}" if (ending := _ENDING.search(word, 3)) else "-"


def _features(words: list[str], all_kinds: list[str], end: str) -> set[str]:
    """A clause's grammar shows at its start. Reading on would let a long one add up many faint signs."""
    words, kinds = words[:_WORDS_READ], ["^", *all_kinds[:_WORDS_READ], end]
    pairs = [f"{first} {second}" for first, second in pairwise(kinds)]
    triples = (f"{pair} {third}" for pair, third in zip(pairs, kinds[2:], strict=False))
    after = (f"{kind} {word}" for kind, word in zip(kinds, words, strict=False) if kind[0] != "-")
    # Who is spoken of changes what every kind of word says: "my allergy" is not "an allergy".
    who = "own" if not {"I", "MY", "ME"}.isdisjoint(all_kinds) else "other"
    owned = (f"{who}:{kind}" for kind in (*kinds, *_TELLING.intersection(all_kinds)) if kind.isupper())
    return {*words, *kinds, *pairs, *triples, *after, *owned}


def features(sentence: str) -> list[set[str]]:
    """For each clause. What is quoted, supposed or asked is left out."""
    text = sentence.lower().replace("’", "'")
    for short, full in _SHORT_FORMS:
        text = short.sub(full, text)
    parts = _BREAK.split(_SUPPOSED.sub("", _QUOTED.sub(" it ", text)))
    found, is_asked = [], False
    for part in parts:
        if not (words := [word for word in _WORD.findall(part) if word not in _FILLERS]):
            continue
        kinds = list(map(_kind, words))
        is_asked = "?" in text and (kinds[0] in _ASKING or (is_asked and kinds[0] not in ("I", "MY")))
        # A question asserts nothing, though it may mention what would harm: "What can my diabetic son eat?"
        if not is_asked or "HARM" in kinds:
            found.append(_features(words, kinds, "?" if is_asked or "?" in part else "$"))
    return found
